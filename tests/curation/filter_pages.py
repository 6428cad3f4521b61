"""Texts for comparing the filters with datatrove, and a script that records its answers.

datatrove's filters need spaCy, which the tests do not. With both installed, run
`python -m tests.curation.filter_pages ../shared/fixtures` to write `filter_answers.json` again.
"""

import gzip
import json
import random
import sys
from pathlib import Path

ANSWERS = Path(__file__).with_name("filter_answers.json")
LINES = [
    "She said, \"It isn't Mr. Lee's fault (e.g., the U.S. rule).\" We'll see!",
    "Prices rose 5% to $3.50, or 20€, on Jan. 3rd... then fell… Why?! Nobody knows.",
    "A well-known, state-of-the-art fix—and a 3-year plan--costs 10-20 hours and/or 5km.",
    "See https://example.org/a-b?c=d, www.my-site.org/x-y or write to jo-ann@example.org.",
    "It ended.Then came key=value, a:b, left/right, one,two and 12:30 or 1,000.5 at 9am.",
    "#tag *stars* [box] {curl} <tag> _under_ +plus +1 2+2 C++ :) ¿Qué? ¡Sí! © 2020 ★new★",
    "I’m sure they’ve gone; don’t ask. ‘Quoted’ “twice.” NASA. A. b. End",
    "Это первое предложение. А это второе, кое-что! 这是一句话。 यह वाक्य है। Ende",
]
_SENTENCES = [
    "The river had risen to the edge of the {}, and nobody could cross with a cart.",
    "It would be late in the {} before the water fell.",
    "Those that have boats lent them to each {} in turn.",
]
_FAULTS = [
    "#{0} #{0}s #re{0} #un{0}",
    "and so... {} went...",
    "- {} is the one to have here.",
    "We waited with the {} of the town and then…",
    "12 345 {} 6.7 % 89",
    "a I {} a o a u e a I a o",
    "{0}{0}{0}{0} un{0}{0}{0}{0}",
    "Lorem ipsum {} amet.",
    "The {} is set with {{ here.",
    "Enable JavaScript {{ for the {}.",
    "Read the privacy policy of the {}.",
    "{}",
    "{} was seen by the people of the town and yet no mark ends this line",
    "The same line comes again.",
    "The same line, which is a good deal longer than most, comes again and yet again on this page.",
    "{} more more more more more more more",
    "{} one two three four five six seven eight nine ten eleven",
    "{0} red green blue gray pink {0}s",
]


def made_pages():
    """Pages with more or less of one fault, so that many lie near a threshold."""
    generator = random.Random(0)
    for fault in _FAULTS * 12:
        share, joint = generator.random() ** 0.7, generator.choice(["\n", "\n", "\n\n", " "])
        lines = []
        for _ in range(generator.randint(2, 20)):
            line = fault if generator.random() < share else generator.choice(_SENTENCES)
            words = line.split() if line in _SENTENCES else [line]
            generator.shuffle(words)
            word = "".join(generator.choices("aeioubdgklmnprst", k=6))
            lines.append(" ".join(words).format(word) + "." * (line in _SENTENCES))
        yield joint.join(lines)


def web_pages(fixtures):
    for name in ("c4_demo.jsonl", "000.json.gz", "cc_en_head-0091.jsonl.gz"):
        with (gzip.open if name.endswith(".gz") else open)(
            fixtures / "webtext" / name, "rb"
        ) as file:
            yield from (json.loads(line)["text"] for line in file)


def record(fixtures):
    from datatrove.utils.text import split_into_sentences, split_into_words

    from benchmarks.jobs.filters_datatrove import verdicts

    answers = {
        "words": [split_into_words(line) for line in LINES],
        "sentences": [len(split_into_sentences(line)) for line in LINES],
        "made": verdicts(list(made_pages())),
        "web": verdicts(list(web_pages(fixtures))),
    }
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items())
    ANSWERS.write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))

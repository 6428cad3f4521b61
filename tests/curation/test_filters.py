"""The filter sets: against datatrove's recorded answers, and against a slow reference.

After a change to the kernels, also run these with `NUMBA_BOUNDSCHECK=1`, which compiles them again.
"""

import json
import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.curation.filter_pages import ANSWERS, LINES, made_pages, web_pages
from tokenloom.core.expressions import Expression
from tokenloom.core.records import Texts
from tokenloom.curation.filters import COMPUTED, FILTERS

DATATROVE = json.loads(ANSWERS.read_text())
REASONS = {
    "gopher_short_doc": "few-words",
    "gopher_below_avg_threshold": "short-words",
    "gopher_above_avg_threshold": "long-words",
    "gopher_too_many_hashes": "hashes",
    "gopher_too_many_ellipsis": "ellipses",
    "gopher_too_many_bullets": "bullet-lines",
    "gopher_too_many_end_ellipsis": "ellipsis-lines",
    "gopher_below_alpha_threshold": "few-alphabetic-words",
    "gopher_enough_stop_words": "few-stop-words",
    "dup_para_frac": "repeated-paragraphs",
    "dup_para_char_frac": "repeated-paragraph-chars",
    "dup_line_frac": "repeated-lines",
    "dup_line_char_frac": "repeated-line-chars",
    **{f"top_{n}_gram": f"top-{n}gram" for n in range(2, 5)},
    **{f"duplicated_{n}_n_grams": f"repeated-{n}grams" for n in range(5, 11)},
    "lorem_ipsum": "lorem-ipsum",
    "curly_bracket": "curly-bracket",
    "too_few_sentences": "few-sentences",
    "line_punct_ratio": "few-punctuated-lines",
    "short_line_ratio": "short-lines",
    "char_dup_ratio": "repeated-nonblank-lines",
    "list_ratio": "newlines",
}


def statistics(texts):
    found = FILTERS["c4"].measure.measure(Texts.from_strings(texts))
    columns = [array.tolist() for array in found.values()]
    return [dict(zip(found, row, strict=True)) for row in zip(*columns, strict=True)]


def drops(name, texts):
    reasons = (
        next((rule.reason for rule in FILTERS[name].rules if not eval(rule.keeps, row)), None)
        for row in statistics(texts)
    )
    return {index: reason for index, reason in enumerate(reasons) if reason}


def recorded(pages, name):
    found = DATATROVE[pages][name]
    return {index: REASONS[reason] for reason in found for index in found[reason]}


@pytest.mark.parametrize("name", FILTERS)
def test_faulty_pages_go_for_the_same_reasons_as_in_datatrove(name):
    assert drops(name, made_pages()) == recorded("made", name)


@pytest.mark.parametrize("name", FILTERS)
def test_real_web_pages_get_the_verdicts_of_datatrove(name, fixtures):
    pages = list(web_pages(fixtures))
    differing = drops(name, pages).keys() ^ recorded("web", name).keys()
    assert len(differing) <= 0.01 * len(pages)


def test_words_and_sentences_are_those_of_spacy():
    for line, words, sentences in zip(
        LINES, DATATROVE["words"], DATATROVE["sentences"], strict=True
    ):
        [row] = statistics([line + "\n"])
        assert row["newlines_per_word"] == 1 / len(words), words
        alphabetic = sum(any(map(str.isalpha, word)) for word in words)
        assert row["alphabetic_word_fraction"] == alphabetic / len(words), words
        assert row["sentence_count"] == sentences, line


def repeats(items):
    seen = set()
    return [item for item in items if item in seen or seen.add(item)]


def words_of(text):
    """This is spaCy's split only for what `random_text` makes."""
    return re.findall(r"\w+|\.\.+|\S", text)


def c4_reference(text):
    sentences, lorem, curly = 0, False, False
    for line in text.splitlines():
        if len(line.split()) < 3 or max(map(len, line.split())) > 1000:
            continue
        line = re.sub(r"\[\d*]|\[edit]|\[citation needed]", "", line).lower()
        lorem |= "lorem ipsum" in line
        if "javascript" in line:
            continue
        curly |= "{" in line
        if not re.search("terms of use|(privacy|cookie) policy|use(s| of|) cookies", line):
            marks = ["." if word in ".?。" else "w" * word.isalnum() for word in words_of(line)]
            sentences += 1 + "".join(marks).count(".w")
    return {"sentence_count": sentences, "has_lorem_ipsum": lorem, "has_curly_bracket": curly}


def reference(text):
    def share(part, whole):
        return part / whole if whole else 0

    words, lines, size = words_of(text), text.splitlines(), len(text)
    full = [word for word in words if word.isalnum() or word == "•"]
    fed, paragraphs = re.split("\n+", text), re.split("\n{2,}", text.strip())
    nonblank = [line for line in text.split("\n") if line.strip()]
    found = c4_reference(text) | {
        "char_count": size,
        "word_count": len(full),
        "stop_word_count": len({"the", "be", "to", "of", "and", "that", "have", "with"} & {*words}),
        "mean_word_length": share(len("".join(full)), len(full)),
        "hashes_per_word": share(text.count("#"), len(words)),
        "ellipses_per_word": share(text.count("...") + text.count("…"), len(words)),
        "newlines_per_word": text.count("\n") / max(len(words), 1),
        "repeated_nonblank_line_char_fraction": share(
            len("".join(repeats(nonblank))), size - text.count("\n")
        ),
    }
    for name, items, holds in [
        ("alphabetic_word", words, str.isalpha),
        ("bullet_line", lines, lambda line: line.lstrip().startswith(("-", "•"))),
        ("ellipsis_line", lines, lambda line: line.rstrip().endswith(("...", "…"))),
        ("punctuated_line", nonblank, lambda line: line.endswith((".", "?", "。"))),
        ("short_line", nonblank, lambda line: len(line) <= 30),
    ]:
        found[f"{name}_fraction"] = share(sum(map(holds, items)), len(items))
    for name, items in [("line", fed), ("paragraph", paragraphs)]:
        found[f"repeated_{name}_fraction"] = share(len(repeats(items)), len(items))
        found[f"repeated_{name}_char_fraction"] = share(len("".join(repeats(items))), size)
    for n in range(2, 11):
        grams = [" ".join(words[at : at + n]) for at in range(len(words) - n + 1)]
        if n < 5:
            top = sum(len(gram) * times for gram, times in Counter(grams).most_common(1))
            found[f"top_{n}gram_char_fraction"] = share(top, size)
            continue
        at, chars, seen = 0, 0, set()
        while at < len(grams):
            is_repeat = grams[at] in seen
            seen.add(grams[at])
            chars += (len(grams[at]) - n + 1) * is_repeat
            at += n if is_repeat else 1
        found[f"repeated_{n}gram_char_fraction"] = share(chars, size)
    return found


PARTS = [
    *("the", "of", "with", "The", "cat", "cats", "überall", "слово", "слава", "漢字", "𐐨𐐩", "42"),
    *("extraordinarily", "extraordinarilx", "x" * 32, "y" * 1000, "z" * 1001, "no,", "end.", "?"),
    *("。", "...", ".......", "…", "#", "-", "•", "{", "[12]", "[]", "[edit]", "[Edit]", "[3"),
    *("[citation needed]", "Lorem IPSUM", "JavaScript", "terms of use", "Cookie Policy", "use"),
    *("privacy policy", "cookies", "uses cookies", "use of cookies"),
]
GAPS = ["\n", "\n", "\n\n", "\n\n\n", "\r\n", "\r", "\f", "\u2028", " \n \n", "\t", "\xa0", "  "]


def random_text(generator):
    parts = generator.sample(PARTS, generator.choice([1, 2, 3, 10]))
    gaps = generator.sample(GAPS, 2) + [" "] * generator.choice([0, 3, 20])
    size = generator.choice([0, 1, 2, 5, 12, 40, 150])
    items = [generator.choice(gaps if i % 2 else parts) for i in range(2 * size + 1)]
    return "".join(items[generator.randint(0, 1) : len(items) - generator.randint(0, 1)])


def test_every_statistic_is_that_of_a_slow_reference():
    generator = random.Random(0)
    texts = [random_text(generator) for _ in range(500)]
    for text, row in zip(texts, statistics(texts), strict=True):
        assert row == reference(text), repr(text)


def test_a_text_has_the_same_statistics_whatever_is_measured_with_it():
    generator = random.Random(1)
    signs = [*".,'\"-/:@[]{(+$%…’—。★\n\r \0é1aAst", "n't", "://", "km", "Mr.", "[edit", "of use"]
    texts = ["".join(generator.choices(signs, k=generator.randint(0, 70))) for _ in range(300)]
    assert statistics(texts) == [statistics([text])[0] for text in texts]
    assert statistics([]) == []


@pytest.mark.parametrize(
    ("unit", "words"),
    [
        *[("a", 1), ("é", 1), ("1", 1), (".", 1), ("a.b", 1), ("a@", 1), (" ", 1), ("\r", 1)],
        *[("(", None), ("★", None), ("[", None), ("…", None), ("a\n", None), ("a\n\n", None)],
        *[("a ", None), ("1\r", None)],
    ],
)
def test_one_thing_repeated_is_measured_without_delay(unit, words):
    """Quadratic time would take minutes for each."""
    times = 1_000_000
    [row] = statistics([unit * times + "\n"])
    assert row["char_count"] == len(unit) * times + 1
    assert row["newlines_per_word"] == (unit.count("\n") * times + 1) / (words or times)


def test_lines_that_are_all_but_full_of_words_fit_twice_for_their_citations():
    text = "( ( " + "(" * 990 + "[]\n"
    [row] = statistics([text * 300])
    assert (row["sentence_count"], row["newlines_per_word"]) == (300, 1 / 994)


def test_characters_from_all_over_unicode_have_a_kind():
    codes = [*range(0x3100), *range(0xFE00, 0x10000), *range(0x10000, 0x110000, 251), 0x10FFFF]
    text = " ".join(map(chr, codes))
    [row] = statistics([text])
    words = text.split()
    assert row["alphabetic_word_fraction"] == sum(map(str.isalpha, words)) / len(words)


def test_each_rule_is_a_condition_on_its_attribute_and_each_attribute_has_its_type():
    rules = [rule for own in FILTERS.values() for rule in own.rules]
    assert len({rule.reason for rule in rules}) == len(rules)
    assert all([*Expression(rule.keeps).names] == [rule.attribute] for rule in rules)
    for name, computed in COMPUTED.items():
        dtype = computed.measure.measure(Texts.from_strings(["a"]))[name].dtype
        assert dtype == np.dtype("U3" if computed.type == "string" else computed.type)


def test_the_manual_has_every_rule():
    manual = (Path(__file__).parents[2] / "docs/curating.md").read_text()
    rules = [rule for own in FILTERS.values() for rule in own.rules]
    assert [rule for rule in rules if f"| `{rule.reason}` | `{rule.keeps}` |" not in manual] == []

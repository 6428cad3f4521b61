"""Changing a threshold on a million documents whose statistics are already computed."""

import sys
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench
from benchmarks.corpus import Corpus, to_line, write_in_turn
from benchmarks.measuring import Run, run
from benchmarks.report import Result

DOCUMENTS = 1_000_000
CHARACTERS = 100
"""Short documents keep the first pass short. A rerun reads no text, whatever its size."""
SETS = "gopher-quality", "gopher-repetition", "c4", "fineweb"
LOOSER = "few-sentences=1", "few-stop-words=0", "few-punctuated-lines=0"


def measure(bench: Bench) -> Iterator[Result]:
    with bench.fresh_folder() as folder:
        pages = write_in_turn(islice(cycle(_snippets(bench.corpus)), DOCUMENTS), folder / "pages")
        _command("build", pages.folder, "--out", folder / "data", "--tokenizer", "bytes")
        filters = [word for name in SETS for word in ("--filter", name)]
        filters += [word for rule in LOOSER for word in ("--rule", rule)]
        changes = {
            "curate, the four sets": ("curate", *filters, "--rule", "few-words={}"),
            "select, on two statistics": (
                *("select", "--where"),
                "word_count >= {} and alphabetic_word_fraction >= 0.6",
            ),
        }
        for name, (command, *flags) in changes.items():
            runs = [
                _command(command, folder / "data", "--out", folder / "kept", *own)
                for limit in range(3, 4 + bench.repeats)
                for own in [[flag.format(limit) for flag in flags]]
            ][1:]
            seconds = median(one.seconds for one in runs)
            title = f"another threshold for {DOCUMENTS:,} documents: {name}"
            yield Result(title, "s", seconds, target=("under", 2))
            yield Result("  its processor time", "s", median(one.cpu for one in runs))
            yield Result("  its memory", "MB", median(one.peak_mb for one in runs))


def _snippets(corpus: Corpus) -> Iterator[bytes]:
    for text in corpus.texts():
        for at in range(0, len(text), CHARACTERS):
            if (snippet := text[at : at + CHARACTERS]).strip():
                yield to_line({"text": snippet})


def _command(*words: str | Path) -> Run:
    return run(sys.executable, "-m", "tokenloom", *words)

"""The ftfy step beside `ftfy.fix_text`, on one core. Every text's two results must be equal."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import ftfy

from benchmarks.bench import Bench
from benchmarks.corpus import Corpus, sample
from benchmarks.report import Result, say
from tokenloom.cleaning.steps import STEPS

TARGETS = {"prose": 20, "c4_demo.jsonl": 8, "multi": 4}
WEB_TEXT = Path(__file__).parents[3] / "shared/fixtures/webtext/c4_demo.jsonl"
BATCH = 100


def measure(bench: Bench) -> Iterator[Result]:
    for name, texts in _samples(bench):
        say(f"  {name}")
        ours = STEPS["ftfy"].make("NFKC")
        ours(texts[:1])
        seconds = {"ours": 0.0, "ftfy": 0.0}
        for first in range(0, len(texts), BATCH):  # in turns, so that a slow minute hits both
            batch = texts[first : first + BATCH]
            if _timed(ours, batch, seconds, "ours") != _timed(_theirs, batch, seconds, "ftfy"):
                raise SystemExit(f"{name}: the results differ among texts {first} and up.")
        megabytes = sum(len(text.encode()) for text in texts) / 1e6
        against = f"ftfy {ftfy.__version__}", megabytes / seconds["ftfy"]
        target = ("at least", TARGETS[name]) if name in TARGETS else None
        yield Result(f"ftfy step, {name}", "MB/s", megabytes / seconds["ours"], against, target)


def _samples(bench: Bench) -> Iterator[tuple[str, list[str]]]:
    folders = [path for name in TARGETS if (path := bench.source / name).is_dir()]
    yield from ((folder.name, list(Corpus(folder).texts())) for folder in folders)
    if not folders:
        lines = sample(bench.corpus, min(bench.corpus.size, 20_000_000))
        yield "a sample", [json.loads(line)["text"] for line in lines]
    if WEB_TEXT.exists():
        lines = WEB_TEXT.read_bytes().splitlines()
        yield WEB_TEXT.name, [json.loads(line)["text"] for line in lines] * 10


def _theirs(texts: list[str]) -> list[str]:
    return [ftfy.fix_text(text, normalization="NFKC") for text in texts]


def _timed(fix: Callable, texts: list[str], seconds: dict[str, float], name: str) -> list[str]:
    start = time.perf_counter()
    results = fix(texts)
    seconds[name] += time.perf_counter() - start
    return results

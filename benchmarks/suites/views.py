"""Attributes and views: what keeping fields costs, and how quickly views are made and loaded."""

import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.corpus import Corpus, to_line, write_in_turn
from benchmarks.jobs.timing import ROWS, SEQ_LEN
from benchmarks.measuring import job, medians, warm
from benchmarks.report import Result
from benchmarks.stores import write_lengths, write_sparse

UNIT = "M tokens/s"
PAGE_CHARACTERS = 4000
"""About the mean size of a page of FineWeb. Longer documents would hide the cost of each."""
SCORED, IN_VIEW = 20_000_000, 100_000_000
KEEP = "--keep", "id", "--keep", "url", "--keep", "score"


def measure(bench: Bench) -> Iterator[Result]:
    with bench.fresh_folder() as folder:
        pages = write_in_turn(_pages(bench.corpus), folder / "pages")
        yield from _keeping(bench, pages)
        bench.build(pages.folder, folder / "data", flags=KEEP)
        yield from _loading(bench, folder)
    yield from _where(bench)
    yield from _first_batch(bench)
    bench.notes.append(
        f"views: the corpus was cut into pages of {PAGE_CHARACTERS:,} characters, each with an id, "
        "a URL and a random score."
    )


def _pages(corpus: Corpus) -> Iterator[bytes]:
    rng = np.random.default_rng(0)
    for text in corpus.texts():
        for at in range(0, len(text), PAGE_CHARACTERS):
            name = rng.bytes(16).hex()
            fields = {"id": f"<urn:uuid:{name}>", "url": f"https://example.org/{name[:9]}/{at}"}
            yield to_line(
                {"text": text[at : at + PAGE_CHARACTERS], **fields, "score": rng.random()}
            )


def _keeping(bench: Bench, pages: Corpus) -> Iterator[Result]:
    def seconds(flags: tuple[str, ...]) -> float:
        with bench.fresh_folder() as out:
            return bench.build(pages.folder, out, flags=flags).seconds

    trials = {"keeping": partial(seconds, KEEP), "plain": partial(seconds, ())}
    taken = medians(trials, max(bench.repeats, 5), "s")
    against = "no fields", taken["plain"]
    yield Result("build, keeping three fields", "s", taken["keeping"], against, ("under", 1.15))


def _loading(bench: Bench, folder: Path) -> Iterator[Result]:
    def speed(path: Path) -> float:
        warm(folder / "data", path)
        return (
            job(sys.executable, "load_tokenloom", "concat", path).output["tokens_per_second"] / 1e6
        )

    tl.open(folder / "data").where("score < 0.5").save(folder / "half")
    trials = {name: partial(speed, folder / name) for name in ("half", "data")}
    speeds = medians(trials, bench.repeats, UNIT)
    against = "the whole", speeds["data"]
    yield Result("loader, a random half", UNIT, speeds["half"], against, ("at least", 0.7))


def _where(bench: Bench) -> Iterator[Result]:
    def speed(path: Path) -> float:
        warm(*path.glob("shards"))
        started = time.perf_counter()
        tl.open(path).where("score >= 0.5 and tokens < 8000")
        return SCORED / (time.perf_counter() - started) / 1e6

    rng = np.random.default_rng(0)
    with bench.fresh_folder() as folder:
        write_lengths(folder, rng.integers(1, 9, SCORED), scores=rng.random(SCORED))
        found = medians({"where": partial(speed, folder)}, bench.repeats, "M documents/s")
    yield Result(
        "where, on a score and the length", "M documents/s", found["where"], target=("at least", 20)
    )


def _first_batch(bench: Bench) -> Iterator[Result]:
    with bench.fresh_folder() as folder:
        write_sparse(folder / "data", shards=746, tokens_each=1 << 28)
        data = tl.open(folder / "data")
        view = data.where(np.random.default_rng(0).integers(0, 2, len(data), bool)).save(
            folder / "view"
        )
        if len(view) < IN_VIEW:
            raise SystemExit(f"The view has only {len(view):,} documents.")
        last_step = view.num_tokens // (ROWS * SEQ_LEN) - 1
        runs = [
            job(sys.executable, "first_batch", folder / "view", last_step, seed)
            for seed in range(bench.repeats)
        ]
        size = sum(path.stat().st_size for path in (folder / "view").rglob("*"))
        later = {
            name: job(sys.executable, "load_tokenloom", "concat", folder / name).output[
                "tokens_per_second"
            ]
            / 1e6
            for name in ("view", "data")
        }
    taken = median(run.output["delivered"] - run.started for run in runs)
    yield Result(
        f"a saved view of {IN_VIEW:,} documents: first batch", "s", taken, target=("under", 1)
    )
    yield Result("  its memory", "MB", median(run.peak_mb for run in runs), target=("under", 200))
    yield Result("  its files", "MB", size / 1e6)
    yield Result("  later batches", UNIT, later["view"], ("the whole", later["data"]))

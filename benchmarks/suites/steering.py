"""Loading with a schedule of lengths, skips and 100,000 bans, beside plain loading."""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.jobs.load_steered import BANS
from benchmarks.jobs.timing import ROWS, SEQ_LEN
from benchmarks.measuring import job, medians, warm
from benchmarks.report import Result
from benchmarks.stores import write_sparse

UNIT = "M tokens/s"
DOCUMENTS = 2_500_000, 500_000
SHARDS, SHARD_TOKENS = 3726, 1 << 28


def measure(bench: Bench) -> Iterator[Result]:
    def speed(name: str, mode: str, dataset: Path) -> float:
        warm(dataset)
        return job(sys.executable, name, mode, dataset).output["tokens_per_second"] / 1e6

    for documents in DOCUMENTS:
        with bench.fresh_folder() as folder:
            _write_pages(bench, folder, documents)
            trials = {
                "steered": partial(speed, "load_steered", "speed", folder),
                "plain": partial(speed, "load_tokenloom", "concat", folder),
            }
            speeds = medians(trials, bench.repeats, UNIT)
        what = f"a ramp, skips, and bans of {BANS:,} in {documents:,} documents"
        yield Result(what, UNIT, speeds["steered"], ("plain", speeds["plain"]), ("at least", 0.8))

    with bench.fresh_folder() as folder:
        write_sparse(folder, shards=SHARDS, tokens_each=SHARD_TOKENS)
        step, seeds = SHARDS * SHARD_TOKENS // (ROWS * SEQ_LEN) - 1, count()

        def first_batch(*name: str) -> float:
            run = job(sys.executable, *name, folder, step, next(seeds))
            return run.output["delivered"] - run.started

        trials = {
            "steered": partial(first_batch, "load_steered", "first"),
            "plain": partial(first_batch, "first_batch"),
        }
        seconds = medians(trials, bench.repeats, "s")
    yield Result("  first batch at 10^12 tokens", "s", seconds["steered"], target=("under", 0.5))
    yield Result("  the same, plain", "s", seconds["plain"])


def _write_pages(bench: Bench, folder: Path, documents: int) -> None:
    """Cut the corpus's tokens into documents of a web page's length, enough of them to ban."""
    tokens = np.fromfile(bench.flat / "tokens.bin", np.uint16)
    generator = np.random.default_rng(0)
    lengths = generator.geometric(1 / 800, documents).tolist()
    starts = generator.integers(0, len(tokens) // 2, documents).tolist()
    pages = (tokens[start : start + n] for start, n in zip(starts, lengths, strict=True))
    tl.write(pages, folder, tokenizer="gpt2")

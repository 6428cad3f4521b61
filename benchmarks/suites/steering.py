"""Loading with a schedule of lengths, skips and 100,000 bans, beside plain loading."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.jobs.load_steered import BANS
from benchmarks.jobs.timing import ROWS, SEQ_LEN
from benchmarks.measuring import job, medians, warm
from benchmarks.report import Result
from benchmarks.stores import write_sparse

UNIT = "M tokens/s"
DOCUMENTS = 500_000
SHARDS, SHARD_TOKENS = 3726, 1 << 28


def measure(bench: Bench) -> Iterator[Result]:
    def speed(name: str, mode: str, dataset: Path) -> float:
        warm(dataset)
        return job(sys.executable, name, mode, dataset).output["tokens_per_second"] / 1e6

    with bench.fresh_folder() as folder:
        _write_pages(bench, folder)
        trials = {
            "steered": partial(speed, "load_steered", "speed", folder),
            "plain": partial(speed, "load_tokenloom", "concat", folder),
        }
        speeds = medians(trials, bench.repeats, UNIT)
    what = f"a ramp, skips and {BANS:,} bans"
    yield Result(what, UNIT, speeds["steered"], ("plain", speeds["plain"]), ("at least", 0.8))

    with bench.fresh_folder() as folder:
        write_sparse(folder, shards=SHARDS, tokens_each=SHARD_TOKENS)
        step = SHARDS * SHARD_TOKENS // (ROWS * SEQ_LEN) - 1
        first = partial(job, sys.executable, "load_steered", "first", folder, step)
        runs = [first(seed) for seed in range(bench.repeats)]
    taken = median(run.output["delivered"] - run.started for run in runs)
    yield Result("  first batch at 10^12 tokens", "s", taken, target=("under", 0.5))
    bench.notes.append(
        f"steering: {DOCUMENTS:,} documents of 800 tokens on average, so a fifth is banned."
    )


def _write_pages(bench: Bench, folder: Path) -> None:
    """Cut the corpus's tokens into documents of a web page's length, enough of them to ban."""
    tokens = np.fromfile(bench.flat / "tokens.bin", np.uint16)
    generator = np.random.default_rng(0)
    lengths = generator.geometric(1 / 800, DOCUMENTS).tolist()
    starts = generator.integers(0, len(tokens) // 2, DOCUMENTS).tolist()
    pages = (tokens[start : start + n] for start, n in zip(starts, lengths, strict=True))
    tl.write(pages, folder, tokenizer="gpt2")

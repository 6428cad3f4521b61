"""Datasets that are very large, or in very many files."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench
from benchmarks.jobs.timing import ROWS, SEQ_LEN
from benchmarks.measuring import job, medians, warm
from benchmarks.report import Result
from benchmarks.stores import write_many_shards, write_sparse

TOKENS = 10**12
SHARDS = 5000
OPEN_FILES = 256


def measure(bench: Bench) -> Iterator[Result]:
    yield from _first_batch(bench)
    yield from _many_shards(bench)


def _first_batch(bench: Bench) -> Iterator[Result]:
    last_step = TOKENS // (ROWS * SEQ_LEN) - 1
    with bench.fresh_folder() as folder:
        manifest = write_sparse(folder, tokens=TOKENS)
        # A new seed each time, so that no run finds its rows in the page cache.
        runs = [
            job(sys.executable, "first_batch", folder, last_step, seed)
            for seed in range(bench.repeats)
        ]
    seconds = median(run.output["delivered"] - run.started for run in runs)
    peak = median(run.peak_mb for run in runs)
    what = f"first batch at step {last_step:,}"
    yield Result(f"{what}, time", "s", seconds, target=("under", 0.5))
    yield Result(f"{what}, memory", "MB", peak, target=("under", 150))
    shards = manifest.splits["train"].shards
    bench.notes.append(
        f"first batch: {TOKENS:,} tokens and {sum(shard.documents for shard in shards):,} "
        f"documents in {len(shards):,} sparse shards. Starting Python and importing are included."
    )


def _many_shards(bench: Bench) -> Iterator[Result]:
    def speed(dataset: Path, open_files: int = 0) -> float:
        warm(dataset)
        run = job(sys.executable, "load_tokenloom", "concat", dataset, open_files=open_files)
        return run.output["tokens_per_second"] / 1e6

    what, unit = f"{SHARDS:,} shards, {OPEN_FILES} open files", "M tokens/s"
    with bench.fresh_folder() as folder:
        write_many_shards(folder, bench.flat, shards=SHARDS)
        trials = {
            what: partial(speed, folder, OPEN_FILES),
            "as built": partial(speed, bench.dataset),
        }
        speeds = medians(trials, bench.repeats, unit)
    against = ("as built", speeds["as built"])
    yield Result(f"loader, {what}", unit, speeds[what], against, ("at least", 1 / 3))

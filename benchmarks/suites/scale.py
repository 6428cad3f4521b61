"""Datasets that are very large, or in very many files."""

import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench
from benchmarks.jobs.timing import ROWS, SEQ_LEN
from benchmarks.measuring import job, medians, warm
from benchmarks.report import Result
from benchmarks.stores import write_many_shards, write_sparse

SHARDS = 5000
OPEN_FILES = 256


def measure(bench: Bench) -> Iterator[Result]:
    yield from _first_batch(bench, 3726, 1 << 28, seconds=0.5, megabytes=150)
    yield from _first_batch(bench, 1_000_000, 15_000_000, seconds=1, megabytes=200)
    yield from _many_shards(bench)
    bench.notes.append("first batch: of sparse files. Starting Python and importing are included.")


def _first_batch(
    bench: Bench, shards: int, tokens_each: int, *, seconds: float, megabytes: float
) -> Iterator[Result]:
    last_step = shards * tokens_each // (ROWS * SEQ_LEN) - 1
    with bench.fresh_folder() as folder:
        started = time.perf_counter()
        write_sparse(folder, shards=shards, tokens_each=tokens_each)
        written = time.perf_counter() - started
        # A new seed each time, so that no run finds its rows in the page cache.
        runs = [
            job(sys.executable, "first_batch", folder, last_step, seed)
            for seed in range(bench.repeats)
        ]
        steady = job(sys.executable, "load_tokenloom", "concat", folder)
    what = f"{shards * tokens_each / 1e12:.0f} trillion tokens in {shards:,} shards"
    taken = median(run.output["delivered"] - run.started for run in runs)
    yield Result(f"{what}: first batch", "s", taken, target=("under", seconds))
    peak = median(run.peak_mb for run in runs)
    yield Result("  its memory", "MB", peak, target=("under", megabytes))
    yield Result("  later batches", "M tokens/s", steady.output["tokens_per_second"] / 1e6)
    yield Result("  their memory", "MB", steady.peak_mb)
    yield Result("  writing the manifest and its tables", "s", written)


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

"""What it costs to verify pages while loading: against the same tokens without checksums."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.measuring import job, medians, warm
from benchmarks.report import Result

UNIT = "M tokens/s"


def measure(bench: Bench) -> Iterator[Result]:
    def steady(data: Path, folder: Path) -> float:
        warm(folder)
        return (
            job(sys.executable, "load_tokenloom", "concat", data).output["tokens_per_second"] / 1e6
        )

    def first(cold: bool, shuffle: str, share: float, data: Path, folder: Path) -> float:
        warm(folder)
        run = job(sys.executable, "load_cold", data, folder if cold else "-", shuffle, share)
        return run.output["tokens_per_second"] / 1e6

    cases = {
        "verified, once running": steady,
        "  first epoch, from the page cache": partial(first, False, "full", 1),
        "  first epoch, from disk": partial(first, True, "full", 1),
        "  its first 2%, from disk": partial(first, True, "full", 0.02),
        "  first epoch, from disk, block shuffle": partial(first, True, "block", 1),
    }
    with bench.fresh_folder() as plain:
        tl.convert(bench.dataset, plain / "tokens", to="megatron")
        for what, speed in cases.items():
            trials = {
                "verified": partial(speed, bench.dataset, bench.dataset),
                "unverified": partial(speed, plain / "tokens", plain),
            }
            found = medians(trials, bench.repeats, UNIT)
            target = ("at least", 0.9) if speed is steady else None
            yield Result(what, UNIT, found["verified"], ("unverified", found["unverified"]), target)
    bench.notes.append("verify: the unverified tokens are the same ones, in Megatron's format.")

"""`check` beside a plain read of the same files, from the page cache."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.measuring import medians, warm
from benchmarks.report import Result


def measure(bench: Bench) -> Iterator[Result]:
    paths = list(filter(Path.is_file, (bench.dataset / "shards").rglob("*")))
    buffer, size = bytearray(1 << 20), sum(path.stat().st_size for path in paths)

    def read() -> None:
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    def speed(work: Callable[[], object]) -> float:
        warm(bench.dataset)
        started = time.perf_counter()
        work()
        return size / 1e6 / (time.perf_counter() - started)

    check = partial(tl.check, bench.dataset)
    works = {"read": read, "checksums": partial(check, checksums_only=True), "all": check}
    speeds = medians({name: partial(speed, w) for name, w in works.items()}, bench.repeats, "MB/s")
    plain = "a plain read", speeds["read"]
    yield Result("check, checksums", "MB/s", speeds["checksums"], plain, ("at least", 0.5))
    yield Result("check, everything", "MB/s", speeds["all"], plain)

"""Ray beside local processes on the same cores; and planning and committing very many units."""

import sys
import time
from collections.abc import Iterator
from functools import partial
from unittest import mock

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.measuring import job, medians, warm
from benchmarks.report import Result
from tokenloom.building import build, plan
from tokenloom.building.worker import run_unit

UNITS = 100_000


def measure(bench: Bench) -> Iterator[Result]:
    def seconds(executor: str) -> float:
        warm(bench.corpus.folder)
        with bench.fresh_folder() as out, bench.fresh_folder() as cache:
            arguments, env = (
                (executor, bench.corpus.folder, out),
                {"TOKENLOOM_CACHE": str(cache), **bench.machine_code},
            )
            return job(sys.executable, "build_on", *arguments, env=env).output["seconds"]

    taken = medians({name: partial(seconds, name) for name in ("local", "ray")}, bench.repeats, "s")
    yield Result("build on Ray", "s", taken["ray"], ("local", taken["local"]), ("at most", 1.2))
    yield Result(f"planning and committing {UNITS:,} units", "s", _many_units(bench))
    bench.notes.append(
        "cluster: the 100,000 units are files with one content, so they share a receipt and its "
        "shard. Timed is a run that finds the parts' bundle, and commits."
    )


def _many_units(bench: Bench) -> float:
    def all_alike(job, units, executor, *, quiet):
        return dict.fromkeys(units, run_unit(job, lambda *_: None, units[0])), 0

    with bench.fresh_folder() as folder, mock.patch.object(plan, "GROUP_BYTES", 2):
        (folder / "in").mkdir()
        for number in range(UNITS):
            (folder / f"in/{number}.txt").write_text("text")
        run = partial(tl.build, folder / "in", folder / "out", tokenizer="bytes", quiet=True)
        with mock.patch.object(build, "run_units", all_alike):
            run(part="0/1")
        (folder / "out/manifest.json").unlink()
        started = time.perf_counter()
        assert len(run()) == UNITS
        return time.perf_counter() - started

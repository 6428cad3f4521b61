"""Loading shuffled batches from the page cache: millions of tokens per second, once running."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tokenloom as tl
from benchmarks.bench import Bench
from benchmarks.environment import pins
from benchmarks.jobs.timing import ROWS, SEQ_LEN
from benchmarks.measuring import job, medians, require_same_tokens, warm
from benchmarks.report import Result, say

UNIT = "M tokens/s"


def measure(bench: Bench) -> Iterator[Result]:
    python, flat = bench.peers, bench.flat
    tokens = tl.open(bench.dataset).num_tokens

    def speed(python: Path | str, name: str, *arguments: str | Path) -> float:
        warm(Path(arguments[-1]))
        output = job(python, f"load_{name}", *arguments).output
        require_same_tokens(name, output["tokens"], tokens)
        return output["tokens_per_second"] / 1e6

    with bench.fresh_folder() as folder:
        say("Writing the same tokens in the peers' formats")
        for name in ("litdata", "megatron"):
            job(python, f"load_{name}", "write", flat, folder / name)
        trials = {
            "tokenloom": partial(speed, sys.executable, "tokenloom", "concat", bench.dataset),
            "grain": partial(speed, python, "grain", flat),
            "litdata": partial(speed, python, "litdata", "read", folder / "litdata"),
            "megatron-core": partial(speed, python, "megatron", "read", folder / "megatron"),
        }
        speeds = medians(trials, bench.repeats, UNIT)

    ours = speeds.pop("tokenloom")
    for place, name in enumerate(sorted(speeds, key=speeds.__getitem__, reverse=True)):
        against = (f"{name} {pins()[name]}", speeds[name])
        target = (
            ("at least", 5 if name == "grain" else 3) if place == 0 or name == "grain" else None
        )
        yield Result(f"loader, {ROWS} × {SEQ_LEN}, shuffled", UNIT, ours, against, target)
    bench.notes.append(
        f"loader: {tokens / 1e6:,.0f} million tokens. tokenloom delivers inputs, targets, "
        "positions and segments; Grain and litdata deliver bare tokens, and Megatron does not "
        "restart positions with each document."
    )

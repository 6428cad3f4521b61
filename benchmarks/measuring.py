"""Running a command in a fresh process, and comparing several of them fairly."""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.report import number, say

LAUNCHER = Path(__file__).with_name("launcher.py")


@dataclass(frozen=True)
class Run:
    started: float
    """By `time.monotonic`, which all processes share."""
    seconds: float
    """From the start of the process to its exit."""
    peak_mb: float
    """The peak resident memory of the largest process in the tree, as the kernel recorded it."""
    cpu: float
    """Seconds of processor time, over the whole tree."""
    stdout: str

    @property
    def output(self) -> dict[str, Any]:
        """What a job printed last."""
        return json.loads(self.stdout.splitlines()[-1])


def run(*command: object, env: Mapping[str, str] = {}, open_files: int = 0) -> Run:
    """Run `command` from the repository's root. A failure ends the benchmark."""
    words = [str(word) for word in command]
    os.sync()  # or this run would pay for writing back the files of the one before
    with tempfile.NamedTemporaryFile("r") as report:
        done = subprocess.run(
            [sys.executable, "-I", "-S", LAUNCHER, report.name, str(open_files), *words],
            cwd=LAUNCHER.parent.parent,
            env={**os.environ, **env},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SystemExit(f"{done.stderr}\nExit status {done.returncode}: {shlex.join(words)}")
        return Run(**json.load(report), stdout=done.stdout)


def warm(*folders: Path) -> None:
    """Bring files into the page cache, from which a virtual machine may drop them at any time."""
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        with open(path, "rb", buffering=0) as file:
            while file.read(1 << 22):
                pass


def job(python: Path | str, name: str, *arguments: object, **options: Any) -> Run:
    """Run a module of `benchmarks.jobs`."""
    return run(python, "-m", f"benchmarks.jobs.{name}", *arguments, **options)


def medians(trials: Mapping[str, Callable[[], float]], repeats: int, unit: str) -> dict[str, float]:
    """Each trial's median. They take turns, so that a slow minute falls on all of them."""
    figures: dict[str, list[float]] = {name: [] for name in trials}
    for repeat in range(1, repeats + 1):
        for name, trial in trials.items():
            figures[name].append(trial())
            say(f"  {repeat}/{repeats} {name}: {number(figures[name][-1])} {unit}")
    return {name: statistics.median(values) for name, values in figures.items()}


def require_same_tokens(peer: str, theirs: int, ours: int) -> None:
    """Stop if a peer did another job than ours.

    Small differences are proper: peers turn special-token text into one id, keep empty documents
    or drop a last partial row.
    """
    if abs(theirs - ours) > ours / 100:
        raise SystemExit(
            f"{peer} handled {theirs:,} tokens and tokenloom {ours:,}, more than 1% apart, "
            "so their speeds cannot be compared."
        )

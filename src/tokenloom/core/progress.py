"""The progress bar: live in a terminal or notebook, and a line now and then in a log."""

import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from tokenloom.core.errors import printable
from tokenloom.core.spelling import spell
from tokenloom.core.wording import amount, duration, size

_LOG_EVERY = 30.0


def notify(message: str) -> None:
    """Print a message to stderr, or drop it if stderr is closed, full or missing."""
    if sys.stderr is not None:
        with suppress(OSError, ValueError):
            print(printable(spell(message)), file=sys.stderr, flush=True)


class Progress:
    """Counts the bytes and tokens of units of the given `sizes`. Any thread may call it."""

    def __init__(self, sizes: Sequence[int], *, quiet: bool) -> None:
        self._sizes = sizes
        self._done = [0] * len(sizes)
        self._total = sum(sizes)
        self._bytes = self._skipped = self.tokens = 0
        self._quiet = quiet or not sizes
        self._lock = threading.Lock()
        self._started = self._logged = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        if not self._quiet and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from rich import console, progress

            # A notebook shows a bar on stderr well enough, and rich's own way needs ipywidgets.
            screen = console.Console(stderr=True, force_terminal=True, force_jupyter=False)
            self._bar = progress.Progress(
                progress.BarColumn(bar_width=24),
                progress.TextColumn("{task.description}"),
                console=screen,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
                refresh_per_second=4,
            )
            self._task = self._bar.add_task(self._line(), total=self._total)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, unit: int, bytes_: int, tokens: int) -> None:
        with self._lock:
            bytes_ = min(bytes_, self._sizes[unit] - self._done[unit])
            self._done[unit] += bytes_
            self._bytes += bytes_
            self.tokens += tokens
            if self._bar:
                self._bar.update(self._task, completed=self._bytes, description=self._line())
            elif not self._quiet and time.monotonic() - self._logged > _LOG_EVERY:
                self._logged = time.monotonic()
                print(self._line(), file=sys.stderr, flush=True)

    def finish(self, unit: int, *, reused: bool) -> None:
        left = self._sizes[unit] - self._done[unit]
        self._skipped += left * reused
        self.advance(unit, left, 0)

    def share_left(self, unit: int) -> float:
        return 1 - self._done[unit] / max(self._sizes[unit], 1)

    def _line(self) -> str:
        seconds = max(time.monotonic() - self._started, 1e-9)
        line = f"{size(self._bytes)} of {size(self._total)}"
        if self.tokens:
            line += f", {amount(self.tokens / seconds)} tokens/s"
        if (worked := self._bytes - self._skipped) > 0:
            line += f", {duration(seconds * (self._total - self._bytes) / worked)} left"
        return line

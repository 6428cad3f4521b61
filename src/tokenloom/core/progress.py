"""Progress and notices on stderr, and guards for output streams that are closed or full."""

import atexit
import io
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from tokenloom.core.errors import printable
from tokenloom.core.spelling import spell
from tokenloom.core.wording import amount, duration, size

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_LOG_EVERY = 30.0
_MOMENT = 2.0


def notify(message: str) -> None:
    """Print a message to stderr, or drop it if stderr is closed, full or missing."""
    if sys.stderr is not None:
        with suppress(OSError, ValueError):
            print(printable(spell(message)), file=sys.stderr, flush=True)


@atexit.register
def _drop_unwritable_stderr() -> None:
    """Keep a lost notice or warning from turning the exit status into 120 at the last flush."""
    try:
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        sys.stderr = None


def reserve_standard_descriptors() -> None:
    """Keep files and sockets off descriptors 0 to 2. Writing to a closed one still fails."""
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def guard_streams(on_stdout_error: Callable[[OSError], None] | None = None) -> None:
    """Make stdout and stderr drop what they cannot write. Use it only in a process of our own."""
    reserve_standard_descriptors()
    for descriptor, name, on_error in ((1, "stdout", on_stdout_error), (2, "stderr", None)):
        if (old := getattr(sys, name)) is getattr(sys, f"__{name}__"):  # not if it is redirected
            file = _LossyFile(descriptor, "w", closefd=False)
            file.on_error = on_error
            new = io.TextIOWrapper(
                io.BufferedWriter(file), old and old.encoding, "backslashreplace"
            )
            new.reconfigure(line_buffering=not old or old.line_buffering or old.write_through)
            setattr(sys, name, new)


class _LossyFile(io.FileIO):
    """A file that drops what it cannot write, and passes its first error to `on_error`."""

    on_error: Callable[[OSError], None] | None = None

    def write(self, data: "ReadableBuffer") -> int:
        try:
            while (written := super().write(data)) is None:  # a non-blocking pipe is full
                select.select([], [self], [])
            return written
        except OSError as error:
            on_error, self.on_error = self.on_error, None
            if on_error:
                on_error(error)
            return memoryview(data).nbytes


class Progress:
    """Shows how many bytes of units with the given `sizes` are done. Any thread may call it.

    A terminal or notebook gets a live bar, and a log gets a line now and then.
    """

    def __init__(self, sizes: Sequence[int], *, quiet: bool) -> None:
        self._sizes = sizes
        self._done = [0] * len(sizes)
        self._total = sum(sizes)
        self._bytes = self._skipped = self.tokens = 0
        self._quiet = quiet or not sizes
        self._lock = threading.Lock()
        self._started = self._logged = time.monotonic()
        self._bar: _Bar | None = None

    def __enter__(self) -> Self:
        if not self._quiet and _is_interactive():
            self._bar = _Bar(self._total, 0, self._line())
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.close()

    def advance(self, unit: int, bytes_: int, tokens: int) -> None:
        with self._lock:
            bytes_ = min(bytes_, self._sizes[unit] - self._done[unit])
            self._done[unit] += bytes_
            self._bytes += bytes_
            self.tokens += tokens
            if self._bar:
                self._bar.show(self._bytes, self._line())
            elif not self._quiet and time.monotonic() - self._logged > _LOG_EVERY:
                self._logged = time.monotonic()
                notify(self._line())

    def finish(self, unit: int, *, reused: bool) -> None:
        left = self._sizes[unit] - self._done[unit]
        if reused:
            self._skipped += left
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


class DelayedProgress:
    """Shows how many of `total` things are done, but only once the work has taken a moment."""

    def __init__(self, title: str, total: int, noun: str) -> None:
        self._title, self._total, self._noun = printable(title), total, noun
        self._done = 0
        self._started = time.monotonic()
        self._due = self._started + _MOMENT
        self._bar: _Bar | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.close()

    def advance(self, count: int) -> None:
        self._done += count
        now, left = time.monotonic(), self._total - self._done
        if now < self._due or not (left or self._bar):
            return
        line = f"{self._title}: {amount(self._done)} of {amount(self._total)} {self._noun}"
        line += f", {duration((now - self._started) * left / self._done)} left"
        if self._bar:
            self._bar.show(self._done, line)
        elif _is_interactive():
            self._bar = _Bar(self._total, self._done, line)
        else:
            self._due = now + _LOG_EVERY
            notify(line)


class _Bar:
    """A live bar with a line of text, which vanishes when it is closed."""

    def __init__(self, total: int, done: int, line: str) -> None:
        from rich import console, progress

        # rich's notebook mode needs ipywidgets, and a notebook shows a terminal's bar well.
        screen = console.Console(stderr=True, force_terminal=True, force_jupyter=False)
        self._live = progress.Progress(
            progress.BarColumn(bar_width=24),
            progress.TextColumn("{task.description}", markup=False),
            console=screen,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=4,
        )
        self._task = self._live.add_task(line, total=total, completed=done)
        with suppress(OSError):
            self._live.start()

    def show(self, done: int, line: str) -> None:
        self._live.update(self._task, completed=done, description=line)

    def close(self) -> None:
        with suppress(OSError):  # the terminal may have gone
            self._live.stop()


def _is_interactive() -> bool:
    with suppress(AttributeError, ValueError):  # stderr is None or closed
        # Some libraries import ipykernel outside any notebook, so ask where stderr leads.
        return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    return False

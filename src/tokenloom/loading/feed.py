"""`Feed`: a loader's position, its prefetching, and the internal interface for adapters."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice
from typing import TypeVar

from tokenloom.core.errors import Error
from tokenloom.io.page_cache import PAGE, page_cache
from tokenloom.loading import state as states
from tokenloom.loading.batch import Batch
from tokenloom.loading.ranks import Share
from tokenloom.loading.resuming import resume
from tokenloom.loading.stream import BatchStream
from tokenloom.loading.window import Window

_WINDOW_TOKENS = 1 << 24
_WINDOW_ROWS = 1 << 14
_WINDOWS_AHEAD = 1
_WINDOWS_FETCHING = 1

T = TypeVar("T")
Convert = Callable[[Iterator[Batch]], Iterator[T]]


class ReadTracker:
    """Records who has read batches without moving the loader, whose step is then out of date."""

    def __init__(self, reader: str | None = None) -> None:
        self._reader = reader

    def reader(self) -> str | None:
        return self._reader

    def reset(self, step: int) -> None:
        """Record a seek to `step`."""
        self._reader = None


class Feed:
    """Get one from `feed_of(loader)`. Its batches are not yet split into microbatches."""

    def __init__(self, stream: BatchStream, share: Share, *, prefetch: bool) -> None:
        self.stream, self._prefetch = stream, prefetch
        self._just_moved = False  # whether `seek` has been called since the last batch
        self.share, self.step, self.tracker = share, 0, ReadTracker()
        self.seq_len, self.pad_id = stream.longest, stream.pad_id
        """`seq_len` is the longest length."""
        self.lengths = [length for _, length in stream.lengths]
        self.layout = stream.layout()
        self.batch_sizes = [size for _, size in stream.schedule.sizes]
        self.weight_changes = [step for step, _ in stream.schedule.weights[1:]]
        self.tokenizer, self.preferences = stream.corpus.tokenizer, stream.corpus.preferences
        self.causal = bool(stream.settings.shift)
        self.one_document_per_row = stream.settings.one_document
        self.packings = list(stream.settings.packings.values())
        self.objectives = list(stream.settings.objectives.values())
        self.has_bans = bool(stream.bans.all)
        """If so, padding may also stand between a row's documents."""

    @property
    def length(self) -> int | None:
        return self.stream.length

    def batch_size_at(self, step: int) -> int:
        return self.stream.schedule.at(step).size

    def rows_before(self, step: int) -> int:
        return self.stream.rows_before(step)

    def row(self, index: int) -> Batch:
        """Read one row of the global batches, counted across steps, as a batch of its own."""
        step = self.stream.schedule.step_of(index)
        share = Share(index - self.stream.schedule.row_of(step), self.batch_size_at(step))
        return self.stream.read(step, 1, share).batch(0)

    def checked_step_of(self, state: Mapping[str, object]) -> int:
        """Take on a state's history, and return its step without moving there, or else raise."""
        self.stream = resume(saved := states.from_dict(state), self.stream)
        return saved.step

    def seek(self, step: int) -> None:
        self.step, self._just_moved = step, True
        self.tracker.reset(step)

    def first_step(self) -> int:
        """Return the step at which a new iteration would begin."""
        return 0 if self.step == self.length and not self._just_moved else self.step

    def read_from(self, step: int, share: Share) -> Generator[Batch, None, None]:
        """Yield the batches from `step` on, without moving the loader."""
        return _read_batches(self.stream, share, step, background=self._prefetch)

    def iterate(self, share: Share, convert: Convert[T]) -> Iterator[T]:
        """Move through the batches. `convert` may read ahead: only what it yields is counted."""
        share.refuse_if_launched()  # the process group may be younger than the loader
        self.step = self.first_step()
        self.stream.refuse_absent(self.step, self.length)
        self.tracker.reset(self.step)
        return self._advance(share, convert)

    def _advance(self, share: Share, convert: Convert[T]) -> Iterator[T]:
        while self.step != self.length:
            step, stream = self.step, self.stream
            with closing(self.read_from(step, share)) as rest:
                for batch in convert(rest):
                    self.step = step = step + 1
                    self._just_moved = False
                    yield batch
                    if self.step != step or self.stream is not stream:  # the caller has moved it
                        break
        self._just_moved = False


def _read_batches(
    stream: BatchStream, share: Share, first: int, *, background: bool
) -> Generator[Batch, None, None]:
    """Yield the batches from step `first` to the end. Closing the generator ends its thread."""
    plans = _windows(stream, share, first)
    if stream.phases[0].shuffler.wants_read_ahead(remote=stream.corpus.tokens.is_remote):
        plans = _with_read_ahead(stream, share, plans)

    def read_next(spent: Window | None) -> tuple[Window, int] | None:
        plan = next(plans, None)
        return plan and (stream.read(*plan, share, spent), plan[1])

    window = None
    if not background:
        while found := read_next(window):
            window, count = found
            yield from map(window.batch, range(count))
        return
    thread = ThreadPoolExecutor(1, "tokenloom-prefetch")
    try:
        ahead = deque(thread.submit(read_next, None) for _ in range(_WINDOWS_AHEAD + 1))
        while found := ahead.popleft().result():
            window, count = found
            yield from map(window.batch, range(count))
            ahead.append(thread.submit(read_next, window))
    finally:
        thread.shutdown(wait=False, cancel_futures=True)


def _windows(stream: BatchStream, share: Share, step: int) -> Iterator[tuple[int, int]]:
    """Yield each window's first step and length. The first is one step, so it comes at once."""
    count, tokens = 1, _WINDOW_TOKENS
    if stream.corpus.tokens.is_remote:  # the windows of all ranks must fit in the cache
        tokens = min(max(page_cache().pages * PAGE // 16 // share.world_size, 1 << 20), tokens)
    while stream.length is None or step < stream.length:
        height = share.height(stream.schedule.at(step).size)
        most = max(1, min(tokens // stream.phase_at(step).seq_len, _WINDOW_ROWS) // height)
        count = min(count, most)
        stop = min(end for end in (step + count, stream.next_break(step), stream.length) if end)
        yield step, stop - step
        step, count = stop, count * 2


def _with_read_ahead(
    stream: BatchStream, share: Share, plans: Iterator[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """Yield each window once fetching has begun for it and for the next few.

    The first window fetches only its own rows. Errors are left for the read, at their own step.
    """
    yield from islice(plans, 1)
    waiting: deque[tuple[int, int]] = deque()
    for step, count in plans:
        with suppress(Error):
            stream.read_ahead(step, count, share)
        waiting.append((step, count))
        if len(waiting) > _WINDOWS_FETCHING:
            yield waiting.popleft()
    yield from waiting

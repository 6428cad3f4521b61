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
from tokenloom.loading.batch import Batch, BatchLayout
from tokenloom.loading.ranks import Share
from tokenloom.loading.resuming import resume
from tokenloom.loading.stream import BatchStream, History
from tokenloom.loading.window import Window

_WINDOW_BYTES = 1 << 26
"""A window costs some milliseconds at any size, as the two threads pass the GIL to and fro."""
_REMOTE_WINDOW_TOKENS = 1 << 24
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

    def note_history(self, history: History, step: int) -> None:
        """Record that a state at `step` was loaded, for the loader's copies in other processes."""

    def history(self) -> History | None:
        """Return the history that the loader or one of its copies has taken on, if it is shared."""
        return None


class Feed:
    """Get one from `feed_of(loader)`. Its batches are not yet split into microbatches."""

    def __init__(self, stream: BatchStream, share: Share, *, prefetch: bool) -> None:
        self._stream, self._prefetch = stream, prefetch
        self._just_moved = False  # whether `seek` has been called since the last batch
        self.share, self.step, self.tracker = share, 0, ReadTracker()
        self.seq_len, self.pad_id = stream.longest, stream.pad_id
        """`seq_len` is the longest length."""
        self.lengths = [length for _, length in stream.lengths]
        self.batch_sizes = [size for _, size in stream.schedule.sizes]
        self.changes = _changes(stream)
        self.tokenizer, self.preferences = stream.corpus.tokenizer, stream.corpus.preferences
        self.causal = bool(stream.settings.shift)
        self.one_document_per_row = stream.settings.one_document
        self.packings = list(stream.settings.packings.values())
        self.is_bucketed = not stream.settings.packing._fixed_width
        self.objectives = list(stream.settings.objectives.values())
        self.has_decoder = bool(stream.settings.objective._decoder_keys)
        """Whether the targets are a decoder's, and so are not aligned with `input_ids`."""
        self.has_bos = bool(stream.options.bos_cells)
        self.has_bans = bool(stream.bans.all)
        """If so, padding may also stand between a row's documents."""

    @property
    def stream(self) -> BatchStream:
        """Loading a state may replace it, and so change `length`, `layout` and `widths`."""
        if history := self.tracker.history():
            self._stream = self._stream.with_history(history)
        return self._stream

    @property
    def layout(self) -> BatchLayout:
        return self.stream.layout()

    @property
    def widths(self) -> set[int]:
        """The widths that arrays of tokens have at some step, apart from bucketed ones."""
        arrays = (own for phase in self.stream.phases for own in phase.finishing.layout.values())
        return {array.width for array in arrays if array.width and array.per == "token"}

    @property
    def length(self) -> int | None:
        return self.stream.length

    def batch_size_at(self, step: int) -> int:
        return self.stream.schedule.at(step).size

    def rows_before(self, step: int) -> int:
        return self.stream.rows_before(step)

    def row(self, index: int) -> Batch:
        """Read one row of the global batches, counted across steps, as a batch of its own."""
        schedule = (stream := self.stream).schedule
        step = schedule.step_of(index)
        share = Share(index - schedule.row_of(step), schedule.at(step).size)
        return stream.read(step, 1, share).batch(0)

    def checked_step_of(self, state: Mapping[str, object]) -> int:
        """Take on a state's history, and return its step without moving there, or else raise."""
        self.take_on(resume(saved := states.from_dict(state), self.stream), saved.step)
        return saved.step

    def take_on(self, stream: BatchStream, step: int) -> None:
        """Go on with the stream of a state that was saved at `step`, and have all copies do so."""
        self.tracker.note_history(stream.history, step)
        self._stream = stream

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
                    if self.step != step or self._stream is not stream:  # the caller has moved it
                        break
        self._just_moved = False


def _changes(stream: BatchStream) -> list[tuple[int, str]]:
    """List in order the steps after 0 at which the run is steered, each with what happens."""
    steps = {
        "a change of weights": [step for step, _ in stream.schedule.weights],
        "a change of seq_len": [step for step, _ in stream.lengths],
        "a skip": [step for step, _ in stream.options.skip],
        "a ban": [ban.step for ban in stream.bans.all],
    }
    return sorted((step, what) for what, own in steps.items() for step in own if step)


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
    count, tokens = 1, _WINDOW_BYTES // stream.corpus.tokens.dtype.itemsize
    if stream.corpus.tokens.is_remote:  # the windows of all ranks must fit in the cache
        fitting = page_cache().pages * PAGE // 16 // share.world_size
        tokens = min(max(fitting, 1 << 20), _REMOTE_WINDOW_TOKENS)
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

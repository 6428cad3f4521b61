"""Batches in order, from windows that a background thread reads ahead."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

from tokenloom.core.errors import Error
from tokenloom.io.page_cache import PAGE, page_cache
from tokenloom.loading.ranks import Share
from tokenloom.loading.stream import BatchStream
from tokenloom.loading.window import Batch, Window

_WINDOW_TOKENS = 1 << 24
_WINDOW_ROWS = 1 << 14
_AHEAD = 1
_ANNOUNCED = 1


def batches(
    stream: BatchStream, share: Share, first: int, *, background: bool
) -> Generator[Batch, None, None]:
    """The batches from step `first` to the end. Closing the generator ends its thread."""
    plans = _windows(stream, share, first)
    if stream.reads_ahead:
        plans = _announced(stream, share, plans)
    window = None
    if not background:
        for step, count in plans:
            window = stream.read(step, count, share, window)
            yield from map(window.batch, range(count))
        return
    thread = ThreadPoolExecutor(1, "tokenloom-prefetch")
    ahead: deque[tuple[Future[Window], int]] = deque()
    try:
        while True:
            for _, (step, count) in zip(range(len(ahead), _AHEAD + 1), plans, strict=False):
                ahead.append((thread.submit(stream.read, step, count, share, window), count))
                window = None
            if not ahead:
                return
            future, count = ahead.popleft()
            window = future.result()
            yield from map(window.batch, range(count))
    finally:
        thread.shutdown(wait=False, cancel_futures=True)


def _windows(stream: BatchStream, share: Share, step: int) -> Iterator[tuple[int, int]]:
    """First steps and step counts. They start at one step, so the first batch comes at once."""
    count, tokens = 1, _WINDOW_TOKENS
    if stream.corpus.tokens.is_remote:  # the windows of all ranks must fit in the cache
        tokens = min(max(page_cache().pages * PAGE // 16 // share.world_size, 1 << 20), tokens)
    while stream.length is None or step < stream.length:
        height = share.height(stream.schedule.at(step).size)
        most = max(1, min(tokens // stream.seq_len, _WINDOW_ROWS) // height)
        count = min(count, most)
        stop = min(end for end in (step + count, stream.order.stretch(step), stream.length) if end)
        yield step, stop - step
        step, count = stop, count * 2


def _announced(
    stream: BatchStream, share: Share, plans: Iterator[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """The same windows, after each and its next few have begun to arrive.

    The first asks only for its rows. A fault is left for the read to meet, at its own step.
    """
    yield from islice(plans, 1)
    waiting: deque[tuple[int, int]] = deque()
    for step, count in plans:
        with suppress(Error):
            stream.read_ahead(step, count, share)
        waiting.append((step, count))
        if len(waiting) > _ANNOUNCED:
            yield waiting.popleft()
    yield from waiting

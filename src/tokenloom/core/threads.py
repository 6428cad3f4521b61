"""Overlap work that releases the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def thread_map(
    function: Callable[[T], R], items: Iterable[T], threads: int = 1
) -> Generator[R, None, None]:
    """Map in threads, a few items ahead. An error from `items` comes after the earlier results."""
    pending: deque[Future[R]] = deque()
    pool, source = ThreadPoolExecutor(threads, "tokenloom"), iter(items)
    try:
        while True:
            try:
                item = next(source)
            except StopIteration:
                break
            except Exception:
                yield from (future.result() for future in pending)
                raise
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)

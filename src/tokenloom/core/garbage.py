"""Keep Python's garbage collector from going over objects that are all still needed."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    """Pause the collector. It would double the time of an import, or of reading a vocabulary."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Collect only once more objects are alive than a block of parsed records has.

    Otherwise those live through several collections, and cause full ones, which take a quarter of
    the time. Cycles that a user's function leaves are still collected.
    """
    usual = gc.get_threshold()
    gc.set_threshold(max(usual[0], 200_000) if usual[0] else 0, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)

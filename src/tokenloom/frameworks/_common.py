"""What the adapters share."""

import inspect
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tokenloom.core.errors import UsageError, quoted, warn, whole_number
from tokenloom.loading.feed import Feed
from tokenloom.loading.loader import Loader, feed_of

T = TypeVar("T")
_USUAL_KEYS = {"input_ids", "targets", "position_ids", "segment_ids", "weights", "token_type_ids"}
_USUAL_KEYS |= {"decoder_input_ids", "hole_lengths"}


@contextmanager
def needing(package: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        error.add_note(f"This part of tokenloom needs {package}: pip install {package}")
        raise


def caller() -> str:
    """Name the module that called the function which calls this."""
    frame: Any = inspect.currentframe()
    return str(frame.f_back.f_back.f_globals.get("__name__"))


def refuse_preferences(feed: Feed) -> None:
    """Raise for preferences, on behalf of an adapter whose trainer learns every row as it is."""
    if feed.preferences:
        raise UsageError(
            f"This loader gives {feed.preferences}, and a trainer of this adapter would learn the "
            "bad answers along with the good. Use tokenloom.frameworks.torch.Batches with a loss "
            "for preferences, as examples/train_dpo.py does."
        )


def warn_of_other_keys(feed: Feed, *delivered: str) -> None:
    """Warn of arrays that an adapter leaves out, since its models take a fixed set."""
    if others := sorted(feed.layout.keys() - _USUAL_KEYS - {*delivered}):
        warn(
            f"The model has no place for {quoted(others)}: left out. "
            "tokenloom.frameworks.torch.Batches has every array.",
            stacklevel=3,
        )


class LoaderAdapter:
    """The base of the adapters whose iteration moves the loader."""

    def __init__(self, loader: Loader, prefetch: int) -> None:
        self.loader, self._feed = loader, feed_of(loader)
        self._prefetch = whole_number("prefetch", prefetch, minimum=0)

    def __len__(self) -> int:
        return len(self.loader)

    def __bool__(self) -> bool:
        return True


def ahead(items: Iterator[T], count: int) -> Iterator[T]:
    """Yield the same items, but make each `count` items early. An error is raised in its turn."""
    made: deque[T] = deque()
    try:
        for item in items:
            made.append(item)
            if len(made) > count:
                yield made.popleft()
    except Exception:
        yield from made
        raise
    yield from made

"""What the adapters share."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tokenloom.core.errors import UsageError
from tokenloom.loading.loader import Loader

T = TypeVar("T")


@contextmanager
def needing(package: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        error.add_note(f"This part of tokenloom needs {package}: pip install {package}")
        raise


def checked(loader: Any) -> Loader:
    if not isinstance(loader, Loader):
        raise UsageError(f"Pass a tl.Loader, not a {type(loader).__name__}.")
    return loader


def ahead(items: Iterator[T], count: int) -> Iterator[T]:
    """The same items, each made `count` items early. A fault is raised in its turn."""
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

"""Pickle a job, with the user's functions in it, for other processes."""

import functools
import io
from collections.abc import Callable
from typing import Any

import cloudpickle

from tokenloom.core.errors import UsageError
from tokenloom.core.spelling import option

_Cached = type(functools.cache(len))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: Any) -> Any:
        """Send a cached function that a worker cannot import by value, with an empty cache."""
        if isinstance(thing, _Cached):
            inner = thing.__wrapped__
            if inner.__module__ == "__main__" or "<" in getattr(inner, "__qualname__", "<"):
                return _cached, (inner, thing.cache_parameters())
        return super().reducer_override(thing)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    cached: Callable[..., Any] = functools.lru_cache(**parameters)(function)
    return cached


def pickled(job: object) -> bytes:
    try:
        _Pickler(file := io.BytesIO()).dump(job)
    except Exception as error:
        raise UsageError(
            f"A step cannot be sent to worker processes ({error}). Make what it holds inside the "
            f"step, or pass {option('workers', 1)}."
        ) from error
    return file.getvalue()

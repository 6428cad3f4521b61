"""Checking the arguments that name places."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenloom.core.errors import UsageError
from tokenloom.core.options import PathLike
from tokenloom.io.urls import is_url, strip_credentials

__all__ = ["PathLike", "listed", "local_path", "location_of", "some"]


def location_of(path: Any, what: str) -> str:
    """A local path, or a URL without its credentials."""
    if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
        raise UsageError(f"{what} must be a path, not {path!r}.")
    return os.path.expanduser(strip_credentials(os.fspath(path)))


def local_path(path: Any, what: str) -> Path:
    if is_url(location := location_of(path, what)):
        raise UsageError(f"{what} must be a local path, not a URL.")
    return Path(location)


def listed(given: Any) -> list[Any]:
    """One path, or several."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return list(given) if several else [given]


def some(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}

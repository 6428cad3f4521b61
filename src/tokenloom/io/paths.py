"""Check the arguments that name a file or folder."""

import os
from pathlib import Path

from tokenloom.core.errors import UsageError
from tokenloom.io.urls import is_url, strip_credentials


def location_of(path: object, what: str) -> str:
    """Return a local path with `~` expanded, or a URL without its credentials."""
    if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
        raise UsageError(f"{what} must be a path, not {path!r}.")
    return os.path.expanduser(strip_credentials(os.fspath(path)))


def local_path(path: object, what: str) -> Path:
    if is_url(location := location_of(path, what)):
        raise UsageError(f"{what} must be a local path, not a URL.")
    return Path(location)

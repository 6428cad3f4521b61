"""Writing a file so that readers see all of it or none of it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tokenloom.core.errors import wrap_os_errors

MARKER = ".tokenloom"
"""An empty file that claims a folder for tokenloom, and is locked while something writes there."""
_LARGE = 4 << 20


def scratch_name(folder: Path) -> Path:
    """Return a path in `folder` that no other process or machine will pick."""
    return folder / f"{secrets.token_hex(12)}.tmp"


def flush_to_disk(path: Path) -> None:
    """Make a file's bytes, or a folder's entries, survive a power cut.

    A large file then leaves the page cache. Nothing reads it soon, and its memory is quicker to
    fill again than fresh memory is, above all in a virtual machine.
    """
    with wrap_os_errors(path, "write"):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if hasattr(os, "posix_fadvise") and os.fstat(descriptor).st_size > _LARGE:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        finally:
            os.close(descriptor)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write to, which atomically replaces `path` if the block succeeds."""
    temporary = path.with_name(f".{scratch_name(path.parent).name}")
    try:
        with wrap_os_errors(path, "write"):
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(temporary, "wb") as file:
                yield file
            os.replace(temporary, path)
    finally:
        with suppress(OSError):
            temporary.unlink()

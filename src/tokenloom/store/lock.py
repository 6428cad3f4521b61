"""Locking an output folder, and refusing one that holds other files."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tokenloom.core.errors import Error, UsageError, quoted, wrap_os_errors
from tokenloom.core.spelling import option
from tokenloom.io import file_systems
from tokenloom.io.files import MARKER
from tokenloom.io.inputs import stat_file
from tokenloom.io.retries import Missing, retrying
from tokenloom.io.urls import is_url
from tokenloom.store.folder import PARTIAL, BucketFolder, Folder
from tokenloom.store.manifest import MANIFEST
from tokenloom.store.versions import is_ours

_SYSTEM_FILES = {"lost+found", ".DS_Store"}


@contextmanager
def lock_folder(
    out: Path | str,
    *,
    shared: bool = False,
    scratch: str | None = None,
    notify: Callable[[str], None] = lambda _: None,
) -> Iterator[Folder]:
    """Lock `out` for one writer, or `shared` among a build's parts. Refuse a foreign folder.

    The lock belongs to an open file, so a killed writer leaves nothing to clean up by hand. It only
    protects the removal of leftovers, so a bucket is just as safe to write to without one.
    """
    if is_url(out):
        yield _claim_bucket(BucketFolder(str(out), scratch))
        return
    folder, path = Folder(str(out), scratch), Path(out)
    with wrap_os_errors(path, "write"):
        if path.exists() and not path.is_dir():
            raise UsageError(f"{path} is a file. Give {option('out')} a new or empty folder.")
        _refuse_foreign(folder, folder.names())
        path.mkdir(parents=True, exist_ok=True)
        lock = os.open(path / MARKER, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        _lock(lock, path, shared, notify)
        try:
            if not shared:
                shutil.rmtree(path / PARTIAL, ignore_errors=True)
            yield folder
        finally:
            if not shared:
                shutil.rmtree(path / PARTIAL, ignore_errors=True)
    finally:
        os.close(lock)


def _claim_bucket(folder: BucketFolder) -> BucketFolder:
    file_systems.refuse_writing(url := folder.location)
    if not folder.stamp(MARKER):
        try:
            names = list(retrying(url, "list", partial(file_systems.entries, url, deep=False)))
        except Missing:
            names = []
        if not names and stat_file(url):
            raise UsageError(f"{url} is a file. Give {option('out')} a new or empty folder.")
        _refuse_foreign(folder, names)
        folder.write(MARKER, b"")
    return folder


def _lock(descriptor: int, path: Path, shared: bool, notify: Callable[[str], None]) -> None:
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        notify(f"{path}: another build is writing here. Waiting for it to end.")
        fcntl.flock(descriptor, kind)
    except OSError as error:
        if not shared:
            raise Error(
                f"{path}: this file system cannot lock files ({error.strerror}). "
                f"Pass {option('part', '0/1')}, which needs no lock, or build on another disk."
            ) from error


def _refuse_foreign(folder: Folder, found: Sequence[str]) -> None:
    names = sorted(set(found) - _SYSTEM_FILES)
    if names and MARKER not in names and not is_ours(folder.read(MANIFEST)):
        raise UsageError(
            f"{folder.location} holds other things ({quoted(names, limit=3)}) and was left as it "
            f"is. Give {option('out')} a new or empty folder."
        )

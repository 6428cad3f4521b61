"""Claiming an output folder, and committing a dataset to it."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tokenloom.core.errors import Error, UsageError, naming, quoted
from tokenloom.core.files import MARKER, flush_to_disk, write_whole
from tokenloom.store.manifest import MANIFEST, Manifest, is_ours

_LEFT_BY_THE_SYSTEM = {"lost+found", ".DS_Store"}


@dataclass(frozen=True)
class Folder:
    """A claimed folder. Workers get a copy, and only ever add whole files to it."""

    path: Path

    @property
    def scratch(self) -> Path:
        return self.path / ".partial"

    def write(self, name: str, data: bytes, *, durable: bool = False) -> None:
        """Put a whole file in place. One that is already right is not touched."""
        path = self.path / name
        with suppress(OSError):
            if path.stat().st_size == len(data) and path.read_bytes() == data:
                return
        write_whole(path, data, scratch=self.scratch, durable=durable)

    def flush(self, name: str) -> None:
        flush_to_disk(self.path / name)

    def commit(self, manifest: Manifest, tokenizer_json: str | None) -> None:
        """Switch readers to `manifest` in one step. Its shards must be on disk already."""
        if manifest.tokenizer and tokenizer_json is not None:
            self.write(manifest.tokenizer.file, tokenizer_json.encode(), durable=True)
        if (self.path / "shards").exists():
            flush_to_disk(self.path / "shards")
        self.write(MANIFEST, manifest.encode(), durable=True)


@contextmanager
def claim(path: Path, *, notify: Callable[[str], None] = lambda _: None) -> Iterator[Folder]:
    """Hold `path` as its only writer, waiting for any other. Refuse a folder that is not ours.

    The lock belongs to an open file, so a killed writer leaves nothing to clean up by hand.
    """
    folder = Folder(path)
    with naming(path, "write"):
        _refuse_foreign(path)
        path.mkdir(parents=True, exist_ok=True)
        lock = os.open(path / MARKER, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        _lock(lock, path, notify)
        shutil.rmtree(folder.scratch, ignore_errors=True)
        with naming(folder.scratch, "write"):
            folder.scratch.mkdir(exist_ok=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder.scratch, ignore_errors=True)
    finally:
        os.close(lock)


def _lock(descriptor: int, path: Path, notify: Callable[[str], None]) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        notify(f"{path}: another build is writing here. Waiting for it to end.")
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError as error:
        raise Error(
            f"{path}: this file system cannot lock files ({error.strerror}). "
            "Build on another disk, then copy the folder here."
        ) from error


def _refuse_foreign(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise UsageError(f"{path} is a file. Give --out a new or empty folder.")
    names = sorted(set(os.listdir(path)) - _LEFT_BY_THE_SYSTEM)
    if names and MARKER not in names and not is_ours(path / MANIFEST):
        raise UsageError(
            f"{path} holds other things ({quoted(names, limit=3)}) and was left as it is. "
            "Give --out a new or empty folder."
        )

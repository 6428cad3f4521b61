"""An output folder, on a disk or in a bucket. Writers only ever add whole files to it."""

import errno
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tokenloom.core.errors import UsageError, wrap_os_errors
from tokenloom.core.hashing import checksum_of, file_checksum
from tokenloom.core.spelling import option
from tokenloom.core.threads import thread_map
from tokenloom.io import inputs, remote
from tokenloom.io.files import flush_to_disk, scratch_name
from tokenloom.io.inputs import Stamp
from tokenloom.store.manifest import MANIFEST, Manifest, version_file
from tokenloom.store.shard_table import move_to_tables
from tokenloom.store.versions import parse_if_sound

PARTIAL = ".partial"
_NESTABLE = re.compile("(shards|receipts)/[0-9a-f]{32}")
_WORTH_A_LISTING = 20


@dataclass(frozen=True)
class Folder:
    """An output folder on a disk. Get one from `lock_folder`. It can be sent to workers."""

    location: str
    scratch: str | None = None
    """A folder on each machine's own disk, for files that are still being written."""
    nested: bool = False
    """Whether shards and receipts lie in 256 subfolders, by the start of their names."""

    def for_dataset(self) -> Self:
        """Return the folder with subfolders, unless it holds receipts that lie outside any.

        Those are from format 1, and their shards stay where they are so that they can be reused.
        """
        if (there := parse_if_sound(self.read(MANIFEST))) and there.view:
            raise UsageError(
                f"{self.location} holds a view and was left as it is. Give {option('out')} another "
                "folder."
            )
        return replace(self, nested=not any(map(_NESTABLE.match, self.names("receipts"))))

    @property
    def path(self) -> Path:
        return Path(self.location)

    def where(self, name: str) -> str:
        return f"{self.location}/{self.stored_name(name)}"

    def stored_name(self, name: str) -> str:
        """Return a file's path in the folder: `shards/ab12.ends` may be `shards/ab/ab12.ends`."""
        if self.nested and _NESTABLE.match(name):
            parent, _, file = name.partition("/")
            return f"{parent}/{file[:2]}/{file}"
        return name

    def temporary(self) -> Path:
        """Return a new path at which to write a file before publishing it."""
        with wrap_os_errors(folder := Path(self.scratch or self._default_scratch()), "write"):
            folder.mkdir(parents=True, exist_ok=True)
        return scratch_name(folder)

    def _default_scratch(self) -> str:
        return self.where(PARTIAL)

    def publish(self, temporary: Path, name: str, *, durable: bool = False) -> None:
        """Move a finished file to its name atomically."""
        with wrap_os_errors(target := Path(self.where(name)), "write"):
            target.parent.mkdir(parents=True, exist_ok=True)
            if durable:
                flush_to_disk(temporary)
            try:
                os.replace(temporary, target)
            except OSError as error:
                if error.errno != errno.EXDEV or self.scratch is None:
                    raise
                here = replace(self, scratch=None)
                here.publish(shutil.copyfile(temporary, here.temporary()), name, durable=durable)
                temporary.unlink()
            if durable:
                flush_to_disk(target.parent)

    def write(self, name: str, data: bytes, *, durable: bool = False) -> None:
        """Write a file atomically, unless it already holds `data`."""
        if (stamp := self.stamp(name)) and stamp[0] == len(data) and self.read(name) == data:
            return
        temporary = self.temporary()
        try:
            with wrap_os_errors(self.where(name), "write"):
                temporary.write_bytes(data)
            self.publish(temporary, name, durable=durable)
        finally:
            temporary.unlink(missing_ok=True)

    def link(self, source: str, name: str) -> None:
        """Give a file a second name."""
        with suppress(OSError):
            if os.path.samefile(self.where(source), self.where(name)):
                return
        temporary = Folder(self.location).temporary()
        with wrap_os_errors(self.where(name), "write"):
            try:
                os.link(self.where(source), temporary)
            except OSError:  # a file system without hard links
                shutil.copyfile(self.where(source), temporary)
                flush_to_disk(temporary)
        self.publish(temporary, name)

    def read(self, name: str) -> bytes | None:
        with suppress(OSError), open(self.where(name), "rb") as file:
            return file.read()
        return None

    def stamp(self, name: str) -> Stamp | None:
        file = inputs.stat_file(self.where(name))
        return file.stamp if file else None

    def names(self, inside: str = "") -> list[str]:
        with wrap_os_errors(self.where(inside), "list"), suppress(FileNotFoundError):
            return [f"{inside}/{name}".lstrip("/") for name in os.listdir(self.where(inside))]
        return []

    def walk(self, inside: str) -> list[str]:
        """List the stored names of the files in a subfolder, and in the subfolders of that."""
        names = self.names(inside)
        folders = {
            name
            for name in names
            if len(name) == len(inside) + 3 and os.path.isdir(self.where(name))
        }
        return [
            file for name in names for file in (self.names(name) if name in folders else [name])
        ]

    def stamps(self, names: Iterable[str]) -> dict[str, Stamp]:
        """Return the stamps of the named files that exist."""
        return {name: stamp for name in names if (stamp := self.stamp(name))}

    def versions(self, names: Iterable[str]) -> dict[str, int]:
        """Return versions by which `holds` can recognise files on any machine without a read."""
        return {}

    def holds(self, name: str, checksum: str, version: int | None = None) -> bool:
        with suppress(OSError):
            return file_checksum(self.where(name)) == checksum
        return False

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with wrap_os_errors(self.where(name), "remove"), suppress(FileNotFoundError):
                os.unlink(self.where(name))

    def flush(self, name: str) -> None:
        flush_to_disk(Path(self.where(name)))

    def commit(self, manifest: Manifest, tokenizer_json: str | None) -> None:
        """Complete `manifest`, and switch readers to it atomically. Its shards must be flushed.

        Each manifest is also kept under its version, so that it still opens after the next commit.
        """
        if manifest.tokenizer and tokenizer_json is not None:
            self.write(manifest.tokenizer.file, tokenizer_json.encode(), durable=True)
        for name, data in move_to_tables(manifest).items():
            self.write(name, data, durable=True)
        manifest.nested = self.nested
        manifest.set_checksum()
        before, data = self.read(MANIFEST), manifest.encode()
        if before != data:
            self._flush_shard_folders()
            if before and (earlier := parse_if_sound(before)):  # format 1 kept no copy
                self.write(version_file(earlier.data_version), before, durable=True)
        self.write(version_file(manifest.data_version), data, durable=True)
        self.write(MANIFEST, data, durable=True)

    def _flush_shard_folders(self) -> None:
        if (self.path / "shards").exists():
            for name in [
                *(self.path.glob("shards/??") if self.nested else ()),
                self.path / "shards",
            ]:
                flush_to_disk(name)


class BucketFolder(Folder):
    """An output folder in object storage. It needs no rename, as objects appear atomically."""

    def _default_scratch(self) -> str:
        return tempfile.gettempdir()

    def publish(self, temporary: Path, name: str, *, durable: bool = False) -> None:
        system, path = remote.connect(url := self.where(name))
        remote.retrying(url, "write", lambda: system.put_file(str(temporary), path))
        temporary.unlink()

    def link(self, source: str, name: str) -> None:
        remote.call(self.where(source), "copy", "cp_file", remote.connect(self.where(name))[1])

    def read(self, name: str) -> bytes | None:
        with suppress(remote.Missing):
            return remote.read(self.where(name))
        return None

    def names(self, inside: str = "") -> list[str]:
        return list(self._listed(inside))

    def walk(self, inside: str) -> list[str]:
        return [url.removeprefix(self.where("")) for url in remote.listing(self.where(inside))]

    def stamps(self, names: Iterable[str]) -> dict[str, Stamp]:
        """Ask for each file, but list a subfolder that holds many: a request covers a thousand."""
        by_folder = defaultdict(list)
        for name in names:
            by_folder[self.stored_name(name).rpartition("/")[0]].append(name)
        listed = [folder for folder, own in by_folder.items() if len(own) >= _WORTH_A_LISTING]
        found: dict[str, Stamp | None] = {}
        for folder, stamps in zip(listed, thread_map(self._listed, listed, 8), strict=True):
            found |= {name: stamps.get(self.stored_name(name)) for name in by_folder.pop(folder)}
        rest = [name for own in by_folder.values() for name in own]
        found.update(zip(rest, thread_map(self.stamp, rest, remote.THREADS), strict=True))
        return {name: stamp for name, stamp in found.items() if stamp}

    def _listed(self, inside: str) -> dict[str, Stamp]:
        files = inputs.list_files(self.where(inside).rstrip("/"))
        return {file.path.removeprefix(self.where("")): file.stamp for file in files}

    def versions(self, names: Iterable[str]) -> dict[str, int]:
        return {name: stamp[1] for name, stamp in self.stamps(names).items() if stamp[1]}

    def holds(self, name: str, checksum: str, version: int | None = None) -> bool:
        if not (stamp := self.stamp(name)):
            return False
        chunks = remote.chunks(self.where(name), 0, stamp[0])
        return stamp[1] == version or checksum_of(chunks) == checksum

    def remove(self, names: Iterable[str]) -> None:
        list(remote.threads().map(lambda n: remote.call(self.where(n), "remove", "rm_file"), names))

    def flush(self, name: str) -> None:
        pass

    def _flush_shard_folders(self) -> None:
        pass

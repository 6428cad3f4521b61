"""An output folder, on a disk or in a bucket. Writers only ever add whole files to it."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tokenloom.core.errors import wrap_os_errors
from tokenloom.core.hashing import checksum_of, file_checksum
from tokenloom.io import inputs, remote
from tokenloom.io.files import flush_to_disk, scratch_name
from tokenloom.io.inputs import Stamp
from tokenloom.store.manifest import MANIFEST, Manifest

PARTIAL = ".partial"


@dataclass(frozen=True)
class Folder:
    """An output folder on a disk. Get one from `lock_folder`. It can be sent to workers."""

    location: str
    scratch: str | None = None
    """A folder on each machine's own disk, for files that are still being written."""

    @property
    def path(self) -> Path:
        return Path(self.location)

    def where(self, name: str) -> str:
        return f"{self.location}/{name}"

    def temporary(self) -> Path:
        """Return a new path at which to write a file before publishing it."""
        with wrap_os_errors(folder := Path(self.scratch or self._default_scratch()), "write"):
            folder.mkdir(parents=True, exist_ok=True)
        return scratch_name(folder)

    def _default_scratch(self) -> str:
        return self.where(PARTIAL)

    def publish(self, temporary: Path, name: str, *, durable: bool = False) -> None:
        """Move a finished file to its name atomically."""
        with wrap_os_errors(target := self.path / name, "write"):
            target.parent.mkdir(exist_ok=True)
            if durable:
                flush_to_disk(temporary)
            try:
                os.replace(temporary, target)
            except OSError as error:
                if error.errno != errno.EXDEV or self.scratch is None:
                    raise
                here = Folder(self.location)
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
        flush_to_disk(self.path / name)

    def commit(self, manifest: Manifest, tokenizer_json: str | None) -> None:
        """Switch readers to `manifest` atomically. Its shards must already be flushed."""
        if manifest.tokenizer and tokenizer_json is not None:
            self.write(manifest.tokenizer.file, tokenizer_json.encode(), durable=True)
        if (self.path / "shards").exists():
            self.flush("shards")
        self.write(MANIFEST, manifest.encode(), durable=True)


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

    def stamps(self, names: Iterable[str]) -> dict[str, Stamp]:
        """Return stamps from a listing if there are many: one request covers a thousand files."""
        if len(wanted := list(names)) < 20:
            return super().stamps(wanted)
        folders = {name.rpartition("/")[0] for name in wanted}
        found = {name: stamp for each in folders for name, stamp in self._listed(each).items()}
        return {name: found[name] for name in wanted if name in found}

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

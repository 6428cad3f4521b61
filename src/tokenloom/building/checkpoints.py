"""Checkpoints inside a unit, so that a crash in one huge file keeps the shards finished so far.

A checkpoint is saved after each block in which a shard ends. The shards of other splits and the
list of rejects are unfinished then, so the bytes that they have gained since the last checkpoint
are saved too, as pieces. A rerun joins the pieces, and passes over the records that are covered.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec import Struct

from tokenloom.building.rejects import RejectsWriter
from tokenloom.core.errors import wrap_os_errors
from tokenloom.core.hashing import checksum
from tokenloom.core.records import Traits
from tokenloom.io.remote import Missing
from tokenloom.store.checksummed import parse_checksummed, write_checksummed
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import Checksum, Count, Ledger, Role
from tokenloom.store.writer import HashedFile, ShardWriter, WriterState

_PIECE_BYTES = 32 << 20


class Piece(Struct, frozen=True):
    number: Count
    checksum: Checksum


class Checkpoint(Struct):
    key: str
    position: Count
    """How many of the unit's records it covers, bad and dropped ones included."""
    ledger: Ledger
    """What became of those records. `read` counts only the documents that steps added."""
    writers: dict[str, WriterState]
    unfinished: dict[str, dict[Role, list[Piece]]]
    """The files of each split's unfinished shard."""
    rejects: list[Piece]
    pieces: Count
    """How many pieces have been numbered so far."""
    versions: dict[str, int]
    """In a bucket: the version of each file of the finished shards, by name."""
    traits: Traits = {}


class Checkpoints:
    """Saves and restores the state of one unit's writers."""

    def __init__(
        self, folder: Folder, key: str, writers: Mapping[str, ShardWriter], rejects: RejectsWriter
    ) -> None:
        self._folder, self._key, self._writers, self._rejects = folder, key, writers, rejects
        self._saved: dict[HashedFile, tuple[int, list[Piece]]] = {}
        """For each unfinished file: how many of its bytes are saved, and in which pieces."""
        self._versions: dict[str, int] = {}
        self._pieces = self._shards = 0

    @property
    def is_due(self) -> bool:
        """Whether a shard has ended since the last checkpoint."""
        return self._finished_shards() > self._shards

    def save(self, position: int, ledger: Ledger, traits: Traits) -> None:
        """Save the writers' state after `position` records, in place of the last checkpoint."""
        before, self._saved = self._saved, {}

        def pieces_of(file: HashedFile) -> list[Piece]:
            start, pieces = before.pop(file, (0, []))
            self._saved[file] = file.size, [*pieces, *self._write_pieces(file, start)]
            return self._saved[file][1]

        unfinished = {
            split: {role: pieces_of(file) for role, file in writer.unfinished.items()}
            for split, writer in self._writers.items()
        }
        rejects = pieces_of(self._rejects.file) if self._rejects.file else []
        states = {split: writer.state() for split, writer in self._writers.items()}
        new = [name for name, _ in _shard_files(states) if name not in self._versions]
        self._versions |= self._folder.versions(new)
        checkpoint = Checkpoint(
            self._key,
            position,
            ledger,
            states,
            unfinished,
            rejects,
            self._pieces,
            self._versions,
            traits,
        )
        write_checksummed(self._folder, _checkpoint_file(self._key), checkpoint)
        self._shards = self._finished_shards()
        finished = [piece.number for _, pieces in before.values() for piece in pieces]
        _remove(self._folder, [_piece_file(self._key, number) for number in finished])

    def restore(self, *, skip_bad: bool) -> Checkpoint | None:
        """Bring the writers to the last checkpoint, if there is one and all its files are intact.

        If None is returned, the writers are as they were.
        """
        found = _read(self._folder, self._key)
        if found is None or found.key != self._key or (found.rejects and not skip_bad):
            return None
        for name, expected in _shard_files(found.writers):
            if not self._folder.holds(name, expected, found.versions.get(name)):
                return None
        try:
            files = {
                split: {role: self._join(role, pieces) for role, pieces in roles.items()}
                for split, roles in found.unfinished.items()
            }
            self._rejects.file = self._join("rejects", found.rejects) if found.rejects else None
        except BaseException as error:
            while self._saved:
                self._saved.popitem()[0].abandon()
            if isinstance(error, _DamagedPiece):
                return None
            raise
        for split, writer in self._writers.items():
            writer.restore(found.writers[split], files[split])
        self._pieces, self._versions = found.pieces, found.versions
        self._shards = self._finished_shards()
        return found

    def _finished_shards(self) -> int:
        return sum(len(writer.shards) for writer in self._writers.values())

    def _write_pieces(self, file: HashedFile, start: int) -> Iterator[Piece]:
        with wrap_os_errors(path := file.contents(), "read"), open(path, "rb") as source:
            source.seek(start)
            while data := source.read(_PIECE_BYTES):
                self._folder.write(_piece_file(self._key, self._pieces), data)
                yield Piece(self._pieces, checksum(data))
                self._pieces += 1

    def _join(self, role: str, pieces: list[Piece]) -> HashedFile:
        file = HashedFile(self._folder, role)
        try:
            for piece in pieces:
                data = self._folder.read(_piece_file(self._key, piece.number))
                if data is None or checksum(data) != piece.checksum:
                    raise _DamagedPiece
                file.write(data)
        finally:
            self._saved[file] = file.size, pieces
        return file


class _DamagedPiece(Exception):
    """A piece is missing, or does not have its checksum."""


def remove_checkpoint(folder: Folder, key: str) -> None:
    """Remove a unit's checkpoint. Its pieces go first, so that a crash leaves none unlisted."""
    if found := _read(folder, key):
        _remove(folder, [_piece_file(key, number) for number in range(found.pieces)])
        _remove(folder, [_checkpoint_file(key)])


def _remove(folder: Folder, names: Iterable[str]) -> None:
    """Remove the files that exist. A unit with the same content may be removing them too."""
    for name in names:
        with suppress(Missing):
            folder.remove([name])


def _read(folder: Folder, key: str) -> Checkpoint | None:
    return parse_checksummed(folder.read(_checkpoint_file(key)), Checkpoint)


def _shard_files(writers: Mapping[str, WriterState]) -> Iterator[tuple[str, str]]:
    """Yield the name and checksum of each file of the finished shards."""
    for state in writers.values():
        for shard in state.shards:
            yield from ((shard.file(role), expected) for role, expected in shard.files.items())


def _checkpoint_file(key: str) -> str:
    return f"receipts/{key}.checkpoint"


def _piece_file(key: str, number: int) -> str:
    return f"receipts/{key}-{number}.piece"

"""Token files that are read in place, without a conversion."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error, UsageError, quoted
from tokenloom.core.hashing import checksum, digest
from tokenloom.core.records import Origin
from tokenloom.core.spelling import option
from tokenloom.formats.options import DType
from tokenloom.io.inputs import InputFile, common_root, map_files
from tokenloom.io.local_file import ForeignFile
from tokenloom.io.remote_file import ForeignObject
from tokenloom.io.urls import is_url
from tokenloom.store.column import Column, Extent
from tokenloom.store.derived import Derived, checksums_by_path, derive, extent_of, file_versions
from tokenloom.store.ends import Ends
from tokenloom.store.folder import Folder
from tokenloom.store.items import Items
from tokenloom.store.manifest import COLUMNS, Shard, Split
from tokenloom.store.storage import Storage, synthetic_manifest
from tokenloom.store.writer import HashedFile

END = np.dtype("<i8")
_SAMPLE = 1024
"""Items sampled at each file's start, middle and end. Changing it breaks saved loader states."""


class TokenFile(NamedTuple):
    files: list[InputFile]
    """The file of tokens, followed by its index and other sidecars."""
    tokens: Extent
    ends: Extent
    weights: Extent | None = None
    kind: str = "text"


def extent(file: InputFile, dtype: DType, offset: int = 0, items: int | None = None) -> Extent:
    """Map the file from `offset` on. Raise unless it holds exactly `items` ids, if given."""
    dtype, size = np.dtype(dtype), file.size - offset
    if dtype.kind not in "iu":
        raise Error(f"{file.path}: holds {dtype}, and token ids are whole numbers.")
    if size < 0 or size % dtype.itemsize or items not in (None, size // dtype.itemsize):
        wanted = "a whole number of" if items is None else f"{items:,}"
        raise Error(
            f"{file.path}: its {size:,} bytes of tokens are not {wanted} ids of {dtype.name}. "
            "It is cut short, or has another type."
        )
    opened = ForeignObject(file) if is_url(file.path) else ForeignFile(file)
    return Extent(opened, size // dtype.itemsize, dtype, offset=offset)


def even_ends(count: int, length: int) -> Extent:
    return Extent(None, count, END, fill=length, step=length)


def cached_ends(key: Sequence[object], ends: Iterable[Indices]) -> Extent:
    """Return document ends from the cache. The `ends` iterable is consumed only on a miss."""

    def make(folder: Folder) -> Derived:
        file = HashedFile(folder, "ends")
        try:
            for part in ends:
                file.write(part.astype(END))
            return Derived(checksums_by_path({"ends": file.finish()}))
        finally:
            file.abandon()

    return extent_of(*derive("ends", digest(*key), Derived, make), "ends", END)


def open_in_place(
    location: str,
    files: Sequence[InputFile],
    describe: Callable[[InputFile, DType | None], TokenFile],
    dtype: DType | None,
) -> Storage:
    """Open the files as one storage. Raise if a file's own width contradicts `dtype`."""
    wanted = None if dtype is None else np.dtype(dtype).newbyteorder("<")
    parts = map_files(lambda file: describe(file, wanted), files)
    for part in parts:
        if wanted is not None and part.tokens.dtype.itemsize != wanted.itemsize:
            raise UsageError(
                f"{part.files[0].path} holds {part.tokens.dtype.name}, not {wanted.name}. "
                f"Leave out {option('dtype')}."
            )
    return InPlaceStorage(location, parts)


class InPlaceStorage(Storage):
    def __init__(self, location: str, parts: Sequence[TokenFile]) -> None:
        root = common_root([part.files[0].path for part in parts])
        self._parts = parts = [part for part in parts if part.tokens.items]
        if not parts:
            raise Error(f"{location}: holds no tokens.")
        self._names = [part.files[0].path.removeprefix(root) for part in parts]
        self._firsts = to_offsets([part.ends.items for part in parts])
        manifest = synthetic_manifest(
            Split("", [Shard(part.ends.items, part.tokens.items, {}) for part in parts]),
            kind="rows" if all(part.kind == "rows" for part in parts) else "text",
            dtype="uint16" if all(p.tokens.dtype.itemsize <= 2 for p in parts) else "uint32",
            columns={"weights": COLUMNS["weights"]} if any(p.weights for p in parts) else {},
        )
        super().__init__(location, manifest)
        self.has_boundaries = any(part.ends.file or part.kind == "rows" for part in parts)

    @cached_property
    def tokens(self) -> Column:
        return Column(part.tokens for part in self._parts)

    @cached_property
    def ends(self) -> Ends:
        column = Column(part.ends for part in self._parts)
        return Ends(column, [part.tokens.items for part in self._parts])

    @cached_property
    def columns(self) -> dict[str, Items]:
        ones = partial(Extent, None, dtype=np.dtype("u1"), fill=1)
        weights = Column(part.weights or ones(part.tokens.items) for part in self._parts)
        return dict.fromkeys(self.manifest.columns, weights)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of sizes and samples, since hashing every token could take hours."""
        columns = [self.tokens, self.ends.column, *self.columns.values()]
        sizes = [(part.ends.items, part.tokens.items) for part in self._parts]
        return digest(sizes, [checksum(sample(c).astype("<i8").tobytes()) for c in columns])

    @property
    def identity(self) -> str:
        files = [file for part in self._parts for file in part.files]
        return digest(self.fingerprint, file_versions(files))

    def origin(self, document: int) -> Origin:
        number = int(np.searchsorted(self._firsts, document, "right")) - 1
        return Origin(self._names[number], document - int(self._firsts[number]) + 1)


def sample(column: Items) -> NDArray[Any]:
    sizes = np.diff(column.starts)[:, None]
    lengths = np.minimum(sizes, _SAMPLE).repeat(3, axis=1)
    starts = column.starts[:-1, None] + (sizes - lengths) * np.arange(3) // 2
    return column.read_runs(starts.ravel(), lengths.ravel())


class EosSplitStorage(Storage):
    """Data whose documents also end after each `eos_id`. One pass finds them, and is cached."""

    def __init__(self, base: Storage, eos_id: int) -> None:
        self._base, self._eos_id, self.from_rows = base, eos_id, base.manifest.kind == "rows"
        remedy = f"Leave out {option('eos_id')}."
        if base.manifest.kind == "conversations":
            raise UsageError(f"{base.location} holds whole conversations. {remedy}")
        if names := [name for name, info in base.manifest.columns.items() if info.per != "token"]:
            raise UsageError(f"{base.location} has {quoted(names)} for each document. {remedy}")
        ends = cached_ends([base.identity, eos_id], self._scan())
        self._ends = Ends(Column([ends]), [base.num_tokens])
        split = Split("", [Shard(ends.items, base.num_tokens, {})])
        manifest = synthetic_manifest(
            split, dtype=base.manifest.dtype, columns=base.manifest.columns
        )
        super().__init__(base.location, manifest)
        if info := base.manifest.tokenizer:
            self.adopt(info, base.definition() or "")

    def _scan(self) -> Iterator[Indices]:
        base, found = self._base, False
        for start in range(0, base.num_tokens, 1 << 22):
            stop = min(start + (1 << 22), base.num_tokens)
            at_eos = start + 1 + np.flatnonzero(base.tokens.read(start, stop) == self._eos_id)
            first, last = base.ends.find(np.array([start, stop - 1])).tolist()
            existing = base.ends.offsets(first + 1, last + 1)
            found = found or len(at_eos) > 0
            yield np.union1d(at_eos, existing[existing <= stop])
        if not found:
            raise UsageError(
                f"{base.location} has no id {self._eos_id}, so that cannot be its EOS. "
                f"Check {option('eos_id')} and {option('dtype')}."
            )

    @property
    def tokens(self) -> Items:
        return self._base.tokens

    @property
    def ends(self) -> Ends:
        return self._ends

    @property
    def columns(self) -> dict[str, Items]:
        return self._base.columns

    @property
    def fingerprint(self) -> str:
        return digest(self._base.fingerprint, self._eos_id, self.documents)

    @property
    def identity(self) -> str:
        return digest(self._base.identity, self._eos_id)

    def checksums(self) -> Iterator[tuple[str, str]]:
        return self._base.checksums()

    def origin(self, document: int) -> Origin:
        """Return the origin. In a file without boundaries, the record is the document's number."""
        base = self._base
        holder = int(base.ends.find(self.ends.offsets(document, document))[0])
        origin = base.origin(holder)
        if base.has_boundaries:
            return origin
        first = int(self.ends.find(base.ends.offsets(holder, holder))[0])
        return Origin(origin.file, document - first + 1, origin.member)

"""Token files that are read where they lie."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error, UsageError
from tokenloom.core.hashing import checksum, digest
from tokenloom.core.records import Origin
from tokenloom.io.inputs import InputFile, common_root
from tokenloom.io.local_file import ForeignFile
from tokenloom.io.remote_file import ForeignObject
from tokenloom.io.urls import is_url
from tokenloom.store.column import Column, Extent
from tokenloom.store.derived import Derived, by_path, derive, extent_of, versions
from tokenloom.store.ends import Ends
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import COLUMNS, Shard, Split
from tokenloom.store.storage import Storage, synthetic_manifest
from tokenloom.store.writer import HashedFile

END = np.dtype("<i8")
_SAMPLE = 1024
"""Items from the start, the middle and the end of each file. Loader states depend on it."""


class TokenFile(NamedTuple):
    """One file of tokens."""

    files: list[InputFile]
    """It, and those that describe it."""
    tokens: Extent
    ends: Extent
    weights: Extent | None = None
    kind: str = "text"


def extent(file: InputFile, dtype: Any, offset: int = 0, items: int | None = None) -> Extent:
    """The rest of the file, which must have exactly that many `items`."""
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


def cached_ends(key: Sequence[Any], ends: Iterable[Indices]) -> Extent:
    """`ends` is lazy, and is used only if the cache lacks them."""

    def make(folder: Folder) -> Derived:
        file = HashedFile(folder, "ends")
        try:
            for part in ends:
                file.write(part.astype(END))
            return Derived(by_path({"ends": file.finish()}))
        finally:
            file.abandon()

    return extent_of(*derive("ends", digest(*key), Derived, make), "ends", END)


class InPlace(Storage):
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
        return Ends(column, [shard.tokens for shard in self.shards])

    @cached_property
    def columns(self) -> dict[str, Column]:
        ones = partial(Extent, None, dtype=np.dtype("u1"), fill=1)
        weights = Column(part.weights or ones(part.tokens.items) for part in self._parts)
        return dict.fromkeys(self.manifest.columns, weights)

    @cached_property
    def fingerprint(self) -> str:
        """From sizes and samples, since hashing all of it could take hours."""
        columns = [self.tokens, self.ends.column, *self.columns.values()]
        sizes = [(shard.documents, shard.tokens) for shard in self.shards]
        return digest(sizes, [checksum(sample(c).astype("<i8").tobytes()) for c in columns])

    @property
    def identity(self) -> str:
        files = [file for part in self._parts for file in part.files]
        return digest(self.fingerprint, versions(files))

    def origin(self, document: int) -> Origin:
        number = int(np.searchsorted(self._firsts, document, "right")) - 1
        return Origin(self._names[number], document - int(self._firsts[number]) + 1)


def sample(column: Column) -> Any:
    sizes = np.diff(column.starts)[:, None]
    lengths = np.minimum(sizes, _SAMPLE).repeat(3, axis=1)
    starts = column.starts[:-1, None] + (sizes - lengths) * np.arange(3) // 2
    return column.read_runs(starts.ravel(), lengths.ravel())


class Recut(Storage):
    """Data whose documents also end after each `eos_id`. Finding them takes one pass, once."""

    def __init__(self, base: Storage, eos_id: int) -> None:
        self._base, self._eos_id, self.from_rows = base, eos_id, base.manifest.kind == "rows"
        if base.manifest.kind == "conversations":
            raise UsageError(f"{base.location} holds whole conversations. Leave out eos_id.")
        if any(column.per != "token" for column in base.manifest.columns.values()):
            raise UsageError(f"{base.location} has features for each document. Leave out eos_id.")
        ends = cached_ends([base.identity, eos_id], self._scan())
        self._ends = Ends(Column([ends]), [base.num_tokens])
        split = Split("", [Shard(ends.items, base.num_tokens, {})])
        fields = {name: getattr(base.manifest, name) for name in ("dtype", "columns")}
        super().__init__(base.location, synthetic_manifest(split, **fields))
        if info := base.manifest.tokenizer:
            self.adopt(info, base.definition() or "")

    def _scan(self) -> Iterator[Indices]:
        base, found = self._base, False
        for start in range(0, base.num_tokens, 1 << 22):
            stop = min(start + (1 << 22), base.num_tokens)
            ours = start + 1 + np.flatnonzero(base.tokens.read(start, stop) == self._eos_id)
            first, last = base.ends.find(np.array([start, stop - 1])).tolist()
            theirs = base.ends.offsets(first + 1, last + 1)
            found = found or len(ours) > 0
            yield np.union1d(ours, theirs[theirs <= stop])
        if not found:
            raise UsageError(
                f"{base.location} has no id {self._eos_id}, so that cannot be its EOS. "
                "Check eos_id and dtype."
            )

    @property
    def tokens(self) -> Column:
        return self._base.tokens

    @property
    def ends(self) -> Ends:
        return self._ends

    @property
    def columns(self) -> dict[str, Column]:
        return self._base.columns

    @property
    def fingerprint(self) -> str:
        return digest(self._base.fingerprint, self._eos_id, self.documents)

    @property
    def identity(self) -> str:
        return digest(self._base.identity, self._eos_id)

    def checksums(self) -> dict[str, str]:
        return self._base.checksums()

    def origin(self, document: int) -> Origin:
        """In a file that had no boundaries, the record counts the documents."""
        base = self._base
        holder = int(base.ends.find(self.ends.offsets(document, document))[0])
        origin = base.origin(holder)
        if base.has_boundaries:
            return origin
        first = int(self.ends.find(base.ends.offsets(holder, holder))[0])
        return Origin(origin.file, document - first + 1, origin.member)

"""`Storage`: how a `Dataset` reads its data, whatever the format of the files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error, OutOfRange, UsageError, one_of, quoted, whole_number
from tokenloom.core.hashing import digest
from tokenloom.core.records import Origin
from tokenloom.core.spelling import option
from tokenloom.core.values import type_of
from tokenloom.core.wording import count
from tokenloom.io import urls
from tokenloom.store.attributes import LENGTH, DocumentNumbers, arrow_type, by_part
from tokenloom.store.column import join_items
from tokenloom.store.ends import DocumentEnds, join_ends
from tokenloom.store.items import Items
from tokenloom.store.manifest import (
    AttributeInfo,
    Ledger,
    Manifest,
    Split,
    TableInfo,
    TokenizerInfo,
    require_same_tokenizer,
)

if TYPE_CHECKING:
    import pyarrow as pa

_RUN = 1 << 21
_PIECE = 1 << 23


class Storage(ABC):
    """One split's columns and manifest. Other formats get a synthetic manifest when opened."""

    version: str | None = None
    """Only a single dataset in our own format has a version."""
    has_boundaries = True
    from_rows = False
    """Whether the documents come from splitting rows at each EOS, so that some are fragments."""

    def __init__(self, location: str, manifest: Manifest, split: str = "train") -> None:
        self.location, self.manifest, self.split = location, manifest, split
        self.shard_count, self.documents, self.num_tokens = manifest.splits[split].totals()
        self.opened_with: dict[str, Any] = {}
        """The JSON-safe arguments that `tl.open` needs, besides the location, to open it again."""
        self._definition: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        secrets = urls.CredentialCarrier()
        return {**self.__dict__, "manifest": self.manifest.encode(), "_secrets": secrets}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, manifest=msgspec.json.decode(state["manifest"], type=Manifest))

    @property
    @abstractmethod
    def tokens(self) -> Items: ...

    @property
    @abstractmethod
    def ends(self) -> DocumentEnds: ...

    @property
    @abstractmethod
    def columns(self) -> dict[str, Items]:
        """The optional columns. A per-document one has `width` items for each document."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the content, independent of its location. Loader states depend on it."""

    @abstractmethod
    def origin(self, document: int) -> Origin: ...

    @property
    def identity(self) -> str:
        """A cache key that changes whenever the content does."""
        return self.fingerprint

    @property
    def eos_id(self) -> int | None:
        own = self.manifest.tokenizer.eos_id if self.manifest.tokenizer else None
        found: int | None = self.opened_with.get("eos_id", own)
        return found

    def definition(self) -> str | None:
        """Return the text of the dataset's `tokenizer.json`, if it has one."""
        return self._definition

    def given_definition(self) -> str | None:
        """Return that text if it was given to `tl.open`, and is not stored with the data."""
        return self._definition

    def paths(self) -> list[str]:
        """Return the paths with which `tl.open` opens it again, or none if they are too many."""
        paths: list[str] = self.opened_with.get("paths", [self.location])
        return paths

    @property
    def attribute_infos(self) -> dict[str, AttributeInfo]:
        """The stored attributes."""
        return self.manifest.attributes or {}

    @property
    def attribute_names(self) -> list[str]:
        return [*self.attribute_infos, LENGTH]

    def require_attributes(self, names: Iterable[object]) -> None:
        """Raise unless each of these attributes exists, and every document has been given it."""
        for name in names:
            info = self.attribute_infos.get(one_of("An attribute", name, self.attribute_names))
            if info and info.missing:
                raise Error(
                    f"{self.location}: a build has added {count(info.missing, 'document')} that "
                    f"lack the attribute {quoted([name])}. Annotate the dataset again; only new "
                    "shards are scored."
                )

    def attribute(self, name: str, documents: DocumentNumbers) -> "pa.ChunkedArray":
        """Return the values of one of `attribute_infos`, for at least one document."""
        raise KeyError(name)

    def attributes_of(self, documents: Sequence[int]) -> list[dict[str, Any]]:
        """Return every stored attribute of each document. They may come in any order."""
        distinct, places = np.unique(np.array(documents, np.int64), return_inverse=True)
        names = self.attribute_infos if len(distinct) else ()
        columns = {name: self.attribute(name, distinct).to_pylist() for name in names}
        return [{name: own[place] for name, own in columns.items()} for place in places.tolist()]

    def adopt(self, tokenizer: TokenizerInfo, definition: str) -> None:
        own = self.manifest.tokenizer
        require_same_tokenizer([(self.location, own), (option("tokenizer"), tokenizer)])
        if own is None:
            self.manifest.tokenizer, self._definition = tokenizer, definition

    def checked_index(self, index: int) -> int:
        index = whole_number("A document's index", index)
        if not -self.documents <= index < self.documents:
            raise OutOfRange(
                f"There is no document {index:,}: {self.location} has {self.documents:,}, "
                "counted from 0."
            )
        return index % self.documents

    def checksums(self) -> Iterator[tuple[str, str]]:
        """Yield the path and checksum of every file that has one."""
        return iter(())

    def version_with(self, fingerprint: str) -> str | None:
        """Find a version in the same folder whose split has this fingerprint."""
        return None

    def pieces(self, edges: Indices) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield a run's tokens as (start, ids). Only a huge document needs several pieces."""
        for start in range(edges[0], edges[-1], _PIECE):
            yield start, self.tokens.read(start, min(start + _PIECE, edges[-1]))

    def documents_in(self, edges: Indices) -> Iterator[NDArray[Any]]:
        """Read one of `runs` at once, and yield its documents. They share one array."""
        tokens = self.tokens.read(edges[0], edges[-1])
        for start, stop in pairwise((edges - edges[0]).tolist()):
            yield tokens[start:stop]

    def runs(self, first: int = 0, stop: int | None = None) -> Iterator[tuple[int, Indices]]:
        """Yield runs of a few MB of whole documents, as (first document, token offsets)."""
        stop = self.documents if stop is None else stop
        while first < stop:
            edges = self.ends.offsets(first, min(first + (1 << 16), stop))
            while len(edges) > 1:
                size = max(1, int(np.searchsorted(edges, edges[0] + _RUN)) - 1)
                yield first, edges[: size + 1]
                first, edges = first + size, edges[size:]


def synthetic_manifest(split: Split, **fields: Any) -> Manifest:
    documents = split.totals()[1]
    fields.setdefault("ledger", Ledger(read=documents, kept=documents))
    return Manifest(splits={"train": split}, **fields)


class JoinedStorage(Storage):
    """Several storages, concatenated."""

    def __init__(self, location: str, parts: Sequence[Storage]) -> None:
        self.parts, first = parts, parts[0].manifest
        self._firsts = to_offsets([part.documents for part in parts])
        ledger = Ledger()
        for part in parts:
            ledger.add(part.manifest.ledger)
            if (part.manifest.kind, part.manifest.columns) != (first.kind, first.columns):
                raise UsageError(
                    f"{parts[0].location} and {part.location} hold different kinds of data, or "
                    "different columns. Open each by itself, and give them to a tl.Mix."
                )
        shards = sum(part.shard_count for part in parts)
        tokens = sum(part.num_tokens for part in parts)
        split = Split("", [], TableInfo(shards, int(self._firsts[-1]), tokens))
        dtype = max(part.manifest.dtype for part in parts)
        manifest = synthetic_manifest(
            split, kind=first.kind, dtype=dtype, columns=first.columns, ledger=ledger
        )
        manifest.attributes = _joined_attributes(parts) or msgspec.UNSET
        super().__init__(location, manifest)
        known = [(part, info) for part in parts if (info := part.manifest.tokenizer)]
        require_same_tokenizer((part.location, info) for part, info in known)
        if known:
            self.adopt(known[0][1], known[0][0].definition() or "")

    @cached_property
    def tokens(self) -> Items:
        return join_items([part.tokens for part in self.parts])

    @cached_property
    def ends(self) -> DocumentEnds:
        return join_ends([part.ends for part in self.parts])

    @cached_property
    def columns(self) -> dict[str, Items]:
        names = self.manifest.columns
        return {name: join_items([part.columns[name] for part in self.parts]) for name in names}

    @cached_property
    def fingerprint(self) -> str:
        return digest([part.fingerprint for part in self.parts])

    @property
    def identity(self) -> str:
        return digest([part.identity for part in self.parts])

    def checksums(self) -> Iterator[tuple[str, str]]:
        return (pair for part in self.parts for pair in part.checksums())

    def origin(self, document: int) -> Origin:
        number = int(np.searchsorted(self._firsts, document, "right")) - 1
        return self.parts[number].origin(document - int(self._firsts[number]))

    def attribute(self, name: str, documents: DocumentNumbers) -> "pa.ChunkedArray":
        """A part that lacks the attribute gives nulls."""
        import pyarrow as pa

        kind, chunks = arrow_type(self.attribute_infos[name].type), []
        for number, own in by_part(self._firsts, documents):
            if name in (part := self.parts[number]).attribute_infos:
                chunks += part.attribute(name, own).cast(kind).chunks
            else:
                chunks.append(pa.nulls(len(own), kind))
        return pa.chunked_array(chunks, kind)


def _joined_attributes(parts: Sequence[Storage]) -> dict[str, AttributeInfo]:
    joined: dict[str, AttributeInfo] = {}
    for name, info in (pair for part in parts for pair in part.attribute_infos.items()):
        before = joined.get(name, AttributeInfo("null", info.role, []))
        traits, missing = sorted({*before.traits, *info.traits}), before.missing + info.missing
        joined[name] = AttributeInfo(type_of(traits), info.role, traits, missing=missing)
    return joined

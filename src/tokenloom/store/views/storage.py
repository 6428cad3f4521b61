"""A view as a `Storage`: its columns pass each read on to those of its base."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import UNSET, structs
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, expand_runs
from tokenloom.core.hashing import digest
from tokenloom.core.records import Origin
from tokenloom.io.page_cache import PAGE
from tokenloom.store.attributes import DocumentNumbers
from tokenloom.store.items import Items
from tokenloom.store.manifest import Ledger, Split, TableInfo, TokenizerInfo
from tokenloom.store.storage import Storage
from tokenloom.store.views.selection import Selection

if TYPE_CHECKING:
    import pyarrow as pa

Choice = list[Any]
"""A way to choose documents, as JSON: its name in `choose_again`, and its arguments."""


class ViewStorage(Storage):
    def __init__(self, selection: Selection, parent: Storage, choice: Choice) -> None:
        """`parent` is the base, or the view of it, from which `choice` made the selection."""
        self.selection, self.base = selection, selection.base
        base, split = self.base, parent.split
        totals = TableInfo(base.shard_count, selection.documents, selection.tokens)
        left_out = base.documents - selection.documents
        dropped = {"not in the view": left_out} if left_out else {}
        manifest = structs.replace(
            parent.manifest,
            splits={split: Split("", [], totals)},
            ledger=Ledger(base.documents, selection.documents, dropped),
            other_views=UNSET,
            curation=UNSET,
            checksum="",
        )
        super().__init__(parent.location, manifest, split)
        self.has_boundaries, self.from_rows = base.has_boundaries, base.from_rows
        self._definition = parent.given_definition()
        self.choices: list[Choice] = [*getattr(parent, "choices", []), choice]
        """All that led from the base to this view."""
        earlier = parent.opened_with.get("view") or {"version": parent.version, "choices": []}
        view = {"version": earlier["version"], "choices": [*earlier["choices"], choice]}
        self.opened_with = parent.opened_with | {"view": view}

    @cached_property
    def tokens(self) -> Items:
        return _TokenItems(self.base.tokens, self.selection)

    @property
    def ends(self) -> Selection:
        return self.selection

    @cached_property
    def columns(self) -> dict[str, Items]:
        return {
            name: _TokenItems(column, self.selection)
            if (info := self.manifest.columns[name]).per == "token"
            else _DocumentItems(column, self.selection, info.width)
            for name, column in self.base.columns.items()
        }

    @property
    def fingerprint(self) -> str:
        return view_fingerprint(self.base, self.selection.sums)

    @property
    def identity(self) -> str:
        sums = self.selection.sums
        return digest(self.base.identity, sums["blocks"], sums["words"])

    @property
    def eos_id(self) -> int | None:
        own = super().eos_id
        return self.base.eos_id if own is None or "eos_id" in self.base.opened_with else own

    def definition(self) -> str | None:
        return self._definition or self.base.definition()

    def adopt(self, tokenizer: TokenizerInfo, definition: str) -> None:
        """The base gets it too, since computed attributes come from the base's texts."""
        super().adopt(tokenizer, definition)
        self.base.adopt(tokenizer, definition)

    def origin(self, document: int) -> Origin:
        return self.base.origin(int(self.selection.in_base(np.array([document]))[0]))

    def checksums(self) -> Iterator[tuple[str, str]]:
        return self.base.checksums()

    def attribute(self, name: str, documents: DocumentNumbers) -> "pa.ChunkedArray":
        return self.base.attribute(name, self.selection.in_base(as_array(documents)))


def view_fingerprint(base: Storage, sums: Mapping[str, str]) -> str:
    return digest(base.fingerprint, sums["blocks"], sums["words"])


def base_of(data: Storage) -> Storage:
    """Return the data that a view selects from, or the data itself if it is no view."""
    return data.base if isinstance(data, ViewStorage) else data


def as_array(documents: DocumentNumbers) -> Indices:
    return np.arange(documents.start, documents.stop) if isinstance(documents, range) else documents


class _TokenItems(Items):
    def __init__(self, base: Items, selection: Selection) -> None:
        self._base, self._selection = base, selection
        self.starts = np.array([0, selection.tokens])
        self.dtype, self.is_remote = base.dtype, base.is_remote

    def gather(self, starts: Indices, lengths: Indices, out: NDArray[Any], places: Indices) -> None:
        starts, lengths, places = self._selection.token_runs(starts, lengths, places)
        if len(starts):
            apart = (np.diff(starts) != lengths[:-1]) | (np.diff(places) != lengths[:-1])
            firsts = np.flatnonzero(np.append(True, apart))  # neighbours take one read
            self._base.gather(starts[firsts], np.add.reduceat(lengths, firsts), out, places[firsts])

    def read_ahead(self, starts: Indices, lengths: Indices) -> None:
        starts, lengths, _ = self._selection.token_runs(starts, lengths, starts)
        if len(starts):
            stops = starts + lengths
            gaps = starts[1:] - stops[:-1]
            apart = (gaps < 0) | (gaps * self.dtype.itemsize >= PAGE)  # pages are read whole anyway
            firsts, lasts = np.append(True, apart), np.append(apart, True)
            self._base.read_ahead(starts[firsts], stops[lasts] - starts[firsts])


class _DocumentItems(Items):
    """A column with `width` items for each document."""

    def __init__(self, base: Items, selection: Selection, width: int) -> None:
        self._base, self._selection, self._width = base, selection, width
        self.starts = np.array([0, selection.documents * width])
        self.dtype, self.is_remote = base.dtype, base.is_remote

    def gather(self, starts: Indices, lengths: Indices, out: NDArray[Any], places: Indices) -> None:
        """Every run is one of whole documents."""
        width = self._width
        runs, within = expand_runs(lengths // width)
        documents = self._selection.in_base(starts[runs] // width + within)
        widths = np.full_like(documents, width)
        self._base.gather(documents * width, widths, out, places[runs] + within * width)

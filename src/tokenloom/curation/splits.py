"""One split on its way through `curate`: which documents are left, and why the others went."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from tokenloom.core.arrays import Indices
from tokenloom.curation.bits import DocumentBits
from tokenloom.curation.pieces import ScoredPiece, pieces_of
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import DropsInfo, ViewInfo
from tokenloom.store.storage import Storage
from tokenloom.store.views import selection
from tokenloom.store.views.drops import DROP, NO_MATCH, Drops
from tokenloom.store.views.saving import WrittenSplit, finish, write_split
from tokenloom.store.views.storage import base_of
from tokenloom.store.writer import HashedFile


def new_drops(stored: Indices, rule: ArrayLike, value: ArrayLike, **fields: ArrayLike) -> Drops:
    """Make records for these documents of the base. `CuratedSplit.drop` completes them."""
    drops = np.zeros(len(stored), DROP)
    fields = {"match": -1, "match_stored": -1, "source": NO_MATCH} | fields
    for name, values in (fields | {"stored": stored, "rule": rule, "value": value}).items():
        drops[name] = values
    return drops


class GivenData:
    """A dataset or a view, as documents of its base."""

    def __init__(self, name: str, data: Storage) -> None:
        self.name, self.data, self.base = name, data, base_of(data)
        self.given = DocumentBits.of(data)

    @cached_property
    def pieces(self) -> list[ScoredPiece]:
        """Those that have some of its documents."""
        pieces = pieces_of(self.base)
        if self.data is self.base:
            return pieces
        return [piece for piece in pieces if self.given.between(piece.first, piece.stop).any()]

    def indices(self, stored: Indices) -> Indices:
        """Turn indices in the base into those in the data as it was given."""
        return stored if self.data is self.base else self.given.ranks(stored)


class CuratedSplit(GivenData):
    def __init__(self, name: str, data: Storage, folder: Folder, rules: int) -> None:
        super().__init__(name, data)
        self.kept, self.counts = self.given.copy(), np.zeros(rules, np.int64)
        self._folder = folder

    @cached_property
    def _file(self) -> HashedFile:
        return HashedFile(self._folder, "drops")

    @property
    def left(self) -> int:
        return self.data.documents - int(self.counts.sum())

    def drop(self, drops: Drops) -> None:
        drops["document"] = self.indices(drops["stored"])
        self.kept.clear(drops["stored"])
        self.counts += np.bincount(drops["rule"], minlength=len(self.counts))
        self._file.write(drops.tobytes())

    def save(self, reference: ViewInfo) -> tuple[WrittenSplit, DropsInfo]:
        parts = selection.encode_lots(self._lots())
        written = write_split(self._folder, self.base, reference, parts)
        assert written.totals.totals()[1] == self.left, "the ledger does not balance"
        return written, DropsInfo(self.counts.tolist(), finish(self._folder, self._file))

    def abandon(self) -> None:
        if "_file" in vars(self):
            self._file.abandon()

    def _lots(self) -> Iterator[tuple[Indices, Indices]]:
        for low in range(0, self.base.documents, size := selection.LOT * selection.BLOCK):
            high = min(low + size, self.base.documents)
            if len(own := np.flatnonzero(self.kept.between(low, high))):
                yield low + own, np.diff(self.base.ends.offsets(low, high))[own]

"""Finding equal documents by 64-bit hashes, which are bucketed in temporary files."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, group_indices, to_offsets
from tokenloom.core.errors import wrap_os_errors
from tokenloom.reporting.findings import Findings, describe_document
from tokenloom.store.storage import Storage

BUCKET = 1 << 22
"""About how many documents are sorted at a time."""
_ENTRY = np.dtype([("hash", "<u8"), ("number", "<i8")])


class DuplicateFinder:
    """Hashes leave out a BOS and an EOS, so that data from different tools can be compared."""

    def __init__(self, splits: Sequence[Storage], against: Sequence[Storage]) -> None:
        self._storages, self._own = [*splits, *against], len(splits)
        self._firsts = to_offsets([storage.documents for storage in self._storages])
        self._buckets = int(self._firsts[-1]) // BUCKET + 1
        self._folder = tempfile.TemporaryDirectory(prefix="tokenloom-")
        self._pending: list[NDArray[np.void]] = []
        narrow = all(storage.tokens.dtype == np.uint16 for storage in self._storages)
        self._dtype = np.dtype("<u2" if narrow else "<u4")
        infos = [info for storage in self._storages if (info := storage.manifest.tokenizer)]
        self._bos_eos = [id_ for i in infos for id_ in (i.bos_id, i.eos_id) if id_ is not None]
        self._bos_eos += [
            storage.eos_id for storage in self._storages if storage.eos_id is not None
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def add(self, owner: int, first: int, edges: Indices, ids: NDArray[Any] | None) -> None:
        """Hash a run of documents. `ids` is None for one document that must be read in pieces."""
        entries = np.empty(len(edges) - 1, _ENTRY)
        entries["number"] = self._firsts[owner] + first + np.arange(len(entries))
        if ids is None:
            state = xxhash.xxh3_64()
            for _, piece in self._storages[owner].pieces(edges):
                state.update(piece.astype(self._dtype).data)
            entries["hash"] = state.intdigest()
        else:
            starts, stops = edges[:-1] - edges[0], edges[1:] - edges[0]
            if len(ids):
                stops -= (stops > starts) & np.isin(ids[stops - 1], self._bos_eos)
                starts += (stops > starts) & np.isin(ids.take(starts, mode="clip"), self._bos_eos)
            data, runs = ids.astype(self._dtype, copy=False).data, (starts.tolist(), stops.tolist())
            entries["hash"] = [
                xxhash.xxh3_64_intdigest(data[a:b]) for a, b in zip(*runs, strict=True)
            ]
            entries = entries[stops > starts]
        self._pending.append(entries)
        if len(self._pending) >= 64:
            self._spill()

    def _spill(self) -> None:
        entries, self._pending = np.concatenate([np.empty(0, _ENTRY), *self._pending]), []
        for group in group_indices(buckets := entries["hash"] % np.uint64(self._buckets)):
            path = f"{self._folder.name}/{buckets[group[0]]}"
            with wrap_os_errors(path, "write"), open(path, "ab") as file:
                file.write(entries[group].tobytes())

    def compare(self, findings: Findings) -> None:
        for owner, storage in list(enumerate(self._storages))[self._own :]:
            for first, edges in storage.runs():
                pieces = storage.pieces(edges)
                ids = next(pieces, (0, None))[1]
                self.add(owner, first, edges, None if next(pieces, None) else ids)
        self._spill()
        for name in sorted(os.listdir(self._folder.name)):
            entries = np.fromfile(f"{self._folder.name}/{name}", _ENTRY)
            for finding, later, earlier in self._pairs(entries):
                order = np.argsort(later, kind="stable")
                pairs = zip(later[order], earlier[order], strict=True)
                findings.add(finding, len(later), (self._describe_pair(*pair) for pair in pairs))

    def _pairs(self, entries: NDArray[np.void]) -> Iterator[tuple[str, Indices, Indices]]:
        """Yield each finding's name, its documents, and an equal document for each of those."""
        entries = entries[np.argsort(entries["hash"], kind="stable")]
        hashes, numbers = entries["hash"], entries["number"]
        owners = np.searchsorted(self._firsts, numbers, "right") - 1
        firsts = np.searchsorted(hashes, hashes)
        lasts = np.searchsorted(hashes, hashes, "right") - 1
        repeats = np.flatnonzero((hashes[1:] == hashes[:-1]) & (owners[1:] == owners[:-1])) + 1
        repeats = repeats[(owners[repeats] < self._own) & (not self._storages[0].from_rows)]
        yield "duplicates", numbers[repeats], numbers[repeats - 1]
        crossing = (owners < self._own) & (owners[firsts] < owners)
        yield "overlap between splits", numbers[crossing], numbers[firsts[crossing]]
        leaked = (owners < self._own) & (owners[lasts] >= self._own)
        yield "overlap with the other data", numbers[leaked], numbers[lasts[leaked]]

    def _describe_pair(self, number: int, equal: int) -> dict[str, Any]:
        def place(number: int) -> tuple[Storage, int]:
            owner = int(np.searchsorted(self._firsts, number, "right")) - 1
            return self._storages[owner], number - int(self._firsts[owner])

        other = describe_document(*place(equal))
        return describe_document(*place(number), f"equals {other['text']}") | {"equals": other}

"""The index of the benchmarks: one file of arrays, which all processes on a machine share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, distinct, expand_runs
from tokenloom.core.errors import wrap_os_errors
from tokenloom.curation.decontamination.findings import BenchmarkHits, BenchmarkItem
from tokenloom.curation.decontamination.ngrams import BloomFilter
from tokenloom.store.derived import Derived
from tokenloom.store.folder import Folder

FILE = "ngrams.bin"
TOPIC = "benchmarks"
"""The index's place in the cache."""


class IndexRecord(Derived):
    arrays: dict[str, tuple[str, int, int]]
    """Each array's type, and the bytes at which it starts and stops."""
    lengths: list[int]
    """The numbers of words that n-grams have, ascending."""
    anchor: int
    """An n-gram's anchor is so many of its first words."""
    scan_key: str
    """A hash of all that decides what a scan finds. Names and paths are not in it."""
    first_texts: list[int]
    first_items: list[int]
    """Texts and items are numbered through all benchmarks. These are each benchmark's first."""
    benchmarks: list[BenchmarkHits]


def write_arrays(
    folder: Folder, arrays: Mapping[str, Iterable[NDArray[Any]]]
) -> tuple[dict[str, tuple[str, int, int]], str]:
    """Write the file from each array's parts. Return the arrays' places, and its checksum."""
    places, state, temporary = {}, xxhash.xxh3_128(), folder.temporary()
    with wrap_os_errors(temporary, "write"), open(temporary, "wb") as file:
        for name, parts in arrays.items():
            start, kind = file.tell(), "u1"
            for part in parts:
                file.write(part.data)
                state.update(part.data)
                kind = part.dtype.str
            places[name] = kind, start, file.tell()
            file.write(padding := bytes(-file.tell() % 8))
            state.update(padding)
    folder.publish(temporary, FILE)
    return places, state.hexdigest()


class NgramIndex:
    """Maps n-grams to the texts that have them, and texts to their items."""

    def __init__(self, folder: Path, record: IndexRecord) -> None:
        with wrap_os_errors(folder / FILE, "read"):
            data = np.asarray(np.memmap(folder / FILE, np.uint8, "r"))
        self.record = record
        self._arrays = {
            name: data[start:stop].view(kind) for name, (kind, start, stop) in record.arrays.items()
        }
        self.anchor_filter = BloomFilter(self._arrays["anchor_filter"])
        self.key_filter = BloomFilter(self._arrays["key_filter"])
        self.ngrams_in_text: NDArray[np.int64] = self._arrays["ngrams_in_text"]

    def texts_with(self, keys: NDArray[np.uint64]) -> tuple[Indices, Indices]:
        """Return each pair of an index into `keys` and a text that has that n-gram."""
        low, high = (
            np.searchsorted(self._arrays["keys"], keys, side) for side in ("left", "right")
        )
        asked, nth = expand_runs(high - low)
        return asked, self._arrays["texts"][low[asked] + nth].astype(np.int64)

    def items_with(self, is_chosen: NDArray[np.bool_]) -> Indices:
        """Return the items that have any of the chosen texts."""
        texts, items = self._arrays["holdings"].reshape(-1, 2).T
        return distinct(items[is_chosen[texts]])

    def item(self, text: int) -> BenchmarkItem:
        """Return a text with the first place where it stands."""
        start, stop = self._arrays["catalogue_offsets"][text : text + 2]
        return msgspec.msgpack.decode(
            self._arrays["catalogue"][start:stop].data, type=BenchmarkItem
        )

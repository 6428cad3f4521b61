"""One run of decontamination, from the options to the drops and the hits."""

import os
import shutil
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, distinct
from tokenloom.core.errors import quoted, warn, wrap_os_errors
from tokenloom.core.spelling import option
from tokenloom.curation.decontamination.findings import BenchmarkHits, BenchmarkItem
from tokenloom.curation.decontamination.index import FILE, NgramIndex
from tokenloom.curation.decontamination.options import DecontaminationOptions
from tokenloom.curation.decontamination.preparing import prepare_index
from tokenloom.curation.decontamination.scan import BenchmarkScan
from tokenloom.curation.texts import is_chat
from tokenloom.store.folder import Folder
from tokenloom.store.storage import Storage

_MANY = 50
"""A text that drops so many documents, and 1% of all, gets a warning."""


class Contaminated(NamedTuple):
    documents: Indices
    """Ascending, and counted from the start of the piece."""
    values: NDArray[np.float32]
    """The share of the matched text's n-grams that the document has."""
    matches: Indices
    """Keys of `Decontamination.items`."""


class Decontamination:
    """Reads the benchmarks when it is made, and raises if any of them is of no use."""

    def __init__(self, options: DecontaminationOptions, storage: Storage) -> None:
        self._folder, self._record = prepare_index(options, storage)
        self._index = NgramIndex(self._folder, self._record)
        self._is_found = np.zeros(len(self._index.ngrams_in_text), bool)
        self._drops_by_text = np.zeros(len(self._is_found), np.int64)
        self._drops_by_benchmark = np.zeros(len(self._record.benchmarks), np.int64)
        self._seen, self._has_turns = 0, is_chat(storage)

    def measure(self, scratch: Folder) -> BenchmarkScan:
        """Return the `Measure` that scans documents. Other machines get its index in `scratch`."""
        temporary = scratch.temporary()
        with wrap_os_errors(temporary, "write"):
            try:
                os.link(self._folder / FILE, temporary)
            except OSError:  # another file system
                shutil.copyfile(self._folder / FILE, temporary)
        scratch.publish(temporary, FILE)
        return BenchmarkScan(self._record, self._folder.name, scratch.where(FILE), self._has_turns)

    def drops(self, results: Mapping[str, NDArray[Any]], kept: NDArray[np.bool_]) -> Contaminated:
        """Return a piece's contaminated documents, among those still `kept`. Call it once a piece.

        A document's match is the text of which it has the greatest share, and then the most.
        """
        documents = np.repeat(np.arange(len(kept)), results["matches"])
        counts = kept[documents]
        texts, ngrams = (results[name][counts].astype(np.int64) for name in ("texts", "ngrams"))
        documents, shares = documents[counts], ngrams / self._index.ngrams_in_text[texts]
        order = np.lexsort((texts, -ngrams, -shares, documents))
        best = order[np.diff(documents[order], prepend=-1) > 0]

        self._seen += int(kept.sum())
        self._is_found[texts] = True
        np.add.at(self._drops_by_text, texts[best], 1)
        benchmarks = np.searchsorted(self._record.first_texts, texts, "right") - 1
        np.add.at(self._drops_by_benchmark, distinct(benchmarks << 32 | documents) >> 32, 1)
        return Contaminated(documents[best], shares[best].astype(np.float32), texts[best])

    def hits(self) -> list[BenchmarkHits]:
        """Sum up the drops so far, for every benchmark. Warn of a text that drops too much."""
        worst = int(self._drops_by_text.argmax())
        if (most := int(self._drops_by_text[worst])) >= max(_MANY, self._seen / 100):
            item = self._index.item(worst)
            warn(
                f"One text of a benchmark drops {most:,} of {self._seen:,} documents, so it may be "
                f"boilerplate: {item}, {quoted([item.text])}. To keep them, leave its field out of "
                f"{option('benchmark_fields')}, or remove it from the file."
            )
        items = self._index.items_with(self._is_found)
        found = np.diff(np.searchsorted(items, self._record.first_items), append=len(items))
        columns = self._record.benchmarks, self._drops_by_benchmark.tolist(), found.tolist()
        return [
            replace(benchmark, documents=documents, found=own)
            for benchmark, documents, own in zip(*columns, strict=True)
        ]

    def items(self) -> dict[int, BenchmarkItem]:
        """Return the item behind each match so far."""
        matches = np.flatnonzero(self._drops_by_text).tolist()
        return {match: self._index.item(match) for match in matches}

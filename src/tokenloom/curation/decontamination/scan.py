"""The measure that looks for the index's n-grams in documents."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error, wrap_os_errors
from tokenloom.core.hashing import digest
from tokenloom.core.records import Texts
from tokenloom.curation.decontamination.index import FILE, TOPIC, IndexRecord, NgramIndex
from tokenloom.curation.decontamination.ngrams import Hashes, masks, powers
from tokenloom.curation.texts import Reading
from tokenloom.curation.turns import without_headers
from tokenloom.curation.words import WORD_RECIPE, hash_words
from tokenloom.io.inputs import require_file
from tokenloom.store.derived import derive
from tokenloom.store.folder import Folder

RECIPE = 1
"""Raise it if a change gives the same benchmarks another index, or the same index other hits."""


@dataclass(frozen=True)
class BenchmarkScan:
    """Finds, for each document, the benchmarks' texts that share n-grams with it.

    `matches` says how many texts each document has. `texts` lists those, document after document,
    and `ngrams` says how many of each one's n-grams were found.
    """

    record: IndexRecord
    entry: str
    """The index's key in the cache."""
    copy: str
    """Where a machine whose cache lacks the index finds it."""
    has_turns: bool
    """If so, an item may also run on from one turn into the next, as a question and its answer."""

    name: ClassVar[str] = "contamination"
    speed: ClassVar[float] = 200e6
    reading: ClassVar[Reading] = "whole"

    @property
    def key(self) -> str:
        return digest(RECIPE, WORD_RECIPE, self.record.scan_key, self.has_turns)

    def __reduce__(self) -> tuple[Any, ...]:
        return BenchmarkScan, (self.record, self.entry, self.copy, self.has_turns)

    def measure(self, texts: Texts) -> dict[str, NDArray[Any]]:
        found = [self._candidates(*hash_words(texts))]
        if self.has_turns:
            bare = Texts.from_utf8(list(map(without_headers, texts.utf8())))
            found.append(self._candidates(*hash_words(bare)))
        documents, keys = _once_each(*map(np.concatenate, zip(*found, strict=True)))
        asked, owners = self._index.texts_with(keys)
        pairs, ngrams = np.unique(documents[asked] << 32 | owners, return_counts=True)
        return {
            "matches": np.bincount(pairs >> 32, minlength=len(texts)).astype(np.uint32),
            "texts": pairs.astype(np.uint32),
            "ngrams": ngrams.astype(np.uint32),
        }

    def _candidates(self, words: Hashes, offsets: Indices) -> tuple[Indices, Hashes]:
        """Return the documents and the keys of the runs of words that may be in the index."""
        from tokenloom.curation.decontamination.scan_kernel import find_candidates

        anchors, known = self._index.anchor_filter, self._index.key_filter
        lengths = self.record.anchor, sum(1 << length for length in self.record.lengths)
        up, down = powers(self.record.lengths[-1].bit_length())
        filters = anchors.table, known.table, known.shift, masks()
        count = len(words) // 64
        while True:
            documents, keys = np.empty(count, np.int64), np.empty(count, np.uint64)
            count = find_candidates(
                words, offsets, *lengths, up, down[1], *filters, documents, keys
            )
            if count <= len(keys):
                return documents[:count], keys[:count]

    @cached_property
    def _index(self) -> NgramIndex:
        folder, record = derive(TOPIC, self.entry, IndexRecord, self._fetch, what=None)
        if record.scan_key != self.record.scan_key:
            raise Error(f"{folder} is another index of the same benchmarks. Delete that folder.")
        return NgramIndex(folder, record)

    def _fetch(self, folder: Folder) -> IndexRecord:
        file, temporary = require_file(self.copy), folder.temporary()
        with wrap_os_errors(temporary, "write"), open(temporary, "wb") as out:
            out.writelines(file.chunks(0, file.size, 1 << 20))
        folder.publish(temporary, FILE)
        if not folder.holds(FILE, self.record.files[FILE]):
            raise Error(f"{self.copy} is damaged. Delete it, and run the command again.")
        return self.record


def _once_each(documents: Indices, keys: Hashes) -> tuple[Indices, Hashes]:
    """Sort pairs by key, without those that repeat."""
    order = np.lexsort((documents, keys))
    documents, keys = documents[order], keys[order]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = (keys[1:] != keys[:-1]) | (documents[1:] != documents[:-1])
    return documents[is_first], keys[is_first]

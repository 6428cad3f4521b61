"""Features as tokens, as BenchPress has them: a row for each document and feature space."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError, whole_number
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.packing.rows import Rows, Spans

_FIRST_SLOTS = {"grewe": 0, "autophase": 6, "instcount": 62}
_SLOTS = 132


@dataclass(frozen=True, kw_only=True)
class FeatureTokens:
    """Counts below `threshold` are their own ids. Then come buckets of `width`, while they end
    below `maximum`; then one id for all larger counts; then `pad_id`.

    A row's vector of `length` ids has one space's counts, sorted by name, and padding elsewhere.
    """

    __module__ = "tokenloom"
    _name = "feature_tokens"

    threshold: int = 512
    maximum: int = 32768
    width: int = 2048
    length: int = 256

    def __post_init__(self) -> None:
        for name, least in {"threshold": 0, "maximum": 1, "width": 1, "length": _SLOTS}.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), minimum=least))

    @property
    def pad_id(self) -> int:
        """Also the largest id."""
        return self.threshold + max(self.maximum - 1 - self.threshold, 0) // self.width + 1


class PerSpace(Rows):
    """Each of `rows` as many times as its source has feature spaces."""

    def __init__(self, rows: Rows, corpus: Corpus, options: FeatureTokens) -> None:
        if not (spaces := corpus.feature_names):
            raise UsageError("FeatureTokens needs data that was built with --features.")
        self._rows, self._options = rows, options
        self._has = np.array([bool(s and "features" in s.columns) for s in corpus.sources])
        self._copies = np.where(self._has, len(spaces), 1)
        self.counts, self.tallies = rows.counts * self._copies, rows.tallies
        self._columns = np.full((len(spaces) + 1, options.length), -1)
        first = 0
        for number, (space, names) in enumerate(spaces.items()):
            kept = [first + names.index(name) for name in sorted(names) if ":" not in name]
            self._columns[number, _FIRST_SLOTS[space] :][: len(kept)] = kept
            first += len(names)

    def spans(self, sources: Indices, rows: Indices) -> Spans:
        return self._rows.spans(sources, rows // self._copies[sources])

    def rows_of(self, source: int, document: int, start: int, stop: int) -> list[range]:
        copies, found = self._copies[source], self._rows.rows_of(source, document, start, stop)
        return [range(run.start * copies, run.stop * copies) for run in found]

    def mean_length(self, source: int) -> float:
        return self._rows.mean_length(source)

    def spaces(self, sources: Indices, rows: Indices) -> Indices:
        """Each row's space, or -1."""
        return np.where(self._has[sources], rows % self._copies[sources], -1)

    def tokens(self, raw: Any, spaces: Indices) -> Any:
        columns, ids = self._columns[spaces], self._options
        counts = np.take_along_axis(raw, np.maximum(columns, 0), 1).astype(np.int64)
        bucket = np.minimum(ids.threshold + (counts - ids.threshold) // ids.width, ids.pad_id - 1)
        tokens = np.where(counts < ids.threshold, counts, bucket)
        return np.where(columns < 0, ids.pad_id, tokens).astype(np.int32)

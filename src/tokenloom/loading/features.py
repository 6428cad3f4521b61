"""BenchPress's features: a vector for each document, delivered raw or as tokens."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError, whole_number
from tokenloom.core.hashing import Words
from tokenloom.core.options import set_field
from tokenloom.core.spelling import option
from tokenloom.loading.batch import ArrayLayout, Batch, BatchLayout, BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.packing.base import Rows, Spans
from tokenloom.loading.setting import LoaderSetting
from tokenloom.store.dataset import Dataset, storage_of
from tokenloom.store.manifest import COLUMNS

_FIRST_SLOTS = {"grewe": 0, "autophase": 6, "instcount": 62}
_SLOTS = 132


@dataclass(frozen=True, kw_only=True)
class FeatureTokens(LoaderSetting):
    """Deliver features as token ids, with one row for each document and feature space.

    A count below `threshold` is its own id. The next ids are buckets of `width` that end below
    `maximum`, then one id for all larger counts, then `pad_id`. A row's `length` ids hold one
    space's counts, sorted by name, and padding elsewhere.

    >>> tl.FeatureTokens(threshold=2, width=2, maximum=5).pad_id  # after 0, 1, 2 to 3, and the rest
    4
    """

    __module__ = "tokenloom"
    _name = "feature_tokens"

    threshold: int = 512
    maximum: int = 32768
    width: int = 2048
    length: int = 256

    def __post_init__(self) -> None:
        for name, least in {"threshold": 0, "maximum": 1, "width": 1, "length": _SLOTS}.items():
            set_field(self, name, whole_number(name, getattr(self, name), minimum=least))

    @property
    def pad_id(self) -> int:
        """The id of an unused slot, which is also the largest id."""
        return self.threshold + max(self.maximum - 1 - self.threshold, 0) // self.width + 1


def columns_to_read(choice: FeatureTokens | bool) -> list[str]:
    if not isinstance(choice, FeatureTokens | bool):
        raise UsageError(f"features must be True, False or tl.FeatureTokens(), not {choice!r}.")
    return [name for name in COLUMNS if choice or name != "features"]


def expand_rows(
    choice: FeatureTokens | bool, rows: Rows, corpus: Corpus
) -> tuple[Rows, list[BatchTransform]]:
    if isinstance(choice, bool):
        return rows, []
    per_space = _RowsPerSpace(rows, corpus, choice)
    return per_space, [per_space]


def values_by_name(data: Dataset, documents: Indices) -> dict[str, NDArray[np.float64]]:
    """Read each feature's values in some documents. Features without names are numbered."""
    if "features" not in (storage := storage_of(data)).columns:
        return {}
    width = storage.manifest.columns["features"].width
    flat = storage.columns["features"].read_runs(documents * width, np.full_like(documents, width))
    names = data.feature_names or list(map(str, range(width)))
    pairs = zip(names, flat.reshape(-1, width).T.astype(float), strict=True)
    return {name: known for name, values in pairs if len(known := values[~np.isnan(values)])}


class _RowsPerSpace(Rows, BatchTransform):
    """Repeats each row once for each feature space, and gives each copy that space's tokens."""

    def __init__(self, rows: Rows, corpus: Corpus, options: FeatureTokens) -> None:
        named = (storage.manifest.settings.get("features") for storage in corpus.present.values())
        if not (spaces := next(filter(None, named), None)):
            raise UsageError(f"FeatureTokens needs data that was built with {option('features')}.")
        self._rows, self._options = rows, options
        self._has_features = np.array([bool(s and "features" in s.columns) for s in corpus.sources])
        self._copies = np.where(self._has_features, len(spaces), 1)
        self.counts, self.tallies = rows.counts * self._copies, rows.tallies
        self._slots = np.full((1 + len(spaces), options.length), -1)
        """For each row key, the raw feature that goes in each slot, or -1."""
        first = 0
        for key, (space, names) in enumerate(spaces.items(), 1):
            kept = [first + names.index(name) for name in sorted(names) if ":" not in name]
            self._slots[key, _FIRST_SLOTS[space] :][: len(kept)] = kept
            first += len(names)

    def spans(self, sources: Indices, rows: Indices) -> Spans:
        return self._rows.spans(sources, rows // self._copies[sources])

    def rows_of(self, source: int, document: int, start: int, stop: int) -> list[range]:
        copies, found = self._copies[source], self._rows.rows_of(source, document, start, stop)
        return [range(run.start * copies, run.stop * copies) for run in found]

    def mean_length(self, source: int) -> float:
        return self._rows.mean_length(source)

    def row_keys(self, sources: Indices, epochs: Indices, rows: Indices) -> Words:
        """Return each row's space, counted from 1, or 0 if its source has no features."""
        spaces = 1 + rows % self._copies[sources]
        return np.where(self._has_features[sources], spaces, 0).astype(np.uint64)

    def apply(self, batch: Batch, keys: Words) -> Batch:
        slots, ids = self._slots[keys], self._options
        values = np.take_along_axis(batch["features"], np.maximum(slots, 0), 1)
        slots, counts = (
            np.where(np.isnan(values), -1, slots),
            np.nan_to_num(values).astype(np.int64),
        )
        bucket = np.minimum(ids.threshold + (counts - ids.threshold) // ids.width, ids.pad_id - 1)
        tokens = np.where(counts < ids.threshold, counts, bucket)
        return batch | {"features": np.where(slots < 0, ids.pad_id, tokens).astype(np.int32)}

    def layout(self, before: BatchLayout) -> BatchLayout:
        return before | {"features": ArrayLayout("int32", self._options.length, "document")}

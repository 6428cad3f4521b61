"""What `check` and `report` measure of preferences: how the good answers differ from the bad."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, expand_runs, to_offsets
from tokenloom.store.preferences import SIDES, preference_form
from tokenloom.store.storage import Storage

_LOPSIDED = 0.75
"""The share of the cases that one side or label must exceed for a warning."""
_FEWEST_CASES = 20


def count_targets(storage: Storage, edges: Indices, among: NDArray[np.bool_] | bool = True) -> Any:
    """Count the targets of consecutive sequences, optionally only `among` some of their tokens."""
    if "weights" not in storage.columns:
        return np.maximum(np.diff(edges) - 1, 0)
    before = to_offsets((storage.columns["weights"].read(edges[0], edges[-1]) != 0) & among)
    starts, stops = edges[:-1] - edges[0], edges[1:] - edges[0]
    return before[stops] - before[np.minimum(starts + 1, stops)]


class PreferenceTally:
    """Totals of one split, which stay empty for data that holds no preferences.

    Each array has the good or chosen sequences first, and the bad or rejected ones second.
    Methods take a run of documents from `first` on, with the `edges` of their sequences.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage, self._form = storage, preference_form(storage)
        self._sequences, self._targets, self._longer = np.zeros((3, 2), np.int64)

    def add(self, first: int, edges: Indices) -> None:
        if not self._form:
            return
        targets = count_targets(self._storage, edges)
        if self._form == "pairs":
            is_good = np.arange(len(targets)) % 2 == 0
            lead = targets[::2] - targets[1::2]
            self._longer += (lead > 0).sum(), (lead < 0).sum()
        else:
            is_good = self._labels(first, edges) != 0
        self._sequences += is_good.sum(), (~is_good).sum()
        self._targets += targets[is_good].sum(), targets[~is_good].sum()

    def faults(
        self, first: int, edges: Indices, ids: NDArray[Any] | None
    ) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        """Yield the name of each possible finding, and which documents it applies to."""
        if self._form == "labelled completions":
            yield "labels other than 0 and 1", ~np.isin(self._labels(first, edges), (0, 1))
        elif self._form and ids is not None:
            lengths = np.diff(edges)
            is_same = lengths[::2] == lengths[1::2]
            pairs = np.flatnonzero(is_same)
            run, within = expand_runs(sizes := lengths[2 * pairs])
            places = (edges[2 * pairs] - edges[0])[run] + within
            is_same[pairs[run[ids[places] != ids[places + sizes[run]]]]] = False
            yield "identical sides", is_same

    def imbalances(self) -> Iterator[tuple[str, int, str]]:
        """Yield a finding about the whole split, if it has one: its name, count and description."""
        counts = self._longer if self._form == "pairs" else self._sequences
        total, most, which = int(counts.sum()), int(counts.max()), int(counts.argmax())
        if total < _FEWEST_CASES or most <= _LOPSIDED * total:
            return
        if self._form == "pairs":
            among = f"{most:,} of the {total:,} pairs whose answers differ in length"
            yield "length bias", most, f"the {SIDES[which]} answer is longer in {among}"
        else:
            label = "bad" if which else "good"
            yield "unbalanced labels", most, f"{most:,} of {total:,} completions are {label}"

    def as_json(self) -> dict[str, Any] | None:
        if not self._form:
            return None
        means = (self._targets / np.maximum(self._sequences, 1)).tolist()
        if self._form == "pairs":
            sides = zip(SIDES, means, self._longer.tolist(), strict=True)
            found = {side: {"mean_targets": mean, "longer": n} for side, mean, n in sides}
            return {"pairs": int(self._sequences[0]), **found}
        labels = zip(("good", "bad"), means, self._sequences.tolist(), strict=True)
        return {label: {"mean_targets": mean, "completions": n} for label, mean, n in labels}

    def _labels(self, first: int, edges: Indices) -> NDArray[Any]:
        return self._storage.columns["label"].read(first, first + len(edges) - 1)

"""Index arithmetic on runs of differing lengths, without Python loops."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def to_offsets(lengths: ArrayLike) -> Indices:
    """Turn the lengths of consecutive runs into their offsets: `[2, 3]` gives `[0, 2, 5]`."""
    lengths = np.asarray(lengths, np.int64)
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:])
    return result


def expand_runs(lengths: Indices) -> tuple[Indices, Indices]:
    """Return each item's run and place in it: `[2, 3]` gives `[0, 0, 1, 1, 1], [0, 1, 0, 1, 2]`."""
    runs = np.repeat(np.arange(len(lengths)), lengths)
    return runs, np.arange(len(runs)) - to_offsets(lengths)[runs]


def distinct(values: Indices) -> Indices:
    """Return the sorted values once each. `np.unique` would first import NumPy's masked arrays."""
    values = np.sort(values)
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def group_indices(labels: NDArray[np.integer]) -> list[Indices]:
    """Return, for each distinct label, the indices at which it stands."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(labels)]
    return [order[low:high] for low, high in pairwise(edges) if high > low]

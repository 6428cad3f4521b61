"""Index arithmetic on runs of differing lengths, without Python loops."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.int64]


def to_offsets(lengths: ArrayLike) -> Indices:
    """Where consecutive runs begin, and where the last ends: `[2, 3]` gives `[0, 2, 5]`."""
    lengths = np.asarray(lengths, np.int64)
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:])
    return result


def expand_runs(lengths: Indices) -> tuple[Indices, Indices]:
    """Each item's run, and its place in it: `[2, 3]` gives `[0, 0, 1, 1, 1], [0, 1, 0, 1, 2]`."""
    runs = np.repeat(np.arange(len(lengths)), lengths)
    return runs, np.arange(len(runs)) - to_offsets(lengths)[runs]


def group_indices(labels: NDArray[np.integer]) -> list[Indices]:
    """The places of each distinct label."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(labels)]
    return [order[low:high] for low, high in pairwise(edges) if high > low]

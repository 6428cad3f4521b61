"""The compiled sieve of `searching.py`, which compares many bytes at once."""

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.intrinsics import VECTOR, bytes_equal, first_flagged, inlined
from tokenloom.io.machine_code import kernel

Bytes = NDArray[np.uint8]
Masks = NDArray[np.uint64]


def sieve(data: Bytes, leads: Bytes, masks: Masks) -> Indices:
    """Return in order all places that have a lead, and whose four bytes share a bit in `masks`."""
    places = np.empty(len(data), np.int64)  # only the pages that are written cost anything
    return places[: _sieve(data, leads, masks, places)]


@kernel
def _sieve(data: Bytes, leads: Bytes, masks: Masks, places: Indices) -> int:
    count = at = 0
    while at + VECTOR + 3 <= len(data):
        bits = 0
        for i in range(len(leads)):
            first, offset, byte = leads[i, 0], leads[i, 1], leads[i, 2]
            bits |= bytes_equal(data, at, first) & bytes_equal(data, at + offset, byte)
        while bits:
            places[count] = at + first_flagged(bits)
            count += _may_begin(data, places[count], masks)
            bits &= bits - 1
        at += VECTOR
    for start in range(at, len(data)):
        places[count] = start
        count += _may_begin(data, start, masks)
    return count


@inlined
def _may_begin(data: Bytes, start: int, masks: Masks) -> bool:
    possible = masks[0, data[start]]
    for offset in range(1, 4):
        possible &= masks[offset, data[min(start + offset, len(data) - 1)]]
    return bool(possible)

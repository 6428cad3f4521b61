"""The compiled sieve of `searching.py`, which compares 64 bytes at once."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.compiled import compiled


def _equal_bits(typing: Any, array: Any, at: Any, byte: Any) -> Any:
    """`equal_bits(bytes, at, byte)` has bit i set where `bytes[at + i] == byte`, for 64 of them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, int32 = ir.VectorType(ir.IntType(8), 64), ir.IntType(32)
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        one = builder.insert_element(vector(None), arguments[2], int32(0))
        each = builder.shuffle_vector(one, one, ir.VectorType(int32, 64)(None))
        equal = builder.icmp_unsigned("==", builder.load(address, align=1), each)
        return builder.bitcast(equal, ir.IntType(64))

    return types.uint64(array, types.intp, types.uint8), generate


def _lowest_bit(typing: Any, word: Any) -> Any:
    """`lowest_bit(word)` is the number of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), generate


equal_bits, lowest_bit = extending.intrinsic(_equal_bits), extending.intrinsic(_lowest_bit)


def sieve(data: NDArray[np.uint8], leads: NDArray[np.uint8], masks: NDArray[np.uint64]) -> Indices:
    """Return in order all places that have a lead, and whose four bytes share a bit in `masks`."""
    places = np.empty(len(data), np.int64)  # only the pages that are written cost anything
    return places[: _sieve(data, leads, masks, places)]


@compiled
def _sieve(data: Any, leads: Any, masks: Any, places: Any) -> int:
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    count = at = 0
    while at + 64 + 3 <= len(data):
        bits = np.uint64(0)
        for i in range(len(leads)):
            first, offset, byte = leads[i, 0], leads[i, 1], leads[i, 2]
            bits |= equal_bits(data, at, first) & equal_bits(data, at + offset, byte)
        while bits:
            place = np.uint64(at) + lowest_bit(bits)
            bits &= bits - one
            possible = masks[0, data[place]] & masks[1, data[place + one]]
            if possible & masks[2, data[place + two]] & masks[3, data[place + three]]:
                places[count] = place
                count += 1
        at += 64
    for start in range(at, len(data)):
        possible = ~np.uint64(0)
        for offset in range(4):
            possible &= masks[offset, data[min(start + offset, len(data) - 1)]]
        if possible:
            places[count] = start
            count += 1
    return count

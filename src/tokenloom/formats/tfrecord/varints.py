"""Protocol Buffers' varints, in bulk. Unsigned indices spare numba its checks for negative ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.compiled import compiled, store_word

Bytes = NDArray[np.uint8]
U, W = np.uint64, np.uint32
_STRIDE = 4096
"""A fast path runs its two loops over this many items at a time, so that they stay in the CPU's
cache. In the first loop no item depends on another, so the compiler can vectorise it."""


def decode(data: bytes, spans: Indices) -> tuple[Indices, Indices]:
    """Decode each (start, stop) span of `data`. Return all values, and each span's offset in them.

    The offsets end at the first malformed span, so there are then fewer than `len(spans) + 1`.
    """
    if len(spans) and not 0 <= spans.min() <= spans.max() <= len(data):
        raise ValueError("a span lies outside its data")
    array, edges = np.frombuffer(data, np.uint8), np.zeros(len(spans) + 1, np.int64)
    values = np.empty(_count(array, spans) + 1, np.uint64)
    done = _decode(array, spans, values, edges)
    return values.view(np.int64), edges[: done + 1]


@compiled
def _count(data: Bytes, spans: Indices) -> int:
    total = 0
    for number in range(len(spans)):
        part, more = data[spans[number, 0] : spans[number, 1]], W(0)
        for at in range(len(part)):
            more = W(more + W(part[at] >> 7))
        total += len(part) - int(more)
    return total


@compiled
def _decode(data: Bytes, spans: Indices, values: NDArray[np.uint64], edges: Indices) -> int:
    """Return how many spans were valid. It avoids branches, as varint lengths are unpredictable."""
    count, words = U(0), np.empty(_STRIDE, W)
    for number in range(len(spans)):
        part = data[spans[number, 0] : spans[number, 1]]
        end = _decode_short(part, values, count, words)
        if end:
            count = U(end)
            edges[number + 1] = count
            continue
        value = shift = longest = U(0)
        for at in range(len(part)):
            byte = U(part[at])
            value |= (byte & U(127)) << (shift & U(63))
            values[count] = value
            more = U(0) - (byte >> U(7))
            count += U(1) + more
            value &= more
            shift = (shift + U(7)) & more
            longest |= shift + U(58)
        if shift or longest >= U(128):  # cut short, or over ten bytes
            return number
        edges[number + 1] = count
    return len(spans)


@compiled
def _decode_short(part: Bytes, values: NDArray[np.uint64], count: Any, words: Any) -> Any:
    """Decode varints of up to three bytes and return the new count. Return 0 for any other data."""
    if not len(part) or part[-1] >= 128:
        return U(0)
    value = U(part[0] & 127)
    values[count] = value
    count += U(part[0] < 128)
    if len(part) > 1:
        values[count] = value | U(part[1]) << U(7) if part[0] >= 128 else U(part[1])
        count += U(part[1] < 128)
    for low in range(0, len(part) - 2, _STRIDE):
        thirds, seconds, firsts = part[low:], part[low + 1 :], part[low + 2 : low + 2 + _STRIDE]
        longer = np.uint8(0)
        for at in range(len(firsts)):  # merging this loop would widen the next one's vectors
            longer = np.uint8(longer | firsts[at] & seconds[at] & thirds[at])
        if longer >= 128:
            return U(0)
        for at in range(len(firsts)):  # the value, if a varint ends at this byte
            last, before, earlier = W(firsts[at]), W(seconds[at]), W(thirds[at])
            two = W(last << W(7) | before & W(127))
            three = W(two << W(7) | earlier & W(127))
            words[at] = last if before < W(128) else two if earlier < W(128) else three
        for at in range(len(firsts)):
            values[count] = words[at]
            count += U(1) - (U(firsts[at]) >> U(7))
    return count


def encode_records(key: bytes, values: NDArray[Any], edges: Indices) -> tuple[Bytes, Indices]:
    """Encode records of one int64 feature, with blank CRCs. Return the bytes and record offsets."""
    if values.dtype != np.uint16:
        values = values.astype(np.int64, copy=False).view(np.uint64)
    entry = np.frombuffer(b"\n" + scalar(len(key)) + key, np.uint8)
    most = len(values) * (3 if values.dtype == np.uint16 else 10) + len(edges) * (len(entry) + 64)
    out, starts = np.empty(most, np.uint8), np.zeros(len(edges), np.int64)
    _put_records(entry, np.ascontiguousarray(values), edges, out, starts)
    return out[: starts[-1]], starts


def packed(values: Indices) -> bytes:
    out = np.empty(10 * len(values) + 4, np.uint8)
    return out[: _put_all(np.ascontiguousarray(values).view(np.uint64), out, U(0))].tobytes()


def scalar(value: int) -> bytes:
    groups = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


@compiled
def _put(value: Any, out: Bytes, at: Any) -> Any:
    while value >= U(128):
        out[at] = value | U(128)
        value >>= U(7)
        at += U(1)
    out[at] = value
    return at + U(1)


@compiled
def _put_all(values: NDArray[Any], out: Bytes, at: Any) -> Any:
    words = np.empty(min(_STRIDE, len(values)), W)
    for low in range(0, len(values), _STRIDE):
        part = values[low : low + _STRIDE]
        wide = W(0)
        for i in range(len(part)):  # a word holds up to three bytes, then their count
            value, wide = W(part[i]), W(wide | W(U(part[i]) >= U(1 << 21)))
            word = W(value & W(0x7F) | value << W(1) & W(0x7F00) | value << W(2) & W(0x7F0000))
            marks = W(0x2000080) if value < W(1 << 14) else W(0x3008080)
            words[i] = word | (W(0x1000000) if value < W(1 << 7) else marks)
        if wide:
            for i in range(len(part)):
                at = _put(U(part[i]), out, at)
            continue
        for i in range(len(part)):
            word = words[i]
            store_word(out, at, word)
            at += U(word >> W(24))
    return at


@compiled
def _size(value: Any) -> Any:
    size = U(1)
    for shift in range(7, 64, 7):
        size += U(value >> U(shift) > U(0))
    return size


@compiled
def _put_records(entry: Bytes, values: Any, edges: Indices, out: Bytes, starts: Indices) -> None:
    sizes = np.zeros(6, np.uint64)  # the nested fields' sizes, innermost first
    at = U(0)
    for number in range(len(edges) - 1):
        part = values[edges[number] : edges[number + 1]]
        more = wide = W(0)
        for i in range(len(part)):
            more = W(more + W(W(part[i]) >= W(1 << 7)) + W(W(part[i]) >= W(1 << 14)))
            wide = W(wide | W(U(part[i]) >= U(1 << 21)))
        size = len(part) + int(more)
        if wide:
            size = 0
            for i in range(len(part)):
                size += int(np.int64(_size(U(part[i]))))
        sizes[0] = size
        for level in range(1, 6):
            sizes[level] = U(1) + _size(sizes[level - 1]) + sizes[level - 1]
            if level == 1 and not size:
                sizes[level] = 0  # an empty list has no field
            if level == 3:
                sizes[level] += U(len(entry))
        for byte in range(8):
            out[at + U(byte)] = sizes[5] >> U(8 * byte)
        at += U(12)
        for level in range(4, -1 if size else 0, -1):
            if level == 2:
                for i in range(len(entry)):
                    out[at + U(i)] = entry[i]
                at += U(len(entry))
            out[at] = 0x12 if level == 2 else 0x1A if level == 1 else 0x0A
            at = _put(sizes[level], out, at + U(1))
        at = _put_all(part, out, at) + U(4)
        starts[number + 1] = at

"""The ids of chunks that were met before, in a fixed amount of memory.

A key can be in one of two slots, which share a line of the processor's cache. A new key pushes the
older of them out, so keys that collide cost a miss each and no more.

A slot is four words of 8 bytes. The first two are the key: a short chunk's bytes with its size in
the top byte, or else a long chunk's hash and its size, negated. The other two are the value: up to
four ids with their number in the top byte, or else a place in the arena and their number, inverted.
The arena has the bytes of a long chunk, and then the ids. When it is full, all is forgotten.
"""

from typing import NamedTuple

import numpy as np

from tokenloom.core.intrinsics import inlined, load_word, prefetch, store_word
from tokenloom.tokenization.engines.native.models import Out
from tokenloom.tokenization.engines.native.tables import place_among, scramble
from tokenloom.tokenization.engines.native.text import Bytes, Numbers, Points

BUCKETS = 1 << 20
"""Pairs of slots, of 64 bytes each. It is a power of two."""
ARENA = 1 << 24
"""Items of 4 bytes."""
LONGEST = 128
"""The most bytes in a chunk that is kept."""
SHORT = 15
_FEW = 4
_TOP_BYTE = 56
_SLOT, _BUCKET = 4, 8
_OTHER_FACTOR = 0x2545F4914F6CDD1D
_MASKS = np.array([0xFF * (i % 16 < min(i // 16, SHORT)) for i in range(17 * 16)], np.uint8)
"""For each size up to 16, a row of 16 bytes that keeps so many of a key, but never the last."""


class Cache(NamedTuple):
    slots: Numbers
    arena: Out
    used: Numbers
    """One number: how much of the arena is in use."""


def new_cache() -> Cache:
    words = np.zeros((BUCKETS + 1) * _BUCKET, np.int64)
    first = -words.ctypes.data // 8 % _BUCKET
    slots = words[first : first + BUCKETS * _BUCKET]
    return Cache(slots, np.empty(ARENA, np.uint32), np.zeros(1, np.int64))


@inlined
def _short_key(data: Bytes, start: int, size: int) -> tuple[int, int]:
    """Return the key of a chunk of up to `SHORT` bytes. No slot has that of a longer one."""
    size = min(size, SHORT + 1)
    high = load_word(data, start + 8) & load_word(_MASKS, 16 * size + 8) | size << _TOP_BYTE
    return load_word(data, start) & load_word(_MASKS, 16 * size), high


@inlined
def _key_of(data: Bytes, start: int, size: int) -> tuple[int, int]:
    if size <= SHORT:
        return _short_key(data, start, size)
    mixed = 0
    for at in range(0, size, 8):
        mixed = scramble(mixed ^ mixed >> 32 ^ _word_of(data, start, size, at))
    return mixed, -size


@inlined
def _word_of(data: Bytes, start: int, size: int, at: int) -> int:
    word: int = load_word(data, start + at) & load_word(_MASKS, 16 * min(size - at, 8))
    return word


@inlined
def _bucket_of(slots: Numbers, low: int, high: int) -> int:
    return place_among(scramble(low) ^ scramble(high, _OTHER_FACTOR), len(slots)) & -_BUCKET


@inlined
def _recall_few(slots: Numbers, slot: int, low: int, high: int, out: Out, to: int) -> int:
    """If a slot has this key and few ids, write them and return their number. Else return -1."""
    value = load_word(slots, slot + 3)
    if (load_word(slots, slot) ^ low) | (load_word(slots, slot + 1) ^ high) | value >> 63:
        return -1
    store_word(out, to, load_word(slots, slot + 2))
    store_word(out, to + 2, value & (1 << _TOP_BYTE) - 1)
    count: int = value >> _TOP_BYTE
    return count


@inlined
def prepare_keys(slots: Numbers, data: Bytes, start: int, ends: Points, keys: Numbers) -> None:
    """Write three words for each chunk: its key if it is short, and its bucket. Fetch that."""
    for chunk in range(len(ends)):
        low, high = _short_key(data, start, ends[chunk] - start)
        bucket, start = _bucket_of(slots, low, high), ends[chunk]
        prefetch(slots, bucket)
        store_word(keys, 3 * chunk, low)
        store_word(keys, 3 * chunk + 1, high)
        store_word(keys, 3 * chunk + 2, bucket)


@inlined
def recall_prepared(
    slots: Numbers, keys: Numbers, first: int, stop: int, out: Out, to: int
) -> tuple[int, int]:
    """Write the ids of chunks until one needs `recall`. Return that one, and where the ids end."""
    for chunk in range(first, stop):
        low, high = load_word(keys, 3 * chunk), load_word(keys, 3 * chunk + 1)
        count = _recall_few(slots, load_word(keys, 3 * chunk + 2), low, high, out, to)
        if count < 0:
            return chunk, to
        to += count
    return stop, to


@inlined
def recall(cache: Cache, data: Bytes, start: int, size: int, out: Out, to: int) -> int:
    """Write the ids of a chunk and return their number, or return -1 if they are not kept."""
    slots, (low, high) = cache.slots, _key_of(data, start, size)
    slot = _bucket_of(slots, low, high)
    if slots[slot + _SLOT] == low and slots[slot + _SLOT + 1] == high:
        for word in range(slot, slot + _SLOT):  # the slot that was used last comes first
            slots[word], slots[word + _SLOT] = slots[word + _SLOT], slots[word]
    if slots[slot] != low or slots[slot + 1] != high:
        return -1
    if slots[slot + 3] >= 0:
        return _recall_few(slots, slot, low, high, out, to)
    place, count = slots[slot + 2], ~slots[slot + 3]
    for at in range(0, size if size > SHORT else 0, 8):
        if load_word(cache.arena, place) != _word_of(data, start, size, at):
            return -1
        place += 2
    for at in range(0, count, 2):
        store_word(out, to + at, load_word(cache.arena, place + at))
    return int(count)


@inlined
def remember(cache: Cache, data: Bytes, start: int, size: int, out: Out, at: int, end: int) -> None:
    """Keep `out[at:end]` as the ids of a chunk."""
    slots, arena, count = cache.slots, cache.arena, end - at
    if cache.used[0] + 2 * LONGEST > len(arena):
        slots.fill(0)
        cache.used[0] = 0
    low, high = _key_of(data, start, size)
    slot = _bucket_of(slots, low, high)
    for word in range(slot, slot + _SLOT):
        slots[word + _SLOT] = slots[word]
    slots[slot], slots[slot + 1] = low, high
    if size <= SHORT and count <= _FEW:
        slots[slot + 2] = load_word(out, at)
        slots[slot + 3] = load_word(out, at + 2) & (1 << _TOP_BYTE) - 1 | count << _TOP_BYTE
        return
    place = cache.used[0]
    slots[slot + 2], slots[slot + 3] = place, ~count
    for offset in range(0, size if size > SHORT else 0, 8):
        store_word(arena, place, _word_of(data, start, size, offset))
        place += 2
    for offset in range(0, count, 2):
        store_word(arena, place + offset, load_word(out, at + offset))
    cache.used[0] = place + count

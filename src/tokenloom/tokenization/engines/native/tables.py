"""A hash table from pairs of numbers to numbers, and a trie of strings that is such a table.

Only a tokenizer's own entries go in, so no text can make a search long.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import to_offsets
from tokenloom.core.intrinsics import inlined, prefetch
from tokenloom.io.machine_code import kernel
from tokenloom.tokenization.engines.native.text import Numbers, Points, points_of

Table = NDArray[Any]
Trie = Table
"""A node is a slot. Its key is its parent and a code point, and its value belongs to its string."""

_SLOT = np.dtype([("key", np.int64), ("value", np.int64)])
ABSENT = -1
ROOT = (1 << 31) - 1


def _empty_table(entries: int) -> Table:
    """Make a table that these entries fill to a half at most."""
    return np.full(2 << (2 * entries).bit_length(), ABSENT, np.int64).view(_SLOT)


@inlined
def scramble(number: int, factor: int = -0x61C8864680B583EB) -> int:
    """Multiply by an odd number, so that the top bits depend on all. Only unsigned ones wrap."""
    product: Any = np.int64(np.uint64(number) * np.uint64(factor))
    return product  # type: ignore[no-any-return]


@inlined
def place_among(scrambled: int, count: int) -> int:
    """Choose one of `count` places by the top bits."""
    return (scrambled >> 33 & 0x7FFFFFFF) * count >> 31


@inlined
def _slot_for(table: Table, first: int, second: int) -> int:
    """Return the slot that has a pair, or else the empty one where it belongs."""
    key, last = first << 32 | second, len(table) - 1
    slot = place_among(scramble(key), len(table))
    while table[slot]["key"] != key and table[slot]["key"] != ABSENT:
        slot = (slot + 1) & last
    return slot


@inlined
def look_up(table: Table, first: int, second: int) -> int:
    """Return the value of a pair, or `ABSENT`."""
    value: int = table[_slot_for(table, first, second)]["value"]
    return value


@inlined
def expect(table: Table, first: int, second: int) -> None:
    """Start to fetch a pair from memory, since it will be looked up soon."""
    prefetch(table, place_among(scramble(first << 32 | second), len(table)))


def table_of(firsts: Numbers, seconds: Numbers, values: Numbers) -> Table:
    """Make a table. The numbers of the pairs are below 2^31, and no number is negative."""
    table = _empty_table(len(values))
    _fill_table(table, firsts, seconds, values)
    return table


@kernel
def _fill_table(table: Table, firsts: Numbers, seconds: Numbers, values: Numbers) -> None:
    for i in range(len(values)):
        slot = table[_slot_for(table, firsts[i], seconds[i])]
        slot["key"], slot["value"] = firsts[i] << 32 | seconds[i], values[i]


@inlined
def child(trie: Trie, node: int, point: int) -> tuple[int, int]:
    """Follow a code point from a node. Return the next node and its value; each may be `ABSENT`."""
    slot = _slot_for(trie, node, point)
    return ABSENT if trie[slot]["key"] == ABSENT else slot, trie[slot]["value"]


@inlined
def longest(trie: Trie, node: int, points: Points, start: int, stop: int) -> tuple[int, int]:
    """Return where the longest string that matches at `start` ends, and its value or `ABSENT`."""
    end, found = start, ABSENT
    for at in range(start, stop):
        node, value = child(trie, node, points[at])
        if node == ABSENT:
            break
        if value != ABSENT:
            end, found = at + 1, value
    return end, found


def trie_of(strings: Collection[str], values: Collection[int]) -> Trie:
    """Make a trie. Of equal strings, the last one gives the value."""
    points = points_of("".join(strings))
    offsets = to_offsets(np.fromiter(map(len, strings), np.int64, len(strings)))
    numbers = np.fromiter(values, np.int64, len(strings))
    trie = _empty_table(2 * len(strings))
    while not _fill_trie(trie, points, offsets, numbers):
        trie = _empty_table(len(trie) // 2)
    return trie


@kernel
def _fill_trie(trie: Trie, points: Points, offsets: Numbers, values: Numbers) -> bool:
    """Return False if the trie would get more than half full."""
    room = len(trie) // 2
    for i in range(len(values)):
        node = ROOT
        for at in range(offsets[i], offsets[i + 1]):
            slot = _slot_for(trie, node, points[at])
            if trie[slot]["key"] == ABSENT:
                if not room:
                    return False
                trie[slot]["key"] = node << 32 | points[at]
                room -= 1
            node = slot
        if node != ROOT:
            trie[node]["value"] = values[i]
    return True

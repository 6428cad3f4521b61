"""Read the merges of BPE straight from their JSON. Python would need half a second for Llama's."""

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.intrinsics import inlined
from tokenloom.core.json_strings import INVALID, QUOTE, read_string
from tokenloom.io.machine_code import kernel
from tokenloom.tokenization.engines.native.shape import MARK
from tokenloom.tokenization.engines.native.tables import ABSENT, ROOT, Table, Trie, child, table_of
from tokenloom.tokenization.engines.native.text import (
    SPACE,
    Bytes,
    Numbers,
    character_at,
    padded,
)

_MARK = ord(MARK)
_LEAST_JSON = len('["a","b"]')


def merge_table(listing: bytes, tokens: Trie) -> tuple[Table, NDArray[np.bool_]]:
    """Return the table of `Model.merges`, and for each two bytes whether some merge can join them.

    A `MARK` counts as itself and as a space.
    """
    data, joined = padded(listing), np.zeros((256, 256), bool)
    ids = np.empty((3, len(listing) // _LEAST_JSON + 1), np.int64)
    count = _read_merges(data, len(listing), tokens, np.empty_like(data), ids, joined)
    if count == INVALID:  # `tokenizers` wrote the definition, so this would be a fault of ours
        raise RuntimeError("a merge is not made of tokens")
    lefts, rights, made = ids[:, :count]
    return table_of(lefts, rights, np.arange(count) << 32 | made), joined


@kernel
def _read_merges(
    data: Bytes, size: int, tokens: Trie, text: Bytes, ids: Numbers, joined: NDArray[np.bool_]
) -> int:
    at, count = _next_string(data, 0, size), 0
    while at < size:
        at, middle = read_string(data, at, text, 0)
        if at == INVALID or not middle or _next_string(data, at, size) == size:
            return INVALID
        at, end = read_string(data, _next_string(data, at, size), text, middle)
        node, left, last = _walk(tokens, ROOT, text, 0, middle)
        right, made = (
            _walk(tokens, ROOT, text, middle, end)[1],
            _walk(tokens, node, text, middle, end)[1],
        )
        if at == INVALID or min(left, right, made) == ABSENT or count == ids.shape[1]:
            return INVALID
        ids[0, count], ids[1, count], ids[2, count] = left, right, made
        first = character_at(text, middle)[0]
        for before in (text[middle - 1] + 0, SPACE if last == _MARK else text[middle - 1] + 0):
            joined[before, text[middle]] = True
            joined[before, SPACE] |= first == _MARK
        at, count = _next_string(data, at, size), count + 1
    return count


@inlined
def _next_string(data: Bytes, at: int, size: int) -> int:
    while at < size and data[at] != QUOTE:
        at += 1
    return at


@inlined
def _walk(tokens: Trie, node: int, text: Bytes, at: int, stop: int) -> tuple[int, int, int]:
    """Follow some text from a node. Return the node that it leads to, its id, and the last step."""
    id_ = point = ABSENT
    while at < stop and node != ABSENT:
        point, at = character_at(text, at)
        node, id_ = child(tokens, node, point)
    return node, id_, point

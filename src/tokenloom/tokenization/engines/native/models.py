"""The three models, each of which turns one word into ids exactly as `tokenizers` does.

None gives more ids than the word has bytes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.intrinsics import called, inlined
from tokenloom.core.json_strings import write_utf8
from tokenloom.tokenization.engines.native.tables import (
    ABSENT,
    ROOT,
    Table,
    Trie,
    child,
    expect,
    longest,
    look_up,
)
from tokenloom.tokenization.engines.native.text import Bytes, Numbers, Points, character_at

Out = NDArray[np.uint32]

BPE, WORDPIECE, UNIGRAM = range(3)
_NEVER = np.iinfo(np.int64).max
_LOW_HALF = (1 << 32) - 1


class Model(NamedTuple):
    kind: int
    tokens: Trie
    spelling: Points
    """How the vocabulary writes each byte if `byte_level`, and else each character of ASCII."""
    byte_level: bool
    fallback: Points
    """The id of each byte, for unknown characters. It is empty if there is no such fallback."""
    unknown: int
    merges: Table
    """BPE: for a pair of ids, its rank in the high half and the id that it makes in the low."""
    whole_words: bool
    """BPE: whether a word that is a token needs no merges."""
    continuation: Points
    """WordPiece: what a token starts with if it is not the first of its word."""
    longest_word: int
    """WordPiece: a word of more characters is unknown."""
    scores: NDArray[np.float64]
    """Unigram: the score of each id, and then that of an unknown character."""


class Scratch(NamedTuple):
    """Room to work on one word: an item for each of its bytes and one more, and two in `tree`."""

    letters: Points
    ids: Points
    merged: Points
    following: Points
    preceding: Points
    tree: Numbers
    best: NDArray[np.float64]


@called
def encode_word(
    model: Model, data: Bytes, start: int, stop: int, scratch: Scratch, out: Out, to: int
) -> int:
    """Write the ids of a word from `to` on, and return where they end."""
    size = _spell(model, data, start, stop, scratch.letters)
    if model.kind == BPE:
        return _bpe(model, scratch, size, out, to)
    if model.kind == WORDPIECE:
        return _wordpiece(model, scratch.letters, size, out, to)
    return _unigram(model, scratch, size, out, to)


@inlined
def _spell(model: Model, data: Bytes, at: int, stop: int, letters: Points) -> int:
    """Write a word as the vocabulary would, and return its length."""
    size = 0
    while at < stop:
        if model.byte_level or data[at] < 0x80:
            letters[size], at = model.spelling[data[at]], at + 1
        else:
            letters[size], at = character_at(data, at)
        size += at <= stop
    return size


@inlined
def _fall_back(fallback: Points, point: int, out: NDArray[np.integer], to: int) -> int:
    """Write the ids of a character's bytes."""
    end = write_utf8(point, out, to)
    for at in range(to, end):
        out[at] = fallback[out[at]]
    return end


@inlined
def _whole(tokens: Trie, letters: Points, start: int, stop: int) -> int:
    end, id_ = longest(tokens, ROOT, letters, start, stop)
    return id_ if end == stop else ABSENT


@inlined
def _bpe(model: Model, scratch: Scratch, size: int, out: Out, to: int) -> int:
    letters, ids, count = scratch.letters, scratch.ids, 0
    whole = _whole(model.tokens, letters, 0, size) if model.whole_words else ABSENT
    if whole != ABSENT:
        out[to] = whole
        return to + 1
    for at in range(size):
        id_ = look_up(model.tokens, ROOT, letters[at])
        if id_ != ABSENT:
            ids[count] = id_
            count += 1
        elif len(model.fallback):  # otherwise the character is dropped
            count = _fall_back(model.fallback, letters[at], ids, count)
    _merge(model.merges, scratch, count)
    at = 0
    while at < count:
        out[to] = ids[at]
        at, to = scratch.following[at], to + 1
    return to


@inlined
def _merge(merges: Table, scratch: Scratch, count: int) -> None:
    """Merge pairs by rank, and equal ones from the left, in a linked list of `count` ids.

    The tree's leaves, from `count` on, hold each pair's rank and place. Any other node holds the
    least of its two children, so a merge takes logarithmic time even in a huge word.
    """
    ids, following, preceding = scratch.ids, scratch.following, scratch.preceding
    tree, ids[count] = scratch.tree, 0
    for at in range(count):
        following[at], preceding[at] = at + 1, at - 1
        expect(merges, ids[at], ids[at + 1])
    for at in range(count):
        tree[count + at] = _priority(merges, scratch, at, count)
    for node in range(count - 1, 0, -1):
        tree[node] = min(tree[2 * node], tree[2 * node + 1])
    while count and tree[1] != _NEVER:
        left = tree[1] & _LOW_HALF
        right, before = following[left], preceding[left]
        ids[left], following[left] = scratch.merged[left], following[right]
        expect(merges, ids[left], ids[following[left]])
        expect(merges, ids[max(before, 0)], ids[left])
        preceding[following[right]] = left
        _set_leaf(tree, count + right, _NEVER)
        _set_leaf(tree, count + left, _priority(merges, scratch, left, count))
        if before >= 0:
            _set_leaf(tree, count + before, _priority(merges, scratch, before, count))


@inlined
def _priority(merges: Table, scratch: Scratch, at: int, count: int) -> int:
    """Look up the pair that starts at `at`, and note what it would become."""
    if scratch.following[at] == count:
        return _NEVER
    found = look_up(merges, scratch.ids[at], scratch.ids[scratch.following[at]])
    scratch.merged[at] = found & _LOW_HALF
    return _NEVER if found == ABSENT else found & ~_LOW_HALF | at


@inlined
def _set_leaf(tree: Numbers, node: int, value: int) -> None:
    while node > 1:
        tree[node] = value
        value = min(value, tree[node ^ 1])
        node >>= 1
    tree[1] = value


@inlined
def _wordpiece(model: Model, letters: Points, size: int, out: Out, to: int) -> int:
    """Take the longest token each time. If that gets stuck, the whole word is unknown."""
    later = ROOT
    for point in model.continuation:
        later = ABSENT if later == ABSENT else child(model.tokens, later, point)[0]
    at, node, end = 0, ROOT, to
    while at < size:
        id_ = ABSENT
        if size <= model.longest_word and node != ABSENT:
            at, id_ = longest(model.tokens, node, letters, at, size)
        if id_ == ABSENT:
            out[to] = model.unknown
            return to + 1
        out[end], end, node = id_, end + 1, later
    return end


@inlined
def _unigram(model: Model, scratch: Scratch, size: int, out: Out, to: int) -> int:
    """Take the tokens with the best sum of scores. Unknown characters in a row count as one."""
    letters, ids, following = scratch.letters, scratch.ids, scratch.following
    _best_paths(model, scratch, size)
    at = size
    while at:
        following[scratch.preceding[at]] = at
        at = scratch.preceding[at]
    while at < size:
        end = following[at]
        id_ = ids[end]
        if id_ == model.unknown:
            while end < size and ids[following[end]] == model.unknown:
                end = following[end]
            id_ = _whole(model.tokens, letters, at, end)
        if id_ == ABSENT and len(model.fallback):
            for point in letters[at:end]:
                to = _fall_back(model.fallback, point, out, to)
        else:
            out[to] = model.unknown if id_ == ABSENT else id_
            to += 1
        at = end
    return to


@inlined
def _best_paths(model: Model, scratch: Scratch, size: int) -> None:
    """For each end, find the best path's score, its last id, and where that token starts.

    The walks through the trie from all starts advance together, so that they wait for memory at
    the same time.
    """
    letters, starts, nodes, count = scratch.letters, scratch.merged, scratch.following, 0
    scratch.best[0] = letters[size] = 0
    for at in range(size):
        starts[count], nodes[count], scratch.preceding[at + 1] = at, ROOT, ABSENT
        open_before, count, is_known = count + 1, 0, False
        for walk in range(open_before):
            start = starts[walk]
            node, id_ = child(model.tokens, nodes[walk], letters[at])
            if node != ABSENT:
                expect(model.tokens, node, letters[at + 1])
                starts[count], nodes[count] = start, node
                count += 1
            if id_ != ABSENT:
                _offer(scratch, start, at + 1, id_, model.scores[id_])
                is_known = start == at
        if not is_known:
            _offer(scratch, at, at + 1, model.unknown, model.scores[-1])


@inlined
def _offer(scratch: Scratch, start: int, end: int, id_: int, score: float) -> None:
    total = score + scratch.best[start]
    if scratch.preceding[end] == ABSENT or total > scratch.best[end]:
        scratch.best[end], scratch.preceding[end], scratch.ids[end] = total, start, id_

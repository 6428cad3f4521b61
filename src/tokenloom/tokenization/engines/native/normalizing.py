"""A stage for normalizers that work character by character, such as NFKC, BERT's and T5's.

No Unicode mapping is written here. `tokenizers` is asked about each character when it is first met,
so the two cannot disagree. A character that may interact with its neighbours, such as an accent,
forms a cluster with them, and `tokenizers` normalizes the cluster as a whole.
"""

import unicodedata
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import to_offsets
from tokenloom.core.intrinsics import copy_bytes, inlined
from tokenloom.io.machine_code import kernel
from tokenloom.tokenization.engines.native.shape import Spec
from tokenloom.tokenization.engines.native.text import (
    CODE_POINTS,
    NO_TOKEN,
    SPACE,
    Buffer,
    Bytes,
    Numbers,
    Text,
    character_at,
    new_characters,
    padded,
)
from tokenloom.tokenization.tokenizer import normalizer_of

# A character's entry is one of these, or else the place and the size of what it becomes.
_SAME = -1
_MARK = -2  # it belongs with both neighbours, unless the next one is a space
_JOINER = -3  # it belongs with both neighbours
_SIZE_BITS = 8

# Letters that compose with others, or that belong to one grapheme with a neighbour.
_JAMO = range(0x1100, 0x1200), range(0xA960, 0xA980), range(0xD7B0, 0xD800)
_ODD_LETTERS = "\u0d4e\u0e33\u0eb3\uff9e\uff9f"
_MOST_REMEMBERED = 1 << 17
"""Clusters whose normal form is kept."""
_LONGEST_REMEMBERED = 96


class _Mapping(NamedTuple):
    entries: NDArray[np.int32]
    """By code point. It is 0 until the character is met."""
    images: Bytes
    simple: Bytes
    """By byte: the one byte that it becomes whatever comes before it, or else 0."""


class _Clusters(NamedTuple):
    edges: Numbers
    """The start and the stop of each in turn, and then -1."""
    images: Bytes
    offsets: Numbers


class Normalize:
    def __init__(self, step: Spec) -> None:
        self._normalize = normalizer_of([step])
        self._entries = np.zeros(CODE_POINTS, np.int32)
        self._images, self._growth = b"", 1
        self._remembered: dict[bytes, bytes] = {}
        self._found, self._edges, self._out = Buffer(np.int32), Buffer(np.int64), Buffer(np.uint8)
        self._learn("".join(map(chr, range(128))))
        if self._normalize("\r\n") != self._normalize("\r") + self._normalize("\n"):
            self._entries[ord("\r")] = _JOINER
        self._keeps_ascii = bool((self._entries[:128] == _SAME).all())
        self._simple = np.zeros(256, np.uint8)
        for byte in np.flatnonzero(self._entries[:128] >= _SAME).tolist():
            image = self._normalize(chr(byte)).encode()
            self._simple[byte] = image[0] if len(image) == 1 else 0

    def __call__(self, text: Text) -> Text:
        if self._keeps_ascii and text.data[: text.size].max(initial=0) < 0x80:
            return text
        self._learn(new_characters(text, self._entries, self._found))
        mapping = _Mapping(self._entries, padded(self._images), self._simple)
        clusters = self._clusters(text, mapping)
        size = text.size + 3 * len(text.spans)  # even if each span ended inside a character
        out = self._out.room(size * self._growth + len(clusters.images))
        return Text(out, _rewrite(text, mapping, clusters, out), text.spans)

    def _learn(self, characters: str) -> None:
        images = bytearray(self._images)
        for character in characters:
            entry = _bond(character) or _bond(unicodedata.normalize("NFKD", character)[0])
            if not entry:
                old, new = character.encode(), self._normalize(character).encode()
                if old == new:
                    entry = _SAME
                elif not 0 < len(new) < 1 << _SIZE_BITS:
                    entry = _JOINER  # once it is deleted, its neighbours meet
                else:
                    entry = len(images) << _SIZE_BITS | len(new)
                    images += new
                    self._growth = max(self._growth, -(-len(new) // len(old)))
            self._entries[ord(character)] = entry
        self._images = bytes(images)

    def _clusters(self, text: Text, mapping: _Mapping) -> _Clusters:
        edges = self._edges.room(2 * len(text.spans) + text.size)
        count = _find_clusters(text, mapping, edges)
        edges[count] = -1
        data, known = text.data[: text.size].tobytes() if count else b"", self._remembered
        found = [data[start:stop] for start, stop in edges[:count].reshape(-1, 2).tolist()]
        images = [known[cluster] if cluster in known else self._image(cluster) for cluster in found]
        return _Clusters(edges, padded(b"".join(images)), to_offsets(list(map(len, images))))

    def _image(self, cluster: bytes) -> bytes:
        image = self._normalize(cluster.decode()).encode()
        if len(self._remembered) >= _MOST_REMEMBERED:
            self._remembered.clear()
        if len(cluster) <= _LONGEST_REMEMBERED:
            self._remembered[cluster] = image
        return image


def _bond(character: str) -> int:
    """Tell how a character may interact with its neighbours, or return 0 if it surely does not.

    Characters that this Python does not know may do anything, as may all beyond the first plane.
    """
    point, category = ord(character), unicodedata.category(character)
    if point > 0xFFFF or category in ("Cf", "Cn") or character in _ODD_LETTERS:
        return _JOINER
    return _MARK if category[0] == "M" or any(point in block for block in _JAMO) else 0


@kernel
def _find_clusters(text: Text, mapping: _Mapping, edges: Numbers) -> int:
    data, count = text.data, 0
    for span in text.spans:
        at, stop, first = span["start"], span["stop"], count
        previous, bond = at, _SAME  # the last character's start, and its entry
        while at < stop and span["token"] == NO_TOKEN:
            point, after = character_at(data, at)
            entry, after = mapping.entries[point], min(after, stop)
            if entry <= _MARK or bond == _JOINER or (bond == _MARK and point != SPACE):
                if count == first or edges[count - 1] != at:
                    edges[count] = previous
                    count += 2
                edges[count - 1] = after
            elif mapping.simple[data[at]]:
                while after < stop and mapping.simple[data[np.uint64(after)]]:
                    after += 1
                at = after - 1
            previous, bond, at = at, entry, after
    return count


@kernel
def _rewrite(text: Text, mapping: _Mapping, clusters: _Clusters, out: Bytes) -> int:
    data, to, cluster = text.data, 0, 0
    for span in text.spans:
        at, stop = span["start"], span["stop"]
        span["start"] = to
        while at < stop and span["token"] == NO_TOKEN:
            next_cluster = clusters.edges[2 * cluster]
            if at == next_cluster:
                low, high = clusters.offsets[cluster], clusters.offsets[cluster + 1]
                at = clusters.edges[2 * cluster + 1]
                to = copy_bytes(clusters.images, low, high, out, to)
                cluster += 1
                continue
            limit = next_cluster if at < next_cluster < stop else stop
            while at < limit and mapping.simple[data[np.uint64(at)]]:
                out[np.uint64(to)] = mapping.simple[data[np.uint64(at)]]
                at, to = at + 1, to + 1
            if at < limit:
                point, after = character_at(data, at)
                at, to = min(after, limit), _write(mapping, point, data, at, after, out, to)
        span["stop"] = to
    return to


@inlined
def _write(
    mapping: _Mapping, point: int, data: Bytes, at: int, end: int, out: Bytes, to: int
) -> int:
    """Write what the character `data[at:end]` becomes."""
    entry = mapping.entries[point]
    if entry <= 0:
        return copy_bytes(data, at, end, out, to)
    start = entry >> _SIZE_BITS
    return copy_bytes(mapping.images, start, start + (entry & (1 << _SIZE_BITS) - 1), out, to)

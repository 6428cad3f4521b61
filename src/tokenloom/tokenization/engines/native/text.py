"""Text on its way through the engine: one padded buffer of UTF-8, and the spans that lie in it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tokenloom.core.intrinsics import PADDING, bytes_below, first_flagged, inlined
from tokenloom.core.records import Texts
from tokenloom.io.machine_code import kernel

Bytes = NDArray[np.uint8]
Numbers = NDArray[np.int64]
Points = NDArray[np.int32]
"""Unicode code points."""

SPAN = np.dtype([(name, np.int64) for name in ("start", "stop", "token", "document")])
"""A stretch of a document. Added tokens cut a document into several, which stay in order."""
NO_TOKEN = -1
"""The `token` of a span that is text, and no added token."""
CODE_POINTS = 1 << 21
"""The size of a table by code point. Even bytes that are not UTF-8 decode to less."""
SPACE = ord(" ")


class Text(NamedTuple):
    data: Bytes
    """At least `PADDING` bytes of no meaning follow the text."""
    size: int
    spans: NDArray[Any]


class Buffer:
    """An array that is used again for each block, so that its pages are touched only once."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._array: NDArray[Any] = np.zeros(0, dtype)

    def room(self, size: int) -> NDArray[Any]:
        """Return `size` items and padding. What the last call returned is no longer valid."""
        if len(self._array) < size + PADDING:
            self._array = np.empty(size + size // 4 + PADDING, self._array.dtype)
        return self._array[: size + PADDING]


def text_of(texts: Texts, buffer: Buffer) -> Text:
    data = buffer.room(size := len(texts.data))
    data[:size] = np.frombuffer(texts.data, np.uint8)
    spans = np.empty(len(texts), SPAN)
    spans["start"], spans["stop"] = texts.offsets[:-1], texts.offsets[1:]
    spans["token"], spans["document"] = NO_TOKEN, np.arange(len(texts))
    if len(spans) and (texts.offsets[0] < 0 or texts.offsets[-1] > size or texts.sizes.min() < 0):
        raise ValueError("the offsets do not fit the text")
    return Text(data, size, spans)


def points_of(string: str) -> Points:
    return np.frombuffer(string.encode("utf-32-le"), np.int32)


def padded(data: bytes) -> Bytes:
    return np.frombuffer(bytearray(data + bytes(PADDING)), np.uint8)


@inlined
def character_at(data: Bytes, at: int) -> tuple[int, int]:
    """Return the code point that starts at a byte, and where the next one starts."""
    lead = int(data[at])
    if lead < 0x80:
        return lead + 0, at + 1
    second = data[at + 1] & 0x3F
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | second, at + 2
    third = data[at + 2] & 0x3F
    if lead < 0xF0:
        return (lead & 0x0F) << 12 | second << 6 | third, at + 3
    return (lead & 0x07) << 18 | second << 12 | third << 6 | data[at + 3] & 0x3F, at + 4


@inlined
def continues(byte: int) -> bool:
    """Tell whether a byte of UTF-8 is not the first of its character."""
    return byte & 0xC0 == 0x80


@inlined
def is_white(point: int) -> bool:
    """Unicode's White_Space, which no version since 6.3 has changed."""
    if point < 0x80:
        return point == SPACE or 0x09 <= point <= 0x0D
    is_general = 0x2000 <= point <= 0x200A or 0x2028 <= point <= 0x2029
    return is_general or point in (0x85, 0xA0, 0x1680, 0x202F, 0x205F, 0x3000)


@inlined
def skip_white(data: Bytes, at: int, stop: int) -> int:
    """Return where the white space that starts at `at` ends."""
    while at < stop:
        point, after = character_at(data, at)
        if not is_white(point):
            return at
        at = after
    return stop


@inlined
def skip_white_backward(data: Bytes, start: int, at: int) -> int:
    """Return where the white space that ends at `at` starts."""
    while at > start:
        before = at - 1
        while before > start and continues(data[before]):
            before -= 1
        if not is_white(character_at(data, before)[0]):
            break
        at = before
    return at


def new_characters(text: Text, known: NDArray[np.int32], buffer: Buffer) -> str:
    """Return the characters outside ASCII whose entries in a table are 0. Set those to -1."""
    found = buffer.room(min(text.size, CODE_POINTS))
    return found[: _find_new_characters(text, known, found)].tobytes().decode("utf-32-le")


@kernel
def _find_new_characters(text: Text, known: NDArray[np.int32], found: Points) -> int:
    data, at, count = text.data, 0, 0
    while at < text.size:
        if data[at] < 0x80:
            at += first_flagged(bytes_below(data, at, 0))
            continue
        point, at = character_at(data, at)
        if not known[point]:
            known[point], found[count] = -1, point
            count += 1
    return count

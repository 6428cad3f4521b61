"""Stages that make simple edits to each span of text: replace, strip, and put spaces in front."""

import numpy as np

from tokenloom.core.intrinsics import (
    VECTOR,
    bytes_equal,
    copy_bytes,
    copy_vector,
    first_flagged,
    inlined,
)
from tokenloom.io.machine_code import kernel
from tokenloom.tokenization.engines.native.shape import MARK
from tokenloom.tokenization.engines.native.text import (
    NO_TOKEN,
    SPACE,
    Buffer,
    Bytes,
    Text,
    character_at,
    is_white,
    padded,
    skip_white,
    skip_white_backward,
)

_MARK = ord(MARK)
_IS_WHITE = np.array(list(map(is_white, range(128))))


class Replace:
    """Replace `old` by `new`. With `runs`, further copies of the last byte of `old` go with it."""

    def __init__(self, old: str, new: str, *, runs: bool = False) -> None:
        self._old, self._new = np.array(list(old.encode()), np.uint8), new.encode()
        self._runs, self._buffer = runs, Buffer(np.uint8)

    def __call__(self, text: Text) -> Text:
        growth = max(len(self._new) - len(self._old), 0) * (text.size // len(self._old))
        out = self._buffer.room(text.size + growth)
        size = _replace(text, self._old, padded(self._new), len(self._new), self._runs, out)
        return Text(out, size, text.spans)


@kernel
def _replace(text: Text, old: Bytes, new: Bytes, new_size: int, runs: bool, out: Bytes) -> int:
    data, to = text.data, 0
    for span in text.spans:
        at, stop = span["start"], span["stop"]
        span["start"] = to
        while at < stop and span["token"] == NO_TOKEN:
            copy_vector(data, at, out, to)
            same = min(first_flagged(bytes_equal(data, at, old[0])), stop - at)
            at, to = at + same, to + same
            if same == VECTOR or at == stop:
                continue
            if not _has(data, at, stop, old):
                at, to = at + 1, to + 1
                continue
            at, to = at + len(old), copy_bytes(new, 0, new_size, out, to)
            while runs and at < stop and data[at] == old[-1]:
                at += 1
        span["stop"] = to
    return to


@inlined
def _has(data: Bytes, at: int, stop: int, wanted: Bytes) -> bool:
    same = 0
    while same < len(wanted) and at + same < stop and data[at + same] == wanted[same]:
        same += 1
    return same == len(wanted)


class Strip:
    """Remove white space from the ends of each span, or with `only_spaces`, U+0020 alone."""

    def __init__(self, left: bool, right: bool, *, only_spaces: bool = False) -> None:
        self._flags = left, right, only_spaces

    def __call__(self, text: Text) -> Text:
        _strip(text, *self._flags)
        return text


@kernel
def _strip(text: Text, left: bool, right: bool, only_spaces: bool) -> None:
    for span in text.spans:
        start, stop = span["start"], span["stop"]
        if only_spaces:
            while left and start < stop and text.data[start] == SPACE:
                start += 1
            while right and start < stop and text.data[stop - 1] == SPACE:
                stop -= 1
        else:
            start = skip_white(text.data, start, stop) if left else start
            stop = skip_white_backward(text.data, start, stop) if right else stop
        span["start"], span["stop"] = start, stop


class Prefix:
    """Put a prefix before each span of text that is not empty.

    `unless_space` leaves out spans that start with a space, and `first_only` those that follow an
    added token.
    """

    def __init__(self, prefix: str, *, unless_space: bool, first_only: bool = False) -> None:
        self._prefix, self._flags = prefix.encode(), (unless_space, first_only)
        self._buffer = Buffer(np.uint8)

    def __call__(self, text: Text) -> Text:
        out = self._buffer.room(text.size + len(self._prefix) * len(text.spans))
        size = _add_prefix(text, padded(self._prefix), len(self._prefix), *self._flags, out)
        return Text(out, size, text.spans)


@kernel
def _add_prefix(
    text: Text, prefix: Bytes, size: int, unless_space: bool, first_only: bool, out: Bytes
) -> int:
    to, last_document = 0, -1
    for span in text.spans:
        start, stop = span["start"], span["stop"]
        span["start"] = to
        if span["token"] == NO_TOKEN and start < stop:
            is_later = span["document"] == last_document
            if not ((unless_space and text.data[start] == SPACE) or (first_only and is_later)):
                to = copy_bytes(prefix, 0, size, out, to)
            to = copy_bytes(text.data, start, stop, out, to)
        span["stop"], last_document = to, span["document"]
    return to


class SpaceWords:
    """Drop all white space, and start each word with one space. A `MARK` becomes a space too."""

    def __init__(self) -> None:
        self._buffer = Buffer(np.uint8)

    def __call__(self, text: Text) -> Text:
        out = self._buffer.room(text.size + len(text.spans))
        return Text(out, _space_words(text, out), text.spans)


@kernel
def _space_words(text: Text, out: Bytes) -> int:
    data, to = text.data, 0
    for span in text.spans:
        at, stop, is_between_words = span["start"], span["stop"], True
        span["start"] = to
        while at < stop and span["token"] == NO_TOKEN:
            while at < stop and data[np.uint64(at)] < 0x80:  # the same as below, without branches
                byte = data[np.uint64(at)]
                is_gap = _IS_WHITE[byte]
                out[np.uint64(to)] = SPACE
                to += is_between_words & (not is_gap)
                out[np.uint64(to)] = byte
                at, to, is_between_words = at + 1, to + (not is_gap), is_gap
            if at == stop:
                break
            point, after = character_at(data, at)
            is_gap, after = is_white(point), min(after, stop)
            out[to] = SPACE
            to += point == _MARK or (is_between_words and not is_gap)
            copy_vector(data, at, out, to)
            to += 0 if is_gap or point == _MARK else after - at
            at, is_between_words = after, is_gap
        span["stop"] = to
    return to

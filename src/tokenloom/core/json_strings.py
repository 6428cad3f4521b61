"""Read a JSON string in a kernel: check its escapes and its UTF-8, and write what it stands for."""

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.intrinsics import (
    VECTOR,
    bytes_below,
    bytes_equal,
    called,
    copy_vector,
    first_flagged,
    inlined,
    load_word,
)

Bytes = NDArray[np.uint8]

INVALID = -1
QUOTE, _BACKSLASH, _SPACE, _U = b'"\\ u'
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.full(256, -1, np.int64)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@called
def read_string(data: Bytes, at: int, out: Bytes, to: int) -> tuple[int, int]:
    """Write the string that opens at `at` from `to` on. Return where it ends, here and there.

    The first is `INVALID` for a bad string. Both arrays are padded, and `data` with zeros.
    """
    at += 1
    while at != INVALID:
        copy_vector(data, at, out, to)
        special = bytes_equal(data, at, QUOTE) | bytes_equal(data, at, _BACKSLASH)
        plain = first_flagged(special | bytes_below(data, at, _SPACE))
        at, to = at + plain, to + plain
        if plain == VECTOR:
            continue
        if data[at] == QUOTE:
            return at + 1, to
        if data[at] != _BACKSLASH:
            at, to = _wide_characters(data, at, out, to)
        elif _ESCAPED[data[at + 1]]:
            out[to] = _ESCAPED[data[at + 1]]
            at, to = at + 2, to + 1
        else:
            at, to = _unicode_escape(data, at, out, to)
    return INVALID, to


@inlined
def _wide_characters(data: Bytes, at: int, out: Bytes, to: int) -> tuple[int, int]:
    """Copy one or more characters outside ASCII. The bits that make each valid are compared."""
    while True:
        word = load_word(data, at)
        lead, second = word & 0xFF, word >> 8 & 0x3F
        if word & 0xC0E0 == 0x80C0 and lead >= 0xC2:
            size = 2
        elif word & 0xC0C0F0 == 0x8080E0:
            top = (lead & 0x0F) << 6 | second  # the code point without its last six bits
            size = 3 if top >= 0x20 and not 0x360 <= top < 0x380 else 0
        elif word & 0xC0C0C0F8 == 0x808080F0:
            size = 4 if 0x10 <= (lead & 0x07) << 6 | second < 0x110 else 0
        else:
            size = 0
        if not size:
            return INVALID, to
        copy_vector(data, at, out, to)
        at, to = at + size, to + size
        if data[at] < 0x80:
            return at, to


@inlined
def _unicode_escape(data: Bytes, at: int, out: Bytes, to: int) -> tuple[int, int]:
    point = _code_unit(data, at)
    if 0xD800 <= point < 0xDC00 and 0xDC00 <= _code_unit(data, at + 6) < 0xE000:
        at += 6
        point = 0x10000 + (point - 0xD800 << 10) + _code_unit(data, at) - 0xDC00
    if point < 0 or 0xD800 <= point < 0xE000:
        return INVALID, to
    return at + 6, write_utf8(point, out, to)


@inlined
def write_utf8(point: int, out: NDArray[np.integer], to: int) -> int:
    """Write the bytes of a code point, and return where they end."""
    more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
    out[to] = (0xFF80 >> more & 0xFF if more else 0) | point >> 6 * more
    for i in range(1, more + 1):
        out[to + i] = 0x80 | point >> 6 * (more - i) & 0x3F
    return to + more + 1


@inlined
def _code_unit(data: Bytes, at: int) -> int:
    r"""Return the number in `\uXXXX`, or a negative one if that is not there."""
    unit = 0 if data[at] == _BACKSLASH and data[at + 1] == _U else -1
    for i in range(2, 6):
        unit = unit << 4 | _HEX[data[at + i]]
    return unit

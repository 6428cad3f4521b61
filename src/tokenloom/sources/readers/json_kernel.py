"""Take one string field from each of many JSON lines, without making any Python objects.

The kernel checks all the syntax and all the UTF-8. It explains nothing: at the first line that is
not a plain record it gives up, and the usual parser reads those lines and words the errors.
"""

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.intrinsics import PADDING, called, copy_bytes, inlined, load_word
from tokenloom.core.json_strings import INVALID, QUOTE, Bytes, read_string
from tokenloom.core.records import Texts
from tokenloom.io.machine_code import kernel

_SHORTEST_LINE = len(b'{"":""}\n')
_TAB, _LF, _CR, _SPACE, _COMMA, _COLON = b"\t\n\r ,:"
_OBJECT, _OBJECT_END, _ARRAY, _ARRAY_END = b"{}[]"
_PLUS, _MINUS, _DOT, _ZERO, _NINE, _E = b"+-.09e"
_TRUE, _NULL, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"null", b"false"))


def field_of_lines(lines: bytes, field: str, *, rest: bool = False) -> tuple[Texts, bytes] | None:
    """Return the field of each line, or None unless each is an object that has it as a string.

    With `rest`, also return the lines with that string emptied, which are quick to parse.
    """
    if not lines.endswith(b"\n"):  # every loop of the kernel stops there
        return None
    data = np.frombuffer(lines + bytes(PADDING), np.uint8)
    out, offsets = np.empty(len(data), np.uint8), np.empty(len(data) // _SHORTEST_LINE, np.int64)
    others, name = np.empty(len(data) * rest, np.uint8), np.frombuffer(field.encode(), np.uint8)
    count, size = _extract(data, len(lines), name, out, offsets, others)
    if count == INVALID:
        return None
    texts = Texts(out[: offsets[count]].tobytes(), offsets[: count + 1].copy())
    return texts, others[:size].tobytes()


@kernel
def _extract(
    data: Bytes, size: int, field: Bytes, out: Bytes, offsets: NDArray[np.int64], others: Bytes
) -> tuple[int, int]:
    """Return the number of lines, and how much of `others` is written. It may be empty."""
    at = count = written = offsets[0] = 0
    while at < size:
        end, offsets[count + 1], opening, closing = _line(data, at, field, out, offsets[count])
        if end == INVALID:
            return INVALID, 0
        if len(others):
            written = copy_bytes(data, at, opening + 1, others, written)
            written = copy_bytes(data, closing, end, others, written)
        at, count = end, count + 1
    return count, written


@inlined
def _line(data: Bytes, at: int, field: Bytes, out: Bytes, to: int) -> tuple[int, int, int, int]:
    """Write a line's field from `to` on. Other strings are written there too, and overwritten.

    Return where the next line starts, where the field ends in `out`, and where its two quotes are.
    """
    nesting = 1  # after this leading bit, a 1 for each open object and a 0 for each open array
    is_wanted, times_found, opening, closing = False, 0, 0, 0
    at = _after_blanks(data, at)
    while nesting < 1 << 60:
        byte, opens = data[at], False
        if byte == QUOTE:
            start = at
            at, end = read_string(data, at, out, to)
            if is_wanted:
                to, times_found, opening, closing = end, times_found + 1, start, at - 1
        elif is_wanted:
            break
        elif byte in (_OBJECT, _ARRAY):
            at = _after_blanks(data, at + 1)
            opens = data[at] != (_OBJECT_END if byte == _OBJECT else _ARRAY_END)
            nesting, at = (nesting << 1 | (byte == _OBJECT), at) if opens else (nesting, at + 1)
        else:
            at = _scalar(data, at)
        if at == INVALID:
            break
        if not opens:
            at, nesting = _after_closing(data, at, nesting)
            if nesting == 1 and data[at] == _LF and times_found == 1:
                return at + 1, to, opening, closing
            if nesting == 1 or data[at] != _COMMA:
                break
            at = _after_blanks(data, at + 1)
        is_wanted = False
        if nesting & 1:
            at, end = _key(data, at, out, to)
            if at == INVALID:
                break
            is_wanted = nesting == 0b11 and _equals(out, to, end, field)
    return INVALID, to, 0, 0


@inlined
def _after_blanks(data: Bytes, at: int) -> int:
    while data[at] in (_SPACE, _TAB, _CR):
        at += 1
    return at


@inlined
def _after_closing(data: Bytes, at: int, nesting: int) -> tuple[int, int]:
    at = _after_blanks(data, at)
    while nesting > 1 and data[at] == (_OBJECT_END if nesting & 1 else _ARRAY_END):
        at, nesting = _after_blanks(data, at + 1), nesting >> 1
    return at, nesting


@inlined
def _key(data: Bytes, at: int, out: Bytes, to: int) -> tuple[int, int]:
    """Read a key and its colon."""
    if data[at] == QUOTE:
        at, to = read_string(data, at, out, to)
        if at != INVALID and data[_after_blanks(data, at)] == _COLON:
            return _after_blanks(data, _after_blanks(data, at) + 1), to
    return INVALID, to


@inlined
def _equals(out: Bytes, start: int, stop: int, wanted: Bytes) -> bool:
    is_same = stop - start == len(wanted)
    for i in range(len(wanted) if is_same else 0):
        is_same &= out[start + i] == wanted[i]
    return is_same


@called
def _scalar(data: Bytes, at: int) -> int:
    """Pass over a number, `true`, `false` or `null`."""
    word = load_word(data, at)
    if word & 0xFFFFFFFF in (_TRUE, _NULL):
        return at + 4
    if word & 0xFFFFFFFFFF == _FALSE:
        return at + 5
    at += data[at] == _MINUS
    at = at + 1 if data[at] == _ZERO else _after_digits(data, at)
    if at != INVALID and data[at] == _DOT:
        at = _after_digits(data, at + 1)
    if at != INVALID and data[at] | 0x20 == _E:
        at = _after_digits(data, at + 1 + (data[at + 1] in (_PLUS, _MINUS)))
    return at


@inlined
def _after_digits(data: Bytes, start: int) -> int:
    at = start
    while _ZERO <= data[at] <= _NINE:
        at += 1
    return at if at > start else INVALID

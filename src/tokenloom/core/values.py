"""The values that an attribute can have, and the one type that holds all of them.

A value is None, a bool, an int, a float, a str, or a cell of CSV. A cell has no type of its own,
and travels as bytes. Each value has traits, and the traits of all values decide the type. So the
type depends neither on their order nor on how they are grouped.
"""

import re
from collections.abc import Collection, Sequence
from datetime import date
from math import isnan
from types import NoneType
from typing import Any, Literal

AttributeType = Literal["null", "bool", "int64", "uint64", "float64", "string"]
USUAL_TYPES = {NoneType, bool, int, float, str, bytes, list, dict}
MAX_TEXT = 1 << 20
"""The most characters in a value."""

_WHOLE = re.compile(rb"-?(0|[1-9][0-9]{0,19})")
_FRACTION = re.compile(rb"-?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TRUTHS = {b"true", b"false", b"True", b"False", b"TRUE", b"FALSE"}
NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None")
"""Cells that are missing values among numbers or booleans, and text among text."""
_NO_VALUE = set(map(str.encode, NO_VALUE))
_EXACT = 1 << 53
"""A float holds every whole number up to this."""
_PLAIN = {bool: "bool", float: "float", list: "list", dict: "object"}

UNSTORABLE = {
    "list": "a list",
    "object": "an object",
    "huge": "a whole number of over 64 bits",
    "long text": f"text of over {MAX_TEXT:,} characters",
    "broken text": "text that is not valid Unicode",
    "other": "no number, boolean or text",
}
DESCRIPTIONS = {
    "bool": "true or false",
    "string": "text",
    "negative": "a negative number",
    "inexact": "a whole number that a float cannot hold",
    "unsigned": "a whole number of 2^63 or more",
    "cell bool": "true or false",
    **dict.fromkeys(["float", "cell float"], "a number with a fraction"),
    **dict.fromkeys(["int", "cell int"], "a number"),
}
_CLASHES = [
    *(("string", other) for other in ("bool", "int", "float")),
    *(("bool", other) for other in ("int", "float", "cell int", "cell float")),
    *(("cell bool", other) for other in ("int", "float")),
    *(("inexact", other) for other in ("float", "cell float")),
    ("unsigned", "negative"),
]


def plain_value(value: Any) -> Any:
    """Give a value, such as a NumPy number, one of `USUAL_TYPES`. `...` and an empty cell are None.

    What has no such form becomes an empty tuple, whose trait is "other".
    """
    if value is ... or (isinstance(value, bytes) and not value):
        return None
    if type(value) in USUAL_TYPES:
        return value
    if isinstance(value, str | date):
        return value.isoformat() if isinstance(value, date) else str.__str__(value)
    if getattr(value, "ndim", None) == 0 and type(item := value.item()) in USUAL_TYPES:
        return item
    return ()


def traits_of(value: object) -> tuple[str, ...]:
    if isinstance(value, bytes):
        return _traits_of_cell(value)
    if isinstance(value, str):
        if len(value) > MAX_TEXT:
            return ("long text",)
        return ("string",) if value.isascii() or not _SURROGATE.search(value) else ("broken text",)
    if type(value) is int:
        return ("int", *_magnitude(value)) if -(1 << 63) <= value < 1 << 64 else ("huge",)
    if value is None or (isinstance(value, float) and isnan(value)):
        return ()
    return (_PLAIN.get(type(value), "other"),)


def _magnitude(number: int) -> list[str]:
    flags = {"negative": number < 0, "inexact": abs(number) > _EXACT, "unsigned": number >= 1 << 63}
    return [trait for trait, holds in flags.items() if holds]


def _traits_of_cell(cell: bytes) -> tuple[str, ...]:
    """A cell such as 007 is text, since a number would lose its zeros."""
    if (bare := cell.strip(b" ")) in _TRUTHS:
        return ("cell bool",)
    if bare in _NO_VALUE:
        return ("cell null",)
    if _WHOLE.fullmatch(bare) and -(1 << 63) <= int(bare) < 1 << 64:
        return "cell int", *_magnitude(int(bare))
    if _FRACTION.fullmatch(bare) and not bare.lstrip(b"-").isdigit():
        return ("cell float",)
    return traits_of(cell.decode(errors="surrogateescape"))


def first_with_each_trait(values: Sequence[Any]) -> dict[str, int]:
    """Return the index of the first value that has each trait."""
    found: dict[str, int] = {}
    expected = _all_traits([value for value in values if value is not None])
    for index, value in enumerate(values):
        if found.keys() == expected:
            break
        for trait in traits_of(value):
            found.setdefault(trait, index)
    return found


def _all_traits(values: Sequence[Any]) -> set[str] | None:
    """Find the traits of a usual column without a loop in Python. Return None for any other."""
    types = set(map(type, values))
    if types == {int}:
        traits = {*traits_of(min(values)), *traits_of(max(values))}
        return None if "huge" in traits else traits
    if types == {str} and max(map(len, values)) <= MAX_TEXT:
        is_sound = all(map(str.isascii, values)) or not _SURROGATE.search("".join(values))
        return {"string"} if is_sound else None
    return {_PLAIN[kind] for kind in types} if types <= {bool, float} else None


def clash_in(traits: Collection[str]) -> tuple[str, str] | None:
    """Return two traits that no type can hold together. Cells can always be text."""
    if {"bool", "int", "float"}.isdisjoint(traits):
        return None
    return next(((a, b) for a, b in _CLASHES if a in traits and b in traits), None)


def type_of(traits: Collection[str]) -> AttributeType:
    """Return the narrowest type for values with these traits. Text holds any that clash."""
    kinds = {trait.removeprefix("cell ") for trait in traits}
    if (
        "string" in kinds
        or kinds == {"null"}
        or any(a in kinds and b in kinds for a, b in _CLASHES)
    ):
        return "string"
    if "int" in kinds and "float" not in kinds:
        return "uint64" if "unsigned" in kinds else "int64"
    return "float64" if "float" in kinds else "bool" if kinds else "null"


def bare_cells(cells: Any) -> Any:
    """Prepare an Arrow column of cells for a cast to numbers or booleans."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = pc.utf8_trim(cells, " ")
    return pc.if_else(pc.is_in(cells, value_set=pa.array(NO_VALUE, cells.type)), None, cells)

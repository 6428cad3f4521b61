"""JSON records that are too large to parse whole, which takes up to forty times their size."""

import io
import re
from collections.abc import Container, Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from tokenloom.sources.advice import MESSAGES, SAMPLE
from tokenloom.sources.options import BLOCK

Source = bytes | bytearray | memoryview
"""The JSON of one record."""

_LONGEST_CHARACTER = len(r"\ud83d\ude00")
_NO_OBJECT = re.compile(rb"\s*[^\s{\xef]")  # a byte order mark starts with 0xef
_LIST_OF_OBJECTS = re.compile(rb"\[\s*\{")
_SMALL = 1 << 16
_EMPTY: dict[bytes, object] = {b"[": [], b"{": {}}


def raw_fields(item: Source, names: Iterable[str]) -> dict[str, Raw]:
    """Find those of the named fields that an object has. Nothing is parsed or copied."""
    names = tuple(dict.fromkeys(names))
    values = msgspec.structs.astuple(_decoder(names).decode(item))
    return {name: value for name, value in zip(names, values, strict=True) if len(value)}


@lru_cache
def _decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    own_names = {f"field{number}": name for number, name in enumerate(names)}
    fields = [(own, Raw, Raw()) for own in own_names]
    return msgspec.json.Decoder(msgspec.defstruct("Fields", fields, rename=own_names))


def raw_object(item: Source) -> dict[str, Raw]:
    """Find all the fields of an object. Their values are not parsed or copied."""
    return msgspec.json.decode(item, type=dict[str, Raw])


def outline(item: Source, names: Container[str]) -> dict[str, object] | None:
    """Return an object's named fields, with `...` for the others. Return None for a non-object.

    A large value is replaced by a small one of the same type.
    """
    if _NO_OBJECT.match(item):
        return None
    return {name: _small(raw) if name in names else ... for name, raw in raw_object(item).items()}


def _small(value: Raw) -> object:
    if len(value) <= _SMALL:
        return msgspec.json.decode(value)
    if _is_string(value):
        return outline_of_text(bytes(memoryview(value)[1:SAMPLE]))
    return [{}] if _LIST_OF_OBJECTS.match(value) else _EMPTY.get(bytes(memoryview(value)[:1]), "")


def outline_of_text(start: bytes) -> str:
    """Make a small text for a large one. If that holds messages as JSON, so does this."""
    return '[{"role": "user"}]' if MESSAGES.match(start.decode(errors="replace")) else ""


def raw_text(item: Source, field: str) -> Raw:
    """Find the value of `field`, where `a.b` is `b` inside `a`. A bare string is its own text."""
    value = msgspec.json.decode(item, type=Raw)
    if not _is_string(value):
        for name in field.split("."):
            if (inner := raw_fields(memoryview(value), [name]).get(name)) is None:
                raise ValueError(f'no "{field}" field')
            value = inner
    return value


def string_as_utf8(value: Raw) -> bytes:
    """Decode a JSON string piece by piece, so that it never is one Python string."""
    if not _is_string(value):
        raise ValueError("the text is not a string")
    rest, text = memoryview(value)[1:-1], io.BytesIO()
    while len(rest):
        piece, used = _decode_start(rest)
        text.write(piece.encode())
        rest = rest[used:]
    return text.getvalue()


def _decode_start(escaped: memoryview) -> tuple[str, int]:
    """Decode about a block, and return its size too. A cut inside a character does not parse."""
    for size in range(BLOCK, BLOCK + _LONGEST_CHARACTER):
        try:
            return msgspec.json.decode(b'"%b"' % bytes(escaped[:size])), size
        except (msgspec.DecodeError, ValueError):
            continue
    raise ValueError("the text has invalid UTF-8 or a lone surrogate")


def _is_string(value: Raw) -> bool:
    return bytes(memoryview(value)[:1]) == b'"'

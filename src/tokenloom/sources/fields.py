"""Find a document's text in a record."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from tokenloom.core.errors import quoted
from tokenloom.core.spelling import option
from tokenloom.core.utf8 import check_utf8

_KINDS = {
    type(None): "null",
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "a list",
    dict: "an object",
}
_LIKELY = ("content", "body", "contents", "document", "article", "code", "message")


class NoText(Exception):
    """A record has no usable text. The arguments are the ledger's reason and the message."""


def match_name(wanted: str, names: Iterable[str]) -> str | None:
    """Find `wanted`, or else the only name that differs from it in case or outer spaces."""
    names = list(names)
    if wanted in names:
        return wanted
    alike = [name for name in names if name.strip().casefold() == wanted.casefold()]
    return alike[0] if len(alike) == 1 else None


def missing(
    field: str, names: Iterable[str], noun: str = "field", texts: Iterable[str] | None = None
) -> tuple[str, str]:
    """Return the reason and the message for a record that has `names`, but not `field`.

    The advice names one of `texts`: those of `names` that may hold text, the likeliest first.
    """
    names = list(names)
    if not names:
        return "missing field", f'no "{field}" {noun}, nor any other. Remove or mend the record.'
    likely = [name for name in names if name.lower() in _LIKELY]
    guess = next(chain(likely, names if texts is None else texts), "NAME")
    remedy = option("text_field", guess if guess.replace(".", "_").isidentifier() else "NAME")
    return "missing field", f'no "{field}" {noun} (it has {quoted(names)}). Pass {remedy}.'


def text_of(record: object, field: str) -> bytes:
    """Return a parsed record's `field` as UTF-8. A record that is a string is its own text."""
    if isinstance(record, dict):
        return as_utf8(_look_up(record, field), field)
    if isinstance(record, str):
        return as_utf8(record, field)
    raise NoText(
        "not text",
        f"the record is {_kind(record)}, not an object or a string. "
        f'Write each as {{"{field}": "..."}}.',
    )


def as_utf8(value: object, field: str) -> bytes:
    """Return a field's value as UTF-8. A list of strings holds paragraphs, as in lm_dataformat."""
    if isinstance(value, bytes):
        try:
            check_utf8(value)
        except UnicodeDecodeError as error:
            found = f"not valid UTF-8 (byte 0x{value[error.start]:02x}). Mend the record."
            raise NoText("invalid UTF-8", found) from None
        return value
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "\n\n".join(value)
    if not isinstance(value, str):
        inner = f" (it has {quoted(value)})" if isinstance(value, dict) and value else ""
        raise NoText(
            "not text",
            f'"{field}" is {_kind(value)}{inner}, not text. '
            f"Mend the record, or pass another {option('text_field')}.",
        )
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise NoText(
            "lone surrogate",
            f"the text has a lone surrogate ({value[error.start]!a}), which is half of a "
            "character. Remove or complete it.",
        ) from None


def _look_up(record: dict[str, Any], field: str) -> object:
    """Look up `a.b` as the field `b` of the object `a`, or else as a name with a dot in it."""
    value: Any = record
    for part in field.split("."):
        name = match_name(part, value) if isinstance(value, dict) else None
        if name is None:
            if (name := match_name(field, record)) is None:
                found = _candidates(record)
                texts = (name for name in found if isinstance(found[name], str | list))
                raise NoText(*missing(field, found, texts=texts))
            return record[name]
        value = value[name]
    return value


def _candidates(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record's fields, one level deep, with the longest text first."""
    flat: dict[str, Any] = {}
    for name, value in record.items():
        nested = isinstance(value, dict) and value
        flat |= {f"{name}.{key}": item for key, item in value.items()} if nested else {name: value}
    names = sorted(flat, key=lambda name: -len(flat[name]) if isinstance(flat[name], str) else 0)
    return {name: flat[name] for name in names}


def _kind(value: object) -> str:
    return _KINDS.get(type(value), f"of type {type(value).__name__}")

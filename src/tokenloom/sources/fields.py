"""Find a document's text in a record."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal

from tokenloom.core.errors import quoted
from tokenloom.core.spelling import option
from tokenloom.core.utf8 import check_utf8
from tokenloom.sources.advice import LIKELY, SAMPLE, is_likely, missing, text_fields

_KINDS = {
    type(None): "null",
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "a list",
    dict: "an object",
}
_DEEPEST = 4
Position = Literal["alone", "first", "later"]
EACH = "*"
"""In a field's name, it stands for each item of a list, or each value of an object."""


class NoText(Exception):
    """A record has no usable text. The arguments are the ledger's reason and the message."""


def match_name(wanted: str, names: Iterable[str]) -> str | None:
    """Find `wanted`, or else the only name that differs from it in case or outer spaces."""
    names = names if isinstance(names, dict) else list(names)
    if wanted in names:
        return wanted
    alike = [name for name in names if name.strip().casefold() == wanted.casefold()]
    return alike[0] if len(alike) == 1 else None


def field_of(record: object, name: str) -> Any:
    """Look up `a.b` as the field `b` of the object `a`, or else as a name with a dot in it.

    Return `...` if the record has no such field.
    """
    value: Any = record
    for part in name.split("."):
        if not isinstance(value, dict) or (own := match_name(part, value)) is None:
            own = match_name(name, record) if isinstance(record, dict) else None
            return ... if own is None else record[own]  # type: ignore[index]
        value = value[own]
    return value


def field_names(record: object) -> list[str]:
    """List a record's fields, and those that lie inside them."""
    flat = _candidates(record, is_alone=False) if isinstance(record, dict) else ()
    return list(dict.fromkeys(name for name, _ in flat))


def text_of(record: object, field: str, position: Position = "first") -> bytes:
    """Return a parsed record's `field` as UTF-8. A record that is a string is its own text.

    The advice depends on the record's `position` in its file. A lone one may hold the records.
    After others that had the field, what this one has instead is hardly the text of all.
    """
    if isinstance(record, dict):
        value, is_alone = field_of(record, field), position == "alone"
        if is_alone and _is_column(value, record):
            remedy = option("text_field", f"{field}.{EACH}")
            raise NoText("not text", f'"{field}" is a whole column, not one text. Pass {remedy}.')
        if value is ... or (isinstance(value, dict) and is_alone):
            found = dict(_candidates(record, is_alone=is_alone))
            samples = {n: v[:SAMPLE] for n, v in found.items() if isinstance(v, str)}
            texts = text_fields(samples.items())
            texts += [f"{n}[]" for n, v in found.items() if v and isinstance(v, list | dict)]
            if value is not ...:
                texts = [name for name in texts if name.startswith(f"{field}.")]
            if position == "later":
                texts = list(filter(is_likely, texts))
            raise NoText(*missing(field, found, texts=texts, samples=samples))
        return as_utf8(value, field)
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


def _is_column(value: object, record: dict[str, Any]) -> bool:
    """Tell whether a list of strings stands beside another list of its length, as in a table."""
    if not (isinstance(value, list) and value[1:] and isinstance(value[0], str)):
        return False
    return sum(isinstance(v, list) and len(v) == len(value) for v in record.values()) > 1


def _candidates(
    record: dict[str, Any], *, is_alone: bool, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yield names that could be the text's field, each with a value that it leads to.

    Lists are looked into only if the record `is_alone`, since they may then hold the records.
    """
    is_keyed = len(record) > 1 and (_is_keyed_records(record) or all(map(str.isdigit, record)))
    for own, value in (
        [(EACH, next(iter(record.values())))] if is_alone and is_keyed else record.items()
    ):
        name, first = prefix + own, value[0] if isinstance(value, list) and value else None
        inner = first if is_alone and isinstance(first, dict) and not _is_turn(first) else value
        if isinstance(inner, dict) and inner and prefix.count(".") < _DEEPEST:
            yield from _candidates(inner, is_alone=is_alone, prefix=f"{name}.")
        elif isinstance(first, str):
            yield f"{name}.{EACH}" if is_alone and own not in LIKELY else name, first
        else:
            yield name, value


def _is_turn(value: dict[str, Any]) -> bool:
    """Tell whether an object begins a conversation, whose messages are no documents."""
    return value.get("role", value.get("from")) in ("system", "user", "human")


def _is_keyed_records(value: dict[str, Any]) -> bool:
    """Tell whether an object's first values are objects with the same fields, under their ids."""
    firsts = list(islice(value.items(), 3))
    shapes = {frozenset(v) if isinstance(v, dict) else None for _, v in firsts}
    is_columns = all(isinstance(v, dict) and all(map(str.isdigit, v)) for _, v in firsts)
    return len(shapes) == 1 and None not in shapes and not is_columns


def _kind(value: object) -> str:
    return _KINDS.get(type(value), f"of type {type(value).__name__}")

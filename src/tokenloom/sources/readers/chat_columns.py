"""The columns of a CSV or SQLite table as the fields of a conversation."""

import re
from collections.abc import Sequence

from tokenloom.core.errors import quoted
from tokenloom.core.records import BadRecord, Place, Record
from tokenloom.sources.fields import NoText
from tokenloom.sources.options import LARGE, ReadOptions
from tokenloom.sources.readers.json import parse_text
from tokenloom.sources.streams import Unreadable

_OPENING = re.compile(rb"\s*([\[{]?)")


def as_wanted(names: Sequence[str], options: ReadOptions) -> list[str]:
    """Respell each name that differs from a wanted field only in case or outer spaces."""
    absent = {field.casefold(): field for field in options.fields if field not in names}
    spelled = [
        name if name in options.fields else absent.get(name.strip().casefold(), name)
        for name in names
    ]
    for field in options.fields:
        if spelled.count(field) > 1:
            message = f"two columns are named {quoted([field])}. Rename one."
            raise Unreadable("missing field", message)
    return spelled


def chat_record(
    row: dict[str, object], number: int, place: Place, options: ReadOptions
) -> Record | BadRecord:
    """Make a row's record. A JSON object in the text's column adds its fields to the row's."""
    field = options.text_field
    if not isinstance(cell := row.get(field), bytes | str):
        return Record(b"", number, place, row)
    text = cell.encode() if isinstance(cell, str) else cell
    opening = next(_OPENING.finditer(text))[1]
    must_be_json = not any(name in row for name in options.fields if name != field)
    try:
        inner = (
            parse_text(text, options) if opening == b"{" or (must_be_json and not opening) else None
        )
    except NoText as fault:
        if must_be_json:
            return BadRecord(place, number, fault.args[0], fault.args[1], "record")
        inner = None
    if isinstance(inner, dict):
        row |= inner
        if inner.get(field) is None:
            row[field] = cell if len(cell) <= LARGE else ...
    return Record(b"", number, place, row)

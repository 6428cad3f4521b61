"""Find the items in a file that the readers give as one record."""

import re
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any

from tokenloom.curation.decontamination.options import NGRAM

_ENDS_A_SENTENCE = re.compile(r"[.?!:\u3002\uff1f\uff01\u061f\u0964]\W*\Z")
_LONGEST_PARAGRAPH = 40
"""In lines."""


def items_in_text(text: str, min_words: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the texts of each line, or of each paragraph that looks wrapped.

    The short lines of such a paragraph are texts too, in case they are questions after all.
    """
    numbered = enumerate(re.split(r"\r\n?|\n", text), 1)
    for has_text, run in groupby(numbered, key=lambda pair: bool(pair[1].strip())):
        lines = dict(run) if has_text else {}
        unfinished = sum(not _ENDS_A_SENTENCE.search(line[-8:]) for line in lines.values())
        if 1 < len(lines) <= min(2 * unfinished, _LONGEST_PARAGRAPH):
            short = [line for line in lines.values() if min_words <= len(line.split()) < NGRAM]
            yield min(lines), ["\n".join(lines.values()), *short]
        else:
            yield from ((number, [line]) for number, line in lines.items())


def items_in_wrapper(record: object, questions: Collection[str]) -> list[tuple[str, int, Any]]:
    """List the records in a JSON object that holds a whole benchmark, or nothing if it is no such.

    Each comes after the name of its list, if any, and its number. What lies beside the lists is
    one more record, so that no text is lost.
    """
    if not isinstance(record, dict) or not record:
        return []
    if any(name.casefold() in questions and isinstance(record[name], str) for name in record):
        return []
    columns = {name: _column(value) for name, value in record.items()}
    if len(record) > 1 and len({len(cells) for cells in columns.values()}) == 1:
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        if rows and not all(map(_is_records, record.values())):
            return [("", number, row) for number, row in enumerate(rows, 1)]
    values = list(record.values())
    if values[1:] and _is_records(values) and values[0].keys() == values[1].keys():  # under ids
        return [("", number, value) for number, value in enumerate(values, 1)]
    lists = {name: value for name, value in record.items() if _is_records(value)}
    found = [(name, *pair) for name, items in lists.items() for pair in enumerate(items, 1)]
    rest = {name: value for name, value in record.items() if name not in lists}
    return [*found, ("", 1, rest)] if found and rest else found


def _column(value: object) -> list[Any]:
    """Return the cells of a list, or of an object whose keys are row numbers, as pandas writes."""
    if isinstance(value, dict) and all(map(str.isdigit, value)):
        return list(value.values())
    return value if isinstance(value, list) else []


def _is_records(value: object) -> bool:
    """Tell whether a value is a list of objects, other than the messages of one conversation."""
    if not (isinstance(value, list) and value and all(isinstance(item, dict) for item in value)):
        return False
    return not ("role" in value[0] or "from" in value[0])

"""Records that lie inside one JSON value, as in `{"version": 1, "data": [{"text": "..."}]}`.

The text's field leads there: `data.text` goes through the list, and `*` stands for each item of a
list or each value of an object. A record is the outer value with that one item in the list's place.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from tokenloom.sources.fields import EACH, match_name
from tokenloom.sources.options import ReadOptions
from tokenloom.sources.readers.large_json import Source


class Wrapper(NamedTuple):
    path: list[str]
    """The names that lead to the items. It may end in `EACH`."""
    levels: list[dict[str, Any]]
    """For each of those names, the other fields of the object that has it."""
    items: list[Raw]

    def record(self, item: object) -> dict[str, Any]:
        for name, others in zip(reversed(self.path), reversed(self.levels), strict=True):
            item = {**others, name: item}
        return item if isinstance(item, dict) else {}


def each_record(value: Any, parts: Sequence[str]) -> Iterator[Any]:
    """Yield `value` once for each item of the further lists on the way to the text."""
    if parts and parts[0] == EACH and isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from ({EACH: inner} for inner in each_record(item, parts[1:]))
    elif parts and isinstance(value, list):
        for item in value:
            yield from each_record(item, parts)
    elif parts and isinstance(value, dict) and (name := match_name(parts[0], value)):
        yield from (value | {name: inner} for inner in each_record(value[name], parts[1:]))
    else:
        yield value


def find_wrapper(source: Source, options: ReadOptions) -> Wrapper | None:
    """Return the items on the way to the text, unparsed, or None if there is no such list."""
    value, wrapper = msgspec.json.decode(source, type=Raw), Wrapper([], [], [])
    for part in options.text_field.split("."):
        opening = bytes(memoryview(value)[:1])
        if opening == b"[" and (wrapper.path or part == EACH):
            items = msgspec.json.decode(value, type=list[Raw])
        elif opening != b"{":
            return None
        elif part == EACH:
            items = list(msgspec.json.decode(value, type=dict[str, Raw]).values())
        else:
            fields = msgspec.json.decode(value, type=dict[str, Raw])
            if (name := match_name(part, fields)) is None:
                return None
            value = fields.pop(name)
            wrapper.levels.append(dict(_wanted(fields, options, is_top=not wrapper.path)))
            wrapper.path.append(name)
            continue
        if part == EACH:
            wrapper.path.append(EACH)
            wrapper.levels.append({})
        return wrapper._replace(items=items)
    return None


def _wanted(
    fields: dict[str, Raw], options: ReadOptions, *, is_top: bool
) -> Iterator[tuple[str, Any]]:
    for name, raw in fields.items():
        if options.wants(name) if is_top else options.gives_fields:
            yield name, json.loads(str(raw, "utf-8"))

"""Give the fields that options name the usual names, under which conversations are parsed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenloom.building.options import BuildOptions
from tokenloom.core.errors import quoted
from tokenloom.core.spelling import option
from tokenloom.sources.fields import field_names, field_of, match_name
from tokenloom.tokenization.chat import records
from tokenloom.tokenization.chat.messages import BadConversation

_USUAL_NAMES = {
    "text_field": "messages",
    "prompt_field": "prompt",
    "completion_field": "completion",
    "system_field": "system",
}
_OUTRANKED = {
    "text_field": (*records.LISTS, *records.REPLIES, *records.SIDES),
    "prompt_field": (*records.LISTS, *records.PROMPTS),
    "completion_field": (*records.LISTS, *records.REPLIES, *records.SIDES),
    "system_field": records.SYSTEMS,
}
"""For each option: the usual fields that have no effect once it is given."""


@dataclass(frozen=True)
class ChatFields:
    named: dict[str, str]
    """The field that each given option names."""
    numbers_are_labels: bool = True
    """Whether a label of 0 or 1 says that a reply is bad or good. It might be a class instead."""

    @classmethod
    def of(cls, options: BuildOptions) -> "ChatFields":
        given = {name: getattr(options, name) for name in _USUAL_NAMES}
        given["text_field"] = None if options.text_field == "text" else options.text_field
        return cls({name: field for name, field in given.items() if field})

    @property
    def to_read(self) -> tuple[str, ...]:
        tops = [name for field in self.named.values() for name in (field, field.partition(".")[0])]
        return tuple(dict.fromkeys([*records.FIELDS, "text", *tops]))

    @cached_property
    def _outranked(self) -> frozenset[str]:
        return frozenset(name for own in self.named for name in _OUTRANKED[own])

    def rename(self, record: Any) -> tuple[Mapping[str, Any], list[str]]:
        """Return the record under the usual names, and the fields that were set aside."""
        if type(record) is not dict:
            raise BadConversation("not a conversation", "the record is no object. Mend it.")
        if bytes in map(type, record.values()):
            record = {name: _from_cell(value) for name, value in record.items()}
        aside = []
        if self.named:
            values = {_USUAL_NAMES[own]: self._value(record, own) for own in self.named}
            used = {match_name(name, record) for name in self.named.values()}
            used |= {match_name(name.partition(".")[0], record) for name in self.named.values()}
            aside = [name for name in record if name in self._outranked and name not in used]
            record = {k: v for k, v in record.items() if k not in used and k not in aside} | values
        if not self.numbers_are_labels and _is_number(record.get("label")):
            record, aside = {k: v for k, v in record.items() if k != "label"}, [*aside, "label"]
        return record, aside

    def doubts(self, record: object) -> list[str]:
        """Note a missing system prompt, since the field's name may be misspelled."""
        name = self.named.get("system_field")
        return [f"no {quoted([name])} field"] if name and field_of(record, name) is ... else []

    def _value(self, record: Mapping[str, Any], own: str) -> Any:
        value = field_of(record, name := self.named[own])
        if value is ... and own == "system_field":  # not every conversation needs one
            return None
        if value is ...:
            raise BadConversation(
                "missing field",
                f"no {quoted([name])} field (it has {quoted(field_names(record))}). Mend the "
                f"record, or pass another {option(own)}.",
            )
        if own != "text_field" and type(value) in (int, float):
            return str(value)
        return value


def _from_cell(value: Any) -> Any:
    """Decode a cell of a table. An empty one has no value."""
    if not isinstance(value, bytes):
        return value
    return value.decode(errors="surrogateescape") or None


def _is_number(label: object) -> bool:
    return label is not None and str(label).strip().lower() not in ("true", "false")

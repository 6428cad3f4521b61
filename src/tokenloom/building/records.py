"""What a build does with whole records, before their texts are cleaned: map, where and keep."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.cleaning.functions import UserFunction, what_was_raised
from tokenloom.core.errors import quoted
from tokenloom.core.expressions import Expression, Mistake
from tokenloom.core.records import BadRecord, Block, Record, Reject, Sighting
from tokenloom.core.spelling import option
from tokenloom.core.values import (
    UNSTORABLE,
    USUAL_TYPES,
    first_with_each_trait,
    plain_value,
    traits_of,
)
from tokenloom.sources.fields import NoText, field_names, field_of, text_of
from tokenloom.sources.options import ReadOptions
from tokenloom.tokenization.chat.records import FIELDS

PRESENT = "present"
"""The trait of a field that some record has, even as null."""


@dataclass(frozen=True)
class RecordSteps:
    text_field: str = "text"
    map: UserFunction | None = None
    where: Expression | None = None
    keep: tuple[str, ...] = ()
    val_key: str | None = None
    needs_text: bool = True
    """False for conversations, whose output reads the fields."""

    def reading(self, options: ReadOptions) -> ReadOptions:
        """Make readers give the fields that these steps need."""
        return replace(options, named_fields=self._names, all_fields=bool(self.map))

    @property
    def _names(self) -> tuple[str, ...]:
        names = [*self.keep, *(self.where.names if self.where else ()), self.val_key]
        return tuple(dict.fromkeys(filter(None, names)))

    def apply(self, block: Block) -> Block:
        """Return the records that are left, with their `kept` values and `split_keys`."""
        if not (len(block) and (self.map or self.where or self.keep or self.val_key)):
            return block
        block = self.mapped(block)
        if self.where:
            block = self._chosen(block, self.where)
        if self.val_key:
            block = self._with_split_keys(block, self.val_key)
        if self.keep:
            block.kept = list(zip(*(self._kept(block, name) for name in self.keep), strict=True))
        return replace(block, fields=[]) if self.needs_text else block

    def mapped(self, block: Block) -> Block:
        if not self.map:
            return block
        records, counts = [], block.counts
        for fields, number, place in zip(block.fields, block.numbers, block.places, strict=True):
            try:
                made = self._call_map(self.map, fields)
            except NoText as fault:
                counts.bad.append(BadRecord(place, number, fault.args[0], fault.args[1], "record"))
                continue
            counts.added += max(len(made) - 1, 0)
            for item in made or [Reject(f"nothing left by {self.map.label}")]:
                if isinstance(item, Reject):
                    counts.dropped[item.reason] += 1
                else:
                    records.append(Record(item[0], number, place, item[1]))
        return replace(Block.of(records, counts), is_val=block.is_val)

    def _call_map(self, function: UserFunction, fields: Any) -> list[tuple[bytes, Any] | Reject]:
        """Return the texts and fields that a record becomes. Raise `NoText` if it fails."""
        if not isinstance(fields, dict):
            fields = {self.text_field: text_of(fields, self.text_field).decode()}
        cells = {name: value for name, value in fields.items() if isinstance(value, bytes)}
        try:
            result = function.call(fields | {name: cell.decode() for name, cell in cells.items()})
            if isinstance(result, Iterator):  # it may yield one dict again and again
                result = [item if isinstance(item, Reject) else deepcopy(item) for item in result]
            items = list(result) if isinstance(result, tuple | list) else [result]
        except Reject as rejection:
            return [rejection]
        except (MemoryError, OSError):
            raise  # the record is not at fault, so it must not be recorded as bad
        except Exception as error:
            raise _failure(function, what_was_raised(error)) from None
        if wrong := [item for item in items if not isinstance(item, Mapping | Reject)]:
            remedy = 'but must return a dict, a list of dicts, or tl.Reject("reason")'
            raise _failure(function, f"gave {type(wrong[0]).__name__}, {remedy}")
        return [item if isinstance(item, Reject) else self._made(item, cells) for item in items]

    def _made(self, result: Mapping[Any, Any], cells: Mapping[str, bytes]) -> tuple[bytes, Any]:
        """Find a result's text. A cell of CSV that it has left alone stays a cell."""
        fields = {str(name): value for name, value in result.items()}
        if not self.needs_text:  # a conversation's own fields must stay text
            cells = {
                name: cell
                for name, cell in cells.items()
                if name in self._names and name not in FIELDS
            }
        try:
            text = text_of(fields, self.text_field) if self.needs_text else b""
        except NoText as fault:
            raise NoText(fault.args[0], f"after {option('map')}, {fault.args[1]}") from None
        same = {
            n: c
            for n, c in cells.items()
            if isinstance(v := fields.get(n), str) and v == c.decode()
        }
        return text, fields | same

    def _column(self, block: Block, name: str) -> list[Any]:
        """Return a field of each record, or None where it has no value."""
        if name == self.text_field and self.needs_text:
            values: list[Any] = block.texts.strings()
        else:
            try:
                values = [record[name] for record in block.fields]
            except (KeyError, TypeError):
                values = [field_of(record, name) for record in block.fields]
        types = set(map(type, values))
        if types - {type(...)}:
            block.counts.traits.setdefault(name, {}).setdefault(PRESENT, _sighting(block, 0))
        return values if types <= USUAL_TYPES - {bytes} else list(map(plain_value, values))

    def _kept(self, block: Block, name: str) -> list[Any]:
        values = self._column(block, name)
        for trait, index in (traits := first_with_each_trait(values)).items():
            block.counts.traits[name].setdefault(trait, _sighting(block, index))
        if traits.keys() & UNSTORABLE.keys():  # the build will be refused, once this unit is done
            return [None if UNSTORABLE.keys() & traits_of(value) else value for value in values]
        return values

    def _chosen(self, block: Block, condition: Expression) -> Block:
        columns = {name: self._column(block, name) for name in condition.names}
        groups = defaultdict(list)  # records whose values have the same types
        for index, types in enumerate(zip(*(map(type, c) for c in columns.values()), strict=True)):
            groups[types].append(index)
        chosen, bad_before = np.zeros(len(block), bool), len(block.counts.bad)
        for indices in groups.values() if columns else [list(range(len(block)))]:
            chosen[indices] = _meet(condition, columns, indices, block)
        faults = len(block.counts.bad) - bad_before
        if dropped := len(block) - int(chosen.sum()) - faults:
            block.counts.dropped["where"] += dropped
        return block if chosen.all() else block.take(np.flatnonzero(chosen).tolist())

    def _with_split_keys(self, block: Block, name: str) -> Block:
        """A key is the value as text, so 12 in JSON and in CSV fall on one side."""
        keys, usable = [], []
        for index, value in enumerate(self._column(block, name)):
            if isinstance(value, bytes | str | int | float) and value == value:
                text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
                keys.append(
                    value if isinstance(value, bytes) else text.encode(errors="surrogatepass")
                )
                usable.append(index)
                continue
            has = quoted(field_names(block.fields[index]))
            message = (
                f"{option('val_key')} needs a number or a text in {quoted([name])}, and this "
                f"record has none there{f' (it has {has})' if has else ''}. Choose another field."
            )
            where = block.places[index], block.numbers[index]
            block.counts.bad.append(BadRecord(*where, "missing field", message, "record"))
        block = block if len(usable) == len(block) else block.take(usable)
        return replace(block, split_keys=keys)


def _failure(function: UserFunction, what: str) -> NoText:
    return NoText("map failed", f"the function {function.label} {what}. Mend it.")


def _sighting(block: Block, index: int) -> Sighting:
    return Sighting(*block.places[index], int(block.numbers[index]))


def _meet(
    condition: Expression, columns: Mapping[str, Sequence[Any]], indices: list[int], block: Block
) -> NDArray[np.bool_]:
    """Evaluate some records. If that fails, halve them until the bad ones are found."""
    from tokenloom.core.expressions.evaluation import as_column, evaluate

    try:
        own = {name: as_column([values[i] for i in indices]) for name, values in columns.items()}
        return evaluate(condition, own, len(indices))
    except Mistake as mistake:
        if middle := len(indices) // 2:
            halves = indices[:middle], indices[middle:]
            return np.concatenate([_meet(condition, columns, half, block) for half in halves])
        where = block.places[indices[0]], block.numbers[indices[0]]
        block.counts.bad.append(BadRecord(*where, "where failed", str(mistake), "record"))
        return np.zeros(1, bool)

"""Kept fields across a build: their types, and adding them to shards that are already built."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import msgspec
import numpy as np

from tokenloom.building.plan import Unit
from tokenloom.building.receipts import Receipt
from tokenloom.building.records import PRESENT, RecordSteps
from tokenloom.building.rejects import describe_record
from tokenloom.core.errors import Error, one_line, quoted, warn
from tokenloom.core.records import Block, Place, Sighting, Traits, add_traits
from tokenloom.core.spelling import option
from tokenloom.core.values import type_of
from tokenloom.store.attributes import LENGTH, ROLE_PREFIX, refuse_unstorable, role_of
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import ORIGIN, AttributeInfo, Shard
from tokenloom.store.writer import HashedFile, append_values, finish_values

_REMEDY = f"Leave it out of {option('keep')}, or change it with {option('map')}."
_ORIGINS_AT_ONCE = 1 << 16

Address = tuple[Place, int]


class FieldSurvey:
    """What a build's units have seen of the fields that its options name."""

    def __init__(self, steps: RecordSteps) -> None:
        self._steps = steps
        self._seen: dict[str, dict[str, tuple[Unit, Sighting]]] = {}

    def add(self, unit: Unit, traits: Traits) -> None:
        """Raise as soon as a kept field has values that no one type can hold."""
        for name, own in traits.items():
            seen = self._seen.setdefault(name, {})
            if new := own.keys() - seen.keys():
                seen |= {trait: (unit, own[trait]) for trait in new}
                if name in self._steps.keep:
                    refuse_unstorable(name, seen, lambda pair: _described(*pair), _REMEDY)

    def report_absent(self, first_fields: Callable[[], list[str]]) -> None:
        """Raise for a field of the condition that no record has, and warn of a kept one."""
        condition = self._steps.where
        if condition and (unseen := [name for name in condition.names if name not in self._seen]):
            if unseen[0] != LENGTH:
                raise condition.unknown(unseen[0], first_fields(), "field")
            remedy = f"Use {option('min_tokens')} and {option('max_tokens')}."
            raise condition.mistake(condition.names[LENGTH], f"there are no tokens yet. {remedy}")
        if absent := [name for name in self._steps.keep if name not in self._seen]:
            has = f" The first has {quoted(names, limit=30)}." if (names := first_fields()) else ""
            warn(f"{option('keep')} names {quoted(absent)}, which no record has.{has}")

    def attributes(self) -> dict[str, AttributeInfo]:
        traits = {n: sorted(self._seen.get(n, {}).keys() - {PRESENT}) for n in self._steps.keep}
        return {n: AttributeInfo(type_of(own), role_of(n), own) for n, own in traits.items()}


def _described(unit: Unit, seen: Sighting) -> str:
    place = Place(seen.slot, seen.member, seen.file)
    return one_line(describe_record(unit, place, "record", seen.record))


def without_attributes(receipt: Receipt) -> Receipt:
    """Return the receipt that the unit would have without `keep`."""

    def bare(shard: Shard) -> Shard:
        files = {
            role: name for role, name in shard.files.items() if not role.startswith(ROLE_PREFIX)
        }
        return msgspec.structs.replace(shard, files=files)

    splits = {split: list(map(bare, shards)) for split, shards in receipt.splits.items()}
    traits = {name: {PRESENT: own[PRESENT]} for name, own in (receipt.traits or {}).items()}
    return msgspec.structs.replace(receipt, splits=splits, traits=traits or msgspec.UNSET)


def add_attributes(
    folder: Folder, built: Receipt, blocks: Iterable[Block], names: Sequence[str]
) -> Receipt | None:
    """Give built shards the kept values of their records, which their origins lead to.

    Return None if origins do not tell the records apart, as for an archive with a name twice.
    """
    traits: Traits = {}
    with ExitStack() as stack:
        joins = {split: _Join(folder, own, names, stack) for split, own in built.splits.items()}
        order = _AddressOrder()
        for block in blocks:
            add_traits(traits, block.counts.traits)
            addresses = list(zip(block.places, block.numbers, strict=True))
            if not all(map(order.is_distinct, addresses, block.kept)):
                return None
            values = dict(zip(addresses, block.kept, strict=True))
            for join in joins.values():
                join.take_from(values)
    if not all(join.is_done for join in joins.values()):
        return None
    splits = {split: join.shards for split, join in joins.items()}
    return msgspec.structs.replace(built, splits=splits, traits=traits or msgspec.UNSET)


class _AddressOrder:
    """Notices an address that comes again with other values. Addresses come place by place."""

    def __init__(self) -> None:
        self._places: set[Place] = set()
        self._last: tuple[Any, int, Any] = None, 0, None

    def is_distinct(self, address: Address, values: tuple[Any, ...]) -> bool:
        (place, number), (last_place, last_number, last_values) = address, self._last
        self._last = place, number, values
        if place == last_place:
            return number > last_number or (
                number == last_number and repr(values) == repr(last_values)
            )
        is_new = place not in self._places
        self._places.add(place)
        return is_new


class _Join:
    """Goes through the documents of one split's shards, as their records come by."""

    def __init__(
        self, folder: Folder, shards: Sequence[Shard], names: Sequence[str], stack: ExitStack
    ) -> None:
        self._folder, self._roles, self._stack = folder, list(map(role_of, names)), stack
        self._waiting = list(reversed(shards))
        self.shards: list[Shard] = []
        self._next: Any = None
        """The address of the next document, or None at the end of a shard."""
        self._drafts: list[HashedFile] = []
        self._begin_shard()

    @property
    def is_done(self) -> bool:
        return not self._waiting

    def take_from(self, values: Mapping[Address, tuple[Any, ...]]) -> None:
        while self._waiting and self._next in values:
            rows = []
            while self._next in values:
                rows.append(values[self._next])
                self._next = next(self._addresses, None)
            for draft, column in zip(self._drafts, zip(*rows, strict=True), strict=True):
                append_values(draft, column)
            if self._next is None:
                shard = self._waiting.pop()
                made = {
                    r: finish_values(self._folder, r, d)
                    for r, d in zip(self._roles, self._drafts, strict=True)
                }
                self.shards.append(msgspec.structs.replace(shard, files=shard.files_with(made)))
                self._begin_shard()

    def _begin_shard(self) -> None:
        if self._waiting:
            self._addresses = self._addresses_in(self._waiting[-1])
            self._next = next(self._addresses)
            self._drafts = [HashedFile(self._folder, role) for role in self._roles]
            for draft in self._drafts:
                self._stack.callback(draft.abandon)

    def _addresses_in(self, shard: Shard) -> Iterator[Address]:
        places = [(None, None)]
        if "places" in shard.files:
            places += msgspec.json.decode(self._read(shard, "places"))
        origins = np.frombuffer(self._read(shard, "origins"), ORIGIN)
        for low in range(0, len(origins), _ORIGINS_AT_ONCE):
            for record, slot, place in origins[low : low + _ORIGINS_AT_ONCE].tolist():
                yield Place(slot, places[place][1], places[place][0]), record

    def _read(self, shard: Shard, role: str) -> bytes:
        if (data := self._folder.read(shard.file(role))) is None:
            raise Error(
                f"{self._folder.where(shard.file(role))}: cannot be read. Run the build again."
            )
        return data

"""Commit: join the units' receipts into a manifest, and find what is no longer needed."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from typing import NamedTuple

import msgspec

from tokenloom.building.plan import Unit
from tokenloom.building.receipts import Receipt
from tokenloom.sources.discovery import Discovery
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import FileLedger, Ledger, Shard, Split, UnitInfo

_EXAMPLES = 100
_PLACES = ("parts", "receipts", "shards", "tokenizer")
_OURS = re.compile(r"[a-z]+/[0-9a-f]{32}[-0-9]*\.[a-z_]+")


class Joined(NamedTuple):
    splits: dict[str, Split]
    units: list[UnitInfo]
    ledger: Ledger
    files: FileLedger


def join(found: Discovery, units: Sequence[Unit], receipts: Sequence[Receipt]) -> Joined:
    shards: dict[str, list[Shard]] = {}
    infos: list[UnitInfo] = []
    ledger = Ledger()
    skipped = Counter(reason for _, reason in found.skipped)
    examples = [name for name, _ in found.skipped[:_EXAMPLES]]
    next_record = 1
    for number, (unit, receipt) in enumerate(zip(units, receipts, strict=True)):
        first_record = next_record if unit.span and unit.span[0] else 1
        next_record = first_record + receipt.records
        infos.append(UnitInfo([file.name for file in unit.files], first_record))
        ledger.add(receipt.ledger)
        skipped.update(receipt.skipped)
        examples += [f"{unit.files[slot].name}/{member}" for slot, member in receipt.examples]
        for split, made in receipt.splits.items():
            shards.setdefault(split, [])
            shards[split] += [msgspec.structs.replace(shard, unit=number) for shard in made]
    files = FileLedger(len(found.files), dict(sorted(skipped.items())), examples[:_EXAMPLES])
    return Joined({name: Split.of(made) for name, made in shards.items()}, infos, ledger, files)


def prune(folder: Folder, needed: Set[str], *, remove: bool) -> int:
    """The bytes in files that earlier builds wrote and this one does not need."""
    names = [name for place in _PLACES for name in folder.names(place)]
    unused = [name for name in names if name not in needed and _OURS.fullmatch(name)]
    size = sum(stamp[0] for stamp in folder.stamps(unused).values())
    folder.remove(unused if remove else ())
    return size

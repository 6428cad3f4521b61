"""Commit: join the units' receipts into a manifest."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tokenloom.building.plan import Unit
from tokenloom.building.receipts import Receipt
from tokenloom.sources.finding import Found
from tokenloom.store.manifest import FileLedger, Ledger, Shard, Split, UnitInfo

_EXAMPLES = 100


class Joined(NamedTuple):
    splits: dict[str, Split]
    units: list[UnitInfo]
    ledger: Ledger
    files: FileLedger


def join(found: Found, units: Sequence[Unit], receipts: Sequence[Receipt]) -> Joined:
    shards: dict[str, list[Shard]] = {}
    infos: list[UnitInfo] = []
    ledger = Ledger()
    next_record = 1
    for number, (unit, receipt) in enumerate(zip(units, receipts, strict=True)):
        first_record = next_record if unit.span and unit.span[0] else 1
        next_record = first_record + receipt.records
        infos.append(UnitInfo([file.name for file in unit.files], first_record))
        ledger.add(receipt.ledger)
        for split, made in receipt.splits.items():
            shards.setdefault(split, [])
            shards[split] += [msgspec.structs.replace(shard, unit=number) for shard in made]
    files = FileLedger(
        read=len(found.files),
        skipped=dict(sorted(Counter(reason for _, reason in found.skipped).items())),
        examples=[name for name, _ in found.skipped[:_EXAMPLES]],
    )
    return Joined({name: Split.of(made) for name, made in shards.items()}, infos, ledger, files)

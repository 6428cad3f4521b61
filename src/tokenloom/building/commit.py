"""The commit joins the units' receipts into one result, and finds what is no longer needed."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from tokenloom.building.keys import settings_of
from tokenloom.building.outputs.base import Committed, Contents
from tokenloom.building.parts import Bundles
from tokenloom.building.plan import Unit
from tokenloom.building.receipts import Receipt, receipt_file
from tokenloom.building.rejects import list_rejects
from tokenloom.building.worker import Outcome
from tokenloom.core.errors import Error, warn
from tokenloom.core.spelling import option
from tokenloom.core.wording import by_reason
from tokenloom.sources.discovery import Discovery
from tokenloom.store.manifest import FileLedger, Ledger, Shard, Split, UnitInfo

_SKIPPED_EXAMPLES = 100
_SUBFOLDERS = ("parts", "receipts", "shards", "tokenizer")
_OUR_FILE = re.compile(r"[a-z]+/[0-9a-f]{32}[-0-9]*\.[a-z_]+")


def commit(
    bundles: Bundles, found: Discovery, outcomes: Mapping[int, Outcome], *, prune: bool
) -> tuple[Committed, int]:
    """Switch readers to the new files. Also return the bytes that earlier builds left."""
    job, folder = bundles.job, bundles.job.folder
    receipts = [outcomes[i].receipt for i in range(len(bundles.units))]
    contents, rejects = _join(found, bundles.units, receipts), [r.rejects for r in receipts]
    if not (ledger := contents.ledger).kept:
        advice = f", or leave out {option('on_error', 'skip')} to see the first fault"
        raise Error(
            f"No documents are left of the {ledger.read:,} that were read. Dropped: "
            f"{by_reason(ledger.dropped)}. Check the files and the options"
            f"{advice if any(rejects) else ''}."
        )
    if (marker := job.reading.split_on) and ledger.read - ledger.added == contents.files.read:
        warn(f"{option('split_on', marker)} cut no file: each is one document.")
    list_rejects(folder, zip(contents.units, rejects, strict=True))
    steps = [step.label for step in job.cleaner.steps]
    settings = {**settings_of(job.reading), "clean": steps, **job.later_settings}
    committed = job.output.commit(folder, contents, settings, job.cleaner.libraries)

    needed = {name for receipt in receipts for name, _ in receipt.files()}
    needed.update(
        committed.files, bundles.names(), (receipt_file(o.key) for o in outcomes.values())
    )
    names = [name for subfolder in _SUBFOLDERS for name in folder.names(subfolder)]
    unused = [name for name in names if name not in needed and _OUR_FILE.fullmatch(name)]
    size = sum(stamp[0] for stamp in folder.stamps(unused).values())
    folder.remove(unused if prune else ())
    return committed, size


def _join(found: Discovery, units: Sequence[Unit], receipts: Sequence[Receipt]) -> Contents:
    shards: dict[str, list[Shard]] = {}
    infos: list[UnitInfo] = []
    ledger = Ledger()
    skipped = Counter(reason for _, reason in found.skipped)
    examples = [name for name, _ in found.skipped[:_SKIPPED_EXAMPLES]]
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
    files = FileLedger(
        len(found.files), dict(sorted(skipped.items())), examples[:_SKIPPED_EXAMPLES]
    )
    return Contents({name: Split.of(made) for name, made in shards.items()}, infos, ledger, files)

"""The commit joins the units' receipts into one result, and finds what is no longer needed."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from tokenloom.building.keeping import FieldSurvey
from tokenloom.building.keys import settings_of
from tokenloom.building.outputs.base import Committed, Contents
from tokenloom.building.outputs.select import first_fields
from tokenloom.building.parts import Bundles
from tokenloom.building.plan import Unit
from tokenloom.building.receipts import Receipt, receipt_file
from tokenloom.building.rejects import list_rejects
from tokenloom.building.summary import Unused
from tokenloom.building.worker import Job, Outcome
from tokenloom.core.errors import Error, warn
from tokenloom.core.spelling import option
from tokenloom.core.wording import by_reason
from tokenloom.sources.discovery import Discovery
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import (
    MANIFEST,
    MEASURES,
    AttributeInfo,
    FileLedger,
    Ledger,
    Manifest,
    Shard,
    SpelledExample,
    Split,
    UnitInfo,
    shard_file,
    version_file,
)
from tokenloom.store.native import NativeStorage
from tokenloom.store.versions import earlier_versions, read_manifest
from tokenloom.store.views.links import versions_in_use

_SKIPPED_EXAMPLES = 100
_SUBFOLDERS = ("parts", "receipts", "shards", "tokenizer")
_RESULT = re.compile(rf"{MEASURES}/[0-9a-f]{{2}}/[0-9a-f]{{32}}-[-0-9a-f]+")
_OUR_FILE = re.compile(r"[a-z]+/([0-9a-f]{2}/)?[0-9a-f]{32}[-0-9]*\.[a-z_]+")


def commit(
    bundles: Bundles, found: Discovery, outcomes: Mapping[int, Outcome], *, prune: bool
) -> tuple[Committed, Unused]:
    """Switch readers to the new files. Also return what earlier builds left."""
    job, folder = bundles.job, bundles.job.folder
    receipts = [outcomes[i].receipt for i in range(len(bundles.units))]
    survey = FieldSurvey(job.records)
    for unit, receipt in zip(bundles.units, receipts, strict=True):
        survey.add(unit, receipt.traits or {})
    contents = _join(found, bundles.units, receipts, survey.attributes())
    rejects = [receipt.rejects for receipt in receipts]
    if contents.ledger.kept or "where" in contents.ledger.dropped:
        survey.report_absent(partial(first_fields, found.files, job.reading, job.records))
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
    committed = job.output.commit(folder, contents, _settings(job), job.cleaner.libraries)

    needed = {name for receipt in receipts for name, _ in receipt.files()}
    needed.update(receipt_file(r.tokens_key) for r in receipts if r.tokens_key)
    needed.update(
        committed.files, bundles.names(), (receipt_file(o.key) for o in outcomes.values())
    )
    return committed, _find_unused(folder, needed, prune=prune)


def _settings(job: Job) -> dict[str, Any]:
    """Describe the options. A label says all about a step of ours, but not about a user's."""
    steps, mapping = job.cleaner.steps, job.records.map
    settings = {**settings_of(job.reading), "clean": [s.label for s in steps], **job.later_settings}
    if mapping:
        settings["map"] = mapping.label
    if functions := list(filter(None, [mapping, *(step.function for step in steps)])):
        settings["fingerprints"] = [f"{f.label} {f.fingerprint or 'unknown'}" for f in functions]
    return settings


def _find_unused(folder: Folder, needed: set[str], *, prune: bool) -> Unused:
    """Find what only earlier builds need, and perhaps remove it. Only pruning lists the shards."""
    latest, earlier = read_manifest(folder.location) if folder.stamp(MANIFEST) else None, {}
    in_views: set[str] = set()
    kept: list[Manifest] = []
    for_views: dict[str, str] = {}
    if latest:
        earlier = earlier_versions(folder.location, latest.data_version)
        in_use = versions_in_use(folder, tidy=prune) if earlier else {}
        for_views = {version: view for version, view in in_use.items() if version in earlier}
        kept = list(filter(None, map(earlier.pop, for_views)))
        in_views = {name for old in kept for name in _stored_names(folder, old, strict=prune)}
        tables = (split.table for split in latest.splits.values() if split.table)
        needed.update(shard_file(sum_, role) for t in tables for role, sum_ in t.files.items())
    if latest and not prune:
        names = {name for old in earlier.values() if old for name in _stored_names(folder, old)}
    else:
        names = {
            name for sub in _SUBFOLDERS for name in folder.walk(sub) if _OUR_FILE.fullmatch(name)
        }
    unused = sorted(names.difference(map(folder.stored_name, needed), in_views)) if names else []
    if latest and prune:
        unused += _stale_results(folder, [latest, *kept])
    as_stored = replace(folder, nested=False)
    size = sum(stamp[0] for stamp in as_stored.stamps(unused).values())
    if prune:
        folder.remove(map(version_file, earlier))  # first, so that no version lacks its files
        as_stored.remove(unused)
    return Unused(size, tuple(earlier), for_views)


def _stale_results(folder: Folder, manifests: Sequence[Manifest]) -> list[str]:
    """List curation's results for shards that none of these versions has."""
    names = [name for name in folder.walk(MEASURES) if _RESULT.fullmatch(name)]
    storages = (NativeStorage(folder.location, s, m) for m in manifests for s in m.splits if names)
    contents = {shard.content for storage in storages for shard in storage.all_shards()}
    return sorted(name for name in names if name.split("/")[2][:32] not in contents)


def _stored_names(folder: Folder, manifest: Manifest, *, strict: bool = False) -> Iterator[str]:
    """Yield the files of an earlier version. One that is damaged stops only a `strict` caller."""
    layout = replace(folder, nested=manifest.nested)
    with suppress(*(() if strict else (Error,))):
        for split in manifest.splits:
            yield from map(
                layout.stored_name, NativeStorage(folder.location, split, manifest).file_names()
            )


def _join(
    found: Discovery,
    units: Sequence[Unit],
    receipts: Sequence[Receipt],
    attributes: dict[str, AttributeInfo],
) -> Contents:
    shards: dict[str, list[Shard]] = {"train": []}
    infos: list[UnitInfo] = []
    ledger = Ledger()
    skipped = Counter(reason for _, reason in found.skipped)
    examples = [name for name, _ in found.skipped[:_SKIPPED_EXAMPLES]]
    next_record = 1
    for number, (unit, receipt) in enumerate(zip(units, receipts, strict=True)):
        first_record = next_record if unit.span and unit.span[0] else 1
        next_record = first_record + receipt.records
        infos.append(UnitInfo([file.name for file in unit.files], first_record))
        ledger.add(_with_file_names(receipt.ledger, infos[-1]))
        skipped.update(receipt.skipped)
        examples += [f"{unit.files[slot].name}/{member}" for slot, member in receipt.examples]
        for split, made in receipt.splits.items():
            shards.setdefault(split, [])
            shards[split] += [msgspec.structs.replace(shard, unit=number) for shard in made]
    files = FileLedger(
        len(found.files), dict(sorted(skipped.items())), examples[:_SKIPPED_EXAMPLES]
    )
    return Contents(
        {name: Split.of(made) for name, made in shards.items()}, infos, ledger, files, attributes
    )


def _with_file_names(ledger: Ledger, unit: UnitInfo) -> Ledger:
    """Give a receipt's examples their origins. A receipt names no file, so that files may move."""
    if not (ledger.tokenizing and ledger.tokenizing.examples):
        return ledger
    examples = [
        SpelledExample(e.token, e.record, e.member, e.file)
        if e.file is not None
        else SpelledExample(
            e.token, e.record + unit.first_record - 1, e.member, unit.files[e.slot or 0]
        )
        for e in ledger.tokenizing.examples
    ]
    tokenizing = msgspec.structs.replace(ledger.tokenizing, examples=examples)
    return msgspec.structs.replace(ledger, tokenizing=tokenizing)

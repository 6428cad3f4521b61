"""The whole sequence of `curate`: score, judge each document, find duplicates, and save a view."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import structs

from tokenloom.core.errors import Error, UsageError, printable, quoted, warn
from tokenloom.core.hashing import checksum
from tokenloom.core.progress import notify, reserve_standard_descriptors
from tokenloom.core.spelling import either, option, spell
from tokenloom.core.wording import by_reason, count, duration, table
from tokenloom.curation.dedup import DedupFindings
from tokenloom.curation.options import CurateOptions
from tokenloom.curation.pieces import Runner, remove_tree
from tokenloom.curation.results import folder_at
from tokenloom.curation.rules import chosen_rules
from tokenloom.curation.splits import CuratedSplit, GivenData
from tokenloom.curation.stages import ConditionStage, Decontaminating, Deduplicating, Filtering
from tokenloom.curation.texts import TextReader, describe_losses
from tokenloom.io.inputs import absolute
from tokenloom.io.paths import location_of
from tokenloom.store import describe
from tokenloom.store.folder import PARTIAL, Folder
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import (
    CurationInfo,
    Ledger,
    Manifest,
    RuleInfo,
    TwinSource,
    ViewInfo,
    shard_file,
)
from tokenloom.store.native import NativeStorage
from tokenloom.store.storage import Storage
from tokenloom.store.views.drops import DROP
from tokenloom.store.views.saving import commit_view, reference_to, refuse_dataset
from tokenloom.store.views.storage import base_of

if TYPE_CHECKING:
    from tokenloom.building.parts import Part

Stage = Filtering | ConditionStage | Decontaminating


@dataclass(frozen=True)
class CurationSummary:
    out: str
    manifest: Manifest | None
    """None for a part that was not the last."""
    pieces: int
    scored: int
    lacking: int
    seconds: float

    def as_json(self) -> dict[str, Any]:
        return {
            "out": self.out,
            "committed": self.manifest is not None,
            **(describe.facts(self.manifest) if self.manifest else {}),
            "pieces": {"total": self.pieces, "scored": self.scored, "lacking": self.lacking},
            "seconds": round(self.seconds, 3),
        }

    def __str__(self) -> str:
        work = f"scored {self.scored:,} of {count(self.pieces, 'piece')}, {duration(self.seconds)}"
        if not (manifest := self.manifest):
            return spell(
                f"This part {work}. Other parts have {self.lacking:,} left. The last one saves the "
                f"view; a run without {option('part')} scores what is missing."
            )
        rows = describe.rows(manifest)
        rows = {name: rows[name] for name in (*manifest.splits, "documents", "version")}
        tables = table(rows | {"work": work}) + describe.curation_tables(manifest)
        return printable(f"Curated {self.out}\n{tables}")


def run_curation(
    given: Mapping[str, Storage], against: Sequence[Storage], options: CurateOptions
) -> CurationSummary:
    """Curate the splits in `given`, of which one is "train", and save them as one view."""
    started, out = time.monotonic(), absolute(location_of(options.out, option("out")))
    reserve_standard_descriptors()
    for data in (*given.values(), *against):
        if not data.has_boundaries:
            raise UsageError(f"{data.location} has no documents. Pass {option('eos_id')}.")
        if _is_view_at(data, out):
            raise UsageError(
                f"{out} is a view that this run reads, so it cannot also hold the result. "
                f"Give {option('out')} another folder."
            )
    part, stages = _part_of(options), _stages(options, given)
    references = {
        name: reference_to(base_of(data), out, [*getattr(data, "choices", []), ["curate"]])
        for name, data in given.items()
    }
    with lock_folder(out, shared=bool(part), notify=notify) as folder:
        refuse_dataset(folder)
        run = _CurationRun(folder, given, against, stages, options)
        with _runner(options, out) as runner, closing(run):
            pieces, lacking = run.score(runner, part)
            manifest = None if lacking else run.decide_and_save(runner, references)
        if not part:  # a run that was killed may have left its scratch in a bucket
            remove_tree(folder_at(folder.where(PARTIAL)))
    seconds = time.monotonic() - started
    return CurationSummary(out, manifest, pieces, runner.scored, lacking, seconds)


class _CurationRun:
    def __init__(
        self,
        folder: Folder,
        given: Mapping[str, Storage],
        against: Sequence[Storage],
        stages: Sequence[Stage],
        options: CurateOptions,
    ) -> None:
        self.folder, self.stages, self.warnings = folder, stages, list[str]()
        threshold = options.threshold if options.dedup == "near" else None
        self.rules = [rule for stage in stages for rule in stage.rules]
        self.rules += Deduplicating.rules_for(threshold) if options.dedup else []
        order = sorted(given, key=lambda name: (name == "train", name))  # held-out copies win
        self.splits = [CuratedSplit(name, given[name], folder, len(self.rules)) for name in order]
        self.against = [GivenData(data.split, data) for data in against]
        self.dedup = None
        if options.dedup == "exact":
            self._warn(_unlike_spellings(given["train"], against))
        if options.dedup:
            self.dedup = Deduplicating(threshold, self.against + _held_out(given), self.splits)

    def close(self) -> None:
        for split in self.splits:
            split.abandon()

    def score(self, runner: Runner, part: "Part | None") -> tuple[int, int]:
        """Score this run's share. Count all pieces, and those that other parts have left."""
        own = {(m.name, m.key): m for stage in self.stages for m in stage.measures(runner)}
        shared = self.dedup.search().measures if self.dedup else []
        needs = [
            (data, [*(own.values() if data in self.splits else ()), *shared])
            for data in (self.dedup.sources if self.dedup else self.splits)
            if own or shared
        ]
        self._warn({describe_losses(data.base) or "": None for data, _ in needs})
        for data, measures in needs:
            share = [data.pieces[n] for n in part.share(data.pieces)] if part else data.pieces
            runner.ensure(data.base, measures, share)
        lacking = (runner.count_lacking(d.base, its, d.pieces) for d, its in needs if part)
        return sum(len(data.pieces) for data, _ in needs), sum(lacking)

    def decide_and_save(self, runner: Runner, references: Mapping[str, ViewInfo]) -> Manifest:
        for split in self.splits:
            _judge(runner, self.stages, split)
        _require_documents(self.splits, self.rules)
        findings, sources = DedupFindings(), []
        if self.dedup:
            first_rule = sum(len(stage.rules) for stage in self.stages)
            findings, sources = self.dedup.run(runner, first_rule).findings, self.dedup.sources
            _require_documents(self.splits, self.rules)
        ledger = _ledger(self.splits, self.rules)
        self._warn([*findings.warnings, *_harsh_rules(ledger, self.rules)])
        saved = {split.name: split.save(references[split.name]) for split in self.splits[::-1]}
        info = CurationInfo(
            self.rules,
            {name: drops for name, (_, drops) in saved.items()},
            [_twin_source(own, own in self.against, self.folder.location) for own in sources],
            warnings=self.warnings,
            capped=findings.capped,
        )
        info = _with_benchmarks(info, self.stages, self.folder)
        written = {name: split for name, (split, _) in saved.items()}
        return commit_view(self.folder, self.splits[-1].data, written, ledger=ledger, curation=info)

    def _warn(self, texts: Iterable[str]) -> None:
        for text in filter(None, texts):
            warn(text, stacklevel=7)
            self.warnings.append(spell(text, shell=True))


def _is_view_at(data: Storage, out: str) -> bool:
    is_saved = data.location != base_of(data).location
    return is_saved and os.path.realpath(data.location) == os.path.realpath(out)


def _part_of(options: CurateOptions) -> "Part | None":
    if options.part is None:
        return None
    from tokenloom.building.parts import Part  # it imports all that a build needs

    return Part.parse(options.part)


def _runner(options: CurateOptions, out: str) -> Runner:
    """Other machines do not share this one's cache, but they all reach `out`."""
    is_shared = options.part is not None or options.executor == "ray"
    return Runner(
        options.workers,
        options.executor,
        options.ray_address,
        quiet=options.quiet,
        spare=out if is_shared else None,
        scratch_in=f"{out}/{PARTIAL}" if is_shared or "://" not in out else None,
    )


def _stages(options: CurateOptions, given: Mapping[str, Storage]) -> list[Stage]:
    stages: list[Stage] = []
    if limits := chosen_rules(options.filters, options.rules):
        stages.append(Filtering(limits))
    if options.where:
        stages.append(ConditionStage(list(options.where), list(given.values())))
    if options.decontaminate:
        stages.append(Decontaminating(options, given["train"]))
    return stages


def _held_out(given: Mapping[str, Storage]) -> list[GivenData]:
    """Return the splits that a view of training data leaves behind. Their copies still win."""
    base = base_of(given["train"])
    if not (isinstance(base, NativeStorage) and base.split == "train"):
        return []
    names = [name for name in base.manifest.splits if name not in given]
    return [GivenData(name, base.other_split(name)) for name in names]


def _unlike_spellings(data: Storage, against: Sequence[Storage]) -> Iterator[str]:
    """Warn of other data in which a page would not read the same, to the byte."""
    for other in {own.location: own for own in against}.values():
        if set(TextReader(other).losses) != set(TextReader(data).losses):
            yield (
                f"The tokenizers of {data.location} and {other.location} have not kept the same of "
                "their texts, so few copies between them are exact. Use "
                f"{option('dedup', 'near')}, which ignores case, spaces and punctuation."
            )


def _judge(runner: Runner, stages: Sequence[Stage], split: CuratedSplit) -> None:
    """Apply the stages to one piece at a time. A document goes for the first rule that it fails."""
    for piece in split.pieces if stages else ():
        kept, lots, first_rule = split.kept.between(piece.first, piece.stop), [], 0
        for stage in stages:
            for lot in stage.drops(runner, split.base, piece, kept):
                lot["rule"] += first_rule
                lots.append(lot)
            first_rule += len(stage.rules)
        if lots:  # as plain bytes, records are joined and moved several times faster
            drops = np.concatenate([lot.view(f"V{DROP.itemsize}") for lot in lots])
            order = np.argsort(drops.view(DROP)["stored"], kind="stable")
            split.drop(drops.take(order).view(DROP))


def _ledger(splits: Sequence[CuratedSplit], rules: Sequence[RuleInfo]) -> Ledger:
    counts = np.sum([split.counts for split in splits], axis=0).tolist()
    dropped = {rule.reason: number for rule, number in zip(rules, counts, strict=True) if number}
    read = sum(split.data.documents for split in splits)
    return Ledger(read, sum(split.left for split in splits), dropped)


def _require_documents(splits: Sequence[CuratedSplit], rules: Sequence[RuleInfo]) -> None:
    for split in (split for split in splits[::-1] if not split.left):
        which = f"the {split.name} split of " if len(splits) > 1 else ""
        larger = f", build with a larger {option('val_fraction')}"
        alone = (
            "" if split.name == "train" else f"{larger}, or curate a view of the train split alone"
        )
        raise Error(
            f"No documents are left of {which}{split.data.location}, so nothing was saved. "
            f"Dropped: {by_reason(_ledger([split], rules).dropped)}. Loosen those rules{alone}; "
            "the scores are kept."
        )


def _harsh_rules(ledger: Ledger, rules: Sequence[RuleInfo]) -> Iterator[str]:
    for rule in rules:
        if 2 * (number := ledger.dropped.get(rule.reason, 0)) > ledger.read:
            look = either("dropped()", "`tokenloom show DIR --dropped`")
            yield (
                f"The rule {quoted([rule.reason])} removed {number:,} of {ledger.read:,} documents "
                f"({number / ledger.read:.0%}). It keeps {rule.keeps}. Look at some with {look}."
            )


def _twin_source(source: GivenData, is_other: bool, out: str) -> TwinSource:
    if isinstance(source, CuratedSplit):
        return TwinSource(source.name)
    return TwinSource(source.name, reference_to(source.base, out, [], pin=False), is_other)


def _with_benchmarks(info: CurationInfo, stages: Sequence[Stage], folder: Folder) -> CurationInfo:
    for stage in (stage for stage in stages if isinstance(stage, Decontaminating)):
        name = checksum(items := stage.items())
        folder.write(shard_file(name, "items"), items, durable=True)
        info = structs.replace(info, items=name, benchmarks=stage.benchmarks())
    return info

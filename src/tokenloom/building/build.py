"""A whole build: find the files, plan units, run those that are not yet done, and commit."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from tokenloom.building.commit import commit
from tokenloom.building.downloads import resolve_source
from tokenloom.building.executors import local
from tokenloom.building.executors.choice import start_executor
from tokenloom.building.executors.pool import Pool
from tokenloom.building.executors.work import Executor
from tokenloom.building.in_memory import as_files
from tokenloom.building.keeping import FieldSurvey
from tokenloom.building.keys import later_settings
from tokenloom.building.options import BuildOptions, InputOptions, RunOptions
from tokenloom.building.outputs.select import select_output
from tokenloom.building.parts import Bundles, Part
from tokenloom.building.plan import Unit, numbered, plan
from tokenloom.building.receipts import bind_old_receipts, receipt_file, valid_receipt
from tokenloom.building.records import RecordSteps
from tokenloom.building.rejects import REJECTS
from tokenloom.building.summary import BuildSummary, Unused
from tokenloom.building.worker import Job, Outcome
from tokenloom.cleaning.cleaner import Cleaner, language_of
from tokenloom.cleaning.functions import UserFunction
from tokenloom.core.errors import Error, UsageError
from tokenloom.core.expressions import Expression
from tokenloom.core.progress import Progress, notify, reserve_standard_descriptors
from tokenloom.core.spelling import option
from tokenloom.io.cache import ChecksumCache
from tokenloom.io.inputs import Stamp, stat_file
from tokenloom.io.paths import local_path
from tokenloom.io.urls import is_url
from tokenloom.sources.discovery import Discovery, find_files
from tokenloom.sources.ranges import version_checksum
from tokenloom.sources.readers.cleaned import LISTING
from tokenloom.store.folder import Folder
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import MANIFEST
from tokenloom.tokenization.engines import native

_SAVE_CACHE_EVERY = 60.0


def run_build(options: RunOptions) -> BuildSummary:
    """Build tokens if given `BuildOptions`, and else cleaned text.

    Until the commit, readers of the folder see what was there before, or nothing.
    """
    with as_files(options) as with_files:
        return _build(with_files)


def _build(options: RunOptions) -> BuildSummary:
    started, out, tokenizes = (
        time.monotonic(),
        options.out_location,
        isinstance(options, BuildOptions),
    )
    reserve_standard_descriptors()
    part = None if options.part is None else Part.parse(options.part)
    scratch = (
        os.path.abspath(local_path(options.scratch, option("scratch"))) if options.scratch else None
    )
    cleaner = Cleaner(options.clean, language_of(options.language, options.include))
    steps = _record_steps(options)
    if part and not (cleaner.is_fingerprinted and (not steps.map or steps.map.fingerprint)):
        raise UsageError(
            "Parts cannot tell whether they run the same step, since it holds "
            "something that cannot be looked into. Make that inside the step."
        )
    if stat_file(f"{out}/{LISTING if tokenizes else MANIFEST}"):
        raise UsageError(
            f"{out} holds {'cleaned text' if tokenizes else 'a dataset'} and was left as it is. "
            f"Give {option('out')} another folder."
        )
    found = discover(options)
    steps = replace(steps, keep=steps.keep or tuple(found.kept))
    units = plan(found.files, options) if tokenizes else numbered(plan(found.files, options))
    share = part.share(units) if part else range(len(units))
    with ExitStack() as stack:
        own = [units[i] for i in share]
        executor = start_executor(options, stack, partial(_warm_up, options, own))
        output, reading = select_output(options, steps, found.files, sum(u.weight for u in own))
        steps = replace(steps, needs_text=reading.needs_text)
        if not reading.needs_text:
            units = plan(found.files, options, is_chat=True)
            share = part.share(units) if part else range(len(units))
        lock = lock_folder(out, shared=bool(part), scratch=scratch, notify=notify)
        folder, settings = stack.enter_context(lock).for_dataset(), later_settings(options)
        job = Job(folder, reading, cleaner, output, options.skip_bad, settings, steps)
        bundles = Bundles(job, units)
        outcomes = bundles.read(part)
        todo = {i: units[i] for i in share if i not in outcomes}
        made, tokens = run_units(job, todo, executor, quiet=options.quiet)
        if misfiled := _misfiled(folder, units, made):
            in_process = partial(local.run_locally, Pool(), 1)
            again, more = run_units(job, {i: units[i] for i in misfiled}, in_process, quiet=True)
            made, tokens = made | again, tokens + more
        outcomes |= made
        if part or (made and is_url(out)):  # in a bucket, a bundle saves a request for each receipt
            bundles.write(part or Part(0, 1), outcomes)
        if len(outcomes) < len(units) and bundles.may_be_complete():
            outcomes = bundles.read(verify=False) | outcomes
        committed, standing, unused = None, None, Unused()
        if len(outcomes) == len(units):
            committed, unused = commit(bundles, found, outcomes, prune=options.prune)
        else:
            standing = bundles.standing()
    has_rejects = committed and any(outcome.receipt.rejects for outcome in outcomes.values())
    return BuildSummary(
        out=out,
        committed=committed,
        standing=standing,
        seconds=time.monotonic() - started,
        input_bytes=sum(units[i].size for i in share),
        units=len(share),
        reused=sum(outcomes[i].reused for i in share),
        tokenized=tokens,
        rerouted=sum(outcome.rerouted for outcome in outcomes.values()),
        rejects=f"{out}/{REJECTS}" if has_rejects else None,
        unused=unused,
        pruned=options.prune,
    )


def discover(options: InputOptions) -> Discovery:
    """Find the source files, after downloading any source that is a name in the registry."""
    registry = options.registry
    registry = None if registry is None else str(local_path(registry, option("registry")))
    sources = [
        resolve_source(name, registry, quiet=options.quiet) for name in options.source_locations
    ]
    return find_files(sources, options, avoid=options.out_location)


def _record_steps(options: RunOptions) -> RecordSteps:
    return RecordSteps(
        text_field=options.text_field,
        map=None if options.map is None else UserFunction.of(options.map, option("map")),
        where=None if options.where is None else Expression(options.where),
        keep=tuple(options.keep),
        val_key=options.val_key if isinstance(options, BuildOptions) else None,
    )


def _warm_up(options: RunOptions, units: Sequence[Unit], pool: Pool) -> None:
    if not os.path.exists(f"{options.out_location}/receipts"):
        local.warm_up(pool, units, options.workers, _preparation(options))


def _preparation(options: RunOptions) -> Callable[[], None] | None:
    """Choose what workers can load while this process loads the tokenizer."""
    if isinstance(options, BuildOptions) and options.engine == "auto":
        return None if options.tokenizer == "bytes" else native.prepare
    return None


def run_units(
    job: Job, units: Mapping[int, Unit], executor: Executor, *, quiet: bool
) -> tuple[dict[int, Outcome], int]:
    """Return the units' outcomes once their files are safely on disk, and the tokens made."""
    cache, on_disk = ChecksumCache(job.folder.location), not is_url(job.folder.location)
    cached = ((i, _cached_outcome(job, unit, cache)) for i, unit in units.items() if on_disk)
    outcomes = {i: outcome for i, outcome in cached if outcome}
    todo = [i for i in units if i not in outcomes]
    written: list[tuple[str, Stamp, str]] = []
    saved_at, survey = time.monotonic(), FieldSurvey(job.records)

    def save_cache() -> None:
        for entry in written:  # the cache would have refused them while they were brand new
            cache.put(*entry)
        written.clear()
        cache.save()

    progress = Progress([units[i].size for i in todo], quiet=quiet)
    try:
        with progress, closing(executor(job, [units[i] for i in todo], progress)) as finished:
            for number, outcome in finished if todo else ():
                _compare_samples(job, outcome)
                outcomes[todo[number]] = outcome._replace(samples=())
                progress.finish(number, reused=outcome.reused)
                sources = zip(_cache_names(units[todo[number]]), outcome.checksums, strict=True)
                for (name, stamp), checksum in sources:
                    cache.put(name, stamp, checksum, hashed_at=outcome.started)
                for name, checksum in outcome.receipt.files() if on_disk else ():
                    job.folder.flush(name)  # this process is idle, so it waits and no worker does
                    written.append((name, job.folder.stamp(name) or (0, 0, 0), checksum))
                survey.add(units[todo[number]], outcome.receipt.traits or {})
                if time.monotonic() - saved_at > _SAVE_CACHE_EVERY:
                    save_cache()
                    saved_at = time.monotonic()
    finally:
        if units:
            save_cache()
    return outcomes, progress.tokens


def _misfiled(folder: Folder, units: Sequence[Unit], made: Mapping[int, Outcome]) -> list[int]:
    """List the units that were taken as done by another unit's receipt of format 1."""
    receipts = {i: (outcome.key, outcome.receipt) for i, outcome in made.items()}
    receipts |= {i: outcome.added_to for i, outcome in made.items() if outcome.added_to}
    wrong = bind_old_receipts(folder, units, receipts)
    folder.remove(receipt_file(made[i].key) for i in wrong if made[i].added_to)
    return wrong


def _compare_samples(job: Job, outcome: Outcome) -> None:
    try:
        job.output.compare(outcome.samples)
    except Error:
        keys = {outcome.key, outcome.receipt.tokens_key or outcome.key}
        job.folder.remove(map(receipt_file, keys))  # or a rerun would take the unit as done
        raise


def _cached_outcome(job: Job, unit: Unit, cache: ChecksumCache) -> Outcome | None:
    """Return the unit's outcome if sizes and times alone show that nothing has changed."""
    found = [
        version_checksum(*part) if is_url(part[0].path) else cache.get(*source)
        for part, source in zip(unit.parts(), _cache_names(unit), strict=True)
    ]
    if len(checksums := [checksum for checksum in found if checksum]) < len(found):
        return None

    def holds(name: str, checksum: str, _: int | None) -> bool:
        return cache.get(name, job.folder.stamp(name) or (-1, 0, 0)) == checksum

    key = job.key(unit, checksums)
    receipt = valid_receipt(job.folder, key, skip_bad=job.skip_bad, holds=holds)
    return Outcome(key, receipt, checksums, 0, reused=True) if receipt else None


def _cache_names(unit: Unit) -> list[tuple[str, Stamp]]:
    here = os.getcwd()
    return [(f"{os.path.join(here, f.path)}\0{unit.span}", f.stamp) for f in unit.files]

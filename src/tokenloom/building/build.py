"""A whole build: plan, run, commit."""

import os
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial

from tokenloom.building.commit import Joined, join, prune
from tokenloom.building.execute import Executor, execute
from tokenloom.building.executors import ray
from tokenloom.building.executors.local import run_locally, warm_up
from tokenloom.building.executors.pool import Pool
from tokenloom.building.job import Job
from tokenloom.building.outputs.base import Committed, Output
from tokenloom.building.parts import Bundles, Part
from tokenloom.building.plan import Unit, numbered, plan
from tokenloom.building.receipts import receipt_file
from tokenloom.building.rejects import REJECTS, list_rejects
from tokenloom.building.summary import BuildSummary
from tokenloom.building.worker import Outcome
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.core.errors import Error, UsageError, one_line, one_of
from tokenloom.core.wording import by_reason
from tokenloom.io.inputs import stat_file
from tokenloom.io.urls import is_url
from tokenloom.sources.discovery import Discovery, SourceFile, find_files
from tokenloom.sources.options import ReadOptions
from tokenloom.sources.readers.cleaned import LISTING
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import MANIFEST, Ledger

Choose = Callable[[Sequence[SourceFile], ReadOptions], tuple[Output, ReadOptions]]
"""From the files to what is made of them, and how they are read for that."""


@dataclass(frozen=True)
class Request:
    """What `build` and `clean` share."""

    sources: Sequence[str]
    out: str
    reading: ReadOptions
    cleaner: Cleaner
    skip_bad: bool
    workers: int | None
    prune: bool
    quiet: bool
    executor: str = "local"
    ray_address: str | None = None
    part: Part | None = None
    scratch: str | None = None

    def __post_init__(self) -> None:
        if one_of("--executor", self.executor, ("local", "ray")) == "ray":
            ray.load_ray(self.ray_address)
        elif self.ray_address:
            raise UsageError("--ray-address needs --executor ray.")
        if self.part and self.prune:
            raise UsageError("Other parts may be running. Pass --prune to a plain rerun instead.")
        if self.part and not self.cleaner.is_known:
            raise UsageError(
                "Parts cannot tell whether they run the same cleaning step, since it holds "
                "something that cannot be looked into. Make that inside the step."
            )


def run_build(request: Request, choose: Choose, *, text: bool = False) -> BuildSummary:
    """Until the last step, readers of the folder see what was there before, or nothing."""
    started, out, part = time.monotonic(), request.out, request.part
    if stat_file(f"{out}/{MANIFEST if text else LISTING}"):
        holds = "a dataset" if text else "cleaned text"
        raise UsageError(f"{out} holds {holds} and was left as it is. Give --out another folder.")
    found = find_files(request.sources, request.reading, avoid=out)
    units = plan(found.files, request.reading)
    units = numbered(units) if text else units
    share = part.share(units) if part else range(len(units))
    with ExitStack() as stack:
        executor = _executor(request, [units[i] for i in share], stack)
        output, reading = choose(found.files, request.reading)
        claimed = lock_folder(out, shared=bool(part), scratch=request.scratch, notify=_notify)
        job = Job(stack.enter_context(claimed), reading, request.cleaner, output, request.skip_bad)
        bundles = Bundles(job, units)
        outcomes, tokens = _gather(bundles, share, executor, request)
        committed, standing, unused = None, None, 0
        if len(outcomes) == len(units):
            ordered = [outcomes[i] for i in range(len(units))]
            committed, unused = _commit(bundles, found, ordered, request)
        else:
            standing = bundles.standing()
    rejects = committed and any(outcome.receipt.rejects for outcome in outcomes.values())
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
        rejects=f"{out}/{REJECTS}" if rejects else None,
        unused_bytes=unused,
        pruned=request.prune,
    )


def _notify(notice: str) -> None:
    print(one_line(notice), file=sys.stderr)


def _executor(request: Request, units: Sequence[Unit], stack: ExitStack) -> Executor:
    if request.executor == "ray":
        return partial(ray.run_on_ray, request.ray_address, request.workers)
    pool = stack.enter_context(Pool())
    if not os.path.exists(f"{request.out}/receipts"):
        warm_up(pool, units, request.workers)
    return partial(run_locally, pool, request.workers)


def _gather(
    bundles: Bundles, share: Sequence[int], executor: Executor, request: Request
) -> tuple[dict[int, Outcome], int]:
    """The outcomes of the share, and of all other units if those are ready too."""
    job, units, part = bundles.job, bundles.units, request.part
    outcomes = bundles.read(part)
    todo = {i: units[i] for i in share if i not in outcomes}
    made, tokens = execute(job, todo, executor, quiet=request.quiet)
    outcomes |= made
    if part or (made and is_url(request.out)):  # in a bucket it spares a request for each receipt
        bundles.write(part or Part(0, 1), outcomes)
    if len(outcomes) < len(units) and bundles.may_be_complete():
        outcomes = bundles.read() | outcomes
    return outcomes, tokens


def _commit(
    bundles: Bundles, found: Discovery, outcomes: Sequence[Outcome], request: Request
) -> tuple[Committed, int]:
    """Also returns the bytes that earlier builds left."""
    job, units = bundles.job, bundles.units
    folder, receipts = job.folder, [outcome.receipt for outcome in outcomes]
    joined, rejects = join(found, units, receipts), [receipt.rejects for receipt in receipts]
    if not joined.ledger.kept:
        raise _nothing_left(joined.ledger, skipped_bad=any(rejects))
    _warn_of_unused_marker(job.reading.split_on, joined)
    list_rejects(folder, zip(joined.units, rejects, strict=True))
    settings = {**asdict(job.reading), "clean": [step.label for step in job.cleaner.steps]}
    del settings["whole"]
    committed = job.output.commit(folder, joined, settings, job.cleaner.libraries)
    needed = {name for receipt in receipts for name, _ in receipt.files()}
    needed.update(committed.files, (receipt_file(outcome.key) for outcome in outcomes))
    needed.update(bundles.names())
    return committed, prune(folder, needed, remove=request.prune)


def _nothing_left(ledger: Ledger, *, skipped_bad: bool) -> Error:
    advice = ", or leave out --on-error skip to see the first fault" * skipped_bad
    return Error(
        f"No documents are left of the {ledger.read:,} that were read. Dropped: "
        f"{by_reason(ledger.dropped)}. Check the files and the options{advice}."
    )


def _warn_of_unused_marker(marker: str | None, joined: Joined) -> None:
    if marker and joined.ledger.read - joined.ledger.added == joined.files.read:
        warnings.warn(f"--split-on {marker!r} cut no file: each is one document.", stacklevel=2)

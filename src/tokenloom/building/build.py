"""A whole build: plan, run, commit."""

import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from tokenloom.building.commit import Joined, join, prune
from tokenloom.building.execute import execute
from tokenloom.building.job import Job
from tokenloom.building.local import warm_up
from tokenloom.building.output import Output
from tokenloom.building.plan import numbered, plan
from tokenloom.building.pool import Pool
from tokenloom.building.receipts import receipt_file
from tokenloom.building.rejects import REJECTS, list_rejects
from tokenloom.building.summary import Summary
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.core.errors import Error, UsageError, one_line
from tokenloom.core.wording import by_reason
from tokenloom.sources.cleaned import LISTING
from tokenloom.sources.finding import SourceFile, find_files
from tokenloom.sources.options import ReadOptions
from tokenloom.store.folder import claim
from tokenloom.store.manifest import MANIFEST, Ledger

Choose = Callable[[Sequence[SourceFile], ReadOptions], tuple[Output, ReadOptions]]
"""From the files to what is made of them, and how they are read for that."""


@dataclass(frozen=True)
class Request:
    """What `build` and `clean` share."""

    sources: Sequence[str]
    out: Path
    reading: ReadOptions
    cleaner: Cleaner
    skip_bad: bool
    workers: int | None
    prune: bool
    quiet: bool


def run_build(request: Request, choose: Choose, *, text: bool = False) -> Summary:
    """Until the last step, readers of the folder see what was there before, or nothing."""
    started, out = time.monotonic(), request.out
    if (out / (MANIFEST if text else LISTING)).exists():
        holds = "a dataset" if text else "cleaned text"
        raise UsageError(f"{out} holds {holds} and was left as it is. Give --out another folder.")
    found = find_files(request.sources, request.reading, avoid=str(out))
    units = plan(found.files, request.reading)
    units = numbered(units) if text else units
    with ExitStack() as stack:
        pool = stack.enter_context(Pool())
        if not (out / "receipts").exists():
            warm_up(pool, units, request.workers)
        output, reading = choose(found.files, request.reading)
        folder = stack.enter_context(
            claim(out, notify=lambda notice: print(one_line(notice), file=sys.stderr))
        )
        job = Job(folder, reading, request.cleaner, output, request.skip_bad)
        outcomes, tokens = execute(job, units, pool, workers=request.workers, quiet=request.quiet)
        receipts = [outcome.receipt for outcome in outcomes]
        joined = join(found, units, receipts)
        rejects = [receipt.rejects for receipt in receipts]
        if not joined.ledger.kept:
            raise _nothing_left(joined.ledger, skipped_bad=any(rejects))
        _warn_of_unused_marker(request.reading.split_on, joined)
        list_rejects(folder, zip(joined.units, rejects, strict=True))
        settings = {**asdict(reading), "clean": [step.label for step in request.cleaner.steps]}
        del settings["whole"]
        committed = output.commit(folder, joined, settings, request.cleaner.libraries)
        needed = {name for receipt in receipts for name, _ in receipt.files()}
        needed.update(committed.files, (receipt_file(outcome.key) for outcome in outcomes))
        unused = prune(folder, needed, remove=request.prune)
    return Summary(
        out=str(out),
        committed=committed,
        seconds=time.monotonic() - started,
        input_bytes=sum(file.size for file in found.files),
        units=len(units),
        reused=sum(outcome.reused for outcome in outcomes),
        tokenized=tokens,
        rerouted=sum(outcome.rerouted for outcome in outcomes),
        rejects=str(out / REJECTS) if any(rejects) else None,
        unused_bytes=unused,
        pruned=request.prune,
    )


def _nothing_left(ledger: Ledger, *, skipped_bad: bool) -> Error:
    advice = ", or leave out --on-error skip to see the first fault" * skipped_bad
    return Error(
        f"No documents are left of the {ledger.read:,} that were read. Dropped: "
        f"{by_reason(ledger.dropped)}. Check the files and the options{advice}."
    )


def _warn_of_unused_marker(marker: str | None, joined: Joined) -> None:
    if marker and joined.ledger.read - joined.ledger.added == joined.files.read:
        warnings.warn(f"--split-on {marker!r} cut no file: each is one document.", stacklevel=2)

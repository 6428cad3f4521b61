"""A whole build: plan, run, commit."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import msgspec

from tokenloom.building.commit import join
from tokenloom.building.execute import execute
from tokenloom.building.job import Job
from tokenloom.building.local import warm_up
from tokenloom.building.plan import plan
from tokenloom.building.pool import Pool
from tokenloom.building.rejects import REJECTS, list_rejects
from tokenloom.building.summary import Summary
from tokenloom.building.tokenizing import Tokenizing, describe
from tokenloom.core.errors import Error, one_line
from tokenloom.core.wording import by_reason
from tokenloom.sources.finding import find_files
from tokenloom.sources.options import ReadOptions
from tokenloom.store.folder import claim
from tokenloom.store.manifest import MANIFEST, Manifest


def run_build(
    sources: Sequence[str],
    out: Path,
    reading: ReadOptions,
    make_output: Callable[[], Tokenizing],
    *,
    skip_bad: bool,
    workers: int | None,
    quiet: bool,
) -> Summary:
    """Until the last step, readers of `out` see the dataset that was there before, or none."""
    started = time.monotonic()
    found = find_files(sources, reading, avoid=str(out))
    units = plan(found.files, reading)
    with ExitStack() as stack:
        pool = stack.enter_context(Pool())
        if not (out / MANIFEST).exists():
            warm_up(pool, units, workers)
        output = make_output()
        folder = stack.enter_context(
            claim(out, notify=lambda notice: print(one_line(notice), file=sys.stderr))
        )
        job = Job(folder, reading, output, skip_bad)
        outcomes, tokens = execute(job, units, pool, workers=workers, quiet=quiet)
        receipts = [outcome.receipt for outcome in outcomes]
        joined = join(found, units, receipts)
        rejects = [receipt.rejects for receipt in receipts]
        if not joined.ledger.kept:
            raise Error(
                f"No documents are left of the {joined.ledger.read:,} that were read. Dropped: "
                f"{by_reason(joined.ledger.dropped)}. Check the files and the options"
                + (
                    ", or leave out --on-error skip to see the first fault."
                    if any(rejects)
                    else "."
                )
            )
        manifest = Manifest(
            dtype=output.tokenizer.dtype,
            tokenizer=describe(output.tokenizer),
            settings={**asdict(reading), **output.settings},
            libraries=output.libraries,
            ledger=joined.ledger,
            files=joined.files,
            splits=joined.splits,
            units=msgspec.Raw(msgspec.json.encode(joined.units)),
        )
        list_rejects(folder, zip(joined.units, rejects, strict=True))
        folder.commit(manifest, output.tokenizer.definition)
    return Summary(
        out=str(out),
        manifest=manifest,
        seconds=time.monotonic() - started,
        input_bytes=sum(file.size for file in found.files),
        units=len(units),
        reused=sum(outcome.reused for outcome in outcomes),
        tokenized=tokens,
        engine=output.engine,
        rerouted=sum(outcome.rerouted for outcome in outcomes),
        rejects=str(out / REJECTS) if any(rejects) else None,
    )

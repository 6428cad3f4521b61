"""Getting every unit's receipt: from an earlier build where that is sure, else by running it."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from tokenloom.building.job import Job
from tokenloom.building.local import run_locally
from tokenloom.building.plan import Unit
from tokenloom.building.pool import Pool
from tokenloom.building.progress import Progress
from tokenloom.building.receipts import sound_receipt
from tokenloom.building.run import Outcome
from tokenloom.core.errors import naming
from tokenloom.core.files import flush_to_disk
from tokenloom.core.inputs import Stamp, stamp_of
from tokenloom.store.cache import ChecksumCache

_SAVE_EVERY = 60.0


def execute(
    job: Job, units: Sequence[Unit], pool: Pool, *, workers: int | None, quiet: bool
) -> tuple[list[Outcome], int]:
    """The outcomes in the units' order, with their files safely on disk, and the tokens made."""
    cache = ChecksumCache(job.folder.path)
    outcomes = {i: known for i, unit in enumerate(units) if (known := _recall(job, unit, cache))}
    todo = [i for i in range(len(units)) if i not in outcomes]
    written: list[tuple[str, Stamp, str]] = []
    saved = time.monotonic()

    def save() -> None:
        for entry in written:  # only now, when their stamps have had time to settle
            cache.put(*entry)
        written.clear()
        cache.save()

    try:
        with (
            Progress([units[i].size for i in todo], quiet=quiet) as progress,
            pool,  # it ends here, so that no worker outlives the claim on the folder
        ):
            finished = run_locally(job, [units[i] for i in todo], pool, workers, progress)
            for number, outcome in finished:
                outcomes[todo[number]] = outcome
                progress.finish(number, reused=outcome.reused)
                parts = zip(_sources(units[todo[number]]), outcome.checksums, strict=True)
                for (name, stamp), checksum in parts:
                    cache.put(name, stamp, checksum, hashed_at=outcome.started)
                for name, checksum in outcome.receipt.files():
                    written.append((name, _flushed(job.folder.path / name), checksum))
                if time.monotonic() - saved > _SAVE_EVERY:
                    save()
                    saved = time.monotonic()
    finally:
        save()
    return [outcomes[i] for i in range(len(units))], progress.tokens


def _recall(job: Job, unit: Unit, cache: ChecksumCache) -> Outcome | None:
    """The unit's outcome, if file stamps alone show that nothing has changed."""
    checksums = [found for name, stamp in _sources(unit) if (found := cache.get(name, stamp))]
    if len(checksums) < len(unit.files):
        return None

    def checksum_of(path: str) -> str | None:
        return cache.get(os.path.relpath(path, job.folder.path), stamp_of(os.stat(path)))

    key = job.key(unit, checksums)
    receipt = sound_receipt(job.folder, key, skip_bad=job.skip_bad, checksum_of=checksum_of)
    return Outcome(key, receipt, checksums, 0, reused=True) if receipt else None


def _sources(unit: Unit) -> list[tuple[str, Stamp]]:
    here = os.getcwd()
    return [(f"{os.path.join(here, f.path)}\0{unit.span}", f.stamp) for f in unit.files]


def _flushed(path: Path) -> Stamp:
    """Workers leave flushing to this process, which has nothing else to do."""
    flush_to_disk(path)
    with naming(path, "read"):
        return stamp_of(path.stat())

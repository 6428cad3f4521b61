"""Getting units' receipts: from an earlier build where that is sure, else by running them."""

import os
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing

from tokenloom.building.job import Job
from tokenloom.building.plan import Unit
from tokenloom.building.receipts import sound_receipt
from tokenloom.building.worker import Outcome
from tokenloom.core.progress import Progress
from tokenloom.io.cache import ChecksumCache
from tokenloom.io.inputs import Stamp
from tokenloom.io.urls import is_url
from tokenloom.sources.ranges import version_checksum
from tokenloom.store.folder import Bucket

Executor = Callable[[Job, Sequence[Unit], Progress], Generator[tuple[int, Outcome], None, None]]
"""Runs units, and yields each one's index and outcome."""

_SAVE_EVERY = 60.0


def execute(
    job: Job, units: Mapping[int, Unit], executor: Executor, *, quiet: bool
) -> tuple[dict[int, Outcome], int]:
    """The outcomes by the units' numbers, with their files safely on disk, and the tokens made."""
    cache, on_disk = ChecksumCache(job.folder.location), not isinstance(job.folder, Bucket)
    recalled = ((i, on_disk and _recall(job, unit, cache)) for i, unit in units.items())
    outcomes = {i: known for i, known in recalled if known}
    todo = [i for i in units if i not in outcomes]
    written: list[tuple[str, Stamp, str]] = []
    saved = time.monotonic()

    def save() -> None:
        for entry in written:  # only now, when their stamps have had time to settle
            cache.put(*entry)
        written.clear()
        cache.save()

    progress = Progress([units[i].size for i in todo], quiet=quiet)
    try:
        with progress, closing(executor(job, [units[i] for i in todo], progress)) as finished:
            for number, outcome in finished if todo else ():
                outcomes[todo[number]] = outcome
                progress.finish(number, reused=outcome.reused)
                parts = zip(_sources(units[todo[number]]), outcome.checksums, strict=True)
                for (name, stamp), checksum in parts:
                    cache.put(name, stamp, checksum, hashed_at=outcome.started)
                for name, checksum in outcome.receipt.files() if on_disk else ():
                    job.folder.flush(name)  # left to this process, which has nothing else to do
                    written.append((name, job.folder.stamp(name) or (0, 0, 0), checksum))
                if time.monotonic() - saved > _SAVE_EVERY:
                    save()
                    saved = time.monotonic()
    finally:
        if units:
            save()
    return outcomes, progress.tokens


def _recall(job: Job, unit: Unit, cache: ChecksumCache) -> Outcome | None:
    """The unit's outcome, if file stamps alone show that nothing has changed."""
    found = [
        version_checksum(*part) if is_url(part[0].path) else cache.get(*source)
        for part, source in zip(unit.parts(), _sources(unit), strict=True)
    ]
    if len(checksums := [checksum for checksum in found if checksum]) < len(found):
        return None

    def holds(name: str, checksum: str, _: int | None) -> bool:
        return cache.get(name, job.folder.stamp(name) or (-1, 0, 0)) == checksum

    key = job.key(unit, checksums)
    receipt = sound_receipt(job.folder, key, skip_bad=job.skip_bad, holds=holds)
    return Outcome(key, receipt, checksums, 0, reused=True) if receipt else None


def _sources(unit: Unit) -> list[tuple[str, Stamp]]:
    here = os.getcwd()
    return [(f"{os.path.join(here, f.path)}\0{unit.span}", f.stamp) for f in unit.files]

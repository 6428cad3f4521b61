"""Run: stream one unit through read and process, write its shards, then its receipt.

This is the one task body for every executor. Running it twice, or killing it, does no harm.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import repeat
from typing import NamedTuple

from tokenloom.building.executors.pool import Pool
from tokenloom.building.job import Job
from tokenloom.building.outputs.base import Processed
from tokenloom.building.plan import Unit
from tokenloom.building.receipts import Receipt, sound_receipt, write_receipt
from tokenloom.building.rejects import RejectsWriter, stop_at
from tokenloom.core.errors import Error
from tokenloom.core.records import Block
from tokenloom.core.threads import thread_map
from tokenloom.io.inputs import map_files, stat_file
from tokenloom.io.urls import is_url
from tokenloom.sources.options import BLOCK
from tokenloom.sources.ranges import content_checksum
from tokenloom.sources.reading import Reader
from tokenloom.store.manifest import Ledger

Report = Callable[[int, int], None]
"""Takes the bytes read and the tokens made since its last call."""
_REPORT_EVERY = 0.25
_EXAMPLES = 8


class Outcome(NamedTuple):
    key: str
    receipt: Receipt
    checksums: list[str]
    """Of the unit's files, as they were at `started`."""
    started: int
    reused: bool
    rerouted: int = 0


def run_unit(job: Job, report: Report, unit: Unit, cores: int | Pool = 1) -> Outcome:
    """With several `cores`, or a started pool, this process only reads and writes."""
    started = time.time_ns()
    checksums = [content_checksum(*part) for part in unit.parts()]
    key = job.key(unit, checksums)
    receipt = sound_receipt(job.folder, key, skip_bad=job.skip_bad, holds=job.folder.holds)
    if receipt:
        return Outcome(key, receipt, checksums, started, reused=True)
    receipt, rerouted = _make(job, report, unit, cores)
    _refuse_changed(unit)
    receipt.versions = job.folder.versions(name for name, _ in receipt.files())
    write_receipt(job.folder, key, receipt)
    return Outcome(key, receipt, checksums, started, reused=False, rerouted=rerouted)


def _make(job: Job, report: Report, unit: Unit, cores: int | Pool) -> tuple[Receipt, int]:
    reader = Reader(job.reading)
    receipt = Receipt({}, Ledger(), 0)
    blocks = _blocks(reader, unit, receipt)
    rerouted = reported = tokens = 0
    due = time.monotonic() + _REPORT_EVERY
    with ExitStack() as stack:
        writers = {split: job.output.writer(job.folder, unit) for split in job.output.splits}
        rejects = RejectsWriter(job.folder)
        stack.callback(rejects.abandon)
        for writer in writers.values():
            stack.callback(writer.abandon)
        if isinstance(cores, int) and cores > 1:
            cores = stack.enter_context(Pool()).start(job, cores)
        if isinstance(cores, Pool):
            results = cores.map(_process, blocks, about=str(unit))
        else:
            results = map(job.process, blocks)
        for done in results:
            bad = sorted(done.rest.bad, key=lambda bad: (bad.place.slot, bad.record))
            if bad and not job.skip_bad:
                _refuse_changed(unit)
                raise stop_at(bad[0], unit)
            rejects.add(bad)
            for split, part in done.parts.items():
                writers[split].add(*part)
            dropped = done.rest.dropped + Counter(record.reason for record in bad)
            added = done.rest.added
            receipt.ledger.add(Ledger(added, done.kept, dropped, added, done.incomplete))
            rerouted += done.rerouted
            tokens += done.tokens
            if time.monotonic() > due:
                report(reader.bytes - reported, tokens)
                reported, tokens, due = reader.bytes, 0, time.monotonic() + _REPORT_EVERY
        report(reader.bytes - reported, tokens)
        if receipt.ledger.read != receipt.ledger.kept + sum(receipt.ledger.dropped.values()):
            raise RuntimeError(f"{unit}: documents went uncounted: {receipt.ledger}")
        receipt.splits = {split: writer.finish() for split, writer in writers.items()}
        receipt.records = reader.records if unit.span else 0
        receipt.rejects = rejects.finish()
        return receipt, rerouted


def _process(job: Job, _: Report, block: Block) -> Processed:
    return job.process(block)


def _blocks(reader: Reader, unit: Unit, receipt: Receipt) -> Iterator[Block]:
    """The unit's documents in blocks of a worthwhile size. It notes what is read and skipped."""
    gathered, size = Block(), 0
    fetched: Iterable[bytes | None] = repeat(None)
    if len(unit.files) > 1 and is_url(unit.files[0].path):  # small, so latency is all their cost
        fetched = thread_map(lambda file: file.input.read(0, file.size), unit.files, 16)
    for slot, ((file, start, stop), data) in enumerate(zip(unit.parts(), fetched, strict=False)):
        for block in reader.read(file, slot, start, stop, data):
            receipt.ledger.read += len(block.texts) + len(block.bad) + block.dropped.total()
            for place, reason in block.skipped:
                receipt.skipped[reason] = receipt.skipped.get(reason, 0) + 1
                if len(receipt.examples) < _EXAMPLES:
                    receipt.examples.append((slot, str(place.member)))
            gathered.extend(block)
            size += sum(map(len, block.texts)) + 32 * len(block.texts)
            if size >= BLOCK // 2 or block.bad:
                yield gathered
                gathered, size = Block(), 0
    yield gathered


def _refuse_changed(unit: Unit) -> None:
    """Else the shards could be filed under the checksum of other text."""
    for file, now in zip(
        unit.files, map_files(lambda file: stat_file(file.path), unit.files), strict=True
    ):
        if now is None or now.stamp != file.stamp:
            raise Error(
                f"{file.path}: changed during the build. Run it again once the file is "
                "complete; finished work is kept."
            )

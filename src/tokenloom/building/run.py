"""Run: stream one unit through read and process, write its shards, then its receipt.

This is the one task body for every executor. Running it twice, or killing it, does no harm.
"""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from tokenloom.building.job import Job
from tokenloom.building.plan import Unit
from tokenloom.building.pool import Pool
from tokenloom.building.receipts import Receipt, sound_receipt, write_receipt
from tokenloom.building.rejects import RejectsWriter, stop_at
from tokenloom.building.tokenizing import Processed
from tokenloom.core.documents import Block
from tokenloom.core.errors import Error, naming
from tokenloom.core.hashing import file_checksum
from tokenloom.sources.options import BLOCK
from tokenloom.sources.reading import Reader
from tokenloom.store.cache import stamp_of
from tokenloom.store.manifest import Ledger

Report = Callable[[int, int], None]
"""Takes the bytes read and the tokens made since its last call."""
_REPORT_EVERY = 0.25


class Outcome(NamedTuple):
    key: str
    receipt: Receipt
    checksums: list[str]
    """Of the unit's files, as they were at `started`."""
    started: int
    reused: bool
    rerouted: int = 0


def run_unit(job: Job, report: Report, unit: Unit, cores: int = 1) -> Outcome:
    """With several `cores`, this process reads and writes, and as many others do the rest."""
    started = time.time_ns()
    checksums = []
    for file, start, stop in unit.parts():
        with naming(file.path, "read"):
            checksums.append(file_checksum(file.path, start, stop))
    key = job.key(unit, checksums)
    receipt = sound_receipt(job.folder, key, skip_bad=job.skip_bad, checksum_of=file_checksum)
    if receipt:
        return Outcome(key, receipt, checksums, started, reused=True)
    receipt, rerouted = _make(job, report, unit, cores)
    _refuse_changed(unit)
    write_receipt(job.folder, key, receipt)
    return Outcome(key, receipt, checksums, started, reused=False, rerouted=rerouted)


def _make(job: Job, report: Report, unit: Unit, cores: int) -> tuple[Receipt, int]:
    reader = Reader(job.reading)
    blocks = _blocks(reader, unit)
    writers = {split: job.output.writer(job.folder) for split in job.output.splits}
    rejects = RejectsWriter(job.folder)
    dropped: Counter[str] = Counter()
    kept = rerouted = reported = tokens = 0
    due = time.monotonic() + _REPORT_EVERY
    with ExitStack() as stack:
        stack.callback(rejects.abandon)
        for writer in writers.values():
            stack.callback(writer.abandon)
        if cores > 1:
            pool = stack.enter_context(Pool()).start(job, cores)
            results = pool.map(_process, blocks, about=str(unit))
        else:
            results = map(job.output.process, blocks)
        for done in results:
            if done.bad and not job.skip_bad:
                _refuse_changed(unit)
                raise stop_at(done.bad[0], unit)
            rejects.add(done.bad)
            for split, part in done.parts.items():
                writers[split].add(*part)
            kept += done.kept
            rerouted += done.rerouted
            dropped += done.dropped + Counter(bad.reason for bad in done.bad)
            tokens += done.tokens
            if time.monotonic() > due:
                report(reader.bytes - reported, tokens)
                reported, tokens, due = reader.bytes, 0, time.monotonic() + _REPORT_EVERY
        report(reader.bytes - reported, tokens)
        splits = {split: writer.finish() for split, writer in writers.items()}
        ledger = Ledger(kept + dropped.total(), kept, dict(sorted(dropped.items())))
        records = reader.records if unit.span else 0
        return Receipt(splits, ledger, records, rejects.finish()), rerouted


def _process(job: Job, _: Report, block: Block) -> Processed:
    return job.output.process(block)


def _blocks(reader: Reader, unit: Unit) -> Iterator[Block]:
    """The unit's documents, with small files gathered into blocks of a worthwhile size."""
    gathered, size = Block(), 0
    for slot, (file, start, stop) in enumerate(unit.parts()):
        for block in reader.read(file, slot, start, stop):
            gathered.extend(block)
            size += sum(map(len, block.texts)) + 32 * len(block.texts)
            if size >= BLOCK // 2 or block.bad:
                yield gathered
                gathered, size = Block(), 0
    yield gathered


def _refuse_changed(unit: Unit) -> None:
    """Else the shards could be filed under the checksum of other text."""
    for file in unit.files:
        with naming(file.path, "read"):
            if stamp_of(os.stat(file.path)) != file.stamp:
                raise Error(
                    f"{file.path}: changed during the build. Run it again once the file is "
                    "complete; finished work is kept."
                )

"""What a worker does with a unit: read it, process it, write its shards, and then its receipt.

Every executor runs `run_unit`. Running it twice, or killing it, does no harm.
"""

import marshal
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any, NamedTuple

from msgspec import UNSET

from tokenloom.building.checkpoints import Checkpoints, remove_checkpoint
from tokenloom.building.executors.pool import Pool
from tokenloom.building.executors.work import Report
from tokenloom.building.keeping import add_attributes, without_attributes
from tokenloom.building.keys import RECIPE, read_settings
from tokenloom.building.outputs.base import Output, Processed
from tokenloom.building.plan import Unit
from tokenloom.building.receipts import Receipt, valid_receipt, write_receipt
from tokenloom.building.records import RecordSteps
from tokenloom.building.rejects import RejectsWriter, error_for
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.cleaning.steps import library_version
from tokenloom.core.errors import Error
from tokenloom.core.garbage import collecting_seldom
from tokenloom.core.hashing import digest
from tokenloom.core.records import Block, Traits, add_traits
from tokenloom.core.threads import thread_map
from tokenloom.io.inputs import absolute, map_files, stat_file
from tokenloom.io.urls import CredentialCarrier, is_url
from tokenloom.sources.formats import FORMATS
from tokenloom.sources.options import BLOCK, LARGE, ReadOptions
from tokenloom.sources.ranges import content_checksum
from tokenloom.sources.reading import Reader
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import Ledger
from tokenloom.store.writer import ShardWriter
from tokenloom.tokenization.samples import Sample

_MAP_SPEED = 2e6
_REPORT_EVERY = 0.25
_SKIPPED_EXAMPLES = 8
_MOST_GATHERED = 4 << 20
"""The most bytes that are joined into one block."""
_MOST_IN_FLIGHT = 128 << 20
"""The most bytes of blocks that wait for a pool or for the writer."""


@dataclass(frozen=True)
class Job:
    """Everything that a worker needs to build a unit."""

    folder: Folder
    reading: ReadOptions
    cleaner: Cleaner
    output: Output
    skip_bad: bool
    later_settings: dict[str, Any]
    records: RecordSteps = field(default_factory=RecordSteps)
    credentials: CredentialCarrier = field(default_factory=CredentialCarrier)

    def key(self, unit: Unit, checksums: Sequence[str]) -> str:
        """Hash all that decides the unit's output. File names and workers play no part."""
        key = self.tokens_key(unit, checksums)
        return digest(key, self.records.keep) if self.records.keep else key

    def tokens_key(self, unit: Unit, checksums: Sequence[str]) -> str:
        """Return the key that the unit has without `keep`, which changes no token."""
        formats, settings = [file.format for file in unit.files], read_settings(self.reading)
        used = {name: settings[name] for kind in set(formats) for name in FORMATS[kind].options}
        midway = bool(unit.span and unit.span[0])
        return digest(RECIPE, checksums, formats, midway, used, *self._processing(unit))

    def identity(self, unit: Unit) -> list[object]:
        """List all that decides the output, apart from the sources."""
        return [RECIPE, read_settings(self.reading), *self._processing(unit), *self.records.keep]

    def _processing(self, unit: Unit) -> list[object]:
        parts = [self.cleaner.identity, self.output.identity(unit)]
        later = self.later_settings | (
            {"map": self.records.map.identity} if self.records.map else {}
        )
        later |= {"split": "val"} if unit.is_val else {}
        return [*parts, later] if later else parts

    def process(self, block: Block) -> Processed:
        return self.output.process(self.records.apply(block), self.cleaner)

    def run(self, report: Report, task: Unit, cores: "int | Pool" = 1) -> "Outcome":
        return run_unit(self, report, task, cores)

    def for_cluster(self) -> "Job":
        return replace(self, folder=replace(self.folder, location=absolute(self.folder.location)))

    def versions(self) -> dict[str, str]:
        """Return this process's versions of the libraries that affect the output."""
        cleaning = {n: library_version(n, self.cleaner.language) for n in self.cleaner.libraries}
        return {"recipe": str(RECIPE), **cleaning, **self.output.libraries}

    @property
    def speed(self) -> float:
        speeds = [self.output.speed, *(step.speed for step in self.cleaner.steps)]
        return 1 / sum(
            1 / speed for speed in [*speeds, *([_MAP_SPEED] if self.records.map else [])]
        )


class Outcome(NamedTuple):
    key: str
    receipt: Receipt
    checksums: list[str]
    """The checksums of the unit's source files, as they were at `started`."""
    started: int
    reused: bool
    rerouted: int = 0
    samples: Sequence[Sample] = ()
    """Those that are still to be compared."""
    added_to: tuple[str, Receipt] | None = None
    """If only kept fields were read: the key and the receipt of the tokens."""


def run_unit(job: Job, report: Report, unit: Unit, cores: int | Pool = 1) -> Outcome:
    """Build a unit, unless its receipt shows that it is done.

    With several `cores`, or a started pool, this process only reads and writes.
    """
    started = time.time_ns()
    checksums = [content_checksum(*part) for part in unit.parts()]
    key = job.key(unit, checksums)
    if receipt := _valid_receipt(job, key):
        remove_checkpoint(job.folder, key)  # a crash may have come just after the receipt
        return Outcome(key, receipt, checksums, started, reused=True)
    tokens_key = job.tokens_key(unit, checksums)
    is_layered = tokens_key != key and job.output.stores_tokens
    built = _valid_receipt(job, tokens_key) if is_layered else None
    if built and (receipt := _add_kept_fields(job, report, unit, built)):
        receipt.tokens_key = tokens_key
        _save(job, unit, key, receipt)
        return Outcome(key, receipt, checksums, started, True, added_to=(tokens_key, built))
    with _explain_lack_of_memory(unit), collecting_seldom(), ExitStack() as stack:
        run = _UnitRun(job, unit, key, report, stack)
        if not run.resume():
            stack.close()
            run = _UnitRun(job, unit, key, report, stack)
        if isinstance(cores, int) and cores > 1:
            cores = stack.enter_context(Pool()).start(job, cores)
        if isinstance(cores, Pool):
            _run_in_pool(run, job, cores, about=str(unit))
        else:
            for block, _ in run.blocks:
                run.write(job.process(block))
                del block  # or a large record would stay alive while the next is read
        receipt = run.finish()
    # A record can be bad only for a kept field's sake, and would then be no bad one without it.
    if is_layered and not receipt.rejects:
        _save(job, unit, tokens_key, without_attributes(receipt))
        receipt.tokens_key = tokens_key
    _save(job, unit, key, receipt)
    return Outcome(key, receipt, checksums, started, False, run.rerouted, run.samples)


def _valid_receipt(job: Job, key: str) -> Receipt | None:
    return valid_receipt(job.folder, key, skip_bad=job.skip_bad, holds=job.folder.holds)


def _save(job: Job, unit: Unit, key: str, receipt: Receipt) -> None:
    _refuse_changed_sources(unit)
    receipt.versions = job.folder.versions(name for name, _ in receipt.files())
    write_receipt(job.folder, key, receipt)
    remove_checkpoint(job.folder, key)


def _add_kept_fields(job: Job, report: Report, unit: Unit, built: Receipt) -> Receipt | None:
    """Read a unit whose tokens are built again, for its kept fields alone."""
    reader = Reader(job.reading)

    def blocks() -> Iterator[Block]:
        reported = 0
        for block in _read_files(reader, unit):
            report(reader.bytes - reported, 0)
            reported = reader.bytes
            yield job.records.apply(block)

    with _explain_lack_of_memory(unit):
        return add_attributes(job.folder, built, blocks(), job.records.keep)


def _read_files(reader: Reader, unit: Unit) -> Iterator[Block]:
    fetched: Iterable[bytes | None] = repeat(None)
    if len(unit.files) > 1 and is_url(unit.files[0].path):  # small files cost only latency
        fetched = thread_map(lambda file: file.input.read(0, file.size), unit.files, 16)
    for slot, (part, data) in enumerate(zip(unit.parts(), fetched, strict=False)):
        yield from reader.read(part[0], slot, part[1], part[2], data)


@contextmanager
def _explain_lack_of_memory(unit: Unit) -> Iterator[None]:
    """Stop with a message. No record is called bad, as the output must not depend on memory."""
    try:
        yield
    except MemoryError:
        raise Error(
            f"{unit}: ran out of memory. Cut up its largest documents, use fewer workers, or allow "
            "more memory; finished work is kept."
        ) from None


def _run_in_pool(run: "_UnitRun", job: Job, pool: Pool, about: str) -> None:
    """Process the blocks in the pool and write them in order, reading only a few ahead.

    A large block is processed here, since sending it and its tokens would copy each twice.
    """
    pending: deque[tuple[Future[Processed], int]] = deque()

    def write_until(blocks: int) -> None:
        while pending and (
            len(pending) > blocks
            or pending[0][0].done()
            or sum(size for _, size in pending) > _MOST_IN_FLIGHT
        ):
            run.write(pending.popleft()[0].result())

    for block, size in run.blocks:
        if size > LARGE:
            write_until(0)
            run.write(job.process(block))
        else:
            pending.append((pool.submit(_process_in_pool, block, about=about), size))
            write_until(3 * pool.size)
        del block
    write_until(0)


def _process_in_pool(job: Job, _: Report, block: Block) -> Processed:
    with collecting_seldom():
        return job.process(block)


class _UnitRun:
    """The reading and writing of one unit, and its receipt so far."""

    def __init__(self, job: Job, unit: Unit, key: str, report: Report, stack: ExitStack) -> None:
        self._job, self._unit, self._report = job, unit, report
        self._reader, self._receipt = Reader(job.reading), Receipt({}, Ledger(), 0)
        splits = ("val",) if unit.is_val else job.output.splits
        self._writers = {s: job.output.writer(job.folder, unit, job.records.keep) for s in splits}
        self._traits: Traits = {}
        self._rejects = RejectsWriter(job.folder)
        stack.callback(self._rejects.abandon)
        for writer in self._writers.values():
            stack.callback(writer.abandon)
        self.rerouted = self._reported_bytes = self._new_tokens = 0
        self.samples: list[Sample] = []
        self._reported_at = time.monotonic()
        shards = {split: w for split, w in self._writers.items() if isinstance(w, ShardWriter)}
        self._checkpoints = Checkpoints(job.folder, key, shards, self._rejects)
        self._records_read = 0
        self._block_ends: deque[int] = deque()
        """For each block that is read but not yet written: the records read up to its end."""
        self.blocks = self._read_blocks()

    def resume(self) -> bool:
        """Restore the unit's checkpoint, if it has one, and pass over the records that it covers.

        Return False if no block ends where the checkpoint does, as when another release saved it.
        This run is then of no use.
        """
        if not (checkpoint := self._checkpoints.restore(skip_bad=self._job.skip_bad)):
            return True
        self._receipt.ledger, self._traits = checkpoint.ledger, checkpoint.traits
        while self._records_read < checkpoint.position and next(self.blocks, None) is not None:
            self._report_progress_if_due()
        self._block_ends.clear()
        return self._records_read == checkpoint.position

    def _read_blocks(self) -> Iterator[tuple[Block, int]]:
        """Yield the unit's records in blocks of a worthwhile size, each with its bytes."""
        gathered: list[Block] = []
        work = size = 0
        record_work = 32 + 1024 * bool(self._job.reading.fields or self._job.reading.all_fields)

        def joined() -> tuple[Block, int]:
            nonlocal gathered, work, size
            self._block_ends.append(self._records_read)
            result = replace(Block.join(gathered), is_val=self._unit.is_val), size
            gathered, work, size = [], 0, 0
            return result

        for block in _read_files(self._reader, self._unit):
            own = len(block.texts.data) + (len(marshal.dumps(block.fields)) if block.fields else 0)
            if gathered and size + own > _MOST_GATHERED:
                yield joined()
            self._count(block)
            gathered.append(block)
            work += len(block.texts.data) + record_work * len(block) + 32
            size += own
            if work >= BLOCK // 2 or block.counts.bad:
                del block  # or a large record would stay alive while the next is read
                yield joined()
        yield joined()

    def _count(self, block: Block) -> None:
        receipt = self._receipt
        self._records_read += len(block) + len(block.counts.bad) + block.counts.dropped.total()
        for place, reason in block.skipped:
            receipt.skipped[reason] = receipt.skipped.get(reason, 0) + 1
            if len(receipt.examples) < _SKIPPED_EXAMPLES:
                receipt.examples.append((place.slot, str(place.member)))

    def write(self, done: Processed) -> None:
        bad = sorted(done.counts.bad, key=lambda bad: (bad.place.slot, bad.record))
        if bad and not self._job.skip_bad:
            _refuse_changed_sources(self._unit)
            raise error_for(bad[0], self._unit)
        self._rejects.add(bad)
        for split, part in done.parts.items():
            self._writers[split].add(*part)
        dropped, added = done.counts.dropped + Counter(b.reason for b in bad), done.counts.added
        ledger = Ledger(added, done.kept, dropped, added, done.incomplete, done.tokenizing)
        ledger.doubtful, ledger.unused_fields = done.doubtful, list(done.unused_fields)
        self._receipt.ledger.add(ledger)
        add_traits(self._traits, done.counts.traits)
        self.rerouted += done.rerouted
        self.samples += done.samples
        self._new_tokens += done.tokens
        position = self._block_ends.popleft()
        if self._checkpoints.is_due:
            _refuse_changed_sources(self._unit)
            self._checkpoints.save(position, self._receipt.ledger, self._traits)
        self._report_progress_if_due()

    def finish(self) -> Receipt:
        self._report_progress()
        receipt, ledger = self._receipt, self._receipt.ledger
        ledger.read += self._records_read
        if ledger.read != ledger.kept + sum(ledger.dropped.values()):
            raise RuntimeError(f"{self._unit}: documents went uncounted: {ledger}")
        receipt.splits = {split: writer.finish() for split, writer in self._writers.items()}
        receipt.records = self._reader.records if self._unit.span else 0
        receipt.rejects = self._rejects.finish()
        receipt.traits = self._traits or UNSET
        return receipt

    def _report_progress_if_due(self) -> None:
        if time.monotonic() > self._reported_at + _REPORT_EVERY:
            self._report_progress()

    def _report_progress(self) -> None:
        self._report(self._reader.bytes - self._reported_bytes, self._new_tokens)
        self._reported_bytes, self._new_tokens = self._reader.bytes, 0
        self._reported_at = time.monotonic()


def _refuse_changed_sources(unit: Unit) -> None:
    """Raise if a source changed after it was hashed, since its shards would get a wrong key."""
    now = map_files(lambda file: stat_file(file.path), unit.files)
    for file, found in zip(unit.files, now, strict=True):
        if found is None or found.stamp != file.stamp:
            raise Error(
                f"{file.path}: changed during the build. Run it again once the file is "
                "complete; finished work is kept."
            )

"""Work that is done once for each piece of a shard, and kept.

A result is named by the piece's content and the measure, so a rerun scores only new shards, and a
kill loses the pieces that were under way. No manifest lists results.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self, get_args

import numpy as np
from numpy.typing import NDArray

from tokenloom.building.executors.work import Report, Task, Work
from tokenloom.core.errors import Error
from tokenloom.core.hashing import digest
from tokenloom.core.progress import Progress
from tokenloom.core.records import Texts
from tokenloom.curation.results import Columns, LostResult, Saved, folder_at, result_folders
from tokenloom.curation.texts import Reading, TextReader, decoding_of, reading_of
from tokenloom.store.folder import Folder
from tokenloom.store.native import NativeStorage
from tokenloom.store.storage import JoinedStorage, Storage

__all__ = ["Measure", "Runner", "Saved", "ScoredPiece", "pieces_of"]

PIECE_TOKENS = 1 << 24
PIECE_DOCUMENTS = 1 << 16
_BYTES_PER_TOKEN = 4
_DECODING_SPEED = 500e6


@dataclass(frozen=True)
class ScoredPiece:
    """Consecutive documents of one shard. Pieces depend on the shards, never on the workers."""

    first: int
    stop: int
    tokens: int
    """Its share of the shard's tokens, by its number of documents."""
    key: str
    """Covers the content and the decoding. It starts with the shard's `content`, for pruning."""
    part: int = 0
    """Which of several datasets that were opened as one it belongs to."""

    @property
    def weight(self) -> int:
        return self.tokens * _BYTES_PER_TOKEN

    def for_cluster(self) -> "ScoredPiece":
        return self

    def __str__(self) -> str:
        return f"documents {self.first:,} to {self.stop - 1:,}"


def pieces_of(storage: Storage) -> list[ScoredPiece]:
    """Cut data into pieces, in order. Equal shards give pieces with equal keys."""
    pieces, first, decoding = [], 0, decoding_of(storage)
    for number, part in enumerate(_parts_of(storage)):
        shards: Iterable[tuple[str, int, int]] = [(part.identity, part.documents, part.num_tokens)]
        if isinstance(part, NativeStorage):
            shards = ((s.content, s.documents, s.tokens) for s in part.all_shards())
        for content, documents, tokens in shards:
            size = min(-(-documents // max(-(-tokens // PIECE_TOKENS), 1)), PIECE_DOCUMENTS)
            name = content if isinstance(part, NativeStorage) else digest(content)
            for low in range(0, documents, size or 1):
                high = min(low + size, documents)
                key = f"{name}-{digest(low, high, decoding)[:16]}"
                share = tokens * (high - low) // documents
                pieces.append(ScoredPiece(first + low, first + high, share, key, number))
            first += documents
    return pieces


def _parts_of(storage: Storage) -> Sequence[Storage]:
    return storage.parts if isinstance(storage, JoinedStorage) else [storage]


class Measure(Protocol):
    """Something that is computed for each document from its text alone. It must pickle."""

    @property
    def name(self) -> str: ...

    @property
    def key(self) -> str:
        """Covers its recipe and its settings."""

    @property
    def speed(self) -> float:
        """Roughly, in bytes of text a second."""

    @property
    def reading(self) -> Reading: ...

    def measure(self, texts: Texts) -> dict[str, NDArray[Any]]:
        """Return arrays, usually with a row for each text. Runs of texts are joined end to end."""


@dataclass(frozen=True)
class _Scoring:
    """The task of giving a piece the results that it lacks, by the numbers of their measures."""

    piece: ScoredPiece
    lacking: dict[int, Saved]

    @property
    def weight(self) -> int:
        return self.piece.weight

    def for_cluster(self) -> "_Scoring":
        return self

    def __str__(self) -> str:
        return str(self.piece)


@dataclass(frozen=True)
class _Measuring:
    """Everything that a worker needs to score a piece."""

    storage: Storage
    measures: Sequence[Measure]
    speed: float = 1e6

    def versions(self) -> dict[str, str]:
        return {}

    def for_cluster(self) -> "_Measuring":
        return self

    def run(self, report: Report, task: _Scoring, cores: object = 1) -> None:
        by_reader: dict[Reading, list[int]] = defaultdict(list)
        for number in task.lacking:
            by_reader[reading_of(self.storage, self.measures[number].reading)].append(number)
        for reading, numbers in by_reader.items():
            found: dict[int, list[Columns]] = defaultdict(list)
            for _, texts in self._readers[reading].read(task.piece.first, task.piece.stop):
                for number in numbers:
                    found[number].append(self.measures[number].measure(texts))
                report(len(texts.data) // len(by_reader), 0)
            for number, runs in found.items():
                columns = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
                task.lacking[number].write(columns)

    @cached_property
    def _readers(self) -> dict[Reading, TextReader]:
        return {reading: TextReader(self.storage, reading) for reading in get_args(Reading)}


@dataclass
class Runner:
    """Runs work on an executor, and finds the results of measures. Use it in a `with`."""

    workers: int | None = None
    executor: str = "local"
    ray_address: str | None = None
    quiet: bool = True
    spare: str | None = None
    """Where results go that cannot be written beside their data. By default it is the cache."""
    scratch_in: str | None = None
    """A folder that all workers reach, in which `scratch` is made. By default it is temporary."""
    scored: int = 0
    """How many pieces `ensure` has had to read."""
    _stack: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def scratch(self) -> Folder:
        """A folder of this run's own, which all workers reach. It is removed at the end."""
        import secrets
        import tempfile

        root = self.scratch_in or self._stack.enter_context(tempfile.TemporaryDirectory())
        folder = folder_at(f"{root}/{secrets.token_hex(8)}")
        self._stack.callback(remove_tree, folder)
        return folder

    def renew_scratch(self) -> None:
        """Make `scratch` a new folder, for work that starts again."""
        vars(self).pop("scratch", None)

    def saved(self, storage: Storage, measure: Measure, piece: ScoredPiece) -> Saved:
        reading = reading_of(storage, measure.reading)
        name = f"{piece.key[:2]}/{piece.key}-{digest(measure.name, measure.key, reading)[:16]}"
        return Saved(result_folders(_parts_of(storage)[piece.part], self.spare), name)

    def ensure(
        self,
        storage: Storage,
        measures: Sequence[Measure],
        pieces: Iterable[ScoredPiece] | None = None,
    ) -> None:
        """Score the pieces that lack a result. Each is decoded once for all of the measures."""
        if tasks := self._lacking(storage, measures, pieces):
            needed = {number for task in tasks for number in task.lacking}
            seconds = 1 / _DECODING_SPEED + sum(1 / measures[number].speed for number in needed)
            for _ in self.map(_Measuring(storage, measures, 1 / seconds), tasks):
                self.scored += 1

    def count_lacking(
        self,
        storage: Storage,
        measures: Sequence[Measure],
        pieces: Iterable[ScoredPiece] | None = None,
    ) -> int:
        return len(self._lacking(storage, measures, pieces))

    def results(
        self,
        storage: Storage,
        measure: Measure,
        piece: ScoredPiece,
        names: Sequence[str] | None = None,
    ) -> Columns:
        """Return a piece's result, or only some columns. One that is not there is made here."""
        saved = self.saved(storage, measure, piece)
        with suppress(LostResult):
            return saved.read(names)
        _Measuring(storage, [measure]).run(lambda *_: None, _Scoring(piece, {0: saved}))
        return saved.read(names)

    def map(self, job: Work, tasks: Sequence[Task]) -> Iterator[tuple[int, Any]]:
        """Run any work on the executor, and yield each task's index and result as it ends."""
        from tokenloom.building.executors.choice import start_executor
        from tokenloom.building.options import ExecutorOptions

        if not tasks:
            return
        if self.executor == "ray":  # one cluster serves all the rounds of a run
            from tokenloom.building.executors.ray import connected

            self._stack.enter_context(connected(self.ray_address, self.workers))
        executor: Any = self.executor
        options = ExecutorOptions(
            workers=self.workers, executor=executor, ray_address=self.ray_address
        )
        with ExitStack() as stack:
            progress = stack.enter_context(Progress([t.weight for t in tasks], quiet=self.quiet))
            run = start_executor(options, stack)
            for index, result in stack.enter_context(closing(run(job, tasks, progress))):
                progress.finish(index, reused=False)
                yield index, result

    def _lacking(
        self, storage: Storage, measures: Sequence[Measure], pieces: Iterable[ScoredPiece] | None
    ) -> list[_Scoring]:
        distinct = {p.key: p for p in (pieces_of(storage) if pieces is None else pieces)}
        tasks = [
            _Scoring(piece, {n: self.saved(storage, own, piece) for n, own in enumerate(measures)})
            for piece in distinct.values()
        ]
        names: dict[tuple[Folder, ...], set[str]] = defaultdict(set)
        for saved in (saved for task in tasks for saved in task.lacking.values()):
            names[saved.folders].add(saved.name)
        for folders, left in names.items():
            for folder in folders:
                with suppress(Error):
                    left.difference_update(folder.stamps(sorted(left)))
        tasks = [
            replace(
                task, lacking={n: s for n, s in task.lacking.items() if s.name in names[s.folders]}
            )
            for task in tasks
        ]
        return [task for task in tasks if task.lacking]


def remove_tree(folder: Folder) -> None:
    """Remove a folder with all that is in it, as far as that is allowed."""
    import shutil

    if type(folder) is Folder:
        shutil.rmtree(folder.location, ignore_errors=True)
    else:
        with suppress(Error):
            folder.remove(folder.walk(""))

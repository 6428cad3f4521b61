"""The stages of `curate`. Each names its rules and its measures, and drops documents."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, product
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Mask, distinct
from tokenloom.core.expressions import Expression
from tokenloom.curation.computed import by_measure
from tokenloom.curation.decontamination.options import DecontaminationOptions
from tokenloom.curation.dedup import EXACT_DUPLICATE, NEAR_DUPLICATE, DedupInput, Deduplication
from tokenloom.curation.pieces import Measure, Runner, ScoredPiece, pieces_of
from tokenloom.curation.results import Columns, LostResult
from tokenloom.curation.rules import Limit
from tokenloom.curation.splits import CuratedSplit, GivenData, new_drops
from tokenloom.store.attributes import as_arrow
from tokenloom.store.computed import check_condition
from tokenloom.store.dataset import attribute_column
from tokenloom.store.manifest import RuleInfo
from tokenloom.store.storage import Storage
from tokenloom.store.views.drops import BENCHMARK, Drops

CONTAMINATED = "contaminated"


def _computed(runner: Runner, base: Storage, piece: ScoredPiece, names: Sequence[str]) -> Columns:
    results = (runner.results(base, m, piece, own) for m, own in by_measure(names).items())
    return {name: values for result in results for name, values in result.items()}


def _failing(
    piece: ScoredPiece, kept: Mask, passes: Mask, rule: int, values: NDArray[Any]
) -> Iterator[Drops]:
    if len(own := np.flatnonzero(kept & ~passes)):
        kept[own] = False
        yield new_drops(piece.first + own, rule, values[own])


class Filtering:
    """A stage that judges each document by itself, as the next two are.

    `drops` numbers the stage's rules from 0, and takes its drops out of the piece's `kept`.
    """

    def __init__(self, limits: Sequence[Limit]) -> None:
        self._limits, self._names = limits, [limit.attribute for limit in limits]
        self.rules = [RuleInfo(own.reason, own.keeps, [own.attribute]) for own in limits]

    def measures(self, runner: Runner) -> list[Measure]:
        return list(by_measure(self._names))

    def drops(
        self, runner: Runner, base: Storage, piece: ScoredPiece, kept: Mask
    ) -> Iterator[Drops]:
        columns = _computed(runner, base, piece, self._names)
        for number, limit in enumerate(self._limits):
            values = columns[limit.attribute]
            yield from _failing(piece, kept, limit.passes(values), number, values)


class ConditionStage:
    """The value of a drop is that of the first number that its condition names."""

    def __init__(self, conditions: Sequence[str], splits: Sequence[Storage]) -> None:
        self._conditions = list(map(Expression, conditions))
        self.rules = [RuleInfo(f"where {c.text}", c.text, list(c.names)) for c in self._conditions]
        self._names = [n for d in splits for c in self._conditions for n in check_condition(d, c)]

    def measures(self, runner: Runner) -> list[Measure]:
        return list(by_measure(self._names))

    def drops(
        self, runner: Runner, base: Storage, piece: ScoredPiece, kept: Mask
    ) -> Iterator[Drops]:
        import pyarrow as pa

        from tokenloom.core.expressions.evaluation import evaluate

        names = {name for condition in self._conditions for name in condition.names}
        stored, documents = names.intersection(base.attribute_names), range(piece.first, piece.stop)
        computed = _computed(runner, base, piece, sorted(names - stored))
        columns = {name: attribute_column(base, name, documents) for name in stored}
        for name, values in computed.items():
            wide = {"f": np.float64, "i": np.int64, "u": np.int64}.get(values.dtype.kind)
            columns[name] = pa.chunked_array([as_arrow(values.astype(wide) if wide else values)])
        for number, condition in enumerate(self._conditions):
            own = [columns[name] for name in condition.names]
            numbers = [c for c in own if c.type not in (pa.large_string(), pa.null())]
            values = np.full(len(kept), np.nan)
            if numbers:
                values = numbers[0].cast(pa.float64(), safe=False).to_numpy()
            passes = evaluate(condition, columns, len(kept))
            yield from _failing(piece, kept, passes, number, values)


class Decontaminating:
    rules = (RuleInfo(CONTAMINATED, "documents without a benchmark's text"),)

    def __init__(self, options: DecontaminationOptions, data: Storage) -> None:
        from tokenloom.curation.decontamination.search import Decontamination

        self._search, self._scan = Decontamination(options, data), list[Measure]()

    def measures(self, runner: Runner) -> list[Measure]:
        self._scan = self._scan or [self._search.measure(runner.scratch)]
        return self._scan

    def drops(
        self, runner: Runner, base: Storage, piece: ScoredPiece, kept: Mask
    ) -> Iterator[Drops]:
        found = self._search.drops(runner.results(base, self._scan[0], piece), kept)
        kept[found.documents] = False
        documents = piece.first + found.documents
        yield new_drops(documents, 0, found.values, match=found.matches, source=BENCHMARK)

    def benchmarks(self) -> list[dict[str, Any]]:
        return [msgspec.to_builtins(own) | {"summary": str(own)} for own in self._search.hits()]

    def items(self) -> bytes:
        return msgspec.json.encode(dict(sorted(self._search.items().items())))


class Deduplicating:
    """The last stage. Of `others` and then `splits`, the earlier copy stays."""

    def __init__(
        self, threshold: float | None, others: Sequence[GivenData], splits: Sequence[CuratedSplit]
    ) -> None:
        self._threshold, self.sources = threshold, [*others, *splits]

    @staticmethod
    def rules_for(threshold: float | None) -> list[RuleInfo]:
        near = RuleInfo(NEAR_DUPLICATE, f"a similarity under {threshold} to every kept document")
        return [RuleInfo(EXACT_DUPLICATE, "the first copy"), *([near] if threshold else [])]

    def search(self) -> Deduplication:
        """Make a search among the documents that are left now."""
        corpora = [
            DedupInput(own.base, own.kept.copy().packed if own.left < own.base.documents else None)
            if isinstance(own, CuratedSplit)
            else DedupInput(own.base, None if own.data is own.base else own.given.packed, True)
            for own in self.sources
        ]
        return Deduplication(corpora, self._threshold)

    def run(self, runner: Runner, first_rule: int) -> Deduplication:
        """Drop the duplicates. If a saved score is damaged, check all of them and start again."""
        try:
            first = list(islice(lots := (search := self.search()).drops(runner), 1))
        except LostResult:
            for source, measure in product(self.sources, search.measures):
                for piece in pieces_of(source.base):
                    runner.results(source.base, measure, piece)
            runner.renew_scratch()
            first, lots = [], (search := self.search()).drops(runner)
        for lot in chain(first, lots):
            split, twins = self.sources[lot.corpus], lot.twins.astype(np.int64)
            for number in distinct(lot.twin_corpora).tolist():
                # Other data is named by its base, so a twin there keeps its index in the base.
                if isinstance(source := self.sources[number], CuratedSplit):
                    own = lot.twin_corpora == number
                    twins[own] = source.indices(lot.twins[own])
            assert isinstance(split, CuratedSplit)
            rules = first_rule + (~lot.is_exact).astype(np.int32)
            matches = {"match": twins, "match_stored": lot.twins, "source": lot.twin_corpora}
            split.drop(new_drops(lot.documents, rules, lot.values, **matches))
        return search

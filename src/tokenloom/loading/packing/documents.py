"""Packings that keep documents apart: each is a sequence of its own, and no target crosses two."""

from dataclasses import dataclass

from tokenloom.core.errors import UsageError, one_of, quoted, whole_number
from tokenloom.core.options import set_field
from tokenloom.core.wording import count
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.order.bucketing import BucketedOrder
from tokenloom.loading.order.shuffle import Shuffle, Shuffler
from tokenloom.loading.order.steps import StepOrder
from tokenloom.loading.packing.base import Packing, Rows, RowShape, Used, Widths
from tokenloom.loading.packing.planning import PackingTally, PlanRules
from tokenloom.store.preferences import preference_form
from tokenloom.store.storage import Storage

OVERFLOWS = ("split", "truncate", "truncate_left", "drop", "error")


@dataclass(frozen=True, kw_only=True)
class _PlannedPacking(Packing):
    _unsaved = ("overflow",)  # its default depends on the source, so each source records it

    overflow: str | None = None

    def __post_init__(self) -> None:
        if self.overflow is not None:
            one_of("overflow", self.overflow, OVERFLOWS)

    def _overflow(self, storage: Storage) -> str:
        return self.overflow or ("split" if storage.manifest.kind == "text" else "error")

    def _rows(self, corpus: Corpus, shape: RowShape, shuffle: Shuffle) -> Rows:
        return self._leftover_rows(corpus, shape, shuffle, {})

    def _leftover_rows(self, corpus: Corpus, shape: RowShape, shuffle: Shuffle, used: Used) -> Rows:
        from tokenloom.loading.packing.plans import PackingPlan, PlannedRows

        plans: list[PackingPlan | None] = []
        for source, storage in enumerate(corpus.sources):
            if storage is None:
                plans.append(None)
                continue
            rules = self._rules(storage, shape, shuffle)
            plans.append(plan := PackingPlan(storage, rules, used.get(source, ())))
            if rules.overflow == "error" and plan.tally.too_long:
                raise _too_long(storage, plan.tally, shape, self)
        return PlannedRows(corpus, plans, shape.positions, shape.shift)

    def _rules(self, storage: Storage, shape: RowShape, shuffle: Shuffle) -> PlanRules:
        shared = not self._one_document
        together = shuffle._packed_together(storage) if shared else None
        overflow = self._overflow(storage)
        return PlanRules(shape.positions, shared, overflow, shape.shift, together, shape.extra)


@dataclass(frozen=True, kw_only=True)
class BestFit(_PlannedPacking):
    """A row is several whole documents, packed best-fit-decreasing.

    `overflow` decides what happens to a document longer than a row: "split", "truncate",
    "truncate_left", "drop" or "error". The default is "split" for text, and otherwise "error".

    >>> data = tl.write([[1, 2, 3], [4, 5]], "data")
    >>> tl.Loader(data, seq_len=4, global_batch_size=1, packing=tl.BestFit()).batch(0)["input_ids"]
    array([[1, 2, 4, 0]], dtype=int32)
    """

    __module__ = "tokenloom"
    _name = "best_fit"


@dataclass(frozen=True, kw_only=True)
class Padded(_PlannedPacking):
    """A row is one document. `overflow` is as for `BestFit`.

    >>> data = tl.write([[1, 2, 3], [4, 5]], "data")
    >>> tl.Loader(data, seq_len=4, global_batch_size=2, packing=tl.Padded()).batch(0)["input_ids"]
    array([[4, 0, 0, 0],
           [1, 2, 0, 0]], dtype=int32)
    """

    __module__ = "tokenloom"
    _name = "padded"
    _one_document = True


@dataclass(frozen=True, kw_only=True)
class Bucketed(_PlannedPacking):
    """A row is one document, and a global batch holds similar lengths.

    The rows of `window` steps are sorted by length and cut into batches, which are shuffled. A
    batch is as wide as its longest row, rounded up to a multiple of `round_to`, at most `seq_len`.

    >>> data, packing = tl.write([[1, 2, 3], [4, 5]], "data"), tl.Bucketed(round_to=4)
    >>> tl.Loader(data, seq_len=99, global_batch_size=2, packing=packing).batch(0)["targets"].shape
    (2, 4)
    """

    __module__ = "tokenloom"
    _name = "bucketed"
    _one_document = True
    _fixed_width = False

    window: int = 512
    round_to: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("window", "round_to"):
            set_field(self, name, whole_number(name, getattr(self, name), minimum=1))

    def _order(
        self, order: StepOrder, corpus: Corpus, widths: Widths, shuffler: Shuffler, version: int
    ) -> StepOrder:
        if absent := sorted(set(corpus.names) - corpus.present.keys()):
            raise UsageError(
                f"Bucketing needs the lengths in {quoted(absent)} to tell which rows earlier "
                "steps used. Keep it among the mix's sources, with no weight from then on."
            )
        return BucketedOrder(order, self.window, self.round_to, shuffler, widths, version)


def _too_long(
    storage: Storage, tally: PackingTally, shape: RowShape, packing: Packing
) -> UsageError:
    seq_len, needed = shape.seq_len, tally.longest + max(shape.seq_len - shape.positions, 0)
    form = preference_form(storage)
    noun, longest = ("pair", "longest side") if form == "pairs" else ("document", "longest")
    others = '"truncate" or "truncate_left"' if form else '"truncate", "truncate_left" or "split"'
    return UsageError(
        f"{storage.location}: {tally.too_long:,} of its {count(storage.documents, noun)} "
        f"would not fit in seq_len={seq_len}; the {longest} needs {needed:,}. Raise "
        f'seq_len, or choose: packing=tl.{type(packing).__name__}(overflow="drop"), or {others}.'
    )

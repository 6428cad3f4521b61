"""BenchPress's objective: spans of tokens become holes."""

from dataclasses import dataclass

import numpy as np

from tokenloom.core.errors import UsageError, one_of
from tokenloom.core.hashing import Words
from tokenloom.core.options import check_whole_number
from tokenloom.core.spelling import option
from tokenloom.loading.batch import Batch, BatchLayout, BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.objectives.masked import Masker, MaskingObjective


@dataclass(frozen=True, kw_only=True)
class Holes(MaskingObjective):
    """Fill holes, as BenchPress does. A span becomes one hole, whose target is its first token.

    An empty hole hides nothing, and its target is the end-hole token. Batches get `hole_lengths`.
    The options of `Masked` apply, and a hole counts as its length, or as 1 if it is empty.

    >>> data, holes = tl.write([range(1, 7)], "data"), tl.Holes(hole_id=8, end_hole_id=9)
    >>> tl.Loader(data, seq_len=6, global_batch_size=1, objective=holes).batch(0)["input_ids"]
    array([[1, 8, 5, 6, 0, 0]], dtype=int32)

    Args:
        max_length: The longest hole, 8 by default. The shortest is empty.
        relative_length: Instead, keep holes below this share of the document's ordinary tokens.
        distribution: How lengths are drawn: "uniform" or "normal".
        mean, std: The normal distribution's parameters, by default a half and a quarter of the
            longest length. With `relative_length` they are shares of the document.
        variant: "mask_seq" makes each span, with its share of the row's padding, a run of masks.
            Their targets are the span's tokens, and then end-hole tokens.
        hole_id, end_hole_id: By default the tokenizer's `[HOLE]` and `[ENDHOLE]`.
    """

    __module__ = "tokenloom"
    _name = "holes"

    max_length: int | None = None
    relative_length: float | None = None
    distribution: str = "uniform"
    mean: float | None = None
    std: float | None = None
    variant: str = "hole"
    hole_id: int | None = None
    end_hole_id: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("max_length", "hole_id", "end_hole_id"):
            check_whole_number(self, name, minimum=0)
        for name in ("relative_length", "mean", "std"):
            if getattr(self, name) is not None:
                self._check_number(name, 1 << 30 if self.relative_length is None else 1)
        one_of("variant", self.variant, ("hole", "mask_seq"))
        one_of(option("distribution"), self.distribution, ("uniform", "normal"))
        if self.distribution == "uniform" and (self.mean, self.std) != (None, None):
            raise UsageError('mean and std need distribution="normal".')
        if None not in (self.max_length, self.relative_length):
            raise UsageError(
                f"Pass {option('max_length')} or {option('relative_length')}, and not both."
            )

    def _transforms(
        self, corpus: Corpus, pad_id: int, seed: int, seq_len: int
    ) -> list[BatchTransform]:
        return [_HoleCutter(self, corpus, pad_id, seed)]


class _HoleCutter(Masker):
    def __init__(self, options: Holes, corpus: Corpus, pad_id: int, seed: int) -> None:
        self._as_runs = options.variant == "mask_seq"
        roles = "mask_id" if self._as_runs else "hole_id", "end_hole_id"
        super().__init__(options, corpus, seed, roles)
        self._marks, self._columns = (*self._ids, pad_id), list(corpus.per_token)
        relative = options.relative_length is not None
        most = options.relative_length if relative else options.max_length
        most = float(8 if most is None else most)
        mean = most / 2 if options.mean is None else options.mean
        std = most / 4 if options.std is None else options.std
        self._lengths = relative, most, mean, std if options.distribution == "normal" else -1.0

    def apply(self, batch: Batch, keys: Words) -> Batch:
        from tokenloom.loading.objectives.kernels import choose_holes, cut_holes

        ids, segments = batch["input_ids"], batch["segment_ids"]
        starts = np.full_like(ids, -1)
        choose_holes(segments, starts, self._as_runs, self._lengths, *self._selection(batch, keys))
        cut = {key: np.empty_like(ids) for key in ("input_ids", "position_ids", "segment_ids")}
        cut |= {"targets": batch["targets"], "hole_lengths": np.full_like(ids, -1)}
        origins = np.zeros_like(ids) if self._columns else ids[:0]
        cut_holes(ids, segments, starts, self._as_runs, self._marks, origins, *cut.values())
        for key in self._columns:
            cut[key] = np.take_along_axis(batch[key], origins, 1) * (cut["segment_ids"] > 0)
        return batch | cut

    def layout(self, before: BatchLayout) -> BatchLayout:
        return before | {"hole_lengths": before["targets"]}

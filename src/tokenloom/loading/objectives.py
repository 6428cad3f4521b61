"""Objectives: what the model is asked to predict. The classes only hold options."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real

from tokenloom.core.errors import UsageError, one_of, whole_number

IGNORE = -100
"""The target that PyTorch's cross-entropy leaves out."""


@dataclass(frozen=True)
class Causal:
    """Predict the next token: `targets` is `input_ids` moved one place to the left."""

    __module__ = "tokenloom"
    _name = "causal"
    _shift = 1


@dataclass(frozen=True, kw_only=True)
class _Hiding:
    _shift = 0

    probability: float = 0.15
    max_predictions: int | None = None
    fixed: bool = False
    mask_id: int | None = None
    spare_ids: Sequence[int] = ()

    def __post_init__(self) -> None:
        self._number("probability", 1)
        self._whole("max_predictions", 1)
        self._whole("mask_id", 0)
        given = self.spare_ids if isinstance(self.spare_ids, Iterable) else [self.spare_ids]
        ids = {whole_number("Each of spare_ids", id_, minimum=0) for id_ in given}
        object.__setattr__(self, "spare_ids", tuple(sorted(ids)))

    def _whole(self, name: str, least: int) -> None:
        if (value := getattr(self, name)) is not None:
            object.__setattr__(self, name, whole_number(name, value, minimum=least))

    def _number(self, name: str, most: float) -> None:
        if (value := getattr(self, name)) is None and name != "probability":
            return
        if not (isinstance(value, Real) and 0 <= float(value) <= most):
            raise UsageError(f"{name} must be a number from 0 to {most:,}, not {value!r}.")
        object.__setattr__(self, name, float(value))


@dataclass(frozen=True, kw_only=True)
class Masked(_Hiding):
    """Predict hidden tokens, as BERT does: 80% become the mask, 10% a random token, and 10% stay.

    Args:
        probability: The share of a row's ordinary tokens to predict; at least one is.
        max_predictions: A cap on that number.
        fixed: Hide the same tokens in every epoch, for validation.
        mask_id: By default the tokenizer's `[MASK]` or `<mask>`.
        spare_ids: Never hidden, nor drawn at random. The tokenizer's special tokens are added.
        vocab_size: For random tokens, if the data has no tokenizer.
    """

    __module__ = "tokenloom"
    _name = "masked"

    vocab_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._whole("vocab_size", 1)


@dataclass(frozen=True, kw_only=True)
class Holes(_Hiding):
    """Fill holes, as BenchPress does. A span becomes one hole, whose target is its first token.

    An empty hole hides nothing, and its target is the end-hole token. Batches get `hole_lengths`.
    The options of `Masked` hold, with each hole counting as its length, or 1 if it is empty.

    Args:
        max_length: Lengths run from 0 to this; to 8 by default.
        relative_length: Instead, they stay below this share of the document's ordinary tokens.
        distribution: "uniform" or "normal".
        mean, std: Of the normal one; shares of the document with `relative_length`. By default a
            half and a quarter of the longest length.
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
            self._whole(name, 0)
        self._number("relative_length", 1)
        for name in ("mean", "std"):
            self._number(name, 1 << 30 if self.relative_length is None else 1)
        one_of("variant", self.variant, ("hole", "mask_seq"))
        uniform = one_of("distribution", self.distribution, ("uniform", "normal")) == "uniform"
        if uniform and (self.mean, self.std) != (None, None):
            raise UsageError('mean and std need distribution="normal".')
        if None not in (self.max_length, self.relative_length):
            raise UsageError("Pass max_length or relative_length, and not both.")


Objective = Causal | Masked | Holes

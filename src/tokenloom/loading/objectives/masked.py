"""The masked objective, and the parts that it shares with holes."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError, whole_number
from tokenloom.core.hashing import Words
from tokenloom.core.options import as_list, check_whole_number, set_field
from tokenloom.loading.batch import Batch, BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.objectives.base import KeyedTransform, Objective
from tokenloom.loading.objectives.words import word_tables

_TOKENS = {"mask_id": ("[MASK]", "<mask>"), "hole_id": ("[HOLE]",), "end_hole_id": ("[ENDHOLE]",)}


@dataclass(frozen=True, kw_only=True)
class MaskingObjective(Objective):
    _shift = 0

    probability: float = 0.15
    max_predictions: int | None = None
    fixed: bool = False
    mask_id: int | None = None
    spare_ids: Sequence[int] = ()

    def __post_init__(self) -> None:
        self._check_number("probability", 1)
        check_whole_number(self, "max_predictions", minimum=1)
        check_whole_number(self, "mask_id", minimum=0)
        ids = {whole_number("Each of spare_ids", id_, minimum=0) for id_ in as_list(self.spare_ids)}
        set_field(self, "spare_ids", tuple(sorted(ids)))


@dataclass(frozen=True, kw_only=True)
class Masked(MaskingObjective):
    """Predict hidden tokens, as BERT does: 80% become the mask, 10% a random token, and 10% stay.

    >>> data, masked = tl.write([[1, 2, 3, 4]], "data"), tl.Masked(mask_id=9, vocab_size=10)
    >>> tl.Loader(data, seq_len=4, global_batch_size=1, objective=masked).batch(0)["targets"]
    array([[-100, -100, -100,    4]], dtype=int32)

    Args:
        probability: The share of a row's ordinary tokens to predict. At least one is predicted.
        max_predictions: The most tokens to predict in a row.
        fixed: Hide the same tokens in every epoch, for validation.
        mask_id: By default the tokenizer's `[MASK]` or `<mask>`.
        spare_ids: Ids that are never hidden or drawn at random, besides the special tokens.
        vocab_size: The range of the random tokens, if the data has no tokenizer.
        whole_words: Choose words, and treat all tokens of a word alike.
    """

    __module__ = "tokenloom"
    _name = "masked"
    _saved_if_set = ("whole_words",)

    vocab_size: int | None = None
    whole_words: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole_number(self, "vocab_size", minimum=1)
        if not isinstance(self.whole_words, bool | np.bool_):
            raise UsageError(f"whole_words must be True or False, not {self.whole_words!r}.")
        set_field(self, "whole_words", bool(self.whole_words))
        set_field(self, "_order_version", 2 if self.whole_words else 1)

    def _transforms(
        self, corpus: Corpus, pad_id: int, seed: int, seq_len: int
    ) -> list[BatchTransform]:
        return [_TokenMasker(self, corpus, seed)]


class Masker(KeyedTransform):
    """Decides which tokens may be hidden. `roles` names the options that give the ids to insert."""

    def __init__(
        self, options: MaskingObjective, corpus: Corpus, seed: int, roles: Sequence[str]
    ) -> None:
        super().__init__(corpus, seed)
        # numba is slow to import, so only these objectives load it: now, before workers fork.
        importlib.import_module("tokenloom.loading.objectives.kernels")
        self._common, tokenizer = options, corpus.tokenizer
        special = tokenizer.special if tokenizer else {}
        self._ids = [_token_id(role, getattr(options, role), special) for role in roles]
        ends = (tokenizer.bos_id, tokenizer.eos_id) if tokenizer else ()
        named = (*special.values(), *options.spare_ids, *self._ids, *ends)
        spared = [id_ for id_ in named if id_ is not None]
        self._spared = np.zeros(max(1, *spared) + 2, np.bool_)  # the last stands for all larger ids
        self._spared[spared] = True

    def row_keys(self, sources: Indices, epochs: Indices, rows: Indices) -> Words:
        epochs = np.zeros_like(epochs) if self._common.fixed else epochs
        return super().row_keys(sources, epochs, rows)

    def _selection(self, batch: Batch, keys: Words) -> tuple[Any, ...]:
        """Return the kernels' last arguments, from `ids` to `cap`."""
        ids, segments = batch["input_ids"], batch["segment_ids"]
        eligible = segments * (batch["weights"] != 0) if "weights" in batch else segments
        cap = self._common.max_predictions or ids.shape[1]
        return ids, eligible, self._spared, keys, self._common.probability, cap


class _TokenMasker(Masker):
    def __init__(self, options: Masked, corpus: Corpus, seed: int) -> None:
        super().__init__(options, corpus, seed, ["mask_id"])
        if not (size := options.vocab_size or (corpus.tokenizer and corpus.tokenizer.vocab_size)):
            raise UsageError("Masked needs a tokenizer or vocab_size, to draw random tokens.")
        self._ordinary = np.setdiff1d(np.arange(size), np.flatnonzero(self._spared))
        if not len(self._ordinary):
            raise UsageError("Every id is special or spared, so none can be drawn at random.")
        self._words = word_tables(corpus) if options.whole_words else None

    def apply(self, batch: Batch, keys: Words) -> Batch:
        from tokenloom.loading.objectives.kernels import mask, mask_words

        fates, selection = (self._ids[0], self._ordinary), self._selection(batch, keys)
        if self._words:
            mask_words(self._words, *fates, batch["targets"], *selection)
        else:
            mask(*fates, batch["targets"], *selection)
        return batch


def _token_id(role: str, given: int | None, special: dict[str, int]) -> int:
    choices = (given, *map(special.get, _TOKENS[role]))
    if (id_ := next((choice for choice in choices if choice is not None), None)) is None:
        raise UsageError(
            f"The data has no {_TOKENS[role][0]} token. Pass {role}=, or build with a tokenizer "
            "from `tokenloom train-tokenizer --base NAME --out DIR`."
        )
    if id_ >= 1 << 24:
        raise UsageError(f"{role}={id_} is larger than any vocabulary.")
    return id_

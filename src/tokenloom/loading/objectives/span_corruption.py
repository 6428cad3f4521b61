"""T5's objective: spans leave the encoder's input, and the decoder writes them."""

import importlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import count, takewhile
from typing import Any

import numpy as np

from tokenloom.core.errors import UsageError, quoted
from tokenloom.core.hashing import Words
from tokenloom.core.options import as_list, check_whole_number, set_field
from tokenloom.loading.batch import ArrayLayout, Batch, BatchLayout, BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.objectives.base import KeyedTransform, Objective
from tokenloom.loading.objectives.tokens import (
    all_ids,
    checked_id,
    eos_of,
    ordinary_among,
    special_ids,
)

_ENCODER_KEYS = "input_ids", "position_ids", "segment_ids"


@dataclass(frozen=True)
class SpanCorruption(Objective):
    """Replace spans with sentinels, as T5 does. The targets are the spans, each after its sentinel.

    A row is one sequence that ends with EOS, and holds as many tokens as fill `seq_len` once the
    spans are out. Batches get `decoder_input_ids`, which is as wide as `targets`.

    >>> data = tl.write([range(10, 18)], "data")
    >>> spans = tl.SpanCorruption(density=0.25, mean_length=2, sentinel_ids=[99, 98], eos_id=1)
    >>> batch = tl.Loader(data, seq_len=8, global_batch_size=1, objective=spans).batch(0)
    >>> batch["input_ids"].tolist(), batch["targets"].tolist()
    ([[10, 11, 12, 13, 14, 15, 99, 1]], [[99, 16, 17, 1]])

    Args:
        density: The share of a row's tokens that are in spans.
        mean_length: The mean number of tokens in a span.
        sentinel_ids: In their order. By default the tokenizer's `<extra_id_0>`, `<extra_id_1>`, ...
        eos_id: What ends the inputs and the targets. By default the data's EOS.
        decoder_start_id: The decoder's first input. By default the loader's `pad_id`.
        target_length: Pad the targets to this width, so that unlike settings can share a batch.
    """

    __module__ = "tokenloom"
    _name = "span_corruption"
    _shift = 0
    _order_version = 2
    _keeps_segments = False
    _decoder_keys = ("decoder_input_ids", "targets")

    density: float = 0.15
    mean_length: float = 3
    _: KW_ONLY
    sentinel_ids: Sequence[int] | None = None
    eos_id: int | None = None
    decoder_start_id: int | None = None
    target_length: int | None = None

    def __post_init__(self) -> None:
        self._check_number("density", 0.99, least=0.001)
        self._check_number("mean_length", 1 << 30, least=1)
        check_whole_number(self, "target_length", minimum=1)
        for name in ("eos_id", "decoder_start_id"):
            if (id_ := getattr(self, name)) is not None:
                set_field(self, name, checked_id(name, id_))
        if self.sentinel_ids is not None:
            ids = [checked_id("Each of sentinel_ids", id_) for id_ in as_list(self.sentinel_ids)]
            if len(set(ids)) < len(ids):
                raise UsageError("sentinel_ids has an id twice. Each span needs one of its own.")
            set_field(self, "sentinel_ids", tuple(ids))

    def _counts(self, tokens: Any) -> tuple[Any, Any]:
        """Return how many of so many tokens are hidden, and in how many spans. Neither ever falls.

        As in T5, a kept token goes before each span, so a lone token is not hidden.
        """
        hidden = np.minimum(np.maximum(np.rint(tokens * self.density), 1), tokens - 1).clip(0)
        spans = np.maximum(np.rint(hidden / self.mean_length), 1)
        spans = np.minimum(spans, np.minimum(hidden, tokens - hidden))
        return hidden.astype(np.int64), spans.astype(np.int64)

    def _inputs(self, tokens: int) -> int:
        hidden, spans = self._counts(tokens)
        return int(tokens - hidden + spans + 1)

    def _positions(self, seq_len: int) -> int:
        too_many = int((seq_len + 2) / (1 - self.density))
        most = bisect_right(range(too_many), seq_len, key=self._inputs) - 1
        return most if most > 1 else 0

    def _transforms(
        self, corpus: Corpus, pad_id: int, seed: int, seq_len: int
    ) -> list[BatchTransform]:
        if corpus.per_token:
            raise UsageError(
                f"The data has {quoted(corpus.per_token)}, which tl.SpanCorruption cannot keep. "
                "Build it as plain text, or use tl.Masked()."
            )
        return [_SpanCutter(self, corpus, pad_id, seed, seq_len)]


class _SpanCutter(KeyedTransform):
    def __init__(
        self, options: SpanCorruption, corpus: Corpus, pad_id: int, seed: int, seq_len: int
    ) -> None:
        super().__init__(corpus, seed)
        # numba is slow to import, so only these objectives load it: now, before workers fork.
        importlib.import_module("tokenloom.loading.objectives.kernels")
        hidden, spans = self._counts = options._counts(np.arange(options._positions(seq_len) + 1))
        self._sentinels = np.array(_sentinels(options, corpus), np.int32)
        if (known := len(self._sentinels)) < spans[-1]:
            raise UsageError(_too_few_sentinels(options, known, int(spans[-1]), int(hidden[-1])))
        needed = int(hidden[-1] + spans[-1]) + 1
        self._widths = seq_len, options.target_length or needed
        if self._widths[1] < needed:
            raise UsageError(
                f"target_length={options.target_length} is too short: the targets of a full row "
                f"need {needed:,}. Raise it, or leave it out."
            )
        ends = options.eos_id, eos_of(corpus), special_ids(corpus).get("</s>")
        if (eos_id := next((id_ for id_ in ends if id_ is not None), None)) is None:
            raise UsageError("The data has no EOS to end the inputs and targets. Pass eos_id=.")
        start_id = pad_id if options.decoder_start_id is None else options.decoder_start_id
        self._marks = eos_id, start_id, pad_id
        self.advice = _advice_on(self._sentinels[: spans[-1]].tolist(), corpus)

    def apply(self, batch: Batch, keys: Words) -> Batch:
        from tokenloom.loading.objectives.kernels import corrupt_spans

        groups = zip((_ENCODER_KEYS, SpanCorruption._decoder_keys), self._widths, strict=True)
        made = {key: np.empty((len(keys), width), np.int32) for own, width in groups for key in own}
        given = batch["input_ids"], batch["segment_ids"], keys
        corrupt_spans(*given, *self._counts, self._sentinels, self._marks, *made.values())
        return batch | made

    def layout(self, before: BatchLayout) -> BatchLayout:
        targets = ArrayLayout("int32", self._widths[1])
        return before | dict.fromkeys(SpanCorruption._decoder_keys, targets)


def _sentinels(options: SpanCorruption, corpus: Corpus) -> Sequence[int]:
    if options.sentinel_ids is not None:
        return options.sentinel_ids
    ids = special if "<extra_id_0>" in (special := special_ids(corpus)) else all_ids(corpus)
    names = takewhile(ids.__contains__, (f"<extra_id_{number}>" for number in count()))
    return [ids[name] for name in names]


def _advice_on(sentinels: list[int], corpus: Corpus) -> str | None:
    if not (corpus.tokenizer and (ordinary := ordinary_among(sentinels, corpus))):
        return None
    return (
        f"tl.SpanCorruption has sentinels that are not special tokens of {corpus.tokenizer.name}, "
        f"such as id {ordinary[0]}. Where a document has their text, the build gave it their ids, "
        "and the model cannot tell those from hidden spans. Pass sentinel_ids that the text does "
        'not use, or build with a tokenizer.json that marks them with "special": true.'
    )


def _too_few_sentinels(options: SpanCorruption, known: int, needed: int, hidden: int) -> str:
    if not known:
        return (
            f"The data has no <extra_id_0> token. Pass sentinel_ids= with {needed:,} ids that the "
            "text does not use, or build with a tokenizer of T5's family."
        )
    owner = "the tokenizer has" if options.sentinel_ids is None else "sentinel_ids has"
    return (
        f"A row has {needed:,} spans, but {owner} only {known:,} sentinels. Lower seq_len, pass "
        f"mean_length={-(-hidden * 10 // known) / 10}, or pass {needed:,} sentinel_ids."
    )

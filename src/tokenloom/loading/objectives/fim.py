"""Fill in the middle: a part of a document moves to its end, and is predicted from both sides."""

import importlib
from copy import copy
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError
from tokenloom.core.hashing import Words
from tokenloom.core.options import set_field
from tokenloom.loading.batch import IGNORE, Batch, BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.objectives.base import KeyedTransform, Objective
from tokenloom.loading.objectives.tokens import (
    all_ids,
    checked_id,
    eos_of,
    ordinary_among,
    special_ids,
)
from tokenloom.loading.packing.base import Spans
from tokenloom.store.storage import Storage

_ROLES = "prefix_id", "middle_id", "suffix_id"
_USUAL_NAMES = (
    ("<fim_prefix>", "<fim_middle>", "<fim_suffix>"),  # StarCoder, Granite
    ("<fim-prefix>", "<fim-middle>", "<fim-suffix>"),  # SantaCoder
    ("<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>"),  # Qwen, CodeGemma
    ("▁<PRE>", "▁<MID>", "▁<SUF>"),  # Code Llama
    ("<｜fim▁begin｜>", "<｜fim▁end｜>", "<｜fim▁hole｜>"),  # DeepSeek
    ("[PREFIX]", "[MIDDLE]", "[SUFFIX]"),  # Codestral
)


@dataclass(frozen=True)
class FIM(Objective):
    """Predict the next token, in documents whose middle has moved to their end.

    Each document of a row is cut at two random places. It then reads PRE prefix SUF suffix MID
    middle (PSM), or PRE SUF suffix MID prefix middle (SPM). BOS and EOS stay at the ends. The
    packing leaves three cells for each document, so no token is lost to the markers.

    >>> data = tl.write([[1, 2, 3, 4, 5, 6]], "data")
    >>> fim = tl.FIM(rate=1, spm_rate=0, prefix_id=91, middle_id=92, suffix_id=93)
    >>> tl.Loader(data, seq_len=11, global_batch_size=1, objective=fim).batch(0)["input_ids"]
    array([[91,  1, 93,  3,  4,  5,  6, 92,  0,  0,  0]], dtype=int32)

    Args:
        rate: The share of documents that are rearranged.
        spm_rate: The share of those that get the SPM layout.
        prefix_id, middle_id, suffix_id: The markers. By default the tokenizer's own, under the
            names that StarCoder, Qwen, Code Llama, DeepSeek or Codestral give them.
    """

    __module__ = "tokenloom"
    _name = "fim"
    _shift = 1
    _extra = 3
    _order_version = 2

    rate: float = 0.5
    spm_rate: float = 0.5
    prefix_id: int | None = None
    middle_id: int | None = None
    suffix_id: int | None = None

    def __post_init__(self) -> None:
        self._check_number("rate", 1)
        self._check_number("spm_rate", 1)
        for role in _ROLES:
            if (id_ := getattr(self, role)) is not None:
                set_field(self, role, checked_id(role, id_))

    def _transforms(
        self, corpus: Corpus, pad_id: int, seed: int, seq_len: int
    ) -> list[BatchTransform]:
        return [_MiddleMover(self, corpus, seed)]


class _MiddleMover(KeyedTransform):
    """Rearranges each span as one sequence: its inputs, and then its last target."""

    _row_keys: Words
    _spans: tuple[Indices, Indices, Indices]
    """Each row's first span, each span's length, and whether it leads into another document."""
    _ends: NDArray[np.int32]
    """The BOS and EOS of each span's source."""
    _cuts: Indices
    _edges: Batch

    def __init__(self, options: FIM, corpus: Corpus, seed: int) -> None:
        super().__init__(corpus, seed)
        # numba is slow to import, so only these objectives load it: now, before workers fork.
        importlib.import_module("tokenloom.loading.objectives.kernels")
        self._corpus, self._rates = corpus, (options.rate, options.spm_rate)
        markers = _markers(options, corpus)
        self._markers = np.array(markers, np.int32)
        self._source_ends = np.array([_ends_of(own, corpus) for own in corpus.sources], np.int32)
        self.advice = _advice_on(markers, corpus) if options.rate else None

    def for_window(self, keys: Words, spans: Spans) -> tuple[BatchTransform, Words]:
        """Look up what a batch does not show. The result takes rows' numbers in place of keys."""
        corpus, made = self._corpus, copy(self)
        spans = spans.take(np.flatnonzero(keys[spans.row]))  # other objectives' rows have no keys
        stops, ones = spans.start + spans.length, np.ones_like(spans.row)
        crosses = corpus.ends.ends(corpus.ends.find(spans.start), ones) == stops
        made._row_keys = keys
        made._spans = np.searchsorted(spans.row, np.arange(len(keys) + 1)), spans.length, crosses
        made._ends = self._source_ends[corpus.token_bases.searchsorted(spans.start, "right") - 1]
        made._cuts = np.empty((len(stops), 4), np.int64)
        # A span's sequence is one longer than its cells, so one end of each column is not in them.
        made._edges = {"input_ids": np.full(len(stops), IGNORE, np.int32)}
        if "weights" in corpus.per_token:  # a target without weight is not in the batch either
            made._edges["input_ids"][:] = corpus.tokens.read_runs(stops, ones)
            weights = corpus.per_token["weights"].read_runs(spans.start, ones)
            made._edges["weights"] = weights.astype(np.float32).view(np.int32)
        if "token_type_ids" in corpus.per_token:
            types = corpus.per_token["token_type_ids"].read_runs(stops, ones)
            made._edges["token_type_ids"] = types.astype(np.int32)
        return made, np.arange(len(keys), dtype=np.uint64)

    def apply(self, batch: Batch, keys: Words) -> Batch:
        from tokenloom.loading.objectives.kernels import choose_middles, move_middles

        ids, targets, markers = batch["input_ids"], batch["targets"], self._markers
        plan, lasts = (keys, *self._spans, self._cuts), self._edges["input_ids"]
        made = batch["position_ids"], batch["segment_ids"]
        options = self._row_keys, self._rates, self._ends, markers
        choose_middles(*plan, *options, ids, targets, lasts, *made)
        move_middles(*plan, markers, lasts, False, ids, targets)
        if (types := batch.get("token_type_ids")) is not None:
            edges = self._edges["token_type_ids"]
            move_middles(*plan, markers[:0], edges, False, types, np.empty_like(ids))
        if (weights := batch.get("weights")) is not None:
            edges = self._edges["weights"]
            move_middles(
                *plan, markers[:0], edges, True, np.empty_like(ids), weights.view(np.int32)
            )
            np.copyto(targets, IGNORE, where=weights == 0)
        return batch


def _ends_of(source: Storage | None, corpus: Corpus) -> list[int]:
    """Return a source's BOS and EOS, with -1 for none. Those of one mix may differ."""
    tokenizer = (source.manifest.tokenizer if source else None) or corpus.tokenizer
    eos_id = source.eos_id if source else None
    ends = tokenizer.bos_id if tokenizer else None, eos_of(corpus) if eos_id is None else eos_id
    return [-1 if id_ is None else id_ for id_ in ends]


def _advice_on(markers: list[int], corpus: Corpus) -> str | None:
    if not (corpus.tokenizer and (ordinary := ordinary_among(markers, corpus))):
        return None
    return (
        f"tl.FIM has markers that are not special tokens of {corpus.tokenizer.name} (id "
        f"{', '.join(map(str, ordinary))}). Where a document has their text, the build gave it "
        "their ids, and FIM does not rearrange that piece. To keep such text as text, build with a "
        'tokenizer.json that lists the markers in added_tokens with "special": true.'
    )


def _markers(options: FIM, corpus: Corpus) -> list[int]:
    """Return the ids of the prefix, the middle and the suffix."""
    ids = [getattr(options, role) for role in _ROLES]
    for look_up in (special_ids, all_ids):  # some tokenizers do not call the markers special
        known = look_up(corpus) if None in ids else {}
        if names := next((own for own in _USUAL_NAMES if known.keys() >= set(own)), None):
            ids = [
                known[name] if id_ is None else id_ for name, id_ in zip(names, ids, strict=True)
            ]
    if missing := [f"{role}=" for role, id_ in zip(_ROLES, ids, strict=True) if id_ is None]:
        raise UsageError(
            f"The data's tokenizer has no markers for tl.FIM, such as {_USUAL_NAMES[0][0]}. Pass "
            f"{', '.join(missing)} with ids that the text does not use, and that the model has."
        )
    if len({*ids, eos_of(corpus)}) < 4:
        found = ", ".join(f"{role}={id_}" for role, id_ in zip(_ROLES, ids, strict=True))
        raise UsageError(f"tl.FIM has {found}. They must differ from each other, and from EOS.")
    return ids

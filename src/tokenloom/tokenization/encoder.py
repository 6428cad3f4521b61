"""Documents to ids, each by an engine that is exact for it. The engine never changes the output."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

import numpy as np

from tokenloom.core.records import Texts
from tokenloom.core.utf8 import decode_in_pieces
from tokenloom.tokenization import cutting, patterns, samples
from tokenloom.tokenization.engines import EngineChoice
from tokenloom.tokenization.engines.base import Documents, Frame, Ids
from tokenloom.tokenization.engines.reference import Reference
from tokenloom.tokenization.spilled import SpilledIds
from tokenloom.tokenization.tokenizer import Tokenizer, parse_definition, steps_of

_PIECES_AT_ONCE = 8
_WORTH_A_REFERENCE = 300
"""Loading the reference costs a few percent of the time for so many times its size in text."""


class Encoder:
    """One process's engines. Making one takes up to a second, so callers keep it.

    If it `defers`, it leaves its first samples to the caller, and so need not load the reference.
    """

    def __init__(self, tokenizer: Tokenizer, choice: EngineChoice, *, defers: bool = False) -> None:
        self._tokenizer, self._dtype, self._name = tokenizer, tokenizer.dtype, choice.name
        self._reference = Reference(tokenizer)
        self.engine = self._reference if choice.kind is Reference else choice.kind(tokenizer)
        self._encoded = self._next_sample = 0
        self._deferred_bytes = _WORTH_A_REFERENCE * len(tokenizer.definition) if defers else 0
        self.samples: list[samples.Sample] = []
        """Those that the caller must compare."""
        self.rerouted = 0
        """How many texts the fast engine has left to the reference."""

    def encode(self, texts: Texts, frame: Frame) -> tuple[Documents, list[int]]:
        """Return the ids, and which texts are long but cannot be cut. Those count as empty."""
        limit = cutting.MAX_UNCUT if self.engine.needs_little_memory else cutting.LONG
        long = np.flatnonzero(texts.sizes > limit).tolist() if self.engine.cuts_long_texts else []
        if not long:
            return self._encode(texts, frame), []
        documents, refused = self._encode(texts.without(long), Frame()).apart(), []
        for i in long:
            try:
                text = texts.data[texts.offsets[i] : texts.offsets[i + 1]]
                documents[i] = np.concatenate(list(self._ids_in_pieces(text)))
            except cutting.Uncuttable:
                refused.append(i)
        return Documents.join(documents, frame, self._dtype), refused

    def spill(self, text: bytes) -> SpilledIds | None:
        """Encode one huge text as `encode` does, but keep its ids out of memory."""
        try:
            return SpilledIds(self._ids_in_pieces(text), self._dtype)
        except cutting.Uncuttable:
            return None

    def encode_strings(self, strings: Sequence[str]) -> list[Ids]:
        """Return the ids of strings that are short enough to need no cutting."""
        return self._encode(Texts.from_strings(strings), Frame()).apart()

    def _ids_in_pieces(self, text: bytes) -> Iterator[Ids]:
        pieces = self._cut(text) if self.engine.cuts_long_texts else decode_in_pieces(text)
        while group := list(islice(pieces, _PIECES_AT_ONCE)):
            yield self._encode(Texts.from_strings(group), Frame()).ids

    def _cut(self, text: bytes) -> Iterator[str]:
        """Cut the text where `cut_text` would, without decoding all of it at once."""
        rest = ""
        cut = partial(cutting.cut_text, encode=self.encode_strings, whole_lines=self._is_for_code)
        for piece in decode_in_pieces(text):
            rest = yield from cut(rest + piece, more=True)
        yield from cut(rest)

    @cached_property
    def _is_for_code(self) -> bool:
        steps = steps_of(parse_definition(self._tokenizer)["pre_tokenizer"], "pretokenizers")
        return any(step.get("pattern") == {"Regex": patterns.CODE} for step in steps)

    def _encode(self, texts: Texts, frame: Frame) -> Documents:
        if not (risky := self.engine.risky(texts)):
            return self._encode_safe(texts, frame)
        documents = self._encode_safe(texts.without(risky), Frame()).apart()
        rest = self._reference.encode(texts.take(risky), Frame()).apart()
        for i, ids in zip(risky, rest, strict=True):
            documents[i] = ids
        self.rerouted += len(risky)
        return Documents.join(documents, frame, self._dtype)

    def _encode_safe(self, texts: Texts, frame: Frame) -> Documents:
        documents = self.engine.encode(texts, frame)
        self._encoded += len(texts.data)
        if self._encoded > self._next_sample and self.engine is not self._reference:
            self._next_sample = self._encoded + samples.EVERY
            self.samples.append(samples.take_sample(texts, self.engine))
            if self._encoded > self._deferred_bytes:
                samples.compare([self.samples.pop()], self._reference, self._name)
        return documents

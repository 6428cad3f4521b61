"""Documents to ids, each by an engine that is exact for it. The engine never changes the output."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from tokenloom.core.errors import Error, quoted
from tokenloom.core.records import Texts
from tokenloom.core.spelling import option
from tokenloom.core.utf8 import decode_in_pieces
from tokenloom.tokenization import cutting
from tokenloom.tokenization.engines import EngineChoice
from tokenloom.tokenization.engines.base import Ids
from tokenloom.tokenization.engines.reference import Reference
from tokenloom.tokenization.spilled import SpilledIds
from tokenloom.tokenization.tokenizer import Tokenizer

_SAMPLE_CHARACTERS = 256
_SAMPLE_EVERY = 1 << 21
"""Bytes between comparisons with the reference. It is so slow that they cost 1% of the time."""
_PIECES_AT_ONCE = 8


class Encoder:
    """One process's engines. Making one takes a third of a second, so callers keep it."""

    def __init__(self, tokenizer: Tokenizer, choice: EngineChoice) -> None:
        self._dtype, self._name = tokenizer.dtype, choice.name
        self._reference = Reference(tokenizer)
        self.engine = self._reference if choice.kind is Reference else choice.kind(tokenizer)
        self._before, self._after = (
            [] if id_ is None else [np.array([id_], np.uint32)]
            for id_ in (tokenizer.bos_id, tokenizer.eos_id)
        )
        self.added_tokens = len(self._before) + len(self._after)
        """How many tokens `join` adds to each document."""
        self._unchecked = _SAMPLE_EVERY
        self.rerouted = 0
        """How many texts the fast engine has left to the reference."""

    def encode(self, texts: Texts) -> list[Ids | None]:
        """Return each text's ids without BOS or EOS, or None if it is long and cannot be cut."""
        is_long = texts.sizes > cutting.LONG
        if not (self.engine.cuts_long_texts and is_long.any()):
            return list(self._encode(texts))
        short = iter(self._encode(texts.take(np.flatnonzero(~is_long).tolist())))
        return [
            self._encode_long(texts.data[texts.offsets[i] : texts.offsets[i + 1]])
            if long
            else next(short)
            for i, long in enumerate(is_long.tolist())
        ]

    def join(self, documents: Sequence[Ids]) -> Ids:
        """Put the documents end to end, each between its BOS and EOS, in the stored width."""
        empty: Ids = np.zeros(0, np.uint32)
        parts = [*self._before, empty, *self._after] * len(documents)
        parts[len(self._before) :: self.added_tokens + 1] = documents
        tokens: Ids = np.concatenate(parts or [empty], dtype=self._dtype, casting="unsafe")
        return tokens

    def spill(self, text: bytes) -> SpilledIds | None:
        """Encode one huge text as `encode` does, but keep its ids out of memory."""
        try:
            return SpilledIds(self._ids_in_pieces(text), self._dtype)
        except cutting.Uncuttable:
            return None

    def frame(self, document: SpilledIds) -> Iterator[Ids]:
        """Yield a document's ids in pieces, between its BOS and EOS, in the stored width."""
        for piece in chain(self._before, document, self._after):
            yield piece.astype(self._dtype, copy=False)

    def encode_strings(self, strings: Sequence[str]) -> list[Ids]:
        """Return the ids of strings that are short enough to need no cutting."""
        return self._encode(Texts.from_strings(strings))

    def _encode_long(self, text: bytes) -> Ids | None:
        try:
            parts = list(self._ids_in_pieces(text))
        except cutting.Uncuttable:
            return None
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _ids_in_pieces(self, text: bytes) -> Iterator[Ids]:
        pieces = self._cut(text) if self.engine.cuts_long_texts else decode_in_pieces(text)
        while group := list(islice(pieces, _PIECES_AT_ONCE)):
            yield np.concatenate(self.encode_strings(group), dtype=self._dtype, casting="unsafe")

    def _cut(self, text: bytes) -> Iterator[str]:
        """Cut the text where `cut_text` would, without decoding all of it at once."""
        rest = ""
        for piece in decode_in_pieces(text):
            rest = yield from cutting.cut_text(rest + piece, self.encode_strings, more=True)
        yield from cutting.cut_text(rest, self.encode_strings)

    def _encode(self, texts: Texts) -> list[Ids]:
        risky, safe = self.engine.risky(texts), texts
        if risky:
            parts = texts.utf8()
            for i in risky:
                parts[i] = b""
            safe = Texts.from_utf8(parts)
        ids = self.engine.encode(safe)
        self._unchecked += len(safe.data)
        if self._unchecked > _SAMPLE_EVERY and self.engine is not self._reference:
            self._unchecked = 0
            self._compare_a_sample(safe)
        if risky:
            for i, right in zip(risky, self._reference.encode(texts.take(risky)), strict=True):
                ids[i] = right
            self.rerouted += len(risky)
        return ids

    def _compare_a_sample(self, texts: Texts) -> None:
        middle = len(texts.data) // 2
        chosen = int(np.searchsorted(texts.offsets, middle, "right"))
        start = max(texts.offsets[chosen - 1], middle - _SAMPLE_CHARACTERS)
        stop = min(texts.offsets[chosen], start + 4 * _SAMPLE_CHARACTERS)
        text = texts.data[start:stop].decode(errors="ignore")[:_SAMPLE_CHARACTERS]
        sample = Texts.from_strings([text])
        if not np.array_equal(self.engine.encode(sample)[0], self._reference.encode(sample)[0]):
            raise Error(
                f"{self._name} and tokenizers disagree on the text {quoted([text])}. Nothing was "
                f"committed. Build into a new folder with {option('engine', 'reference')}, and "
                "please report it."
            )

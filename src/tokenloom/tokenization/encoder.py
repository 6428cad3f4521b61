"""Documents to ids, by whichever engine is right for each. The engine never changes the output."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenloom.core.errors import Error, one_of, quoted
from tokenloom.tokenization import cutting
from tokenloom.tokenization.engines import gigatoken
from tokenloom.tokenization.engines.reference import Ids, Reference
from tokenloom.tokenization.tokenizer import Tokenizer

_SAMPLE = 256
_SAMPLE_EVERY = 1 << 21
"""Characters. The reference is so much slower that this costs 1% of the time."""
_GROUP = 8


class Engine(NamedTuple):
    name: str
    why: str


def choose_engine(tokenizer: Tokenizer, wish: str = "auto") -> Engine:
    if one_of("--engine", wish, ("auto", "reference")) == "reference":
        return Engine("tokenizers", "--engine reference was given")
    if tokenizer.kind == "bytes" and not tokenizer.allow_special:
        return Engine("bytes", "each UTF-8 byte is its own id")
    if reason := gigatoken.obstacle(tokenizer):
        return Engine("tokenizers", f"no fast path for this tokenizer: {reason}")
    return Engine("gigatoken", "byte-level BPE of a shape that is proven equal to tokenizers")


class Encoder:
    """One process's engines. It takes a third of a second to make, so keep it."""

    def __init__(self, tokenizer: Tokenizer, engine: Engine) -> None:
        self._dtype = tokenizer.dtype
        self._bytes = engine.name == "bytes"
        self._reference = Reference(tokenizer)
        self._fast = gigatoken.Fast(tokenizer) if engine.name == "gigatoken" else None
        self._before, self._after = (
            np.array([] if id_ is None else [id_], np.uint32)
            for id_ in (tokenizer.bos_id, tokenizer.eos_id)
        )
        self.frame = len(self._before) + len(self._after)
        """How many tokens `join` adds to each document."""
        self._unchecked = _SAMPLE_EVERY
        self.rerouted = 0
        """How many texts the fast engine has left to the reference."""

    def encode(self, texts: Sequence[str]) -> list[Ids | None]:
        """Each text's ids, without BOS or EOS. None for one that is too long and cannot be cut."""
        if self._bytes:
            return [np.frombuffer(text.encode(), np.uint8) for text in texts]
        if max(map(len, texts), default=0) <= cutting.LONG:
            return list(self._encode(texts))
        short = iter(self._encode([text for text in texts if len(text) <= cutting.LONG]))
        return [next(short) if len(text) <= cutting.LONG else self._long(text) for text in texts]

    def join(self, documents: Sequence[Ids]) -> Ids:
        """The documents end to end, each between its BOS and EOS, in the stored width."""
        frame = [self._before] if len(self._before) else []
        at = len(frame)
        frame += [self._after] * (1 + len(self._after))
        parts = frame * len(documents)
        parts[at :: len(frame)] = documents
        tokens: Ids = np.concatenate(
            parts or [self._after[:0]], dtype=self._dtype, casting="unsafe"
        )
        return tokens

    def _long(self, text: str) -> Ids | None:
        parts = []
        pieces = cutting.pieces(text, self._encode)
        try:
            while group := [piece for _, piece in zip(range(_GROUP), pieces, strict=False)]:
                ids = self._encode(group)
                parts.append(np.concatenate(ids, dtype=self._dtype, casting="unsafe"))
        except cutting.Uncuttable:
            return None
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _encode(self, texts: Sequence[str]) -> list[Ids]:
        if self._fast is None:
            return self._reference.encode(texts)
        risky = self._fast.risky(texts)
        safe = list(texts)
        for i in risky:
            safe[i] = ""
        ids = self._fast.encode(safe)
        self._unchecked += sum(map(len, safe))
        if self._unchecked > _SAMPLE_EVERY:
            self._unchecked = 0
            self._spot_check(self._fast, safe)
        for i, right in zip(risky, self._reference.encode([texts[i] for i in risky]), strict=True):
            ids[i] = right
        self.rerouted += len(risky)
        return ids

    def _spot_check(self, engine: gigatoken.Fast, texts: Sequence[str]) -> None:
        text = texts[len(texts[0]) % len(texts)] or max(texts, key=len)
        start = max(0, (len(text) - _SAMPLE) // 2)
        sample = [text[start : start + _SAMPLE]]
        if not np.array_equal(engine.encode(sample)[0], self._reference.encode(sample)[0]):
            raise Error(
                f"gigatoken and tokenizers disagree on the text {quoted(sample)}. Nothing was "
                "committed. Build into a new folder with --engine reference, and please report it."
            )

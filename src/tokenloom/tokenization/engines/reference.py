"""The reference engine: `tokenizers`, which defines the right ids."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import tokenizers

from tokenloom.core.errors import Error
from tokenloom.core.records import Texts
from tokenloom.tokenization.engines.base import Documents, Engine, Frame, Ids
from tokenloom.tokenization.tokenizer import Tokenizer

_BATCH = 1 << 18
"""Characters in one call. The library's results take about 100 bytes a token."""


class Reference(Engine):
    speed = 2e6

    def __init__(self, tokenizer: Tokenizer, loaded: tokenizers.Tokenizer | None = None) -> None:
        """It loads the definition when it is first used, unless it is given as `loaded`."""
        self._tokenizer, self._name, self._dtype = tokenizer, tokenizer.name, tokenizer.dtype
        self._loaded = loaded

    @cached_property
    def _engine(self) -> tokenizers.Tokenizer:
        engine = self._loaded or tokenizers.Tokenizer.from_str(self._tokenizer.definition)
        engine.encode_special_tokens = not self._tokenizer.allow_special
        return engine

    @staticmethod
    def describe(tokenizer: Tokenizer) -> str:
        return "it defines the right ids"

    def encode(self, texts: Texts, frame: Frame) -> Documents:
        return Documents.join(self._encode(texts), frame, self._dtype)

    def _encode(self, texts: Texts) -> list[Ids]:
        try:
            return [
                np.array(encoding.ids, np.uint32)
                for batch in _batches(texts.strings())
                for encoding in self._engine.encode_batch_fast(batch, add_special_tokens=False)
            ]
        except Exception as error:  # the library raises nothing more exact
            if type(error) is not Exception:
                raise
            raise Error(f"The tokenizer {self._name} cannot encode this text: {error}.") from None


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in texts:
        if batch and size + len(text) > _BATCH:
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += len(text) + 16
    if batch:
        yield batch

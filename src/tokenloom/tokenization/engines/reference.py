"""The reference engine: `tokenizers`, which defines the right ids."""

from collections.abc import Iterator, Sequence

import numpy as np
import tokenizers

from tokenloom.core.errors import Error
from tokenloom.core.records import Texts
from tokenloom.tokenization.engines.base import Engine, Ids
from tokenloom.tokenization.tokenizer import Tokenizer

_BATCH = 1 << 18
"""Characters in one call. The library's results take about 100 bytes a token."""


class Reference(Engine):
    description = "it defines the right ids"
    speed = 2e6

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._name = tokenizer.name
        self._engine = tokenizers.Tokenizer.from_str(tokenizer.definition)
        self._engine.encode_special_tokens = not tokenizer.allow_special

    def encode(self, texts: Texts) -> list[Ids]:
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

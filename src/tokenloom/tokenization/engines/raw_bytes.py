"""The engine of the "bytes" tokenizer."""

from itertools import pairwise

import numpy as np

from tokenloom.core.records import Texts
from tokenloom.tokenization.engines.base import Engine, Ids
from tokenloom.tokenization.tokenizer import Tokenizer


class RawBytes(Engine):
    description = "each UTF-8 byte is its own id"
    speed = 100e6
    cuts_long_texts = False

    def __init__(self, tokenizer: Tokenizer) -> None:
        pass

    @staticmethod
    def obstacle(tokenizer: Tokenizer) -> str | None:
        is_plain = tokenizer.kind == "bytes" and not tokenizer.allow_special
        return None if is_plain else "its ids are not bytes"

    def encode(self, texts: Texts) -> list[Ids]:
        ids = np.frombuffer(texts.data, np.uint8)
        return [ids[start:stop] for start, stop in pairwise(texts.offsets.tolist())]

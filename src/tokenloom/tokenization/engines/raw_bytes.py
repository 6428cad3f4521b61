"""The engine of the "bytes" tokenizer."""

import numpy as np

from tokenloom.core.records import Texts
from tokenloom.tokenization.engines.base import Documents, Engine, Frame
from tokenloom.tokenization.tokenizer import Tokenizer


class RawBytes(Engine):
    speed = 300e6
    cuts_long_texts = False

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._dtype = tokenizer.dtype

    @staticmethod
    def describe(tokenizer: Tokenizer) -> str:
        return "each UTF-8 byte is its own id"

    @staticmethod
    def obstacle(tokenizer: Tokenizer) -> str | None:
        is_plain = tokenizer.kind == "bytes" and not tokenizer.allow_special
        return None if is_plain else "its ids are not bytes"

    def encode(self, texts: Texts, frame: Frame) -> Documents:
        ids = np.frombuffer(texts.data, np.uint8).astype(self._dtype)
        starts, stops = texts.offsets[:-1], texts.offsets[1:]
        ends = [end for end in ((stops, frame.eos), (starts, frame.bos)) if end[1] is not None]
        if ends:  # where one text stops and the next starts, the EOS goes in first
            places = np.concatenate([at for at, _ in ends])
            ids = np.insert(ids, places, np.repeat([id_ for _, id_ in ends], len(texts)))
        return Documents(ids, texts.offsets + len(ends) * np.arange(len(texts) + 1))

"""Where tokens lie in their text, worked out from their sizes. It spares the reference's offsets.

Wherever this could be wrong, the sizes come out too small, never too large: a token may swallow
spaces, and a space that is taken for a prefix may be the text's own. So they are right if they add
up to the size of the text.
"""

import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.tokenization.engines.base import Documents
from tokenloom.tokenization.engines.native.shape import (
    MARK,
    PREPENDING,
    Shape,
    Unsupported,
    shape_of,
    vocabulary_of,
)
from tokenloom.tokenization.files import byte_alphabet
from tokenloom.tokenization.tokenizer import Tokenizer

_BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")


class TokenSizes:
    def __init__(self, shape: Shape, vocab_size: int) -> None:
        self._forms: list[Any] = _normal_forms(shape)
        self._prefix = "always" if _prepends(shape) else shape.prefix
        vocabulary = vocabulary_of(shape)
        ids, added = list(vocabulary.values()), [token["id"] for token in shape.added_tokens]
        self._sizes = np.zeros(vocab_size, np.int64)
        self._is_added, self._is_spaced = np.zeros((2, vocab_size), bool)
        if shape.spelling == "bytes":
            space = byte_alphabet()[ord(" ")]
            self._sizes[ids] = list(map(len, vocabulary))
        else:
            space = MARK if shape.spelling == "marks" else " "
            self._sizes[ids] = [_size(token.replace(space, " ")) for token in vocabulary]
        if self._prefix != "never":
            self._is_spaced[ids] = [token.startswith(space) for token in vocabulary]
        own_space = MARK if shape.spelling == "marks" else " "
        contents = [token["content"].replace(own_space, " ") for token in shape.added_tokens]
        for id_, size in zip(added, map(_size, contents), strict=True):
            self._sizes[id_] = min(size, self._sizes[id_] or size)  # the model may make it too
        self._is_added[added] = True

    def holds_for(self, text: str) -> bool:
        """Tell whether the normalizers leave a text as it is."""
        return text.isascii() or all(unicodedata.is_normalized(form, text) for form in self._forms)

    def of(self, documents: Documents) -> Indices:
        """Return how many bytes of its text each token stands for."""
        ids, sizes = documents.ids, self._sizes[documents.ids]
        if self._prefix != "never":
            may_have_prefix = np.zeros(len(ids) + 1, bool)
            may_have_prefix[1:] = self._is_added[ids] & (self._prefix == "always")
            may_have_prefix[documents.offsets] = True
            sizes -= may_have_prefix[:-1] & self._is_spaced[ids]
        return sizes


def _size(token: str) -> int:
    return 1 if _BYTE_TOKEN.fullmatch(token) else len(token.encode())


def _normal_forms(shape: Shape) -> list[str]:
    """Name the normalizers, without those that only mark spaces or put one in front."""
    steps = shape.normalizers[:-1] if shape.marks_early else shape.normalizers
    return [] if _prepends(shape) else [step["type"] for step in steps]


def _prepends(shape: Shape) -> bool:
    return shape.marks_early and shape.normalizers[:-1] == [PREPENDING]


def spells_out_text(shape: Shape) -> bool:
    """Tell whether the tokens of usual text, end to end, are that text."""
    is_plain = set(_normal_forms(shape)) <= {"NFC", "NFKC"} and shape.prefix != "words"
    return is_plain and shape.model["type"] == "BPE"


def token_sizes(tokenizer: Tokenizer) -> TokenSizes | None:
    """Return None if sizes do not tell where this tokenizer's tokens lie."""
    with suppress(Unsupported):
        if spells_out_text(shape := shape_of(tokenizer)):
            return TokenSizes(shape, tokenizer.vocab_size)
    return None

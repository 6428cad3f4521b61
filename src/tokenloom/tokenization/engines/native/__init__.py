"""Our own engine, compiled by numba: BPE, WordPiece and Unigram, from bytes to ids.

`shape.py` says which tokenizers it takes, and `pipeline.py` has its stages in order.
"""

from importlib import import_module

from tokenloom.core.garbage import without_collecting
from tokenloom.core.records import Texts
from tokenloom.io.machine_code import is_compiled
from tokenloom.tokenization.engines.base import Documents, Engine, Frame
from tokenloom.tokenization.engines.native.shape import Unsupported, check_model, shape_of
from tokenloom.tokenization.tokenizer import Tokenizer

_LOADING = 0.3
_COMPILING = 10.0
"""Seconds. It takes about twice as long, but all later builds gain by it."""


def prepare() -> None:
    """Load numba ahead of time, if this engine is likely to be chosen for a large build."""
    if is_compiled("encode_chunks"):
        from tokenloom.tokenization.engines.native.tables import trie_of

        import_module(f"{__name__}.pipeline")
        trie_of([], [])  # numba starts up when it loads its first kernel


class Native(Engine):
    speed = 200e6
    needs_little_memory = True

    def __init__(self, tokenizer: Tokenizer) -> None:
        from tokenloom.tokenization.engines.native.pipeline import Pipeline  # it loads numba

        with without_collecting():
            self._pipeline = Pipeline(tokenizer)

    @staticmethod
    def describe(tokenizer: Tokenizer) -> str:
        return f"{shape_of(tokenizer).family} of a shape that is proven equal to tokenizers"

    @staticmethod
    def obstacle(tokenizer: Tokenizer) -> str | None:
        try:
            with without_collecting():
                check_model(shape_of(tokenizer), tokenizer.vocab_size)
        except Unsupported as reason:
            return str(reason)
        return None

    @staticmethod
    def seconds_to_start() -> float:
        return _LOADING if is_compiled("encode_chunks") else _COMPILING

    def encode(self, texts: Texts, frame: Frame) -> Documents:
        return self._pipeline.encode(texts, frame)

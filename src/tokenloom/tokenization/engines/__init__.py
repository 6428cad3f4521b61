"""Engines turn text into ids. All give the ids of `tokenizers`; they differ in speed."""

from typing import NamedTuple

from tokenloom.core.spelling import option
from tokenloom.tokenization.engines.base import Engine
from tokenloom.tokenization.engines.gigatoken import Gigatoken
from tokenloom.tokenization.engines.raw_bytes import RawBytes
from tokenloom.tokenization.engines.reference import Reference
from tokenloom.tokenization.tokenizer import Tokenizer

FAST_ENGINES: dict[str, type[Engine]] = {"bytes": RawBytes, "gigatoken": Gigatoken}
"""The first that has no obstacle runs. If all have one, the last one's is reported."""


class EngineChoice(NamedTuple):
    name: str
    kind: type[Engine]
    why: str


def choose_engine(tokenizer: Tokenizer, *, fast: bool = True) -> EngineChoice:
    why = f"{option('engine', 'reference')} was given"
    for name, kind in FAST_ENGINES.items() if fast else ():
        if (obstacle := kind.obstacle(tokenizer)) is None:
            return EngineChoice(name, kind, kind.description)
        why = f"no fast path for this tokenizer: {obstacle}"
    return EngineChoice("tokenizers", Reference, why)

"""Engines turn text into ids. All give the ids of `tokenizers`; they differ in speed."""

from typing import NamedTuple

from tokenloom.core.spelling import option
from tokenloom.tokenization.engines.base import Engine
from tokenloom.tokenization.engines.gigatoken import Gigatoken
from tokenloom.tokenization.engines.native import Native
from tokenloom.tokenization.engines.raw_bytes import RawBytes
from tokenloom.tokenization.engines.reference import Reference
from tokenloom.tokenization.tokenizer import Tokenizer

FAST_ENGINES: dict[str, type[Engine]] = {
    "bytes": RawBytes,
    "gigatoken": Gigatoken,
    "native": Native,
}
"""If all have an obstacle, the last one's is reported."""


class EngineChoice(NamedTuple):
    name: str
    kind: type[Engine]
    why: str


def choose_engine(tokenizer: Tokenizer, size: float, *, fast: bool = True) -> EngineChoice:
    """Choose the engine that would be the first to finish `size` bytes, counting its start."""
    if not fast:
        return EngineChoice("tokenizers", Reference, f"{option('engine', 'reference')} was given")

    def seconds(kind: type[Engine]) -> float:
        return kind.seconds_to_start() + size / kind.speed

    obstacles = {}
    for name, kind in sorted(FAST_ENGINES.items(), key=lambda entry: seconds(entry[1])):
        if (obstacle := kind.obstacle(tokenizer)) is not None:
            obstacles[name] = obstacle
        elif seconds(kind) <= seconds(Reference):
            return EngineChoice(name, kind, kind.describe(tokenizer))
        else:
            return EngineChoice("tokenizers", Reference, "too little text to start a faster one")
    why = f"no fast path for this tokenizer: {obstacles[list(FAST_ENGINES)[-1]]}"
    return EngineChoice("tokenizers", Reference, why)

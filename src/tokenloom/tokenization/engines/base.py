"""The protocol that every engine meets, and the form of its results."""

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.records import Texts
from tokenloom.tokenization.tokenizer import Tokenizer

Ids = NDArray[np.unsignedinteger]


class Frame(NamedTuple):
    """The ids that go before and after each document."""

    bos: int | None = None
    eos: int | None = None


class Documents(NamedTuple):
    """Documents end to end. Document i is `ids[offsets[i] : offsets[i + 1]]`."""

    ids: Ids
    offsets: Indices

    @classmethod
    def join(cls, documents: Sequence[Ids], frame: Frame, dtype: str) -> "Documents":
        before, after = ([] if id_ is None else [np.array([id_], dtype)] for id_ in frame)
        added, empty = len(before) + len(after), np.zeros(0, dtype)
        parts = [*before, empty, *after] * len(documents)
        parts[len(before) :: added + 1] = documents
        ids = np.concatenate(parts or [empty], dtype=dtype, casting="unsafe")
        return cls(ids, to_offsets([len(document) + added for document in documents]))

    @property
    def lengths(self) -> Indices:
        return self.offsets[1:] - self.offsets[:-1]

    def apart(self) -> list[Ids]:
        return [self.ids[start:stop] for start, stop in pairwise(self.offsets.tolist())]


class Engine(Protocol):
    speed: ClassVar[float]
    """Roughly, in bytes a second on one core. It decides on the engine and on workers."""
    cuts_long_texts: ClassVar[bool] = True
    """Whether a long text must be given in pieces, to bound memory."""
    needs_little_memory: ClassVar[bool] = False
    """Whether it takes any text whole that is too short to be refused as unbroken."""

    def __init__(self, tokenizer: Tokenizer) -> None: ...

    @staticmethod
    def describe(tokenizer: Tokenizer) -> str:
        """Say why it may run this tokenizer, for the build's summary."""

    @staticmethod
    def obstacle(tokenizer: Tokenizer) -> str | None:
        """Say why the engine cannot run this tokenizer exactly, or return None if it can."""
        return None

    @staticmethod
    def seconds_to_start() -> float:
        """Estimate how much longer than the reference it takes to start."""
        return 0.0

    def risky(self, texts: Texts) -> list[int]:
        """List the texts that the engine could get wrong. The reference encodes those."""
        return []

    def encode(self, texts: Texts, frame: Frame) -> Documents:
        """Return each text's ids within the frame, in the tokenizer's `dtype`."""

"""The protocol that every engine meets."""

from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.records import Texts
from tokenloom.tokenization.tokenizer import Tokenizer

Ids = NDArray[np.unsignedinteger]


class Engine(Protocol):
    description: ClassVar[str]
    """Why it may run, for the build's summary."""
    speed: ClassVar[float]
    """Roughly, in bytes a second on one core. It only decides whether workers pay off."""
    cuts_long_texts: ClassVar[bool] = True
    """Whether a long text must be given in pieces, to bound memory."""
    is_byte_level: ClassVar[bool] = False
    """Whether its tokenizers' vocabularies all write each byte as one character."""

    def __init__(self, tokenizer: Tokenizer) -> None: ...

    @staticmethod
    def obstacle(tokenizer: Tokenizer) -> str | None:
        """Say why the engine cannot run this tokenizer exactly, or return None if it can."""
        return None

    def risky(self, texts: Texts) -> list[int]:
        """List the texts that the engine could get wrong. The reference encodes those."""
        return []

    def encode(self, texts: Texts) -> list[Ids]:
        """Return each text's ids, without BOS or EOS."""

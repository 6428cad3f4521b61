"""Language identification."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tokenloom.core.records import Texts


@dataclass(frozen=True)
class LanguageMeasure:
    name: str = "language"
    key: str = "language 0"
    speed: float = 20e6
    whole: bool = False

    def measure(self, texts: Texts) -> dict[str, NDArray[Any]]:
        """Return `language`, an array of the type "U3", and `language_score`."""
        raise NotImplementedError

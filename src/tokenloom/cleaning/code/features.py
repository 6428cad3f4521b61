"""The table of feature spaces: named sets of static measurements of source code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tokenloom.cleaning.code import compiler, grewe, instructions

SPACES: dict[str, tuple[Sequence[str], Callable[[str, str], list[float]]]] = {
    "grewe": (grewe.NAMES, grewe.grewe),
    "autophase": (instructions.AUTOPHASE, instructions.autophase),
    "instcount": (instructions.INSTCOUNT, instructions.instcount),
}


@dataclass(frozen=True)
class FeatureExtractor:
    """Computes a document's feature vector, one space after another, or raises `Reject`."""

    spaces: tuple[str, ...]
    language: str

    @property
    def names(self) -> dict[str, list[str]]:
        return {space: list(SPACES[space][0]) for space in self.spaces}

    @property
    def libraries(self) -> dict[str, str]:
        return {"clang": compiler.version("clang")}

    def __call__(self, text: str) -> list[float]:
        return [value for space in self.spaces for value in SPACES[space][1](self.language, text)]

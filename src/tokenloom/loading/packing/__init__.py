"""Packings: how a row's number becomes spans of documents."""

from tokenloom.core.errors import one_of
from tokenloom.loading.packing.rows import Packing
from tokenloom.loading.packing.windows import Concat, RandomWindows

PACKINGS: dict[str, type[Packing]] = {kind._name: kind for kind in (Concat, RandomWindows)}


def choose_packing(choice: str | Packing | None) -> Packing:
    if isinstance(choice, Packing):
        return choice
    if isinstance(choice, type) and issubclass(choice, Packing):
        return choice()
    return PACKINGS[one_of("packing", "concat" if choice is None else choice, PACKINGS)]()

"""Packings: how a row's number becomes spans of documents."""

from tokenloom.core.errors import UsageError, one_of, quoted
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.packing.documents import BestFit, Bucketed, Padded
from tokenloom.loading.packing.rows import Packing
from tokenloom.loading.packing.windows import Concat, RandomWindows

PACKINGS: dict[str, type[Packing]] = {
    kind._name: kind for kind in (Concat, RandomWindows, BestFit, Padded, Bucketed)
}
_BY_KIND = {"text": "concat", "conversations": "best_fit", "rows": "padded"}


def choose_packing(choice: str | Packing | None, corpus: Corpus) -> Packing:
    if isinstance(choice, Packing):
        return choice
    if isinstance(choice, type) and issubclass(choice, Packing):
        return choice()
    if choice is None:
        kinds = sorted({storage.manifest.kind for storage in corpus.present.values()})
        if len(kinds) > 1 or kinds[0] not in _BY_KIND:
            raise UsageError(
                f"The data is of the kinds {quoted(kinds)}, which have no one packing. "
                'Choose one, as in packing="best_fit".'
            )
        choice = "padded" if "features" in corpus.columns else _BY_KIND[kinds[0]]
    return PACKINGS[one_of("packing", choice, PACKINGS)]()

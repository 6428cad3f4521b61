"""Packings: how a row becomes spans of documents. A new one is a module and an entry below."""

from tokenloom.core.errors import UsageError, one_of, quoted
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.packing.base import Packing
from tokenloom.loading.packing.documents import BestFit, Bucketed, Padded
from tokenloom.loading.packing.windows import Concat, RandomWindows

PACKINGS: dict[str, type[Packing]] = {
    kind._name: kind for kind in (Concat, RandomWindows, BestFit, Padded, Bucketed)
}
_DEFAULTS = {
    "text": Concat(),
    "conversations": BestFit(),
    "preferences": Padded(),
    "rows": Padded(),
}


def as_packing(choice: str | Packing | None) -> Packing | None:
    if isinstance(choice, Packing | None):
        return choice
    if isinstance(choice, type) and issubclass(choice, Packing):
        return choice()
    return PACKINGS[one_of("packing", choice, PACKINGS)]()


def packing_for(corpus: Corpus, packing: Packing | None) -> Packing:
    """Check that a packing suits the data, or choose the default for its kind."""
    if packing is None:
        kinds = sorted({storage.manifest.kind for storage in corpus.present.values()})
        if len(kinds) > 1 or kinds[0] not in _DEFAULTS:
            raise UsageError(
                f"The data is of the kinds {quoted(kinds)}, which have no one packing. "
                'Choose one, as in packing="best_fit".'
            )
        return Padded() if corpus.per_document else _DEFAULTS[kinds[0]]
    if not packing._one_document and "features" in corpus.per_document:
        raise UsageError(
            "This data has features, which need one document in each row. "
            'Pass packing="padded" or "bucketed", or features=False.'
        )
    return packing

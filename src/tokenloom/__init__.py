"""tokenloom turns raw text into training batches for language models.

    import tokenloom as tl

    data = tl.build("corpus/", "data/web", tokenizer="gpt2")
    for batch in tl.Loader(data, seq_len=2048, global_batch_size=512):
        ...

The names in `__all__` are public, as are those of the modules in `frameworks` and `compat`, and
of `formats.tfrecord`. The rest is internal, and may change.
"""

__version__ = "0.2.0"

# Names are imported on first use, so that the command line can take charge of Ctrl-C before
# anything slow is imported. Even `typing` is slow enough to avoid.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tokenloom.api.attributes import annotate, export
    from tokenloom.api.building import build, clean, train_tokenizer
    from tokenloom.api.converting import convert
    from tokenloom.api.curating import curate
    from tokenloom.api.examining import check, report
    from tokenloom.api.tokens import open, write
    from tokenloom.cleaning.functions import Step
    from tokenloom.core.errors import Error
    from tokenloom.core.records import Origin, Reject
    from tokenloom.curation.filters.classifier import FastText
    from tokenloom.loading.features import FeatureTokens
    from tokenloom.loading.loader import Loader
    from tokenloom.loading.mix import Mix
    from tokenloom.loading.objectives import FIM, Causal, Holes, Masked, Objective, SpanCorruption
    from tokenloom.loading.order.blocks import BlockShuffle
    from tokenloom.loading.packing.documents import BestFit, Bucketed, Padded
    from tokenloom.loading.packing.windows import Concat, RandomWindows
    from tokenloom.loading.tracing import Span
    from tokenloom.recipe.loading import load
    from tokenloom.store.dataset import Dataset
else:

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names.split():
                globals()[name] = getattr(__import__(f"tokenloom.{module}", fromlist=[name]), name)
                return globals()[name]
        raise AttributeError(f"module 'tokenloom' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_EXPORTS = {
    "api.attributes": "annotate export",
    "api.building": "build clean train_tokenizer",
    "api.converting": "convert",
    "api.curating": "curate",
    "api.examining": "check report",
    "api.tokens": "open write",
    "cleaning.functions": "Step",
    "core.errors": "Error",
    "core.records": "Origin Reject",
    "curation.filters.classifier": "FastText",
    "loading.order.blocks": "BlockShuffle",
    "loading.features": "FeatureTokens",
    "loading.loader": "Loader",
    "loading.mix": "Mix",
    "loading.objectives": "Causal FIM Holes Masked Objective SpanCorruption",
    "loading.packing.documents": "BestFit Bucketed Padded",
    "loading.packing.windows": "Concat RandomWindows",
    "loading.tracing": "Span",
    "recipe.loading": "load",
    "store.dataset": "Dataset",
}

__all__ = [
    "FIM",
    "BestFit",
    "BlockShuffle",
    "Bucketed",
    "Causal",
    "Concat",
    "Dataset",
    "Error",
    "FastText",
    "FeatureTokens",
    "Holes",
    "Loader",
    "Masked",
    "Mix",
    "Objective",
    "Origin",
    "Padded",
    "RandomWindows",
    "Reject",
    "Span",
    "SpanCorruption",
    "Step",
    "annotate",
    "build",
    "check",
    "clean",
    "convert",
    "curate",
    "export",
    "load",
    "open",
    "report",
    "train_tokenizer",
    "write",
]

"""tokenloom turns raw text into training batches for language models.

    import tokenloom as tl

    data = tl.build("corpus/", "data/web", tokenizer="gpt2")
    for batch in tl.Loader(data, seq_len=2048, global_batch_size=512):
        ...

The names in `__all__` are public, as are those of the modules in `frameworks` and `compat`, and
of `formats.tfrecord`. The rest is internal, and may change.
"""

__version__ = "0.1.0"

from tokenloom.api import build, check, clean, convert, open, report, train_tokenizer, write
from tokenloom.core.errors import Error
from tokenloom.core.records import Origin, Reject
from tokenloom.loading.blocks import BlockShuffle
from tokenloom.loading.features import FeatureTokens
from tokenloom.loading.loader import Loader
from tokenloom.loading.mix import Mix
from tokenloom.loading.objectives import Causal, Holes, Masked
from tokenloom.loading.packing.documents import BestFit, Bucketed, Padded
from tokenloom.loading.packing.windows import Concat, RandomWindows
from tokenloom.loading.tracing import Span
from tokenloom.store.dataset import Dataset

__all__ = [
    "BestFit",
    "BlockShuffle",
    "Bucketed",
    "Causal",
    "Concat",
    "Dataset",
    "Error",
    "FeatureTokens",
    "Holes",
    "Loader",
    "Masked",
    "Mix",
    "Origin",
    "Padded",
    "RandomWindows",
    "Reject",
    "Span",
    "build",
    "check",
    "clean",
    "convert",
    "open",
    "report",
    "train_tokenizer",
    "write",
]

"""What every objective provides."""

from typing import ClassVar

from tokenloom.loading.batch import BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.setting import LoaderSetting


class Objective(LoaderSetting):
    _shift: ClassVar[int]
    """1 if each position's target is the next token. With 0, only the transforms set targets."""

    def _transforms(self, corpus: Corpus, pad_id: int, seed: int) -> list[BatchTransform]:
        """Check the options against the data, and return the steps that finish each batch."""
        return []

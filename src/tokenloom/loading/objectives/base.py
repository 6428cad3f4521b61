"""What every objective provides."""

from typing import ClassVar

from tokenloom.loading.batch import BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.setting import LoaderSetting


class Objective(LoaderSetting):
    _shift: ClassVar[int]
    """1 if each position's target is the next token. With 0, only the transforms set targets."""
    _extra: ClassVar[int] = 0
    """The cells that it may add to each document of a row. The packing leaves room for them."""
    _keeps_segments: ClassVar[bool] = True
    """Whether each cell still belongs to the document that `segment_ids` names, so that a ban can
    follow the transforms and move nothing. Otherwise they get the banned tokens as padding."""
    _decoder_keys: ClassVar[tuple[str, ...]] = ()
    """The arrays that are not aligned with `input_ids`."""

    def _positions(self, seq_len: int) -> int:
        """Return how many positions of one document make a row of `seq_len`."""
        return seq_len - self._extra

    def _transforms(
        self, corpus: Corpus, pad_id: int, seed: int, seq_len: int
    ) -> list[BatchTransform]:
        """Check the options against the data, and return the steps that finish each batch.

        They get rows of at least `seq_len` and `_positions` cells, and must give rows of `seq_len`.
        Under bucketing, they get and give the batch's own width.
        """
        return []

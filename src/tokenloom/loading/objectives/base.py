"""What every objective provides."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError
from tokenloom.core.hashing import Words, draw, key_of
from tokenloom.core.options import set_field
from tokenloom.core.spelling import option
from tokenloom.loading.batch import Batch, BatchTransform
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.setting import LoaderSetting


class Objective(LoaderSetting):
    """What a model is asked to predict. For one of your own, subclass it and write `apply`.

    `apply(self, batch, random)` gets some rows as a dict of arrays, and returns them with the same
    shapes and dtypes. It may work in place. A row's result must depend only on that row, on the
    object's attributes, and on `random`. It is then fresh in each epoch, and exact on resume.

    `random.uniform(name, count=None)` and `random.integers(name, stop, count=None)` give one number
    for each row, or `count` of them. Each name has its own numbers.

    >>> class DropTargets(tl.Objective):
    ...     def apply(self, batch, random):
    ...         targets = batch["targets"]
    ...         targets[random.uniform("drop", targets.shape[1]) < 0.5] = -100
    ...         return batch
    >>> data = tl.write([[1, 2, 3, 4, 5]], "data")
    >>> tl.Loader(data, seq_len=4, global_batch_size=1, objective=DropTargets()).batch(0)["targets"]
    array([[   2, -100,    4,    5]], dtype=int32)

    A state records the class's name and the public attributes. Three of those are settings.

    Attributes:
        causal: By default `targets` arrives with the next tokens. If False, it is all -100.
        room: How many cells of padding each row has at least, for each of its documents.
        new_arrays: Arrays that `apply` adds, shaped as `input_ids`: `{name: "int32" or "float32"}`.
    """

    __module__ = "tokenloom"

    if TYPE_CHECKING:  # only a user's subclass has it

        def apply(self, batch: Batch, random: Any) -> Batch: ...

    _shift: int
    """1 if each position's target is the next token. With 0, only the transforms set targets."""
    _extra: int = 0
    """The cells that it may add to each document of a row. The packing leaves room for them."""
    _keeps_segments: bool = True
    """Whether each cell still belongs to the document that `segment_ids` names, so that a ban can
    follow the transforms and move nothing. Otherwise they get the banned tokens as padding."""
    _decoder_keys: tuple[str, ...] = ()
    """The arrays that are not aligned with `input_ids`."""
    _order_version: int = 1
    """The first version of the order that has it. Earlier releases then refuse its states."""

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

    def _check_number(self, name: str, most: float, least: float = 0) -> None:
        value = getattr(self, name)
        if not (isinstance(value, Real) and least <= float(value) <= most):
            raise UsageError(
                f"{option(name)} must be a number from {least} to {most:,}, not {value!r}."
            )
        set_field(self, name, float(value))


class KeyedTransform(BatchTransform):
    """Gives each row of each source a key, which is new in every epoch."""

    def __init__(self, corpus: Corpus, seed: int) -> None:
        self._keys = np.array([key_of("objective", seed, n) for n in corpus.names], np.uint64)

    def row_keys(self, sources: Indices, epochs: Indices, rows: Indices) -> Words:
        return draw(draw(self._keys[sources], epochs), rows)

"""The causal objective. It needs no transform, since a window reads shifted targets directly."""

from dataclasses import dataclass

from tokenloom.loading.objectives.base import Objective


@dataclass(frozen=True)
class Causal(Objective):
    """Predict the next token: `targets` is `input_ids` moved one place to the left.

    >>> data = tl.write([[1, 2, 3, 4]], "data")
    >>> tl.Loader(data, seq_len=3, global_batch_size=1, objective=tl.Causal()).batch(0)["targets"]
    array([[2, 3, 4]], dtype=int32)
    """

    __module__ = "tokenloom"
    _name = "causal"
    _shift = 1

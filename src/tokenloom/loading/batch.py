"""What a batch holds, and the protocol for steps that rewrite one."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.hashing import Words

if TYPE_CHECKING:
    from tokenloom.loading.packing.base import Spans

Batch = dict[str, NDArray[Any]]
IGNORE = -100
"""The target that PyTorch's cross-entropy leaves out."""


def padding_of(key: str, pad_id: int) -> int:
    """Return what an array holds where there is padding."""
    return {"input_ids": pad_id, "targets": IGNORE, "hole_lengths": -1}.get(key, 0)


class ArrayLayout(NamedTuple):
    dtype: str
    width: int | None
    """None if the width varies from step to step."""
    per: str = "token"
    """"token" for a value at each position, "document" for one vector in each row, or "row" for
    one number in each row. An array of the last kind has no axis for its width.
    """


BatchLayout = dict[str, ArrayLayout]


class BatchTransform(ABC):
    """Rewrites each batch just before it is delivered. A row's result depends only on that row."""

    advice: str | None = None
    """What a loader warns of, once, when it is made."""

    @abstractmethod
    def row_keys(self, sources: Indices, epochs: Indices, rows: Indices) -> Words:
        """Return the number that decides each row's result, such as its random key."""

    @abstractmethod
    def apply(self, batch: Batch, keys: Words) -> Batch:
        """Rewrite a batch, in place if that is cheaper. A padding row has the key 0."""

    def for_window(self, keys: Words, spans: "Spans") -> tuple["BatchTransform", Words]:
        """Return the transform and the keys for one window, if they depend on its spans.

        Only the rows that this transform gets have a key other than 0.
        """
        return self, keys

    def layout(self, before: BatchLayout) -> BatchLayout:
        """Describe the arrays that `apply` returns, given those that it receives."""
        return before

"""A data module for PyTorch Lightning that resumes exactly, on any number of ranks."""

import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from tokenloom.core.errors import UsageError
from tokenloom.frameworks._common import needing
from tokenloom.frameworks.torch import Batches
from tokenloom.loading.loader import Loader, feed_of

# Lightning is published under two names, and a Trainer takes only the classes of its own.
if not TYPE_CHECKING and "pytorch_lightning" in sys.modules and "lightning" not in sys.modules:
    from pytorch_lightning import LightningDataModule
else:
    with needing("lightning"):
        from lightning.pytorch import LightningDataModule

__all__ = ["DataModule"]

Maker = Callable[..., Loader | Batches]


class DataModule(LightningDataModule):  # type: ignore[misc]
    """Feeds a `Trainer`, and keeps the loader's state in its checkpoints.

    `train` and `val` are functions that take `rank` and `world_size`, and return a finite loader or
    the `Batches` of one. They are called once the trainer has started its processes. An epoch of
    Lightning's is the loader's whole length. Each validation begins at its loader's first step.

    >>> from functools import partial
    >>> data = tl.write([[1, 2, 3]], "data")
    >>> module = DataModule(partial(tl.Loader, data, seq_len=2, global_batch_size=1, steps=100))
    """

    def __init__(self, train: Maker, *, val: Maker | None = None) -> None:
        super().__init__()
        if not callable(train) or not (val is None or callable(val)):
            raise UsageError(
                "The ranks are not known until the trainer starts, so pass a function that makes "
                "the loader, such as functools.partial(tl.Loader, data, seq_len=..., ...)."
            )
        self._make_train, self._make_val = train, val
        self._train: Batches | None = None
        self._saved: dict[str, Any] | None = None
        self._anchor: tuple[int, int] | None = None
        """The loader's step at some moment, and the trainer's count of batches at that moment."""
        if val is not None:  # Lightning validates if and only if this hook is overridden
            self.val_dataloader = self._val_dataloader

    def train_dataloader(self) -> "_Pass":
        self._train = self._make(self._make_train)
        if self._saved:
            self._train.load_state_dict(self._saved)
        return _Pass(self._train, self._step)

    def state_dict(self) -> dict[str, Any]:
        """Return the state after the batches that were trained on, whatever has been fetched."""
        return self._train.state_dict(step=self._step()) if self._train else self._saved or {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume from a state of this class, or of a loader."""
        if state_dict:
            self._saved, self._anchor = state_dict, None
            if self._train:
                self._train.load_state_dict(state_dict)

    def _val_dataloader(self) -> "_Pass":
        assert self._make_val
        return _Pass(self._make(self._make_val), lambda: 0)

    def _make(self, maker: Maker) -> Batches:
        position = self.trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        rank, world_size = position["rank"], position["num_replicas"]
        made = maker(rank=rank, world_size=world_size)
        batches = made if isinstance(made, Batches) else Batches(made)
        feed = feed_of(batches.loader)
        if (feed.share.rank, feed.share.world_size) != (rank, world_size):
            raise UsageError("Pass the rank and world_size that your function gets to its loader.")
        if feed.length is None:
            raise UsageError("Lightning needs a length. Give the loader epochs, or steps.")
        return batches

    def _step(self) -> int:
        """Work out the loader's step from the trainer's count, which its checkpoints restore."""
        assert self._train
        trained = int(self.trainer.fit_loop.epoch_loop.batch_progress.total.processed)
        self._anchor = step, trained_then = self._anchor or (self._train.loader.step, trained)
        step += trained - trained_then
        return (step - 1) % len(self._train) + 1 if step else 0


class _Pass:
    """One pass over some batches, from the step that `first_step` names."""

    def __init__(self, batches: Batches, first_step: Callable[[], int]) -> None:
        self._batches, self._first_step = batches, first_step

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        # This runs at the first batch. Lightning may call iter() before it has restored its count.
        self._batches.loader.seek(self._first_step() % len(self))
        yield from self._batches

"""DialoGPT's `data_loader.py`. It needs PyTorch."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenloom.api import tokens as tokens_api
from tokenloom.core.errors import UsageError, warn, whole_number
from tokenloom.core.hashing import key_of
from tokenloom.core.options import PathLike
from tokenloom.loading.loader import Loader
from tokenloom.loading.packing.documents import Bucketed
from tokenloom.store.dataset import Dataset, storage_of

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["BucketingDataLoader", "DistributedBucketingDataLoader"]


class BucketingDataLoader:
    """Yields int64 `(input_ids, position_ids, token_type_ids, labels)`, padded with 0, 0, 0, -1.

    `db_name` is a shelve database, or a dataset built with `format="dialogpt"`. Each pass is the
    next epoch, and `epoch` may be set. Examples over `max_seq_len` are left out, with a warning.

    >>> data = tl.write([{"ids": [7, 8, 9], "token_type_ids": [0, 1, 1]}], "data")
    >>> [labels.tolist() for *_, labels in BucketingDataLoader(data, 1, max_seq_len=4)]
    [[[8, 9, -1, -1]]]
    """

    _rank, _replicas = 0, 1

    def __init__(
        self,
        db_name: Dataset | PathLike,
        batch_size: int,
        max_seq_len: int,
        bucket: int = 100,
        shuffle: bool = True,
        *,
        seed: int = 0,
    ) -> None:
        self._data = db_name if isinstance(db_name, Dataset) else tokens_api.open(db_name)
        if "token_type_ids" not in storage_of(self._data).columns:
            raise UsageError(f"{storage_of(self._data).location} holds no dialogues.")
        self._options: dict[str, Any] = {
            "seq_len": max_seq_len,
            "global_batch_size": whole_number("batch_size", batch_size) * self._replicas,
            "rank": self._rank,
            "world_size": self._replicas,
            "packing": Bucketed(overflow="drop", window=bucket),
            "shuffle": "full" if shuffle else "none",
            "pad_id": 0,
        }
        self.epoch, self._seed = 0, whole_number("seed", seed)
        once = Loader(self._data, epochs=1, **self._options)
        self._length = len(once)
        if long := once.summary()["sources"]["default"]["dropped"].get("too long"):
            warn(f"{long['documents']:,} examples are over max_seq_len, and are left out.")

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[tuple["Tensor", ...]]:
        """Yield one epoch. With several ranks, repeated examples fill up the last batches."""
        import torch

        end = {"epochs": 1} if self._replicas == 1 else {"steps": self._length}
        options: Any = self._options | end | {"seed": key_of(self._seed, self.epoch)}
        self.epoch += 1
        for batch in Loader(self._data, **options):
            rows = batch["segment_ids"][:, 0] > 0
            batch["targets"] = np.maximum(batch["targets"], -1)
            ids, positions, types, labels = (
                torch.from_numpy(batch[key][rows].astype(np.int64))
                for key in ("input_ids", "position_ids", "token_type_ids", "targets")
            )
            yield ids, positions, types, labels


class DistributedBucketingDataLoader(BucketingDataLoader):
    """One rank's loader, with `batch_size` rows. All ranks get equally many, equally wide batches.

    >>> data = tl.write([{"ids": [7, 8, 9], "token_type_ids": [0, 1, 1]}] * 8, "data")
    >>> len(DistributedBucketingDataLoader(0, 2, data, batch_size=2, max_seq_len=4))
    2
    """

    def __init__(self, rank: int, num_replica: int, *arguments: Any, **options: Any) -> None:
        self._rank, self._replicas = rank, whole_number("num_replica", num_replica, minimum=1)
        super().__init__(*arguments, **options)

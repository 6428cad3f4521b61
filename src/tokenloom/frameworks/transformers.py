"""Batches for the models of `transformers`, and a dataset for its `Trainer`.

Causal models shift `labels` themselves. So each row gets one more column, and `labels` is our
`targets` moved one place to the right: the model's loss is then exactly the loss on `targets`.
"""

from collections import UserDict
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.errors import UsageError, warn
from tokenloom.frameworks import torch as ours
from tokenloom.frameworks._common import needing
from tokenloom.loading.batch import IGNORE, Batch
from tokenloom.loading.feed import Feed
from tokenloom.loading.loader import Loader, feed_of

with needing("torch"):
    import torch
    from torch.types import Device

__all__ = ["Batches", "TrainerDataset"]


class Batches(ours.Batches):
    """Batches for `model(**batch)`. Otherwise as `tokenloom.frameworks.torch.Batches`.

    Restarting `position_ids` keep packed documents apart. For a model that does not look at them,
    pass its dtype as `mask_dtype` to get a 4-D `attention_mask`.

    >>> loader = tl.Loader(tl.write([[1, 2, 3]], "data"), seq_len=2, global_batch_size=1)
    >>> next(iter(Batches(loader)))["labels"].tolist()
    [[-100, 2, 3]]
    """

    def __init__(
        self,
        loader: Loader,
        *,
        device: Device = None,
        prefetch: int = 2,
        mask_dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(loader, device=device, prefetch=prefetch)
        if self._feed.share.microbatch_size:
            raise UsageError(
                "A model takes one microbatch at a time. Leave out microbatch_size, and cut each "
                "tensor with .split(size)."
            )
        self._mask_dtype = mask_dtype

    def _on_host(self, batch: Batch) -> Batch:
        return _for_model(batch, self._feed)

    def _on_device(self, batch: dict[str, Any]) -> dict[str, Any]:
        return _without_cache(_with_mask(batch, self._feed, self._mask_dtype), self._feed)


class TrainerDataset(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    """Every row of a finite loader's global batches, in order. `Trainer` divides them among ranks.

    Pass `collate` as its `data_collator`: others let packed documents see each other. `Trainer`
    shuffles the rows again unless `train_sampling_strategy="sequential"`, which staged weights
    need. `mask_dtype` is as for `Batches`.

    >>> loader = tl.Loader(tl.write([[1, 2, 3]], "data"), seq_len=2, global_batch_size=1, epochs=1)
    >>> TrainerDataset(loader)[0]["labels"].tolist()
    [-100, 2, 3]
    """

    def __init__(self, loader: Loader, *, mask_dtype: torch.dtype | None = None) -> None:
        self._feed = feed = feed_of(loader)
        self._mask_dtype = mask_dtype
        if feed.length is None:
            raise UsageError("Trainer needs a length. Give the loader epochs=1, or steps.")
        if feed.layout["input_ids"].width is None:
            raise UsageError('Trainer makes its own batches. Pass packing="best_fit" or "padded".')
        if len(feed.batch_sizes) > 1:
            raise UsageError("Trainer has one batch size. Give the loader one global_batch_size.")
        self._rows = range(feed.rows_before(feed.length))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        batch = _for_model(self._feed.row(self._rows[index]), self._feed)
        tensors = _with_mask(ours.to_tensors(batch, pin=False), self._feed, self._mask_dtype)
        item: dict[str, Any] = {key: rows[0] for key, rows in tensors.items()}
        if not self._feed.one_document_per_row:
            item.setdefault("attention_mask", _NoMask())
        return item

    def collate(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        keys = [key for key, value in rows[0].items() if isinstance(value, torch.Tensor)]
        return _without_cache({k: torch.stack([row[k] for row in rows]) for k in keys}, self._feed)


class _NoMask(str, UserDict[str, Any]):  # type: ignore[misc]
    """Stops a tokenizer's collator, whose mask of ones would silently join packed documents.

    The default collator skips text, and a tokenizer's asks a dict for its items.
    """

    def items(self) -> NoReturn:
        raise UsageError("Packed rows need Trainer(data_collator=dataset.collate).")


def _for_model(batch: Batch, feed: Feed) -> Batch:
    if "weights" in batch and not np.isin(batch["weights"], (0, 1)).all():
        warn("transformers cannot weight its loss: weights above 0 count as 1.")

    def widened(rows: NDArray[Any], fill: int, *, front: bool = False) -> NDArray[Any]:
        column = np.full((len(rows), 1), fill, rows.dtype)
        return np.concatenate([column, rows] if front else [rows, column], axis=1)

    keys = batch.keys() & {"position_ids", "segment_ids", "token_type_ids"}
    if not feed.causal:
        keys -= {"position_ids"} if feed.one_document_per_row else set()
        return {"labels": batch["targets"], **{key: batch[key] for key in ("input_ids", *keys)}}
    return {
        "input_ids": widened(batch["input_ids"], feed.pad_id),
        "labels": widened(batch["targets"], IGNORE, front=True),
        **{key: widened(batch[key], 0) for key in sorted(keys)},
    }


def _with_mask(batch: dict[str, Any], feed: Feed, dtype: torch.dtype | None) -> dict[str, Any]:
    """Replace the segment ids by any mask needed. A bidirectional model always needs one."""
    segments, causal = batch.pop("segment_ids"), feed.causal
    if not causal and dtype is None and feed.one_document_per_row:
        batch["attention_mask"] = (segments > 0).long()
    elif not causal or dtype is not None:
        kind = dtype or torch.float32
        batch["attention_mask"] = ours.attention_mask(segments, causal=causal, dtype=kind)
    return batch


def _without_cache(batch: dict[str, Any], feed: Feed) -> dict[str, Any]:
    """Turn off the cache, with which causal models ignore positions that restart."""
    return batch | {"use_cache": False} if feed.causal else batch

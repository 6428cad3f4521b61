"""Batches for the models of `transformers`, and a dataset for its `Trainer`.

Causal models shift `labels` themselves. So each row gets one more column, and `labels` is our
`targets` moved one place to the right: the model's loss is then exactly the loss on `targets`.
"""

import warnings
from collections import UserDict
from typing import Any

import numpy as np

from tokenloom.core.errors import UsageError
from tokenloom.frameworks import torch as ours
from tokenloom.frameworks._common import checked, needing
from tokenloom.loading.loader import Loader
from tokenloom.loading.objectives import IGNORE
from tokenloom.loading.packing.documents import Bucketed
from tokenloom.loading.ranks import Share
from tokenloom.loading.window import Batch

with needing("torch"):
    import torch

__all__ = ["Batches", "TrainerDataset"]


class Batches(ours.Batches):
    """Batches for `model(**batch)`. Otherwise as `tokenloom.frameworks.torch.Batches`.

    Restarting `position_ids` keep packed documents apart. For a model that does not look at them,
    pass its dtype as `mask_dtype` to get a 4-D `attention_mask`.
    """

    def __init__(
        self,
        loader: Loader,
        *,
        device: Any = None,
        prefetch: int = 2,
        mask_dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(loader, device=device, prefetch=prefetch)
        if loader._share.microbatch_size:
            raise UsageError(
                "A model takes one microbatch at a time. Leave out microbatch_size, and cut each "
                "tensor with .split(size)."
            )
        self._mask_dtype = mask_dtype

    def _arrays(self, batch: Batch) -> Batch:
        return _for_model(batch, self.loader)

    def _finished(self, batch: dict[str, Any]) -> dict[str, Any]:
        return _without_cache(_masked(batch, self.loader, self._mask_dtype), self.loader)


class TrainerDataset(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    """Every row of a finite loader's global batches, in order. `Trainer` divides them among ranks.

    Pass `collate` as its `data_collator`: others let packed documents see each other. `Trainer`
    shuffles the rows again unless `train_sampling_strategy="sequential"`, which staged weights
    need. `mask_dtype` is as for `Batches`.
    """

    def __init__(self, loader: Loader, *, mask_dtype: torch.dtype | None = None) -> None:
        self._loader, self._mask_dtype = checked(loader), mask_dtype
        stream = loader._stream
        if stream.length is None:
            raise UsageError("Trainer needs a length. Give the loader epochs=1, or steps.")
        if isinstance(stream.packing, Bucketed):
            raise UsageError('Trainer makes its own batches. Pass packing="best_fit" or "padded".')
        if len(stream.schedule.sizes) > 1:
            raise UsageError("Trainer has one batch size. Give the loader one global_batch_size.")
        self._rows = range(stream.order.horizon(stream.length))

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        stream, row = self._loader._stream, self._rows[index]
        step = stream.schedule.step_of(row)
        share = Share(row - stream.schedule.row_of(step), stream.schedule.at(step).size)
        batch = _for_model(stream.read(step, 1, share).batch(0), self._loader)
        tensors = _masked(ours._tensors(batch, pin=False), self._loader, self._mask_dtype)
        item: dict[str, Any] = {key: rows[0] for key, rows in tensors.items()}
        if not stream.packing._one_document:
            item.setdefault("attention_mask", _NoMask())
        return item

    def collate(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        keys = [key for key, value in rows[0].items() if isinstance(value, torch.Tensor)]
        return _without_cache(
            {k: torch.stack([row[k] for row in rows]) for k in keys}, self._loader
        )


class _NoMask(str, UserDict[str, Any]):  # type: ignore[misc]
    """Stops a tokenizer's collator, whose mask of ones would silently join packed documents.

    The default collator skips text, and a tokenizer's asks a dict for its items.
    """

    def items(self) -> Any:
        raise UsageError("Packed rows need Trainer(data_collator=dataset.collate).")


def _for_model(batch: Batch, loader: Loader) -> Batch:
    if "weights" in batch and not np.isin(batch["weights"], (0, 1)).all():
        warnings.warn(
            "transformers cannot weight its loss: weights above 0 count as 1.", stacklevel=2
        )

    def widened(rows: Any, fill: int, *, front: bool = False) -> Any:
        column = np.full((len(rows), 1), fill, rows.dtype)
        return np.concatenate([column, rows] if front else [rows, column], axis=1)

    keys = batch.keys() & {"position_ids", "segment_ids", "token_type_ids"}
    if not loader._stream.objective._shift:
        keys -= {"position_ids"} if loader._stream.packing._one_document else set()
        return {"labels": batch["targets"], **{key: batch[key] for key in ("input_ids", *keys)}}
    return {
        "input_ids": widened(batch["input_ids"], loader._stream.pad_id),
        "labels": widened(batch["targets"], IGNORE, front=True),
        **{key: widened(batch[key], 0) for key in sorted(keys)},
    }


def _masked(batch: dict[str, Any], loader: Loader, dtype: torch.dtype | None) -> dict[str, Any]:
    """A model that looks both ways needs a mask, even for padding."""
    segments, causal = batch.pop("segment_ids"), bool(loader._stream.objective._shift)
    if not causal and dtype is None and loader._stream.packing._one_document:
        batch["attention_mask"] = (segments > 0).long()
    elif not causal or dtype is not None:
        kind = dtype or torch.float32
        batch["attention_mask"] = ours.attention_mask(segments, causal=causal, dtype=kind)
    return batch


def _without_cache(batch: dict[str, Any], loader: Loader) -> dict[str, Any]:
    """With a cache, causal models ignore restarting positions."""
    return batch | {"use_cache": False} if loader._stream.objective._shift else batch

"""A dataset for the GPT training loop of Megatron-Core."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tokenloom.core.errors import UsageError, one_of
from tokenloom.frameworks import torch as ours
from tokenloom.frameworks._common import needing, warn_of_other_keys
from tokenloom.frameworks._rows import RowReader
from tokenloom.loading.batch import IGNORE, Batch
from tokenloom.loading.loader import Loader, feed_of

with needing("torch"):
    import torch

__all__ = ["GPTDataset"]


class GPTDataset(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    """Every row of a finite loader's global batches, in order, with the keys of Megatron's own.

    Megatron's sampler takes consecutive samples from `consumed_samples` on. So with the same global
    batch size, its iteration s has the rows of our step s, on any number of ranks and after a
    resume.

    >>> data = tl.write([[1, 2, 3]], "data")
    >>> sample = GPTDataset(tl.Loader(data, seq_len=4, global_batch_size=1, epochs=1))[0]
    >>> sample["labels"].tolist(), sample["loss_mask"].tolist()
    ([2, 3, 0, 0], [1.0, 1.0, 0.0, 0.0])

    Args:
        borders: How the model learns where documents end. "attention_mask" gives Megatron's mask,
            in which true means hidden. "cu_seqlens" gives that key and `max_seqlen`, for packed
            sequences with a micro-batch size of 1. With "none", a row is one text, as it is in
            Megatron by default, and the padding of a ban moves to its end.
    """

    def __init__(
        self,
        loader: Loader,
        *,
        borders: Literal["attention_mask", "cu_seqlens", "none"] = "attention_mask",
    ) -> None:
        feed = feed_of(loader)
        if not feed.causal:
            raise UsageError("Megatron's GPT predicts the next token. Leave out objective.")
        if len(feed.widths) > 1:
            raise UsageError(
                f"Megatron has one --seq-length, and this loader has {sorted(feed.widths)}. Give "
                "it one seq_len, or train with tokenloom.frameworks.torch.Batches."
            )
        self._has_gaps = feed.has_bans
        self._borders = one_of("borders", borders, ("attention_mask", "cu_seqlens", "none"))
        self._reader = RowReader(feed, in_order="Pass --dataloader-type single to Megatron.")
        warn_of_other_keys(feed)

    def __len__(self) -> int:
        return len(self._reader)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return self._samples(self._reader.row(index))[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, torch.Tensor]]:
        if self._borders == "cu_seqlens" and len(indices) > 1:
            raise UsageError("Megatron reads the borders of one row. Pass --micro-batch-size 1.")
        return self._samples(self._reader.sampled(indices))

    def _samples(self, batch: Batch) -> list[dict[str, torch.Tensor]]:
        if self._has_gaps and self._borders == "none":  # or later documents would attend to it
            order = np.argsort(batch["segment_ids"] == 0, axis=1, kind="stable")
            keys = batch.keys() & {"input_ids", "targets", "weights"}
            batch = batch | {key: np.take_along_axis(batch[key], order, 1) for key in keys}
        learned = batch["targets"] != IGNORE
        arrays = {
            "tokens": batch["input_ids"],
            "labels": np.where(learned, batch["targets"], 0),
            "loss_mask": (learned * batch.get("weights", 1)).astype(np.float32),
            "position_ids": batch["position_ids"],
        }
        if self._borders == "none":
            arrays["position_ids"] = np.indices(learned.shape)[1]
        tensors, segments = ours.to_tensors(arrays, pin=False), torch.tensor(batch["segment_ids"])
        if self._borders == "attention_mask":
            tensors["attention_mask"] = ours.attention_mask(segments).logical_not_()
        elif self._borders == "cu_seqlens":
            edges, longest = ours.cu_seqlens(segments)
            tensors |= {"cu_seqlens": edges[None], "max_seqlen": edges.new_tensor([longest])}
        rows = zip(*tensors.values(), strict=True)
        return [dict(zip(tensors, row, strict=True)) for row in rows]

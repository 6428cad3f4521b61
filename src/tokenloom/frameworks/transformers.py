"""Batches for the models of `transformers`, and a dataset for its `Trainer` and for TRL."""

from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tokenloom.core.errors import UsageError, warn
from tokenloom.frameworks import _isolation
from tokenloom.frameworks import torch as ours
from tokenloom.frameworks._common import needing, warn_of_other_keys
from tokenloom.frameworks._model_inputs import BORDER_KEYS, InputFormat
from tokenloom.frameworks._rows import RowReader
from tokenloom.loading.batch import IGNORE, Batch
from tokenloom.loading.loader import Loader, feed_of

with needing("torch"):
    import torch
    from torch.types import Device

__all__ = ["Batches", "TrainerDataset", "check_isolation"]

_CUT_BORDERS = (
    "A DataLoader prepared by accelerate cannot carry borders. Iterate over Batches itself."
)


class _ModelInputs(dict[str, Any]):
    """A model's keyword arguments. `source_ids` is an attribute, so that `**` leaves it out."""

    source_ids: torch.Tensor


class Batches(ours.Batches):
    """Batches for `model(**batch)`. Otherwise as `tokenloom.frameworks.torch.Batches`.

    The model's loss is the loss on our `targets`. Packed rows come with restarting `position_ids`,
    and with the borders that FlashAttention and recurrent layers read. `check_isolation` shows
    whether a model heeds them. With the loader's `microbatch_size`, a step is a list of batches.
    With its `source_ids`, those are in `batch.source_ids`, where the model does not get them.

    >>> loader = tl.Loader(tl.write([[1, 2, 3]], "data"), seq_len=2, global_batch_size=1)
    >>> next(iter(Batches(loader)))["labels"].tolist()
    [[-100, 2, 3]]

    Args:
        model: Suits the inputs to this model: its first position, its attention and its kernels.
        mask_dtype: Adds a 4-D `attention_mask` of this type, for a model that ignores positions.
        exact_width: Makes causal rows `seq_len` wide instead of `seq_len + 1`, with the targets
            in `shift_labels`. Context parallelism needs that.
    """

    def __init__(
        self,
        loader: Loader,
        *,
        device: Device = None,
        prefetch: int = 2,
        model: torch.nn.Module | None = None,
        mask_dtype: torch.dtype | None = None,
        exact_width: bool = False,
    ) -> None:
        super().__init__(loader, device=device, prefetch=prefetch)
        self.input_format = InputFormat.of(
            self._feed, model=model, mask_dtype=mask_dtype, exact_width=exact_width
        )
        warn_of_other_keys(self._feed, "source_ids")

    def _on_host(self, batch: Batch) -> Any:
        if batch["input_ids"].ndim == 3:
            parts = zip(*batch.values(), strict=True)
            return [self._on_host(dict(zip(batch, part, strict=True))) for part in parts]
        if (batch["targets"] == IGNORE).all():
            warn(
                "A batch has no target, so a model's mean loss on it is NaN, though its gradients "
                "are 0. Leave that loss out of your sums, or pass the model num_items_in_batch."
            )
        rows = self.input_format.rows(batch)
        borders = self.input_format.borders(rows)
        if borders and self._prepared:
            # accelerate would cut them like rows. Attention that needs them now fails on this text.
            borders |= dict.fromkeys(BORDER_KEYS, _CUT_BORDERS)
        return rows | borders | {key: batch[key] for key in batch.keys() & {"source_ids"}}

    def _on_device(self, batch: Any) -> Any:
        if isinstance(batch, list):
            return [self._on_device(part) for part in batch]
        sources = batch.pop("source_ids", None)
        inputs = self.input_format.finish(self.input_format.with_mask(batch))
        if sources is not None:
            inputs = _ModelInputs(inputs)
            inputs.source_ids = sources
        return inputs


class TrainerDataset(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    """Every row of a finite loader's global batches, in order. `Trainer` divides them among ranks.

    Pass `collate` as its `data_collator`. `Trainer` shuffles the rows again unless
    `train_sampling_strategy="sequential"`, so a loader whose weights, lengths, skips or bans go by
    step is refused without that. The options are those of `Batches`.

    >>> loader = tl.Loader(tl.write([[1, 2, 3]], "data"), seq_len=2, global_batch_size=1, epochs=1)
    >>> TrainerDataset(loader)[0]["labels"].tolist()
    [-100, 2, 3]
    """

    def __init__(
        self,
        loader: Loader,
        *,
        model: torch.nn.Module | None = None,
        mask_dtype: torch.dtype | None = None,
        exact_width: bool = False,
    ) -> None:
        self.loader, feed = loader, feed_of(loader)
        self._reader = RowReader(
            feed,
            in_order='Pass train_sampling_strategy="sequential" and num_train_epochs=1 to the '
            "trainer's arguments. In transformers 4, override _get_train_sampler instead.",
        )
        if len(feed.batch_sizes) > 1:
            raise UsageError("Trainer has one batch size. Give the loader one global_batch_size.")
        warn_of_other_keys(feed)
        self.input_format = InputFormat.of(
            feed, model=model, mask_dtype=mask_dtype, exact_width=exact_width
        )

    def __len__(self) -> int:
        return len(self._reader)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return self._split(self._tensors(self._reader.row(index)))[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Mapping[str, Any]]:
        """Read the rows of one batch for a `DataLoader`, such that stacking them is right too."""
        tensors = self._tensors(self._reader.sampled(indices))
        if not (self.input_format.has_borders or "shift_labels" in tensors):
            return self._split(tensors)
        shared = _with_borders(tensors, replace(self.input_format, flatten=False)).items()
        shared_by_all = {key: _WholeBatch.of(value) for key, value in shared if key not in tensors}
        # From a dict, Trainer removes the keys that a model takes only through **kwargs.
        return [UserDict(row | shared_by_all) for row in self._split(tensors)]

    def collate(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Join rows into a batch for the model. They may be of any dataset with these options."""
        keys = [key for key, value in rows[0].items() if type(value) is torch.Tensor]
        tensors = {key: torch.stack([row[key] for row in rows]) for key in keys}
        return _with_borders(tensors, self.input_format)

    def for_trl(self) -> Any:
        """Return these rows as a `datasets.Dataset`, which TRL's `SFTTrainer` insists on.

        It copies no tokens. Pass `collate` as the `data_collator`, and
        `dataset_kwargs={"skip_prepare_dataset": True}` to `SFTConfig`.
        """
        with needing("datasets"):
            import datasets
        # The column holds row numbers. It has this name because the trainer removes any other.
        numbers = datasets.Dataset.from_dict({"input_ids": np.arange(len(self))})
        return numbers.with_transform(partial(self._columns, len(numbers)))

    def _columns(self, count: int, numbers: Mapping[str, list[int]]) -> dict[str, Any]:
        if count != len(self):
            raise UsageError(
                f"The loader had {count:,} rows when for_trl was called, and its state gives it "
                f"{len(self):,}. Load the state first."
            )
        tensors = self._tensors(self._reader.sampled(numbers["input_ids"]))
        return tensors | {"seq_lengths": [_WrongCollator()] * len(numbers["input_ids"])}

    def _tensors(self, batch: Batch) -> dict[str, Any]:
        inputs = self.input_format
        return inputs.with_mask(ours.to_tensors(inputs.rows(batch), pin=False))

    def _split(self, tensors: dict[str, Any]) -> list[dict[str, Any]]:
        guard = {"attention_mask": _WrongCollator()} if self.input_format.packed else {}
        rows = zip(*tensors.values(), strict=True)
        return [guard | dict(zip(tensors, row, strict=True)) for row in rows]


def _with_borders(tensors: dict[str, Any], inputs: InputFormat) -> dict[str, Any]:
    arrays = {key: rows.numpy() for key, rows in tensors.items() if key != "attention_mask"}
    return inputs.finish(tensors | ours.to_tensors(inputs.borders(arrays), pin=False))


class _WholeBatch(torch.Tensor):
    """A value of the whole batch, which each row carries. Stacking the rows gives the value itself.

    The default collator only stacks, and without the borders FlashAttention would join documents.
    """

    value: Any

    @classmethod
    def of(cls, value: Any) -> "_WholeBatch":
        made = torch.empty(0).as_subclass(cls)
        made.value = value
        return made

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.stack:
            return args[0][0].value
        return super().__torch_function__(function, types, args, kwargs)  # type: ignore[no-untyped-call]


class _WrongCollator(str, UserDict[str, Any]):  # type: ignore[misc]
    """Stops the collators of tokenizers and of TRL, which would silently join packed documents.

    The default collator skips text. A tokenizer's asks a dict for its items, and TRL's iterates.
    """

    def items(self) -> NoReturn:
        raise UsageError("These rows need their own collator. Pass data_collator=dataset.collate.")

    def __iter__(self) -> NoReturn:
        self.items()


def check_isolation(model: torch.nn.Module, loader: Loader | Batches | TrainerDataset) -> None:
    """Raise if one packed document can influence another in this model, or its positions are wrong.

    It changes one document, and sees whether the logits of another move. That takes three forward
    passes over two short rows, and moves no loader. Call it on every rank, once the model is on its
    device. Pass the `Batches` or `TrainerDataset` that you train on; a loader stands for either
    without options. The error names a remedy.

    >>> import transformers
    >>> config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1)
    >>> loader = tl.Loader(tl.write([range(9)], "data"), seq_len=6, global_batch_size=1)
    >>> check_isolation(transformers.GPT2LMHeadModel(config), loader)
    """
    if isinstance(loader, Batches | TrainerDataset):
        _isolation.check(model, feed_of(loader.loader), loader.input_format)
    else:
        _isolation.check(model, feed := feed_of(loader), InputFormat.of(feed))

"""Tries a model on packed rows, to see whether one document can influence another."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
import torch

from tokenloom.core.errors import Error, UsageError
from tokenloom.frameworks._model_inputs import (
    InputFormat,
    config_of,
    first_position_of,
    has_window,
    uses_flash,
)
from tokenloom.frameworks.torch import to_device, to_tensors
from tokenloom.loading.batch import Batch
from tokenloom.loading.feed import Feed

_ONE_PER_ROW = 'Give the loader packing="padded", which puts one document in each row.'
_OTHER_TOKENIZER = "Check that the data was built with this model's tokenizer."
_WIDTH = 48
_ROWS_SEARCHED = 1000
_LEAST_TOLERANCE = 1e-4
"""A scan over a row rounds differently when earlier values change, even if it forgets them."""


def check(model: torch.nn.Module, feed: Feed, inputs: InputFormat) -> None:
    """Raise if the model misreads these inputs, with a remedy that has been tried on it."""
    kind = config_of(model).model_type
    if inputs.has_decoder:
        if fault := _decoder_fault(model, feed, inputs):
            raise Error(f"{kind}: {fault}")
        return
    batch = _trial_batch(feed)
    with _evaluating(model):
        if not (fault := _fault(model, inputs, batch)):
            return
        tried = (
            advice for advice, other in _remedies(model, inputs) if not _fault(model, other, batch)
        )
        remedy = next(tried, _ONE_PER_ROW if inputs.packed else _OTHER_TOKENIZER)
    raise Error(f"{kind}: {fault} {remedy}")


def _decoder_fault(model: torch.nn.Module, feed: Feed, inputs: InputFormat) -> str | None:
    """Describe what is wrong for an encoder-decoder, which need not be run for that."""
    wanted = inputs.for_model(model).decoder_start
    found = inputs.rows(_first_row(feed))["decoder_input_ids"][0, 0]
    if wanted is not None and found != wanted:
        return (
            f"its decoder begins with the id {wanted}, but the rows' with {found}. Pass "
            "model=model to Batches or TrainerDataset, and check that object."
        )
    if feed.one_document_per_row:
        return None
    return f"it reads the documents of a row as one text, as T5 was trained to. {_ONE_PER_ROW}"


def _first_row(feed: Feed) -> Batch:
    """Read the first row that bans have not emptied."""
    rows = _ROWS_SEARCHED if feed.length is None else feed.rows_before(feed.length)
    for row in map(feed.row, range(min(max(rows, 1), _ROWS_SEARCHED))):
        if row["segment_ids"].any():
            return row
    raise UsageError("The loader's first rows are all padding. Check a loader without its bans.")


def _remedies(model: torch.nn.Module, inputs: InputFormat) -> Iterator[tuple[str, InputFormat]]:
    """Yield other options, each with the advice that leads to it."""
    where = "to Batches or TrainerDataset, and check that object."
    if inputs.causal:
        yield "Leave out mask_dtype.", replace(inputs, mask_dtype=None)
    with suppress(UsageError):
        yield f"Pass model=model {where}", inputs.for_model(model)
    dtype = next(model.parameters()).dtype
    yield f"Pass mask_dtype=model.dtype {where}", replace(inputs, mask_dtype=dtype)


def _trial_batch(feed: Feed) -> Batch:
    """Lay the loader's first ids out as two short rows, of three documents each if rows are packed.

    Every rank gets the same batch. It takes two rows, since FlashAttention treats one differently.
    """
    first = _first_row(feed)
    width = min(feed.seq_len, _WIDTH)
    ids = np.resize(first["input_ids"][first["segment_ids"] > 0], (2, width))
    documents = 1 if feed.one_document_per_row else min(3, width)
    segments = np.arange(width) * documents // width + 1
    positions = np.arange(width) - np.searchsorted(segments, segments)
    return {
        "input_ids": ids,
        "targets": ids,
        "position_ids": np.stack([positions] * 2),
        "segment_ids": np.stack([segments] * 2),
    }


def _fault(model: torch.nn.Module, inputs: InputFormat, batch: Batch) -> str | None:
    """Describe what is wrong with these inputs for this model, if anything is."""
    if inputs.has_positions and (first := first_position_of(model)) != inputs.first_position:
        return f"its positions count from {first}, but the rows' from {inputs.first_position}."
    if inputs.mask_dtype is not None and uses_flash(model):
        return "FlashAttention cannot take the 4-D mask that these rows have."
    if inputs.mask_dtype is not None and has_window(model, inputs.seq_len):
        return "the 4-D mask that these rows have would replace its sliding window."
    segments = batch["segment_ids"]
    in_first_row = np.array([[True], [False]])
    changed = in_first_row & (segments == (segments.max() + 1) // 2)
    try:
        before = _logits(model, inputs, batch, np.zeros_like(changed))
        after = _logits(model, inputs, batch, changed)
        control = _logits(model, inputs, batch, changed[::-1])
    except torch.cuda.OutOfMemoryError:
        raise
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        return f"it cannot take these rows ({str(error).rstrip('.')})."
    # Experts get other batches when any token changes, and round differently. The same change in
    # a later row shows by how much.
    noise = _movement(before[0], control[0])
    tolerance = max(4 * noise, 2 * torch.finfo(before.dtype).eps, _LEAST_TOLERANCE)
    others = torch.from_numpy(~changed)
    if (moved := _movement(before[others], after[others])) <= tolerance:
        return None
    return f"documents are not kept apart. Changing one moved another's logits by {moved:.2%}."


def _movement(before: torch.Tensor, after: torch.Tensor) -> float:
    """Measure the largest change of one position's logits, as a share of their spread."""
    return float(((after.float() - before.float()).std(-1) / before.float().std(-1)).max())


def _logits(
    model: torch.nn.Module, inputs: InputFormat, batch: Batch, changed: np.ndarray
) -> torch.Tensor:
    """Run the model with other ids where `changed` is true. Return (2, width, vocabulary)."""
    ids = batch["input_ids"]
    others = np.where(ids == ids.max(), ids.min() if ids.min() < ids.max() else ids == 0, ids.max())
    rows = inputs.rows(batch | {"input_ids": np.where(changed, others, ids)})
    tensors = to_tensors(rows | inputs.borders(rows), pin=False)
    tensors = inputs.finish(inputs.with_mask(to_device(tensors, next(model.parameters()).device)))
    logits: torch.Tensor = model(**{k: v for k, v in tensors.items() if "labels" not in k})[0]
    return logits.reshape(2, -1, logits.shape[-1])[:, : ids.shape[1]].cpu()


@contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training

"""Batches as PyTorch tensors.

for batch in Batches(loader, device="cuda"):
    ...
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tokenloom.core.errors import UsageError, whole_number
from tokenloom.frameworks._common import ahead, checked, needing
from tokenloom.loading import state as states
from tokenloom.loading.loader import Loader
from tokenloom.loading.window import Batch

with needing("torch"):
    import torch
    from torch.utils.data import IterableDataset, get_worker_info

from tokenloom.frameworks._workers import Workers

__all__ = ["Batches", "attention_mask", "cu_seqlens"]


class Batches(IterableDataset[dict[str, Any]]):
    """A loader's batches as int64 and float32 tensors on `device`. Iterating moves the loader.

    For CUDA they are pinned, and `prefetch` of them are copied ahead on a stream of their own.
    It needs no `DataLoader`. Under one, pass `batch_size=None`; workers then take steps in turn.
    It is `Stateful`, for `torch.distributed.checkpoint` and `StatefulDataLoader`.
    """

    def __init__(self, loader: Loader, *, device: Any = None, prefetch: int = 2) -> None:
        self.loader = checked(loader)
        try:
            self._device = torch.empty(0, device="cpu" if device is None else device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise UsageError(f"device={device!r} cannot be used: {error}") from None
        self._prefetch = whole_number("prefetch", prefetch, minimum=0)
        if not isinstance(loader._copies, Workers):
            loader._copies = Workers()
        self._workers = loader._copies
        self._next: int | None = None  # in a worker: its own next step
        self._resumed = False
        self._made = 0  # in a worker: the step after its latest batch

    def __len__(self) -> int:
        return len(self.loader)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if (worker := get_worker_info()) is None:
            return self.loader._deliver(self.loader._share, self._convert)
        if self._device.type != "cpu":
            raise UsageError("Workers cannot use a device. Leave out device=, or the DataLoader.")
        first = self._workers.begin(self.loader, worker.id, worker.num_workers)
        if not self._resumed or self._next is None:
            self._next = first + worker.id
        self._resumed = False
        return self._in_worker(self._next, worker.id, worker.num_workers)

    def state_dict(self, *, step: int | None = None) -> dict[str, Any]:
        """The loader's state as one string, so that its keys are the same for any loader."""
        if step is not None or (worker := get_worker_info()) is None:
            return states.as_text(self.loader.state_dict(step=step))
        own = self.loader._first_step() + worker.id if self._next is None else self._next
        state = self.loader.state_dict(step=self._made or self.loader._first_step())
        return {**states.as_text(state), "worker_step": own}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes its own states, and a loader's."""
        if get_worker_info() is None:
            self.loader.load_state_dict(state)
        else:
            states.refuse_changes(saved := states.from_dict(state), self.loader._stream)
            self._next, self._made, self._resumed = state["worker_step"], saved.step, True

    def _in_worker(self, first: int, worker: int, workers: int) -> Iterator[dict[str, Any]]:
        for step in itertools.count(first, workers):
            if self.loader._stream.length is not None and step >= self.loader._stream.length:
                break
            batch = self._finished(_tensors(self._arrays(self.loader.batch(step)), pin=False))
            self._next, self._made = step + workers, step + 1
            self._workers.note_read(worker)
            yield batch
        self._workers.finish(worker)

    def _convert(self, batches: Iterator[Batch]) -> Iterator[dict[str, Any]]:
        arrays = (self._arrays(self.loader._shaped(batch)) for batch in batches)
        if self._device.type == "cuda":
            return map(self._finished, _to_cuda(arrays, self._device, self._prefetch))
        moved = (_moved(_tensors(batch, pin=False), self._device) for batch in arrays)
        return map(self._finished, ahead(moved, self._prefetch * (self._device.type != "cpu")))

    def _arrays(self, batch: Batch) -> Batch:
        """For subclasses: the arrays to send."""
        return batch

    def _finished(self, batch: dict[str, Any]) -> dict[str, Any]:
        """For subclasses: what to add on the device."""
        return batch


def _tensors(batch: Batch, *, pin: bool) -> dict[str, torch.Tensor]:
    tensors = {}
    for key, array in batch.items():
        dtype = torch.float32 if array.dtype.kind == "f" else torch.int64
        tensors[key] = torch.empty(array.shape, dtype=dtype, device="cpu", pin_memory=pin)
        np.copyto(tensors[key].numpy(), array)
    return tensors


def _moved(batch: dict[str, torch.Tensor], device: torch.device) -> dict[str, torch.Tensor]:
    return {key: rows.to(device, non_blocking=device.type == "cuda") for key, rows in batch.items()}


def _to_cuda(batches: Iterator[Batch], device: Any, count: int) -> Iterator[dict[str, Any]]:
    cuda: Any = torch.cuda
    side = cuda.Stream(device)

    def send(batch: Batch) -> tuple[dict[str, torch.Tensor], Any]:
        with cuda.stream(side):
            return _moved(_tensors(batch, pin=True), side.device), side.record_event()

    for tensors, arrived in ahead(map(send, batches), count):
        stream = cuda.current_stream(side.device)
        stream.wait_event(arrived)
        for tensor in tensors.values():
            tensor.record_stream(stream)  # or its memory could be reused while the model reads it
        yield tensors


def cu_seqlens(segment_ids: torch.Tensor) -> tuple[torch.Tensor, int]:
    """The int32 borders of the segments in the flattened batch, and the longest one's length.

    This is what variable-length attention kernels take. A row's padding is a segment too, so that
    the borders cover every position. It waits for the device.
    """
    segment_ids = torch.as_tensor(segment_ids)
    begins = torch.ones_like(segment_ids, dtype=torch.bool)
    begins[..., 1:] = segment_ids[..., 1:] != segment_ids[..., :-1]
    edges = torch.cat([begins.flatten(), begins.new_ones(1)]).nonzero()[:, 0].to(torch.int32)
    return edges, int(edges.diff().max())


def attention_mask(
    segment_ids: torch.Tensor, *, causal: bool = True, dtype: torch.dtype = torch.bool
) -> torch.Tensor:
    """A mask of shape `(rows, 1, seq_len, seq_len)` that keeps documents apart.

    True means attend; with a float `dtype` it is to be added to the scores. Padding attends to
    padding, so that no row of scores is all masked.
    """
    segment_ids = torch.as_tensor(segment_ids)
    allowed = segment_ids[..., None, :, None] == segment_ids[..., None, None, :]
    allowed = allowed.tril_() if causal else allowed
    if dtype == torch.bool:
        return allowed
    return torch.full_like(allowed, torch.finfo(dtype).min, dtype=dtype).masked_fill_(allowed, 0)

"""Batches as PyTorch tensors."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tokenloom.core.errors import UsageError
from tokenloom.frameworks._common import LoaderAdapter, ahead, needing
from tokenloom.loading.batch import Batch
from tokenloom.loading.feed import ReadTracker
from tokenloom.loading.loader import Loader
from tokenloom.loading.state import as_text

with needing("torch"):
    import torch
    from torch.types import Device
    from torch.utils.data import IterableDataset, get_worker_info

__all__ = ["Batches", "attention_mask", "cu_seqlens"]

_MAX_WORKERS = 256


class Batches(LoaderAdapter, IterableDataset[dict[str, Any]]):
    """A loader's batches as int64 and float32 tensors on `device`. Iterating moves the loader.

    For CUDA they are pinned, and `prefetch` of them are copied ahead on a stream of their own.
    It needs no `DataLoader`. Under one, pass `batch_size=None`; workers then take steps in turn.
    It is `Stateful`, for `torch.distributed.checkpoint` and `StatefulDataLoader`.

    >>> loader = tl.Loader(tl.write([[1, 2, 3]], "data"), seq_len=2, global_batch_size=1)
    >>> next(iter(Batches(loader, device="cpu")))["targets"]
    tensor([[2, 3]])
    """

    def __init__(self, loader: Loader, *, device: Device = None, prefetch: int = 2) -> None:
        super().__init__(loader, prefetch)
        try:
            self._device = torch.empty(0, device="cpu" if device is None else device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise UsageError(f"device={device!r} cannot be used: {error}") from None
        if not isinstance(self._feed.tracker, _WorkerTracker):
            self._feed.tracker = _WorkerTracker()
        self._workers = self._feed.tracker
        self._next: int | None = None  # in a worker: its own next step
        self._resumed = False
        self._after_latest = 0  # in a worker: the step after its latest batch

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if (worker := get_worker_info()) is None:
            return self._feed.iterate(self._feed.share, self._convert)
        if self._device.type != "cpu":
            raise UsageError("Workers cannot use a device. Leave out device=, or the DataLoader.")
        first = self._workers.begin(self._feed.first_step(), worker.id, worker.num_workers)
        if not self._resumed or self._next is None:
            self._next = first + worker.id
        self._resumed = False
        return self._in_worker(self._next, worker.id, worker.num_workers)

    def state_dict(self, *, step: int | None = None) -> dict[str, Any]:
        """Return the loader's state as one string, so that every loader has the same keys."""
        if step is not None or (worker := get_worker_info()) is None:
            return as_text(self.loader.state_dict(step=step))
        own = self._feed.first_step() + worker.id if self._next is None else self._next
        state = self.loader.state_dict(step=self._after_latest or self._feed.first_step())
        return {**as_text(state), "worker_step": own}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a state of this class, or of a loader."""
        if get_worker_info() is None:
            self.loader.load_state_dict(state)
        else:
            self._after_latest = self._feed.checked_step_of(state)
            self._next, self._resumed = state["worker_step"], True

    def _in_worker(self, first: int, worker: int, workers: int) -> Iterator[dict[str, Any]]:
        for step in itertools.count(first, workers):
            if self._feed.length is not None and step >= self._feed.length:
                break
            batch = self._on_device(to_tensors(self._on_host(self.loader.batch(step)), pin=False))
            self._next, self._after_latest = step + workers, step + 1
            self._workers.note_read(worker)
            yield batch
        self._workers.finish(worker)

    def _convert(self, batches: Iterator[Batch]) -> Iterator[dict[str, Any]]:
        arrays = (self._on_host(self._feed.share.in_microbatches(batch)) for batch in batches)
        if self._device.type == "cuda":
            return map(self._on_device, _to_cuda(arrays, self._device, self._prefetch))
        moved = (_to_device(to_tensors(batch, pin=False), self._device) for batch in arrays)
        count = 0 if self._device.type == "cpu" else self._prefetch
        return map(self._on_device, ahead(moved, count))

    def _on_host(self, batch: Batch) -> Batch:
        """Let a subclass change the arrays before they are sent."""
        return batch

    def _on_device(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Let a subclass change the tensors once they have arrived."""
        return batch


class _WorkerTracker(ReadTracker):
    """Shared memory between a loader and its copies in `DataLoader` workers.

    Each worker writes only its own row, so no lock is needed.
    """

    def __init__(self) -> None:
        super().__init__()
        self._resets = 0
        self._shared = torch.zeros(_MAX_WORKERS + 1, 3, dtype=torch.int64, device="cpu")
        # A worker's row holds its passes begun since the last reset, the first that it finished,
        # and whether it has read. The last row holds the number of resets, and the latest's step.
        self._shared.share_memory_()  # type: ignore[no-untyped-call]

    def reader(self) -> str | None:
        return "DataLoader workers" if self._shared[:-1].any() else None

    def reset(self, step: int) -> None:
        self._resets += 1
        self._shared[:-1] = 0
        self._shared[-1] = torch.tensor([self._resets, step, 0], device="cpu")

    def begin(self, first_step: int, worker: int, workers: int) -> int:
        """Return the first step of the pass that a worker begins. All workers get the same one."""
        if workers > _MAX_WORKERS:
            raise UsageError(f"num_workers can be {_MAX_WORKERS} at most. One is usually plenty.")
        self._shared[worker, 0] += 1
        finished = self._shared[:workers, 1]
        if ((finished > 0) & (finished < self._shared[worker, 0])).all():
            return 0
        resets, step = self._shared[-1, :2].tolist()  # a persistent worker has an old copy
        return first_step if resets == self._resets else int(step)

    def note_read(self, worker: int) -> None:
        self._shared[worker, 2] = 1

    def finish(self, worker: int) -> None:
        if not self._shared[worker, 1]:
            self._shared[worker, 1] = self._shared[worker, 0]


def to_tensors(batch: Batch, *, pin: bool) -> dict[str, torch.Tensor]:
    tensors = {}
    for key, array in batch.items():
        dtype = torch.float32 if array.dtype.kind == "f" else torch.int64
        tensors[key] = torch.empty(array.shape, dtype=dtype, device="cpu", pin_memory=pin)
        np.copyto(tensors[key].numpy(), array)
    return tensors


def _to_device(batch: dict[str, torch.Tensor], device: torch.device) -> dict[str, torch.Tensor]:
    return {key: rows.to(device, non_blocking=device.type == "cuda") for key, rows in batch.items()}


def _to_cuda(
    batches: Iterator[Batch], device: torch.device, count: int
) -> Iterator[dict[str, Any]]:
    cuda: Any = torch.cuda
    side = cuda.Stream(device)

    def send(batch: Batch) -> tuple[dict[str, torch.Tensor], Any]:
        with cuda.stream(side):
            return _to_device(to_tensors(batch, pin=True), side.device), side.record_event()

    for tensors, arrived in ahead(map(send, batches), count):
        stream = cuda.current_stream(side.device)
        stream.wait_event(arrived)
        for tensor in tensors.values():
            tensor.record_stream(stream)  # or its memory could be reused while the model reads it
        yield tensors


def cu_seqlens(segment_ids: torch.Tensor) -> tuple[torch.Tensor, int]:
    """Return the int32 borders of the segments in the flattened batch, and the longest length.

    This is what variable-length attention kernels take. A row's padding is a segment too, so that
    the borders cover every position. It waits for the device.

    >>> cu_seqlens([[1, 1, 2, 0]])
    (tensor([0, 2, 3, 4], dtype=torch.int32), 2)
    """
    segment_ids = torch.as_tensor(segment_ids)
    begins = torch.ones_like(segment_ids, dtype=torch.bool)
    begins[..., 1:] = segment_ids[..., 1:] != segment_ids[..., :-1]
    edges = torch.cat([begins.flatten(), begins.new_ones(1)]).nonzero()[:, 0].to(torch.int32)
    return edges, int(edges.diff().max())


def attention_mask(
    segment_ids: torch.Tensor, *, causal: bool = True, dtype: torch.dtype = torch.bool
) -> torch.Tensor:
    """Make a mask of shape `(rows, 1, seq_len, seq_len)` that keeps documents apart.

    True means attend; with a float `dtype` it is to be added to the scores. Padding attends to
    padding, so that no row of scores is all masked.

    >>> attention_mask([[1, 1, 2]]).int().tolist()
    [[[[1, 0, 0], [1, 1, 0], [0, 0, 1]]]]
    """
    segment_ids = torch.as_tensor(segment_ids)
    allowed = segment_ids[..., None, :, None] == segment_ids[..., None, None, :]
    allowed = allowed.tril_() if causal else allowed
    if dtype == torch.bool:
        return allowed
    return torch.full_like(allowed, torch.finfo(dtype).min, dtype=dtype).masked_fill_(allowed, 0)

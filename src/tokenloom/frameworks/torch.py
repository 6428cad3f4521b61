"""Batches as PyTorch tensors."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.errors import UsageError, quoted, warn
from tokenloom.frameworks._common import LoaderAdapter, ahead, caller, needing
from tokenloom.frameworks._workers import share_with_workers
from tokenloom.loading.batch import Batch
from tokenloom.loading.loader import Loader
from tokenloom.loading.state import as_text

with needing("torch"):
    import torch
    from torch.distributed.device_mesh import DeviceMesh
    from torch.types import Device
    from torch.utils.data import IterableDataset, get_worker_info

__all__ = ["Batches", "attention_mask", "cu_seqlens", "data_parallel_position"]

_DATA_DIMENSIONS = {"dp", "dp_replicate", "dp_shard", "data_parallel"}
_MODEL_DIMENSIONS = {"tp", "pp", "cp", "sp", "tensor_parallel"}
"""The names that torchtitan, accelerate and Lightning give the dimensions of a mesh."""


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
        self._workers = share_with_workers(self._feed)
        self._next: int | None = None  # in a worker: its own next step
        self._resumed = False
        self._after_latest = 0  # in a worker: the step after its latest batch
        self._prepared = False  # whether accelerate wraps the DataLoader

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if caller().startswith(("lightning.pytorch.", "pytorch_lightning.")):
            warn(
                "Lightning reads ahead and cuts passes short, so these batches would not always "
                "resume or validate exactly. Use tokenloom.frameworks.lightning.DataModule."
            )
        if (worker := get_worker_info()) is None:
            return self._feed.iterate(self._feed.share, self._convert)
        if self._device.type != "cpu":
            raise UsageError("Workers cannot use a device. Leave out device=, or the DataLoader.")
        first = self._workers.begin(self._feed.first_step(), worker.id, worker.num_workers)
        if not self._resumed or self._next is None:
            self._next = first + worker.id
        self._resumed = False
        return self._in_worker(self._next, worker.id, worker.num_workers)

    def set_epoch(self, epoch: int) -> None:
        """Ignore the epoch, since the step decides the order. Refuse to be divided by accelerate.

        A `DataLoader` that accelerate has prepared calls this before it reads.
        """
        if not caller().startswith("accelerate."):
            return
        remedy = "Do not prepare it: iterate over Batches(loader, device=accelerator.device)."
        if self._feed.share.world_size > 1:
            raise UsageError(
                "These batches are one rank's already, and a DataLoader that accelerate has "
                f"prepared would divide them again and lose the rest. {remedy}"
            )
        warn(
            "A DataLoader that accelerate has prepared reads ahead, and gives each process the "
            f"batch of another step. {remedy}"
        )
        self._prepared = self._workers.prepared = True

    def state_dict(self, *, step: int | None = None) -> dict[str, Any]:
        """Return the loader's state as one string, so that every loader has the same keys."""
        worker = get_worker_info()
        if self._prepared and worker is None and caller().startswith("torchdata."):
            step = self.loader.step  # accelerate asks its StatefulDataLoader before it reads ahead
        if step is not None or worker is None:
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
        moved = (to_device(to_tensors(batch, pin=False), self._device) for batch in arrays)
        count = 0 if self._device.type == "cpu" else self._prefetch
        return map(self._on_device, ahead(moved, count))

    def _on_host(self, batch: Batch) -> Any:
        """Let a subclass change the arrays before they are sent."""
        return batch

    def _on_device(self, batch: Any) -> Any:
        """Let a subclass change the tensors once they have arrived."""
        return batch


def to_tensors(batch: Any, *, pin: bool) -> Any:
    """Copy the arrays of a batch, or of a list of batches, into int64 and float32 tensors."""

    def convert(array: NDArray[Any]) -> torch.Tensor:
        dtype = torch.float32 if array.dtype.kind == "f" else torch.int64
        tensor = torch.empty(array.shape, dtype=dtype, device="cpu", pin_memory=pin)
        np.copyto(tensor.numpy(), array)
        return tensor

    return _map(convert, np.ndarray, batch)


def to_device(batch: Any, device: torch.device) -> Any:
    return _map(methodcaller("to", device, non_blocking=device.type == "cuda"), torch.Tensor, batch)


def _map(function: Callable[[Any], Any], kind: type, item: Any) -> Any:
    """Apply a function to every value of one type in nested dicts and lists."""
    if isinstance(item, dict):
        return {key: _map(function, kind, value) for key, value in item.items()}
    if isinstance(item, list):
        return [_map(function, kind, value) for value in item]
    return function(item) if isinstance(item, kind) else item


def _to_cuda(
    batches: Iterator[Batch], device: torch.device, count: int
) -> Iterator[dict[str, Any]]:
    cuda: Any = torch.cuda
    side = cuda.Stream(device)

    def send(batch: Batch) -> tuple[Any, Any]:
        with cuda.stream(side):
            return to_device(to_tensors(batch, pin=True), side.device), side.record_event()

    for tensors, arrived in ahead(map(send, batches), count):
        stream = cuda.current_stream(side.device)
        stream.wait_event(arrived)
        # Without this, a tensor's memory could be reused while the model reads it.
        _map(methodcaller("record_stream", stream), torch.Tensor, tensors)
        yield tensors


def cu_seqlens(segment_ids: torch.Tensor) -> tuple[torch.Tensor, int]:
    """Return the int32 borders of the segments in the flattened batch, and the longest length.

    This is what variable-length attention kernels take. Each run of padding is a segment too, so
    that the borders cover every position. It waits for the device.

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


def data_parallel_position(
    mesh: DeviceMesh, dimensions: str | Sequence[str] | None = None
) -> dict[str, int]:
    """Return this process's `rank` and `world_size` for `tl.Loader`, as a dict to pass with `**`.

    Processes that differ only in their tensor, pipeline or context position get the same rows.
    `dimensions` names the mesh's data-parallel ones. Leave it out if all have the usual names:
    "dp", "dp_replicate", "dp_shard" or "data_parallel" for data, and "tp", "pp", "cp", "sp" or
    "tensor_parallel" for the model.

    >>> import torch.distributed as dist
    >>> dist.init_process_group("fake", store=dist.HashStore(), rank=2, world_size=4)
    >>> data_parallel_position(dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp")))
    {'rank': 1, 'world_size': 2}
    >>> dist.destroy_process_group()
    """
    if not isinstance(mesh, DeviceMesh) or not (names := mesh.mesh_dim_names):
        raise UsageError("Pass a DeviceMesh that has mesh_dim_names.")
    if dimensions is None:
        if unknown := [n for n in names if n not in _DATA_DIMENSIONS | _MODEL_DIMENSIONS]:
            raise UsageError(
                f"It is not clear whether the mesh's {quoted(unknown)} divides the data. Name the "
                'dimensions that do, as in dimensions=["dp"].'
            )
        if mesh.size() < torch.distributed.get_world_size():
            raise UsageError(
                "This mesh has only some of the processes. Pass the whole mesh, or name its "
                'data-parallel dimensions, as in dimensions=["dp"].'
            )
        dimensions = [name for name in names if name in _DATA_DIMENSIONS]
    chosen = [dimensions] if isinstance(dimensions, str) else list(dimensions)
    if missing := [name for name in chosen if name not in names]:
        raise UsageError(f"The mesh has no {quoted(missing)}. It has {quoted(names)}.")
    if (coordinate := mesh.get_coordinate()) is None:
        raise UsageError("This process is not in the mesh.")
    rank, world_size = 0, 1
    for name, index, size in zip(names, coordinate, mesh.shape, strict=True):
        if name in chosen:
            rank, world_size = rank * size + index, world_size * size
    return {"rank": rank, "world_size": world_size}

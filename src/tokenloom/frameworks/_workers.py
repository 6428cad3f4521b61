"""What a loader and its copies in `DataLoader` workers know of each other."""

from tokenloom.core.errors import UsageError
from tokenloom.frameworks._common import needing
from tokenloom.loading.feed import Feed, ReadTracker
from tokenloom.loading.order.lengths import Cutting
from tokenloom.loading.stream import History

with needing("torch"):
    import torch
    from torch.utils.data import get_worker_info

_MAX_WORKERS = 256
_MAX_CUTTINGS = 32


def share_with_workers(feed: Feed) -> "WorkerTracker":
    """Give a loader its shared memory, before any worker is started."""
    if not isinstance(feed.tracker, WorkerTracker):
        feed.tracker = WorkerTracker()
    return feed.tracker


class WorkerTracker(ReadTracker):
    """Shared memory between a loader and its copies in `DataLoader` workers.

    Each worker writes only its own rows, so no lock is needed.
    """

    def __init__(self) -> None:
        super().__init__()
        self.prepared, self._resets = False, 0
        # A worker's row holds its passes begun since the last reset, the first that it finished,
        # and whether it has read. The last row holds the number of resets, and the latest's step.
        self._shared = _shared_rows(3)
        # A row holds the precedence of a state that was loaded, or 0, and then its order version
        # and three numbers for each cutting. The last row is the main process's.
        self._histories = _shared_rows(2 + 3 * _MAX_CUTTINGS)

    def reader(self) -> str | None:
        if self._shared[:-1].any():
            return "DataLoader workers"
        return "The DataLoaders of accelerate" if self.prepared else None

    def reset(self, step: int) -> None:
        self._resets += 1
        self._shared[:-1] = 0
        self._shared[-1] = torch.tensor([self._resets, step, 0], device="cpu")

    def note_history(self, history: History, step: int) -> None:
        """Publish a state's history to all copies.

        `StatefulDataLoader` gives each worker a state at the worker's own step. Only the latest of
        those has the whole history. All are loaded before any worker reads a batch.
        """
        if len(history.cuttings) > _MAX_CUTTINGS:
            raise UsageError(
                f"This run has more than {_MAX_CUTTINGS} lengths that were not planned, which is "
                "the most that PyTorch's adapters take. Iterate over the loader itself."
            )
        rows, worker = self._histories.numpy(), get_worker_info()
        if worker:
            _refuse_too_many(worker.num_workers)
        rows[worker.num_workers if worker else 0 :, 0] = 0  # these are from earlier states
        own, numbers = rows[worker.id if worker else -1], sum(history.cuttings, ())
        own[:] = 0
        own[1 : 2 + len(numbers)] = history.order_version, *numbers
        own[0] = step + 1  # written last, so that nobody reads half a row

    def history(self) -> History | None:
        rows = self._histories.numpy()
        if not (row := rows[rows[:, 0].argmax()].copy())[0]:
            return None
        cuttings = row[2:].reshape(_MAX_CUTTINGS, -1)
        return History(
            [Cutting(*own) for own in cuttings[cuttings[:, 1] > 0].tolist()], int(row[1])
        )

    def begin(self, first_step: int, worker: int, workers: int) -> int:
        """Return the first step of the pass that a worker begins. All workers get the same one."""
        _refuse_too_many(workers)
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


def _shared_rows(width: int) -> torch.Tensor:
    rows = torch.zeros(_MAX_WORKERS + 1, width, dtype=torch.int64, device="cpu")
    rows.share_memory_()  # type: ignore[no-untyped-call]
    return rows


def _refuse_too_many(workers: int) -> None:
    if workers > _MAX_WORKERS:
        raise UsageError(f"num_workers can be {_MAX_WORKERS} at most. One is usually plenty.")

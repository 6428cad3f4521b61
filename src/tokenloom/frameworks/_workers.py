"""What a loader and its copies in `DataLoader` workers tell each other, through shared memory."""

import torch

from tokenloom.core.errors import UsageError
from tokenloom.loading.loader import Copies, Loader

_MAX_WORKERS = 256


class Workers(Copies):
    """Each worker writes only its own row, so no lock is needed."""

    def __init__(self) -> None:
        super().__init__()
        self._placings = 0
        self._shared = torch.zeros(_MAX_WORKERS + 1, 3, dtype=torch.int64, device="cpu")
        # The last row: how often the loader was placed, and where. Each other: how many passes
        # that worker has begun since, which was the first that it finished, and whether it read.
        self._shared.share_memory_()  # type: ignore[no-untyped-call]

    def reader(self) -> str | None:
        return "DataLoader workers" if self._shared[:-1].any() else None

    def note_placed(self, step: int) -> None:
        self._placings += 1
        self._shared[:-1] = 0
        self._shared[-1] = torch.tensor([self._placings, step, 0], device="cpu")

    def begin(self, loader: Loader, worker: int, workers: int) -> int:
        """The first step of the pass that a worker begins. All workers get the same answer."""
        if workers > _MAX_WORKERS:
            raise UsageError(f"num_workers can be {_MAX_WORKERS} at most. One is usually plenty.")
        self._shared[worker, 0] += 1
        finished = self._shared[:workers, 1]
        if ((finished > 0) & (finished < self._shared[worker, 0])).all():
            return 0
        placings, step = self._shared[-1, :2].tolist()  # a persistent worker has an old copy
        return loader._first_step() if placings == self._placings else int(step)

    def note_read(self, worker: int) -> None:
        self._shared[worker, 2] = 1

    def finish(self, worker: int) -> None:
        if not self._shared[worker, 1]:
            self._shared[worker, 1] = self._shared[worker, 0]

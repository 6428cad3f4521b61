"""A rank's share: the rows of each global batch that this process reads."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError, warn, whole_number
from tokenloom.loading.batch import Batch
from tokenloom.loading.launchers import find_launch


@dataclass(frozen=True)
class Share:
    rank: int = 0
    world_size: int = 1
    microbatch_size: int | None = None
    assumed: bool = False
    """Whether the caller gave no position, so that the share is right only for a lone process."""

    def refuse_if_launched(self) -> None:
        """Raise if the position was assumed and this process turns out to be one of several."""
        if self.assumed and (launch := find_launch()):
            raise UsageError(
                f"This is a distributed launch ({launch.launcher}), so the loader needs its "
                f"data-parallel position. With data parallelism alone, pass {launch.arguments}. "
                "Under tensor or pipeline parallelism, pass the data-parallel group's. For the "
                "whole batch, pass rank=0, world_size=1."
            )

    def slots(self, size: int) -> Indices:
        """List the rank's places in a global batch of `size` rows. From `size` up is padding."""
        rows = -(-size // self.world_size)
        slots = np.full(self.height(size), size)
        slots[:rows] = self.rank * rows + np.arange(rows)
        return slots

    def height(self, size: int) -> int:
        unit = self.microbatch_size or 1
        return -(-size // (self.world_size * unit)) * unit

    def in_microbatches(self, batch: Batch) -> Batch:
        if (size := self.microbatch_size) is None:
            return batch
        return {key: rows.reshape(-1, size, *rows.shape[1:]) for key, rows in batch.items()}

    def warn_if_uneven(self, sizes: Iterable[int]) -> None:
        for size in sizes:
            if spare := self.height(size) * self.world_size - size:
                unit = self.world_size * (self.microbatch_size or 1)
                divisor = f"world_size={self.world_size}"
                if self.microbatch_size:
                    divisor += f" times microbatch_size={self.microbatch_size}"
                warn(
                    f"global_batch_size {size} does not divide into {divisor}, so each step has "
                    f"{spare} padding rows. Use a multiple of {unit}.",
                    stacklevel=3,
                )
                return


@dataclass(frozen=True, kw_only=True)
class CustomShare(Share):
    """A share whose slots a framework chooses."""

    choose: Callable[[int], Indices]

    def slots(self, size: int) -> Indices:
        return self.choose(size)

    def height(self, size: int) -> int:
        return len(self.choose(size))


def choose_share(rank: object, world_size: object, microbatch_size: int | None) -> Share:
    if assumed := rank is None and world_size is None:
        rank, world_size = 0, 1
    if world_size is None or (rank is None and world_size != 1):
        raise UsageError("Pass rank and world_size together.")
    world_size = whole_number("world_size", world_size, minimum=1)
    rank = whole_number("rank", rank or 0, minimum=0)
    if rank >= world_size:
        raise UsageError(
            f"rank counts from 0, so it must be below world_size={world_size}, not {rank}."
        )
    if microbatch_size is not None:
        microbatch_size = whole_number("microbatch_size", microbatch_size, minimum=1)
    share = Share(rank, world_size, microbatch_size, assumed)
    share.refuse_if_launched()
    return share

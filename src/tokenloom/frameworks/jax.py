"""Batches as global JAX arrays.

for batch in Batches(loader, NamedSharding(mesh, PartitionSpec("data"))):
    ...
"""

import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError, whole_number
from tokenloom.frameworks._common import ahead, checked, needing
from tokenloom.loading.loader import Loader
from tokenloom.loading.ranks import Chosen
from tokenloom.loading.window import Batch

with needing("jax"):
    import jax
    from jax.sharding import NamedSharding, PartitionSpec, Sharding

__all__ = ["Batches"]


class Batches:
    """A loader's global batches under `sharding`. Iterating moves the loader.

    Each process reads only the rows that its devices hold, so the loader's `rank` plays no part.
    With `microbatch_size`, arrays are `(n, microbatch_size * world_size, seq_len)`. `prefetch`
    batches are sent to the devices ahead.
    """

    def __init__(self, loader: Loader, sharding: Sharding, *, prefetch: int = 2) -> None:
        self.loader = checked(loader)
        if not isinstance(sharding, Sharding):
            raise UsageError(f"Pass a jax.sharding.Sharding, not a {type(sharding).__name__}.")
        self._sharding = sharding
        self._prefetch = whole_number("prefetch", prefetch, minimum=0)
        self._layout = cache(self._lay_out)
        for _, size in loader._stream.schedule.sizes:
            self._layout(size)

    def __len__(self) -> int:
        return len(self.loader)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[dict[str, jax.Array]]:
        share = Chosen(choose=lambda size: self._layout(size)[1])
        return self.loader._deliver(share, self._convert)

    def state_dict(self, *, step: int | None = None) -> dict[str, Any]:
        return self.loader.state_dict(step=step)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.load_state_dict(state)

    def _lay_out(self, size: int) -> tuple[Indices, Indices]:
        """The global batch's row numbers in their shape, and those that this process holds."""
        share, width = self.loader._share, self.loader._stream.seq_len
        inner = (share.microbatch_size * share.world_size,) if share.microbatch_size else ()
        least = -(-size // (inner or (1,))[0])
        for first in range(least, least + self._sharding.num_devices):
            try:
                self._sharding.shard_shape((first, *inner, width))
                break
            except ValueError:
                continue
        else:
            raise UsageError(
                f"Batches of shape {(least, *inner, width)} cannot be divided by {self._sharding}. "
                "Change seq_len, microbatch_size or the sharding."
            )
        rows = np.arange(first * (inner or (1,))[0]).reshape(first, *inner)
        if first > least:
            warnings.warn(
                f"global_batch_size {size} does not divide among the devices, so each step has "
                f"{rows.size - size} padding rows.",
                stacklevel=3,
            )
        held: Any = self._sharding.addressable_devices_indices_map((*rows.shape, width))
        return rows, np.unique(np.concatenate([rows[at[:-1]].ravel() for at in held.values()]))

    def _convert(self, batches: Iterator[Batch]) -> Iterator[dict[str, jax.Array]]:
        schedule, first = self.loader._stream.schedule, self.loader.step
        arrays = (
            {key: self._array(key, rows, schedule.at(step).size) for key, rows in batch.items()}
            for step, batch in enumerate(batches, first)
        )
        return ahead(arrays, self._prefetch)

    def _array(self, key: str, local: Any, size: int) -> jax.Array:
        (rows, held), sharding = self._layout(size), self._sharding
        if key == "features" and isinstance(sharding, NamedSharding):  # they have no positions
            spec: Any = PartitionSpec
            sharding = NamedSharding(sharding.mesh, spec(*sharding.spec[: rows.ndim]))
        return jax.make_array_from_callback(
            (*rows.shape, local.shape[1]),
            sharding,
            lambda at: local[np.searchsorted(held, rows[at[:-1]]), at[-1]],  # type: ignore[index]
        )

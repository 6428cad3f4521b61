"""Batches as global JAX arrays."""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError, warn
from tokenloom.frameworks._common import LoaderAdapter, ahead, needing
from tokenloom.loading.batch import Batch
from tokenloom.loading.loader import Loader
from tokenloom.loading.ranks import CustomShare

with needing("jax"):
    import jax
    from jax.sharding import NamedSharding, PartitionSpec, Sharding

__all__ = ["Batches"]


class Batches(LoaderAdapter):
    """A loader's global batches under `sharding`. Iterating moves the loader.

    Each process reads only the rows that its devices hold, so the loader's `rank` plays no part.
    With `microbatch_size`, arrays are `(n, microbatch_size * world_size, seq_len)`. `prefetch`
    batches are sent to the devices ahead.

    >>> import jax
    >>> loader = tl.Loader(tl.write([[1, 2, 3]], "data"), seq_len=2, global_batch_size=1)
    >>> next(iter(Batches(loader, jax.sharding.SingleDeviceSharding(jax.devices()[0]))))["targets"]
    Array([[2, 3]], dtype=int32)
    """

    def __init__(self, loader: Loader, sharding: Sharding, *, prefetch: int = 2) -> None:
        super().__init__(loader, prefetch)
        if not isinstance(sharding, Sharding):
            raise UsageError(f"Pass a jax.sharding.Sharding, not a {type(sharding).__name__}.")
        self._sharding = sharding
        self._per_token = {key for key, own in self._feed.layout.items() if own.per == "token"}
        self._layout = cache(self._lay_out)
        for size in self._feed.batch_sizes:
            self._layout(size)

    def __iter__(self) -> Iterator[dict[str, jax.Array]]:
        share = CustomShare(choose=lambda size: self._layout(size)[1])
        return self._feed.iterate(share, self._convert)

    def state_dict(self, *, step: int | None = None) -> dict[str, Any]:
        return self.loader.state_dict(step=step)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.load_state_dict(state)

    def _lay_out(self, size: int) -> tuple[Indices, Indices]:
        """Return the global batch's row numbers in their shape, and those this process holds."""
        share = self._feed.share
        # A sharding divides every width exactly if it divides this one.
        width = math.gcd(*(widths := sorted(self._feed.widths or self._feed.lengths)))
        inner = (share.microbatch_size * share.world_size,) if share.microbatch_size else ()
        least = -(-size // (inner or (1,))[0])
        for first in range(least, least + self._sharding.num_devices):
            try:
                self._sharding.shard_shape((first, *inner, width))
                break
            except ValueError:
                continue
        else:
            shapes = " and ".join(str((least, *inner, own)) for own in widths)
            raise UsageError(
                f"Batches of shape {shapes} cannot be divided by {self._sharding}. "
                "Change seq_len, microbatch_size or the sharding."
            )
        rows = np.arange(first * (inner or (1,))[0]).reshape(first, *inner)
        if first > least:
            warn(
                f"global_batch_size {size} does not divide among the devices, so each step has "
                f"{rows.size - size} padding rows.",
                stacklevel=3,
            )
        held: Any = self._sharding.addressable_devices_indices_map((*rows.shape, width))
        return rows, np.unique(np.concatenate([rows[at[:-1]].ravel() for at in held.values()]))

    def _convert(self, batches: Iterator[Batch]) -> Iterator[dict[str, jax.Array]]:
        arrays = (
            {
                key: self._array(key, rows, self._feed.batch_size_at(step))
                for key, rows in batch.items()
            }
            for step, batch in enumerate(batches, self._feed.step)
        )
        return ahead(arrays, self._prefetch)

    def _array(self, key: str, local: NDArray[Any], size: int) -> jax.Array:
        (rows, held), sharding = self._layout(size), self._sharding
        if key not in self._per_token and isinstance(sharding, NamedSharding):
            spec: Any = PartitionSpec  # the array has no axis for the sequence
            sharding = NamedSharding(sharding.mesh, spec(*sharding.spec[: rows.ndim]))

        def part(at: Any) -> NDArray[Any]:
            own: NDArray[Any] = local[
                np.searchsorted(held, rows[at[: rows.ndim]]), *at[rows.ndim :]
            ]
            return own

        return jax.make_array_from_callback((*rows.shape, *local.shape[1:]), sharding, part)

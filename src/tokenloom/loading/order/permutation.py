"""Shuffling by arithmetic: where item i goes among n, with no index array.

Each item has its own n and key, so one call serves many sources and epochs. Up to `_SORTED` items
the order is that of their hashes. Above, it is an eight-round Feistel network on a grid of about
the square root of n each way, repeated until the result falls below n. Loader states depend on
every value here: none may ever change.
"""

from functools import lru_cache

import numpy as np

from tokenloom.core.arrays import Indices, group_indices
from tokenloom.core.hashing import GOLDEN, Words, draw, scramble

_SORTED = 4096  # a Feistel network on a tiny grid is visibly biased
_TINY = 64  # one call may need thousands of such orders, so they are sorted together
_ROUNDS = 8
_HALF = np.uint64(32)


def permute(items: Indices, sizes: Indices, keys: Words, *, inverse: bool = False) -> Indices:
    """Return each item's place in the shuffle of `range(size)` that its key selects."""
    small = sizes <= _SORTED
    if not small.any():
        return _cycle_walk(items, sizes, keys, inverse)
    result = np.empty_like(items)
    if not small.all():
        result[~small] = _cycle_walk(items[~small], sizes[~small], keys[~small], inverse)
    for size in np.unique(sizes[sizes <= _TINY]).tolist():
        alike = np.flatnonzero(sizes == size)
        distinct, which = np.unique(keys[alike], return_inverse=True)
        result[alike] = _sorted_orders(size, distinct, inverse)[which, items[alike]]
    places = np.flatnonzero(small & (sizes > _TINY))
    for group in group_indices(keys[places] + sizes[places].astype(np.uint64)):
        alike = places[group]
        order = _sorted_order(int(sizes[alike[0]]), int(keys[alike[0]]), inverse)
        result[alike] = order[items[alike]]
    return result


@lru_cache(maxsize=2048)
def _sorted_order(size: int, key: int, inverse: bool) -> Indices:
    order: Indices = _sorted_orders(size, np.array([key], np.uint64), inverse)[0]
    return order


def _sorted_orders(size: int, keys: Words, inverse: bool) -> Indices:
    """Return a row for each key."""
    numbers = np.broadcast_to(np.arange(size), (len(keys), size))
    orders = np.argsort(draw(keys[:, None], numbers))  # no ties: the hash is one-to-one
    return (np.argsort(orders) if inverse else orders).astype(np.uint16)


def _cycle_walk(items: Indices, sizes: Indices, keys: Words, inverse: bool) -> Indices:
    result = _feistel(items, sizes, keys, inverse)
    while len(outside := np.flatnonzero(result >= sizes)):
        result[outside] = _feistel(result[outside], sizes[outside], keys[outside], inverse)
    return result


def _feistel(items: Indices, sizes: Indices, keys: Words, inverse: bool) -> Indices:
    height = np.sqrt(sizes).astype(np.int64)  # IEEE rounds this the same way everywhere
    height += height * height < sizes
    radices = [height.view(np.uint64), ((sizes - 1) // height + 1).view(np.uint64)]
    halves = list(np.divmod(items.astype(np.uint64), radices[1]))
    salts = (np.arange(1, _ROUNDS + 1, dtype=np.uint64) << _HALF) * GOLDEN
    for turn in reversed(range(_ROUNDS)) if inverse else range(_ROUNDS):
        side = turn % 2
        radix = radices[side]
        shift = scramble((halves[1 - side] * GOLDEN + salts[turn]) ^ keys)
        shift >>= _HALF
        shift *= radix
        shift >>= _HALF
        moved = halves[side] + (radix - shift if inverse else shift)
        halves[side] = np.minimum(moved, moved - radix)  # modulo: a negative difference wraps
    result: Indices = (halves[0] * radices[1] + halves[1]).view(np.int64)
    return result

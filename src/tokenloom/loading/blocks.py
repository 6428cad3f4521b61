"""The block shuffle: large reads, for remote or cold storage.

An epoch's rows are cut into blocks, from an offset that differs for each epoch. The blocks are
shuffled, and so are the rows inside each. That sequence is cut into lanes, which take turns to give
a row. So each stretch of the stream draws evenly on one block of every lane. Loader states depend
on every value here.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import whole_number
from tokenloom.core.hashing import Words, draw
from tokenloom.loading.order import Shuffle
from tokenloom.loading.permutation import permute


@dataclass(frozen=True, kw_only=True)
class BlockShuffle:
    """Rows come from `lanes` blocks at a time, each of about `tokens` consecutive ones.

    By default a block is a thousandth of its source, within 2^18 and 2^21 tokens, and there is a
    lane for every 32 blocks, within 16 and 256.
    """

    __module__ = "tokenloom"
    _name = "block_shuffle"

    tokens: int | None = None
    lanes: int | None = None

    def __post_init__(self) -> None:
        for name in ("tokens", "lanes"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, minimum=1))

    def _tokens(self, total: int) -> int:
        return self.tokens or min(max(total >> 10, 1 << 18), 1 << 21)

    def _lanes(self, total: int) -> int:
        return self.lanes or min(max(total // self._tokens(total) // 32, 16), 256)


class Blocks(Shuffle):
    def __init__(
        self,
        names: Sequence[str],
        counts: Indices,
        seed: int,
        options: BlockShuffle,
        tokens: Sequence[int],
    ) -> None:
        """`tokens` are those of each source."""
        super().__init__(names, counts, seed, enabled=True)
        pairs = [
            (max(n, 1), max(total, 1)) for n, total in zip(counts.tolist(), tokens, strict=True)
        ]
        self._sizes = np.array([min(max(options._tokens(t) * n // t, 1), n) for n, t in pairs])
        self._lanes = np.array([min(options._lanes(t), n) for n, t in pairs])

    def rows(self, sources: Indices, draws: Indices) -> Indices:
        keys, numbers = self._numbers(sources, draws)
        turned = self._mixed(sources, keys, numbers, inverse=False)
        return np.asarray((turned + self._offsets(sources, keys)) % self.counts[sources])

    def draws(self, source: int, epochs: Indices, rows: Indices) -> Indices:
        count, lanes = int(self.counts[source]), int(self._lanes[source])
        sources, keys = np.full_like(rows, source), draw(self._keys[source], epochs)
        turned = (rows - self._offsets(sources, keys)) % count
        numbers = self._mixed(sources, keys, turned, inverse=True)
        length, longer = divmod(count, lanes)
        in_longer = numbers < longer * (length + 1)
        lane = np.where(in_longer, numbers // (length + 1), (numbers - longer) // length)
        turn: Indices = numbers - lane * length - np.minimum(lane, longer)
        return np.asarray(epochs * count + turn * lanes + lane)

    def around(self, sources: Indices, draws: Indices) -> tuple[Indices, Indices, Indices]:
        """The source, first row and last row of each block that these draws touch."""
        keys, numbers = self._numbers(sources, draws)
        sizes = self._sizes[sources]
        _, once = np.unique(draw(keys, numbers // sizes), return_index=True)
        sources, keys, sizes, counts = (
            sources[once],
            keys[once],
            sizes[once],
            self.counts[sources[once]],
        )
        blocks = self._blocks(sources, keys, numbers[once] // sizes, inverse=False)
        firsts = (blocks * sizes + self._offsets(sources, keys)) % counts
        return sources, firsts, np.minimum(firsts + sizes, counts) - 1

    def _numbers(self, sources: Indices, draws: Indices) -> tuple[Words, Indices]:
        """Each draw's key, and its place in the sequence before that is cut into lanes."""
        counts, lanes = self.counts[sources], self._lanes[sources]
        epochs, places = np.divmod(draws, counts)
        (turn, lane), (length, longer) = np.divmod(places, lanes), np.divmod(counts, lanes)
        return draw(self._keys[sources], epochs), lane * length + np.minimum(lane, longer) + turn

    def _offsets(self, sources: Indices, keys: Words) -> Indices:
        return (keys % self.counts[sources].astype(np.uint64)).astype(np.int64)

    def _blocks(self, sources: Indices, keys: Words, blocks: Indices, *, inverse: bool) -> Indices:
        """A last block that is short stays last."""
        whole = self.counts[sources] // self._sizes[sources]
        moved = permute(np.minimum(blocks, whole - 1), whole, keys, inverse=inverse)
        return np.where(blocks < whole, moved, blocks)

    def _mixed(self, sources: Indices, keys: Words, numbers: Indices, *, inverse: bool) -> Indices:
        sizes = self._sizes[sources]
        blocks, places = np.divmod(numbers, sizes)
        moved = self._blocks(sources, keys, blocks, inverse=inverse)
        rows = np.minimum(sizes, self.counts[sources] - blocks * sizes)
        own = draw(keys, blocks if inverse else moved)
        return np.asarray(moved * sizes + permute(places, rows, own, inverse=inverse))

"""The block shuffle: large reads, for remote or cold storage.

An epoch's rows are cut into blocks, from an offset that differs for each epoch. The blocks are
shuffled, and so are the rows inside each. That sequence is cut into lanes, which take turns to give
a row. So each stretch of the stream draws evenly on one block of every lane. Loader states depend
on every value here.
"""

from dataclasses import dataclass

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.hashing import Words, draw
from tokenloom.core.options import check_whole_number
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.order.permutation import permute
from tokenloom.loading.order.shuffle import Shuffle, Shuffler
from tokenloom.store.storage import Storage


@dataclass(frozen=True, kw_only=True)
class BlockShuffle(Shuffle):
    """Take rows from `lanes` blocks at a time, each of about `tokens` consecutive tokens.

    By default a block is a thousandth of its source, between 2^18 and 2^21 tokens. There is then
    a lane for every 32 blocks, between 16 and 256 lanes.

    >>> data, blocks = tl.write([range(17)], "data"), tl.BlockShuffle(tokens=4, lanes=1)
    >>> tl.Loader(data, seq_len=1, global_batch_size=8, shuffle=blocks).batch(0)["input_ids"].T
    array([[ 7,  9,  8,  4,  5,  6, 15, 13]], dtype=int32)
    """

    __module__ = "tokenloom"
    _name = "block_shuffle"

    tokens: int | None = None
    lanes: int | None = None

    def __post_init__(self) -> None:
        check_whole_number(self, "tokens", minimum=1)
        check_whole_number(self, "lanes", minimum=1)

    def _shuffler(self, corpus: Corpus, counts: Indices, seed: int) -> Shuffler:
        return _BlockShuffler(self, corpus, counts, seed)

    def _packed_together(self, storage: Storage) -> int:
        """Keep a row's pieces within about a sixteenth of a block, so that its reads stay close."""
        tokens = self._tokens(storage.num_tokens) // 16
        return max(tokens * storage.documents // max(storage.num_tokens, 1), 16)

    def _tokens(self, total: int) -> int:
        return self.tokens or min(max(total >> 10, 1 << 18), 1 << 21)

    def _lanes(self, total: int) -> int:
        return self.lanes or min(max(total // self._tokens(total) // 32, 16), 256)


class _BlockShuffler(Shuffler):
    def __init__(self, options: BlockShuffle, corpus: Corpus, counts: Indices, seed: int) -> None:
        super().__init__(corpus.names, counts, seed, enabled=True)
        pairs = np.maximum([counts, np.diff(corpus.token_bases)], 1).T.tolist()  # rows, tokens
        self._sizes = np.array([min(max(options._tokens(t) * n // t, 1), n) for n, t in pairs])
        self._lanes = np.array([min(options._lanes(t), n) for n, t in pairs])

    def rows(self, sources: Indices, draws: Indices) -> Indices:
        keys, numbers = self._numbers(sources, draws)
        rotated = self._permuted(sources, keys, numbers, inverse=False)
        return np.asarray((rotated + self._offsets(sources, keys)) % self.counts[sources])

    def draws(self, source: int, epochs: Indices, rows: Indices) -> Indices:
        count, lanes = int(self.counts[source]), int(self._lanes[source])
        sources, keys = np.full_like(rows, source), draw(self._keys[source], epochs)
        rotated = (rows - self._offsets(sources, keys)) % count
        numbers = self._permuted(sources, keys, rotated, inverse=True)
        length, longer = divmod(count, lanes)
        in_longer = numbers < longer * (length + 1)
        lane = np.where(in_longer, numbers // (length + 1), (numbers - longer) // length)
        turn: Indices = numbers - lane * length - np.minimum(lane, longer)
        return np.asarray(epochs * count + turn * lanes + lane)

    def wants_read_ahead(self, *, remote: bool) -> bool:
        return True

    def blocks_of(self, sources: Indices, draws: Indices) -> tuple[Indices, ...]:
        keys, numbers = self._numbers(sources, draws)
        sizes = self._sizes[sources]
        _, once = np.unique(draw(keys, numbers // sizes), return_index=True)
        sources, keys, sizes = sources[once], keys[once], sizes[once]
        counts = self.counts[sources]
        blocks = self._blocks(sources, keys, numbers[once] // sizes, inverse=False)
        firsts = (blocks * sizes + self._offsets(sources, keys)) % counts
        return sources, firsts, np.minimum(firsts + sizes, counts) - 1

    def _numbers(self, sources: Indices, draws: Indices) -> tuple[Words, Indices]:
        """Return each draw's key, and its place in the sequence before that is cut into lanes."""
        counts, lanes = self.counts[sources], self._lanes[sources]
        epochs, places = np.divmod(draws, counts)
        (turn, lane), (length, longer) = np.divmod(places, lanes), np.divmod(counts, lanes)
        return draw(self._keys[sources], epochs), lane * length + np.minimum(lane, longer) + turn

    def _offsets(self, sources: Indices, keys: Words) -> Indices:
        return (keys % self.counts[sources].astype(np.uint64)).astype(np.int64)

    def _blocks(self, sources: Indices, keys: Words, blocks: Indices, *, inverse: bool) -> Indices:
        """Shuffle the blocks. A short last block stays last."""
        whole = self.counts[sources] // self._sizes[sources]
        moved = permute(np.minimum(blocks, whole - 1), whole, keys, inverse=inverse)
        return np.where(blocks < whole, moved, blocks)

    def _permuted(
        self, sources: Indices, keys: Words, numbers: Indices, *, inverse: bool
    ) -> Indices:
        sizes = self._sizes[sources]
        blocks, places = np.divmod(numbers, sizes)
        moved = self._blocks(sources, keys, blocks, inverse=inverse)
        rows = np.minimum(sizes, self.counts[sources] - blocks * sizes)
        own = draw(keys, blocks if inverse else moved)
        return np.asarray(moved * sizes + permute(places, rows, own, inverse=inverse))

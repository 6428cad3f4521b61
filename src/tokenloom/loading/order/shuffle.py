"""What every shuffle provides, and the full shuffle."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.hashing import draw, key_of
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.order.permutation import permute
from tokenloom.loading.setting import LoaderSetting
from tokenloom.store.storage import Storage


class Shuffler:
    """Maps a source's n-th sample to a row index, with a new permutation for each epoch."""

    def __init__(self, names: Sequence[str], counts: Indices, seed: int, *, enabled: bool) -> None:
        self.counts, self.enabled = counts, enabled
        self._keys = np.array([key_of("order", seed, name) for name in names], np.uint64)

    def rows(self, sources: Indices, draws: Indices) -> Indices:
        counts = self.counts[sources]
        epochs, places = np.divmod(draws, counts)
        if not self.enabled:
            return places
        return permute(places, counts, draw(self._keys[sources], epochs))

    def draws(self, source: int, epochs: Indices, rows: Indices) -> Indices:
        """Invert `rows`."""
        count = int(self.counts[source])
        if self.enabled:
            keys = draw(self._keys[source], epochs)
            rows = permute(rows, np.full_like(rows, count), keys, inverse=True)
        return epochs * count + rows

    def epochs(self, sources: Indices, draws: Indices) -> Indices:
        return np.asarray(draws // self.counts[sources])

    def epoch_of(self, source: int, number: int) -> int:
        return int(self.epochs(np.array([source]), np.array([number]))[0])

    def first_draw(self, source: int, epoch: int) -> int:
        return epoch * int(self.counts[source])

    def wants_read_ahead(self, *, remote: bool) -> bool:
        """Tell whether to fetch early. For a local file that is read in order, Linux does so."""
        return remote and not self.enabled

    def blocks_of(self, sources: Indices, draws: Indices) -> tuple[Indices, ...]:
        """Return the source, first row and last row of each block that the draws touch, if any."""
        return ()


class Shuffle(LoaderSetting, ABC):
    @abstractmethod
    def _shuffler(self, corpus: Corpus, counts: Indices, seed: int) -> Shuffler:
        """Make the shuffler for sources that have `counts` rows in an epoch."""

    def _packed_together(self, storage: Storage) -> int | None:
        """Return how many consecutive documents may share rows, if that must be limited."""
        return None


@dataclass(frozen=True)
class RowShuffle(Shuffle):
    enabled: bool

    def _saved(self) -> str:
        return "full" if self.enabled else "none"

    def _shuffler(self, corpus: Corpus, counts: Indices, seed: int) -> Shuffler:
        return Shuffler(corpus.names, counts, seed, enabled=self.enabled)

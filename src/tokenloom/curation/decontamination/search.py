"""One run of decontamination, from the options to the drops and the hits."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.curation.decontamination.findings import BenchmarkHits, BenchmarkItem
from tokenloom.curation.decontamination.options import DecontaminationOptions
from tokenloom.store.folder import Folder
from tokenloom.store.storage import Storage


class Contaminated(NamedTuple):
    documents: Indices
    """Ascending, and counted from the start of the piece."""
    values: NDArray[np.float32]
    """The share of the matched text's n-grams that the document has."""
    matches: Indices
    """Keys of `Decontamination.items`."""


class Decontamination:
    """Reads the benchmarks when it is made, and raises if any of them is of no use."""

    def __init__(self, options: DecontaminationOptions, storage: Storage) -> None:
        raise NotImplementedError

    def measure(self, scratch: Folder) -> Any:
        """Return the `Measure` that scans documents. Other machines get its index in `scratch`."""
        raise NotImplementedError

    def drops(self, results: Mapping[str, NDArray[Any]], kept: NDArray[np.bool_]) -> Contaminated:
        """Return a piece's contaminated documents, among those still `kept`. Call it once a piece."""
        raise NotImplementedError

    def hits(self) -> list[BenchmarkHits]:
        """Sum up the drops so far, for every benchmark."""
        raise NotImplementedError

    def items(self) -> dict[int, BenchmarkItem]:
        """Return the item behind each match so far."""
        raise NotImplementedError

"""The one stopwatch that every loader is timed with."""

import json
import time
from collections.abc import Callable, Iterable
from typing import Any

ROWS = 32
SEQ_LEN = 2048
WARM_UP_SECONDS = 3.0
"""Long enough for a first pass over the pages, whose cost the suite `verify` shows."""
SECONDS = 3.0


def time_batches(batches: Iterable[Any], tokens_of: Callable[[Any], Any], *, tokens: int) -> None:
    """Print the steady rate of an endless stream of batches, drawn from a dataset of `tokens`.

    Start-up and the warm-up are left out. The warm-up also drains whatever was prefetched.
    """
    stream = iter(batches)
    shape = tuple(tokens_of(next(stream)).shape)
    # Loaders that leave the shift to the model deliver one token more per row.
    if shape not in ((ROWS, SEQ_LEN), (ROWS, SEQ_LEN + 1)):
        raise SystemExit(f"expected batches of {ROWS} x {SEQ_LEN}, found {shape}")

    def rate(seconds: float) -> float:
        start, rows = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            rows += len(tokens_of(next(stream)))
        return rows * SEQ_LEN / elapsed

    rate(WARM_UP_SECONDS)
    print(json.dumps({"tokens_per_second": rate(SECONDS), "tokens": tokens}))

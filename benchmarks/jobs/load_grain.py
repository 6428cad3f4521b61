"""Grain: `load_grain FLAT_FOLDER`. Rows come from a memory map of the bare tokens."""

import sys

import grain
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.jobs.timing import ROWS, SEQ_LEN, time_batches


def main(flat: str) -> None:
    tokens = np.memmap(f"{flat}/tokens.bin", np.uint16, mode="r")
    rows = sliding_window_view(tokens, SEQ_LEN + 1)[::SEQ_LEN]
    # Shuffling row numbers and gathering a batch at once beats a source of rows, however stacked.
    numbers = grain.MapDataset.range(len(rows)).shuffle(seed=0).repeat()
    batches = numbers.batch(ROWS, batch_fn=lambda chosen: rows[list(chosen)])
    # Grain's advice for data in memory. Threads were no faster, and two processes slower.
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    time_batches(batches.to_iter_dataset(options), lambda batch: batch, tokens=len(tokens))


if __name__ == "__main__":
    main(*sys.argv[1:])

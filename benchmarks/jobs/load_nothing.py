"""The most that one thread can deliver: `load_nothing` fills four new arrays, and reads nothing."""

from itertools import count

import numpy as np

from benchmarks.jobs.timing import ROWS, SEQ_LEN, time_batches


def main() -> None:
    batches = ([np.full((ROWS, SEQ_LEN), 1, np.int32) for _ in range(4)] for _ in count())
    time_batches(batches, lambda arrays: arrays[0], tokens=0)


if __name__ == "__main__":
    main()

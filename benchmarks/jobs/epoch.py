"""`epoch URL`: one pass under the block shuffle, from opening the dataset on."""

import json
import sys
import time

import s3fs  # noqa: F401 - imports are not timed, for the peer neither

from benchmarks.jobs.timing import ROWS, SEQ_LEN
from tokenloom import Loader
from tokenloom import open as open_dataset

if __name__ == "__main__":
    started = time.perf_counter()
    options = {"seq_len": SEQ_LEN, "global_batch_size": ROWS, "epochs": 1, "shuffle": "block"}
    times = [time.perf_counter() - started for _ in Loader(open_dataset(sys.argv[1]), **options)]
    tokens = len(times) * ROWS * SEQ_LEN
    print(json.dumps({"tokens": tokens, "seconds": times[-1], "first": times[0]}))

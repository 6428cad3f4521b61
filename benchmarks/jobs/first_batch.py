"""tokenloom: `first_batch DATASET STEP SEED`. Prints the time at which the batch arrived."""

import json
import sys
import time

import tokenloom as tl
from benchmarks.jobs.timing import ROWS, SEQ_LEN


def main(dataset: str, step: str, seed: str) -> None:
    loader = tl.Loader(tl.open(dataset), seq_len=SEQ_LEN, global_batch_size=ROWS, seed=int(seed))
    loader.seek(int(step))
    next(iter(loader))
    print(json.dumps({"delivered": time.monotonic()}))


if __name__ == "__main__":
    main(*sys.argv[1:])

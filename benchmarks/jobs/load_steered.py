"""tokenloom with a ramp, skips and bans: `load_steered speed|first DATASET [STEP SEED]`."""

import json
import sys
import time

import numpy as np

import tokenloom as tl
from benchmarks.jobs.load_tokenloom import all_four
from benchmarks.jobs.timing import ROWS, SEQ_LEN, time_batches

BANS = 100_000


def steered(data: tl.Dataset, seed: int) -> tl.Loader:
    """The timed steps have a quarter of the longest length, and a skip every 2,000 of them."""
    banned = np.linspace(0, len(data) - 1, BANS).astype(np.int64)
    return tl.Loader(
        data,
        seq_len={0: SEQ_LEN // 2, 10: SEQ_LEN, 10**9: 4 * SEQ_LEN},
        global_batch_size=ROWS,
        seed=seed,
        skip=dict.fromkeys(range(20, 100_000, 2000), 50),
        ban={5: banned[::2], 15: banned[1::2]},
    )


def main(mode: str, dataset: str, step: str = "100", seed: str = "0") -> None:
    loader = steered(data := tl.open(dataset), int(seed))
    loader.seek(int(step))
    if mode == "speed":
        time_batches(loader, all_four, tokens=data.num_tokens)
    else:
        next(iter(loader))
        print(json.dumps({"delivered": time.monotonic()}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""tokenloom: `load_tokenloom DATASET`, with the loader's defaults."""

import sys

import numpy as np

import tokenloom as tl
from benchmarks.jobs.timing import ROWS, SEQ_LEN, time_batches


def all_four(batch: dict[str, np.ndarray]) -> np.ndarray:
    """Fetch every key, so that one that is missing or made on demand cannot flatter the figure."""
    inputs, *_ = batch["input_ids"], batch["targets"], batch["position_ids"], batch["segment_ids"]
    return inputs


def main(path: str) -> None:
    dataset = tl.open(path)
    loader = tl.Loader(dataset, seq_len=SEQ_LEN, global_batch_size=ROWS, seed=0)
    time_batches(loader, all_four, tokens=dataset.num_tokens)


if __name__ == "__main__":
    main(*sys.argv[1:])

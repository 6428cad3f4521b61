"""tokenloom: `load_tokenloom PACKING DATASET...`. Several are mixed, with weights 1, 1/2, ..."""

import sys

import numpy as np

import tokenloom as tl
from benchmarks.jobs.timing import ROWS, SEQ_LEN, time_batches


def all_four(batch: dict[str, np.ndarray]) -> np.ndarray:
    """Fetch every key, so that one that is missing or made on demand cannot flatter the figure."""
    inputs, *_ = batch["input_ids"], batch["targets"], batch["position_ids"], batch["segment_ids"]
    return inputs


def main(packing: str, *paths: str) -> None:
    sources = {path: tl.open(path) for path in paths}
    weights = {path: 1 / number for number, path in enumerate(paths, 1)}
    mix = tl.Mix(sources, weights=weights)
    loader = tl.Loader(mix, seq_len=SEQ_LEN, global_batch_size=ROWS, packing=packing)
    time_batches(loader, all_four, tokens=sum(data.num_tokens for data in sources.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""litdata: `load_litdata write FLAT_FOLDER FOLDER`, then `load_litdata read FOLDER`."""

import json
import sys
import time
from collections.abc import Iterator

import numpy as np
import torch
from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
from litdata.streaming import Cache, downloader

from benchmarks.jobs.timing import ROWS, SEQ_LEN, time_batches

CHUNK_TOKENS = (SEQ_LEN + 1) * 8012  # as in litdata's recipe for language models


def write(flat: str, folder: str) -> None:
    tokens = np.memmap(f"{flat}/tokens.bin", np.uint16, mode="r")
    cache = Cache(folder, chunk_size=CHUNK_TOKENS, item_loader=TokensLoader())
    for index, document in enumerate(np.split(tokens, np.load(f"{flat}/ends.npy")[:-1])):
        cache[index] = np.array(document)
    cache.done()
    cache.merge()


def read(folder: str) -> None:
    torch.set_num_threads(1)
    dataset = StreamingDataset(
        folder, item_loader=TokensLoader(block_size=SEQ_LEN + 1), shuffle=True
    )
    # Two workers were under half as fast: batches cost more to send than to read. np.stack
    # is quicker than the default collation, which makes a tensor of every row.
    loader = StreamingDataLoader(dataset, batch_size=ROWS, num_workers=0, collate_fn=np.stack)

    def endless() -> Iterator[np.ndarray]:
        while True:
            yield from loader

    time_batches(endless(), lambda batch: batch, tokens=len(dataset) * (SEQ_LEN + 1))


def epoch(url: str, cache: str, workers: str) -> None:
    """One pass over remote chunks, from a cold cache."""
    torch.set_num_threads(1)
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no option for loopback
    started = time.perf_counter()
    dataset = StreamingDataset(
        url,
        cache_dir=cache,
        item_loader=TokensLoader(block_size=SEQ_LEN + 1),
        shuffle=True,
        max_pre_download=8,
    )
    loader = StreamingDataLoader(
        dataset, batch_size=ROWS, num_workers=int(workers), collate_fn=np.stack
    )
    tokens = sum(map(len, loader)) * SEQ_LEN
    print(json.dumps({"tokens": tokens, "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    {"write": write, "read": read, "epoch": epoch}[sys.argv[1]](*sys.argv[2:])

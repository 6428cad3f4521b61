"""Megatron's GPTDataset: `load_megatron write FLAT_FOLDER FOLDER`, then `... read FOLDER`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
from megatron.core.datasets.utils import Split

from benchmarks.jobs.timing import ROWS, SEQ_LEN, time_batches

# All that the dataset asks of a tokenizer.
GPT2 = SimpleNamespace(vocab_size=50257, eod=50256, unique_identifiers={"name": "gpt2"})


def write(flat: str, folder: str) -> None:
    Path(folder).mkdir()
    tokens = np.memmap(f"{flat}/tokens.bin", np.uint16, mode="r")
    builder = IndexedDatasetBuilder(f"{folder}/tokens.bin", dtype=np.uint16)
    for document in np.split(tokens, np.load(f"{flat}/ends.npy")[:-1]):
        builder.add_document(document, [len(document)])
    builder.finalize(f"{folder}/tokens.idx")


def read(folder: str) -> None:
    torch.set_num_threads(1)
    prefix = f"{folder}/tokens"
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=SEQ_LEN,
        blend=([prefix], None),
        split="1,0,0",
        path_to_cache=f"{folder}/cache",
        tokenizer=GPT2,
        # With these four off it builds no masks and reuses one array of positions.
        create_attention_mask=False,
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    indexed = IndexedDataset(prefix, mmap=True)
    documents = np.arange(len(indexed), dtype=np.int32)
    dataset = GPTDataset(indexed, prefix, documents, None, Split.train, config)
    # One or two workers were a third as fast: batches cost more to send than to read.
    loader = torch.utils.data.DataLoader(dataset, batch_size=ROWS, num_workers=0, drop_last=True)

    def endless() -> Iterator[dict[str, torch.Tensor]]:
        while True:
            yield from loader

    time_batches(endless(), lambda batch: batch["tokens"], tokens=len(dataset) * SEQ_LEN)


if __name__ == "__main__":
    {"write": write, "read": read}[sys.argv[1]](*sys.argv[2:])

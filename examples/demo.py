"""The whole path in a few seconds: build Python's own library, read batches, stop, and resume."""

import json
import sysconfig
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

import tokenloom as tl

SOURCE = Path(sysconfig.get_path("stdlib"))
SETTINGS = {"seq_len": 512, "global_batch_size": 12, "seed": 0}


def build(out):
    files = sorted(SOURCE.glob("*.py"))
    try:
        return tl.build(files, out, tokenizer="gpt2")
    except tl.Error as error:
        if "Hugging Face Hub" not in str(error):
            raise
        print('The Hub cannot be reached, so this demo falls back to the "bytes" tokenizer.')
        return tl.build(files, out, tokenizer="bytes")


def main(folder):
    print(f"1. Build a dataset from {SOURCE}/*.py\n", flush=True)
    data = build(folder / "data")
    print(f"\nDocument 0 is {data.origin(0)}: {data.text(0)[:50]!r}...")

    print("\n2. Read 100 batches on one rank, and save the state\n")
    loader = tl.Loader(data, **SETTINGS)
    batches = list(islice(loader, 100))
    for key, rows in batches[-1].items():
        print(f"  {key:<13}{rows.dtype} {rows.shape}  {rows[0, :6].tolist()}...")
    saved = json.dumps(loader.state_dict())
    print(f"\nThe state is {len(saved)} bytes of JSON.")

    print("\n3. Resume on three ranks\n")
    ranks = [tl.Loader(data, rank=rank, world_size=3, **SETTINGS) for rank in range(3)]
    for rank in ranks:
        rank.load_state_dict(json.loads(saved))
    for uninterrupted, *slices in islice(zip(loader, *ranks, strict=True), 3):
        for key, rows in uninterrupted.items():
            np.testing.assert_array_equal(np.concatenate([part[key] for part in slices]), rows)
        print(f"  step {loader.step - 1}: the three slices join to the uninterrupted run's batch")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

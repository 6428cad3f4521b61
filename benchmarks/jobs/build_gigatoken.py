"""gigatoken: `build_gigatoken CORPUS OUT TOKENIZER_JSON WORKERS EOS`. Writes ids with an EOS."""

import json
import os
import sys
from pathlib import Path

import awkward as ak
import gigatoken
import numpy as np

# No slower than one call for the whole corpus, at a quarter of the memory. Fewer gain nothing.
FILES_PER_CALL = 8


def with_eos(documents: ak.Array, eos: int, dtype: np.dtype) -> np.ndarray:
    """One narrowing copy: twice as fast as `np.insert`, and ten times `ak.concatenate`."""
    ids = ak.to_numpy(ak.flatten(documents))
    tokens = np.full(len(ids) + len(documents), eos, dtype)
    start = 0
    for index, end in enumerate(np.cumsum(ak.to_numpy(ak.num(documents))).tolist()):
        tokens[start + index : end + index] = ids[start:end]
        start = end
    return tokens


def main(corpus: str, out: str, tokenizer: str, workers: str, eos: str) -> None:
    os.environ["RAYON_NUM_THREADS"] = workers
    encoder = gigatoken.Tokenizer(tokenizer)
    dtype = np.dtype(np.uint16 if encoder.vocab_size <= 1 << 16 else np.uint32)
    paths = sorted(Path(corpus).rglob("*.jsonl.zst"))
    with open(f"{out}/tokens.bin", "wb") as file:
        for first in range(0, len(paths), FILES_PER_CALL):
            source = gigatoken.JsonlFileSource(paths[first : first + FILES_PER_CALL])
            with_eos(encoder.encode_files(source, parallel=True), int(eos), dtype).tofile(file)
        print(json.dumps({"tokens": file.tell() // dtype.itemsize}))


if __name__ == "__main__":
    main(*sys.argv[1:])

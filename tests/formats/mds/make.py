"""Write the folders beside this file with MosaicML's own writer, from mosaicml-streaming 0.13.0.

That package cannot be installed beside the tests' versions of NumPy and transformers. So run this
in an environment of its own:

    pip install --no-deps mosaicml-streaming==0.13.0
    pip install brotli filelock numpy pillow psutil python-snappy tqdm typing-extensions xxhash zstd
"""

import importlib.util
import shutil
import sys
import types
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np

HERE = Path(__file__).parent
DOCUMENTS = [[5, 6, 7, 0], [8, 0], [*range(9, 309), 0], [300, 65535, 0]]


def import_writer():
    """Import the writer without the package's datasets, which need PyTorch and torchvision."""
    (root,) = importlib.util.find_spec("streaming").submodule_search_locations
    for name, path in (("streaming", root), ("streaming.base", f"{root}/base")):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [path]
    for name in ("torch", "torch.distributed", "streaming.base.shared.prefix"):
        sys.modules[name] = MagicMock()
    from streaming.base.format import MDSWriter
    from streaming.base.util import merge_index

    return MDSWriter, merge_index


def main():
    writer, merge_index = import_writer()

    def write(name, columns, samples, **options):
        shutil.rmtree(HERE / name, ignore_errors=True)
        with writer(out=str(HERE / name), columns=columns, **options) as out:
            for sample in samples:
                out.write(sample)

    write(
        "ndarray",
        {"id": "int", "text": "str", "tokens": "ndarray:int32"},
        [{"id": n, "text": "é" * n, "tokens": np.int32(d)} for n, d in enumerate(DOCUMENTS)],
        hashes=["sha1", "xxh64"],
        size_limit=1550,
    )
    samples = [{"tokens": np.int64(ids).tobytes()} for ids in DOCUMENTS]
    write("bytes", {"tokens": "bytes"}, samples, compression="zstd:7", hashes=["sha1"])
    write(
        "chat",
        {"input_ids": "ndarray", "labels": "json", "attention_mask": "bytes", "meta": "pkl"},
        [
            {"input_ids": ids, "labels": labels, "attention_mask": bytes(mask), "meta": {"a": 1}}
            for ids, labels, mask in [
                (np.int64([1, 2, 3, 4]), [-100, -100, 3, 4], [1, 1, 1, 1]),
                (np.uint16([[5, 6, 7, 0]]), [-100, 6, 7, -100], [1, 1, 1, 0]),
            ]
        ],
        compression="gz",
    )
    samples = [{"input_ids": row} for row in np.arange(12, dtype="u2").reshape(3, 4)]
    write("rows", {"input_ids": "ndarray:uint16:4"}, samples, compression="br")
    write("pickled", {"input_ids": "pkl"}, [{"input_ids": [1, 2]}])
    shutil.rmtree(HERE / "parts", ignore_errors=True)
    for name, method, part in (("2", "snappy", DOCUMENTS[:1]), ("10", "bz2", DOCUMENTS[1:])):
        samples = [{"input_ids": ids} for ids in part]
        write(f"parts/{name}", {"input_ids": "json"}, samples, compression=method)
    merge_index([str(HERE / f"parts/{name}/index.json") for name in (2, 10)], str(HERE / "parts"))


if __name__ == "__main__":
    main()

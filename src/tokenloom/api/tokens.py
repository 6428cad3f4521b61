"""The functions for data that is already tokens."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from tokenloom.api.arguments import PathLike, listed, local_path, location_of, some
from tokenloom.core.errors import UsageError
from tokenloom.io.inputs import absolute, stat_file
from tokenloom.store.dataset import Dataset, Decode, storage_of
from tokenloom.store.manifest import MANIFEST
from tokenloom.store.native import NativeStorage

_REMEMBERED_PATHS = 64
"""A loader's state has them, for tracing, and must stay small."""


def open(
    path: PathLike | Iterable[PathLike],
    *,
    split: str = "train",
    tokenizer: Any = None,
    dtype: Any = None,
    eos_id: int | None = None,
) -> Dataset:
    """Open a dataset of ours, which reads only its manifest, or another tool's tokens.

    Args:
        path: A folder, file, glob or URL, or a list of them. docs/formats.md lists the formats.
        split: "train" or "val".
        tokenizer: As for `build`, for data that has none. It gives `text` and the padding id.
        dtype: The tokens' type, such as "uint16", for a file that does not say.
        eos_id: End a document after each of these, for data without boundaries.
    """
    return opened(path, split, tokenizer=tokenizer, dtype=dtype, eos_id=eos_id)


def opened(path: Any, split: str, *, wary: bool = True, **given_options: Any) -> Dataset:
    if not (paths := [location_of(item, "The dataset") for item in listed(path)]):
        raise UsageError("The list of paths is empty. Does your glob match anything?")
    tokenizer, dtype, eos_id = map(given_options.get, ("tokenizer", "dtype", "eos_id"))
    options = {name: value for name, value in given_options.items() if value is not None}
    if len(paths) == 1 and not options and stat_file(f"{paths[0]}/{MANIFEST}"):
        return Dataset(NativeStorage(paths[0], split), _decoder)
    from tokenloom.formats.opening import open_any

    storage = open_any(paths, split, tokenizer, dtype, eos_id, wary=wary)
    if dtype is not None:
        options["dtype"] = np.dtype(dtype).name
    if isinstance(tokenizer, str | os.PathLike) and os.path.exists(tokenizer):
        options["tokenizer"] = tokenizer if tokenizer == "bytes" else os.path.abspath(tokenizer)
    storage.opened_with = {
        name: value if isinstance(value, int) else os.fspath(value)
        for name, value in options.items()
        if isinstance(value, str | int | os.PathLike)
    }
    if 1 < len(paths) <= _REMEMBERED_PATHS:
        storage.opened_with["paths"] = list(map(absolute, paths))
    return Dataset(storage, _decoder)


def convert(
    data: Dataset | PathLike,
    out: PathLike,
    *,
    to: str,
    seq_len: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    name: str | None = None,
    records_per_file: int = 100_000,
    compression: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write tokens in another format, in constant memory. Returns counts, and the files' paths.

    Args:
        data: A dataset, or what `open` takes.
        out: A folder for "tokenloom" and "tfrecord", the common start of the two files for
            "megatron", and the file for "tok16", "tok32", "npz" and "llmc".
        seq_len: Cut the token stream into rows of `seq_len + 1`, in place of whole documents.
        shuffle, seed: Shuffle the documents or rows.
        name, records_per_file, compression: For TFRecords. The name is by default the folder's.
        overwrite: Replace files of an earlier conversion.
    """
    options = locals()
    from tokenloom.formats.converting import Conversion

    storage = storage_of(data if isinstance(data, Dataset) else open(data))
    if storage.split == "train" and (others := sorted(storage.manifest.splits.keys() - {"train"})):
        warnings.warn(
            f"This is the train split alone. Convert {others[0]} with --split.", stacklevel=2
        )
    options["out"] = local_path(out, "--out")
    return Conversion(**some(options, *Conversion.__dataclass_fields__)).run(storage)


def write(
    documents: Iterable[Any], out: PathLike, *, tokenizer: Any = None, dtype: Any = None
) -> Dataset:
    """Store token ids that you already have, exactly as given, in constant memory.

    Args:
        documents: Each is a sequence of ids, or a dict with "ids" and any of "weights" and
            "token_type_ids" (a value for each token) and "features" (one vector).
        out: A new or empty folder, or a dataset to replace.
        tokenizer: As for `build`. It is recorded, for `text` and for checks; nothing is added.
        dtype: "uint16" or "uint32". By default the narrower, if the ids fit.
    """
    from tokenloom.building.token_ids import write_ids
    from tokenloom.tokenization.tokenizer import load_tokenizer

    loaded = None if tokenizer is None else load_tokenizer(tokenizer, strict=False)
    write_ids(documents, location_of(out, "out"), loaded, dtype)
    return open(out)


def _decoder(definition: str, bos: int | None, eos: int | None) -> Decode:
    from tokenloom.tokenization.tokenizer import make_decoder

    return make_decoder(definition, bos, eos)

"""Opening any token format."""

import importlib
import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from tokenloom.core.errors import Error, NoSplit, UsageError, one_of, whole_number
from tokenloom.formats.discovery import FormatMatch, find, split_of
from tokenloom.formats.in_place import InPlace, Recut, sample
from tokenloom.io import inputs
from tokenloom.io.inputs import InputFile, map_files
from tokenloom.store.native import NativeStorage
from tokenloom.store.storage import JoinedStorage, Storage

_IN_PLACE = ("flat", "megatron", "datatrove")
_DTYPES = ("uint8", "uint16", "uint32", "int16", "int32", "int64")
_SPARE = 8
"""Ids past the vocabulary that are no sign of a wrong tokenizer: trainers add padding there."""


def open_any(
    paths: Sequence[str], split: str, tokenizer: Any, dtype: Any, eos_id: Any, *, wary: bool = True
) -> Storage:
    """If it is `wary`, a sample of the ids must fit the tokenizer."""
    if dtype is not None:
        name = getattr(dtype, "__name__", None) or str(dtype)
        dtype = np.dtype(one_of("dtype", name, _DTYPES)).newbyteorder("<")
    paths = list(map(inputs.absolute, paths))
    location = paths[0] + (f" and {len(paths) - 1:,} more" if paths[1:] else "")
    found: list[FormatMatch] = []
    for entry in (entry for part in map_files(lambda p: find(p, split), paths) for entry in part):
        if entry.format == "config":
            from tokenloom.formats.gpt_neo import read_config

            config = read_config(entry.file, split)
            found += find(inputs.absolute(config.pattern), "train")
            tokenizer = config.tokenizer if tokenizer is None else tokenizer
        elif split == "train" or entry.format == "tokenloom" or split_of(entry.file) == split:
            found += _listed(entry)
        else:
            raise NoSplit(f'{entry.file.path} has no "{split}" split. Leave out split.')
    parts = [
        part
        for kind, entries in groupby(found, lambda entry: entry.format)
        for part in _open(kind, location, [entry.file for entry in entries], split, dtype)
    ]
    storage = parts[0] if len(parts) == 1 else JoinedStorage(location, parts)
    if eos_id is not None:
        storage = Recut(storage, whole_number("eos_id", eos_id, minimum=0))
    if tokenizer is not None:
        _adopt(storage, tokenizer, eos_id, wary)
    storage.split = split
    return storage


def _listed(entry: FormatMatch) -> list[FormatMatch]:
    if entry.format != "index":
        return [entry]
    from tokenloom.formats.token_records import in_one_folder, index_lines, listed_file

    beside = in_one_folder(lines := index_lines(entry.file))
    files = map_files(lambda line: listed_file(line, entry.file, beside), lines)
    return [FormatMatch("tfrecord", file) for file in files]


def _open(
    kind: str, location: str, files: list[InputFile], split: str, dtype: Any
) -> Iterator[Storage]:
    if kind == "tokenloom":
        yield from (NativeStorage(os.path.dirname(file.path), split) for file in files)
    elif kind == "tfrecord":
        from tokenloom.formats.token_records import open_records

        yield open_records(location, files)
    elif kind in _IN_PLACE:
        parts = map_files(lambda file: _module(kind).part(file, dtype), files)
        for part in parts:
            if dtype is not None and part.tokens.dtype.itemsize != dtype.itemsize:
                raise UsageError(
                    f"{part.files[0].path} holds {part.tokens.dtype.name}, not {dtype.name}. "
                    "Leave out dtype."
                )
        yield InPlace(location, parts)
    elif kind == "dialogpt":
        yield from (_module(kind).open_database(file.path) for file in files)
    else:
        from tokenloom.formats.importing import imported

        yield imported(location, files, _module(kind).read, kind=None if kind == "npz" else "text")


def _module(kind: str) -> Any:
    return importlib.import_module(f"tokenloom.formats.{kind}")


def _adopt(storage: Storage, source: Any, eos_id: int | None, wary: bool) -> None:
    from tokenloom.building.outputs.text import tokenizer_info
    from tokenloom.tokenization.tokenizer import load_tokenizer

    tokenizer = load_tokenizer(source, eos=eos_id, strict=False)
    storage.adopt(tokenizer_info(tokenizer), tokenizer.definition)
    ids = sample(storage.tokens) if wary else np.zeros(0)
    if len(wrong := ids[(ids < 0) | (ids >= tokenizer.vocab_size + _SPARE)]):
        raise Error(
            f"{storage.location} has the id {wrong[0]}, but {tokenizer.name} has only "
            f"{tokenizer.vocab_size:,}. Check the tokenizer and the dtype."
        )

"""TFRecord files of `tf.train.Example`, streamed in and out without TensorFlow.

write("a.tfrecords", [{"text": [1, 300]}])
for example in read("a.tfrecords"):
    example["text"]
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from tokenloom.core.arrays import borders
from tokenloom.core.errors import Error
from tokenloom.core.files import whole_file
from tokenloom.core.inputs import existing
from tokenloom.core.threads import in_threads
from tokenloom.core.urls import hide
from tokenloom.formats.tfrecord import framing, varints
from tokenloom.formats.tfrecord.example import Parser, as_values, serialized

__all__ = ["read", "write"]

_GROUP = 1 << 19
"""Values that are encoded in one go."""


def read(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Each example, as a dict of int64 arrays, float32 arrays and lists of bytes.

    The content shows GZIP or ZLIB. Every CRC is checked, and a fault raises `tl.Error` once the
    records before it have been given.
    """
    parser = Parser()
    blocks = framing.read_records(existing(hide(os.fspath(path))))
    with closing(in_threads(lambda block: (block, parser.uniform(block)), blocks)) as parsed:
        for block, uniform in parsed:
            yield from uniform.examples() if uniform else parser.examples(block)


def write(
    path: str | os.PathLike[str],
    examples: Iterable[Mapping[str, Any]],
    *,
    compression: str | None = None,
) -> int:
    """Write dicts of integers, floats, bytes or text, and return their number.

    `compression` is None, "gzip" or "zlib". The file appears whole, or not at all.
    """
    count = 0
    with whole_file(Path(path)) as file:
        put, end = framing.compressing(file.write, compression)
        for records, data in in_threads(_encoded, _groups(examples), 2):
            put(data)
            count += records
        end()
    return count


def _groups(examples: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str | None, list[Any]]]:
    """Token records by their key, as copies of their values; others one by one, serialized."""
    key, size = None, 0
    group: list[Any] = []
    for number, example in enumerate(examples):
        its, values = _prepared(example, number)
        if group and (its != key or size > _GROUP):
            yield key, group
            group, size = [], 0
        key, size = its, size + len(values) + 16
        group.append(values)
    if group:
        yield key, group


def _prepared(example: Any, number: int) -> tuple[str | None, Any]:
    if type(example) is dict and len(example) == 1:  # the usual case, with no time for more checks
        ((key, values),) = example.items()
        flat = type(values) is np.ndarray and values.ndim == 1
        if flat and type(key) is str and values.dtype.char in "BHIbhil":
            return key, values.copy()
    if not (isinstance(example, Mapping) and all(isinstance(name, str) for name in example)):
        raise Error(f'Example {number} must be a dict such as {{"text": ids}}.')
    features = {n: as_values(v, f"Example {number}: {n!r}") for n, v in example.items()}
    for key, values in features.items():
        if len(features) == 1 and getattr(values, "dtype", None) == np.int64:
            return key, values
    return None, serialized(features)


def _encoded(keyed: tuple[str | None, list[Any]]) -> tuple[int, Any]:
    key, group = keyed
    if key is None:
        return len(group), b"".join(map(framing.framed, group))
    edges = borders(list(map(len, group)))
    return len(group), framing.sealed(*varints.examples(key.encode(), np.concatenate(group), edges))

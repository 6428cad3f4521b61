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

from tokenloom.core.arrays import to_offsets
from tokenloom.core.errors import Error
from tokenloom.core.threads import thread_map
from tokenloom.formats.tfrecord import framing, varints
from tokenloom.formats.tfrecord.example import Parser, as_values, serialized
from tokenloom.io.files import atomic_write
from tokenloom.io.inputs import require_file
from tokenloom.io.urls import strip_credentials

__all__ = ["read", "write"]

_GROUP = 1 << 20
"""Bytes that are encoded in one go."""
_Shape = tuple[str, np.dtype[Any]] | None
"""The name and type of a record's only feature, if that is integers."""


def read(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Each example, as a dict of int64 arrays, float32 arrays and lists of bytes.

    The content shows GZIP or ZLIB. Every CRC is checked, and a fault raises `tl.Error` once the
    records before it have been given.
    """
    parser = Parser()
    blocks = framing.read_records(require_file(strip_credentials(os.fspath(path))))
    with closing(thread_map(lambda block: (block, parser.uniform(block)), blocks, 2)) as parsed:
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
    with atomic_write(Path(path)) as file:
        put, end = framing.compressing(file.write, compression)
        for records, data in thread_map(_encoded, _groups(examples), 2):
            put(data)
            count += records
        end()
    return count


def _groups(examples: Iterable[Mapping[str, Any]]) -> Iterator[tuple[_Shape, list[bytes]]]:
    """Token records as the bytes of their values, by shape; others serialized."""
    shape: _Shape = None
    size, group = 0, list[bytes]()
    for number, example in enumerate(examples):
        its, data = _prepared(example, number)
        if group and (its != shape or size > _GROUP):
            yield shape, group
            group, size = [], 0
        shape, size = its, size + len(data) + 32
        group.append(data)
    if group:
        yield shape, group


def _prepared(example: Any, number: int) -> tuple[_Shape, bytes]:
    """Bytes, because copying an array would hand over the GIL for each record."""
    if type(example) is dict and len(example) == 1:  # the usual case, with no time for more checks
        ((key, values),) = example.items()
        flat = type(values) is np.ndarray and values.ndim == 1
        if flat and type(key) is str and values.dtype.char in "BHIbhil":
            return (key, values.dtype), values.tobytes()
    if not (isinstance(example, Mapping) and all(isinstance(name, str) for name in example)):
        raise Error(f'Example {number} must be a dict such as {{"text": ids}}.')
    features = {n: as_values(v, f"Example {number}: {n!r}") for n, v in example.items()}
    for key, values in features.items():
        if len(features) == 1 and isinstance(values, np.ndarray) and values.dtype == np.int64:
            return (key, values.dtype), values.tobytes()
    return None, serialized(features)


def _encoded(shaped: tuple[_Shape, list[bytes]]) -> tuple[int, Any]:
    shape, group = shaped
    if shape is None:
        return len(group), b"".join(map(framing.framed, group))
    values = np.frombuffer(bytearray().join(group), shape[1])
    edges = to_offsets(list(map(len, group))) // values.itemsize
    return len(group), framing.sealed(*varints.examples(shape[0].encode(), values, edges))

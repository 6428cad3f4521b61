"""TFRecord files of `tf.train.Example`, streamed in and out without TensorFlow."""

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
from tokenloom.formats.tfrecord.example import ExampleParser, as_values, serialize
from tokenloom.io.files import atomic_write
from tokenloom.io.inputs import require_file
from tokenloom.io.urls import strip_credentials

__all__ = ["read", "write"]

_GROUP_BYTES = 1 << 20
_Layout = tuple[str, np.dtype[Any]] | None
"""The name and dtype of a record's only feature if it is integers, and otherwise None."""


def read(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Yield each example as a dict of int64 arrays, float32 arrays and lists of bytes.

    GZIP and ZLIB are detected from the content. Every CRC is checked, and a damaged record raises
    `tl.Error` after the records before it have been yielded.

    >>> _ = tl.convert(tl.write([[1, 2, 3], [4, 5]], "data"), "web", to="tfrecord")
    >>> [example["text"].tolist() for example in read("web/web_0_2.tfrecords")]
    [[1, 2, 3], [4, 5]]
    """
    parser = ExampleParser()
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

    >>> write("a.tfrecords", [{"text": [1, 300]}, {"title": "hi", "score": 0.5}])
    2
    """
    count = 0
    with atomic_write(Path(path)) as file:
        put, finish = framing.compressor(file.write, compression)
        for records, data in thread_map(_encode_group, _groups(examples), 2):
            put(data)
            count += records
        finish()
    return count


def _groups(examples: Iterable[Mapping[str, Any]]) -> Iterator[tuple[_Layout, list[bytes]]]:
    """Group consecutive examples of one layout, about a megabyte at a time."""
    layout: _Layout = None
    size, group = 0, list[bytes]()
    for number, example in enumerate(examples):
        own, data = _to_bytes(example, number)
        if group and (own != layout or size > _GROUP_BYTES):
            yield layout, group
            group, size = [], 0
        layout, size = own, size + len(data) + 32
        group.append(data)
    if group:
        yield layout, group


def _to_bytes(example: object, number: int) -> tuple[_Layout, bytes]:
    """Return the raw values of an example with a layout, and any other example serialized.

    The values are bytes because copying an array would release the GIL for each record.
    """
    if type(example) is dict and len(example) == 1:  # the usual case skips the slow checks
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
    return None, serialize(features)


def _encode_group(item: tuple[_Layout, list[bytes]]) -> tuple[int, bytes | varints.Bytes]:
    layout, group = item
    if layout is None:
        return len(group), b"".join(map(framing.frame, group))
    values = np.frombuffer(bytearray().join(group), layout[1])
    edges = to_offsets(list(map(len, group))) // values.itemsize
    return len(group), framing.fill_crcs(*varints.encode_records(layout[0].encode(), values, edges))

"""MosaicML's MDS: an `index.json`, and the shards that it lists. No pickle is ever loaded.

A shard has the number of its samples, their offsets and the samples, and each number is a uint32.
A sample has the sizes of the columns whose size varies, and then each column's bytes.
"""

import bz2
import hashlib
import math
import os
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import xxhash
from msgspec import Struct
from numpy.typing import NDArray

from tokenloom.core.errors import Error, UsageError, one_line
from tokenloom.core.spelling import option
from tokenloom.core.threads import thread_map
from tokenloom.formats.conversion import BLOCK
from tokenloom.formats.options import DType, OpenOptions
from tokenloom.formats.token_columns import Lists, TableRows, choose_columns, import_tables
from tokenloom.io import remote
from tokenloom.io.inputs import InputFile, absolute, stat_file
from tokenloom.io.urls import is_url
from tokenloom.store.derived import file_versions
from tokenloom.store.storage import Storage

_CODECS = {"br": "brotli", "gz": "gzip", "snappy": "snappy", "zstd": "zstd"}
_ARRAY_TYPES = {
    bits + offset: np.dtype(f"<{kind}{bits // 8}")
    for offset, kind in enumerate("uif")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("f", 8)
}
"""The first byte of an `ndarray` value whose encoding names no type."""
_FAULTS = (ValueError, LookupError, TypeError, OverflowError, struct.error, msgspec.DecodeError)
_ID_LIST = msgspec.json.Decoder(list[int | bool])


class _MdsFile(Struct):
    basename: str
    bytes: int
    hashes: dict[str, str] = {}


class _MdsShard(Struct):
    format: str
    samples: int
    raw_data: _MdsFile
    zip_data: _MdsFile | None = None
    compression: str | None = None
    column_names: list[str] = []
    column_encodings: list[str] = []
    column_sizes: list[int | None] = []


class _MdsIndex(Struct):
    version: int
    shards: list[_MdsShard]


def open_files(location: str, files: list[InputFile], options: OpenOptions) -> list[Storage]:
    shards: dict[InputFile, tuple[InputFile, _MdsShard]] = {}
    listed = []
    for index in files:
        for file, shard in _shards_of(index):
            if (other := shards.setdefault(file, (index, shard))[0]) != index:
                raise UsageError(
                    f"{other.path} and {index.path} both list {file.name}, which would count "
                    "twice. Open only one of them."
                )
            listed.append(file)
    if not listed:
        raise Error(f"{location}: holds no documents.")

    def read(file: InputFile) -> Iterator[TableRows]:
        return _read(file, shards[file][1], options.dtype)

    return [import_tables(location, listed, read, [file_versions(files), options.dtype])]


def _shards_of(index: InputFile) -> list[tuple[InputFile, _MdsShard]]:
    """Pair each shard with its file. That is the compressed one, unless only the other is there."""
    folder = os.path.dirname(index.path)
    if index.name.lower() != "index.json":
        raise UsageError(f"{index.path} is one shard of an MDS dataset. Open its folder, {folder}.")
    try:
        content = msgspec.json.decode(index.read(0, index.size), type=_MdsIndex)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Error(
            f"{index.path}: damaged, or no index of MDS ({error}). Copy it again."
        ) from None
    if others := [shard.format for shard in content.shards if shard.format != "mds"]:
        raise Error(
            f"{index.path}: its shards are {one_line(others[0])}, not mds. Write them with "
            "MDSWriter, or tokenize their text with `tokenloom build`."
        )
    if content.version != 2:
        raise Error(f"{index.path}: has version {content.version}, not 2. Write it again.")

    def find(shard: _MdsShard) -> tuple[InputFile, _MdsShard]:
        entries = [entry for entry in (shard.zip_data, shard.raw_data) if entry]
        for entry in entries:
            if file := stat_file(absolute(f"{folder}/{entry.basename}")):
                if file.size != entry.bytes:
                    raise _damaged(file, f"it has {file.size:,} bytes of {entry.bytes:,}")
                is_raw = entry is shard.raw_data
                return file, msgspec.structs.replace(shard, zip_data=None) if is_raw else shard
        name = one_line(entries[0].basename)
        raise Error(f"{index.path} lists {name}, which is missing. Copy the whole folder.")

    return list(thread_map(find, content.shards, remote.THREADS if is_url(folder) else 1))


def _damaged(file: InputFile, found: object) -> Error:
    return Error(f"{file.path}: damaged, or cut short: {one_line(str(found))}. Copy it again.")


def _content(file: InputFile, shard: _MdsShard) -> memoryview:
    """Read a shard whole, as MosaicML does. Check one of its hashes, and decompress it."""
    data, hashes = file.read(0, file.size), (shard.zip_data or shard.raw_data).hashes
    for name in sorted(hashes, key=lambda name: name not in xxhash.algorithms_available)[:1]:
        module = xxhash if name in xxhash.algorithms_available else hashlib
        if module is hashlib and name not in hashlib.algorithms_available:
            raise Error(f"{file.path}: this Python lacks its hash, {one_line(name)}. Use another.")
        if (found := getattr(module, name)(data).hexdigest()) != hashes[name]:
            raise _damaged(file, f"its {name} is {found}, not {hashes[name]}")
    if not shard.zip_data:
        return memoryview(data)
    method, size = (shard.compression or "").partition(":")[0], shard.raw_data.bytes
    if method not in (*_CODECS, "bz2"):
        raise Error(f"{file.path}: its compression, {one_line(method)}, is unknown. Write zstd.")
    try:
        if method == "bz2":
            return memoryview(bz2.BZ2Decompressor().decompress(data, size + 1))
        return memoryview(pa.decompress(data, size, _CODECS[method])).cast("B")
    except (OSError, ValueError, pa.ArrowException) as error:
        raise _damaged(file, error) from None


def _read(file: InputFile, shard: _MdsShard, dtype: DType | None) -> Iterator[TableRows]:
    names, sizes = shard.column_names, shard.column_sizes
    if not len(names) == len(sizes) == len(shard.column_encodings):
        raise _damaged(file, "the index lists its columns unevenly")
    encodings = dict(zip(names, shard.column_encodings, strict=True))
    wanted, unread = _choose(file, encodings, dtype)
    data, count = _content(file, shard), shard.samples
    header = np.frombuffer(data[: min(4 * count + 8, len(data) // 4 * 4)], "<u4").astype(np.int64)
    edges = header[1:]
    if len(edges) != count + 1 or header[0] != count or edges[-1] != len(data):
        raise _damaged(file, f"it does not hold the {count:,} samples that the index lists")
    varying = struct.Struct(f"<{sizes.count(None)}I")
    cuts = np.flatnonzero(np.diff(edges[:-1] // (4 * BLOCK))) + 1
    for low, high in pairwise([0, *cuts.tolist(), count] if count else []):
        columns: dict[str, list[NDArray[Any]]] = {name: [] for name in wanted}
        for row, (start, stop) in enumerate(pairwise(edges[low : high + 1].tolist()), low + 1):
            try:
                values = dict(zip(names, _split(data[start:stop], varying, sizes), strict=True))
                ids = _decode(values[wanted[0]], encodings[wanted[0]], dtype)
                columns[wanted[0]].append(ids)
                for name in wanted[1:]:
                    columns[name].append(_decode_beside(values[name], encodings[name], ids, dtype))
            except _FAULTS as error:
                found = one_line(str(error)[:100])
                raise Error(
                    f"{file.path}, row {row:,}: damaged, or not a list of ids ({found}). Copy it "
                    f"again, or check {option('dtype')} if the ids are bytes."
                ) from None
        lists = {name: _joined(arrays) for name, arrays in columns.items()}
        if encodings[wanted[0]] == "bytes":
            _refuse_wrong_width(file, lists[wanted[0]].values)
        yield TableRows(lists, unread)


def _choose(
    file: InputFile, encodings: dict[str, str], dtype: DType | None
) -> tuple[list[str], list[str]]:
    kinds = {name: encoding.partition(":")[0] for name, encoding in encodings.items()}
    arrays = [name for name, kind in kinds.items() if kind in ("ndarray", "bytes", "json", "pkl")]
    wanted, unread = choose_columns(file.path, list(kinds), arrays)
    for name in wanted:
        if kinds[name] == "pkl":
            raise Error(
                f'{file.path}: "{name}" holds pickles, which are never loaded. Use ndarray.'
            )
    if kinds[wanted[0]] == "bytes" and dtype is None:
        raise UsageError(
            f'{file.path}: "{wanted[0]}" is bytes, which do not say how wide a token is, and a '
            f"guess would give wrong ones. Pass {option('dtype', 'int64')}, as LLM Foundry wrote "
            "them, or the type that yours have."
        )
    return wanted, [name for name in unread if kinds[name] != "json" or "label" in name]


def _split(
    sample: memoryview, varying: struct.Struct, sizes: list[int | None]
) -> Iterator[memoryview]:
    found, at = iter(varying.unpack_from(sample)), varying.size
    for size in sizes:
        yield sample[at : (at := at + (next(found) if size is None else size))]
    if at != len(sample):
        raise ValueError(f"its columns take {at:,} of its {len(sample):,} bytes")


def _decode(value: memoryview, encoding: str, dtype: DType | None) -> NDArray[Any]:
    """Decode `bytes`, `json`, or `ndarray`, which may name its type and then its shape."""
    if encoding == "bytes":
        return np.frombuffer(value, np.dtype(dtype).newbyteorder("<"))
    if encoding == "json":
        return np.array(_ID_LIST.decode(value), np.int64)
    _, named, shape = [*encoding.split(":"), "", ""][:3]
    kind, at = (np.dtype(named).newbyteorder("<"), 0) if named else (_ARRAY_TYPES[value[0]], 1)
    if shape:
        axes = tuple(map(int, shape.split(",")))
    else:  # one byte has the number of axes, and the width of their sizes
        count, width = divmod(value[at], 4)
        axes = struct.unpack_from(f"<{count}{'BHIQ'[width]}", value, at + 1)
        at += 1 + (count << width)
    array = np.frombuffer(value[at:], kind)
    if not len(array) == math.prod(axes) == axes[-1]:
        raise ValueError(f"{len(array):,} values in the shape {axes}")
    return array


def _decode_beside(
    value: memoryview, encoding: str, ids: NDArray[Any], dtype: DType | None
) -> NDArray[Any]:
    """Decode another column. Bytes with a value for each id show their width by their size."""
    if encoding == "bytes" and len(ids) and len(value) / len(ids) in (1, 2, 4, 8):
        dtype = f"i{len(value) // len(ids)}"
    return _decode(value, encoding, dtype or ids.dtype)


def _joined(arrays: list[NDArray[Any]]) -> Lists:
    return Lists(np.concatenate(arrays), np.fromiter(map(len, arrays), np.int64, len(arrays)))


def _refuse_wrong_width(file: InputFile, ids: NDArray[Any]) -> None:
    """Raise if the ids look like pieces of wider ones, or like several narrower ones joined."""
    if len(ids) >= 16 and ids.itemsize < 8 and not ids[1::2].any():
        found = "every second id is 0"
    elif ids.max(initial=0) >= 1 << 24:
        found = f"it has the id {ids.max():,}"
    else:
        return
    raise UsageError(
        f"{file.path}: read as {ids.dtype.name}, {found}. Pass another {option('dtype')}."
    )

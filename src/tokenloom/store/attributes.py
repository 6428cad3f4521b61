"""Attributes: a value for each document, in a Parquet file beside each shard's tokens.

A file has the type that suits its own values, and is cast to the dataset's type when it is read.
Importing this module does not load pyarrow.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error, UsageError, quoted
from tokenloom.core.hashing import digest
from tokenloom.core.records import Texts
from tokenloom.core.spelling import option
from tokenloom.core.values import (
    DESCRIPTIONS,
    UNSTORABLE,
    AttributeType,
    bare_cells,
    clash_in,
    type_of,
)

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
LENGTH = "tokens"
"""The attribute that every dataset has."""
ROLE_PREFIX = "attribute_"
_GROUP_ROWS, _GROUP_CHARACTERS, _LOT = 1 << 15, 1 << 24, 1 << 8

DocumentNumbers = Indices | range
"""Ascending indices of documents."""


def by_part(firsts: Indices, documents: DocumentNumbers) -> Iterator[tuple[int, DocumentNumbers]]:
    """Yield each part that has some of the documents, and their indices within it."""
    low, high = np.searchsorted(firsts, [documents[0], documents[-1]], "right").tolist()
    edges = firsts[low - 1 : high + 1]
    if isinstance(documents, range):
        cuts = np.clip(edges - documents.start, 0, len(documents))
    else:
        cuts = np.searchsorted(documents, edges)
    for part in np.flatnonzero(np.diff(cuts)).tolist():
        own, first = documents[cuts[part] : cuts[part + 1]], int(edges[part])
        within = (
            range(own.start - first, own.stop - first) if isinstance(own, range) else own - first
        )
        yield low - 1 + part, within


def role_of(name: str) -> str:
    """Return the extension of an attribute's files. It may only have letters."""
    return ROLE_PREFIX + digest(name)[:16].translate(str.maketrans("0123456789", "ghijklmnop"))


def check_name(name: object) -> str:
    if not (isinstance(name, str) and name and name.isprintable()):
        raise UsageError(f"An attribute's name must be some text, not {name!r}.")
    if name == LENGTH:
        raise UsageError(
            f'The attribute "{LENGTH}" is each document\'s length. Choose another name; '
            f"{option('map')} can rename a field."
        )
    return name


def refuse_unstorable(
    name: str, examples: Mapping[str, T], where: Callable[[T], str], remedy: str
) -> None:
    """Raise unless one type holds all values. `examples` has one for each trait that was seen."""
    for trait, description in UNSTORABLE.items():
        if trait in examples:
            inner = " A field inside it is named as a.b." if trait == "object" else ""
            raise Error(
                f"{where(examples[trait])}: {quoted([name])} is {description}, but an attribute is "
                f"a number, a boolean or a short text.{inner} {remedy}"
            )
    if clash := clash_in(examples):
        first, second = (f"{DESCRIPTIONS[trait]} in {where(examples[trait])}" for trait in clash)
        raise Error(f"{quoted([name])} is {first}, but {second}. No type holds both. {remedy}")


def arrow_type(kind: AttributeType) -> "pa.DataType":
    import pyarrow as pa

    return pa.large_string() if kind == "string" else pa.type_for_alias(kind)


def write_values(path: str, lots: Iterable[Sequence[Any]], traits: Iterable[str]) -> None:
    """Write a shard's values as Parquet. The bytes do not depend on how they are cut into `lots`.

    Cells of CSV stay text, since another shard may show that they are no numbers.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    traits = set(traits)
    kind = "string" if any(trait.startswith("cell") for trait in traits) else type_of(traits)
    schema = pa.schema([("value", arrow_type(kind))])
    options = {"compression": "zstd", "write_statistics": False, "use_dictionary": False}
    with pq.ParquetWriter(path, schema, **options) as writer:
        for group in _row_groups(chain.from_iterable(lots), kind):
            batch = pa.RecordBatch.from_arrays([_as_array(group, kind)], schema=schema)
            writer.write_batch(batch)


def _as_array(values: list[Any], kind: AttributeType) -> "pa.Array":
    """Make an array from its buffers. `pa.array` would import pandas, which takes 0.3 s."""
    import pyarrow as pa

    if kind == "null":
        return pa.nulls(len(values))
    is_there = [value is not None and value == value for value in values]  # NaN is missing too
    if not all(is_there):
        filler = "" if kind == "string" else 0
        values = [value if there else filler for value, there in zip(values, is_there, strict=True)]
    if kind == "string":
        texts = Texts.from_utf8([v.encode() if isinstance(v, str) else _as_cell(v) for v in values])
        buffers: list[Any] = [texts.offsets, texts.data]
    else:
        numbers = np.array(values, kind)
        buffers = [np.packbits(numbers, bitorder="little") if kind == "bool" else numbers]
    buffers.insert(0, np.packbits(is_there, bitorder="little"))
    return pa.Array.from_buffers(arrow_type(kind), len(values), list(map(pa.py_buffer, buffers)))


def as_arrow(values: NDArray[Any]) -> "pa.Array":
    """Turn numbers, booleans or ASCII texts from NumPy into Arrow, also without pandas."""
    import pyarrow as pa

    if values.dtype.kind in "SU":
        cells = np.ascontiguousarray(values, "S").view(np.uint8).reshape(len(values), -1)
        kind, buffers = pa.large_string(), [to_offsets((cells > 0).sum(1)), cells[cells > 0]]
    elif values.dtype == bool:
        kind, buffers = pa.bool_(), [np.packbits(values, bitorder="little")]
    else:
        kind, buffers = pa.from_numpy_dtype(values.dtype), [np.ascontiguousarray(values)]
    return pa.Array.from_buffers(kind, len(values), [None, *map(pa.py_buffer, buffers)])


def _as_cell(value: object) -> bytes:
    return value if isinstance(value, bytes) else json.dumps(value).encode()


def _row_groups(values: Iterator[Any], kind: AttributeType) -> Iterator[list[Any]]:
    group: list[Any] = []
    size = 0
    while lot := list(islice(values, _LOT)):
        group += lot
        if kind == "string":
            size += sum(len(value) for value in lot if isinstance(value, str | bytes))
        if len(group) >= _GROUP_ROWS or size >= _GROUP_CHARACTERS:
            yield group
            group, size = [], 0
    if group:
        yield group


def read_values(data: bytes, rows: DocumentNumbers, kind: AttributeType) -> "pa.ChunkedArray":
    """Return some rows of an attribute's file. Only the row groups that hold them are decoded."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(pa.BufferReader(data))
    sizes = np.array([file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)])
    starts = to_offsets(sizes)
    if isinstance(rows, range):
        first, last = (np.searchsorted(starts, [rows[0], rows[-1]], "right") - 1).tolist()
        table = file.read_row_groups(range(first, last + 1), use_threads=False)
        values = table[0].slice(rows[0] - starts[first], len(rows))
    else:
        counts = np.diff(np.searchsorted(rows, starts))
        used = np.flatnonzero(counts)
        shifts = np.repeat(starts[used] - to_offsets(sizes[used])[:-1], counts[used])
        values = file.read_row_groups(used.tolist(), use_threads=False)[0].take(rows - shifts)
    if values.type == pa.large_string() and kind != "string":
        values = bare_cells(values)
    return values.cast(arrow_type(kind))

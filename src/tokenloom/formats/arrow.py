"""Parquet and Arrow with a column of ids. Parquet is also written, with `labels`."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error
from tokenloom.formats.conversion import BLOCK, Conversion
from tokenloom.formats.options import OpenOptions
from tokenloom.formats.token_columns import Lists, TableRows, choose_columns, import_tables
from tokenloom.io.files import atomic_write, flush_to_disk
from tokenloom.io.inputs import InputFile
from tokenloom.sources.readers.arrow import as_damage
from tokenloom.sources.streams import Unreadable, damaged
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.manifest import MAX_ID
from tokenloom.store.storage import Storage

MAX_ROW = 1 << 26
"""The most tokens that are written in one row, which writer and reader must each hold whole."""
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def open_files(location: str, files: list[InputFile], options: OpenOptions) -> list[Storage]:
    return [import_tables(location, files, _read)]


def _read(file: InputFile) -> Iterator[TableRows]:
    if (head := file.read(0, 32)).startswith(b"version https://git-lfs"):
        raise Error(f"{file.path}: a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    done, read = 0, _parquet if head.startswith(b"PAR1") else _arrow
    try:
        with file.open() as source, as_damage("Parquet or Arrow"):
            for batch, unread in read(file, source):
                batch.validate(full=True)  # false offsets would crash the process
                step = _rows_in_a_block(len(batch), len(_flat(batch.column(0)).values))
                for low in range(0, len(batch), step):
                    part = batch.slice(low, step)
                    named = zip(part.schema.names, part.columns, strict=True)
                    yield TableRows({n: _lists(c, n, file, done) for n, c in named}, unread)
                    done += len(part)
    except Unreadable as fault:
        raise Error(f"{file.path}: {fault.message}") from None


def _rows_in_a_block(rows: int, tokens: int) -> int:
    return max(1, min(rows * BLOCK // max(tokens, 1), 1 << 16))


def _parquet(file: InputFile, source: BinaryIO) -> Iterator[tuple[pa.RecordBatch, list[str]]]:
    table = pq.ParquetFile(
        source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )
    wanted, unread = _choose(file, table.schema_arrow)
    leaf = next(i for i, entry in enumerate(table.schema) if entry.path.startswith(f"{wanted[0]}."))
    for number in range(table.num_row_groups):
        group, rows = table.metadata.row_group(number), 0
        step = _rows_in_a_block(group.num_rows, group.column(leaf).num_values)
        for batch in table.iter_batches(step, [number], wanted, use_threads=False):
            rows += len(batch)
            yield batch.select(wanted), unread
        if rows != group.num_rows:
            raise damaged(f"a row group has {rows:,} of its {group.num_rows:,} rows")


def _arrow(file: InputFile, source: BinaryIO) -> Iterator[tuple[pa.RecordBatch, list[str]]]:
    """Read an Arrow file (Feather), or the stream that `datasets` saves."""
    if is_file := file.read(0, 6) == b"ARROW1":
        reader = pa.ipc.open_file(source)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        reader = batches = pa.ipc.open_stream(source)
    wanted, unread = _choose(file, reader.schema)
    for batch in batches:
        yield batch.select(wanted), unread
    if not is_file:
        if file.read(source.tell() - 8, source.tell()) != _END_OF_STREAM:
            raise damaged("the Arrow stream ends too early")  # pyarrow takes a cut for the end
        if source.tell() < file.size:
            raise damaged("more follows the end of the Arrow stream")


def _choose(file: InputFile, schema: pa.Schema) -> tuple[list[str], list[str]]:
    def holds_numbers(kind: pa.DataType, *, in_list: bool = False) -> bool:
        if isinstance(kind := getattr(kind, "storage_type", kind), _LISTS):
            return holds_numbers(kind.value_type, in_list=True)
        tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null
        return in_list and any(test(kind) for test in tests)

    return choose_columns(
        file.path, schema.names, (f.name for f in schema if holds_numbers(f.type))
    )


def _flat(column: pa.Array) -> pa.Array:
    return getattr(column, "storage", column)


def _lists(column: pa.Array, name: str, file: InputFile, done: int) -> Lists:
    """Unpack a column. A row may be wrapped in lists of one, as `return_tensors` leaves it."""

    def error(row: Any, found: str) -> Error:
        return Error(f'{file.path}, row {done + row + 1:,}: "{name}" {found}. Mend the row.')

    while True:
        if (column := _flat(column)).null_count:
            raise error(column.is_null().index(True).as_py(), "is null")
        lengths = pc.list_value_length(column).to_numpy().astype(np.int64)
        if not isinstance((column := _flat(column.flatten())).type, _LISTS):
            break
        if len(rows := np.flatnonzero(lengths != 1)):
            raise error(rows[0], f"has {lengths[rows[0]]:,} lists, and not one")
    if column.null_count:
        at = column.is_null().index(True).as_py()
        raise error(np.searchsorted(np.cumsum(lengths), at, "right"), "holds a null")
    values = column.to_numpy(zero_copy_only=False) if len(column) else np.zeros(0, np.int32)
    return Lists(values, lengths)


def write(conversion: Conversion) -> list[str]:
    """Write one file, with a row group for each block."""
    conversion.refuse_existing(conversion.out)
    stored = [name for name in conversion.columns if name == "token_type_ids"]
    borders = ["position_ids", "seq_lengths"] if conversion.has_packed_rows else []
    names = ["input_ids", "labels", *stored, *borders]
    schema = pa.schema([(name, pa.list_(pa.int32())) for name in names])
    wanted = ["labels", "weights", *stored, *(["starts"] if borders else [])]
    blocks = conversion.blocks(MAX_ID, columns=wanted, longest=MAX_ROW)
    settings = {
        "compression": "zstd",
        "use_dictionary": [f"{name}.list.element" for name in names if name != "position_ids"],
        "column_encoding": {"position_ids.list.element": "DELTA_BINARY_PACKED"},
        "write_statistics": False,
        "write_page_checksum": True,
    }
    with atomic_write(conversion.out) as file, pq.ParquetWriter(file, schema, **settings) as writer:
        for block in blocks:
            conversion.note_weights(block)
            writer.write_batch(_as_batch(block, schema))
    flush_to_disk(conversion.out)
    return [str(conversion.out)]


def _as_batch(block: TokenBlock, schema: pa.Schema) -> pa.RecordBatch:
    edges = to_offsets(block.lengths)
    columns = {name: (edges, values) for name, values in block.columns.items()}
    columns["input_ids"] = edges, block.ids
    if "starts" in block.columns:
        starts = np.flatnonzero(block.columns["starts"])
        sizes = np.diff(starts, append=len(block.ids))
        columns["position_ids"] = edges, np.arange(len(block.ids)) - starts.repeat(sizes)
        columns["seq_lengths"] = np.searchsorted(starts, edges), sizes
    return pa.record_batch([_as_lists(*columns[name]) for name in schema.names], schema=schema)


def _as_lists(edges: Indices, values: NDArray[Any]) -> pa.Array:
    return pa.ListArray.from_arrays(edges.astype(np.int32), values.astype(np.int32, copy=False))

"""Parquet, by row groups. A range of the file's bytes stands for the groups that start in it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.core.records import Block, Place
from tokenloom.io.inputs import InputFile
from tokenloom.sources.options import BLOCK, ReadOptions
from tokenloom.sources.readers.arrow import Columns, as_damage
from tokenloom.sources.readers.parquet_pages import ReadRange, RowBudget
from tokenloom.sources.streams import ByteStream, Unreadable, damaged, seekable


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    stream.noun = "row"
    with seekable(stream, "Parquet file") as file, as_damage("Parquet"):
        size = file.seek(0, os.SEEK_END)
        table = pq.ParquetFile(
            file, buffer_size=BLOCK, pre_buffer=False, page_checksum_verification=True
        )
        columns = Columns(
            table.schema_arrow,
            options,
            lambda names: table.iter_batches(1, columns=names, use_threads=False),
        )
        leaves = _expanded_leaves(table, columns.names)
        for number in range(table.num_row_groups):
            group = table.metadata.row_group(number)
            if not 0 <= _byte_range(group)[0] < size:  # no range would read it
                raise damaged("a row group lies outside the Parquet file")
            if (part := stream.file_range) and not _starts_in(group, part.start, part.stop):
                continue
            rows = min(1024, max(1, group.num_rows * BLOCK // max(group.total_byte_size, 1)))
            chunks = [group.column(leaf) for leaf in leaves]
            budgets = [RowBudget(c, group.num_rows, _range_reader(c, file, stream)) for c in chunks]
            for batch in _batches(table, number, columns.names, rows, budgets):
                yield from columns.blocks(batch, stream, place)
                del batch  # or a large row would stay alive while the next is read


def _expanded_leaves(table: pq.ParquetFile, names: list[str]) -> list[int]:
    """List the named columns' leaves, apart from those that pyarrow leaves as dictionaries."""
    kept = {field.name for field in table.schema_arrow if pa.types.is_dictionary(field.type)}
    prefixes = tuple(f"{name}." for name in names if name not in kept)
    return [i for i, leaf in enumerate(table.schema) if f"{leaf.path}.".startswith(prefixes)]


def _range_reader(chunk: pq.ColumnChunkMetaData, file: BinaryIO, stream: ByteStream) -> ReadRange:
    """Make a function that reads page headers, without fetching a buffer's worth for each."""

    def read_range(start: int, stop: int) -> bytes:
        is_read_next = start == (chunk.dictionary_page_offset or chunk.data_page_offset)
        if stream.file_range and not is_read_next:
            return stream.file_range.file.read(start, stop)
        file.seek(start)
        return file.read(stop - start)

    return read_range


def _batches(
    table: pq.ParquetFile, group: int, names: list[str], rows: int, budgets: list[RowBudget]
) -> Iterator[pa.RecordBatch]:
    """Yield a row group in batches of `rows` rows, or fewer where they could be too large."""

    def rows_from(first: int) -> int:
        return int(min([rows, *(budget.rows_from(first) for budget in budgets)]))

    done = 0
    for batch in table.iter_batches(rows_from(0), [group], names, use_threads=False):
        done += len(batch)
        table.reader.set_batch_size(rows_from(done))  # pyarrow looks it up for each batch
        yield batch
        del batch


def range_starts(source: InputFile, size: int) -> list[int]:
    """Return where to cut the file into ranges of at least `size` bytes."""
    starts = [0]
    with suppress(Unreadable), as_damage("Parquet"):  # reading will report it
        extents = [_byte_range(group) for group in _groups(source)]
        if all(before[1] <= after[0] for before, after in pairwise(extents)):
            for start, _ in extents[1:]:
                if start - starts[-1] >= size:
                    starts.append(start)
    return starts


def rows_between(source: InputFile, start: int, stop: int) -> int:
    return sum(group.num_rows for group in _groups(source) if _starts_in(group, start, stop))


def _starts_in(group: pq.RowGroupMetaData, start: int, stop: int) -> bool:
    return start <= _byte_range(group)[0] < stop


def footer_start(source: InputFile) -> int:
    with source.open() as file:
        end = file.seek(-8, os.SEEK_END)
        return max(0, end - int.from_bytes(file.read(4), "little"))


def _groups(source: InputFile) -> Iterator[pq.RowGroupMetaData]:
    with source.open() as file:
        metadata = pq.read_metadata(file)
    return map(metadata.row_group, range(metadata.num_row_groups))


def _byte_range(group: pq.RowGroupMetaData) -> tuple[int, int]:
    chunks = [group.column(i) for i in range(group.num_columns)]
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    ends = [at + chunk.total_compressed_size for at, chunk in zip(starts, chunks, strict=True)]
    return min(starts, default=0), max(ends, default=0)

"""Parquet, by row groups. A range of the file's bytes stands for the groups that start in it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import pyarrow.parquet as pq

from tokenloom.core.records import Block, Place
from tokenloom.io.inputs import InputFile
from tokenloom.sources.options import BLOCK, ReadOptions
from tokenloom.sources.readers.arrow import Columns, as_damage
from tokenloom.sources.streams import ByteStream, Unreadable, damaged, seekable


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    stream.noun = "row"
    with seekable(stream, "Parquet file") as file, as_damage("Parquet"):
        size = file.seek(0, os.SEEK_END)
        table = pq.ParquetFile(
            file, buffer_size=BLOCK, pre_buffer=False, page_checksum_verification=True
        )
        columns = Columns(table.schema_arrow, options)
        for number in range(table.num_row_groups):
            group = table.metadata.row_group(number)
            if not 0 <= _byte_range(group)[0] < size:  # no range would read it
                raise damaged("a row group lies outside the Parquet file")
            if (part := stream.file_range) and not _starts_in(group, part.start, part.stop):
                continue
            # Rows are capped, since dictionary encoding hides how large their text is.
            rows = min(1024, max(1, group.num_rows * BLOCK // max(group.total_byte_size, 1)))
            for batch in table.iter_batches(rows, [number], columns.names, use_threads=False):
                yield from columns.blocks(batch, stream, place)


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

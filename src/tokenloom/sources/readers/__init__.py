"""One module for each record format. `sources.formats` has the table of them.

A reader is a function `read(stream, place, options)` that yields blocks. It gives a faulty record
as a `BadRecord`, and raises `Unreadable` if the rest of the file cannot be read.
"""

import os
import resource
from collections.abc import Iterable, Iterator

from tokenloom.core.records import BadRecord, Block, Counts, Record
from tokenloom.sources.options import BLOCK, LARGE, TOO_LARGE
from tokenloom.sources.streams import Unreadable

# pyarrow's own allocator reserves address space by the gigabyte, which `ulimit -v` counts as used.
# pyarrow reads this variable when it is imported, which is after this package.
if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

Item = Record | BadRecord | str
"""A record, a bad record, or the reason for which a record is dropped."""


def in_blocks(items: Iterable[Item]) -> Iterator[Block]:
    """Gather items into blocks. The items before an `Unreadable` are still yielded."""
    records: list[Record] = []
    counts, size = Counts(), 0
    try:
        for item in items:
            size += 32
            if isinstance(item, Record):
                own = len(item.text) or _size_of_cells(item.fields)
                if own > LARGE and records:
                    yield Block.of(records, counts)
                    records, counts = [], Counts()
                records.append(item)
                size += own
            elif isinstance(item, BadRecord):
                counts.bad.append(item)
                if item.reason == TOO_LARGE[0]:  # reading on past it could take hours
                    size = BLOCK
            else:
                counts.dropped[item] += 1
            if size >= BLOCK:
                yield Block.of(records, counts)
                records, counts, size = [], Counts(), 0
                del item  # or a large record would stay alive while the next is read
    except Unreadable:
        yield Block.of(records, counts)
        raise
    if size:
        yield Block.of(records, counts)


def _size_of_cells(fields: object) -> int:
    """Measure a record that has no text, such as a table's row that is read for chat."""
    cells = fields.values() if isinstance(fields, dict) else ()
    return sum(len(cell) for cell in cells if isinstance(cell, bytes | str)) + 32 * len(cells)

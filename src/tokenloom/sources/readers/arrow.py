"""Parquet and Arrow. Only the text's column is decoded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import pyarrow as pa

from tokenloom.core.records import BadRecord, Block, Place
from tokenloom.sources.as_files import seekable
from tokenloom.sources.fields import NoText, as_text, match_name, missing
from tokenloom.sources.options import BLOCK, MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.streams import ByteStream, Unreadable, damaged

_END_OF_STREAM = b"\0\0\0\0"


@contextmanager
def faults(kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        found = str(error).splitlines()[0][:200].rstrip(". ")
        raise damaged(f"damaged, cut short, or not {kind} ({found})") from None


def find_columns(schema: Any, options: ReadOptions) -> list[str]:
    """What to give `blocks`: the path to the text, or the columns of a whole record."""
    if options.whole:
        return [name for name in schema.names if name in options.whole] or schema.names[:1]
    return _find_column(schema, options.text_field)


def _find_column(schema: Any, field: str) -> list[str]:
    """The names that lead to the text: a column's, then those of fields inside it."""
    path, level = [], list(schema)
    for part in field.split("."):
        if (name := match_name(part, [entry.name for entry in level])) is None:
            if (name := match_name(field, schema.names)) is None:
                raise Unreadable(*missing(field, _candidates(schema), "column"))
            return [name]
        if len(kinds := [entry.type for entry in level if entry.name == name]) > 1:
            raise Unreadable("missing field", f'two columns are named "{name}". Rename one.')
        path.append(name)
        level = list(kinds[0]) if pa.types.is_struct(kinds[0]) else []
    return path


def _candidates(schema: Any) -> list[str]:
    kinds: dict[str, Any] = {}
    for entry in schema:
        inner = list(entry.type) if pa.types.is_struct(entry.type) else []
        kinds |= {f"{entry.name}.{f.name}": f.type for f in inner} or {entry.name: entry.type}
    return sorted(kinds, key=lambda name: "string" not in str(kinds[name]))


def blocks(
    batch: Any, path: list[str], stream: ByteStream, place: Place, options: ReadOptions
) -> Iterator[Block]:
    """The documents of the stream's next rows."""
    if options.whole:
        batch.validate(full=True)
        for first in range(0, len(batch), 256):
            rows = batch.select(path).slice(first, 256).to_pylist()
            texts = [msgspec.json.encode(_without_nulls(row), enc_hook=str) for row in rows]
            yield _block(pa.array(texts, pa.large_binary()), "", stream, place)
        return
    column = batch.column(path[0])
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    if column.type in (pa.string(), pa.large_string()):  # so that bad UTF-8 spoils only its row
        column = column.view(pa.binary() if column.type == pa.string() else pa.large_binary())
    column.validate(full=True)  # false offsets would crash the process
    rows = max(1, len(column) * BLOCK // max(column.nbytes, 1))
    if pa.types.is_dictionary(column.type):
        rows = min(rows, 256)
    for first in range(0, len(column), rows):
        yield _block(column.slice(first, rows), ".".join(path), stream, place)


def _without_nulls(value: Any) -> Any:
    """A table gives each object the fields of all the others, as nulls."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _block(column: Any, field: str, stream: ByteStream, place: Place) -> Block:
    first = stream.records + 1
    stream.records += len(column)
    binary = column.type in (pa.binary(), pa.large_binary())
    if binary and not column.null_count and column.nbytes <= MAX_DOCUMENT:
        try:
            texts = column.view(pa.string() if column.type == pa.binary() else pa.large_string())
            texts = texts.to_pylist()
            return Block(texts, list(range(first, first + len(texts))), [place] * len(texts))
        except UnicodeDecodeError:
            pass
    block = Block()
    for row, value in enumerate(column.to_pylist(), first):
        try:
            if isinstance(value, str | bytes) and len(value) > MAX_DOCUMENT:
                raise NoText(*TOO_LARGE)
            block.add(as_text(value, field), row, place)
        except NoText as fault:
            block.bad.append(BadRecord(place, row, fault.args[0], fault.args[1], "row"))
    return block


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    """Arrow, as a file (Feather) or as the stream that `datasets` saves."""
    stream.noun = "row"
    with faults("Arrow"):
        if stream.peek(6) == b"ARROW1":
            with seekable(stream, "Arrow file") as file:
                reader = pa.ipc.open_file(file)
                path = find_columns(reader.schema, options)
                for number in range(reader.num_record_batches):
                    yield from blocks(reader.get_batch(number), path, stream, place, options)
            return
        source = _Source(stream)
        reader = pa.ipc.open_stream(source)
        path = find_columns(reader.schema, options)
        for batch in reader:
            yield from blocks(batch, path, stream, place, options)
        if source.last != _END_OF_STREAM:  # pyarrow takes a cut between batches for the end
            raise damaged("the Arrow stream ends too early")
        if stream.peek(1):
            raise damaged("more follows the end of the Arrow stream")


class _Source:
    closed = False

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self.last = b""

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.last = data[-8:]
        return data

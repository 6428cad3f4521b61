"""Arrow, and the record batches of Parquet. Only the columns that are needed are decoded."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.core.records import BadRecord, Block, Counts, Place, Record, Texts
from tokenloom.sources.fields import NoText, as_utf8, match_name, missing
from tokenloom.sources.options import BLOCK, MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.streams import ByteStream, Unreadable, damaged, seekable

_END_OF_STREAM = b"\0\0\0\0"


@contextmanager
def as_damage(kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        found = str(error).splitlines()[0][:200].rstrip(". ")
        raise damaged(f"damaged, cut short, or not {kind} ({found})") from None


class Columns:
    """The columns of a table that a read needs."""

    def __init__(self, schema: pa.Schema, options: ReadOptions) -> None:
        self._options = options
        self._text = _text_path(schema, options.text_field) if options.needs_text else []
        self._fields = [name for name in schema.names if name in options.fields]
        if not (self._text or self._fields):
            self._fields = schema.names[:1]  # so that a message can say what the table has

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [".".join(self._text), *self._fields])))

    def blocks(self, batch: pa.RecordBatch, stream: ByteStream, place: Place) -> Iterator[Block]:
        """Yield the records in the stream's next rows."""
        rows, column = 256, None
        if self._text:
            column = _text_column(batch, self._text)
            if not (self._options.fields or pa.types.is_dictionary(column.type)):
                rows = max(1, len(column) * BLOCK // max(column.nbytes, 1))
        if self._fields:
            batch.select(self._fields).validate(full=True)
        for low in range(0, len(batch), rows):
            first, count = stream.records + 1, min(rows, len(batch) - low)
            stream.records += count
            if column is None:
                block = Block.consecutive(Texts.from_utf8([b""] * count), first, place)
            else:
                block = _text_block(column.slice(low, rows), ".".join(self._text), first, place)
            if self._options.fields:
                values = batch.select(self._fields).slice(low, rows).to_pylist() or [{}] * count
                block.fields = [_as_json_value(values[n - first]) for n in block.numbers]
            yield block


def _text_path(schema: pa.Schema, field: str) -> list[str]:
    """Return the names that lead to the text: a column's, then those of fields inside it."""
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


def _candidates(schema: pa.Schema) -> list[str]:
    kinds: dict[str, pa.DataType] = {}
    for entry in schema:
        inner = list(entry.type) if pa.types.is_struct(entry.type) else []
        kinds |= {f"{entry.name}.{f.name}": f.type for f in inner} or {entry.name: entry.type}
    return sorted(kinds, key=lambda name: "string" not in str(kinds[name]))


def _text_column(batch: pa.RecordBatch, path: list[str]) -> pa.Array:
    column = batch.column(path[0])
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    if column.type in (pa.string(), pa.large_string()):  # so that bad UTF-8 spoils only its row
        column = column.view(pa.binary() if column.type == pa.string() else pa.large_binary())
    column.validate(full=True)  # false offsets would crash the process
    return column


def _as_json_value(row: object) -> Any:
    """Give a row the values that it would have in a JSON file: dates as text, and NaN as null."""
    return msgspec.json.decode(msgspec.json.encode(_without_nulls(row), enc_hook=str))


def _without_nulls(value: object) -> object:
    """Remove the null fields, which a table adds so that all its objects have the same fields."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _text_block(column: pa.Array, field: str, first: int, place: Place) -> Block:
    binary = column.type in (pa.binary(), pa.large_binary())
    if binary and not column.null_count and 0 < column.nbytes <= MAX_DOCUMENT:
        with suppress(pa.ArrowInvalid):  # some row is not UTF-8
            strings = column.cast(pa.large_string())
            _, offsets, data = strings.buffers()
            edges = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
            text = data[edges[0] : edges[-1]].to_pybytes() if data else b""
            return Block.consecutive(Texts(text, edges - edges[0]), first, place)
    records, counts = [], Counts()
    for row, value in enumerate(column.to_pylist(), first):
        try:
            if isinstance(value, str | bytes) and len(value) > MAX_DOCUMENT:
                raise NoText(*TOO_LARGE)
            records.append(Record(as_utf8(value, field), row, place))
        except NoText as fault:
            counts.bad.append(BadRecord(place, row, fault.args[0], fault.args[1], "row"))
    return Block.of(records, counts)


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    """Read an Arrow file (Feather), or the stream that `datasets` saves."""
    stream.noun = "row"
    with as_damage("Arrow"):
        if stream.peek(6) == b"ARROW1":
            with seekable(stream, "Arrow file") as file:
                reader = pa.ipc.open_file(file)
                columns = Columns(reader.schema, options)
                for number in range(reader.num_record_batches):
                    yield from columns.blocks(reader.get_batch(number), stream, place)
            return
        source = _TrackedFile(stream)
        reader = pa.ipc.open_stream(source)
        columns = Columns(reader.schema, options)
        for batch in reader:
            yield from columns.blocks(batch, stream, place)
        if source.last != _END_OF_STREAM:  # pyarrow takes a cut between batches for the end
            raise damaged("the Arrow stream ends too early")
        if stream.peek(1):
            raise damaged("more follows the end of the Arrow stream")


class _TrackedFile:
    """A file for pyarrow that remembers the last bytes read."""

    closed = False

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self.last = b""

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.last = data[-8:]
        return data

"""Arrow, and the record batches of Parquet. Only the columns that are needed are decoded."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokenloom.core.arrays import to_offsets
from tokenloom.core.records import BadRecord, Block, Counts, Place, Record, Texts
from tokenloom.core.spelling import option
from tokenloom.sources.advice import SAMPLE, missing
from tokenloom.sources.fields import NoText, as_utf8, match_name
from tokenloom.sources.options import BLOCK, LARGE, MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.readers.arrow_sizes import row_sizes
from tokenloom.sources.readers.large_json import outline_of_text
from tokenloom.sources.streams import ByteStream, Unreadable, damaged, seekable

_END_OF_STREAM = b"\0\0\0\0"
_MOST_ROWS = 1 << 15
_MOST_BYTES = 4 * BLOCK
"""Of a block with several rows."""
_BINARY = (pa.binary(), pa.large_binary())
_TOKENIZED = (
    'its "input_ids" are tokens already. Open it with tl.open, or copy it into a dataset with '
    f"`tokenloom convert --to tokenloom`. For a column of text, pass {option('text_field')}."
)

Start = Callable[[list[str]], Iterable[pa.RecordBatch]]
"""Reads a table from its start, with at least the named columns. Only advice needs it."""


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

    def __init__(self, schema: pa.Schema, options: ReadOptions, start: Start) -> None:
        self._options = options
        self._text = _text_path(schema, options.text_field, start) if options.finds_text else []
        self._fields = [name for name in schema.names if options.wants(name)]
        if not (self._text or self._fields):
            self._fields = schema.names[:1]  # so that a message can say what the table has
        for name in self._fields:
            if schema.names.count(name) > 1:
                raise Unreadable("missing field", f'two columns are named "{name}". Rename one.')
        unread = [name for name in schema.names if name not in self._fields]
        self._unread = dict.fromkeys(unread if options.for_chat else (), ...)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [".".join(self._text), *self._fields])))

    def ipc_options(self, schema: pa.Schema) -> pa.ipc.IpcReadOptions:
        """Make options under which the other columns of an Arrow file are not decompressed."""
        needed = {*self._text[:1], *self._fields}
        indices = [index for index, name in enumerate(schema.names) if name in needed]
        return pa.ipc.IpcReadOptions(included_fields=indices, use_threads=False)

    def blocks(self, batch: pa.RecordBatch, stream: ByteStream, place: Place) -> Iterator[Block]:
        """Yield the records in the stream's next rows."""
        rows, column = 256, None
        if self._text:
            column = _text_column(batch, self._text)
            if not self._options.fields:  # the few fields that options name are small
                size = column.get_total_buffer_size()  # nbytes refuses views before pyarrow 24
                rows = min(_MOST_ROWS, max(1, len(column) * BLOCK // max(size, 1)))
        if self._fields:
            batch.select(self._fields).validate(full=True)
        fields = batch.select(self._fields) if self._options.gives_fields else None
        arrays = [*([] if column is None else [column]), *(fields.columns if fields else [])]
        for low, count, size in _runs(arrays, len(batch), rows):
            first = stream.records + 1
            stream.records += count
            if column is None:
                block = Block.consecutive(Texts.from_utf8([b""] * count), first, place)
            else:
                texts = column.slice(low, count)
                block = _text_block(texts, size, ".".join(self._text), first, place)
            if fields is not None:
                if self._options.in_outline and size > LARGE:
                    rows_read = [{name: _outline(fields[name][low]) for name in self._fields}]
                else:
                    rows_read = fields.slice(low, count).to_pylist() or [{}] * count
                rows_read = [rows_read[number - first] for number in block.numbers]
                block.fields = _as_json_values(rows_read, fields.schema, self._options)
                for record in block.fields if self._unread else ():
                    record.update(self._unread)
            yield block
            del block  # or a large row would stay alive while the next is read


def _runs(arrays: list[pa.Array], length: int, rows: int) -> Iterator[tuple[int, int, int]]:
    """Cut arrays into runs of at most `rows` rows. Yield each one's start, length and bytes.

    A run of more than `_MOST_BYTES` is a single row.
    """
    for start in range(0, length, rows):
        count = min(rows, length - start)
        parts = [array.slice(start, count) for array in arrays]
        is_plain = all(part.type in _BINARY for part in parts)
        if is_plain and (size := sum(part.nbytes for part in parts)) <= _MOST_BYTES:
            yield start, count, size
            continue
        edges, low = to_offsets(np.sum([row_sizes(part) for part in parts], axis=0)), 0
        while low < count:
            high = max(low + 1, int(np.searchsorted(edges, edges[low] + _MOST_BYTES, "right")) - 1)
            yield start + low, high - low, int(edges[high] - edges[low])
            low = high


def _text_path(schema: pa.Schema, field: str, start: Start) -> list[str]:
    """Return the names that lead to the text: a column's, then those of fields inside it."""
    path, level = [], list(schema)
    has_field = match_name(field.partition(".")[0], schema.names) or field in schema.names
    if "input_ids" in schema.names and (field == "input_ids" or not has_field):
        raise Unreadable("missing field", _TOKENIZED)
    for part in field.split("."):
        if (name := match_name(part, [entry.name for entry in level])) is None:
            if (name := match_name(field, schema.names)) is None:
                types = _candidates(schema)
                texts = [
                    name for name, kind in types.items() if re.search("string|json", str(kind))
                ]
                raise Unreadable(*missing(field, types, "column", texts, _samples(texts, start)))
            return [name]
        if len(kinds := [entry.type for entry in level if entry.name == name]) > 1:
            raise Unreadable("missing field", f'two columns are named "{name}". Rename one.')
        path.append(name)
        level = list(kinds[0]) if pa.types.is_struct(kinds[0]) else []
    return path


def _samples(names: list[str], start: Start) -> dict[str, str]:
    """Return the start of the first row's value in each of these columns that is a string."""
    samples = {}
    for batch in islice(filter(len, start(names)), 1):
        table = pa.Table.from_batches([batch.slice(0, 1)]).flatten()
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name in names:
                column.validate(full=True)
                if isinstance(value := column[0].as_py(), str | None):
                    samples[name] = (value or "")[:SAMPLE]
    return samples


def _candidates(schema: pa.Schema) -> dict[str, pa.DataType]:
    kinds: dict[str, pa.DataType] = {}
    for entry in schema:
        inner = list(entry.type) if pa.types.is_struct(entry.type) else []
        kinds |= {f"{entry.name}.{f.name}": f.type for f in inner} or {entry.name: entry.type}
    return dict(sorted(kinds.items(), key=lambda pair: "string" not in str(pair[1])))


def _text_column(batch: pa.RecordBatch, path: list[str]) -> pa.Array:
    column = batch.column(path[0])
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    if column.type in (pa.string(), pa.large_string()):  # so that bad UTF-8 spoils only its row
        column = column.view(pa.binary() if column.type == pa.string() else pa.large_binary())
    column.validate(full=True)  # false offsets would crash the process
    return column


def _as_json_values(rows: list[Any], schema: pa.Schema, options: ReadOptions) -> list[Any]:
    """Give rows the values that they would have in a JSON file: dates as text, and NaN as null."""
    if options.needs_text and all(map(_is_plain, schema.types)):
        return rows
    if options.all_fields or options.for_chat:  # both count on every column
        rows = [{name: _without_nulls(value) for name, value in row.items()} for row in rows]
    else:
        rows = list(map(_without_nulls, rows))
    converted: list[Any] = msgspec.json.decode(msgspec.json.encode(rows, enc_hook=str))
    return converted


def _is_plain(kind: pa.DataType) -> bool:
    others = pa.bool_(), pa.float32(), pa.float64(), pa.string(), pa.large_string()
    return bool(pa.types.is_integer(kind) or kind in others)


def _outline(scalar: pa.Scalar) -> object:
    """Make a small value of a scalar's type. A list keeps the outline of its first item."""
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.ListScalar):
        return [_outline(item) for item in scalar.values[:1]]
    if isinstance(scalar, pa.ExtensionScalar):
        return _outline(scalar.value)
    if isinstance(scalar, pa.StringScalar):
        return outline_of_text(scalar.as_buffer()[:SAMPLE].to_pybytes())
    if pa.types.is_primitive(scalar.type):
        return scalar.as_py()
    return {} if isinstance(scalar, pa.StructScalar) else ""


def _without_nulls(value: object) -> object:
    """Remove the null fields, which a table adds so that all its objects have the same fields.

    Decimals become numbers, and bytes text.
    """
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, bytes):  # some writers store text as binary
        with suppress(UnicodeDecodeError):
            return value.decode()
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _text_block(column: pa.Array, size: int, field: str, first: int, place: Place) -> Block:
    if column.type in _BINARY and not column.null_count and 0 < size <= MAX_DOCUMENT:
        with suppress(pa.ArrowInvalid):  # some row is not UTF-8
            strings = column.cast(pa.large_string())
            _, offsets, data = strings.buffers()
            edges = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
            text = data[edges[0] : edges[-1]].to_pybytes() if data else b""
            return Block.consecutive(Texts(text, edges - edges[0]), first, place)
    records, counts = [], Counts()
    for row, value in enumerate(column if size > LARGE else column.to_pylist(), first):
        try:
            if size > LARGE:
                value = _large_value(value)
            records.append(Record(as_utf8(value, field), row, place))
        except NoText as fault:
            counts.bad.append(BadRecord(place, row, fault.args[0], fault.args[1], "row"))
    return Block.of(records, counts)


def _large_value(scalar: pa.Scalar) -> object:
    """Convert one large row. Text comes as bytes, since a string could take four times as much."""
    while isinstance(scalar, pa.DictionaryScalar | pa.RunEndEncodedScalar | pa.ExtensionScalar):
        scalar = scalar.value
    if scalar is None or not scalar.is_valid:
        return None
    if isinstance(scalar, pa.BinaryScalar):
        if scalar.as_buffer().size > MAX_DOCUMENT:
            raise NoText(*TOO_LARGE)
        return scalar.as_buffer().to_pybytes()
    return scalar.as_py()


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    """Read an Arrow file (Feather), or the stream that `datasets` saves."""
    stream.noun = "row"
    with as_damage("Arrow"):
        if stream.peek(6) == b"ARROW1":
            with seekable(stream, "Arrow file") as file:
                whole = pa.ipc.open_file(file)
                schema, batches = (
                    whole.schema,
                    map(whole.get_batch, range(whole.num_record_batches)),
                )
                columns = Columns(schema, options, lambda _: batches)
                reader = pa.ipc.open_file(file, options=columns.ipc_options(schema))
                for number in range(reader.num_record_batches):
                    yield from columns.blocks(reader.get_batch(number), stream, place)
            return
        source = _TrackedFile(stream)
        # A reader is told which columns to decode before it reads the schema, so one reads ahead.
        ahead = pa.ipc.open_stream(_Lookahead(stream))
        schema, columns = ahead.schema, Columns(ahead.schema, options, lambda _: ahead)
        for batch in pa.ipc.open_stream(source, options=columns.ipc_options(schema)):
            yield from columns.blocks(batch, stream, place)
            del batch
        if source.last != _END_OF_STREAM:  # pyarrow takes a cut between batches for the end
            raise damaged("the Arrow stream ends too early")
        if stream.peek(1):
            raise damaged("more follows the end of the Arrow stream")


class _Lookahead:
    """A file for pyarrow that leaves the stream where it is."""

    closed = False

    def __init__(self, stream: ByteStream) -> None:
        self._stream, self._at = stream, 0

    def read(self, size: int) -> bytes:
        data = self._stream.peek(self._at + min(size, MAX_DOCUMENT))[self._at :]
        if len(data) < size:
            self._stream.read(self._at + len(data) + 1)  # raises the fault that ended it, if any
        self._at += len(data)
        return data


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

"""CSV and TSV, with a header. The header shows where the table starts, and its delimiter."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tokenloom.core.records import BadRecord, Block, Place
from tokenloom.sources.as_files import sequential
from tokenloom.sources.encodings import as_utf8, invalid
from tokenloom.sources.fields import match_name, missing
from tokenloom.sources.options import BLOCK, MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.streams import ByteStream, Unreadable

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\uffff"  # for a table of one column, whose commas are then text
_HEADER_WITHIN = 30


class _Layout(NamedTuple):
    line: int
    """Of the header, from 0."""
    delimiter: str
    names: list[str]

    @property
    def spaced(self) -> bool:
        """Whether a space follows each delimiter, as people type it."""
        return len(self.names) > 1 and all(name.startswith(" ") for name in self.names[1:])


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    as_utf8(stream, options.encoding)
    head = stream.peek(BLOCK).decode(errors="surrogateescape")
    if not head.strip():
        return
    sample = io.StringIO(head, newline="").readlines()[: -1 if len(head) > BLOCK // 4 else None]
    with _any_field_size():
        layout = _layout(sample, options.text_field)
        quoted = options.format != "unquoted-tsv" and _has_quoting(sample, layout, options.format)
    lines = _lines(stream)
    block = Block()
    for _, line in zip(range(layout.line), lines, strict=False):
        if line.strip(_DELIMITERS + ' \r\n"') and not line.lower().lstrip('"').startswith("sep="):
            block.dropped["above the header"] += 1
    yield block
    rows = _rows(lines, layout.delimiter, quoted=quoted, spaced=layout.spaced)
    with _any_field_size():
        header = next(rows)
    layout = layout._replace(names=header) if layout.spaced else layout
    while True:
        block, fault = Block(), None
        with _any_field_size():
            try:
                more = _fill(block, rows, layout, stream, place, options.text_field)
            except Unreadable as error:
                fault = error
        yield block
        if fault:
            raise fault
        if not more:
            return


def _fill(
    block: Block, rows: Any, layout: _Layout, stream: ByteStream, place: Place, field: str
) -> bool:
    """Add about a block of rows, and return whether more may follow."""
    width, size = len(layout.names), 0
    column = layout.names.index(str(match_name(field, layout.names)))
    needed = max(i for i, name in enumerate(layout.names) if name) + 1
    while size < BLOCK:
        stream.records = layout.line + rows.line_num
        line, problem = stream.records + 1, None
        try:
            row = next(rows)
        except StopIteration:
            return False
        except csv.Error as error:
            row, problem = [], _broken(error, layout)
        size += 32
        if problem or not any(cell.strip(" \x1a") for cell in row):
            pass
        elif width > 1 and [row[0].lstrip("\ufeff"), *row[1:]] == layout.names:
            block.dropped["repeated header"] += 1
        elif len(row) < needed or any(row[width:]):
            problem = _uneven(len(row), layout)
        elif not (problem := _undecoded(row[column], stream)):
            block.add(row[column], line, place)
            size += len(row[column])
        if problem:
            if (last := layout.line + rows.line_num) > line:
                problem = problem[0], f"{problem[1]} It runs to line {last}."
            block.bad.append(BadRecord(place, line, *problem))
    return True


def _broken(error: csv.Error, layout: _Layout) -> tuple[str, str]:
    if "field limit" in str(error):
        return TOO_LARGE
    other = "; if quotes are plain text here, pass --format unquoted-tsv"
    return "broken row", (
        f"a quote that does not close its field. Double the quotes inside a field"
        f"{other * (layout.delimiter in (chr(9), _NO_DELIMITER))}."
    )


def _uneven(found: int, layout: _Layout) -> tuple[str, str]:
    return "broken row", (
        f"{found} fields, but the header has {len(layout.names)}, split at {layout.delimiter!r}. "
        "Put quotes around text that has that character or a line break."
    )


def _undecoded(text: str, stream: ByteStream) -> tuple[str, str] | None:
    if not text.isascii():
        try:
            text.encode(errors="surrogateescape").decode()
        except UnicodeDecodeError as error:
            return invalid(stream, error)
    return None


def _rows(
    lines: Any, delimiter: str, *, quoted: bool = True, strict: bool = True, spaced: bool = False
) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(
        lines, delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=spaced
    )


def _lines(stream: ByteStream) -> Iterator[str]:
    text = io.TextIOWrapper(sequential(stream), "utf-8", "surrogateescape", newline="")
    while line := text.readline(MAX_DOCUMENT + 1):
        if len(line) > MAX_DOCUMENT:
            raise Unreadable(*TOO_LARGE)
        yield line


def _layout(sample: list[str], field: str) -> _Layout:
    """The first line that names the field. A title that is just that word does not count."""
    splits = [
        _Layout(number, delimiter, next(_rows([line], delimiter, strict=False), []))
        for number, line in enumerate(sample[:_HEADER_WITHIN])
        for delimiter in _DELIMITERS
    ]
    headers = [split for split in splits if match_name(field, split.names)]
    if not headers:
        widest = max(splits[: 5 * len(_DELIMITERS)], key=lambda s: len(s.names), default=None)
        names = widest.names if widest else []
        reason, message = missing(field, filter(None, names), "column")
        other = "; for dialogues, pass --format dialogpt" * (len(names) == 2)
        raise Unreadable(reason, f"{message} If the table has no header, add one{other}.")
    for above in splits:  # then the line that names the field is a row of data
        filled = len(above.names) > 1 and all(map(str.strip, above.names))
        if above.line < headers[0].line and filled and _is_even(sample, above):
            raise Unreadable(*missing(field, above.names, "column"))
    tables = [header for header in headers if len(header.names) > 1]
    if tables and (tables[0].line == headers[0].line or _is_even(sample, tables[0])):
        first = max((t for t in tables if t.line == tables[0].line), key=lambda t: len(t.names))
        if first.names.count(str(match_name(field, first.names))) > 1:
            raise Unreadable("missing field", f'two columns are named "{field}". Rename one.')
        return first
    return headers[0]._replace(delimiter=_NO_DELIMITER)


def _is_even(sample: list[str], layout: _Layout, *, quoted: bool = True) -> bool:
    """Whether the sample's rows have the header's width. Its last may be cut, and is spared."""
    widths = []
    try:
        for row in _rows(sample[layout.line :], layout.delimiter, quoted=quoted):
            widths += [len(row)] * any(row)
    except csv.Error as error:
        if "unexpected end" not in str(error) or sum(map(len, sample)) < BLOCK // 8:
            return False
    return set(widths) == {len(layout.names)}


def _has_quoting(sample: list[str], layout: _Layout, chosen: str | None) -> bool:
    """Spreadsheets quote a TSV's fields, and most scripts do not."""
    if layout.delimiter != "\t" or sample[layout.line].startswith('"'):
        return True
    if not _is_even(sample, layout, quoted=False):
        return True
    if not _is_even(sample, layout):
        return False
    rows = _rows(sample[layout.line :], "\t", strict=False)
    if chosen is None and any("\n" in cell for row in rows for cell in row):
        raise Unreadable(
            "broken row",
            "quotes span lines that are also whole rows. Pass --format tsv if they are quoting, "
            "or --format unquoted-tsv if they are text.",
        )
    return True


@contextmanager
def _any_field_size() -> Iterator[None]:
    """The limit is the whole process's, so it is put back."""
    before = csv.field_size_limit(MAX_DOCUMENT)
    try:
        yield
    finally:
        csv.field_size_limit(before)

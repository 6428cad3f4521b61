"""CSV and TSV, with a header. The header shows where the table starts, and its delimiter."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tokenloom.core.records import BadRecord, Block, Place, Record
from tokenloom.core.spelling import option
from tokenloom.core.utf8 import check_utf8
from tokenloom.sources.advice import missing, text_fields
from tokenloom.sources.encodings import convert_to_utf8, undecodable
from tokenloom.sources.fields import match_name
from tokenloom.sources.options import BLOCK, MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.readers import Item, in_blocks
from tokenloom.sources.readers.chat_columns import as_wanted, chat_record
from tokenloom.sources.streams import ByteStream, Unreadable, sequential

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\uffff"  # for a table of one column, whose commas are then text
_HEADER_WITHIN = 30


class _Layout(NamedTuple):
    line: int
    """The header's line, counted from 0."""
    delimiter: str
    names: list[str]

    @property
    def spaced(self) -> bool:
        """Whether a space follows each delimiter, as people type it."""
        return len(self.names) > 1 and all(name.startswith(" ") for name in self.names[1:])


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    convert_to_utf8(stream, options.encoding)
    blocks = in_blocks(_records(stream, place, options))
    while True:
        with _any_field_size():
            block = next(blocks, None)
        if block is None:
            return
        yield block


def _records(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Item]:
    head = stream.peek(BLOCK).decode(errors="surrogateescape")
    if not head.strip():
        return
    sample = io.StringIO(head, newline="").readlines()[: -1 if len(head) > BLOCK // 4 else None]
    numbered = _without_header(sample, options) if options.may_lack_header else None
    layout = numbered or _layout(sample, options)
    quoted = options.format != "unquoted-tsv" and _has_quoting(sample, layout, options.format)
    lines = _lines(stream)
    for _, title in zip(range(layout.line), lines, strict=False):
        if title.strip(_DELIMITERS + ' \r\n"') and not title.lower().lstrip('"').startswith("sep="):
            yield "above the header"
    rows = _rows(lines, layout.delimiter, quoted=quoted, spaced=layout.spaced)
    header = layout.names if numbered else next(rows)
    layout = layout._replace(names=header) if layout.spaced else layout
    names, text_name = layout.names, match_name(options.text_field, layout.names)
    column = names.index(text_name) if text_name else 0
    wanted = [(i, name) for i, name in enumerate(names) if name and options.wants(name)]
    needed = max((i for i, name in enumerate(names) if name), default=0) + 1
    chat_names = as_wanted(names, options) if options.for_chat else []
    while True:
        stream.records = layout.line + rows.line_num
        line, problem = stream.records + 1, None
        try:
            row = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            row, problem = [], _broken(error, layout)
        if problem or not any(cell.strip(" \x1a") for cell in row):
            pass
        elif len(names) > 1 and [row[0].lstrip("\ufeff"), *row[1:]] == names:
            yield "repeated header"
        elif len(row) < needed or any(row[len(names) :]):
            problem = _uneven(len(row), layout)
        else:
            try:
                if chat_names:
                    yield chat_record(_chat_cells(chat_names, row, options), line, place, options)
                    continue
                (text := row[column].encode(errors="surrogateescape")).decode()
                cells = {name: row[i].encode(errors="surrogateescape") for i, name in wanted}
                if options.all_fields:
                    check_utf8(b",".join(cells.values()))
            except UnicodeDecodeError as error:
                problem = undecodable(stream, error)
            else:
                yield Record(text, line, place, cells if options.gives_fields else ...)
        if problem:
            if (last := layout.line + rows.line_num) > line:
                problem = problem[0], f"{problem[1]} It runs to line {last}."
            yield BadRecord(place, line, *problem)


def _chat_cells(names: list[str], row: list[str], options: ReadOptions) -> dict[str, object]:
    """Return a row's cells as UTF-8. Other bytes raise only in a column that chat needs."""
    cells: dict[str, object] = {}
    for name, cell in zip(names, row, strict=False):
        try:
            cells[name] = cell.encode()
        except UnicodeEncodeError:
            raw = cell.encode(errors="surrogateescape")
            if name in options.fields:
                check_utf8(raw)
            cells[name] = raw if options.wants(name) else ...
    cells.pop("", None)
    return cells


def _broken(error: csv.Error, layout: _Layout) -> tuple[str, str]:
    if "field limit" in str(error):
        return TOO_LARGE
    remedy = "Double the quotes inside a field"
    if layout.delimiter in ("\t", _NO_DELIMITER):
        remedy += f"; if quotes are plain text here, pass {option('format', 'unquoted-tsv')}"
    return "broken row", f"a quote that does not close its field. {remedy}."


def _uneven(found: int, layout: _Layout) -> tuple[str, str]:
    return "broken row", (
        f"{found} fields, but the header has {len(layout.names)}, split at {layout.delimiter!r}. "
        "Put quotes around text that has that character or a line break."
    )


def _rows(
    lines: Iterable[str],
    delimiter: str,
    *,
    quoted: bool = True,
    strict: bool = True,
    spaced: bool = False,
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


def _layout(sample: list[str], options: ReadOptions) -> _Layout:
    """Take the first line that names the field as the header, unless it is a one-word title.

    For conversations, any of their fields will do. They and whole records need no such field,
    and then the widest of the first lines is the header.
    """
    field = options.text_field
    splits = [
        _Layout(number, delimiter, next(_rows([line], delimiter, strict=False), []))
        for number, line in enumerate(sample[:_HEADER_WITHIN])
        for delimiter in _DELIMITERS
    ]
    headers = [split for split in splits if match_name(field, split.names)]
    if not options.needs_text:
        wanted = {name.casefold() for name in options.fields}
        others = [s for s in splits if any(n.strip().casefold() in wanted for n in s.names)]
        if not headers or (others and others[0].line < headers[0].line):
            headers = others
    if not headers:
        widest = max(splits[: 5 * len(_DELIMITERS)], key=lambda s: len(s.names), default=None)
        if widest and not options.finds_text:
            return widest
        names = widest.names if widest else []
        reason, message = _missing(field, sample, widest or _Layout(0, ",", []))
        may_be_dialogues = widest and widest.delimiter == "\t" and len(names) == 2
        other = f"; for dialogues, pass {option('format', 'dialogpt')}" if may_be_dialogues else ""
        raise Unreadable(reason, f"{message} If the table has no header, add one{other}.")
    for above in splits:  # under a header without the field, the line that names it is data
        filled = len(above.names) > 1 and all(map(str.strip, above.names))
        if above.line < headers[0].line and filled and _is_even(sample, above):
            if not options.needs_text:
                return above
            raise Unreadable(*_missing(field, sample, above))
    tables = [header for header in headers if len(header.names) > 1]
    if tables and (tables[0].line == headers[0].line or _is_even(sample, tables[0])):
        first = max((t for t in tables if t.line == tables[0].line), key=lambda t: len(t.names))
        if first.names.count(str(match_name(field, first.names))) > 1:
            raise Unreadable("missing field", f'two columns are named "{field}". Rename one.')
        return first
    return headers[0]._replace(delimiter=_NO_DELIMITER)


def _without_header(sample: list[str], options: ReadOptions) -> _Layout | None:
    """Number the columns if what would be the header has a sentence or gaps, and no known name."""
    wanted, usual = {name.casefold() for name in options.fields}, _layout(sample, options)
    if any(name.strip().casefold() in wanted for name in usual.names):
        return None
    # A first row may span lines, which no header does.
    whole = [_Layout(0, d, next(_rows(sample, d, strict=False), [])) for d in _DELIMITERS]
    even = [layout for layout in whole if layout.names[1:] and _is_even(sample, layout)]
    layout = max(even, key=lambda layout: len(layout.names), default=usual)
    has_sentence = any(len(name.split()) > 4 or name.endswith("?") for name in layout.names)
    if not has_sentence and all(map(str.strip, layout.names[1:])):
        return None
    return layout._replace(names=[str(number + 1) for number in range(len(layout.names))])


def _missing(field: str, sample: list[str], layout: _Layout) -> tuple[str, str]:
    rows = _rows(sample[layout.line + 1 :][:_HEADER_WITHIN], layout.delimiter, strict=False)
    cells = [pair for row in rows for pair in zip(layout.names, row, strict=False)]
    longest = dict(sorted(cells, key=lambda pair: len(pair[1])))
    return missing(field, filter(None, layout.names), "column", text_fields(cells), longest)


def _is_even(sample: list[str], layout: _Layout, *, quoted: bool = True) -> bool:
    """Tell whether the sample's rows have the header's width. The last row may be cut short."""
    widths = []
    try:
        for row in _rows(sample[layout.line :], layout.delimiter, quoted=quoted):
            if any(row):
                widths.append(len(row))
    except csv.Error as error:
        if "unexpected end" not in str(error) or sum(map(len, sample)) < BLOCK // 8:
            return False
    return set(widths) == {len(layout.names)}


def _has_quoting(sample: list[str], layout: _Layout, chosen: str | None) -> bool:
    """Tell whether quotes are quoting. In a TSV, spreadsheets quote and most scripts do not."""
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
            f"quotes span lines that are also whole rows. Pass {option('format', 'tsv')} if they "
            f"are quoting, or {option('format', 'unquoted-tsv')} if they are text.",
        )
    return True


@contextmanager
def _any_field_size() -> Iterator[None]:
    """Raise the csv module's limit for a moment only, since it holds for the whole process."""
    before = csv.field_size_limit(MAX_DOCUMENT)
    try:
        yield
    finally:
        csv.field_size_limit(before)

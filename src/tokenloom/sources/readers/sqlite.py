"""A table of an SQLite database, read without writing or locking anything."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tokenloom.core.errors import Error, quoted
from tokenloom.core.records import BadRecord, Block, Place, Record
from tokenloom.core.spelling import option
from tokenloom.io.inputs import InputFile
from tokenloom.io.urls import is_url
from tokenloom.sources.advice import SAMPLE, missing
from tokenloom.sources.encodings import undecodable, utf8_record
from tokenloom.sources.fields import NoText, as_utf8, match_name
from tokenloom.sources.options import MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.readers import Item, in_blocks
from tokenloom.sources.readers.chat_columns import as_wanted, chat_record
from tokenloom.sources.streams import ByteStream, FileRange, Unreadable, damaged, in_memory

_MAGIC = b"SQLite format 3\0"
_SUCCEEDED = "preprocessing_succeeded"  # where this is false, BenchPress stores an error as text


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    stream.noun = "row"
    if stream.peek(16) != _MAGIC:
        remedy = f"Pass {option('format')}, or {option('exclude')} this file."
        raise Unreadable("damaged file", f"not an SQLite database. {remedy}")
    with _as_unreadable(), closing(_connect(stream)) as database:
        tables = tables_of(database)
        table, column = _choose(database, tables, options)
        others = [name for name in tables if name != table]
        yield Block(skipped=[(place.inside(name), "other table") for name in others])
        database.text_factory = bytes
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_DOCUMENT)
        names = {name: name for name in tables[table]}
        if options.for_chat:
            names, column = _chat_names(table, tables[table], column, options), ""
        fields = [name for name in names if options.wants(names[name])]
        succeeded = _identifier(_SUCCEEDED) if _SUCCEEDED in tables[table] else "1"
        selected = ", ".join(
            [_identifier(column) if column else "''", succeeded, *map(_identifier, fields)]
        )
        rows = database.execute(f"SELECT {selected} FROM {_identifier(table)} NOT INDEXED")
        if options.for_chat:
            items = _chat_records(rows, list(names.values()), stream, place.inside(table), options)
        else:
            wanted = fields if options.gives_fields else None
            items = _records(rows, column, wanted, stream, place.inside(table))
        yield from in_blocks(items)


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except sqlite3.DataError:
        raise Unreadable(*TOO_LARGE) from None
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise damaged(f"the database cannot be read ({error})") from None


def _records(
    rows: sqlite3.Cursor, column: str, fields: list[str] | None, stream: ByteStream, place: Place
) -> Iterator[Item]:
    with _as_unreadable():
        for text, succeeded, *others in rows:
            stream.records += 1
            if not succeeded:
                yield "preprocessing failed"
                continue
            try:
                text = text if isinstance(text, bytes) else as_utf8(text, column)
            except NoText as fault:
                yield BadRecord(place, stream.records, fault.args[0], fault.args[1], "row")
                continue
            record = utf8_record(text, stream, place, stream.records)
            if fields is not None and isinstance(record, Record):
                values = (
                    v.decode(errors="surrogateescape") if type(v) is bytes else v for v in others
                )
                record = record._replace(fields=dict(zip(fields, values, strict=True)))
            yield record


def _chat_names(table: str, columns: list[str], text: str, options: ReadOptions) -> dict[str, str]:
    """Map each column to the field that it stands for, which may be `table.column`."""
    dotted = {field.casefold(): field for field in options.fields}
    names = [dotted.get(f"{table}.{column}".casefold(), column) for column in columns]
    spelled = dict(zip(columns, as_wanted(names, options), strict=True))
    return spelled | ({text: options.text_field} if text else {})


def _chat_records(
    rows: sqlite3.Cursor, names: list[str], stream: ByteStream, place: Place, options: ReadOptions
) -> Iterator[Item]:
    unread, wanted = dict.fromkeys(names, ...), list(filter(options.wants, names))
    with _as_unreadable():
        for _, succeeded, *values in rows:
            stream.records += 1
            if not succeeded:
                yield "preprocessing failed"
                continue
            try:
                row = {
                    name: v.decode(errors="strict" if name in options.fields else "surrogateescape")
                    if type(v) is bytes
                    else v
                    for name, v in zip(wanted, values, strict=True)
                }
            except UnicodeDecodeError as error:
                yield BadRecord(place, stream.records, *undecodable(stream, error), "row")
            else:
                yield chat_record(unread | row, stream.records, place, options)


def _connect(stream: ByteStream) -> sqlite3.Connection:
    file = stream.file_range.file if stream.file_range else None
    file = None if file is None or is_url(file.path) else file
    page = int.from_bytes(stream.peek(18)[16:], "big")
    data = memoryview(b"") if file else in_memory(stream, "database").getbuffer()
    # SQLite notices missing pages, but fills a page that is cut short with zeros.
    if (file.size if file else len(data)) % (page if page > 1 else 1 << 16):
        raise damaged("the database ends inside a page")
    if file:
        path = Path(os.path.realpath(file.path))
        database = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)
    else:
        data[18:20] = b"\1\1"  # a database in memory cannot be in WAL mode
        database = sqlite3.connect(":memory:")
        database.deserialize(data)
    database.execute("PRAGMA trusted_schema = OFF")
    return database


def connect_to(file: InputFile) -> sqlite3.Connection:
    with closing(file.chunks(0, file.size, 1 << 20)) as chunks:
        stream = ByteStream(lambda _: next(chunks, b""))
        stream.file_range = FileRange(file, 0, file.size, lambda _: None)
        if stream.peek(16) != _MAGIC:
            raise damaged("this is not SQLite")
        return _connect(stream)


def refuse_unfinished(path: str) -> None:
    """Raise if a file beside the database holds changes that the database itself lacks."""
    for journal in (os.path.realpath(path) + suffix for suffix in ("-wal", "-journal")):
        with suppress(FileNotFoundError), open(journal, "rb") as file:
            if any(file.read(8)):
                raise Error(
                    f"{path}: some of its rows are still in {os.path.basename(journal)}. Close the "
                    "program that writes it, or open it once with sqlite3 and run VACUUM."
                )


def tables_of(database: sqlite3.Connection) -> dict[str, list[str]]:
    """Return each table's columns. Views are left out, since one could run for ever."""
    names = database.execute(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0 "
        "AND name NOT LIKE 'sqlite!_%' ESCAPE '!' ORDER BY name"
    ).fetchall()
    query = "SELECT name FROM pragma_table_info(?)"
    return {table: [row[0] for row in database.execute(query, [table])] for (table,) in names}


def _choose(
    database: sqlite3.Connection, tables: dict[str, list[str]], options: ReadOptions
) -> tuple[str, str]:
    """Return the text's table and column: a column that one table has, or `table.column`.

    Whole records need no such column if there is only one table. Conversations then come from
    the table that has the most of their fields.
    """
    field = options.text_field
    pairs = {f"{table}.{name}": (table, name) for table, names in tables.items() for name in names}
    if name := match_name(field, pairs):
        return pairs[name]
    for wanted in options.fields:
        if name := match_name(wanted, pairs):
            return pairs[name][0], ""
    found = [(table, c) for table, names in tables.items() if (c := match_name(field, names))]
    if len(found) == 1:
        return found[0]
    bigquery = {"main_files.content", "main_files.repo_name"} <= pairs.keys()
    if bigquery and (field == "content" or (field == "text" and not found)):
        return "main_files", "content"
    if not found and not options.finds_text and len(tables) == 1:
        return next(iter(tables)), ""
    if not found and not options.needs_text and (table := _chat_table(tables, options)):
        return table, ""
    if not found:
        raise Unreadable(*missing(field, pairs, "column", samples=_samples(database, tables)))
    raise Unreadable(
        "missing field",
        f'the tables {quoted(table for table, _ in found)} all have a "{field}" column. '
        f"Choose one, as in {option('text_field', '.'.join(found[0]))}.",
    )


def _samples(database: sqlite3.Connection, tables: dict[str, list[str]]) -> dict[str, str]:
    """Return the start of each text in each table's first row, under `table.column`."""
    samples: dict[str, str] = {}
    database.text_factory = lambda data: data.decode(errors="replace")
    for table, names in tables.items():
        starts = [
            f"iif(typeof({n}) = 'text', substr({n}, 1, {SAMPLE}), NULL)"
            for n in map(_identifier, names)
        ]
        row = database.execute(f"SELECT {', '.join(starts)} FROM {_identifier(table)}").fetchone()
        pairs = zip(names, row or (), strict=False)
        samples |= {f"{table}.{name}": start for name, start in pairs if start is not None}
    return samples


def _chat_table(tables: dict[str, list[str]], options: ReadOptions) -> str | None:
    counts = {
        table: sum(match_name(field, names) is not None for field in set(options.fields))
        for table, names in tables.items()
    }
    best = [table for table, count in counts.items() if 0 < count == max(counts.values())]
    if len(best) > 1:
        raise Unreadable(
            "missing field",
            f"the tables {quoted(best)} could all hold the conversations. Name the columns as "
            f"TABLE.COLUMN, in {option('prompt_field')} and {option('completion_field')}, or in "
            f"{option('text_field')} for a column of messages.",
        )
    return best[0] if best else None


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'

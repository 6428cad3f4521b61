"""A table of an SQLite database, read without writing or locking anything."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from tokenloom.core.errors import Error, quoted
from tokenloom.core.records import BadRecord, Block, Place
from tokenloom.io.inputs import InputFile
from tokenloom.io.urls import is_url
from tokenloom.sources.as_files import in_memory
from tokenloom.sources.encodings import decoded
from tokenloom.sources.fields import NoText, as_text, match_name, missing
from tokenloom.sources.options import MAX_DOCUMENT, TOO_LARGE, ReadOptions
from tokenloom.sources.streams import ByteStream, InFile, Unreadable, damaged

_MAGIC = b"SQLite format 3\0"
_SUCCEEDED = "preprocessing_succeeded"  # where this is false, BenchPress stores an error as text


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    stream.noun = "row"
    if stream.peek(16) != _MAGIC:
        raise Unreadable(
            "damaged file", "not an SQLite database. Pass --format, or --exclude this file."
        )
    try:
        with closing(_connect(stream)) as database:
            tables = tables_of(database)
            table, column = _choose(tables, options.text_field)
            others = [name for name in tables if name != table]
            yield Block(skipped=[(place.inside(name), "other table") for name in others])
            database.text_factory = bytes
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_DOCUMENT)
            good = _name(_SUCCEEDED) if _SUCCEEDED in tables[table] else "1"
            query = f"SELECT {_name(column)}, {good} FROM {_name(table)} NOT INDEXED"
            inside = place.inside(table)
            for value, succeeded in database.execute(query):
                stream.records += 1
                yield _block(value, succeeded, column, stream, inside)
    except sqlite3.DataError:
        raise Unreadable(*TOO_LARGE) from None
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise damaged(f"the database cannot be read ({error})") from None


def _block(
    value: object, succeeded: object, column: str, stream: ByteStream, place: Place
) -> Block:
    block = Block()
    try:
        if not succeeded:
            block.dropped["preprocessing failed"] += 1
        elif not isinstance(value, bytes):
            as_text(value, column)
        elif isinstance(text := decoded(value, stream, place, stream.records), BadRecord):
            block.bad.append(text)
        else:
            block.add(text, stream.records, place)
    except NoText as fault:
        block.bad.append(BadRecord(place, stream.records, fault.args[0], fault.args[1], "row"))
    return block


def _connect(stream: ByteStream) -> sqlite3.Connection:
    file = stream.in_file.file if stream.in_file else None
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
        stream.in_file = InFile(file, 0, file.size, lambda _: None)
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
    """Stored tables only: a view could run for ever."""
    names = database.execute(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0 "
        "AND name NOT LIKE 'sqlite!_%' ESCAPE '!' ORDER BY name"
    ).fetchall()
    query = "SELECT name FROM pragma_table_info(?)"
    return {table: [row[0] for row in database.execute(query, [table])] for (table,) in names}


def _choose(tables: dict[str, list[str]], field: str) -> tuple[str, str]:
    """`field` is a column that one table has, or `table.column`."""
    pairs = {f"{table}.{name}": (table, name) for table, names in tables.items() for name in names}
    if name := match_name(field, pairs):
        return pairs[name]
    found = [(table, c) for table, names in tables.items() if (c := match_name(field, names))]
    if len(found) == 1:
        return found[0]
    bigquery = {"main_files.content", "main_files.repo_name"} <= pairs.keys()
    if bigquery and (field == "content" or (field == "text" and not found)):
        return "main_files", "content"
    if not found:
        raise Unreadable(*missing(field, pairs, "column"))
    raise Unreadable(
        "missing field",
        f'the tables {quoted(table for table, _ in found)} all have a "{field}" column. '
        f"Choose one, as in --text-field {'.'.join(found[0])}.",
    )


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'

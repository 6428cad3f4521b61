"""BenchPress's `encoded.db`: SQLite, with each document's ids as decimals joined by full stops."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error
from tokenloom.formats.importing import import_files
from tokenloom.formats.options import OpenOptions
from tokenloom.io.inputs import InputFile
from tokenloom.io.urls import is_url
from tokenloom.sources.readers import sqlite
from tokenloom.sources.streams import Unreadable
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.storage import Storage

_TABLE = "encoded_contentfiles"


def open_files(location: str, files: list[InputFile], options: OpenOptions) -> list[Storage]:
    return [import_files(location, files, _read, kind="text")]


def _read(file: InputFile) -> Iterator[TokenBlock]:
    """Yield the documents, each with its `id` as its record number."""
    if not is_url(file.path):
        sqlite.refuse_unfinished(file.path)
    try:
        with closing(sqlite.connect_to(file)) as database:
            tables = sqlite.tables_of(database)
            if _TABLE not in tables:
                raise Error(
                    f"{file.path}: has no table {_TABLE}, as BenchPress's encoded.db does. "
                    "To tokenize a database of text, use `tokenloom build`."
                )
            done = "SELECT 1 FROM meta WHERE key = 'done' AND value = 'yes'"
            if "meta" in tables and not database.execute(done).fetchone():
                raise Error(f"{file.path}: BenchPress has not finished it (meta lacks done=yes).")
            cursor = database.execute(f"SELECT id, data FROM {_TABLE} ORDER BY id")
            while rows := cursor.fetchmany(256):
                ids = [_parse_ids(file, *row) for row in rows]
                lengths = np.array(list(map(len, ids)))
                yield TokenBlock(np.concatenate(ids), lengths, [row[0] for row in rows])
    except (sqlite3.Error, Unreadable) as error:
        found = error.message if isinstance(error, Unreadable) else f"{error}."
        raise Error(f"{file.path}: the database cannot be read: {found}") from None


def _parse_ids(file: InputFile, record: int, data: object) -> Indices:
    try:
        if isinstance(data, str) and isinstance(record, int) and record >= 0:
            return np.array(data.split(".") if data else [], np.int64)
    except (ValueError, OverflowError):
        pass
    raise Error(f"{file.path}, id {record!r}: its data is not ids joined by full stops. Mend it.")

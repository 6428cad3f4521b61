"""BenchPress's `encoded.db`: SQLite, with each document's ids as decimals joined by full stops."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache

import numpy as np
from msgspec import structs

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error, quoted, warn
from tokenloom.formats.importing import import_files
from tokenloom.formats.options import OpenOptions
from tokenloom.io.inputs import InputFile
from tokenloom.io.urls import is_url
from tokenloom.sources.readers import sqlite
from tokenloom.sources.streams import Unreadable
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.manifest import Split
from tokenloom.store.storage import Storage

_TABLE = "encoded_contentfiles"
_SPACES = {
    "GreweFeatures": "grewe",
    "AutophaseFeatures": "autophase",
    "InstCountFeatures": "instcount",
}
_HEADING = re.compile(r"^(\w+):$", re.MULTILINE)

Names = dict[str, list[str]]
"""The names of the features in each space."""


def open_files(location: str, files: list[InputFile], options: OpenOptions) -> list[Storage]:
    """Open the documents, with their features if they have any.

    The features count neither for the fingerprint nor for the default packing, since loader states
    exist that were saved without them.
    """
    names = cache(lambda: _feature_names(files))
    storage = import_files(
        location,
        files,
        lambda file: _read(file, names()),
        kind="text",
        extra_key=["features"],
        settings=lambda: {"features": names()} if names() else {},
    )
    if column := (manifest := storage.manifest).columns.get("features"):
        manifest.columns["features"] = structs.replace(column, required=False)
        manifest.splits["train"].fingerprint = Split.of(
            structs.replace(shard, files={r: n for r, n in shard.files.items() if r != "features"})
            for shard in storage.all_shards()
        ).fingerprint
    return [storage]


@contextmanager
def _rows(file: InputFile) -> Iterator[sqlite3.Cursor]:
    """Yield each document's id, data and features, in order."""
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
            features = "feature_vector" if "feature_vector" in tables[_TABLE] else "NULL"
            yield database.execute(f"SELECT id, data, {features} FROM {_TABLE} ORDER BY id")
    except (sqlite3.Error, Unreadable) as error:
        found = error.message if isinstance(error, Unreadable) else f"{error}."
        raise Error(f"{file.path}: the database cannot be read: {found}") from None


def _feature_names(files: list[InputFile]) -> Names:
    seen: dict[str, dict[str, float]] = {}
    for file in files:
        with _rows(file) as rows:
            for record, _, text in rows:
                for heading, values in _parse_features(file, record, text).items():
                    seen.setdefault(heading, {}).update(values)
    if others := sorted(seen.keys() - _SPACES.keys()):
        warn(f"{files[0].path}: its features of the kind {quoted(others)} are left out.")
    return {space: list(seen[heading]) for heading, space in _SPACES.items() if seen.get(heading)}


def _read(file: InputFile, names: Names) -> Iterator[TokenBlock]:
    """Yield the documents, each with its `id` as its record number. A missing feature is NaN."""
    slots = [(heading, name) for heading, space in _SPACES.items() for name in names.get(space, ())]
    with _rows(file) as cursor:
        while rows := cursor.fetchmany(256):
            ids = [_parse_ids(file, record, data) for record, data, _ in rows]
            found = (_parse_features(file, record, text) for record, _, text in rows)
            vectors = [[own.get(h, {}).get(name, np.nan) for h, name in slots] for own in found]
            columns = {"features": np.array(vectors, np.float32)} if slots else {}
            lengths = np.array(list(map(len, ids)))
            yield TokenBlock(np.concatenate(ids), lengths, [row[0] for row in rows], columns)


def _parse_features(file: InputFile, record: int, text: object) -> dict[str, dict[str, float]]:
    """Read blocks with a heading each. Grewe's is CSV, of which BenchPress takes the last row."""
    found, parts = {}, _HEADING.split(text if isinstance(text, str) else "")
    try:
        for heading, block in zip(parts[1::2], parts[2::2], strict=True):
            lines, pairs = block.strip().splitlines(), []
            if heading == "GreweFeatures" and lines[1:]:
                names = lines[0].split(",")[2:]
                pairs = list(zip(names, lines[-1].split(",")[2:][-len(names) :], strict=True))
            elif heading in _SPACES:
                pairs = [line.partition(" : ")[::2] for line in lines if " : " in line]
            found[heading] = {name.strip(): float(value) for name, value in pairs}
    except ValueError as error:
        problem = f"its feature_vector cannot be read ({quoted([error])})"
        raise Error(f"{file.path}, id {record!r}: {problem}. Mend it.") from None
    return found


def _parse_ids(file: InputFile, record: int, data: object) -> Indices:
    try:
        if isinstance(data, str) and isinstance(record, int) and record >= 0:
            return np.array(data.split(".") if data else [], np.int64)
    except (ValueError, OverflowError):
        pass
    raise Error(f"{file.path}, id {record!r}: its data is not ids joined by full stops. Mend it.")

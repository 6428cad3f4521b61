"""DialoGPT's shelve databases. Each value is a pickle of bytes, which is parsed and never run."""

import dbm
import importlib
import json
import os
import pickletools
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error, UsageError
from tokenloom.formats.importing import import_files
from tokenloom.formats.options import OpenOptions
from tokenloom.io.inputs import InputFile, list_files
from tokenloom.io.urls import is_url
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.storage import Storage

MAX_CHUNK = 1 << 30
"""The most bytes of JSON that one value may decompress to."""
_FRAMING_OPCODES = {"PROTO", "FRAME", "MEMOIZE", "BINPUT", "STOP"}


def open_files(location: str, files: list[InputFile], options: OpenOptions) -> list[Storage]:
    return [_open_folder(folder.path) for folder in files]


def _open_folder(folder: str) -> Storage:
    if is_url(folder):
        raise UsageError(f"{folder}: a dbm database can only be read from a disk. Download it.")
    files = sorted(file for file in list_files(folder) if file.name.partition(".")[0] == "db")
    base = InputFile(f"{folder}/db", (sum(file.size for file in files), 0, 0))
    return import_files(
        folder, [base], _read, kind="conversations", extra_key=[f.stamp for f in files]
    )


def _read(file: InputFile) -> Iterator[TokenBlock]:
    with _open_database(file.path) as database:
        for key in sorted(database.keys(), key=lambda key: (len(key), key)):
            try:
                if examples := json.loads(_unpack(database[key])):
                    ids, weights, types = zip(*map(_to_document, examples), strict=True)
                    columns = {"weights": weights, "token_type_ids": types}
                    joined = {name: np.concatenate(parts) for name, parts in columns.items()}
                    lengths = np.array(list(map(len, ids)))
                    yield TokenBlock(np.concatenate(ids), lengths, columns=joined)
            except (ValueError, LookupError, TypeError, OverflowError, zlib.error) as error:
                raise Error(
                    f"{file.path}, {key.decode(errors='replace')!r}: not as DialoGPT writes it, or "
                    f"damaged ({str(error)[:100]}). Copy it again, or build from its TSV."
                ) from None


@contextmanager
def _open_database(path: str) -> Iterator[Any]:
    with open(path if os.path.isfile(path) else os.devnull, "rb") as file:
        flavour = "sqlite" if file.read(6) == b"SQLite" else dbm.whichdb(path)
    if flavour is None and any(os.path.exists(f"{path}.{end}") for end in ("db", "pag")):
        flavour = "dbm.ndbm"
    try:
        if flavour == "sqlite":  # the default of Python 3.13
            uri = f"{Path(path).as_uri()}?mode=ro&immutable=1"
            with closing(sqlite3.connect(uri, uri=True)) as database:
                yield dict(database.execute("SELECT CAST(key AS BLOB), value FROM Dict"))
        elif flavour:
            with importlib.import_module(flavour).open(path, "r") as database:
                yield database
        else:
            raise Error(
                f"{path}: no dbm database, or some of its files are missing. Copy it again."
            )
    except ImportError:
        raise Error(
            f"{path}: a database of {flavour}, which this Python lacks. Install python3-gdbm on "
            "Debian and Ubuntu, or use a Python that was built with gdbm, such as conda-forge's."
        ) from None
    except (OSError, sqlite3.Error, SyntaxError, ValueError) as error:
        raise Error(f"{path}: cannot read: {error}. Copy it again.") from None


def _unpack(pickled: bytes) -> bytes:
    found = [(op.name, value) for op, value, _ in pickletools.genops(pickled)]
    values = [value for name, value in found if name not in _FRAMING_OPCODES]
    if len(values) != 1 or not isinstance(values[0], bytes):
        raise ValueError("its pickle holds more than bytes, and is never run")
    data = (unpacker := zlib.decompressobj(wbits=31)).decompress(values[0], MAX_CHUNK)
    if not unpacker.eof:
        raise ValueError("it is cut short, or over 1 GiB")
    return data


def _to_document(example: dict[str, Any]) -> tuple[Indices, NDArray[Any], Indices]:
    """Return ids, weights and types, without padding and without DialoGPT's shift by one."""
    labels = np.array(example["lm_labels"], np.int64)
    size = np.flatnonzero(labels >= 0)[-1] + 1
    ids = np.append(np.array(example["input_ids"][:size], np.int64), labels[size - 1])
    labelled, types = labels[:size] >= 0, example["token_type_ids"][:size]
    if (labels[:size] != ids[1:])[labelled].any() or len(types) != size:
        raise ValueError("its labels are not its next ids")
    return ids, np.append(0, labelled * example["weights"][:size]), np.append(types, types[-1] + 1)

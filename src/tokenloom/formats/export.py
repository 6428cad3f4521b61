"""Write datasets back as text with their attributes, in files that `build` and the Hub can read."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa

from tokenloom.core.errors import UsageError, quoted, wrap_os_errors
from tokenloom.core.progress import DelayedProgress
from tokenloom.core.spelling import option
from tokenloom.io.files import atomic_write
from tokenloom.store.dataset import Dataset, attribute_column, storage_of, text_decoder
from tokenloom.store.preferences import preference_form

FILE_TOKENS = 1 << 27
_ROWS_AT_ONCE = 1 << 18
_OURS = re.compile(r"(train|validation|test)-\d{5,}\.(jsonl|parquet)|\..*\.tmp")


def export_text(
    splits: Sequence[Dataset], out: Path, to: str, text_field: str, *, overwrite: bool
) -> dict[str, Any]:
    """Files get their names only once all are whole."""
    for data in splits:
        storage = storage_of(data)
        if form := preference_form(storage):
            raise UsageError(
                f"{storage.location} holds {form}, and as plain text the bad answers would pass "
                "for good ones. Use the records that it was built from."
            )
        text_decoder(data)
        storage.require_attributes(storage.attribute_infos)
        if text_field in storage.attribute_infos:
            raise UsageError(
                f"An attribute is named {quoted([text_field])} too. Pass {option('text_field')}."
            )
    earlier = _earlier_files(out, overwrite=overwrite)
    written: dict[Path, Path] = {}
    try:
        for data in splits:
            name = {"val": "validation"}.get(split := storage_of(data).split, split)
            with DelayedProgress(f"Exporting {name}", len(data), "documents") as progress:
                files = groupby(_tables(data, text_field, progress), lambda pair: pair[0])
                for number, (_, own) in enumerate(files):
                    path = out / f"{name}-{number:05}.{to}"
                    written[path] = out / f".{path.name}.tmp"
                    with atomic_write(written[path]) as file:
                        _WRITERS[to](file, (table for _, table in own))
        with wrap_os_errors(out, "write"):
            for path in earlier - set(written.values()):
                path.unlink()
            for path, hidden in written.items():
                os.replace(hidden, path)
    finally:
        for hidden in written.values():
            hidden.unlink(missing_ok=True)
    documents, tokens = sum(map(len, splits)), sum(data.num_tokens for data in splits)
    return {
        "format": to,
        "documents": documents,
        "tokens": tokens,
        "files": list(map(str, written)),
    }


def _earlier_files(out: Path, *, overwrite: bool) -> set[Path]:
    with wrap_os_errors(out, "write"):
        names = os.listdir(out) if out.exists() else []
    if others := sorted(name for name in names if not _OURS.fullmatch(name)):
        raise UsageError(
            f"{out} holds other things ({quoted(others, limit=3)}) and was left as it is. "
            f"Give {option('out')} a new or empty folder."
        )
    if not overwrite and any(not name.startswith(".") for name in names):
        raise UsageError(f"{out} holds an earlier export. Pass {option('overwrite', True)}.")
    return {out / name for name in names}


def _tables(
    data: Dataset, text_field: str, progress: DelayedProgress
) -> Iterator[tuple[int, pa.Table]]:
    """Yield a few MB of documents at a time, with a number that changes where a file should."""
    storage, decode = storage_of(data), text_decoder(data)
    for low in range(0, len(data), _ROWS_AT_ONCE):
        lot = range(low, min(low + _ROWS_AT_ONCE, len(data)))
        attributes = {
            name: attribute_column(storage, name, lot) for name in storage.attribute_infos
        }
        for first, edges in storage.runs(lot.start, lot.stop):
            texts = [decode(ids.tolist()) for ids in storage.documents_in(edges)]
            own = {
                name: column.slice(first - low, len(texts)) for name, column in attributes.items()
            }
            yield (
                edges[0] // FILE_TOKENS,
                pa.table({text_field: pa.array(texts, pa.large_string()), **own}),
            )
            progress.advance(len(texts))


def _write_jsonl(file: BinaryIO, tables: Iterator[pa.Table]) -> None:
    for table in tables:
        file.write(msgspec.json.Encoder().encode_lines(table.to_pylist()))


def _write_parquet(file: BinaryIO, tables: Iterator[pa.Table]) -> None:
    import pyarrow.parquet as pq

    with ExitStack() as stack:
        writer = None
        for table in tables:
            writer = writer or stack.enter_context(
                pq.ParquetWriter(file, table.schema, compression="zstd")
            )
            writer.write_table(table)


_WRITERS = {"jsonl": _write_jsonl, "parquet": _write_parquet}

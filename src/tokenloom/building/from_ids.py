"""Writing a dataset from token ids that the caller already has."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from tokenloom.building.tokenizing import describe
from tokenloom.core.documents import Place
from tokenloom.core.errors import Error, UsageError, one_of, quoted
from tokenloom.core.files import flush_to_disk
from tokenloom.store.folder import Folder, claim
from tokenloom.store.manifest import COLUMNS, ColumnInfo, Ledger, Manifest, Shard, Split
from tokenloom.store.writer import ShardWriter
from tokenloom.tokenization.tokenizer import Tokenizer

Document = dict[str, NDArray[Any]]

_MAX_ID = 2**31 - 1  # batches are int32


def write_ids(items: Iterable[Any], out: Path, tokenizer: Tokenizer | None, dtype: Any) -> None:
    """Stream `items` to `out`, as they are. With no `dtype`, the narrowest that fits is used."""
    if dtype is not None:
        name = getattr(dtype, "__name__", None) or str(dtype)
        dtype = one_of("dtype", name, ("uint16", "uint32"))
    limit = min(
        tokenizer.vocab_size - 1 if tokenizer else _MAX_ID, 65535 if dtype == "uint16" else _MAX_ID
    )
    stored = dtype or (tokenizer.dtype if tokenizer else "uint16")
    columns: dict[str, ColumnInfo] | None = None
    count = 0
    with claim(out) as folder:
        writer = ShardWriter(folder)
        try:
            for batch in _batches(items):
                columns = _columns_of(batch[0]) if columns is None else columns
                _check(batch, count, columns)
                values = {name: np.concatenate([d[name] for d in batch]) for name in batch[0]}
                ids = values.pop("ids")
                if len(ids) and (ids.min() < 0 or ids.max() > limit):
                    raise _bad_id(batch, count, limit, tokenizer)
                if stored == "uint16" and len(ids) and ids.max() > 65535:
                    stored = "uint32"
                    writer.widen()
                writer.add(
                    ids.astype(stored),
                    np.array([len(document["ids"]) for document in batch]),
                    range(count + 1, count + 1 + len(batch)),
                    [Place(0)] * len(batch),
                    per_token={n: v for n, v in values.items() if columns[n].per == "token"},
                    per_document={
                        n: v.reshape(len(batch), -1)
                        for n, v in values.items()
                        if columns[n].per == "document"
                    },
                )
                count += len(batch)
            shards = writer.finish()
        finally:
            writer.abandon()
        if columns is None:
            raise Error(f"{out}: there were no documents to write. Is the iterator used up?")
        _commit(folder, shards, stored, columns, tokenizer)


def _commit(
    folder: Folder,
    shards: list[Shard],
    dtype: Any,
    columns: dict[str, ColumnInfo],
    tokenizer: Tokenizer | None,
) -> None:
    count = sum(shard.documents for shard in shards)
    manifest = Manifest(
        dtype=dtype,
        tokenizer=describe(tokenizer) if tokenizer else None,
        columns=columns,
        ledger=Ledger(read=count, kept=count),
        splits={"train": Split.of(shards)},
    )
    for shard in shards:
        for role in shard.files:
            flush_to_disk(folder.path / shard.file(role))
    folder.commit(manifest, tokenizer.definition if tokenizer else None)


def _batches(items: Iterable[Any]) -> Iterator[list[Document]]:
    if isinstance(items, str | bytes | Mapping) or not hasattr(items, "__iter__"):
        raise UsageError(
            f"tl.write takes an iterable of documents, not a {type(items).__name__}. "
            "For one document, pass [ids]."
        )
    batch: list[Document] = []
    size = 0
    for number, item in enumerate(items):
        fields = item if isinstance(item, Mapping) else {"ids": item}
        if "ids" not in fields or fields.keys() - {"ids", *COLUMNS}:
            raise Error(
                f'Document {number} has the keys {quoted(fields)}. It needs "ids", and may have '
                f"{quoted(COLUMNS)}."
            )
        batch.append({name: _array(fields[name], name, number) for name in sorted(fields)})
        size += len(batch[-1]["ids"]) + 64
        if size >= 1 << 19:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _array(values: Any, name: str, number: int) -> NDArray[Any]:
    """A copy, since a generator may hand over the same buffer again."""
    dtype = np.dtype(COLUMNS[name].dtype if name in COLUMNS else "int64")
    try:
        array = np.asarray(values)
    except (ValueError, TypeError):
        array = np.asarray(None)
    whole = dtype.kind == "i"
    if array.ndim != 1 or (len(array) and array.dtype.kind not in ("iu" if whole else "iufb")):
        advice = " For text, use tl.build." if isinstance(values, str) else ""
        advice = (
            " For one document, pass [ids]." if isinstance(values, int | np.integer) else advice
        )
        raise Error(
            f"Document {number}: {name} must be a flat sequence of {'whole ' * whole}numbers, "
            f"not {repr(values)[:60]}.{advice}"
        )
    with np.errstate(over="ignore"):
        copy = array.astype(dtype)
    if name != "ids" and not ((copy == array).all() if whole else np.isfinite(copy).all()):
        raise Error(f"Document {number}: {name} has a value that is no finite {dtype}. Mend it.")
    return copy


def _columns_of(document: Document) -> dict[str, ColumnInfo]:
    return {
        name: structs.replace(info, width=len(document[name])) if info.per == "document" else info
        for name, info in COLUMNS.items()
        if name in document
    }


def _check(batch: list[Document], first: int, columns: dict[str, ColumnInfo]) -> None:
    for number, document in enumerate(batch, first):
        if document.keys() != {"ids", *columns}:
            raise Error(
                f"Document {number} has the keys {quoted(document)}, but the first had "
                f"{quoted(['ids', *columns])}. Give all the same keys."
            )
        for name, info in columns.items():
            needed = len(document["ids"]) if info.per == "token" else max(info.width, 1)
            if len(document[name]) != needed:
                rule = "one for each token" if info.per == "token" else "the same for all documents"
                raise Error(
                    f"Document {number}: {name} has {len(document[name])} values, "
                    f"but needs {needed}: {rule}."
                )


def _bad_id(batch: list[Document], first: int, limit: int, tokenizer: Tokenizer | None) -> Error:
    number, ids = next(
        (number, wrong)
        for number, document in enumerate(batch, first)
        if len(wrong := document["ids"][(document["ids"] < 0) | (document["ids"] > limit)])
    )
    if ids[0] < 0 or limit == _MAX_ID:
        remedy = "Mend the document"
    elif tokenizer and limit == tokenizer.vocab_size - 1:
        remedy = f"Pass the tokenizer that made them, in place of {tokenizer.name}"
    else:
        remedy = 'Pass dtype="uint32"'
    return Error(f"Document {number} has the id {ids[0]}, but ids run from 0 to {limit}. {remedy}.")

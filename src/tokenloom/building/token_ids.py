"""Write a dataset from token ids that the caller already has."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from tokenloom.building.outputs.text import tokenizer_info
from tokenloom.core.errors import Error, UsageError, one_of, quoted
from tokenloom.store.id_writer import IdWriter, TokenBlock
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import COLUMNS, ColumnInfo
from tokenloom.tokenization.tokenizer import Tokenizer

Document = dict[str, NDArray[np.number]]
_PREFERENCES = {"chosen_length", "label"}


def write_ids(items: Iterable[Any], out: str, tokenizer: Tokenizer | None, dtype: object) -> None:
    if dtype is not None:
        name = getattr(dtype, "__name__", None) or str(dtype)
        dtype = one_of("dtype", name, ("uint16", "uint32"))
    columns: dict[str, ColumnInfo] | None = None
    vocab_size = tokenizer.vocab_size if tokenizer else None
    with lock_folder(out) as folder, IdWriter(folder.for_dataset(), dtype, vocab_size) as writer:
        for batch in _batches(items):
            columns = _columns_of(batch[0]) if columns is None else columns
            _check_columns(batch, writer.documents, columns)
            values = {name: np.concatenate([d[name] for d in batch]) for name in batch[0]}
            lengths = np.array([len(document["ids"]) for document in batch])
            writer.add(TokenBlock(values.pop("ids"), lengths, columns=values))
        if columns is None:
            raise Error(f"{out}: there were no documents to write. Is the iterator used up?")
        named = (tokenizer_info(tokenizer), tokenizer.definition) if tokenizer else ()
        writer.commit(*named, kind="preferences" if _PREFERENCES & columns.keys() else "text")


def _batches(items: Iterable[object]) -> Iterator[list[Document]]:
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
        batch.append({name: _to_array(fields[name], name, number) for name in sorted(fields)})
        _check_preference(batch[-1], number)
        size += len(batch[-1]["ids"]) + 64  # even an empty document takes memory
        if size >= 1 << 19:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _to_array(values: object, name: str, number: int) -> NDArray[np.number]:
    """Check a field's values and copy them, because a generator may reuse its buffer."""
    dtype = np.dtype(COLUMNS[name].dtype if name in COLUMNS else "int64")
    try:
        array = np.asarray(values)
    except (ValueError, TypeError):
        array = np.asarray(None)
    whole = dtype.kind == "i"
    if name in _PREFERENCES:
        if array.size != 1 or array.dtype.kind not in ("iub" if name == "label" else "iu"):
            raise Error(f"Document {number}: {name} must be one whole number, not {values!r:.60}.")
        array = array.reshape(1).astype(np.int64)
    if array.ndim != 1 or (len(array) and array.dtype.kind not in ("iu" if whole else "iufb")):
        advice = " For text, use tl.build." if isinstance(values, str) else ""
        if isinstance(values, int | np.integer):
            advice = " For one document, pass [ids]."
        numbers = "whole numbers" if whole else "numbers"
        raise Error(
            f"Document {number}: {name} must be a flat sequence of {numbers}, "
            f"not {repr(values)[:60]}.{advice}"
        )
    with np.errstate(over="ignore"):
        copy = array.astype(dtype)
    if name != "ids" and not ((copy == array).all() if whole else np.isfinite(copy).all()):
        raise Error(f"Document {number}: {name} has a value that is no finite {dtype}. Mend it.")
    return copy


def _check_preference(document: Document, number: int) -> None:
    if document.keys() >= _PREFERENCES:
        raise Error(
            f"Document {number} has both chosen_length and label. Give a pair only the first, and "
            "a single completion only the second."
        )
    if "label" in document and (label := document["label"][0]) not in (0, 1):
        raise Error(f"Document {number}: label is {label}. Give 1 if it is good, and 0 if bad.")
    tokens = len(document["ids"])
    if "chosen_length" in document and not 0 < (chosen := document["chosen_length"][0]) < tokens:
        raise Error(
            f"Document {number}: chosen_length is {chosen}, which does not cut its {tokens:,} ids "
            "in two. Give the chosen sequence and then the rejected one, each with the prompt."
        )


def _columns_of(document: Document) -> dict[str, ColumnInfo]:
    return {
        name: structs.replace(info, width=len(document[name])) if info.per == "document" else info
        for name, info in COLUMNS.items()
        if name in document
    }


def _check_columns(batch: list[Document], first: int, columns: dict[str, ColumnInfo]) -> None:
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

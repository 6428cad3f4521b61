"""Documents from the columns of tokenized tables, as `transformers` and its trainers name them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error, quoted, warn
from tokenloom.formats.importing import import_files
from tokenloom.io.inputs import InputFile
from tokenloom.loading.batch import IGNORE
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.storage import Storage

ID_COLUMNS = ("input_ids", "tokens", "token_ids")
_MASKS = ("completion_mask", "assistant_masks", "loss_mask")
_BESIDE = ("labels", *_MASKS, "attention_mask", "position_ids", "seq_lengths", "token_type_ids")
_VERSION = 1


class Lists(NamedTuple):
    """A list of numbers in each of several rows."""

    values: NDArray[Any]
    lengths: Indices


class TableRows(NamedTuple):
    """Consecutive rows of a file."""

    columns: Mapping[str, Lists]
    """The ids come first."""
    unread: Sequence[str]
    """Other columns that look as if they mattered to training."""


def choose_columns(
    where: str, names: Sequence[str], arrays: Iterable[str]
) -> tuple[list[str], list[str]]:
    """Return the columns to read and those to warn of. `arrays` may hold lists of numbers."""
    arrays = list(arrays)
    if not (ids := next((name for name in ID_COLUMNS if name in arrays), None)):
        if "input_ids" in names:
            raise Error(f'{where}: "input_ids" does not hold lists of integers. Save it as such.')
        raise Error(
            f'{where}: has no "input_ids" column (it has {quoted(names)}). Give the column of ids '
            "that name. If it holds text, not tokens, tokenize it with `tokenloom build`."
        )
    wanted = [ids, *(name for name in _BESIDE if name in arrays)]
    if twice := [name for name in wanted if names.count(name) > 1]:
        raise Error(f"{where}: two columns are named {quoted(twice)}. Rename one.")
    for name in _BESIDE:
        if name in names and name not in wanted and name != "labels":
            raise Error(f'{where}: "{name}" does not hold lists of numbers. Mend or remove it.')
    suspects = [name for name in names if name in arrays or name in ("label", "labels")]
    return wanted, [name for name in suspects if name not in wanted]


def import_tables(
    location: str,
    files: Sequence[InputFile],
    read: Callable[[InputFile], Iterator[TableRows]],
    extra_key: Sequence[object] = (),
) -> Storage:
    """Open the tables through the cache. Its settings count the padding that was removed."""
    padding: dict[str, int] = {}
    unread: dict[str, None] = {}

    def documents(file: InputFile) -> Iterator[TokenBlock]:
        done = removed = 0
        for rows in read(file):
            ids = next(iter(rows.columns.values()))
            yield (block := _RowDecoder(rows.columns, file.path, done + 1).documents())
            done, removed = done + len(ids.lengths), removed + len(ids.values) - len(block.ids)
            unread.update(dict.fromkeys(rows.unread))
        padding[file.path] = removed

    storage = import_files(
        location,
        files,
        documents,
        extra_key=[_VERSION, *extra_key],
        settings=lambda: {"padding_removed": sum(padding.values()), "unread": list(unread)},
    )
    if names := storage.manifest.settings["unread"]:
        warn(f"{location}: only the ids, masks and borders are read, and not {quoted(names)}.")
    return storage


class _RowDecoder:
    """Checks rows, removes their padding, and cuts those that are packed."""

    def __init__(self, columns: Mapping[str, Lists], path: str, first_row: int) -> None:
        self._columns, self._path, self._first_row = columns, path, first_row
        self._ids_name, (self._ids, self._lengths) = next(iter(columns.items()))
        self._edges = to_offsets(self._lengths)

    def documents(self) -> TokenBlock:
        for name, (values, lengths) in self._columns.items():
            if values.dtype.kind not in ("biuf" if "mask" in name else "iu") and len(values):
                raise Error(f'{self._path}: "{name}" holds {values.dtype}. Save it as integers.')
            if name != "seq_lengths":
                self._refuse_lengths(name, lengths, "has {:,} values")
        mask = self._values("attention_mask")
        real = None if mask is None or mask.all() else mask != 0
        columns = {}
        if (learned := self._learned(real)) is not None:
            columns["weights"] = learned
        if (types := self._values("token_type_ids")) is not None:
            columns["token_type_ids"] = types
        ids, edges, marks = self._ids, self._edges, self._border_marks()
        if real is not None:
            ids, edges = ids[real], to_offsets(real)[edges]
            columns = {name: values[real] for name, values in columns.items()}
            marks = {name: values[real] for name, values in marks.items()}
        records = self._first_row + np.arange(len(self._lengths))
        if marks:
            edges, records = _cut(edges, records, marks)
        return TokenBlock(ids, np.diff(edges), records.tolist(), columns)

    def _values(self, name: str) -> NDArray[Any] | None:
        return self._columns[name].values if name in self._columns else None

    def _learned(self, real: NDArray[np.bool_] | None) -> NDArray[np.bool_] | None:
        """Mark the tokens that all of the labels and masks give a loss, if there are any."""
        masks = []
        if (labels := self._values("labels")) is not None:
            masks.append(has_label := labels != IGNORE)
            wrong = has_label & (labels != self._ids)
            if (wrong := wrong if real is None else wrong & real).any():
                raise self._bad_label(labels, int(wrong.argmax()))
        for name in _MASKS:
            if (values := self._values(name)) is not None:
                masks.append(is_one := values == 1)
                if (wrong := ~is_one & (values != 0)).any():
                    at = int(wrong.argmax())
                    raise self._error(at, f'"{name}" has {values[at]}. A mask has only 0 and 1.')
        return np.logical_and.reduce(masks) if masks else None

    def _border_marks(self) -> dict[str, NDArray[Any]]:
        """Return the values for each token that tell a row's documents apart."""
        marks = {}
        if (mask := self._values("attention_mask")) is not None and mask.max(initial=0) > 1:
            marks["attention_mask"] = mask  # some trainers number the documents here
        if "seq_lengths" in self._columns:
            sizes, counts = self._columns["seq_lengths"]
            sizes = np.maximum(sizes.astype(np.int64), 0)
            sums = np.diff(to_offsets(sizes)[to_offsets(counts)])
            self._refuse_lengths("seq_lengths", sums, "adds up to {:,}")
            marks["seq_lengths"] = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
        elif (positions := self._values("position_ids")) is not None:
            marks["position_ids"] = positions
        return marks

    def _refuse_lengths(self, name: str, lengths: Indices, found: str) -> None:
        if len(rows := np.flatnonzero(lengths != self._lengths)):
            raise Error(
                f'{self._path}, row {self._first_row + rows[0]:,}: "{name}" '
                f'{found.format(lengths[rows[0]])}, but "{self._ids_name}" has '
                f"{self._lengths[rows[0]]:,}. Make them agree, or remove that column."
            )

    def _bad_label(self, labels: NDArray[Any], at: int) -> Error:
        is_shifted = at + 1 < len(labels) and labels[at] == self._ids[at + 1]
        remedy = "Shift the labels back" if is_shifted else "Mend the labels"
        return self._error(
            at,
            f'"labels" has {labels[at]} where "{self._ids_name}" has {self._ids[at]}. A label must '
            f"be its own token or {IGNORE}, as for a causal model of transformers. {remedy}, or "
            "remove that column to learn every token.",
        )

    def _error(self, at: int, message: str) -> Error:
        row = int(np.searchsorted(self._edges, at, "right")) - 1
        place = f"row {self._first_row + row:,}, position {at - self._edges[row]:,}"
        return Error(f"{self._path}, {place}: {message}")


def _cut(
    edges: Indices, records: Indices, marks: Mapping[str, NDArray[Any]]
) -> tuple[Indices, Indices]:
    """Add an edge where a document's number changes, or where the positions start again."""
    begins = np.zeros(edges[-1] + 1, bool)
    for name, values in marks.items():
        compare = np.less_equal if name == "position_ids" else np.not_equal
        begins[1:-1] |= compare(values[1:], values[:-1])
    begins[edges] = False
    rows = np.searchsorted(edges, inner := np.flatnonzero(begins), "right")
    return np.insert(edges, rows, inner), np.insert(records, rows, records[rows - 1])

"""`Dataset`: one split of a stored dataset."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokenloom.core.errors import UsageError, whole_number
from tokenloom.core.options import PathLike
from tokenloom.core.records import Origin
from tokenloom.core.spelling import option
from tokenloom.io.paths import location_of
from tokenloom.store.attributes import LENGTH, DocumentNumbers, arrow_type, as_arrow
from tokenloom.store.computed import check_names, computed_columns
from tokenloom.store.preferences import sequences_of
from tokenloom.store.storage import Storage
from tokenloom.store.views import choosing
from tokenloom.store.views.storage import ViewStorage, as_array, base_of

if TYPE_CHECKING:
    import pyarrow as pa

_READ_AT_ONCE = 1 << 22

Decode = Callable[[list[int]], str]
MakeDecoder = Callable[[str, int | None, int | None], Decode]
"""Makes a decoder from a tokenizer's JSON, BOS and EOS, since the store cannot load tokenizers."""


class Dataset:
    """A sequence of tokenized documents on disk. Get one from `tl.open`, `tl.build` or `tl.write`.

    It holds no tokens in memory, and can be shared by threads and sent to other processes.
    `where`, `sample`, `since` and slices give a view: a `Dataset` of some of these documents, in
    their order, that copies no tokens.

    >>> data = tl.write([[1, 2, 3], [4, 5]], "data")
    >>> len(data), data.num_tokens, data[1].tolist()
    (2, 5, [4, 5])
    """

    __module__ = "tokenloom"

    def __init__(self, storage: Storage, make_decoder: MakeDecoder) -> None:
        self._storage = storage
        self._make_decoder = make_decoder
        self._decoders: dict[bool, Decode] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Dataset, (self._storage, self._make_decoder)

    def __repr__(self) -> str:
        is_unsaved_view = "view" in self._storage.opened_with
        return (
            f"<Dataset {'view of ' * is_unsaved_view}{self._storage.location} "
            f"({self._storage.split}): "
            f"{len(self):,} documents, {self.num_tokens:,} tokens>"
        )

    def __len__(self) -> int:
        """Return the number of documents."""
        return self._storage.documents

    @property
    def num_tokens(self) -> int:
        """The number of tokens, including each document's BOS and EOS."""
        return self._storage.num_tokens

    @property
    def version(self) -> str | None:
        """A short hash of the manifest. `tl.open(path, version=...)` opens it after a rebuild.

        It is None for other tools' formats, for several datasets that were opened as one, and
        for a view that is not saved.
        """
        return self._storage.version

    @property
    def vocab_size(self) -> int | None:
        """One more than the tokenizer's largest id, or None if there is no tokenizer."""
        tokenizer = self._storage.manifest.tokenizer
        return tokenizer.vocab_size if tokenizer else None

    @property
    def feature_names(self) -> list[str]:
        """The name of each value in a batch's raw `features`, such as "grewe.comp"."""
        spaces = self._storage.manifest.settings.get("features") or {}
        return [f"{space}.{name}" for space, names in spaces.items() for name in names]

    @overload
    def __getitem__(self, index: int) -> NDArray[np.integer]: ...

    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...

    def __getitem__(self, index: int | slice) -> "NDArray[np.integer] | Dataset":
        """Return a document's token ids, as a new array of the stored dtype. A slice is a view."""
        if isinstance(index, slice):
            return self._view(choosing.sliced, index.start, index.stop, index.step)
        index = self._storage.checked_index(index)
        start, stop = self._storage.ends.offsets(index, index + 1).tolist()
        return self._storage.tokens.read(start, stop)

    def __iter__(self) -> Iterator[NDArray[np.integer]]:
        """Yield every document in order, reading a few MB at a time."""
        for _, edges in self._storage.runs():
            for ids in self._storage.documents_in(edges):
                yield ids.copy()

    def text(self, index: int) -> str:
        """Decode a document, without the BOS and EOS that the build added.

        A pair's sides are decoded apart, and each comes under a line with its name.
        """
        storage, decode = self._storage, text_decoder(self)
        return "\n".join(
            (f"{side}:\n" if side else "") + decode(storage.tokens.read(start, stop).tolist())
            for side, start, stop in sequences_of(storage, storage.checked_index(index))
        )

    def origin(self, index: int) -> Origin:
        """Return the file and record that a document came from."""
        return self._storage.origin(self._storage.checked_index(index))

    def attributes(self, *names: str) -> "pa.Table":
        """Return a table with a row for each document. By default it has all that are stored.

        "tokens", a document's length, always exists. "language", "language_score" and the filters'
        statistics are computed when they are first named. The table is held in memory, so take a
        slice or a sample of a huge dataset first.

        >>> tl.write([[1, 2, 3], [4, 5]], "data").attributes("tokens").to_pydict()
        {'tokens': [3, 2]}
        """
        import pyarrow as pa

        storage = self._storage
        columns = attribute_columns(storage, names or storage.attribute_names, range(len(self)))
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def dropped(self) -> "pa.Table":
        """Return a row for each document that `tl.curate` dropped from this split, in order.

        `document` is its index in the data that was curated, and `value` is what decided. `match`
        is the index of its kept twin, or the record of a benchmark's item, and `match_in` names the
        split, dataset or file that has it. The table is held in memory.

        >>> data = tl.write([[104], [105], [104]], "data", tokenizer="bytes")
        >>> dropped = tl.curate(data, "kept", dedup="exact", quiet=True).dropped()
        >>> dropped.select(["document", "reason", "match"]).to_pylist()
        [{'document': 2, 'reason': 'exact duplicate', 'match': 0}]
        """
        from tokenloom.store.views.drops import SavedDrops

        return SavedDrops(self._storage).table()

    def where(self, condition: "str | ArrayLike") -> "Dataset":
        """Return a view of the documents that meet a condition on their attributes.

        `condition` is an expression, which is parsed and never run as code, or one boolean for
        each document. A missing value meets no comparison but `== None`.

        >>> data = tl.write([[1, 2, 3], [4, 5], [6]], "data")
        >>> [ids.tolist() for ids in data.where("tokens < 3 and tokens % 2 == 0")]
        [[4, 5]]
        """
        return self._view(
            choosing.where if isinstance(condition, str) else choosing.masked, condition
        )

    def sample(
        self, *, tokens: int | None = None, documents: int | None = None, seed: int = 0
    ) -> "Dataset":
        """Return a view of random documents: so many, or the fewest that have so many tokens.

        With one seed, a smaller sample lies inside a larger one.

        >>> tl.write([[1, 2]] * 100, "data").sample(tokens=25).num_tokens
        26
        """
        if (tokens is None) == (documents is None):
            raise UsageError(f"Pass either {option('tokens')} or {option('documents')}.")
        noun, amount = ("tokens", tokens) if documents is None else ("documents", documents)
        amount = int(amount) if isinstance(amount, float) and amount.is_integer() else amount
        amount = whole_number(option(noun), amount, minimum=1)
        return self._view(choosing.sample, amount, noun, whole_number(option("seed"), seed))

    def since(self, version: str) -> "Dataset":
        """Return a view of the documents that an earlier version did not have, by their tokens.

        >>> earlier = tl.write([[1, 2]], "data").version
        >>> [ids.tolist() for ids in tl.write([[3], [1, 2]], "data").since(earlier)]
        [[3]]
        """
        return self._view(choosing.since, version)

    def save(self, out: PathLike) -> "Dataset":
        """Save a view as a few small files, and return it as `tl.open(out)` does.

        It finds the dataset by a relative path, and keeps this version of it through any rebuild.

        >>> len(tl.write([[1], [2], [3]], "data")[1:].save("rest"))
        2
        """
        from tokenloom.store.views.saving import save_view

        view = self._storage
        if not isinstance(view, ViewStorage):
            view = choosing.sliced(view, None, None, None)
        return with_storage(self, save_view(view, location_of(out, option("out"))))

    def _view(self, choose: Callable[..., Storage], *arguments: object) -> "Dataset":
        return with_storage(self, choose(self._storage, *arguments))


def with_storage(dataset: Dataset, storage: Storage) -> Dataset:
    """Make a dataset that decodes as `dataset` does."""
    return Dataset(storage, dataset._make_decoder)


def attribute_columns(
    storage: Storage, names: Sequence[str], documents: range
) -> dict[str, "pa.ChunkedArray"]:
    """Read attributes of consecutive documents. Those that are not stored are computed together."""
    computed = check_names(storage, names)
    columns = {}
    if computed:
        own: DocumentNumbers = documents
        if isinstance(storage, ViewStorage):
            own = storage.selection.in_base(as_array(documents))
        columns = computed_columns(base_of(storage), computed, own)
    return {
        n: columns[n] if n in columns else attribute_column(storage, n, documents) for n in names
    }


def attribute_column(storage: Storage, name: str, documents: range) -> "pa.ChunkedArray":
    """Read a stored attribute of consecutive documents, or "tokens"."""
    import pyarrow as pa

    kind = arrow_type("int64" if name == LENGTH else storage.attribute_infos[name].type)
    chunks = []
    for low in documents[::_READ_AT_ONCE]:
        own = range(low, min(low + _READ_AT_ONCE, documents.stop))
        if name == LENGTH:
            chunks.append(as_arrow(np.diff(storage.ends.offsets(own.start, own.stop))))
        else:
            chunks += storage.attribute(name, own).chunks
    return pa.chunked_array(chunks, kind)


def storage_of(dataset: Dataset) -> Storage:
    """Return a dataset's storage. This is a function so that it stays out of the public API."""
    return dataset._storage


def text_decoder(dataset: Dataset) -> Decode:
    """Return what decodes a whole document. A conversation's ends come from its template."""
    kind = dataset._storage.manifest.kind
    return decoder_of(dataset, keep_ends=kind in ("conversations", "preferences"))


def decoder_of(dataset: Dataset, *, keep_ends: bool = False) -> Decode:
    if keep_ends not in dataset._decoders:
        info, definition = dataset._storage.manifest.tokenizer, dataset._storage.definition()
        if info is None or definition is None:
            raise UsageError(
                f"{dataset._storage.location} has no tokenizer, so it has no text. "
                f"Pass {option('tokenizer')} when you open it."
            )
        bos, eos = (None, None) if keep_ends else (info.bos_id, info.eos_id)
        dataset._decoders[keep_ends] = dataset._make_decoder(definition, bos, eos)
    return dataset._decoders[keep_ends]

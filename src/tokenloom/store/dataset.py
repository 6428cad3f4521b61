"""`Dataset`: one split of a stored dataset."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.errors import UsageError
from tokenloom.core.records import Origin
from tokenloom.core.spelling import option
from tokenloom.store.storage import Storage

Decode = Callable[[list[int]], str]
MakeDecoder = Callable[[str, int | None, int | None], Decode]
"""Makes a decoder from a tokenizer's JSON, BOS and EOS, since the store cannot load tokenizers."""


class Dataset:
    """A sequence of tokenized documents on disk. Get one from `tl.open`, `tl.build` or `tl.write`.

    It holds no tokens in memory, and can be shared by threads and sent to other processes.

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
        return (
            f"<Dataset {self._storage.location} ({self._storage.split}): "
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

        It is None for other tools' formats, and for several datasets that were opened as one.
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

    def __getitem__(self, index: int) -> NDArray[np.integer]:
        """Return a document's token ids, as a new array of the stored dtype."""
        index = self._storage.checked_index(index)
        start, stop = self._storage.ends.offsets(index, index + 1).tolist()
        return self._storage.tokens.read(start, stop)

    def __iter__(self) -> Iterator[NDArray[np.integer]]:
        """Yield every document in order, reading a few MB at a time."""
        for _, edges in self._storage.runs():
            tokens = self._storage.tokens.read(edges[0], edges[-1])
            for start, stop in pairwise((edges - edges[0]).tolist()):
                yield tokens[start:stop].copy()

    def text(self, index: int) -> str:
        """Decode a document, without the BOS and EOS that the build added."""
        keep_ends = self._storage.manifest.kind == "conversations"
        return decoder_of(self, keep_ends=keep_ends)(self[index].tolist())

    def origin(self, index: int) -> Origin:
        """Return the file and record that a document came from."""
        return self._storage.origin(self._storage.checked_index(index))


def storage_of(dataset: Dataset) -> Storage:
    """Return a dataset's storage. This is a function so that it stays out of the public API."""
    return dataset._storage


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

"""`Dataset`: one split of a stored dataset."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.documents import Origin
from tokenloom.core.errors import UsageError
from tokenloom.store.stored import Stored

Decode = Callable[[list[int]], str]
MakeDecoder = Callable[[str, int | None, int | None], Decode]
"""From a tokenizer's JSON and the BOS and EOS that were added. The store knows no tokenizers."""


class Dataset:
    """A sequence of tokenized documents on disk. Get one from `tl.open`, `tl.build` or `tl.write`.

    It holds no tokens in memory, and can be shared by threads and sent to other processes.
    """

    __module__ = "tokenloom"

    def __init__(self, stored: Stored, make_decoder: MakeDecoder) -> None:
        self._stored = stored
        self._make_decoder = make_decoder
        self._decoders: dict[bool, Decode] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._stored, self._make_decoder)

    def __repr__(self) -> str:
        return (
            f"<Dataset {self._stored.location} ({self._stored.split}): "
            f"{len(self):,} documents, {self.num_tokens:,} tokens>"
        )

    def __len__(self) -> int:
        """The number of documents."""
        return self._stored.documents

    @property
    def num_tokens(self) -> int:
        """The number of tokens, with each document's BOS and EOS."""
        return self._stored.num_tokens

    @property
    def vocab_size(self) -> int | None:
        """One more than the tokenizer's largest id, or None if there is no tokenizer."""
        tokenizer = self._stored.manifest.tokenizer
        return tokenizer.vocab_size if tokenizer else None

    @property
    def feature_names(self) -> list[str]:
        """What each value of a batch's raw `features` is, as in "grewe.comp"."""
        spaces = self._stored.manifest.settings.get("features") or {}
        return [f"{space}.{name}" for space, names in spaces.items() for name in names]

    def __getitem__(self, index: int) -> NDArray[np.integer]:
        """A document's token ids, in a new array of the stored width."""
        index = self._stored.checked(index)
        start, stop = self._stored.ends.borders(index, index + 1).tolist()
        return self._stored.tokens.read(start, stop)

    def __iter__(self) -> Iterator[NDArray[np.integer]]:
        """Every document in order, read a few MB at a time."""
        for _, edges in self._stored.runs():
            tokens = self._stored.tokens.read(edges[0], edges[-1])
            for start, stop in pairwise((edges - edges[0]).tolist()):
                yield tokens[start:stop].copy()

    def text(self, index: int) -> str:
        """A document decoded, without the BOS and EOS that the build added."""
        keep_ends = self._stored.manifest.kind == "conversations"
        return decoder(self, keep_ends=keep_ends)(self[index].tolist())

    def origin(self, index: int) -> Origin:
        """The file and record that a document came from."""
        return self._stored.origin(self._stored.checked(index))


def inside(dataset: Dataset) -> Stored:
    """For tokenloom's other packages. It is no attribute, to keep `Dataset`'s surface small."""
    return dataset._stored


def decoder(dataset: Dataset, *, keep_ends: bool = False) -> Decode:
    if keep_ends not in dataset._decoders:
        info, definition = dataset._stored.manifest.tokenizer, dataset._stored.definition()
        if info is None or definition is None:
            raise UsageError(
                f"{dataset._stored.location} has no tokenizer, so it has no text. "
                "Pass tokenizer= when you open it."
            )
        bos, eos = (None, None) if keep_ends else (info.bos_id, info.eos_id)
        dataset._decoders[keep_ends] = dataset._make_decoder(definition, bos, eos)
    return dataset._decoders[keep_ends]

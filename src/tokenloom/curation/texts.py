"""`TextReader`: documents as text again, by a table of each token's bytes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import UsageError
from tokenloom.core.records import Texts
from tokenloom.core.spelling import option
from tokenloom.curation.spellings import UNKNOWN, Spellings
from tokenloom.curation.turns import spell_control, without_template
from tokenloom.store.preferences import preference_form
from tokenloom.store.storage import Storage

__all__ = [
    "UNKNOWN",
    "Reading",
    "TextReader",
    "decoding_of",
    "describe_losses",
    "is_chat",
    "reading_of",
]

_RECIPE = 1
"""Raise it when any document decodes differently, so that saved results are not used."""
_PADDING = 64
"""`core.intrinsics.PADDING`, whose module loads numba."""


Reading = Literal["whole", "turns", "chosen"]
"""How a conversation is read: with all that its template added, or without role headers and system
turns, or like that and without the rejected side of a pair."""


def is_chat(storage: Storage) -> bool:
    """Tell whether a template made the documents, so that the `Reading` matters."""
    return storage.manifest.kind in ("conversations", "preferences")


def reading_of(storage: Storage, wanted: Reading) -> Reading:
    """Return the plainest reading that gives this data the same texts."""
    if not is_chat(storage):
        return "whole"
    return "turns" if wanted == "chosen" and preference_form(storage) != "pairs" else wanted


def decoding_of(storage: Storage) -> list[object]:
    """Return all that decides the texts, besides the tokens. Raise if there are no texts."""
    if (info := storage.manifest.tokenizer) is None:
        raise UsageError(
            f"{storage.location} has no tokenizer, so it has no text. "
            f"Pass {option('tokenizer')} when you open it."
        )
    return [_RECIPE, storage.manifest.kind, info.checksum, info.bos_id, storage.eos_id]


def describe_losses(storage: Storage) -> str | None:
    """Say what curation cannot see in this data, if its tokenizer has lost anything."""
    if not ((losses := TextReader(storage).losses) and (info := storage.manifest.tokenizer)):
        return None
    return (
        f"Text is read back from the tokens, and {info.name} has lost: {'; '.join(losses)}. So "
        "pages that differ only in that can be copies, words with an unknown token match nothing, "
        "and rules on lines or characters may judge otherwise than on the original. To curate "
        f"that, build with {option('tokenizer', 'bytes')}, curate, export, and build again."
    )


class TextReader:
    """Decodes documents as `Dataset.text` does. It pickles, and costs nothing until it is used.

    A control token becomes a line break, and an unknown token becomes `UNKNOWN`.
    """

    def __init__(self, storage: Storage, reading: Reading = "turns") -> None:
        decoding_of(storage)
        self.storage, self.reading = storage, reading_of(storage, reading)
        self.whole = self.reading == "whole"

    def __reduce__(self) -> tuple[object, ...]:
        return TextReader, (self.storage, self.reading)

    @cached_property
    def losses(self) -> list[str]:
        """What the tokenizer has lost of the texts, such as "case"."""
        return _spellings_of(self._tokenizer).losses()

    @property
    def is_lossy(self) -> bool:
        return bool(self.losses)

    def read(self, first: int, stop: int) -> Iterator[tuple[int, Texts]]:
        """Yield runs of a few MB, as (first document, texts)."""
        for low, edges in self.storage.runs(first, stop):
            if self.reading == "chosen":
                yield low, self.take(low + np.arange(len(edges) - 1))
            else:
                ids = self.storage.tokens.read(edges[0], edges[-1])
                yield low, self._decode(ids, edges - edges[0])

    def take(self, documents: Indices) -> Texts:
        """Decode the documents with these ascending indices, all at once."""
        if not len(documents := np.asarray(documents, np.int64)):
            return Texts.from_utf8([])
        starts, lengths = self.storage.ends.extents(documents)
        if self.reading == "chosen":
            column = self.storage.columns["chosen_length"]
            lengths = column.read_runs(documents, np.ones_like(documents)).clip(0, lengths)
        return self._decode(self.storage.tokens.read_runs(starts, lengths), to_offsets(lengths))

    def as_stored(self, texts: Texts) -> Texts:
        """Return other texts as they would read if they were documents of this dataset."""
        if not self.is_lossy:
            return texts
        encodings = self._engine.encode_batch(texts.strings(), add_special_tokens=False)
        ids = [np.array(encoding.ids, np.uint32) for encoding in encodings]
        edges = to_offsets(list(map(len, ids)))
        return self._decode(np.concatenate([np.empty(0, np.uint32), *ids]), edges)

    @cached_property
    def _engine(self) -> Any:
        import tokenizers

        engine = tokenizers.Tokenizer.from_str(self.storage.definition() or "")
        engine.encode_special_tokens = True
        return engine

    @cached_property
    def _table(self) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
        return _table_of(self._tokenizer, self.whole)

    @property
    def _tokenizer(self) -> "_TokenizerFile":
        info = self.storage.manifest.tokenizer
        assert info
        return _TokenizerFile(info.checksum, self.storage.definition)

    def _decode(self, ids: NDArray[Any], edges: Indices) -> Texts:
        from tokenloom.curation.texts_kernel import is_utf8, spell_out

        info = self.storage.manifest.tokenizer
        first = info.bos_id if info and self.whole else None  # it may begin a role's header
        bos, eos = (-1 if id_ is None else id_ for id_ in (first, self.storage.eos_id))
        ids, edges = ids.astype(np.uint32), np.array(edges, np.int64)
        offsets, out = np.zeros_like(edges), np.empty(8 * len(ids) + _PADDING, np.uint8)
        while not spell_out(ids, edges, bos, eos, *self._table, out, offsets):
            out = np.empty(2 * len(out), np.uint8)
        texts = Texts(out[: offsets[-1]].tobytes(), offsets)
        if not self.whole:
            texts = Texts.from_utf8(list(map(without_template, texts.utf8())))
            out = np.frombuffer(bytearray(texts.data + bytes(_PADDING)), np.uint8)
        # Ids from other tools may cut a character in two, also at a document's edge.
        return texts if is_utf8(out, texts.offsets) else _mended(texts)


@dataclass(frozen=True)
class _TokenizerFile:
    """A key for the caches below, so that a process reads and parses the file once."""

    checksum: str
    read: Callable[[], str | None] = field(compare=False)


@lru_cache(2)
def _spellings_of(tokenizer: _TokenizerFile) -> Spellings:
    return Spellings.of(tokenizer.read() or "")


@lru_cache(2)
def _table_of(
    tokenizer: _TokenizerFile, whole: bool
) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    inside, first = _spellings_of(tokenizer).by_id((lambda _: b"\n") if whole else spell_control)
    spellings = inside + first
    data = bytearray(b"".join(spellings) + bytes(_PADDING))
    starts = to_offsets(np.fromiter(map(len, spellings), np.int64, len(spellings)))
    return starts.astype(np.uint32), np.frombuffer(data, np.uint8)


def _mended(texts: Texts) -> Texts:
    return Texts.from_strings(text.decode(errors="replace") for text in texts.utf8())

"""Bans: from a step on, some documents' tokens are padding, and no other token moves."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, Mask, distinct
from tokenloom.core.errors import UsageError, quoted
from tokenloom.core.hashing import checksum, digest
from tokenloom.loading.corpus import Corpus
from tokenloom.loading.erasing import Eraser
from tokenloom.loading.mix import require_sources
from tokenloom.loading.order.schedule import by_step
from tokenloom.loading.packing.base import Spans
from tokenloom.store.dataset import Dataset, storage_of
from tokenloom.store.items import find_parts
from tokenloom.store.storage import Storage
from tokenloom.store.views.selection import BLOCK
from tokenloom.store.views.storage import ViewStorage

MAX_LISTED = 1_000_000
"""The most documents in all lists together. A view may have any number."""
Bits = tuple[Indices, Indices]
"""Documents as a view holds them: ascending blocks of its base, and a word of bits for each."""


@dataclass(frozen=True)
class Ban:
    """Some documents of one source: a sorted list of their indices, or a view."""

    step: int
    name: str
    source: Storage
    documents: Indices | ViewStorage

    @property
    def is_list(self) -> bool:
        return not isinstance(self.documents, ViewStorage)

    @property
    def count(self) -> int:
        own = self.documents
        return own.documents if isinstance(own, ViewStorage) else len(own)

    @cached_property
    def fingerprint(self) -> str:
        own = self.documents
        return digest(own.fingerprint if isinstance(own, ViewStorage) else checksum(own.data))

    def holds(self, documents: Indices) -> Mask:
        if not isinstance(self.documents, ViewStorage):
            return _found_in(self.documents, documents)[1]
        (blocks, words), (block, bit) = self.bits, np.divmod(self._in_base(documents), BLOCK)
        places, is_there = _found_in(blocks, block)
        return np.asarray(is_there & (words[places] >> bit & 1).astype(bool))

    @cached_property
    def bits(self) -> Bits:
        if isinstance(self.documents, ViewStorage):
            return _bits_of(self.documents)
        blocks, bits = np.divmod(self._in_base(self.documents), BLOCK)
        return _united([(blocks, np.left_shift(1, bits))])

    def _in_base(self, documents: Indices) -> Indices:
        source = self.source
        return source.selection.in_base(documents) if isinstance(source, ViewStorage) else documents


def _bits_of(view: ViewStorage) -> Bits:
    blocks, words = (view.selection.arrays[role] for role in ("blocks", "words"))
    return blocks.read(0, len(blocks)), words.read(0, len(words))


def _united(parts: Iterable[Bits]) -> Bits:
    blocks, words = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(blocks, kind="stable")
    firsts = np.flatnonzero(np.diff(blocks[order], prepend=-1))
    return blocks[order[firsts]], np.bitwise_or.reduceat(words[order], firsts)


def _found_in(ascending: Indices, wanted: Indices) -> tuple[Indices, Mask]:
    places = np.minimum(np.searchsorted(ascending, wanted), len(ascending) - 1)
    return places, ascending[places] == wanted


def copied(given: Any) -> Any:
    """Copy the option `ban`, which is read again on a resume, and may hold iterators."""
    if isinstance(given, Mapping):
        return {key: copied(value) for key, value in given.items()}
    if isinstance(given, Dataset):
        return given
    if np.iterable(given) and not isinstance(given, Sized):
        given = list(islice(given, MAX_LISTED + 1))
    numbers = None if _is_too_long(given) else _whole_numbers(given)
    return given if numbers is None else numbers.copy()


class Bans:
    def __init__(self, given: object, corpus: Corpus) -> None:
        if not isinstance(given, Mapping | None):
            raise UsageError(
                'ban goes by step, as in {20_000: {"web": [17, 4242]}}, and is no '
                f"{type(given).__name__}."
            )
        self._corpus, self.all = corpus, list[Ban]()
        for step, sources in by_step("ban", given or {}).items():
            for name, chosen in sorted(self._by_name(sources).items()):
                if storage := corpus.present.get(name):  # an absent source is not read
                    ban = Ban(step, name, storage, _documents(chosen, name, storage))
                    self.all += [ban] if ban.count else []
        listed = sum(ban.count for ban in self.all if ban.is_list)
        if listed > MAX_LISTED:
            raise _too_many(listed)
        self._steps, self._look_ups = [ban.step for ban in self.all], 0
        self._edges: tuple[int, Indices | None] = 0, None
        """How many of the lists `_listed_edges` last read, and its result."""

    def next_step(self, step: int) -> int | None:
        return next(iter(self._steps[bisect_right(self._steps, step) :]), None)

    def first_step(self, name: str, document: int) -> int | None:
        """Return the step from which a document is banned."""
        own = (ban for ban in self.all if ban.name == name)
        return next((ban.step for ban in own if ban.holds(np.array([document]))[0]), None)

    def count(self, name: str, stop: int | None) -> int:
        """Count a source's documents that are banned before `stop`, each of them once."""
        own = [ban for ban in self.all if ban.name == name and (stop is None or ban.step < stop)]
        if not own:
            return 0
        blocks, words = _united(ban.bits for ban in own)
        if isinstance(source := own[0].source, ViewStorage):
            source_blocks, source_words = _bits_of(source)
            places, is_there = _found_in(source_blocks, blocks)
            words = (words & source_words[places])[is_there]
        return int(np.bitwise_count(words.view(np.uint64)).sum())

    def cover(self, step: int, positions: Indices) -> Mask:
        """Tell which positions of the corpus are banned at a step."""
        found, corpus = np.zeros(len(positions), bool), self._corpus
        bans = self.all[: bisect_right(self._steps, step)]
        if (edges := self._listed_edges(bans, len(positions))) is not None:
            found = find_parts(edges, positions) & 1 == 0
            bans = [ban for ban in bans if not ban.is_list]
        if not bans or not len(positions):
            return found
        order = np.argsort(positions)  # sorted searches make better use of the CPU cache
        documents = corpus.ends.find(positions[order])
        for ban in bans:
            source = corpus.names.index(ban.name)
            bases = corpus.document_bases[source : source + 2]
            low, high = np.searchsorted(documents, bases)
            if high > low:
                found[order[low:high]] |= ban.holds(documents[low:high] - bases[0])
        return found

    def _listed_edges(self, bans: list[Ban], look_ups: int) -> Indices | None:
        """Return the start and the stop of each listed document, in ascending order.

        One search among them is quicker than finding a position's document, and that in each list.
        They are read only once as many positions have been looked up, so a first batch stays quick.
        """
        lists, corpus = [ban for ban in bans if ban.is_list], self._corpus
        known, edges = self._edges
        if known == len(lists):
            return edges
        self._look_ups += look_ups
        if not lists or self._look_ups < sum(ban.count for ban in lists):
            return None
        bases = dict(zip(corpus.names, corpus.document_bases, strict=False))
        documents = distinct(np.concatenate([ban.documents + bases[ban.name] for ban in lists]))
        starts, lengths = corpus.ends.extents(documents)
        edges = np.column_stack([starts, starts + lengths]).ravel()
        self._edges, self._look_ups = (len(lists), edges), 0
        return edges

    def eraser(self, step: int, spans: Spans, shift: int, pad_id: int) -> Eraser | None:
        """Return what takes the banned documents out of a window's batches, if it has any."""
        if not self._steps or step < self._steps[0]:
            return None
        # A span's last target may be the first token of the next document, which is often the next
        # span's first too.
        stops, count = spans.start + spans.length, len(spans.row)
        apart = np.flatnonzero((stops != np.roll(spans.start, -1)) & bool(shift))
        is_banned, beyond = np.split(
            self.cover(step, np.append(spans.start, stops[apart])), [count]
        )
        leads_in = np.roll(is_banned, -1) & bool(shift)
        leads_in[apart] = beyond
        if not (is_banned | leads_in).any():
            return None
        return Eraser(spans, is_banned, leads_in & ~is_banned, pad_id)

    def _by_name(self, sources: object) -> Mapping[str, Any]:
        names = self._corpus.names
        if not isinstance(sources, Mapping):
            if len(names) > 1:
                raise UsageError(
                    f'In a mix, a ban names its source, as in {{20_000: {{"{names[0]}": [17]}}}}.'
                )
            return {names[0]: sources}
        require_sources("ban", sources, names)
        return sources


def _documents(chosen: Any, name: str, source: Storage) -> Indices | ViewStorage:
    if isinstance(chosen, Dataset):
        view = storage_of(chosen)
        base = source.base if isinstance(source, ViewStorage) else source
        if not (isinstance(view, ViewStorage) and view.base.fingerprint == base.fingerprint):
            raise UsageError(
                f"The ban on {quoted([name])} is not a view of its data, {base.location}. Select "
                'it from the same version and split, as in data.where("score < 1").'
            )
        return view
    if _is_too_long(chosen):
        raise _too_many(len(chosen))
    if (numbers := _whole_numbers(chosen)) is None:
        raise UsageError(
            f"The ban on {quoted([name])} must be a list of documents' indices, as in [17, 4242], "
            "or a view. For an array of booleans, pass data.where(array)."
        )
    if len(wrong := numbers[(numbers < 0) | (numbers >= source.documents)]):
        raise UsageError(
            f"The ban on {quoted([name])} has document {wrong[0]:,}, but that source has "
            f"{source.documents:,}, counted from 0. Take the indices from loader.trace."
        )
    return distinct(numbers.astype("<i8"))


def _is_too_long(chosen: Any) -> bool:
    return isinstance(chosen, Sized) and np.iterable(chosen) and len(chosen) > MAX_LISTED


def _whole_numbers(chosen: Any) -> NDArray[Any] | None:
    """Return a flat collection of integers as an array, and None for anything else."""
    if not np.iterable(chosen) or isinstance(chosen, str | bytes | Mapping):
        return None
    try:
        numbers = np.asarray(chosen if hasattr(chosen, "__array__") else list(chosen))
    except ValueError:  # nested lists of different lengths
        return None
    return (
        numbers if numbers.ndim == 1 and (numbers.dtype.kind in "iu" or not len(numbers)) else None
    )


def _too_many(count: int) -> UsageError:
    return UsageError(
        f"ban lists {count:,} documents, and the limit is {MAX_LISTED:,}. Ban a view instead, as "
        "data.where(array) gives."
    )

"""An estimate of the near duplicates, with NumPy alone, so that `check` compiles nothing.

Comparing a sample with itself would miss nearly every pair, since it rarely has both documents.
Here the sample's twins are sought in all of the data. Each document has a few marks: the ids at the
places where a hash of two neighbours is highest, which its near copies mostly share. A sampled
document is then compared, by its words, with the first document that has each of its marks.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, expand_runs, to_offsets
from tokenloom.core.hashing import GOLDEN, draw, key_of
from tokenloom.curation.dedup.kernel_constants import SHINGLE
from tokenloom.curation.spellings import UNKNOWN, Spellings
from tokenloom.curation.texts import is_chat
from tokenloom.curation.turns import spell_control, without_template
from tokenloom.curation.words import split_words
from tokenloom.reporting.findings import Findings, describe_document
from tokenloom.store.storage import Storage

SAMPLE = 500
THRESHOLD = 0.8
_LONGEST = 1 << 16
"""Documents of more tokens are not compared."""
_MOST_TOKENS = 1 << 20
"""Once it has compared the words of this many, it leaves out the rest of the sample."""
_MARKS, _PLACES = 4, 32
"""A document's marks are chosen from about this many places."""
_MARK_TOKENS, _MARK_BYTES = 8, 32
"""A mark has about five words, with a usual vocabulary and with one of bytes or characters."""
_SMALL_VOCABULARY = 2000
_ODD = draw(key_of("marks"), np.arange(2)).astype(np.uint16) | np.uint16(1)
_LOW = 0xFFFFFFFF


class NearDuplicateEstimate:
    """Give it every run of the splits, and then let it report. Equal ids are not counted."""

    def __init__(self, splits: Sequence[Storage]) -> None:
        self._splits, self._firsts = splits, to_offsets([storage.documents for storage in splits])
        total, own = int(self._firsts[-1]), splits[0]
        has_texts = own.manifest.tokenizer and own.manifest.kind != "rows"
        size = min(total, SAMPLE) if has_texts and own.has_boundaries and not own.from_rows else 0
        words = draw(key_of("sample"), np.arange(size))
        numbers = words % np.uint64(total) if total > SAMPLE else np.argsort(words)
        self._sample: list[int] = numbers.tolist()
        """In a random order, since the last ones may be left out."""
        self._tokens_left = _MOST_TOKENS

    @cached_property
    def _wanted(self) -> tuple[NDArray[np.uint64], Indices, Indices]:
        """The sample's distinct marks, each document's among them, and each mark's first owner."""
        marks: dict[int, NDArray[np.uint64]] = {}
        for storage, numbers, edges, starts in self._runs_of(self._sample):
            is_taught = _is_taught(storage, starts, np.diff(edges))
            ids = storage.tokens.read_runs(starts, np.diff(edges))
            marks.update(zip(numbers, _marks(storage, edges, ids, is_taught), strict=True))
        rows = np.stack([marks[number] for number in self._sample])
        distinct, places = np.unique(rows, return_inverse=True)
        return distinct, places.reshape(-1, _MARKS), np.full(len(distinct), self._firsts[-1])

    def add(self, split: int, first: int, edges: Indices, ids: NDArray[Any] | None) -> None:
        if not self._sample or ids is None:
            return
        distinct, _, owners = self._wanted
        is_taught = _is_taught(self._splits[split], edges[:1], edges[-1:] - edges[0])
        marks = _marks(self._splits[split], edges - edges[0], ids, is_taught).ravel()
        places = np.searchsorted(distinct, marks)
        hits = np.flatnonzero((distinct.take(places, mode="clip") == marks) & (marks != 0))
        np.minimum.at(owners, places[hits], self._firsts[split] + first + hits // _MARKS)

    def report(self, findings: Findings) -> None:
        outcomes = list(self._compare()) if self._sample else []
        examples = [example for example in outcomes if example]
        total, share = int(self._firsts[-1]), len(examples) / max(len(outcomes), 1)
        if examples and len(outcomes) < total:
            error = 2 * math.sqrt(share * (1 - share) / len(outcomes))
            note = f"estimated from {len(outcomes)} documents: {share:.1%} ± {error:.1%}"
            examples.insert(0, {"sampled": len(outcomes), "share": share, "text": note})
        findings.add("near duplicates", round(share * total), examples)

    def _compare(self) -> Iterator[dict[str, Any] | None]:
        """Yield an example, or None, for each sampled document that there is time for."""
        _, places, owners = self._wanted
        candidates = [
            sorted({other for other in row if other < number})
            for number, row in zip(self._sample, owners[places].tolist(), strict=True)
        ]
        needed = (
            n for d, own in zip(self._sample, candidates, strict=True) if own for n in (d, *own)
        )
        ids: dict[int, NDArray[Any]] = {}
        for storage, numbers, edges, starts in self._runs_of(needed):
            parts = np.split(storage.tokens.read_runs(starts, np.diff(edges)), edges[1:-1])
            ids.update(zip(numbers, parts, strict=True))
        for number, own in zip(self._sample, candidates, strict=True):
            if self._tokens_left > 0:
                yield self._example(number, own, ids)

    def _example(
        self, number: int, candidates: list[int], ids: dict[int, NDArray[Any]]
    ) -> dict[str, Any] | None:
        if any(np.array_equal(ids[number], ids[other]) for other in candidates):
            return None
        for twin in (other for other in candidates if _may_be_close(ids[number], ids[other])):
            own, theirs = self._shingles(ids[number]), self._shingles(ids[twin])
            shared = sum(UNKNOWN not in shingle for shingle in own & theirs)
            if (value := shared / max(len(own) + len(theirs) - shared, 1)) >= THRESHOLD:
                found = describe_document(*self._locate(twin))
                note = f"has a similarity of {value:.2f} to {found['text']}"
                return describe_document(*self._locate(number), note) | {"resembles": found}
        return None

    def _shingles(self, ids: NDArray[Any]) -> set[str]:
        self._tokens_left -= len(ids)
        data = b"".join(self._spellings.take(ids, mode="clip"))
        data = without_template(data) if is_chat(self._splits[0]) else data
        words = split_words(data.decode(errors="replace"))
        return set(map(" ".join, zip(*(words[at:] for at in range(SHINGLE)), strict=False)))

    @cached_property
    def _spellings(self) -> NDArray[np.object_]:
        own = self._splits[0]
        control = spell_control if is_chat(own) else lambda _: b"\n"
        return np.array(Spellings.of(own.definition() or "").by_id(control)[0], object)

    def _locate(self, number: int) -> tuple[Storage, int]:
        split = int(np.searchsorted(self._firsts, number, "right")) - 1
        return self._splits[split], number - int(self._firsts[split])

    def _runs_of(
        self, numbers: Iterable[int]
    ) -> Iterator[tuple[Storage, list[int], Indices, Indices]]:
        """Yield each split's share of the numbers, their edges end to end, and their starts."""
        ordered = np.array(sorted(set(numbers)), np.int64)
        shares = np.split(ordered, np.searchsorted(ordered, self._firsts[1:-1]))
        for storage, first, share in zip(self._splits, self._firsts, shares, strict=False):
            if len(documents := share - first):
                starts, lengths = storage.ends.extents(documents)
                yield storage, share.tolist(), to_offsets(lengths * (lengths <= _LONGEST)), starts


def _is_taught(storage: Storage, starts: Indices, lengths: Indices) -> NDArray[np.bool_] | None:
    """Find the replies of conversations. Otherwise a system prompt would get most marks."""
    if not (is_chat(storage) and "weights" in storage.columns):
        return None
    is_taught: NDArray[np.bool_] = storage.columns["weights"].read_runs(starts, lengths) != 0
    return is_taught


def _hash_neighbours(ids: NDArray[Any]) -> NDArray[np.uint16]:
    narrow = ids.astype(np.uint16, copy=False)
    hashes: NDArray[np.uint16] = narrow * _ODD[0]
    hashes[:-1] ^= narrow[1:]
    hashes *= _ODD[1]
    return hashes


def _may_be_close(one: NDArray[Any], other: NDArray[Any]) -> bool:
    """Tell, far sooner than the words would, whether half of the neighbours are shared."""
    ours, theirs = _hash_neighbours(one), _hash_neighbours(other)
    shared = np.isin(ours, theirs, kind="table").sum() + np.isin(theirs, ours, kind="table").sum()
    return bool(2 * shared > len(one) + len(other))


def _marks(
    storage: Storage, edges: Indices, ids: NDArray[Any], among: NDArray[np.bool_] | None
) -> NDArray[np.uint64]:
    """Return a row of marks for each document. One that it lacks is 0."""
    info, lengths, hashes = storage.manifest.tokenizer, np.diff(edges), _hash_neighbours(ids)
    vocabulary = info.vocab_size if info else 0
    hashes[edges[1:][lengths > 0] - 1] = 0
    if among is not None:
        hashes *= among
        lengths = np.diff(np.searchsorted(np.flatnonzero(among), edges))
    lowest = 0xFFFF * (1 - _PLACES / np.clip(lengths, _PLACES, max(vocabulary, _PLACES)))
    places = np.flatnonzero(hashes > lowest.astype(np.uint16).repeat(np.diff(edges)))
    documents, _ = expand_runs(np.diff(np.searchsorted(places, edges)))
    best, found = np.zeros(len(lengths) * _MARKS, np.int64), hashes[places].astype(np.int64)
    np.maximum.at(best, documents * _MARKS + found % _MARKS, found << 32 | _LOW - places)
    marks, has = np.zeros(len(best), np.uint64), np.flatnonzero(best)
    places, lasts, mark = _LOW - (best[has] & _LOW), edges[has // _MARKS + 1] - 1, marks[has]
    for step in range(_MARK_BYTES if vocabulary < _SMALL_VOCABULARY else _MARK_TOKENS):
        mark = mark * GOLDEN + ids[np.minimum(places + step, lasts)].astype(np.uint64)
    marks[has] = mark
    return marks.reshape(-1, _MARKS)

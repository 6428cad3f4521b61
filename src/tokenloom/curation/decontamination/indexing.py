"""Make the index from the benchmarks' items, without the n-grams that prove nothing.

It takes about 10 bytes of memory for each n-gram.
"""

import os
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from string import ascii_lowercase
from typing import IO, Any

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from tokenloom.core.arrays import Indices, distinct, expand_runs, group_indices, to_offsets
from tokenloom.core.hashing import checksum_of
from tokenloom.core.records import Texts
from tokenloom.curation.decontamination.findings import BenchmarkHits, BenchmarkItem
from tokenloom.curation.decontamination.index import FILE, IndexRecord, write_arrays
from tokenloom.curation.decontamination.items import FieldText, SourceItem
from tokenloom.curation.decontamination.ngrams import BloomFilter, Hashes, Windows
from tokenloom.curation.decontamination.options import NGRAM
from tokenloom.curation.words import hash_words
from tokenloom.store.folder import Folder

MOST_HOLDERS = 10
"""What more texts or items of one benchmark share is boilerplate."""
NO_TEXT, TOO_SHORT, UNKNOWN_TOKENS = "no text", "too short", "unknown tokens"
FILLER, BOILERPLATE = "numbers or repeats", "boilerplate"
_REASONS = (NO_TEXT, TOO_SHORT, UNKNOWN_TOKENS, FILLER, BOILERPLATE)
"""Why an item is not looked for. Of its texts' reasons, the last in this order is given."""
_SHOWN = 10_000
_PARTITION_BITS = 4
"""N-grams wait on disk, and are sorted in 16 partitions."""
_ENTRY = np.dtype([("key", np.uint64), ("text", np.uint32)])


class _Spill:
    """An array that grows in a temporary file."""

    def __init__(self, file: IO[bytes], dtype: DTypeLike) -> None:
        self.file, self._dtype = file, np.dtype(dtype)

    def __len__(self) -> int:
        return self.file.seek(0, os.SEEK_END) // self._dtype.itemsize

    def append(self, part: NDArray[Any]) -> None:
        self.file.write(part.view(np.uint8).data)

    def parts(self, size: int = 1 << 18) -> Iterator[NDArray[Any]]:
        self.file.seek(0)
        while data := self.file.read(size * self._dtype.itemsize):
            yield np.frombuffer(data, self._dtype)


class Indexer:
    """Takes the benchmarks one after the other. Equal texts of a benchmark are one text."""

    def __init__(
        self, min_words: int, as_stored: Callable[[Texts], Texts], new_file: Callable[[], IO[bytes]]
    ) -> None:
        self._min_words, self._as_stored = min_words, as_stored
        self._partitions = [_Spill(new_file(), _ENTRY) for _ in range(1 << _PARTITION_BITS)]
        self._anchors, self._keys = _Spill(new_file(), np.uint64), _Spill(new_file(), np.uint64)
        self._texts, self._catalogue = _Spill(new_file(), np.uint32), _Spill(new_file(), np.uint8)
        self._benchmarks: list[BenchmarkHits] = []
        self._first_texts: list[int] = []
        self._first_items: list[int] = []
        self._known: dict[int, int] = {}
        self._lengths: set[int] = set()
        self._holdings = array("q")
        """A text and then an item that has it, over and over."""
        # For each text:
        self._catalogue_sizes, self._text_reasons = array("q"), array("b")
        self._is_whole, self._is_joined = array("b"), array("b")
        # For each item:
        self._identities, self._item_reasons = array("q"), array("b")

    def start(self, benchmark: BenchmarkHits) -> None:
        """Begin a benchmark. The caller counts its items; `add` and `finish` count the rest."""
        self._benchmarks.append(benchmark)
        self._first_texts.append(len(self._catalogue_sizes))
        self._first_items.append(len(self._identities))
        self._known = {}

    def add(self, items: Sequence[SourceItem]) -> None:
        first = len(self._identities)
        self._identities.extend(item.identity for item in items)
        self._item_reasons.extend(_REASONS.index(TOO_SHORT) if i.texts else 0 for i in items)
        texts = [(own, text) for own, item in enumerate(items) for text in item.texts]
        is_short = self._add_texts(texts, items, first, is_joined=False)
        short = Counter(texts[index][1].field for index in np.flatnonzero(is_short).tolist())
        _add_counts(self._benchmarks[-1].short_texts, short)
        starts, joined = to_offsets([len(item.texts) for item in items]), []
        for own in sorted({texts[index][0] for index in np.flatnonzero(is_short).tolist()}):
            question = items[own].question()
            if question is not None and is_short[starts[own] + question]:
                joined += [(own, text) for text in items[own].question_with_answers(question)]
        self._add_texts(joined, items, first, is_joined=True)

    def _add_texts(
        self,
        texts: list[tuple[int, FieldText]],
        items: Sequence[SourceItem],
        first_item: int,
        *,
        is_joined: bool,
    ) -> NDArray[np.bool_]:
        """Index texts, each given after its item. Return which of them are too short.

        Of a joined text only the first n-gram counts, since the others may be mere choices.
        """
        raw = Texts.from_utf8([text.text.encode() for _, text in texts])
        words, offsets = hash_words(self._as_stored(raw))
        sizes, characters = np.diff(offsets), np.array([len(text.text) for _, text in texts])
        # In a script without spaces, each letter counts as a word, and it takes more to be sure.
        scale = 1 + ((raw.sizes > 2 * characters) & (2 * sizes > characters))
        is_short: NDArray[np.bool_] = sizes < self._min_words * scale
        lengths = np.minimum(sizes, NGRAM * scale)
        sizes = lengths if is_joined else sizes
        windows, long = Windows(words), np.flatnonzero(~is_short)
        known, base = self._known, self._first_texts[-1]
        first_text, wholes = base + len(known), windows.keys(offsets[long], sizes[long]).tolist()
        numbers = np.array([known.setdefault(own, base + len(known)) for own in wholes], np.int64)
        owners = first_item + np.array([own for own, _ in texts], np.int64)[long]
        self._holdings.frombytes(np.stack([numbers, owners], axis=1).tobytes())
        once, firsts = np.unique(numbers, return_index=True)
        new = long[firsts[once >= first_text]]
        self._describe([(items[texts[index][0]], texts[index][1]) for index in new.tolist()])
        self._is_whole.extend((lengths < NGRAM * scale)[new].tolist())
        self._is_joined.extend([is_joined] * len(new))
        self._add_ngrams(windows, offsets[new], sizes[new], lengths[new], first_text)
        return is_short

    def _describe(self, texts: list[tuple[SourceItem, FieldText]]) -> None:
        name, encode = self._benchmarks[-1].name, msgspec.msgpack.Encoder().encode
        entries = [
            encode(BenchmarkItem(name, at.file, at.record, at.member, own.field, own.text[:_SHOWN]))
            for at, own in texts
        ]
        self._catalogue.file.write(b"".join(entries))
        self._catalogue_sizes.extend(map(len, entries))

    def _add_ngrams(
        self, windows: Windows, offsets: Indices, sizes: Indices, lengths: Indices, first_text: int
    ) -> None:
        words = windows.words
        texts, places = expand_runs(sizes - lengths + 1)
        starts, lengths = offsets[texts] + places, lengths[texts]

        def count(flags: NDArray[np.bool_]) -> Indices:
            sums = to_offsets(flags)
            return sums.take(starts + lengths) - sums.take(starts)

        has_unknown = count(words == 0) > 0
        is_filler = (count(~_is_filler(words)) < 2) & ~has_unknown
        ignored = {UNKNOWN_TOKENS: int(has_unknown.sum()), FILLER: int(is_filler.sum())}
        _add_counts(self._benchmarks[-1].ignored_ngrams, ignored)
        is_kept = ~(has_unknown | is_filler)
        reasons = np.full(len(sizes), _REASONS.index(UNKNOWN_TOKENS))
        reasons[texts[is_filler]] = _REASONS.index(FILLER)
        reasons[texts[is_kept]] = _REASONS.index(BOILERPLATE)
        self._text_reasons.extend(reasons.tolist())

        starts, lengths = starts[is_kept], lengths[is_kept]
        entries = np.empty(len(starts), _ENTRY)
        entries["key"], entries["text"] = windows.keys(starts, lengths), first_text + texts[is_kept]
        self._anchors.append(windows.at(starts, self._min_words))
        self._lengths.update(np.flatnonzero(np.bincount(lengths)).tolist())
        labels = (entries["key"] >> np.uint64(64 - _PARTITION_BITS)).astype(np.uint8)
        for own in group_indices(labels):
            self._partitions[labels[own[0]]].append(entries.take(own))

    def finish(self, folder: Folder) -> IndexRecord:
        """Write the index, and complete the benchmarks' counts."""
        self._known = {}
        anchor_filter = BloomFilter.for_size(size := len(self._anchors))
        for anchors in self._anchors.parts():
            anchor_filter.add(anchors)
        holdings = np.array(self._holdings, np.int64)
        text_count, key_filter = len(self._catalogue_sizes), BloomFilter.for_size(size)
        benchmark_of = np.searchsorted(self._first_texts, np.arange(text_count), "right") - 1
        is_shared = self._is_shared(holdings, benchmark_of)
        kept, ignored = np.zeros((2, text_count), np.int64)
        for entries in (whole for own in self._partitions for whole in own.parts(len(own))):
            keys, texts = _sorted_once_each(entries["key"], entries["text"])
            is_common = is_shared[texts] | _is_common(keys, benchmark_of[texts])
            ignored += np.bincount(texts[is_common], minlength=text_count)
            self._keys.append(keys := keys[~is_common])
            self._texts.append(texts := texts[~is_common])
            kept += np.bincount(texts, minlength=text_count)
            key_filter.add(keys)
        self._count(holdings, kept, ignored)
        places, checksum = write_arrays(
            folder,
            {
                "keys": self._keys.parts(),
                "texts": self._texts.parts(),
                "anchor_filter": [anchor_filter.table],
                "key_filter": [key_filter.table],
                "ngrams_in_text": [kept],
                "holdings": [holdings],
                "catalogue_offsets": [to_offsets(self._catalogue_sizes)],
                "catalogue": self._catalogue.parts(),
            },
        )
        return IndexRecord(
            files={FILE: checksum},
            arrays=places,
            lengths=sorted(self._lengths),
            anchor=self._min_words,
            scan_key=checksum_of(
                part.tobytes() for own in (self._keys, self._texts) for part in own.parts()
            ),
            first_texts=self._first_texts,
            first_items=self._first_items,
            benchmarks=self._benchmarks,
        )

    def _is_shared(self, holdings: Indices, benchmark_of: Indices) -> NDArray[np.bool_]:
        """Tell which texts are boilerplate as a whole, such as an instruction or a stock question.

        A passage has many questions too, so a long text must also be in a tenth of the items.
        """
        texts, items = holdings.reshape(-1, 2).T
        _, same = np.unique(np.array(self._identities, np.int64), return_inverse=True)
        pairs = distinct(texts << 32 | same[items])
        holders = np.bincount(pairs >> 32, minlength=len(benchmark_of))
        all_items = np.array([benchmark.items for benchmark in self._benchmarks])[benchmark_of]
        is_shared: NDArray[np.bool_] = np.array(self._is_whole, bool) | (10 * holders > all_items)
        return is_shared & (holders > MOST_HOLDERS)

    def _count(self, holdings: Indices, kept: Indices, ignored: Indices) -> None:
        texts, items = holdings.reshape(-1, 2).T
        joined, alone = len(_REASONS), len(_REASONS) + 1
        text_states = np.where(kept, np.where(self._is_joined, joined, alone), self._text_reasons)
        states = np.array(self._item_reasons, np.int64)
        np.maximum.at(states, items, text_states[texts])
        parts = (np.split(counts, self._first_texts[1:]) for counts in (kept, ignored))
        for benchmark, own_states, own_kept, own_ignored in zip(
            self._benchmarks, np.split(states, self._first_items[1:]), *parts, strict=True
        ):
            counts = np.bincount(own_states, minlength=alone).tolist()
            _add_counts(benchmark.unsearched, dict(zip(_REASONS, counts, strict=False)))
            _add_counts(benchmark.ignored_ngrams, {BOILERPLATE: int(own_ignored.sum())})
            benchmark.ngrams, benchmark.joined = int(own_kept.sum()), counts[joined]


def _sorted_once_each(keys: Hashes, texts: NDArray[np.uint32]) -> tuple[Hashes, NDArray[np.uint32]]:
    """Sort entries by key and then by text. An n-gram that a text repeats is kept once."""
    order = np.argsort(keys)  # a stable sort would take several times as long
    keys, texts = keys[order], texts[order]
    is_tied = np.append(keys[1:] == keys[:-1], False)
    tied = np.flatnonzero(is_tied | np.roll(is_tied, 1))
    texts[tied] = texts[tied][np.lexsort((texts[tied], keys[tied]))]
    is_first = np.append(True, (keys[1:] != keys[:-1]) | (texts[1:] != texts[:-1]))
    return keys[is_first], texts[is_first]


def _is_common(keys: Hashes, benchmarks: Indices) -> NDArray[np.bool_]:
    """Tell which sorted entries are of an n-gram that many texts of one benchmark have."""
    changes = (keys[1:] != keys[:-1]) | (benchmarks[1:] != benchmarks[:-1])
    holders = np.diff(np.flatnonzero(np.concatenate([[True], changes, [True]])))
    return np.repeat(holders > MOST_HOLDERS, holders)


def _is_filler(words: Hashes) -> NDArray[np.bool_]:
    """Tell which words are small numbers, single letters, or repeats of one of the last three.

    Calendars, tables and rulers have runs of those, and so do questions of mathematics.
    """
    plain, plain_filter = _numbers_and_letters()
    flags, likely = np.zeros(len(words), bool), plain_filter.may_have(words)
    flags[likely] = plain[np.searchsorted(plain[:-1], words[likely])] == words[likely]
    for back in (1, 2, 3):
        flags[back:] |= words[back:] == words[:-back]
    return flags


@cache
def _numbers_and_letters() -> tuple[Hashes, BloomFilter]:
    words = [*map(str, range(10_000)), *(f"0{digit}" for digit in range(10)), *ascii_lowercase]
    hashes = np.sort(hash_words(Texts.from_strings([" ".join(words)])).hashes)
    (found := BloomFilter.for_size(len(hashes))).add(hashes)
    return hashes, found


def _add_counts(counts: dict[str, int], more: dict[str, int]) -> None:
    counts.update({name: counts.get(name, 0) + number for name, number in more.items() if number})

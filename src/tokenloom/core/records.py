"""Records on their way from a file to a shard, and where they came from."""

import marshal
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import UsageError, one_line


@dataclass(frozen=True)
class Origin:
    """The address of a document in the files that it was built from.

    >>> print(tl.Origin("web.tar", 7, "a.jsonl"))
    web.tar, a.jsonl, record 7
    """

    __module__ = "tokenloom"

    file: str | None
    """Relative to the folder that holds all sources. None for data from `tl.write`."""
    record: int
    """The line of a text file, or else the row or item, counted from 1."""
    member: str | None = None
    """The path inside an archive, or the table of a database."""

    def __str__(self) -> str:
        names = [one_line(name) for name in (self.file, self.member) if name is not None]
        return ", ".join([*names, f"record {self.record}"])


class Place(NamedTuple):
    """Which file a record is in. It has no file name, so that renamed files share shards."""

    slot: int
    """The file's index among its unit's files."""
    member: str | None = None
    file: str | None = None
    """The original file of a record that `tokenloom clean` has copied."""

    def inside(self, name: str) -> "Place":
        return self._replace(member=f"{self.member}/{name}" if self.member else name)


class Sighting(NamedTuple):
    """A `Place` and a record's number: where a value was seen."""

    slot: int
    member: str | None
    file: str | None
    record: int


Traits = dict[str, dict[str, Sighting]]
"""For each field that an option names: where each trait of its values was first seen."""


def add_traits(earlier: Traits, later: Traits) -> None:
    for name, own in later.items():
        earlier[name] = dict(sorted((own | earlier.get(name, {})).items()))


class Reject(Exception):
    """A cleaning step returns or raises this to drop a document. The ledger counts each `reason`.

    >>> def no_spam(text):
    ...     return tl.Reject("spam") if "buy now" in text else text
    >>> no_spam("buy now").reason
    'spam'
    """

    __module__ = "tokenloom"

    def __init__(self, reason: str) -> None:
        if not (isinstance(reason, str) and reason):
            raise UsageError(
                f'A rejection needs a reason, as in tl.Reject("spam"), not {reason!r}.'
            )
        super().__init__(reason)
        self.reason = one_line(reason)


class Record(NamedTuple):
    """One record, for readers that go through a file record by record."""

    text: bytes
    """Valid UTF-8."""
    number: int
    place: Place
    fields: Any = ...


class BadRecord(NamedTuple):
    """A record that cannot become a document. It stops the build, or is skipped and listed."""

    place: Place
    record: int
    reason: str
    """The heading under which the ledger counts it, such as "broken JSON"."""
    message: str
    """What was found, and what to do."""
    noun: str = "line"
    """What `record` counts. It is empty if the whole file is at fault."""


class Texts:
    """Texts as one buffer of valid UTF-8. Text i is `data[offsets[i] : offsets[i + 1]]`."""

    def __init__(self, data: bytes, offsets: Indices) -> None:
        self.data, self.offsets = data, offsets

    @classmethod
    def from_utf8(cls, parts: Sequence[bytes]) -> "Texts":
        return cls(b"".join(parts), to_offsets(list(map(len, parts))))

    @classmethod
    def from_strings(cls, strings: Iterable[str]) -> "Texts":
        return cls.from_utf8(list(map(str.encode, strings)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Indices:
        """Each text's length in bytes."""
        return self.offsets[1:] - self.offsets[:-1]

    def utf8(self) -> list[bytes]:
        return [self.data[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def string(self, index: int) -> str:
        return str(memoryview(self.data)[self.offsets[index] : self.offsets[index + 1]], "utf-8")

    def strings(self) -> list[str]:
        return list(map(bytes.decode, self.utf8()))

    def take(self, indices: Sequence[int]) -> "Texts":
        edges = self.offsets.tolist()
        return Texts.from_utf8([self.data[edges[i] : edges[i + 1]] for i in indices])

    def without(self, indices: Sequence[int]) -> "Texts":
        """Make the texts at these ascending indices empty."""
        sizes, edges = self.sizes, self.offsets
        sizes[indices] = 0
        starts, stops = [0, *edges[1:][indices]], [*edges[indices], len(self.data)]
        kept = [memoryview(self.data)[a:b] for a, b in zip(starts, stops, strict=True)]
        return Texts(b"".join(kept), to_offsets(sizes))


@dataclass
class Counts:
    """What became of the records that are no longer in a block."""

    bad: list[BadRecord] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    """Documents, by reason."""
    added: int = 0
    """Documents that were made by cutting others up."""
    traits: Traits = field(default_factory=dict)

    def add(self, other: "Counts") -> None:
        self.bad += other.bad
        self.dropped.update(other.dropped)
        self.added += other.added
        add_traits(self.traits, other.traits)


_NO_TEXTS = Texts.from_utf8([])


@dataclass
class Block:
    """About 1 MB of records, as parallel columns. An object for each would halve the speed."""

    texts: Texts = _NO_TEXTS
    numbers: Sequence[int] = field(default_factory=list)
    """Each record's line, row or item in its file."""
    places: list[Place] = field(default_factory=list)
    fields: list[Any] = field(default_factory=list)
    """If a later step asked for fields: each record as a dict that has at least those, where the
    record has them. A JSON record that is no object is given as it is. A cell of CSV is bytes."""
    counts: Counts = field(default_factory=Counts)
    skipped: list[tuple[Place, str]] = field(default_factory=list)
    """Members of archives that were not read, each with the reason."""
    kept: list[tuple[Any, ...]] = field(default_factory=list)
    """Each record's values of the fields that become attributes, once those are picked out."""
    split_keys: list[bytes] = field(default_factory=list)
    """What decides each record's split, if its text does not."""
    is_val: bool = False
    """Whether all records go to the val split."""

    @classmethod
    def of(cls, records: Sequence[Record], counts: Counts) -> "Block":
        texts, numbers, places, fields = zip(*records, strict=True) if records else [()] * 4
        wanted = [value for value in fields if value is not ...]
        return cls(Texts.from_utf8(texts), list(numbers), list(places), wanted, counts)

    @classmethod
    def consecutive(cls, texts: Texts, first: int, place: Place) -> "Block":
        """Make a block of records that follow each other in one file, from number `first` on."""
        return cls(texts, range(first, first + len(texts)), [place] * len(texts))

    @classmethod
    def join(cls, blocks: Sequence["Block"]) -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        sizes = np.concatenate([_NO_TEXTS.sizes, *(block.texts.sizes for block in blocks)])
        joined = cls(Texts(b"".join(block.texts.data for block in blocks), to_offsets(sizes)))
        for name in ("numbers", "places", "fields", "skipped"):
            getattr(joined, name).extend(chain(*(getattr(block, name) for block in blocks)))
        for block in blocks:
            joined.counts.add(block.counts)
        return joined

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, indices: Sequence[int], texts: Texts | None = None) -> "Block":
        """Keep the records at `indices`, with new `texts` if given. `counts` is shared."""
        return replace(
            self,
            texts=self.texts.take(indices) if texts is None else texts,
            numbers=[self.numbers[i] for i in indices],
            places=[self.places[i] for i in indices],
            fields=[self.fields[i] for i in indices] if self.fields else [],
            kept=[self.kept[i] for i in indices] if self.kept else [],
            split_keys=[self.split_keys[i] for i in indices] if self.split_keys else [],
        )

    def __getstate__(self) -> dict[str, Any]:
        """Send fields by `marshal`, since pickle gives up on nesting that JSON parsers accept."""
        return {**vars(self), "fields": marshal.dumps(self.fields)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, fields=marshal.loads(state["fields"]))

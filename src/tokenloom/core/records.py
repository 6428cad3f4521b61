"""Documents on their way from a file to a shard, and where they came from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tokenloom.core.errors import UsageError, one_line


@dataclass(frozen=True)
class Origin:
    """The address of a document in the files that it was built from."""

    __module__ = "tokenloom"

    file: str | None
    """Relative to the folder that holds all sources. None for data from `tl.write`."""
    record: int
    """Counts from 1: the line of a text file, else the row or item."""
    member: str | None = None
    """The path inside an archive, or the table of a database."""

    def __str__(self) -> str:
        names = [one_line(name) for name in (self.file, self.member) if name is not None]
        return ", ".join([*names, f"record {self.record}"])


class Place(NamedTuple):
    """What an origin needs besides its record number, told without naming the unit's files."""

    slot: int
    """Which file of the unit."""
    member: str | None = None
    file: str | None = None
    """Stands in for the unit's file, when that only passes on text from elsewhere."""

    def inside(self, name: str) -> "Place":
        return self._replace(member=f"{self.member}/{name}" if self.member else name)


class Reject(Exception):
    """A cleaning step returns or raises it to drop a document. The ledger counts each `reason`."""

    __module__ = "tokenloom"

    def __init__(self, reason: str) -> None:
        if not (isinstance(reason, str) and reason):
            raise UsageError(
                f'A rejection needs a reason, as in tl.Reject("spam"), not {reason!r}.'
            )
        super().__init__(reason)
        self.reason = one_line(reason)


class BadRecord(NamedTuple):
    """A record that is no document. It stops the build, or is skipped and listed."""

    place: Place
    record: int
    reason: str
    """The ledger's heading, such as "broken JSON"."""
    message: str
    """What was found, and what to do."""
    noun: str = "line"
    """What `record` counts; empty if the fault is with the file as a whole."""


@dataclass
class Block:
    """A few MB of documents, as parallel lists: an object per document would halve the speed."""

    texts: list[str] = field(default_factory=list)
    records: list[int] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    bad: list[BadRecord] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    """Documents, by reason."""
    added: int = 0
    """Documents that came from cutting others up."""
    skipped: list[tuple[Place, str]] = field(default_factory=list)
    """Members of archives, each with the reason."""

    def add(self, text: str, record: int, place: Place) -> None:
        self.texts.append(text)
        self.records.append(record)
        self.places.append(place)

    def extend(self, other: "Block") -> None:
        self.texts += other.texts
        self.records += other.records
        self.places += other.places
        self.bad += other.bad
        if other.dropped:
            self.dropped += other.dropped

    def keeping(self, indices: Sequence[int]) -> "Block":
        """Only the documents at `indices`. The account of the others is shared, and not copied."""
        return replace(
            self,
            texts=[self.texts[i] for i in indices],
            records=[self.records[i] for i in indices],
            places=[self.places[i] for i in indices],
        )

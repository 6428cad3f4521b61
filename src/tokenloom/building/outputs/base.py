"""The protocol that every output meets."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

from msgspec import UNSET, UnsetType

from tokenloom.building.plan import Unit
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.core.records import Block, Counts, Place
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import (
    AttributeInfo,
    FileLedger,
    Ledger,
    Shard,
    SpelledExample,
    Split,
    Tokenizing,
    UnitInfo,
)
from tokenloom.tokenization.counting import Tally
from tokenloom.tokenization.samples import Sample


@dataclass
class Processed:
    """What became of one block."""

    counts: Counts
    parts: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    """The arguments of the writer's `add`, by split."""
    kept: int = 0
    tokens: int = 0
    rerouted: int = 0
    samples: list[Sample] = field(default_factory=list)
    incomplete: Counter[str] = field(default_factory=Counter)
    tokenizing: Tokenizing | UnsetType = UNSET
    doubtful: Counter[str] = field(default_factory=Counter)
    unused_fields: set[str] = field(default_factory=set)

    def record(self, tally: Tally, numbers: Sequence[int], places: Sequence[Place]) -> None:
        """Keep the counts of the `kept` documents. The origins are those of the counted texts."""
        examples = [
            SpelledExample(token, int(numbers[i]), places[i].member, places[i].file, places[i].slot)
            for i, token in tally.examples
        ]
        self.tokenizing = Tokenizing(self.kept, tally.unknown_tokens, tally.spelled_out, examples)


class Contents(NamedTuple):
    """What all the units of a build made."""

    splits: dict[str, Split]
    units: list[UnitInfo]
    ledger: Ledger
    files: FileLedger
    attributes: dict[str, AttributeInfo]


@dataclass(frozen=True)
class Committed:
    facts: dict[str, Any]
    """The summary as JSON-safe values."""
    rows: dict[str, str]
    """The summary as lines of text, by heading."""
    files: list[str]
    """The files that the result needs besides those of the units."""
    engine: tuple[str, str] | None = None
    """Which tokenizer engine ran, and why."""


class UnitWriter(Protocol):
    def add(self, *part: Any, **columns: Any) -> None: ...
    def finish(self) -> list[Shard]: ...
    def abandon(self) -> None: ...


class Output(Protocol):
    stores_tokens: ClassVar[bool]

    @property
    def splits(self) -> tuple[str, ...]: ...

    @property
    def speed(self) -> float:
        """Roughly, in bytes a second on one core. It only decides whether workers pay off."""

    @property
    def libraries(self) -> dict[str, str]:
        """The versions of the libraries that affect the result."""

    def identity(self, unit: Unit) -> object:
        """Return all that decides the unit's output besides its records, as JSON-safe values."""

    def process(self, block: Block, cleaner: Cleaner) -> Processed:
        """Turn a block into what is written. Any process may do so, in any order.

        The result of a block with over `LARGE` bytes of text must stay in that process.
        """

    def compare(self, samples: Sequence[Sample]) -> None:
        """Raise if a sample that `process` left has wrong ids. The main process calls this."""

    def writer(self, folder: Folder, unit: Unit, keep: Sequence[str]) -> UnitWriter: ...

    def commit(
        self, folder: Folder, made: Contents, settings: dict[str, Any], libraries: Mapping[str, str]
    ) -> Committed:
        """Switch readers to the new files."""

"""What a build makes of documents. There are two kinds: token shards, and cleaned text."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from tokenloom.building.commit import Joined
from tokenloom.building.plan import Unit
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.core.records import Block
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import Shard


@dataclass
class Processed:
    """What became of one block."""

    rest: Block
    """No texts, but the account of those that did not get through."""
    parts: dict[str, Any] = field(default_factory=dict)
    """The arguments of the writer's `add`, by split."""
    kept: int = 0
    tokens: int = 0
    rerouted: int = 0
    incomplete: Counter[str] = field(default_factory=Counter)


class Writer(Protocol):
    def add(self, *part: Any, **columns: Any) -> None: ...
    def finish(self) -> list[Shard]: ...
    def abandon(self) -> None: ...


class Output(Protocol):
    @property
    def splits(self) -> tuple[str, ...]: ...

    @property
    def speed(self) -> float:
        """Roughly, in bytes a second on one core. It only decides whether workers pay off."""

    @property
    def libraries(self) -> dict[str, str]:
        """The versions of those that affect it."""

    def identity(self, unit: Unit) -> Any:
        """All that decides the unit's output besides its documents, as JSON-safe values."""

    def process(self, block: Block, cleaner: Cleaner) -> Processed:
        """Runs in any process; blocks do not affect each other."""

    def writer(self, folder: Folder, unit: Unit) -> Writer: ...

    def commit(
        self, folder: Folder, joined: Joined, settings: dict[str, Any], libraries: Mapping[str, str]
    ) -> "Committed":
        """Switch readers to the new files."""


@dataclass(frozen=True)
class Committed:
    facts: dict[str, Any]
    """For programs."""
    rows: dict[str, str]
    """For people."""
    files: list[str]
    """What it needs in the folder besides the units' files."""
    engine: tuple[str, str] | None = None
    """Which tokenizer engine ran, and why."""

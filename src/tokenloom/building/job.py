"""What a build does to each unit, and the key under which the result is kept."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from tokenloom.building.outputs.base import Output, Processed
from tokenloom.building.plan import Unit
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.cleaning.steps import library_version
from tokenloom.core.hashing import digest
from tokenloom.core.records import Block
from tokenloom.io.urls import CredentialCarrier
from tokenloom.sources.formats import FORMATS
from tokenloom.sources.options import ReadOptions
from tokenloom.store.folder import Folder

RECIPE = 1
"""Raise it when a change to tokenloom gives a unit other output, so that no old shard is reused."""


@dataclass(frozen=True)
class Job:
    """It is sent once to each worker."""

    folder: Folder
    reading: ReadOptions
    cleaner: Cleaner
    output: Output
    skip_bad: bool = False
    secrets: CredentialCarrier = field(default_factory=CredentialCarrier)

    def identity(self, unit: Unit) -> Any:
        """All that decides the output, whatever the units' content."""
        return RECIPE, asdict(self.reading), self.cleaner.identity, self.output.identity(unit)

    def versions(self) -> dict[str, str]:
        """Of the libraries in this process that affect the output."""
        cleaning = {n: library_version(n, self.cleaner.language) for n in self.cleaner.libraries}
        return {"recipe": str(RECIPE), **cleaning, **self.output.libraries}

    def key(self, unit: Unit, checksums: Sequence[str]) -> str:
        """A hash of all that decides the unit's output, and nothing else."""
        formats = [file.format for file in unit.files]
        options = {
            option: getattr(self.reading, option)
            for kind in set(formats)
            for option in FORMATS[kind].options
        }
        midway = bool(unit.span and unit.span[0])
        steps, output = self.cleaner.identity, self.output.identity(unit)
        return digest(RECIPE, checksums, formats, midway, options, steps, output)

    def process(self, block: Block) -> Processed:
        return self.output.process(block, self.cleaner)

    @property
    def speed(self) -> float:
        return 1 / (1 / self.output.speed + sum(1 / step.speed for step in self.cleaner.steps))

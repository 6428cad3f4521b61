"""What a build does to each unit, and the key under which the result is kept."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenloom.building.plan import Unit
from tokenloom.building.tokenizing import Tokenizing
from tokenloom.core.hashing import digest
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
    output: Tokenizing
    skip_bad: bool = False

    def key(self, unit: Unit, checksums: Sequence[str]) -> str:
        """A hash of all that decides the unit's output, and nothing else: no names, no places."""
        formats = [file.format for file in unit.files]
        options = {
            option: getattr(self.reading, option)
            for kind in set(formats)
            for option in FORMATS[kind].options
        }
        midway = bool(unit.span and unit.span[0])
        return digest(RECIPE, checksums, formats, midway, options, self.output.identity)

    @property
    def speed(self) -> float:
        """Roughly, in bytes a second on one core. It only decides whether workers pay off."""
        return self.output.speed

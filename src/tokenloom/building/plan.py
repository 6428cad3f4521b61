"""Plan: cut the sorted input into units, by the input alone.

The number of workers has no say, so it cannot change the output. Group borders depend on each
file's own name and rough size, so adding or removing a file disturbs only its group.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import xxhash

from tokenloom.sources.finding import SourceFile
from tokenloom.sources.formats import without_compression
from tokenloom.sources.options import ReadOptions
from tokenloom.sources.reading import line_ranges

RANGE_BYTES = 64 << 20
"""Of a large plain file, in one unit."""
GROUP_BYTES = 8 << 20
"""Of small files, in one unit, on average. A file of half this size is a unit by itself."""
GROUP_FILES = 512


@dataclass(frozen=True)
class Unit:
    """Whole files, or one `span` of one file's bytes."""

    files: tuple[SourceFile, ...]
    span: tuple[int, int] | None = None

    def parts(self) -> Iterator[tuple[SourceFile, int, int]]:
        for file in self.files:
            yield file, *(self.span or (0, file.size))

    @property
    def size(self) -> int:
        return sum(stop - start for _, start, stop in self.parts())

    @property
    def weight(self) -> int:
        """A guess at its bytes of text."""
        return self.size if self.span else sum(map(_weight, self.files))

    def __str__(self) -> str:
        others = len(self.files) - 1
        return self.files[0].path + (f" and {others:,} more files" if others else "")


def plan(files: Sequence[SourceFile], options: ReadOptions) -> list[Unit]:
    units: list[Unit] = []
    group: list[SourceFile] = []

    def end_group() -> None:
        if group:
            units.append(Unit(tuple(group)))
            group.clear()

    for file in files:
        weight = _weight(file)
        if weight >= GROUP_BYTES // 2:
            end_group()
            spans = line_ranges(file, options, RANGE_BYTES) if file.size > RANGE_BYTES else []
            units += [Unit((file,), span) for span in spans] if spans[1:] else [Unit((file,))]
            continue
        group.append(file)
        chance = max(1 / GROUP_FILES, (1 << weight.bit_length()) / 2 / GROUP_BYTES)
        if xxhash.xxh3_64_intdigest(file.name.encode()) < chance * 2**64:
            end_group()
    end_group()
    return units


def _weight(file: SourceFile) -> int:
    packed = without_compression(file.name) != file.name
    return file.size * (4 if packed else 1)

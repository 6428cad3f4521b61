"""Cut the sorted source files into units of work.

The plan depends on the input alone, so the number of workers cannot change the output. Whether a
group ends at a file depends only on that file's name and rough size, so adding or removing a file
disturbs only its own group.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import xxhash

from tokenloom.io.inputs import absolute, map_files
from tokenloom.sources import ranges
from tokenloom.sources.discovery import SourceFile
from tokenloom.sources.formats import FORMATS, without_compression
from tokenloom.sources.options import SourceOptions

RANGE_BYTES = 64 << 20
"""How much of a large file's text makes one unit."""
GROUP_BYTES = 8 << 20
"""The average size of a group of small files. A file of half this size is a unit by itself."""
GROUP_FILES = 512


@dataclass(frozen=True)
class Unit:
    """Whole files, or one `span` of one file's bytes."""

    files: tuple[SourceFile, ...]
    span: tuple[int, int] | None = None
    first_record: int = 1
    """The number of the span's first record. Only `numbered` fills it in."""

    def parts(self) -> Iterator[tuple[SourceFile, int, int]]:
        for file in self.files:
            yield file, *(self.span or (0, file.size))

    @property
    def size(self) -> int:
        return sum(stop - start for _, start, stop in self.parts())

    @property
    def weight(self) -> int:
        """A guess at its bytes of text."""
        return sum((stop - start) * _expansion(file) for file, start, stop in self.parts())

    @property
    def is_val(self) -> bool:
        return self.files[0].is_val

    def for_cluster(self) -> "Unit":
        return replace(self, files=tuple(f._replace(path=absolute(f.path)) for f in self.files))

    def __str__(self) -> str:
        others = len(self.files) - 1
        return self.files[0].path + (f" and {others:,} more files" if others else "")


def plan(
    files: Sequence[SourceFile], options: SourceOptions, *, is_chat: bool = False
) -> list[Unit]:
    """Conversations take several times as long for each byte, so their ranges are smaller."""
    range_bytes = max(RANGE_BYTES // 4, 1) if is_chat else RANGE_BYTES
    units: list[Unit] = []
    group: list[SourceFile] = []

    def end_group() -> None:
        if group:
            units.append(Unit(tuple(group)))
            group.clear()

    def spans_of(file: SourceFile) -> list[tuple[int, int]]:
        size = range_bytes // FORMATS[file.format].expansion
        return ranges.cut(file, options, size) if file.size > size else []

    large = [file for file in files if file.size > range_bytes // 4]
    cuts = dict(zip(large, map_files(spans_of, large), strict=True))
    for file in files:
        if group and group[0].is_val != file.is_val:
            end_group()
        weight = file.size * _expansion(file)
        if weight >= GROUP_BYTES // 2:
            end_group()
            spans = cuts.get(file, [])
            units += [Unit((file,), span) for span in spans] if spans[1:] else [Unit((file,))]
            continue
        group.append(file)
        chance = max(1 / GROUP_FILES, (1 << weight.bit_length()) / 2 / GROUP_BYTES)
        if xxhash.xxh3_64_intdigest(file.name.encode()) < chance * 2**64:
            end_group()
    end_group()
    return units


def numbered(units: Sequence[Unit]) -> list[Unit]:
    """Fill in `first_record`. It costs a pass over every file that is cut into ranges."""
    done: list[Unit] = []
    for unit in units:
        if unit.span and unit.span[0]:
            file, start, stop = next(done[-1].parts())
            first = done[-1].first_record + ranges.records_between(file, start, stop)
            unit = replace(unit, first_record=first)
        done.append(unit)
    return done


def _expansion(file: SourceFile) -> int:
    return 4 if without_compression(file.name) != file.name else FORMATS[file.format].expansion

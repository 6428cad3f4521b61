"""Building in parts, with no coordinator.

A part runs its share of the units, and then writes a bundle of their receipts. A bundle is named
by the plan: the settings, the library versions, and every source's name, size and times. So parts
that differ in any of those never mix, and whoever finds bundles for all units can commit without
reading a source.
"""

import heapq
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from tokenloom.building.executors.work import Task
from tokenloom.building.plan import Unit
from tokenloom.building.receipts import Receipt
from tokenloom.building.worker import Job, Outcome
from tokenloom.core.errors import UsageError
from tokenloom.core.hashing import digest
from tokenloom.core.spelling import option
from tokenloom.io import remote
from tokenloom.io.inputs import Stamp
from tokenloom.io.urls import is_url
from tokenloom.sources.discovery import SourceFile
from tokenloom.store.checksummed import parse_checksummed, write_checksummed


class Part(NamedTuple):
    number: int
    of: int

    @classmethod
    def parse(cls, text: object) -> "Part":
        text = "/".join(map(str, text)) if isinstance(text, tuple) else str(text)
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not found or int(found[1]) >= int(found[2]):
            raise UsageError(
                f"{option('part')} is I/N, where I counts from 0, as in 0/8 to 7/8; not {text!r}."
            )
        return cls(int(found[1]), int(found[2]))

    def share(self, units: Sequence[Task]) -> list[int]:
        """List this part's units. From the largest down, each goes to the part with the least."""
        loads, own = [(0, number) for number in range(min(self.of, len(units)))], []
        weights = [unit.weight for unit in units]
        for index in sorted(range(len(units)), key=lambda index: -weights[index]):
            load, number = loads[0]
            heapq.heapreplace(loads, (load + weights[index] + 1, number))
            if number == self.number:
                own.append(index)
        return sorted(own)


class Standing(NamedTuple):
    """How far a build is whose parts are not all done."""

    done: int
    units: int
    other_plans: int


class _Bundle(Struct):
    units: list[tuple[int, str, Receipt]]
    """Each unit's number in the plan, its key, and its receipt."""
    stamps: dict[str, Stamp]
    """Each output file's stamp when it was last verified."""
    plan: str = ""
    """The plan that it was written for. Bundles of format 1 do not say."""


class Bundles:
    """The bundles in the output folder that belong to one plan."""

    def __init__(self, job: Job, units: Sequence[Unit]) -> None:
        self.job, self.units = job, units
        self._folder = job.folder

    @cached_property
    def _plan(self) -> str:
        files = [([_described(file) for file in unit.files], unit.span) for unit in self.units]
        return digest(self.job.identity(self.units[0]), files)

    def names(self) -> list[str]:
        return [name for name in self._folder.names("parts") if f"/{self._plan}-" in name]

    def write(self, part: Part, outcomes: Mapping[int, Outcome]) -> None:
        units = [(number, done.key, done.receipt) for number, done in sorted(outcomes.items())]
        receipts = [done.receipt for done in outcomes.values()]
        names = {name for r in receipts for name, _ in r.files() if name not in r.versions}
        name = f"parts/{self._plan}-{part.number}-{part.of}-{len(units)}.json"
        write_checksummed(
            self._folder, name, _Bundle(units, self._folder.stamps(sorted(names)), self._plan)
        )

    def may_be_complete(self) -> bool:
        """Judge by the bundles' names, so that a thousand parts do not each read all bundles."""
        return sum(int(re.findall("[0-9]+", name)[-1]) for name in self.names()) >= len(self.units)

    def standing(self) -> Standing:
        done, plans = Counter[str](), set()
        for name in self._folder.names("parts"):
            if found := re.fullmatch(r"parts/(\w+)-[0-9]+-([0-9]+)-([0-9]+)\.json", name):
                plans.add(found[1])
                if found[1] == self._plan:
                    done[found[2]] += int(found[3])
        return Standing(max(done.values(), default=0), len(self.units), len(plans - {self._plan}))

    def read(self, only: Part | None = None, *, verify: bool = True) -> dict[int, Outcome]:
        """Return the outcomes of the units whose files are all still right.

        The part that commits does not `verify` the others' files, which may be millions.
        """
        names = [n for n in self.names() if only is None or f"-{only.number}-{only.of}-" in n]
        found = (
            parse_checksummed(data, _Bundle)
            for data in remote.threads().map(self._folder.read, names)
        )
        bundles = [bundle for bundle in found if bundle and bundle.plan in (self._plan, "")]
        receipts = [receipt for bundle in bundles for *_, receipt in bundle.units if verify]
        now = self._folder.stamps({name for receipt in receipts for name, _ in receipt.files()})
        right = {name for b in bundles for name, was in b.stamps.items() if now.get(name) == was}
        for receipt in receipts:
            right.update(n for n, was in receipt.versions.items() if n in now and now[n][1] == was)

        def is_right(name: str, checksum: str) -> bool:
            """Hash a file whose stamp has changed: each unit that shares it writes it again."""
            if name not in right and name in now and self._folder.holds(name, checksum):
                right.add(name)
            return name in right

        return {
            number: Outcome(key, receipt, [], 0, reused=True)
            for bundle in bundles
            for number, key, receipt in bundle.units
            if (self.job.skip_bad or not receipt.rejects)
            and (not verify or all(is_right(*file) for file in receipt.files()))
        }


def _described(file: SourceFile) -> object:
    """Describe a source for the plan's name. A remote one without a version never matches."""
    where = file.path if is_url(file.path) else None
    version = where and (file.stamp[1] or time.time_ns(), where)
    return file.name, file.format, file.stamp, version, *(["val"] if file.is_val else [])

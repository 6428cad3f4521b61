"""Bad records: stopping at one, or listing them all in `rejects.jsonl`."""

import json
from collections.abc import Iterable, Sequence

from tokenloom.building.plan import Unit
from tokenloom.core.errors import Error, one_line, wrap_os_errors
from tokenloom.core.records import BadRecord, Place
from tokenloom.core.spelling import option, spell
from tokenloom.io.inputs import require_file
from tokenloom.sources.ranges import records_between
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import UnitInfo, shard_file
from tokenloom.store.writer import HashedFile

REJECTS = "rejects.jsonl"


def error_for(bad: BadRecord, unit: Unit) -> Error:
    where = describe_record(unit, bad.place, bad.noun, bad.record)
    return Error(one_line(f"{where}: {bad.message} Or pass {option('on_error', 'skip')}."))


def describe_record(unit: Unit, place: Place, noun: str | None, record: int) -> str:
    """Name a record by its number in the whole file. Without a `noun`, name only the file."""
    file = unit.files[place.slot]
    where = [place.file or file.path, *filter(None, [place.member])]
    if noun:
        earlier = records_between(file, 0, unit.span[0]) if unit.span else 0
        where.append(f"{noun} {earlier + record}")
    return ", ".join(where)


class RejectsWriter:
    """Writes one unit's bad records. Options are spelled as flags, whoever started the build."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.file: HashedFile | None = None

    def add(self, records: Sequence[BadRecord]) -> None:
        for record in records:
            self.file = self.file or HashedFile(self._folder, "rejects")
            stored = record._replace(message=spell(record.message, shell=True))
            self.file.write(json.dumps(stored).encode() + b"\n")

    def finish(self) -> str | None:
        return self.file.finish() if self.file else None

    def abandon(self) -> None:
        if self.file:
            self.file.abandon()


def list_rejects(folder: Folder, units: Iterable[tuple[UnitInfo, str | None]]) -> None:
    """Write `rejects.jsonl` from the units' lists, or remove it if they have none."""
    if not (lists := [(unit, checksum) for unit, checksum in units if checksum]):
        folder.remove(folder.stamps([REJECTS]))
        return
    temporary = folder.temporary()
    with (
        wrap_os_errors(folder.where(REJECTS), "write"),
        open(temporary, "w", encoding="ascii") as out,
    ):
        for unit, checksum in lists:
            with require_file(folder.where(shard_file(checksum, "rejects"))).open() as lines:
                out.writelines(_entry(json.loads(line), unit) for line in lines)
    folder.publish(temporary, REJECTS)


def _entry(stored: list[object], unit: UnitInfo) -> str:
    bad = BadRecord._make(stored)
    place = Place._make(bad.place)
    entry = {
        "file": place.file or unit.files[place.slot],
        **({"member": place.member} if place.member else {}),
        "record": bad.record + unit.first_record - 1,
        "reason": bad.reason,
        "message": bad.message,
    }
    return json.dumps(entry) + "\n"

"""A receipt records that a unit is done. It is written last, and checked before it is trusted."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby

import msgspec
from msgspec import UNSET, Struct, UnsetType

from tokenloom.building.plan import Unit
from tokenloom.core.hashing import digest
from tokenloom.core.records import Traits
from tokenloom.store.checksummed import parse_checksummed, write_checksummed
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import (
    MANIFEST,
    Checksum,
    Ledger,
    Manifest,
    Shard,
    UnitInfo,
    shard_file,
)
from tokenloom.store.versions import parse_if_sound


class Receipt(Struct):
    splits: dict[str, list[Shard]]
    ledger: Ledger
    records: int
    """For a range of a file: how many records it has, so that the next range can be numbered."""
    rejects: Checksum | None = None
    """The checksum of the list of bad records that were skipped."""
    skipped: dict[str, int] = {}
    """How many members of archives were skipped, by reason."""
    examples: list[tuple[int, str]] = []
    """The first few of them, each with its file's slot."""
    versions: dict[str, int] = {}
    """In a bucket: the version of each of the unit's files, by name."""
    traits: Traits | UnsetType = UNSET
    """What the unit saw of the fields that options name."""
    tokens_key: str | UnsetType = UNSET
    """With `keep`: the key of the unit's receipt without it, which spares tokenizing it again."""
    key: str = ""
    """The key that it was written under. Receipts of format 1 do not say."""

    def files(self) -> Iterator[tuple[str, str]]:
        """Yield each file that the unit wrote, with its checksum."""
        for shards in self.splits.values():
            for shard in shards:
                yield from ((shard.file(role), name) for role, name in shard.files.items())
        if self.rejects:
            yield shard_file(self.rejects, "rejects"), self.rejects


def receipt_file(key: str) -> str:
    return f"receipts/{key}.json"


def write_receipt(folder: Folder, key: str, receipt: Receipt) -> None:
    receipt.key = key
    write_checksummed(folder, receipt_file(key), receipt)


def valid_receipt(
    folder: Folder, key: str, *, skip_bad: bool, holds: Callable[[str, str, int | None], bool]
) -> Receipt | None:
    """Return the unit's receipt if there is one, and all the files that it names are intact."""
    receipt = parse_checksummed(folder.read(receipt_file(key)), Receipt)
    if receipt is None or receipt.key not in (key, "") or (receipt.rejects and not skip_bad):
        return None
    right = all(
        holds(name, checksum, receipt.versions.get(name)) for name, checksum in receipt.files()
    )
    return receipt if right else None


def bind_old_receipts(
    folder: Folder, units: Sequence[Unit], found: Mapping[int, tuple[str, Receipt]]
) -> list[int]:
    """Bind receipts of format 1 to their keys. `found` has a key and a receipt by unit number.

    Such a receipt is removed instead if the manifest shows that its shards are another unit's.
    Return the numbers of the units that must therefore run again.
    """
    if not (unbound := {number: pair for number, pair in found.items() if not pair[1].key}):
        return []
    manifest = parse_if_sound(folder.read(MANIFEST))
    committed = _committed_units(manifest) if manifest else {}
    known, wrong = set(committed.values()), []
    names = list(_with_ordinals([file.name for file in unit.files] for unit in units))
    for number, (key, receipt) in unbound.items():
        own = _content(receipt.splits)
        if own in known and own != committed.get(names[number], own):
            folder.remove([receipt_file(key)])
            wrong.append(number)
        else:
            write_receipt(folder, key, receipt)
    return wrong


def _committed_units(manifest: Manifest) -> dict[tuple[object, ...], str]:
    """Map the name of each unit of a manifest to a hash of its shards."""
    infos = msgspec.json.decode(manifest.units, type=list[UnitInfo])
    shards: dict[int, dict[str, list[Shard]]] = defaultdict(lambda: defaultdict(list))
    for name, split in manifest.splits.items():
        for shard in split.shards:
            shards[shard.unit][name].append(shard)
    names = _with_ordinals(info.files for info in infos)
    return {name: _content(shards[number]) for number, name in enumerate(names)}


def _with_ordinals(units: Iterable[list[str]]) -> Iterator[tuple[object, ...]]:
    """Name each unit by its files, and by which range it is of a file that was cut."""
    return ((n, *files) for files, same in groupby(units) for n, _ in enumerate(same))


def _content(splits: Mapping[str, list[Shard]]) -> str:
    return digest({name: [shard.files for shard in own] for name, own in splits.items() if own})

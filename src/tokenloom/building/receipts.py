"""A receipt records that a unit is done. It is written last, and checked before it is trusted."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from tokenloom.store.checksummed import parse_checksummed, write_checksummed
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import Checksum, Ledger, Shard, shard_file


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
    write_checksummed(folder, receipt_file(key), receipt)


def valid_receipt(
    folder: Folder, key: str, *, skip_bad: bool, holds: Callable[[str, str, int | None], bool]
) -> Receipt | None:
    """Return the unit's receipt if there is one, and all the files that it names are intact."""
    receipt = parse_checksummed(folder.read(receipt_file(key)), Receipt)
    if receipt is None or (receipt.rejects and not skip_bad):
        return None
    right = all(
        holds(name, checksum, receipt.versions.get(name)) for name, checksum in receipt.files()
    )
    return receipt if right else None

"""Datasets of shapes that no quick build gives, made with the store's internal parts."""

from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np

from tokenloom.core.hashing import checksum, digest
from tokenloom.core.records import Place
from tokenloom.io.page_cache import PAGE
from tokenloom.io.remote_file import page_sums
from tokenloom.store.attributes import role_of
from tokenloom.store.folder import Folder
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import (
    ORIGIN,
    AttributeInfo,
    Manifest,
    Shard,
    Split,
    UnitInfo,
    shard_file,
)
from tokenloom.store.writer import HashedFile, ShardWriter, publish_values

MEAN_DOCUMENT_TOKENS = 1000
DISTINCT_SHARDS = 4096


def write_many_shards(path: Path, flat: Path, *, shards: int) -> None:
    """The tokens of `flat` in equal shards. A document that lies across a border becomes two."""
    tokens = np.memmap(flat / "tokens.bin", np.uint16, mode="r")
    cuts = np.linspace(0, len(tokens), shards + 1).astype(np.int64)
    borders = np.union1d(np.load(flat / "ends.npy"), cuts)
    written = []
    with lock_folder(path) as folder:
        folder = folder.for_dataset()
        for first, last in pairwise(np.searchsorted(borders, cuts)):
            lengths = np.diff(borders[first : last + 1])
            records, places = range(first + 1, last + 1), [Place(0)] * len(lengths)
            writer = ShardWriter(folder)
            writer.add(tokens[borders[first] : borders[last]], lengths, records, places)
            written += writer.finish()
        _commit(folder, written)


def write_lengths(path: Path, lengths: np.ndarray, scores: np.ndarray | None = None) -> None:
    """Documents of these lengths, whose tokens are sparse zeros, perhaps with a "score" each."""
    role = role_of("score")
    with lock_folder(path) as folder:
        folder, shards = folder.for_dataset(), []
        for index, own in enumerate(
            np.array_split(np.arange(len(lengths)), -(-len(lengths) // 500_000))
        ):
            part = lengths[own]
            files = _documents(folder, np.cumsum(part)) | _zeros(
                folder, "tokens", index, part.sum() * 2
            )
            if scores is not None:
                files[role] = publish_values(folder, role, [scores[own].tolist()].copy)
            shards.append(Shard(len(part), int(part.sum()), files))
        attributes = {"score": AttributeInfo("float64", role, ["float"])}
        _commit(folder, shards, attributes=msgspec.UNSET if scores is None else attributes)


def write_sparse(path: Path, *, shards: int, tokens_each: int) -> None:
    """Shards of zeros that take little disk. The manifest and its tables are at full size.

    All shards share one real file of document ends, and take turns with a few thousand sparse
    files of tokens.
    """
    cuts = np.random.default_rng(0).integers(1, tokens_each, tokens_each // MEAN_DOCUMENT_TOKENS)
    ends = np.union1d(cuts, [tokens_each])
    with lock_folder(path) as folder:
        shared = _documents(folder := folder.for_dataset(), ends)
        files = [
            shared | _zeros(folder, "tokens", index, tokens_each * 2)
            for index in range(min(shards, DISTINCT_SHARDS))
        ]
        made = [Shard(len(ends), tokens_each, files[i % len(files)], i) for i in range(shards)]
        _commit(folder, made, [UnitInfo([f"crawl/{i:09}.parquet"]) for i in range(shards)])


def _commit(
    folder: Folder, shards: list[Shard], units: list[UnitInfo] | None = None, **fields: object
) -> None:
    listed = msgspec.Raw(msgspec.json.encode(units or []))
    folder.commit(
        Manifest(dtype="uint16", splits={"train": Split.of(shards)}, units=listed, **fields), None
    )


def _documents(folder: Folder, ends: np.ndarray) -> dict[str, str]:
    file = HashedFile(folder, "ends")
    file.write(ends.astype("<i8"))
    return file.finish_with_sums() | _zeros(
        folder, "origins", len(ends), len(ends) * ORIGIN.itemsize
    )


def _zeros(folder: Folder, role: str, key: int, size: int) -> dict[str, str]:
    """Create a sparse file. Its pages' checksums are real, and its own, its name, is made up."""
    sums = page_sums(bytes(PAGE)) * int(size // PAGE) + page_sums(bytes(int(size % PAGE)))
    files = {role: digest([role, key]), f"{role}_sums": checksum(sums)}
    folder.write(shard_file(checksum(sums), f"{role}_sums"), sums)
    path = Path(folder.where(shard_file(files[role], role)))
    path.parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        file.truncate(size)
    return files

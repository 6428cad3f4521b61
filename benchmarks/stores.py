"""Datasets of shapes that no quick build gives, made with the store's internal parts."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from tokenloom.core.hashing import digest
from tokenloom.core.records import Place
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import ORIGIN, Manifest, Shard, Split, shard_file
from tokenloom.store.writer import SHARD_TOKENS, HashedFile, ShardWriter

MEAN_DOCUMENT_TOKENS = 1000


def write_many_shards(path: Path, flat: Path, *, shards: int) -> None:
    """The tokens of `flat` in equal shards. A document that lies across a border becomes two."""
    tokens = np.memmap(flat / "tokens.bin", np.uint16, mode="r")
    cuts = np.linspace(0, len(tokens), shards + 1).astype(np.int64)
    borders = np.union1d(np.load(flat / "ends.npy"), cuts)
    written = []
    with lock_folder(path) as folder:
        for first, last in pairwise(np.searchsorted(borders, cuts)):
            lengths = np.diff(borders[first : last + 1])
            records, places = range(first + 1, last + 1), [Place(0)] * len(lengths)
            writer = ShardWriter(folder)
            writer.add(tokens[borders[first] : borders[last]], lengths, records, places)
            written += writer.finish()
        folder.commit(Manifest(dtype="uint16", splits={"train": Split.of(written)}), None)


def write_lengths(path: Path, lengths: np.ndarray) -> None:
    """Documents of these lengths, whose tokens are sparse zeros."""
    shards = []
    with lock_folder(path) as folder:
        for index, part in enumerate(np.array_split(lengths, -(-len(lengths) // 500_000))):
            ends, tokens = HashedFile(folder, "ends"), int(part.sum())
            ends.write(np.cumsum(part).astype("<i8"))
            files = {
                "ends": ends.finish(),
                "origins": _hole(path, "origins", index, len(part) * ORIGIN.itemsize),
                "tokens": _hole(path, "tokens", index, tokens * 2),
            }
            shards.append(Shard(len(part), tokens, files))
        folder.commit(Manifest(dtype="uint16", splits={"train": Split.of(shards)}), None)


def write_sparse(path: Path, *, tokens: int) -> Manifest:
    """Full-size shards of zeros that take a few MB of disk.

    Document ends are real, and shards of one size share them. The sparse files have made-up
    checksums, since hashing them would take hours; only a file that changes is ever checked.
    """
    sizes = np.diff([*range(0, tokens, SHARD_TOKENS), tokens]).tolist()
    generator = np.random.default_rng(0)
    with lock_folder(path) as folder:
        shared = {}
        for size in sorted(set(sizes)):
            cuts = generator.integers(1, size, size // MEAN_DOCUMENT_TOKENS)
            ends = np.union1d(cuts, [size]).astype("<i8")
            file = HashedFile(folder, "ends")
            file.write(ends)
            origins = _hole(path, "origins", size, len(ends) * ORIGIN.itemsize)
            shared[size] = len(ends), {"ends": file.finish(), "origins": origins}
        shards = []
        for index, size in enumerate(sizes):
            documents, files = shared[size]
            files = {**files, "tokens": _hole(path, "tokens", index, size * 2)}
            shards.append(Shard(documents, size, files))
        manifest = Manifest(dtype="uint16", splits={"train": Split.of(shards)})
        folder.commit(manifest, None)
    return manifest


def _hole(dataset: Path, role: str, key: int, size: int) -> str:
    """Create a sparse file of `size` bytes, and return its made-up checksum."""
    name = digest([role, key])
    path = dataset / shard_file(name, role)
    path.parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        file.truncate(size)
    return name

"""Which documents of a dataset an earlier version of it did not have.

A shard that both versions have is old, and is not read. Documents in the other shards are compared
by a hash of their tokens, which takes under 100 bytes of memory for each.
"""

from collections import Counter
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import UsageError, quoted
from tokenloom.core.hashing import Words
from tokenloom.store.items import find_parts
from tokenloom.store.manifest import require_same_tokenizer
from tokenloom.store.native import NativeStorage
from tokenloom.store.storage import Storage


def new_documents(now: Storage, version: object) -> Callable[[Indices], NDArray[np.bool_]]:
    """Return a function that tells which documents are new. Of equal ones, the first are old."""
    if not (isinstance(now, NativeStorage) and now.version):
        raise UsageError(f"Only a tokenloom dataset has versions, and {now.location} is not one.")
    if not isinstance(version, str):
        raise UsageError(
            f"since takes a version, as Dataset.version gives, not {quoted([version])}."
        )
    before = NativeStorage.open(now.location, now.split, version)
    owners = f"Version {version}", f"version {now.version}"
    require_same_tokenizer(zip(owners, (s.manifest.tokenizer for s in (before, now)), strict=True))
    changed, gone = _shards_not_in(now, before), _shards_not_in(before, now)
    is_new = _unmatched(_hashes(now, changed), _hashes(before, gone)) if gone else None
    firsts, is_changed = to_offsets(now.shards.documents), np.zeros(len(now.shards.documents), bool)
    is_changed[changed] = True
    shifts = firsts[:-1] - to_offsets(now.shards.documents * is_changed)[:-1]

    def are_new(documents: Indices) -> NDArray[np.bool_]:
        found = is_changed[shards := find_parts(firsts, documents)]
        if is_new is not None:
            found[found] = is_new[(documents - shifts[shards])[found]]
        return found

    return are_new


def _shards_not_in(ours: NativeStorage, theirs: NativeStorage) -> list[int]:
    left, missing = Counter(shard.content for shard in theirs.all_shards()), []
    for number, shard in enumerate(ours.all_shards()):
        left[content := shard.content] -= 1
        if left[content] < 0:
            missing.append(number)
    return missing


def _hashes(storage: NativeStorage, shards: list[int]) -> Words:
    firsts, parts = to_offsets(storage.shards.documents).tolist(), [np.zeros(0, np.uint64)]
    for shard in shards:
        for _, edges in storage.runs(firsts[shard], firsts[shard + 1]):
            ids = storage.tokens.read(edges[0], edges[-1]).astype(np.uint32, copy=False).data
            pairs = pairwise((edges - edges[0]).tolist())
            parts.append(
                np.array([xxhash.xxh3_64_intdigest(ids[a:b]) for a, b in pairs], np.uint64)
            )
    return np.concatenate(parts)


def _unmatched(ours: Words, theirs: Words) -> NDArray[np.bool_]:
    """Tell which of our hashes are left once each of theirs has been paired with an equal one."""
    order, theirs = np.argsort(ours, kind="stable"), np.sort(theirs)
    ordered, left = ours[order], np.empty(len(ours), bool)
    earlier = np.arange(len(ours)) - np.searchsorted(ordered, ordered)
    left[order] = earlier >= np.searchsorted(theirs, ordered, "right") - np.searchsorted(
        theirs, ordered
    )
    return left

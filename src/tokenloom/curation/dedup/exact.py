"""Exact copies: documents with one text, and with the same ids and columns where those say more."""

import os
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import xxhash

from tokenloom.core.hashing import scramble
from tokenloom.core.wording import count
from tokenloom.curation.dedup import DedupFindings
from tokenloom.curation.dedup.documents import Bits, Numbering, PieceGroup, bits_in, group_pieces
from tokenloom.curation.dedup.partitions import (
    Partition,
    Partitions,
    RowFile,
    Rows,
    as_rows,
    joined,
    map_in_order,
    repeats_in,
    write_run,
)
from tokenloom.curation.dedup.signatures import TextHashes
from tokenloom.curation.pieces import Runner
from tokenloom.curation.texts import is_chat
from tokenloom.store.folder import Folder
from tokenloom.store.storage import Storage

EXACT = 0
"""Stands in a drop's row for the similarity of an exact copy."""


def find_exact(
    runner: Runner, numbering: Numbering, alive: Bits, findings: DedupFindings
) -> list[RowFile]:
    """Take all but the first of equal documents out of `alive`, and return their drops.

    A drop's row has the hash of the first copy's number, the document, that copy, and `EXACT`.
    """
    by_ids = _need_ids(numbering.storages)
    findings.warnings += _incomparable(numbering.storages, by_ids)
    groups = group_pieces(runner, numbering, TextHashes(), 1, alive)
    keyed = map_in_order(runner, partial(_write_keys, runner.scratch, numbering, by_ids), groups)
    if unknown := sum(number for _, number in keyed):
        findings.warnings.append(
            f"Exact deduplication left out {count(unknown, 'document')} with unknown tokens, since "
            "the texts behind those may differ."
        )
    with Partitions(runner, joined([runs for runs, _ in keyed])) as tasks:
        found = map_in_order(runner, partial(_write_copies, numbering), tasks)
    alive &= ~bits_in(runner, numbering, joined([copies for copies, _ in found]))
    return joined([drops for _, drops in found])


def _need_ids(storages: Sequence[Storage]) -> list[bool]:
    """Tell for each corpus whether its text alone would make different documents equal.

    A text shows no weights, labels or sides, and does not tell control tokens apart. A build of
    plain text has none of those unless it was asked for them.
    """
    settings = [storage.manifest.settings for storage in storages]
    has_control_ids = any(not own or own.get("allow_special") for own in settings)
    for_all = has_control_ids and len(set(map(_encoding, storages))) == 1
    return [for_all or is_chat(storage) or bool(storage.manifest.columns) for storage in storages]


def _encoding(storage: Storage) -> tuple[object, ...]:
    info = storage.manifest.tokenizer
    return (info.fingerprint, info.bos_id, storage.eos_id) if info else ()


def _incomparable(storages: Sequence[Storage], by_ids: list[bool]) -> Iterator[str]:
    """Name the corpora of which no document can equal one of the last."""
    forms = [
        needs_ids and (_encoding(storage), sorted(storage.manifest.columns))
        for storage, needs_ids in zip(storages, by_ids, strict=True)
    ]
    others = (s.location for s, form in zip(storages, forms, strict=True) if form != forms[-1])
    for name in dict.fromkeys(map(os.path.basename, others)):  # the view keeps this warning
        yield (
            f"No document counts as an exact copy of one in {name}: conversations and data "
            "with columns are compared by their ids and columns, and it has another tokenizer or "
            "other columns. Only near deduplication compares their texts."
        )


def _write_keys(
    folder: Folder, numbering: Numbering, by_ids: list[bool], group: PieceGroup
) -> tuple[list[RowFile], int]:
    """Write rows of a hash's two halves and a number. Count the documents that have no hash."""
    parts, unknown = [], 0
    for piece in group.pieces:
        hashes, members = piece.saved.read()["hash"], piece.members()
        chosen = np.flatnonzero(members & (hashes[:, 0] | hashes[:, 1] != 0))
        unknown += int(members.sum()) - len(chosen)
        if by_ids[piece.corpus]:
            hashes = _hash_ids(numbering.storages[piece.corpus], piece.first, piece.stop)
        numbers = numbering.firsts[piece.corpus] + piece.first + chosen
        parts.append(as_rows(hashes[chosen, 0], hashes[chosen, 1], numbers))
    return write_run(folder, np.concatenate(parts)), unknown


def _hash_ids(storage: Storage, first: int, stop: int) -> Rows:
    """Hash the ids and the columns of each document."""
    digests, infos = bytearray(), sorted(storage.manifest.columns.items())
    form = repr([_encoding(storage), [(name, info.width) for name, info in infos]]).encode()
    for low, edges in storage.runs(first, stop):
        arrays = [(storage.tokens.read(edges[0], edges[-1]).astype("<u4"), edges - edges[0])]
        for name, info in infos:
            own = edges if info.per == "token" else (low + np.arange(len(edges))) * info.width
            arrays.append((storage.columns[name].read(own[0], own[-1]), own - own[0]))
        columns = [(values.data, places.tolist()) for values, places in arrays]
        for document in range(len(edges) - 1):
            state = xxhash.xxh3_128(form)
            for values, places in columns:
                state.update(values[places[document] : places[document + 1]])
            digests += state.digest()
    return np.frombuffer(digests, np.uint64).reshape(-1, 2)


def _write_copies(
    numbering: Numbering, partition: Partition
) -> tuple[list[RowFile], list[RowFile]]:
    """Write the keys of all later copies, and the drops of those that are not protected."""
    copies, drops = [], []
    for later, firsts, _ in repeats_in(partition, columns=2):
        copies += write_run(partition.folder, as_rows(numbering.to_keys(later[:, 2])))
        is_lost = later[:, 2] >= numbering.first_unprotected
        lost, twins = later[is_lost, 2], firsts[is_lost, 2]
        rows = as_rows(scramble(twins.copy()), lost, twins, np.full(len(lost), EXACT))
        drops += write_run(partition.folder, rows)
    return copies, drops

"""The whole search: exact copies, then near ones, and then all drops in the order of documents."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tokenloom.curation.dedup import DedupFindings, DedupInput, Duplicates
from tokenloom.curation.dedup.documents import Numbering
from tokenloom.curation.dedup.exact import EXACT, find_exact
from tokenloom.curation.dedup.near import find_near
from tokenloom.curation.dedup.partitions import (
    Partition,
    Partitions,
    RowFile,
    Rows,
    joined,
    map_in_order,
    repeats_in,
    write_run,
)
from tokenloom.curation.dedup.signatures import MinHashes, TextHashes
from tokenloom.curation.pieces import Measure, Runner


def measures_for(threshold: float | None) -> list[Measure]:
    return [TextHashes()] if threshold is None else [TextHashes(), MinHashes()]


def find_duplicates(
    runner: Runner, corpora: Sequence[DedupInput], threshold: float | None, findings: DedupFindings
) -> Iterator[Duplicates]:
    for corpus in corpora:
        runner.ensure(corpus.storage, measures_for(threshold))
    numbering = Numbering(corpora)
    alive = numbering.bits_of(corpora)
    exact = find_exact(runner, numbering, alive, findings)
    near = [] if threshold is None else find_near(runner, numbering, threshold, alive, findings)
    with Partitions(runner, near + exact) as tasks:
        runs = joined(map_in_order(runner, partial(_write_drops, numbering), tasks))
    with Partitions(runner, runs, numbering.key_bits) as tasks:
        for task in tasks:
            yield from _as_duplicates(numbering, task.read())


def _write_drops(numbering: Numbering, partition: Partition) -> list[RowFile]:
    """Write drops again by document. The copies of a near duplicate get its twin and its value.

    Such copies have the key of that duplicate's own drop, which comes before them.
    """
    runs = []
    for later, firsts, new in repeats_in(partition):
        later[:, 2:] = firsts[:, 2:]
        rows = np.concatenate([new, later])[:, 1:]
        rows[:, 0] = numbering.to_keys(rows[:, 0])
        runs += write_run(partition.folder, rows)
    return runs


def _as_duplicates(numbering: Numbering, rows: Rows) -> Iterator[Duplicates]:
    rows, low = rows[np.argsort(rows[:, 0])], 0
    for corpus, documents in numbering.by_corpus(numbering.from_keys(rows[:, 0])):
        own, low = rows[low : low + len(documents)], low + len(documents)
        is_exact = own[:, 2] == EXACT
        values = np.where(is_exact, 1.0, own[:, 2].view(np.float64))
        twins = numbering.locate(own[:, 1].astype(np.int64))
        yield Duplicates(corpus, documents, is_exact, values, *twins)

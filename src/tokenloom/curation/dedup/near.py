"""Near duplicates: candidates are compared in full, and then decided in their order.

Whether a document goes depends on whether its twin stays, so the decisions are sequential. They
need only bits and the pairs that reach the threshold. All else is mapped on the executor.

It takes up to three rounds. The first gives a document only the first member of each of its
buckets, which settles nearly all. A document that stays while some of its candidates were left out
waits for the next round, which has wider limits, and buckets without the documents that went.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.hashing import scramble
from tokenloom.core.spelling import option
from tokenloom.core.wording import count
from tokenloom.curation.dedup import DedupFindings
from tokenloom.curation.dedup.buckets import Buckets, Round
from tokenloom.curation.dedup.documents import Bits, Numbering
from tokenloom.curation.dedup.kernel_constants import CAPPED, NO_CANDIDATE, TWIN_SHIFT
from tokenloom.curation.dedup.partitions import (
    Partition,
    Partitions,
    RowFile,
    Rows,
    as_rows,
    first_equals,
    map_in_order,
    write_run,
)
from tokenloom.curation.dedup.signatures import Banding, shingles_of
from tokenloom.curation.pieces import Runner
from tokenloom.store.preferences import preference_form
from tokenloom.store.storage import Storage

ROUNDS = Round(1, 0, 4), Round(3, 1, 16), Round(12, 12, 64)
TOKENS_AT_ONCE = 1 << 21
"""The most tokens that are decoded together, unless one pair has more."""
_TOKEN_SPEED = 20e6
"""The tokens that are decoded and compared in a second."""
_ROWS_FOR_A_DOCUMENT = 4
"""A guess at how many proposed pairs there are for each document that is decoded."""
_TASK_SECONDS = 2


def find_near(
    runner: Runner, numbering: Numbering, threshold: float, alive: Bits, findings: DedupFindings
) -> list[RowFile]:
    """Take the near duplicates out of `alive`, and return their drops.

    A drop's row has the hash of the document's number, that number, its twin, and their similarity.
    """
    if not alive.any():
        return []
    findings.warnings += _shared_contexts(numbering.storages[-1])
    buckets = Buckets(runner, numbering, Banding.for_threshold(threshold))
    members = buckets.find_crowded() & alive
    undecided = members.copy()
    undecided[: numbering.first_unprotected // 8] = 0
    tokens = sum(storage.num_tokens for storage in numbering.storages)
    rows_a_second = _TOKEN_SPEED * _ROWS_FOR_A_DOCUMENT * numbering.firsts[-1] / max(tokens, 1)
    size, drops = int(rows_a_second * _TASK_SECONDS) + 1, []
    for limits in ROUNDS:
        if not undecided.any():
            break
        members &= alive
        pairs = buckets.propose(members, undecided, limits)
        work = partial(_write_matches, numbering, threshold, limits.in_all)
        with Partitions(runner, pairs, numbering.key_bits, size) as tasks:
            found = map_in_order(runner, work, tasks, 16 * rows_a_second)
        undecided[:] = 0
        for runs, compared in found:
            findings.compared += compared
            for run in runs:
                matches = Partition.whole(runner.scratch, run).read()
                runner.scratch.remove([run.name])
                rows, capped = _decide(matches, limits != ROUNDS[-1], alive, undecided)
                drops += write_run(runner.scratch, rows)
                findings.capped += capped
    if findings.capped:
        findings.warnings.append(
            f"Near deduplication kept {count(findings.capped, 'document')} without comparing all "
            "their candidates, since very many others resemble them. Some may be near duplicates."
        )
    return drops


def _shared_contexts(storage: Storage) -> Iterator[str]:
    """Warn of data whose samples are meant to have most of their text in common."""
    is_by_reply = storage.manifest.settings.get("train_on") == "each"
    if is_by_reply or preference_form(storage):
        what = "The samples of one conversation" if is_by_reply else "The answers to one prompt"
        yield (
            f"{what} count as near duplicates if they share most of their text. To keep them all, "
            f"use {option('dedup', 'exact')}."
        )


def _write_matches(
    numbering: Numbering, threshold: float, most: int, partition: Partition
) -> tuple[list[RowFile], int]:
    """Compare a range of documents with their candidates, and count the comparisons.

    Write sorted rows of a document, a twin and their similarity. A capped document also gets a row
    with the twin -1.
    """
    documents, candidates, capped = _choose(numbering, partition.read(), most)
    values = _similarities(numbering, documents, candidates, threshold)
    close = np.flatnonzero(values)
    matches = as_rows(documents[close], candidates[close], values[close].view(np.uint64))
    marks = as_rows(capped, np.full(len(capped), -1), np.zeros(len(capped)))
    rows = np.concatenate([matches, marks])
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    return write_run(partition.folder, rows), len(documents)


def _choose(numbering: Numbering, pairs: Rows, most: int) -> tuple[Indices, Indices, Indices]:
    """Return the sorted distinct pairs, with at most `most` for a document, and the capped ones.

    Half of a document's candidates are the earliest, and the others have the closest sketches.
    """
    pairs = pairs.compress(first_equals(pairs, 2) == np.arange(len(pairs)), axis=0)
    documents, words = numbering.from_keys(pairs[:, 0]), pairs[:, 1].astype(np.int64)
    capped = documents[words & CAPPED != 0]
    words &= ~CAPPED
    order = np.lexsort((words, documents))
    documents, words = documents[order], words[order]
    is_new = np.diff(documents, prepend=-1) | np.diff(words, prepend=-1) != 0
    is_real = is_new & (words != NO_CANDIDATE)
    documents, words = documents[is_real], words[is_real]
    places = np.arange(len(documents))
    starts = np.maximum.accumulate(places * (np.diff(documents, prepend=-1) != 0))
    is_beyond = places - starts >= most
    if is_beyond.any():
        distances = np.where(places - starts < most // 2, 0, words & NO_CANDIDATE)
        chosen = np.sort(np.argsort(starts << 8 | distances, kind="stable")[~is_beyond])
        capped = np.concatenate([capped, documents[is_beyond]])
        documents, words = documents[chosen], words[chosen]
    return documents, words >> TWIN_SHIFT, _distinct(capped)


def _distinct(numbers: Indices) -> Indices:
    """Do what `np.unique` does, by a sort that is many times quicker than its hash table."""
    numbers = np.sort(numbers)
    distinct: Indices = numbers[np.diff(numbers, prepend=-1) != 0]
    return distinct


def _similarities(
    numbering: Numbering, documents: Indices, candidates: Indices, threshold: float
) -> NDArray[np.float64]:
    """Compute each pair's true similarity from the texts. It is 0 if it is under the threshold."""
    from tokenloom.curation.dedup.kernels import compare

    values, waiting = np.empty(len(documents)), [(0, len(documents))] if len(documents) else []
    while waiting:
        low, high = waiting.pop()
        pairs = np.stack([documents[low:high], candidates[low:high]], axis=1)
        numbers = _distinct(pairs.ravel())
        parts = min(-(-int(numbering.lengths(numbers).sum()) // TOKENS_AT_ONCE), high - low)
        if parts > 1:
            edges = [low + (high - low) * part // parts for part in range(parts + 1)]
            waiting += zip(edges[-2::-1], edges[:0:-1], strict=True)
            continue
        shingles, offsets = shingles_of(numbering.texts(numbers))
        table = np.empty(8 * int(np.diff(offsets).max()) + 16, np.uint64)
        sizes, places = np.empty((len(numbers), 2), np.int64), np.searchsorted(numbers, pairs)
        compare(shingles, offsets, places, float(threshold), table, sizes, values[low:high])
    return values


def _decide(matches: Rows, may_wait: bool, alive: Bits, waiting: Bits) -> tuple[Rows, int]:
    """Change the two sets, and return the drops, and how many capped documents were kept."""
    from tokenloom.curation.dedup.kernels import decide

    documents, twins, values = matches.T.copy().view(np.int64)
    taken = np.zeros(len(matches), bool)
    capped = decide(documents, twins, values.view(np.float64), may_wait, alive, waiting, taken)
    return as_rows(scramble(matches[taken, 0]), *matches[taken].T), capped

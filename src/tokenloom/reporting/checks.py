"""`check`: one pass over the files for their checksums, and one over the documents."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, Mask
from tokenloom.core.errors import Error, UsageError, quoted
from tokenloom.core.hashing import checksum_of
from tokenloom.core.records import Origin
from tokenloom.core.spelling import option, spell
from tokenloom.core.threads import thread_map
from tokenloom.core.wording import count
from tokenloom.io import remote
from tokenloom.io.inputs import stat_file
from tokenloom.io.urls import is_url
from tokenloom.reporting.duplicates import DuplicateFinder
from tokenloom.reporting.findings import CheckResult, Findings, describe_document
from tokenloom.reporting.near_duplicates import NearDuplicateEstimate
from tokenloom.reporting.preferences import PreferenceTally, count_targets
from tokenloom.store.manifest import MAX_ID, Manifest, Tokenizing, require_same_tokenizer
from tokenloom.store.preferences import preference_form, sequence_edges
from tokenloom.store.storage import Storage

Ids = NDArray[Any] | None
"""The ids of a run of documents, or None for one document that is too long to hold in memory."""


def check(
    splits: Sequence[Storage], against: Sequence[Storage], *, checksums_only: bool
) -> CheckResult:
    findings = Findings()
    skipped = list(_check_comparable(splits[0], against[0])) if against else []
    files, faults = _checksum_faults(splits)
    if not files:
        if checksums_only:
            flag = option("checksums_only", True)
            raise UsageError(f"{splits[0].location} has no checksums. Leave out {flag}.")
        skipped.append("checksums, which this format lacks")
    findings.add("damaged files", len(faults), ({"text": fault} for fault in faults))
    if faults or checksums_only:
        skipped.append("the documents")
    else:
        if not splits[0].manifest.tokenizer:
            skipped.append(spell(f"the vocabulary, BOS and EOS, which need {option('tokenizer')}"))
        if splits[0].from_rows:
            skipped.append("BOS, EOS, lengths and duplicates, since rows cut documents apart")
        skipped += _check_spelled_out(splits[0].manifest, findings)
        unknown = _unknown_id(splits[0])
        similar = NearDuplicateEstimate(splits)
        with DuplicateFinder(splits, against) as duplicates:
            try:
                for number, storage in enumerate(splits):
                    _check_documents(storage, findings, (duplicates, similar), number, unknown)
                similar.report(findings)
            except Error as error:
                findings.add("broken structure", 1, [{"text": str(error)}])
            else:
                duplicates.compare(findings)
    listed = findings.as_json()
    return CheckResult(
        damaged=any(found["severity"] == "damage" for found in listed),
        findings=listed,
        not_checked=skipped,
        documents=sum(storage.documents for storage in splits),
        tokens=sum(storage.num_tokens for storage in splits),
    )


def _check_comparable(own: Storage, other: Storage) -> Iterator[str]:
    """Raise if a comparison could not find a leak, and yield what it might miss."""
    ours, theirs = own.manifest.tokenizer, other.manifest.tokenizer
    require_same_tokenizer([(own.location, ours), (other.location, theirs)])
    eos_id = option("eos_id")
    for storage in (own, other):
        if not storage.has_boundaries:
            raise UsageError(f"{storage.location} has no documents to compare. Pass {eos_id}.")
    kinds = [preference_form(storage) or storage.manifest.kind for storage in (own, other)]
    if kinds[0] != kinds[1]:
        rows = set(kinds) == {"rows", "text"}
        or_cut = f", or cut rows into documents with {eos_id}" if rows else ""
        raise UsageError(
            f"{own.location} holds {kinds[0]} and {other.location} holds "
            f"{kinds[1]}, and only whole documents are compared. Build both the same "
            f"way{or_cut}."
        )
    if own.manifest.kind == "preferences":
        yield "prompts that the other data has with other answers"
    if not (ours and theirs):
        yield "that the other data has the same tokenizer"
    if own.manifest.kind == "rows" or own.from_rows or other.from_rows:
        yield "overlap in documents that cross from one row to the next"


def _checksum_faults(splits: Sequence[Storage]) -> tuple[int, list[str]]:
    """Hash every file. Return how many there are, and what is wrong with each damaged one."""
    hashed, faults = 0, dict[str, None]()
    try:
        files = (pair for storage in splits for pair in storage.checksums())
        for fault in thread_map(_checksum_fault, files, 4):
            hashed += 1
            faults.update({fault: None} if fault else {})
    except Error:
        if not faults:  # otherwise the table of shards is damaged, and has been reported
            raise
    return hashed, list(faults)


def _checksum_fault(entry: tuple[str, str]) -> str | None:
    path, expected = entry
    if not (file := stat_file(path)):
        return f"{path}: missing"
    if is_url(path) and checksum_of(remote.chunks(path, 0, file.size)) == expected:
        return None  # a mismatch may come from the network, so it is read again with more care
    found = checksum_of(file.chunks(0, file.size, 1 << 18))
    return None if found == expected else f"{path}: its checksum is {found}, not {expected}"


def _check_spelled_out(manifest: Manifest, findings: Findings) -> Iterator[str]:
    """Report what the build counted, since ids may have lost the spelling. Yield what it missed."""
    counts = manifest.ledger.tokenizing or Tokenizing()
    name = "control tokens spelled out" + ("" if manifest.kind == "text" else " in messages")
    examples = []
    for example in counts.examples:
        origin = Origin(example.file, example.record, example.member)
        examples.append({"origin": asdict(origin), "text": f"{origin}: {quoted([example.token])}"})
    findings.add(name, sum(counts.spelled_out.values()), examples)
    if missed := manifest.ledger.kept - counts.documents:
        where = count(missed, "document")
        yield f"control tokens spelled out in {where}, since no build has counted them"


def _unknown_id(storage: Storage) -> int | None:
    if not ((info := storage.manifest.tokenizer) and (definition := storage.definition())):
        return None
    from tokenloom.tokenization.tokenizer import unknown_id  # `tokenizers` is slow to import

    id_ = unknown_id(definition)
    return None if id_ in (info.bos_id, storage.eos_id) else id_


def _check_documents(
    storage: Storage,
    findings: Findings,
    finders: Sequence[DuplicateFinder | NearDuplicateEstimate],
    number: int,
    unknown: int | None,
) -> None:
    if not storage.has_boundaries:
        findings.add("no document boundaries", storage.documents, [describe_document(storage, 0)])
    preferences = PreferenceTally(storage)
    for first, edges in storage.runs():
        ids = _check_ids(storage, first, edges, findings)
        for finder in finders:
            finder.add(number, first, edges, ids)
        if unknown is not None:
            _check_unknown(storage, first, edges, ids, unknown, findings)
        if storage.from_rows:
            continue
        cut = sequence_edges(storage, first, edges)
        faults = _bos_eos_faults(storage, cut, ids) if storage.has_boundaries else iter(())
        empty = "nothing to learn", _targets(storage, cut, ids) == 0
        for name, wrong in (*faults, empty, *preferences.faults(first, cut, ids)):
            documents = first + np.flatnonzero(wrong.reshape(len(edges) - 1, -1).any(axis=1))
            findings.add(
                name, len(documents), (describe_document(storage, d) for d in map(int, documents))
            )
        preferences.add(first, cut)
    for name, cases, note in preferences.imbalances():
        findings.add(name, cases, [{"split": storage.split, "text": f"{storage.split}: {note}"}])


def _check_ids(storage: Storage, first: int, edges: Indices, findings: Findings) -> Ids:
    """Report the ids that are outside the vocabulary, and return the run's ids."""
    info, ids, wrong = storage.manifest.tokenizer, None, dict[int, int]()
    highest = info.vocab_size - 1 if info else MAX_ID
    for start, ids in storage.pieces(edges):
        if ids.max(initial=0) > highest or ids.min(initial=0) < 0:
            places = np.flatnonzero((ids < 0) | (ids > np.uint64(highest)))
            owners = first + np.searchsorted(edges, start + places, "right") - 1
            wrong |= dict(zip(owners.tolist(), ids[places].tolist(), strict=True))
    notes = (
        describe_document(storage, d, f"id {id_}, not 0 to {highest}") for d, id_ in wrong.items()
    )
    findings.add("ids outside the vocabulary", len(wrong), notes)
    return ids if ids is not None and len(ids) == edges[-1] - edges[0] else None


def _check_unknown(
    storage: Storage, first: int, edges: Indices, ids: Ids, unknown: int, findings: Findings
) -> None:
    counts = np.zeros(len(edges) - 1, np.int64)
    for start, piece in storage.pieces(edges) if ids is None else [(edges[0], ids)]:
        counts += np.diff(np.searchsorted(start + np.flatnonzero(piece == unknown), edges))
    lengths = np.diff(edges)
    notes = (
        describe_document(storage, first + d, f"{counts[d]:,} of {lengths[d]:,} tokens")
        for d in map(int, np.flatnonzero(counts))
    )
    findings.add("unknown tokens", int(counts.sum()), notes)


def _id_at(storage: Storage, edges: Indices, ids: Ids, place: int) -> Indices:
    """Return each document's id at the index `place`, or -1 where a document is too short."""
    has = np.diff(edges) > (place if place >= 0 else -place - 1)
    places, found = (edges[:-1] if place >= 0 else edges[1:])[has] + place, np.full(len(has), -1)
    ones = np.ones_like(places)
    found[has] = storage.tokens.read_runs(places, ones) if ids is None else ids[places - edges[0]]
    return found


def _bos_eos_faults(storage: Storage, edges: Indices, ids: Ids) -> Iterator[tuple[str, Mask]]:
    """Yield the name of each possible finding, and which sequences it applies to."""
    info, kind, eos = storage.manifest.tokenizer, storage.manifest.kind, storage.eos_id
    for name, id_, place, inner in (
        ("BOS", info.bos_id if info else None, 0, 1),
        ("EOS", eos, -1, -2),
    ):
        if id_ is not None and kind != "rows":
            there = _id_at(storage, edges, ids, place) == id_
            yield f"doubled {name}", there & (_id_at(storage, edges, ids, inner) == id_)
            if kind == "text":
                yield f"missing {name}", ~there
    if kind in ("conversations", "preferences") and info and ids is not None:
        ends = np.isin(ids, [*info.special.values(), -1 if eos is None else eos])
        never_stops = _targets(storage, edges, ids, ends) == 0
        yield "missing EOS", never_stops & (_targets(storage, edges, ids) > 0)


def _targets(storage: Storage, edges: Indices, ids: Ids, among: Mask | bool = True) -> Any:
    """Count each sequence's targets, optionally only `among` some tokens."""
    return (
        np.maximum(np.diff(edges) - 1, 0) if ids is None else count_targets(storage, edges, among)
    )

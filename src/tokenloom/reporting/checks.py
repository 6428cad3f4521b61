"""`check`: one pass over the files for their checksums, and one over the documents."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import Error, UsageError
from tokenloom.core.hashing import checksum_of
from tokenloom.core.threads import thread_map
from tokenloom.io import remote
from tokenloom.io.inputs import stat_file
from tokenloom.io.urls import is_url
from tokenloom.reporting.duplicates import DuplicateFinder
from tokenloom.reporting.findings import Findings, Verdict, address
from tokenloom.store.manifest import MAX_ID, require_same_tokenizer
from tokenloom.store.storage import Storage


def check(
    splits: Sequence[Storage], against: Sequence[Storage], *, checksums_only: bool
) -> Verdict:
    findings, left_out = Findings(), list(_doubts(splits[0], against[0])) if against else []
    if not (files := {path: sum_ for s in splits for path, sum_ in s.checksums().items()}):
        if checksums_only:
            raise UsageError(f"{splits[0].location} has no checksums. Leave out --checksums-only.")
        left_out.append("checksums, which this format lacks")
    faults = list(filter(None, thread_map(_fault_of, files.items(), 4)))
    findings.add("damaged files", len(faults), ({"text": fault} for fault in faults))
    if faults or checksums_only:
        left_out.append("the documents")
    else:
        if not splits[0].manifest.tokenizer:
            left_out.append("the vocabulary, BOS and EOS, which need --tokenizer")
        if splits[0].from_rows:
            left_out.append("BOS, EOS, lengths and duplicates, since rows cut documents apart")
        with DuplicateFinder(splits, against) as twins:
            try:
                for number, storage in enumerate(splits):
                    _check_documents(storage, findings, twins, number)
            except Error as error:
                findings.add("broken structure", 1, [{"text": str(error)}])
            else:
                twins.compare(findings)
    listed = findings.listed()
    return Verdict(
        damaged=any(found["severity"] == "damage" for found in listed),
        findings=listed,
        not_checked=left_out,
        documents=sum(storage.documents for storage in splits),
        tokens=sum(storage.num_tokens for storage in splits),
    )


def _doubts(own: Storage, other: Storage) -> Iterator[str]:
    """Refuses a comparison that could not find a leak, and yields what it might miss."""
    ours, theirs = own.manifest.tokenizer, other.manifest.tokenizer
    require_same_tokenizer([(own.location, ours), (other.location, theirs)])
    for storage in (own, other):
        if not storage.has_boundaries:
            raise UsageError(f"{storage.location} has no documents to compare. Pass --eos-id.")
    if own.manifest.kind != other.manifest.kind:
        rows = {own.manifest.kind, other.manifest.kind} == {"rows", "text"}
        raise UsageError(
            f"{own.location} holds {own.manifest.kind} and {other.location} holds "
            f"{other.manifest.kind}, and only whole documents are compared. Build both the same "
            f"way{', or cut rows into documents with --eos-id' * rows}."
        )
    if not (ours and theirs):
        yield "that the other data has the same tokenizer"
    if own.manifest.kind == "rows" or own.from_rows or other.from_rows:
        yield "overlap in documents that cross from one row to the next"


def _fault_of(entry: tuple[str, str]) -> str | None:
    path, expected = entry
    if not (file := stat_file(path)):
        return f"{path}: missing"
    if is_url(path) and checksum_of(remote.chunks(path, 0, file.size)) == expected:
        return None  # else it is read with more care, since the fault may lie on the way
    found = checksum_of(file.chunks(0, file.size, 1 << 18))
    return None if found == expected else f"{path}: its checksum is {found}, not {expected}"


def _check_documents(
    storage: Storage, findings: Findings, twins: DuplicateFinder, number: int
) -> None:
    if not storage.has_boundaries:
        findings.add("no document boundaries", storage.documents, [address(storage, 0)])
    for first, edges in storage.runs():
        twins.add(number, first, edges, ids := _check_ids(storage, first, edges, findings))
        if storage.from_rows:
            continue
        faults = _framing(storage, edges, ids) if storage.has_boundaries else iter(())
        for name, wrong in (*faults, ("nothing to learn", _learned(storage, edges, ids) == 0)):
            documents = first + np.flatnonzero(wrong)
            findings.add(name, len(documents), (address(storage, d) for d in map(int, documents)))


def _check_ids(storage: Storage, first: int, edges: Indices, findings: Findings) -> Any:
    """Returns the ids, or None if they are one document that is too long to hold."""
    info, ids, wrong = storage.manifest.tokenizer, None, dict[int, int]()
    highest = info.vocab_size - 1 if info else MAX_ID
    for start, ids in storage.pieces(edges):
        if ids.max(initial=0) > highest or ids.min(initial=0) < 0:
            places = np.flatnonzero((ids < 0) | (ids > np.uint64(highest)))
            owners = first + np.searchsorted(edges, start + places, "right") - 1
            wrong |= dict(zip(owners.tolist(), ids[places].tolist(), strict=True))
    notes = (address(storage, d, f"id {id_}, not 0 to {highest}") for d, id_ in wrong.items())
    findings.add("ids outside the vocabulary", len(wrong), notes)
    return ids if ids is not None and len(ids) == edges[-1] - edges[0] else None


def _at(storage: Storage, edges: Indices, ids: Any, place: int) -> Indices:
    """Each document's id at `place`, which counts from its end if negative. -1 if it has none."""
    has = np.diff(edges) > (place if place >= 0 else -place - 1)
    places, found = (edges[:-1] if place >= 0 else edges[1:])[has] + place, np.full(len(has), -1)
    ones = np.ones_like(places)
    found[has] = storage.tokens.read_runs(places, ones) if ids is None else ids[places - edges[0]]
    return found


def _framing(storage: Storage, edges: Indices, ids: Any) -> Iterator[tuple[str, Any]]:
    info, kind, eos = storage.manifest.tokenizer, storage.manifest.kind, storage.eos_id
    for name, id_, place in (("BOS", info.bos_id if info else None, 0), ("EOS", eos, -1)):
        if id_ is not None and kind != "rows":
            there = _at(storage, edges, ids, place) == id_
            yield f"doubled {name}", there & (_at(storage, edges, ids, 1 + 3 * place) == id_)
            if kind == "text":
                yield f"missing {name}", ~there
    if kind == "conversations" and info and ids is not None:
        ends = np.isin(ids, [*info.special.values(), -1 if eos is None else eos])
        yield (
            "missing EOS",
            (_learned(storage, edges, ids, ends) == 0) & (_learned(storage, edges, ids) > 0),
        )


def _learned(storage: Storage, edges: Indices, ids: Any, among: Any = True) -> Any:
    """How many tokens of each document are targets."""
    if "weights" not in storage.columns or ids is None:
        return np.maximum(np.diff(edges) - 1, 0)
    before = to_offsets((storage.columns["weights"].read(edges[0], edges[-1]) != 0) & among)
    starts, stops = edges[:-1] - edges[0], edges[1:] - edges[0]
    return before[stops] - before[np.minimum(starts + 1, stops)]

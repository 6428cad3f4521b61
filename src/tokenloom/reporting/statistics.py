"""The numbers of a report. Counts take one pass over all tokens; the rest comes from samples."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error, UsageError
from tokenloom.core.hashing import key_of
from tokenloom.core.spelling import option
from tokenloom.loading.features import values_by_name
from tokenloom.loading.loader import Loader
from tokenloom.loading.objectives import Objective
from tokenloom.loading.order.permutation import permute
from tokenloom.loading.packing.base import Packing
from tokenloom.loading.packing.unsaved import UnsavedBestFit, UnsavedBucketed, UnsavedPadded
from tokenloom.loading.packing.windows import Concat, RandomWindows
from tokenloom.loading.stream import NoRows
from tokenloom.reporting.drops import curation_report
from tokenloom.reporting.preferences import PreferenceTally
from tokenloom.store import describe
from tokenloom.store.dataset import Dataset, Decode, decoder_of, storage_of
from tokenloom.store.preferences import (
    StoredSequence,
    label_of,
    preference_form,
    sequence_edges,
    sequences_of,
)
from tokenloom.store.storage import Storage

SAMPLE = 4000
_SHOWN, _SHOWN_TOKENS, _DECODED_TOKENS = 6, 300, 4096
_COMMON = 10
_MAX_ID = 1 << 24
_LENGTHS = np.unique(np.append(0, np.ceil(2 ** (np.arange(4 * 56) / 4)).astype(np.int64)))
_ONE_RANK: dict[str, Any] = {"rank": 0, "world_size": 1, "features": False}


def statistics(data: Dataset, seq_len: int, objective: Objective | None) -> dict[str, Any]:
    storage = storage_of(data)
    if not storage.num_tokens:
        raise Error(f"{storage.location} ({storage.split}) holds no tokens.")
    if objective and (form := preference_form(storage)):
        raise UsageError(
            f"{storage.location} holds {form}, in which nothing is hidden. "
            f"Leave out {option('objective')}."
        )
    decode = decoder_of(data, keep_ends=True) if data.vocab_size else None
    sample = _sample(storage.documents)
    facts = describe.facts(storage.manifest)
    return {
        "location": storage.location,
        "is_unsaved_view": "view" in storage.opened_with,
        "split": storage.split,
        "documents": storage.documents,
        "tokens": storage.num_tokens,
        **{name: facts[name] for name in ("kind", "tokenizer", "ledger", "files", "splits")},
        "curation": curation_report(data),
        "hiding": objective and _masking(data, seq_len, objective),
        **_counts(storage, decode),
        "sampled": len(sample),
        "by_file": _by_file(data, np.sort(sample)) if decode else [],
        "features": {name: _spread(v) for name, v in values_by_name(data, sample).items()},
        "attributes": _attributes(storage, np.sort(sample)),
        "seq_len": seq_len,
        "packings": list(_packings(data, seq_len)),
        "samples": [
            _excerpt(storage, number, sequence, decode)
            for number in sample[:_SHOWN].tolist()
            for sequence in sequences_of(storage, number)
        ],
    }


def _sample(count: int) -> Indices:
    numbers = np.arange(min(count, SAMPLE))
    keys = np.full(len(numbers), key_of("report"), np.uint64)
    return permute(numbers, np.full_like(numbers, count), keys)


def _head(storage: Storage, document: int, tokens: int) -> tuple[int, int]:
    start, stop = storage.ends.offsets(document, document + 1).tolist()
    return start, min(stop, start + tokens)


def _counts(storage: Storage, decode: Decode | None) -> dict[str, Any]:
    documents, tokens = np.zeros((2, len(_LENGTHS)), np.int64)
    vocab_size = storage.manifest.tokenizer.vocab_size if storage.manifest.tokenizer else 0
    uses, supervised, longest = np.zeros(vocab_size, np.int64), 0, 0
    preferences = PreferenceTally(storage)
    for first, edges in storage.runs():
        preferences.add(first, cut := sequence_edges(storage, first, edges))
        bins = np.searchsorted(_LENGTHS, lengths := np.diff(cut), "right") - 1
        np.add.at(documents, bins, 1)
        np.add.at(tokens, bins, lengths)
        longest = max(longest, int(lengths.max()))
        for start, ids in storage.pieces(edges):
            if ids.min() < 0 or ids.max() >= _MAX_ID:
                raise Error(f"{storage.location} has ids of no vocabulary. Run `tokenloom check`.")
            found = np.bincount(ids.astype(np.int64), minlength=len(uses))
            found[: len(uses)] += uses
            uses = found
            if weights := storage.columns.get("weights"):
                supervised += int(np.count_nonzero(weights.read(start, start + len(ids))))
    weighted = "weights" in storage.columns
    low, high = np.flatnonzero(documents)[[0, -1]]
    ranked = np.argsort(-uses, kind="stable")[: np.count_nonzero(uses)]
    ranks = np.unique(np.geomspace(1, len(ranked), 200).round().astype(int))
    common = [
        {"id": id_, "text": decode and decode([id_]), "count": int(uses[id_])}
        for id_ in ranked[:20].tolist()
    ]
    return {
        "lengths": {
            "mean": storage.num_tokens / int(documents.sum()),
            "longest": longest,
            "edges": _LENGTHS[low : high + 2].tolist(),
            "documents": documents[low : high + 1].tolist(),
            "tokens": tokens[low : high + 1].tolist(),
        },
        "vocabulary": {
            "size": vocab_size or None,
            "used": len(ranked),
            "ranks": ranks.tolist(),
            "counts": uses[ranked[ranks - 1]].tolist(),
            "most_common": common,
        },
        "supervised_share": supervised / storage.num_tokens if weighted else None,
        "preferences": preferences.as_json(),
    }


def _by_file(data: Dataset, sample: Indices) -> list[dict[str, Any]]:
    """Measure bytes of decoded text per token, in the files with the most sampled tokens."""
    storage, decode = storage_of(data), decoder_of(data)
    tokens, sizes = Counter[str | None](), Counter[str | None]()
    for document in sample.tolist():
        ids = storage.tokens.read(*_head(storage, document, _DECODED_TOKENS)).tolist()
        tokens[file := storage.origin(document).file] += len(ids)
        sizes[file] += len(decode(ids).encode())
    return [
        {"file": file, "tokens": count, "bytes_per_token": sizes[file] / count}
        for file, count in tokens.most_common(25)
        if count
    ]


def _attributes(storage: Storage, sample: Indices) -> dict[str, dict[str, Any]]:
    """Describe each attribute's distribution: a histogram of numbers, or the most common values."""
    found: dict[str, dict[str, Any]] = {}
    for name, info in storage.attribute_infos.items():
        values = [v for v in storage.attribute(name, sample).to_pylist() if v is not None]
        counts, missing = Counter(values), len(sample) - len(values)
        entry: dict[str, Any] = {"type": info.type, "missing": missing, "distinct": len(counts)}
        found[name] = entry
        finite = np.array(values if info.type.endswith("64") else [], np.float64)
        if len(finite := finite[np.abs(finite) < 1e300]):
            entry |= _spread(finite)
        if len(finite) and len(counts) > _COMMON and np.ptp(finite) > np.abs(finite).max() * 1e-9:
            heights, edges = np.histogram(finite, 40)
            entry["histogram"] = {"edges": edges.tolist(), "documents": heights.tolist()}
        else:
            common = counts.most_common(3 if len(counts) == len(values) > _COMMON else _COMMON)
            entry["common"] = [
                {"value": value[:200] if isinstance(value, str) else value, "documents": documents}
                for value, documents in (sorted(common) if len(finite) else common)
            ]
    return found


def _spread(values: NDArray[np.float64]) -> dict[str, Any]:
    quantiles = np.quantile(values, [0, 0.05, 0.25, 0.5, 0.75, 0.95, 1]).tolist()
    return {"mean": float(values.mean()), "quantiles": quantiles}


def _suitable_packings(storage: Storage) -> list[Packing]:
    if preference_form(storage):
        overflows = "drop", "truncate", "truncate_left"
        return [
            kind(overflow=way) for kind in (UnsavedPadded, UnsavedBucketed) for way in overflows
        ]
    best_fits = [UnsavedBestFit(overflow=overflow) for overflow in ("split", "truncate", "drop")]
    one_per_row = UnsavedPadded(overflow="split"), UnsavedBucketed(overflow="split")
    return [Concat(), RandomWindows(), *best_fits, *one_per_row]


def _packings(data: Dataset, seq_len: int) -> Iterator[dict[str, Any]]:
    for packing in _suitable_packings(storage_of(data)):
        setting = {"packing": packing._name, "overflow": getattr(packing, "overflow", None)}
        try:
            loader = Loader(
                data, seq_len=seq_len, global_batch_size=32, packing=packing, **_ONE_RANK
            )
        except NoRows:
            yield setting | {"rows": 0, "padding_share": 0.0, "lost_targets": None}
            continue
        (source,) = (summary := loader.summary())["sources"].values()
        lost = sum(dropped["targets"] for dropped in source["dropped"].values())
        rows, padding = source["rows_per_epoch"], summary["padding_share"]
        yield setting | {"rows": rows, "padding_share": padding, "lost_targets": lost}


def _masking(data: Dataset, seq_len: int, objective: Objective) -> dict[str, Any]:
    """Measure the lengths and positions of masks or holes, on rows of one document each."""
    # Ids that no data uses stand in for special tokens, so the tokenizer need not have those yet.
    stand_ins = {"mask_id": _MAX_ID - 1, "hole_id": _MAX_ID - 2, "end_hole_id": _MAX_ID - 3}
    if not data.vocab_size:
        stand_ins["vocab_size"] = 1 << 16
    unset: dict[str, Any] = {k: v for k, v in stand_ins.items() if getattr(objective, k, 0) is None}
    objective = replace(objective, **unset)
    rows = max(1, min(SAMPLE, (1 << 22) // seq_len))
    options = {"seq_len": seq_len, "global_batch_size": rows, "objective": objective, **_ONE_RANK}
    batch = Loader(data, packing=UnsavedPadded(overflow="split"), **options).batch(0)
    lengths = batch.get("hole_lengths", np.where(batch["targets"] >= 0, 1, -1))
    row, column = np.nonzero(lengths >= 0)
    places = column / np.count_nonzero(batch["segment_ids"], axis=1)[row]
    return {
        "objective": objective._name,
        "rows": rows,
        "lengths": np.bincount(lengths[row, column]).tolist(),
        "positions": np.histogram(places, 20, (0, 1))[0].tolist(),
    }


def _excerpt(
    storage: Storage, document: int, sequence: StoredSequence, decode: Decode | None
) -> dict[str, Any]:
    """Split a sequence's start into pieces: a token, or the few that make up one character."""
    head = sequence.start, min(sequence.stop, sequence.start + _SHOWN_TOKENS)
    ids = storage.tokens.read(*head).tolist()
    weights = storage.columns["weights"].read(*head) if "weights" in storage.columns else None
    pieces, first, done = [], 0, 0
    for stop in range(1, len(ids) + 1):
        text = decode(ids[:stop]) if decode else "".join(f" {id_}" for id_ in ids[:stop])
        if not text.endswith("\ufffd") or stop - first >= 4 or stop == len(ids):
            learned = None if weights is None else bool(weights[first:stop].any())
            pieces.append({"ids": ids[first:stop], "text": text[done:], "supervised": learned})
            first, done = stop, len(text)
    length = sequence.stop - sequence.start
    origin = str(storage.origin(document))
    about = {"origin": origin, "attributes": storage.attributes_of([document])[0], "tokens": length}
    if preference_form(storage):
        about |= (
            {"side": sequence.side} if sequence.side else {"label": label_of(storage, document)}
        )
    return {"document": document, **about, "pieces": pieces}

"""Tracing: from a step to the documents in it, and from a document to its steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenloom.core.errors import UsageError, one_of, quoted
from tokenloom.core.spelling import option
from tokenloom.loading.ranks import Share
from tokenloom.loading.stream import BatchStream
from tokenloom.store.preferences import SIDES
from tokenloom.store.storage import Storage


@dataclass(frozen=True)
class Span:
    """The part of one document that is in a row: its inputs are `dataset[document][start:stop]`.

    The row of a pair has two, whose `side` is "chosen" and "rejected".

    >>> loader = tl.Loader(tl.write([[1, 2, 3], [4, 5]], "data"), seq_len=4, global_batch_size=1)
    >>> [(span.document, span.start, span.stop) for span in loader.trace(0)[0]]
    [(0, 0, 3), (1, 0, 1)]
    """

    __module__ = "tokenloom"

    source: str
    document: int
    start: int
    stop: int
    file: str | None
    record: int
    member: str | None = None
    side: str | None = None

    @property
    def attributes(self) -> dict[str, Any]:
        """The document's stored attributes. They are read when they are asked for."""
        storage: Storage | None = vars(self).get("_storage")
        return storage.attributes_of([self.document])[0] if storage else {}


def trace(stream: BatchStream, share: Share, step: int) -> list[list[Span]]:
    corpus, (_, spans) = stream.corpus, stream.locate(step, 1, share)
    rows: list[list[Span]] = [[] for _ in share.slots(stream.schedule.at(step).size)]
    segments = np.arange(len(spans.row)) - np.searchsorted(spans.row, spans.row) + 1
    allowed = np.flatnonzero(~stream.bans.cover(step, spans.start))
    spans, segments = spans.take(allowed), segments[allowed]
    documents = corpus.ends.find(spans.start)
    sources = np.searchsorted(corpus.document_bases, documents, "right") - 1
    columns = (column.tolist() for column in (*spans, documents, sources, segments))
    for row, start, length, document, source, segment in zip(*columns, strict=True):
        start -= int(corpus.ends.offsets(document, document)[0])
        name, document = corpus.names[source], document - int(corpus.document_bases[source])
        origin = corpus.present[name].origin(document)
        side = SIDES[len(rows[row])] if corpus.preferences == "pairs" else None
        span = Span(name, document, start, start + length, **vars(origin), side=side)
        rows[row].append(span)
        vars(span)["_segment"] = 1 if side else segment  # each side has arrays of its own
        if corpus.present[name].attribute_infos:
            vars(span)["_storage"] = corpus.present[name]
    return rows


def steps_of(stream: BatchStream, name: str | None, document: int, steps: range) -> list[int]:
    """Invert the packing, the shuffle and the mix. The cost grows with the number of hits."""
    present = stream.corpus.present
    if name is None and len(present) > 1:
        raise UsageError(f"Pass {option('source')} with one of {quoted(present)}.")
    name = next(iter(present)) if name is None else one_of(option("source"), name, present)
    source, document = stream.corpus.names.index(name), present[name].checked_index(document)
    start, stop = present[name].ends.offsets(document, document + 1).tolist()
    banned = stream.bans.first_step(name, document)
    end = steps.stop if banned is None else min(steps.stop, banned)
    found: set[int] = set()
    for phase in stream.phases:
        own = range(max(steps.start, phase.first), min(end, phase.stop or end))
        if own and phase.rows.counts[source]:
            rows = phase.rows.rows_of(source, document, start, stop)
            found |= phase.steps_of(source, rows, own) if rows else set()
    return sorted(found)


def segment_of(span: Span) -> int:
    """Return a span's number in `segment_ids`. A banned document leaves a gap in those."""
    return int(vars(span)["_segment"])

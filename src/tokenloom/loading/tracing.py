"""Tracing: from a step to the documents in it, and from a document to its steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError, one_of, quoted
from tokenloom.core.spelling import option
from tokenloom.loading.ranks import Share
from tokenloom.loading.stream import BatchStream
from tokenloom.store.preferences import SIDES
from tokenloom.store.storage import Storage

_CHUNK = 1 << 18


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
    documents = corpus.ends.find(spans.start)
    sources = np.searchsorted(corpus.document_bases, documents, "right") - 1
    columns = (column.tolist() for column in (*spans, documents, sources))
    for row, start, length, document, source in zip(*columns, strict=True):
        start -= int(corpus.ends.offsets(document, document)[0])
        name, document = corpus.names[source], document - int(corpus.document_bases[source])
        origin = corpus.present[name].origin(document)
        side = SIDES[len(rows[row])] if corpus.preferences == "pairs" else None
        span = Span(name, document, start, start + length, **vars(origin), side=side)
        rows[row].append(span)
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
    rows = stream.rows.rows_of(source, document, start, stop)
    found: set[int] = set()
    for stage in stream.schedule.stages if rows else ():
        part = range(
            max(steps.start, stage.first_step), min(steps.stop, stream.order.last_step(stage) + 1)
        )
        if part and source in stage.blend.interleave.sources:
            for draws in _draws(stream, source, rows, stream.order.draws_within(source, part)):
                hits = np.unique(stream.order.steps_of(stage, source, draws))
                found.update(hits[(part.start <= hits) & (hits < part.stop)].tolist())
    return sorted(found)


def _draws(stream: BatchStream, source: int, rows: list[range], within: range) -> Iterator[Indices]:
    """Yield the source's draws in `within` that give one of `rows`."""
    count = int(stream.rows.counts[source])
    epochs = range(within.start // count, (within.stop - 1) // count + 1)
    if len(within) < len(epochs) * sum(map(len, rows)):  # a huge document, and few steps
        edges = np.array([(run.start, run.stop) for run in rows]).ravel()
        for draws in _chunks(within):
            given = stream.shuffler.rows(np.full_like(draws, source), draws)
            yield draws[np.searchsorted(edges, given, "right") % 2 == 1]
        return
    for run in rows:
        for numbers in _chunks(range(len(epochs) * len(run))):
            epoch, row = np.divmod(numbers, len(run))
            draws = stream.shuffler.draws(source, epochs.start + epoch, run.start + row)
            yield draws[(within.start <= draws) & (draws < within.stop)]


def _chunks(numbers: range) -> Iterator[Indices]:
    return (np.arange(low, min(low + _CHUNK, numbers.stop)) for low in numbers[::_CHUNK])

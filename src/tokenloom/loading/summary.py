"""What a run will do with its data, worked out before it starts."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from tokenloom.core.errors import printable
from tokenloom.core.wording import count, table
from tokenloom.loading.phase import Phase
from tokenloom.loading.ranks import Share
from tokenloom.loading.stream import BatchStream

_MEASURED_STEPS = 1024
"""If widths vary, padding is known only after sorting, so it is measured on this many steps."""
_ENDLESS = 1 << 20
"""The padding of an endless run is that of so many steps."""


class LoaderSummary(dict[str, Any]):
    """A JSON-safe dict that prints as a table."""

    def __str__(self) -> str:
        rows = {name: "; ".join(_describe(source)) for name, source in self["sources"].items()}
        rows |= dict.fromkeys(self["absent"], "in weights, but not among the sources")
        length = "Endless" if self["steps"] is None else count(self["steps"], "step")
        return printable(f"{length}, {self['padding_share']:.1%} padding\n{table(rows)}")


def _describe(source: dict[str, Any]) -> Iterator[str]:
    lengths = source.get("lengths", [])
    used = ""
    if (epochs := source["epochs"]) is not None:
        shown = f"{epochs:,.0f}" if epochs >= 100 else f"{epochs:.3g}"
        used = f", {shown} epoch{'s' * (shown != '1')} ({count(source['rows'], 'row')})"
    at = f" at length {lengths[-1]['seq_len']:,}" if lengths else ""
    yield f"{count(source['rows_per_epoch'], 'row')} an epoch{at}{used}"
    for own in lengths or [source]:
        at = f" at length {own['seq_len']:,}" if lengths else ""
        for reason, lost in own["dropped"].items():
            documents, targets = (count(lost[f"{n}s"], n) for n in ("document", "target"))
            yield f"{reason}{at}: {documents}, {targets} dropped"
    if source.get("skipped_rows"):
        yield f"{count(source['skipped_rows'], 'row')} skipped"
    if source.get("banned"):
        yield f"{count(source['banned'], 'document')} banned"
    if source.get("passed_over"):
        yield f"changes of length pass over {count(source['passed_over'], 'target')}"
    for own in (own for own in lengths if own["repeated_share"]):
        yield (
            f"length {own['seq_len']:,} was not planned, so from step {own['first_step']:,} to the "
            f"epoch's end, {own['repeated_share']:.1%} of the targets are repeats"
        )


def summarize(stream: BatchStream, steps: int | None) -> LoaderSummary:
    stop = steps or stream.phases[-1].first + _ENDLESS
    if steps == 0 and stream.length is not None:
        stop = max(stream.length, 1)
    # A length that passes over the last epoch's rest has no steps, but its loss counts.
    begun = [p for p in stream.phases if p.first < stop or p.first == stop == p.end]
    phases = [(p, min(stop, p.stop or stop)) for p in begun]
    lengths: dict[str, list[dict[str, Any]]] = {name: [] for name in stream.corpus.present}
    positions = cells = 0.0
    for phase, end in phases:
        given, skipped = phase.given(end)
        rows = stream.schedule.row_of(end) - stream.schedule.row_of(phase.first)
        filled = 0.0
        for number, name in enumerate(stream.corpus.names):
            if name not in lengths:
                rows -= int(given[number])
            elif number in phase.sampler.shapes:
                counts = (int(given[number]), int(skipped[number])) if steps else (steps, steps)
                lengths[name].append(_at_one_length(phase, number, *counts))
                if phase.rows.counts[number]:
                    draws = range(given[number] + skipped[number])
                    filled += given[number] * phase.sampler.mean_length(number, draws)
        width: float = phase.seq_len
        if not stream.settings.packing._fixed_width:
            length, width = _measure_rows(stream, phase, end)
            filled = rows * length
        positions, cells = positions + filled, cells + rows * width
    sources = {name: _in_all(stream, name, own, steps) for name, own in lengths.items()}
    absent = [name for name in stream.corpus.names if name not in sources]
    padding = float(1 - positions / max(cells, 1))
    return LoaderSummary(steps=steps, padding_share=padding, sources=sources, absent=absent)


def _at_one_length(
    phase: Phase, source: int, rows: int | None, skipped: int | None
) -> dict[str, Any]:
    tally = phase.rows.tallies[source]
    return {
        "first_step": phase.first,
        "seq_len": phase.seq_len,
        "rows_per_epoch": phase.rows.rows_per_epoch(source),
        "positions_per_epoch": tally.positions,
        "dropped": {
            reason: {"documents": documents, "targets": targets}
            for reason, (documents, targets) in tally.dropped.items()
        },
        "rows": rows,
        "skipped_rows": skipped,
        "passed_over": int(phase.sampler.passed_over[source]),
        "repeated_share": phase.sampler.repeated.get(source, 0.0),
    }


def _in_all(
    stream: BatchStream, name: str, lengths: list[dict[str, Any]], steps: int | None
) -> dict[str, Any]:
    """Sum up a source's lengths. What an epoch has is given for the last of them."""
    last = (
        lengths[-1] if lengths else {"rows_per_epoch": 0, "positions_per_epoch": 0, "dropped": {}}
    )
    total = {key: last[key] for key in ("rows_per_epoch", "positions_per_epoch", "dropped")}
    total["rows"] = total["epochs"] = None
    if steps is not None:
        total["rows"] = sum(own["rows"] for own in lengths)
        total["epochs"] = _epochs_given(stream, name, lengths, steps)
    if stream.options.skip:
        total["skipped_rows"] = None if steps is None else sum(o["skipped_rows"] for o in lengths)
    if stream.bans.all:
        total["banned"] = stream.bans.count(name, steps)
    if stream.lengths[1:]:
        total |= {"passed_over": sum(own["passed_over"] for own in lengths), "lengths": lengths}
    return total


def _epochs_given(
    stream: BatchStream, name: str, lengths: list[dict[str, Any]], steps: int
) -> float:
    """Count a source's epochs, without skipped rows. An epoch may span several lengths."""
    if len(lengths) < 2:
        return float(sum(own["rows"] / (own["rows_per_epoch"] or 1) for own in lengths))
    source, edges = stream.corpus.names.index(name), [own["first_step"] for own in lengths]
    reached = [float(stream.repeats.epochs_before(step)[source]) for step in (*edges, steps)]
    return reached[-1] - sum(
        (after - before) * own["skipped_rows"] / (own["rows"] + own["skipped_rows"])
        for own, (before, after) in zip(lengths, pairwise(reached), strict=True)
        if own["skipped_rows"]
    )


def _measure_rows(stream: BatchStream, phase: Phase, stop: int) -> tuple[float, float]:
    """Measure a sequence's mean length without and with padding, on a phase's first steps."""
    step, positions, cells, sequences = phase.first, 0, 0, 0
    stop = min(stop, step + _MEASURED_STEPS, stream.schedule.next_change(step) or stop)
    while step < stop:
        picks, spans = stream.locate(step, min(stream.next_break(step), stop) - step, Share())
        height = stream.schedule.at(step).size * phase.rows.sequences
        positions += int(spans.length.sum()) + stream.options.bos_cells * len(spans.length)
        cells += int(picks.widths.sum()) * height
        sequences += len(picks.widths) * height
        step += len(picks.widths)
    return positions / max(sequences, 1), cells / max(sequences, 1)

"""What a run will do with its data, worked out before it starts."""

from typing import Any

from tokenloom.core.errors import printable
from tokenloom.core.wording import count, table
from tokenloom.loading.ranks import Share
from tokenloom.loading.stream import BatchStream

_MEASURED_STEPS = 1024
"""If widths vary, padding is known only after sorting, so it is measured on this many steps."""


class LoaderSummary(dict[str, Any]):
    """A JSON-safe dict that prints as a table."""

    def __str__(self) -> str:
        rows = {}
        for name, source in self["sources"].items():
            rows[name] = f"{count(source['rows_per_epoch'], 'row')} an epoch"
            if source["epochs"] is not None:
                rows[name] += f", {source['epochs']:,.3g} epochs ({count(source['rows'], 'row')})"
            for reason, lost in source["dropped"].items():
                documents, targets = (count(lost[f"{n}s"], n) for n in ("document", "target"))
                rows[name] += f"; {reason}: {documents}, {targets} dropped"
        rows |= dict.fromkeys(self["absent"], "in weights, but not among the sources")
        length = "Endless" if self["steps"] is None else count(self["steps"], "step")
        return printable(f"{length}, {self['padding_share']:.1%} padding\n{table(rows)}")


def summarize(stream: BatchStream, steps: int | None) -> LoaderSummary:
    schedule, counts = stream.schedule, stream.rows.counts
    horizon = stream.order.horizon(steps) if steps else schedule.at(0).size << 20
    taken = stream.order.given_before(steps).copy() if steps else schedule.taken(horizon)
    sources = {}
    positions = 0.0
    for number, name in enumerate(stream.corpus.names):
        if name not in stream.corpus.present:
            taken[number] = 0
            continue
        per_epoch, tally = stream.rows.rows_per_epoch(number), stream.rows.tallies[number]
        positions += taken[number] * stream.rows.mean_length(number) if counts[number] else 0
        used = int(taken[number]) if steps else steps
        sources[name] = {
            "rows_per_epoch": per_epoch,
            "positions_per_epoch": tally.positions,
            "dropped": {
                reason: {"documents": documents, "targets": targets}
                for reason, (documents, targets) in tally.dropped.items()
            },
            "rows": used,
            "epochs": None if used is None else used / (per_epoch or 1),
        }
    rows = int(taken.sum()) + (schedule.row_of(steps) - horizon if steps else 0)
    filled = positions / max(rows * stream.seq_len, 1)
    if not stream.packing._fixed_width:
        filled = _measure_fill(stream, steps)
    absent = [name for name in stream.corpus.names if name not in sources]
    return LoaderSummary(
        steps=steps, padding_share=float(1 - filled), sources=sources, absent=absent
    )


def _measure_fill(stream: BatchStream, steps: int | None) -> float:
    """Measure the share of cells that are not padding, on the first steps."""
    stage, order = stream.schedule.at(0), stream.order
    step, positions, cells = stage.first_step, 0, 0
    stop = min(max(steps or step + _MEASURED_STEPS, step + 1), order.last_step(stage) + 1)
    while step < min(stop, stage.first_step + _MEASURED_STEPS):
        picks, spans = stream.locate(step, min(order.next_break(step), stop) - step, Share())
        positions += int(spans.length.sum())
        cells += int(picks.widths.sum()) * stage.size * stream.rows.sequences
        step += len(picks.widths)
    return positions / max(cells, 1)

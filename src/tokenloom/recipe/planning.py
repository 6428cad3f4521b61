"""`plan`: what a recipe's run will read, worked out from counts alone."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from tokenloom.core.errors import UsageError, printable
from tokenloom.core.wording import amount, count
from tokenloom.loading.loader import feed_of
from tokenloom.loading.mix import epoch_limits
from tokenloom.loading.repeats import Repeats
from tokenloom.loading.stream import BatchStream
from tokenloom.recipe.keys import Table
from tokenloom.recipe.loading import RecipeLoading

_ENDLESS = 1 << 16
"""The shares of a stage without an end are those of so many steps."""
_MUCH_PADDING = 0.25
_MANY_DROPS = 0.1


class RecipePlan(dict[str, Any]):
    """A JSON-safe dict that prints as tables."""

    def __str__(self) -> str:
        parts = [f"{self['recipe']}: {headline(self)}"]
        for stage in self["stages"]:
            parts.append(f"{stage_title(stage)}\n{_columns(source_rows(stage['sources']))}")
        if self["stages"][1:] and self["steps"] is not None:
            parts.append(f"The whole run\n{_columns(source_rows(self['sources']))}")
        for title, lines in (("Left out", [*left_out(self)]), ("Warnings", self["warnings"])):
            parts += ["\n  ".join([title, *lines])] if lines else []
        return printable("\n\n".join(parts))


def make_plan(loading: RecipeLoading) -> RecipePlan:
    """Count the run. Making its loaders also saves their packing plans, for the ranks to find.

    A run that goes past `max_epochs` is counted too. Its "refusal" is what `load` would raise.
    """
    limits = epoch_limits(loading.schedule.mix["max_epochs"], loading.schedule.names)
    alone = {"rank": 0, "world_size": 1, "prefetch": False}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        loader = loading.training(alone, max_epochs=dict.fromkeys(limits, sys.float_info.max))
        summary, held_out = loader.summary(), loading.validation(alone)
    stream, end = feed_of(loader).stream, summary["steps"]
    firsts = sorted({0, *(stage["step"] for stage in loading.recipe.stages)})
    begun = [step for step in firsts if end is None or step < end]
    stages = [_stage(stream, first, stop) for first, stop in pairwise([*begun, end])]
    sources = {
        name: _in_all(name, stages, own, end) | {"val_steps": len(held_out.get(name, ())) or None}
        for name, own in summary["sources"].items()
    }
    total = _with_shares(sources)
    plan = RecipePlan(
        recipe=loading.recipe.name,
        steps=end,
        tokens=None if end is None else total,
        padding_share=summary["padding_share"],
        stages=stages,
        sources=sources,
    )
    late = [
        f"The stage at step {n:,} never begins: the run has {end:,}." for n in firsts[len(begun) :]
    ]
    told = [str(own.message) for own in caught if own.category is UserWarning]
    plan["warnings"] = [*dict.fromkeys([*told, *late, *_doubts(plan, loading)])]
    excess = _excess(Repeats(stream.phases, stream.corpus.names, limits), end)
    plan["refusal"] = None if end is None else excess
    if excess and end is None:  # an endless loader runs until that step
        plan["warnings"].append(f"The run will stop with an error. {excess}")
    return plan


def raise_refusal(plan: Table) -> None:
    if plan["refusal"]:
        raise UsageError(f"{plan['recipe']}: {plan['refusal']}")


def _excess(repeats: Repeats, end: int | None) -> str | None:
    beyond = repeats.first_step_beyond(end)
    return None if beyond is None else str(repeats.refusal(beyond, end))


def _stage(stream: BatchStream, first: int, stop: int | None) -> Table:
    phase, until = stream.phase_at(first), first + _ENDLESS if stop is None else stop
    rows = phase.given(until)[0] - phase.given(first)[0]
    epochs = stream.repeats.epochs_before(until) - stream.repeats.epochs_before(first)
    starts, stops = phase.planned(first), phase.planned(until)
    sources = {}
    for number, name in enumerate(stream.corpus.names):
        if rows[number]:
            filled = phase.sampler.mean_length(number, range(starts[number], stops[number]))
            padding = max(0.0, 1 - filled / phase.seq_len)
            sources[name] = {
                "rows": int(rows[number]),
                "tokens": round(int(rows[number]) * phase.rows.sequences * filled),
                "epochs": float(epochs[number]),
                "padding_share": padding if stream.settings.packing._fixed_width else None,
            }
    _with_shares(sources)
    for own in sources.values() if stop is None else ():
        own |= dict.fromkeys(("rows", "tokens", "epochs"))
    return {
        "first_step": first,
        "stop": stop,
        "seq_len": phase.seq_len,
        "global_batch_size": int(stream.schedule.at(first).size),
        "skip": dict(stream.options.skip).get(first, 0),
        "banned": {ban.name: ban.count for ban in stream.bans.all if ban.step == first},
        "sources": sources,
    }


def _with_shares(sources: dict[str, Table]) -> int:
    """Give each source its share of the tokens, and return their sum."""
    total = sum(own["tokens"] or 0 for own in sources.values())
    for own in sources.values():
        own["share"] = None if own["tokens"] is None else own["tokens"] / max(total, 1)
    return total


def _in_all(name: str, stages: Sequence[Table], summary: Table, end: int | None) -> Table:
    parts = [stage["sources"][name] for stage in stages if name in stage["sources"]]
    total: Table = {
        key: None if end is None else sum(part[key] for part in parts)
        for key in ("rows", "tokens", "epochs")
    }
    paddings = [(part["padding_share"], part["rows"] or 1) for part in parts]
    known = paddings and all(share is not None for share, _ in paddings)
    rows = sum(weight for _, weight in paddings)
    total["padding_share"] = sum(share * n for share, n in paddings) / rows if known else None
    lengths = summary.get("lengths") or [
        summary | {"seq_len": stages[0]["seq_len"] if stages else 0}
    ]
    total["lengths"] = [
        {key: own[key] for key in ("seq_len", "positions_per_epoch", "dropped")} for own in lengths
    ]
    return total | {key: summary.get(key) or 0 for key in ("skipped_rows", "banned", "passed_over")}


def _doubts(plan: RecipePlan, loading: RecipeLoading) -> Iterator[str]:
    recipe, schedule = loading.recipe, loading.schedule
    needed = {own.name for own in recipe.in_order([*schedule.names, *schedule.banned_views])}
    for name in (name for name in recipe.sources if name not in needed):
        yield f'No stage uses "{name}". Give it a weight, or remove it.'
    if plan["padding_share"] > _MUCH_PADDING:
        yield f"{plan['padding_share']:.0%} of the positions are padding. Try another packing."
    for name, source in plan["sources"].items():
        if source["rows"] == 0:
            yield f'The run reads no row of "{name}".'
        for own in source["lengths"]:
            lost = sum(drop["targets"] for drop in own["dropped"].values())
            if lost > _MANY_DROPS * (whole := lost + own["positions_per_epoch"]):
                yield (
                    f'At length {own["seq_len"]:,}, packing drops {lost / whole:.0%} of "{name}". '
                    "Raise seq_len, or give its packing another overflow."
                )


def headline(plan: Table) -> str:
    length = "an endless run"
    if plan["steps"] is not None:
        length = f"{count(plan['steps'], 'step')}, {amount(plan['tokens'])} tokens"
    return f"{length}, {plan['padding_share']:.1%} padding"


def stage_title(stage: Table) -> str:
    first, stop = stage["first_step"], stage["stop"]
    steps = f"From step {first:,} on" if stop is None else f"Steps {first:,} to {stop - 1:,}"
    notes = [f"{count(stage['global_batch_size'], 'row')} of {stage['seq_len']:,}"]
    notes += [f"skips {count(stage['skip'], 'step')}"] if stage["skip"] else []
    notes += [f"bans {count(n, 'document')} of {name}" for name, n in stage["banned"].items()]
    return f"{steps}: {'; '.join(notes)}"


def source_rows(sources: dict[str, Table]) -> list[list[str]]:
    """Make a table's cells, with the headings first."""
    forms = {"tokens": "{:,}", "share": "{:.1%}", "epochs": "{:,.2f}", "padding_share": "{:.1%}"}
    return [["source", "tokens", "share", "epochs", "padding"]] + [
        [name, *("-" if own[key] is None else form.format(own[key]) for key, form in forms.items())]
        for name, own in sources.items()
    ]


def left_out(plan: Table) -> Iterator[str]:
    for name, source in plan["sources"].items():
        for own in source["lengths"]:
            for reason, lost in own["dropped"].items():
                documents, targets = (count(lost[f"{n}s"], n) for n in ("document", "target"))
                at = f"{reason} at length {own['seq_len']:,}"
                yield f"{name}: {at}: {documents}, {targets} in each epoch"
        for key, noun, fate in (
            ("skipped_rows", "row", "skipped"),
            ("banned", "document", "banned"),
            ("passed_over", "target", "passed over at changes of length"),
        ):
            if source[key]:
                yield f"{name}: {count(source[key], noun)} {fate}"


def _columns(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        f"  {name:<{widths[0]}}"
        + "".join(f"  {cell:>{width}}" for cell, width in zip(cells, widths[1:], strict=True))
        for name, *cells in rows
    )

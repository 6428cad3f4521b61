"""The schedule: which rows of the endless stream each step takes, and from which sources."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError, whole_number
from tokenloom.loading.order.interleave import Interleave, whole_weights

T = TypeVar("T")


@dataclass(frozen=True)
class Blend:
    """A part of the stream that has one set of weights."""

    first_row: int
    interleave: Interleave
    taken: Indices
    """The number of rows that each source gave before it."""


@dataclass(frozen=True)
class Stage:
    """Steps with one batch size and one set of weights. The last stage never ends."""

    first_step: int
    first_row: int
    size: int
    blend: Blend

    def row_of(self, step: int) -> int:
        return self.first_row + (step - self.first_step) * self.size

    def taken(self, rows: int) -> Indices:
        """Count each source's rows among the stream's first `rows`, as if this stage went on."""
        taken = self.blend.taken.copy()
        for source, count in self.blend.interleave.counts(rows - self.blend.first_row).items():
            taken[source] += count
        return taken

    @cached_property
    def taken_before(self) -> Indices:
        return self.taken(self.first_row)


def by_step(name: str, stages: Mapping[Any, T]) -> dict[int, T]:
    """Sort what is keyed by steps. A step may be a string of digits, as JSON's keys are."""
    ordered = {}
    for step, value in stages.items():
        number = int(step) if isinstance(step, str) and step.isdecimal() else step
        ordered[whole_number(f"Each first step in {name}", number, minimum=0)] = value
    if len(ordered) < len(stages):
        raise UsageError(f"{name} has a step twice. Give one stage for a step.")
    return dict(sorted(ordered.items()))


def by_first_step(name: str, stages: Mapping[Any, T]) -> dict[int, T]:
    if 0 not in (ordered := by_step(name, stages)):
        raise UsageError(f"{name} needs a stage that starts at step 0, and one stage for a step.")
    return ordered


def without_repeats(stages: Mapping[int, T]) -> list[tuple[int, T]]:
    """Drop the stages that change nothing, since they must not restart the interleaving."""
    return [next(run) for _, run in groupby(stages.items(), key=lambda stage: stage[1])]


def between(stages: Sequence[tuple[int, T]], first: int, stop: int | None) -> dict[int, T]:
    """Return the stages that hold from `first` to before `stop`. The earliest begins at `first`."""
    return {max(step, first): value for step, value in stages if stop is None or step < stop}


class Schedule:
    def __init__(
        self, sizes: object, weights: Mapping[int, Mapping[str, float]], names: Sequence[str]
    ) -> None:
        staged = by_first_step(
            "global_batch_size", sizes if isinstance(sizes, Mapping) else {0: sizes}
        )
        self.sizes = without_repeats(
            {step: whole_number("global_batch_size", n, minimum=1) for step, n in staged.items()}
        )
        self.weights = without_repeats({step: whole_weights(w) for step, w in weights.items()})
        self.stages: list[Stage] = []
        size_at, weights_at = dict(self.sizes), dict(self.weights)
        numbers = {name: number for number, name in enumerate(names)}
        for step in sorted(size_at | weights_at):
            last = self.stages[-1] if step else None
            row = last.row_of(step) if last else 0
            if step in weights_at:
                taken = self.taken(row) if last else np.zeros(len(names), np.int64)
                interleave = Interleave({numbers[n]: w for n, w in weights_at[step].items()})
                blend = Blend(row, interleave, taken)
            self.stages.append(Stage(step, row, size_at.get(step) or self.stages[-1].size, blend))

    def number_at(self, step: int) -> int:
        return bisect_right(self.stages, step, key=lambda stage: stage.first_step) - 1

    def at(self, step: int) -> Stage:
        return self.stages[self.number_at(step)]

    def next_change(self, step: int) -> int | None:
        """Return the first step of the next stage."""
        following = self.number_at(step) + 1
        return self.stages[following].first_step if following < len(self.stages) else None

    def row_of(self, step: int) -> int:
        """Count the rows before a step."""
        return self.at(step).row_of(step)

    def at_row(self, row: int) -> Stage:
        return self.stages[bisect_right(self.stages, row, key=lambda stage: stage.first_row) - 1]

    def step_of(self, row: int) -> int:
        stage = self.at_row(row)
        return stage.first_step + (row - stage.first_row) // stage.size

    def taken(self, rows: int) -> Indices:
        """Count each source's rows among the stream's first `rows`."""
        return self.at_row(rows).taken(rows)

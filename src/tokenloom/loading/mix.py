"""`Mix`: named datasets, and the share of rows that each gets."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from tokenloom.core.errors import UsageError, quoted, whole_number
from tokenloom.store.dataset import Dataset, storage_of
from tokenloom.store.manifest import require_same_tokenizer

Weights = Mapping[str, float]


class Mix:
    """Several datasets as one stream of rows, for `Loader`.

    `weights` is `{name: weight}`, or `{first step: {name: weight}}` to change them on the way.
    They count rows and need not add up to 1. A stage leaves out the sources it does not use.
    Without weights each source counts by its size, so all finish an epoch together.

    A source's name seeds its shuffle, so keep the names when you resume. A source that only past
    stages use may be left out of `sources`.
    """

    __module__ = "tokenloom"

    def __init__(
        self,
        sources: Mapping[str, Dataset],
        *,
        weights: Weights | Mapping[int, Weights] | None = None,
    ) -> None:
        if not (isinstance(sources, Mapping) and sources):
            raise UsageError(
                'A mix takes datasets by name, as in tl.Mix({"web": web, "code": code}).'
            )
        for name, dataset in sources.items():
            if not (isinstance(name, str) and isinstance(dataset, Dataset)):
                raise UsageError(
                    f"A mix maps names to datasets, but has {name!r}: {type(dataset).__name__}. "
                    "Use text for the name, and tl.open(path) for the dataset."
                )
        self._sources = dict(sorted(sources.items()))
        self._stages = None if weights is None else _stages(weights, self._sources)
        require_same_tokenizer(
            (f'"{name}"', storage_of(data).manifest.tokenizer)
            for name, data in self._sources.items()
        )

    def __repr__(self) -> str:
        return f"<Mix of {quoted(self._sources)}>"


def by_first_step(name: str, stages: Mapping[Any, Any]) -> dict[int, Any]:
    """A schedule's stages in order. Steps may be digits, as keys read from JSON are."""
    ordered = {}
    for step, value in stages.items():
        number = int(step) if isinstance(step, str) and step.isdecimal() else step
        ordered[whole_number(f"Each first step in {name}", number, minimum=0)] = value
    if 0 not in ordered or len(ordered) < len(stages):
        raise UsageError(f"{name} needs a stage that starts at step 0, and one stage for a step.")
    return dict(sorted(ordered.items()))


def _stages(weights: Any, sources: Mapping[str, Dataset]) -> dict[int, dict[str, float]]:
    staged = isinstance(weights, Mapping) and any(isinstance(w, Mapping) for w in weights.values())
    stages = {
        step: _checked(stage, step)
        for step, stage in by_first_step("weights", weights if staged else {0: weights}).items()
    }
    if unknown := [name for name, w in stages[max(stages)].items() if w and name not in sources]:
        raise UsageError(
            f"weights names {quoted(unknown)}, but the sources are {quoted(sources)}. "
            "Correct the name, or add the dataset."
        )
    if unused := [name for name in sources if not any(name in s for s in stages.values())]:
        raise UsageError(f"weights leaves out {quoted(unused)}. Give it a weight; 0 is allowed.")
    return stages


def _checked(stage: Any, step: int) -> dict[str, float]:
    if not (isinstance(stage, Mapping) and all(isinstance(name, str) for name in stage)):
        raise UsageError(
            f"weights must be {{name: weight}} or {{first step: {{name: weight}}}}, not {stage!r}."
        )
    for name, weight in stage.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise UsageError(f'The weight of "{name}" must be a number from 0 up, not {weight!r}.')
    if not any(stage.values()):
        raise UsageError(f"All weights are 0 from step {step}. Give some source a weight.")
    return {name: float(weight) for name, weight in stage.items()}

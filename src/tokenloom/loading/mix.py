"""`Mix`: named datasets, and the share of rows that each gets."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Real

from tokenloom.core.errors import UsageError, quoted
from tokenloom.loading.order.schedule import by_first_step
from tokenloom.store.dataset import Dataset, storage_of
from tokenloom.store.manifest import require_same_tokenizer
from tokenloom.store.storage import Storage

Weights = Mapping[str, float]
DEFAULT_NAME = "default"


class Mix:
    """Several datasets as one stream of rows, for `Loader`.

    `weights` is `{name: weight}`, or `{first step: {name: weight}}` to change them on the way.
    They count rows and need not add up to 1. A stage leaves out the sources it does not use.
    Without weights each source counts by its size, so all finish an epoch together.

    A source's name seeds its shuffle, so keep the names when you resume. A source that only past
    stages use may be left out of `sources`.

    `max_epochs`, a number or `{name: number}`, refuses a plan that repeats a source more often. An
    endless loader raises at the step that would. Without it, more than ten epochs get a warning.

    >>> web, code = tl.write([[1] * 9], "web"), tl.write([[2] * 9], "code")
    >>> mix = tl.Mix({"web": web, "code": code}, weights={"web": 3, "code": 1})
    >>> tl.Loader(mix, seq_len=1, global_batch_size=4).batch(0)["input_ids"].T
    array([[1, 1, 2, 1]], dtype=int32)
    """

    __module__ = "tokenloom"
    _remedy: Callable[..., str] | None = None
    """Stands in for `growing.remedy` where the mix was not written in Python."""

    def __init__(
        self,
        sources: Mapping[str, Dataset],
        *,
        weights: Weights | Mapping[int, Weights] | None = None,
        max_epochs: float | Mapping[str, float] | None = None,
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
        self._max_epochs = epoch_limits(max_epochs, self._sources)
        require_same_tokenizer(
            (f'"{name}"', storage_of(data).manifest.tokenizer)
            for name, data in self._sources.items()
        )

    def __repr__(self) -> str:
        return f"<Mix of {quoted(self._sources)}>"

    def _storages(self) -> dict[str, Storage | None]:
        """List the sources by name, with None for one that has a weight but was left out."""
        absent = {n: None for stage in (self._stages or {}).values() for n in stage if stage[n]}
        present = {name: storage_of(dataset) for name, dataset in self._sources.items()}
        return dict(sorted((absent | present).items()))


def as_mix(data: Dataset | Mix) -> Mix:
    if not isinstance(data, Dataset | Mix):
        raise UsageError(
            f"A loader takes a dataset or a mix, not a {type(data).__name__}. "
            "Pass tl.open(path), or tl.Mix({name: dataset})."
        )
    return data if isinstance(data, Mix) else Mix({DEFAULT_NAME: data})


def require_sources(option: str, named: Iterable[str], sources: Collection[str]) -> None:
    """Raise if an option names something that is not one of the sources."""
    if unknown := [name for name in named if name not in sources]:
        raise UsageError(
            f"{option} names {quoted(unknown)}, but the sources are {quoted(sources)}. "
            "Correct the name."
        )


def _stages(weights: object, sources: Mapping[str, Dataset]) -> dict[int, dict[str, float]]:
    if not (isinstance(weights, Mapping) and any(isinstance(w, Mapping) for w in weights.values())):
        weights = {0: weights}
    stages = {step: _checked(w, step) for step, w in by_first_step("weights", weights).items()}
    if unknown := [name for name, w in stages[max(stages)].items() if w and name not in sources]:
        raise UsageError(
            f"weights names {quoted(unknown)}, but the sources are {quoted(sources)}. "
            "Correct the name, or add the dataset."
        )
    if unused := [name for name in sources if not any(name in s for s in stages.values())]:
        raise UsageError(f"weights leaves out {quoted(unused)}. Give it a weight; 0 is allowed.")
    return stages


def epoch_limits(max_epochs: object, sources: Collection[str]) -> dict[str, float]:
    if max_epochs is None:
        return {}
    limits = max_epochs if isinstance(max_epochs, Mapping) else dict.fromkeys(sources, max_epochs)
    require_sources("max_epochs", limits, sources)
    return {name: _limit(limit) for name, limit in limits.items()}


def _limit(epochs: object) -> float:
    if isinstance(epochs, bool) or not (isinstance(epochs, Real) and 0 < float(epochs) < math.inf):
        raise UsageError(f"max_epochs must be a finite number above 0, not {epochs!r}.")
    return float(epochs)


def _checked(stage: object, step: int) -> dict[str, float]:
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

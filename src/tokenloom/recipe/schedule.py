"""Turn `[loader]` and `[[stages]]` into the arguments of `Loader` and `Mix`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokenloom.core.errors import UsageError, quoted, whole_number
from tokenloom.core.expressions import Expression
from tokenloom.loading.loader import Loader
from tokenloom.loading.mix import Mix, epoch_limits
from tokenloom.loading.objectives import Objective, as_objective
from tokenloom.loading.objectives.custom import CustomObjective
from tokenloom.loading.options import SETTINGS
from tokenloom.loading.order import SHUFFLES
from tokenloom.loading.order.lengths import as_lengths
from tokenloom.recipe.file import AT_THE_TOP, Recipe
from tokenloom.recipe.keys import (
    Table,
    check_choice,
    check_table,
    check_type,
    dotted,
    hints_of,
    located,
)

_SIZES = ("seq_len", "global_batch_size")
_BY_SOURCE = ("packing", "objective")
_MINIMUMS = {"epochs": 1, "steps": 0, "pad_id": 0, "microbatch_size": 1, "step": 0, "skip": 1}
_MINIMUMS |= dict.fromkeys(_SIZES, 1)
_SETTING = str | dict[str, Any]

LOADER_KEYS = (
    hints_of(Loader, without=("data", "rank", "world_size", "skip", "ban"))
    | hints_of(Mix, without=("sources", "weights"))
    | dict.fromkeys(_SIZES, int)
    | dict.fromkeys(SETTINGS, _SETTING)
    | {"features": bool | _SETTING}
)
STAGE_KEYS = {
    "step": int,
    "weights": dict[str, float],
    **dict.fromkeys(_SIZES, int),
    "skip": int,
    "ban": dict[str, Any],
}
_NOT_IN_LOADER = (
    AT_THE_TOP
    | dict.fromkeys(STAGE_KEYS.keys() - {"step"}, "It belongs in a table of [[stages]].")
    | dict.fromkeys(("rank", "world_size"), "Pass it to tl.load.")
)
_NOT_IN_STAGE = AT_THE_TOP | dict.fromkeys(
    LOADER_KEYS.keys() - {"steps"}, "It holds for the whole run, so it belongs in [loader]."
)


@dataclass(frozen=True)
class RecipeSchedule:
    names: list[str]
    """The sources in the mix. The others only serve to make these."""
    mix: Table
    loader: Table
    """The keywords of `Loader`, but for `ban`, which needs the data."""
    banned_views: list[str]
    """The sources that a ban names with `from`."""


def schedule_of(recipe: Recipe) -> RecipeSchedule:
    """Check and convert the tables. This reads no data."""
    with located(recipe.name):
        check_table(recipe.loader, LOADER_KEYS, "loader", _NOT_IN_LOADER)
        _check_minimums(recipe.loader, "loader")
        stages = _stages(recipe)

        def by_step(key: str) -> dict[int, Any]:
            return {step: stage[key] for step, stage in stages.items() if key in stage}

        weights = _weights(recipe, by_step("weights"))
        names = [n for n in recipe.sources if not weights or any(n in w for w in weights.values())]
        loader = {key: _sizes(recipe, key, by_step(key)) for key in _SIZES}
        as_lengths(loader["seq_len"])
        options: Table = recipe.loader | loader | {"skip": by_step("skip")}
        for key in SETTINGS.keys() & options.keys():
            options[key] = _settings(recipe, key, options[key], names)
        if "epochs" in options and names[1:]:
            raise UsageError("loader.epochs is for a single source. For a mix, set steps.")
        limits = options.pop("max_epochs", None)
        for name in limits if isinstance(limits, dict) else ():
            check_choice(name, names, "loader.max_epochs", "sources in the mix")
        epoch_limits(limits, names)
        for number, stage in enumerate(recipe.stages):
            for name in stage.get("ban", {}):
                check_choice(name, names, f"stages[{number}].ban", "sources in the mix")
        for *_, place, ban in bans_of(recipe):
            _check_ban(recipe, ban, place)
    views = [ban["from"] for *_, ban in bans_of(recipe) if isinstance(ban, dict)]
    mix = {"weights": weights or None, "max_epochs": limits}
    return RecipeSchedule(names, mix, options, views)


def bans_of(recipe: Recipe) -> Iterator[tuple[int, str, str, Any]]:
    """Yield each ban after its step, its source's name and its key."""
    for number, stage in enumerate(recipe.stages):
        for name, ban in stage.get("ban", {}).items():
            yield stage["step"], name, dotted(f"stages[{number}].ban", name), ban


def _check_minimums(table: Table, place: str) -> None:
    for key in (key for key in table if key in _MINIMUMS):
        whole_number(dotted(place, key), table[key], minimum=_MINIMUMS[key])


def _stages(recipe: Recipe) -> dict[int, Table]:
    stages: dict[int, Table] = {}
    for number, stage in enumerate(recipe.stages):
        check_table(stage, STAGE_KEYS, place := f"stages[{number}]", _NOT_IN_STAGE)
        _check_minimums(stage, place)
        if "step" not in stage:
            raise UsageError(f"{place} has no step. Add the one at which it begins, from 0 up.")
        if stage["step"] in stages:
            raise UsageError(
                f"{place} begins at step {stage['step']:,}, as another does. Join them."
            )
        for name, weight in (weights := stage.get("weights", {})).items():
            check_choice(name, recipe.sources, f"{place}.weights", "sources")
            if not 0 <= weight < math.inf:
                raise UsageError(f"{place}.weights.{name} must be from 0 up, not {weight}.")
        if "weights" in stage and not any(weights.values()):
            raise UsageError(f"{place}.weights gives no source a weight. Give one more than 0.")
        stages[stage["step"]] = stage
    return dict(sorted(stages.items()))


def _weights(recipe: Recipe, weights: dict[int, Table]) -> dict[int, Table]:
    """Without any weights, the sources count by their sizes, as in `Mix`."""
    overlap = any(map(recipe.inputs, recipe.sources.values()))
    if 0 not in weights and (weights or overlap):
        raise UsageError(
            "no stage has weights at step 0, so it is unclear which sources the run begins with. "
            f"Add [[stages]] with step = 0 and weights for some of {quoted(recipe.sources)}."
        )
    return weights


def _sizes(recipe: Recipe, key: str, staged: dict[int, int]) -> int | dict[int, int]:
    first: int | None = recipe.loader.get(key, staged.get(0))
    if first is None:
        raise UsageError(f"loader.{key} is missing. Add it under [loader].")
    if staged.get(0, first) != first:
        raise UsageError(
            f"loader.{key} is {first}, but the stage at step 0 has {staged[0]}. Remove one."
        )
    return {0: first} | staged if staged.keys() - {0} else first


def _check_ban(recipe: Recipe, ban: Any, place: str) -> None:
    check_type(ban, list[int] | str | dict[str, str], place)
    if isinstance(ban, str):
        with located(place):
            Expression(ban)
    elif isinstance(ban, dict):
        check_table(ban, {"from": str}, place)
        check_choice(ban.get("from", ""), recipe.sources, f"{place}.from", "sources")


def _settings(recipe: Recipe, key: str, given: Any, names: list[str]) -> object:
    """Make a packing, an objective or the like. A table without "name" has one for each source."""
    place = dotted("loader", key)
    if not (key in _BY_SOURCE and isinstance(given, dict) and "name" not in given):
        return given if isinstance(given, bool) else _setting(recipe, key, given, place)
    if given and not given.keys() & set(names):
        raise UsageError(
            f"{place} has neither a name, as in {{ name = {quoted([*SETTINGS[key]][:1])} }}, nor "
            f"any of the sources {quoted(names)}. It has {quoted(given)}."
        )
    for name in given:
        check_choice(name, names, place, "sources in the mix")
    return {name: _setting(recipe, key, own, dotted(place, name)) for name, own in given.items()}


def _setting(recipe: Recipe, key: str, given: Any, place: str) -> object:
    check_type(given, _SETTING, place)
    fields = {"name": given} if isinstance(given, str) else dict(given)
    kinds: Table = {n: kind for n, kind in SETTINGS[key].items() if kind is not CustomObjective}
    if key == "shuffle":  # a table without a name is the only one that has options
        check_type(name := fields.pop("name", "block"), str, f"{place}.name")
        check_choice(name, SHUFFLES, place, "shuffles")
        if name != "block":
            check_table(fields, {}, place)
            return name
    if not isinstance(name := fields.pop("name", None if len(kinds) > 1 else min(kinds)), str):
        raise UsageError(f"{place} needs a name, which is one of {quoted(kinds)}.")
    if key == "objective" and ":" in name:
        return _own_objective(recipe, name, fields, place)
    check_choice(name, kinds, place, "choices")
    check_table(fields, hints_of(kinds[name]), place)
    with located(place):
        return kinds[name](**fields)


def _own_objective(recipe: Recipe, name: str, fields: Table, place: str) -> Objective:
    from tokenloom.cleaning.functions import imported, what_was_raised

    kind = imported(name, place, str(recipe.path.parent))
    if not (isinstance(kind, type) and issubclass(kind, Objective)):
        raise UsageError(f"{place}: {quoted([name])} is not a subclass of tl.Objective.")
    check_table(fields, dict.fromkeys(hints_of(kind), Any), place)
    with located(place):
        try:
            objective = kind(**fields)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{name} {what_was_raised(error)}.") from error
        as_objective(objective)
    return objective

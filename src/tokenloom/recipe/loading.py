"""`load`: the loader that a recipe describes."""

from functools import partial
from typing import Any, Literal, overload

from tokenloom.core.errors import Error, NoSplit, UsageError, one_line, one_of, quoted, warn
from tokenloom.core.options import PathLike
from tokenloom.loading.loader import Loader
from tokenloom.loading.mix import Mix
from tokenloom.loading.packing.windows import Concat, RandomWindows
from tokenloom.loading.stream import NoRows
from tokenloom.recipe.advice import after_rebuild
from tokenloom.recipe.file import Recipe, read_recipe
from tokenloom.recipe.keys import Table, located
from tokenloom.recipe.lock import current_lock
from tokenloom.recipe.places import open_locked
from tokenloom.recipe.schedule import bans_of, schedule_of
from tokenloom.store.dataset import Dataset, storage_of
from tokenloom.store.views.choosing import EmptyView
from tokenloom.store.views.storage import base_of

_ONLY_FOR_TRAINING = ("steps", "epochs", "drop_last", "skip")


@overload
def load(
    recipe: PathLike,
    *,
    split: Literal["train"] = "train",
    rank: int | None = None,
    world_size: int | None = None,
    microbatch_size: int | None = None,
    source_ids: bool | None = None,
    prefetch: bool | None = None,
) -> Loader: ...


@overload
def load(
    recipe: PathLike,
    *,
    split: Literal["val"],
    rank: int | None = None,
    world_size: int | None = None,
    microbatch_size: int | None = None,
    source_ids: bool | None = None,
    prefetch: bool | None = None,
) -> dict[str, Loader]: ...


def load(
    recipe: PathLike,
    *,
    split: str = "train",
    rank: int | None = None,
    world_size: int | None = None,
    microbatch_size: int | None = None,
    source_ids: bool | None = None,
    prefetch: bool | None = None,
) -> Loader | dict[str, Loader]:
    """Return a recipe's loader, over the versions of its data that `tokenloom run` locked.

    It builds nothing, and refuses a recipe whose sources have changed since. docs/recipes.md has
    the keys.

    >>> import pathlib, subprocess, sys
    >>> _ = tl.write([[1, 2, 3], [4, 5]], "tokens")
    >>> _ = pathlib.Path("recipe.toml").write_text('''
    ... sources.web = { data = "tokens" }
    ... loader = { seq_len = 4, global_batch_size = 1, shuffle = "none" }
    ... ''')
    >>> _ = subprocess.run([sys.executable, "-m", "tokenloom", "run", "recipe.toml", "--quiet"])
    >>> tl.load("recipe.toml").batch(0)["targets"].tolist()
    [[2, 3, 4, 5]]

    Args:
        recipe: The path of a TOML file.
        split: "train", or "val" for a dict with a loader for each source that has that split.
            Each gives one epoch, with the length and the batch size of step 0.
        rank, world_size, microbatch_size, source_ids, prefetch: As for `Loader`. They change no
            row of a global batch, and outrank the recipe.
    """
    given = {"rank": rank, "world_size": world_size, "microbatch_size": microbatch_size}
    given |= {"source_ids": source_ids, "prefetch": prefetch}
    given = {name: value for name, value in given.items() if value is not None}
    is_val = one_of("split", split, ("train", "val")) == "val"
    loading = RecipeLoading(read_recipe(recipe))
    if not is_val:
        return loading.training(given)
    names, loaders = loading.schedule.names, loading.validation(given)
    if lacking := [name for name in names if "val" not in loading.lock[name].fingerprints]:
        problem = (
            f"{loading.recipe.name}: there is no val split of {quoted(lacking)}. To have one, set "
            "val_fraction where the source is built."
        )
        if not loaders:
            raise NoSplit(problem)
        warn(problem)
    if not loaders:
        raise NoRows(f"{loading.recipe.name}: no val split gives a row at the length of step 0.")
    return loaders


class RecipeLoading:
    """A recipe whose tables are sound, and whose lock is up to date."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.schedule = recipe, schedule_of(recipe)
        self.lock = current_lock(recipe, [*self.schedule.names, *self.schedule.banned_views])
        self.open = partial(open_locked, recipe, lock=self.lock)

    def training(self, arguments: Table, **of_mix: Any) -> Loader:
        """Make the loader. Both kinds of options outrank the recipe's."""
        schedule = self.schedule
        data = {name: self.open(name) for name in [*schedule.names, *schedule.banned_views]}
        bans: dict[int, Table] = {}
        for step, name, place, ban in bans_of(self.recipe):
            with located(f"{self.recipe.name}: {place}"):
                bans.setdefault(step, {})[name] = _banned(data, name, ban)
        with located(self.recipe.name):
            mix = Mix({name: data[name] for name in schedule.names}, **(schedule.mix | of_mix))
            mix._remedy = partial(after_rebuild, self.recipe, self.lock)
            return Loader(mix, ban=bans or None, **(schedule.loader | arguments))

    def validation(self, arguments: Table) -> dict[str, Loader]:
        loaders = {}
        for name in self.schedule.names:
            if "val" in self.lock[name].fingerprints:
                mix, options = Mix({name: self.open(name, split="val")}), self._for_val(name)
                try:
                    with located(f"{self.recipe.name}: sources.{name}"):
                        loaders[name] = Loader(mix, epochs=1, **(options | arguments))
                except NoRows as error:  # as for long documents that only a later stage reads
                    warn(f"{error} The source has no validation loader at the length of step 0.")
        return loaders

    def _for_val(self, name: str) -> Table:
        """Take the source's own packing and objective, and the sizes of step 0."""
        options = {}
        for key, value in self.schedule.loader.items():
            if key not in _ONLY_FOR_TRAINING:
                options[key] = value.get(name, value.get(0)) if isinstance(value, dict) else value
        if isinstance(options.get("packing"), RandomWindows):  # they have no epochs
            options["packing"] = Concat()
        return options


def _banned(data: dict[str, Dataset], name: str, ban: Any) -> object:
    """Turn a ban into what `Loader` takes."""
    if isinstance(ban, str):
        try:
            return data[name].where(ban)
        except EmptyView:
            raise Error(
                f"no document of {quoted([name])} meets `{one_line(ban)}`, so this ban would do "
                "nothing. Correct the condition, or remove the ban."
            ) from None
    if isinstance(ban, dict):
        view, own = storage_of(data[ban["from"]]), storage_of(data[name])
        if base_of(view) is view or base_of(view).fingerprint != base_of(own).fingerprint:
            raise UsageError(
                f"{quoted([ban['from']])} is not a selection from the data of {quoted([name])}. "
                f'Name a source that has from = "{name}" and a where.'
            )
        return data[ban["from"]]
    if wrong := [number for number in ban if not 0 <= number < len(data[name])]:
        raise UsageError(
            f"there is no document {wrong[0]:,}: {quoted([name])} has {len(data[name]):,}, counted "
            "from 0. Take the indices from loader.trace."
        )
    return ban

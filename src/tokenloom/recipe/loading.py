"""`load`: the loader that a recipe describes."""

from functools import partial
from typing import Any, Literal, overload

from tokenloom.core.errors import NoSplit, one_of, quoted, warn
from tokenloom.core.options import PathLike
from tokenloom.loading.loader import Loader
from tokenloom.loading.mix import Mix
from tokenloom.loading.packing.windows import Concat, RandomWindows
from tokenloom.recipe.advice import after_rebuild
from tokenloom.recipe.file import Recipe, read_recipe
from tokenloom.recipe.keys import Table, located
from tokenloom.recipe.lock import current_lock
from tokenloom.recipe.places import open_locked
from tokenloom.recipe.schedule import schedule_of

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
    if lacking := [name for name in names if name not in loaders]:
        problem = (
            f"{loading.recipe.name}: there is no val split of {quoted(lacking)}. To have one, set "
            "val_fraction where the source is built."
        )
        if not loaders:
            raise NoSplit(problem)
        warn(problem)
    return loaders


class RecipeLoading:
    """A recipe whose tables are sound, and whose lock is up to date."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.schedule = recipe, schedule_of(recipe)
        self.lock = current_lock(recipe, [*self.schedule.names, *self.schedule.banned_views])
        self.open = partial(open_locked, recipe, lock=self.lock)

    def training(self, arguments: Table) -> Loader:
        schedule = self.schedule
        data = {name: self.open(name) for name in [*schedule.names, *schedule.banned_views]}

        def banned(name: str, ban: Any) -> Any:
            if isinstance(ban, dict):
                return data[ban["from"]]
            return data[name].where(ban) if isinstance(ban, str) else ban

        with located(self.recipe.name):
            bans = {
                step: {name: banned(name, ban) for name, ban in own.items()}
                for step, own in schedule.bans.items()
            }
            mix = Mix({name: data[name] for name in schedule.names}, **schedule.mix)
            mix._remedy = partial(after_rebuild, self.recipe, self.lock)
            return Loader(mix, ban=bans or None, **(schedule.loader | arguments))

    def validation(self, arguments: Table) -> dict[str, Loader]:
        loaders = {}
        for name in self.schedule.names:
            if "val" in self.lock[name].fingerprints:
                mix, options = Mix({name: self.open(name, split="val")}), self._for_val(name)
                with located(self.recipe.name):
                    loaders[name] = Loader(mix, epochs=1, **(options | arguments))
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

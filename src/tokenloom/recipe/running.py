"""`run`: build, select and curate what is missing or stale, and lock the result."""

import os
from collections.abc import Callable
from contextlib import ExitStack, chdir, suppress
from dataclasses import dataclass
from functools import partial

import msgspec

from tokenloom.api.curating import curate_splits
from tokenloom.building.build import run_build
from tokenloom.building.executors.ray import staying_connected
from tokenloom.building.options import ExecutorOptions
from tokenloom.core.errors import Error, UsageError, one_of, quoted
from tokenloom.core.expressions import all_of
from tokenloom.core.hashing import digest
from tokenloom.core.options import check_whole_number, option_field
from tokenloom.core.wording import count, table
from tokenloom.io.urls import is_url
from tokenloom.recipe.advice import warn_of_changes
from tokenloom.recipe.file import SELECTING, Recipe, RecipeSource
from tokenloom.recipe.keys import Table, located
from tokenloom.recipe.lock import (
    LockedSource,
    effective,
    hashed_keys,
    lock_path,
    read_lock,
    write_lock,
)
from tokenloom.recipe.looking_ahead import benchmark_versions, look_ahead, rival_at
from tokenloom.recipe.places import DataPlace, Locked, final_place, given_place, tokenizer_of
from tokenloom.recipe.schedule import schedule_of
from tokenloom.recipe.sources import build_options, check_sources, curate_options
from tokenloom.store.dataset import Dataset, storage_of
from tokenloom.store.folder import BucketFolder, Folder
from tokenloom.store.lock import lock_folder
from tokenloom.store.views.choosing import EmptyView
from tokenloom.store.views.links import relative
from tokenloom.store.views.saving import save_splits
from tokenloom.store.views.storage import base_of

_MADE_FROM = "recipe.json"
"""In a view's folder: a hash of all that its latest version was made from, and that version."""


@dataclass(frozen=True, kw_only=True)
class RecipeRunOptions:
    workers: int | None = option_field(
        None, "N", help="The number of processes. Default: as each source says, or one a core."
    )
    executor: str | None = option_field(
        None,
        "local|ray",
        help="Run all work on this machine, or on a Ray cluster. Default: as each source says, "
        "or local.",
    )
    ray_address: str | None = option_field(
        None,
        "ADDRESS",
        help="The address of a Ray cluster. Default: as each source says, or start a local one.",
    )
    scratch: str | None = option_field(
        None, "DIR", help="A folder on each machine's own disk, for unfinished shards."
    )
    locked: bool = option_field(False, help="Fail if the data is not what the lock records.")
    quiet: bool = option_field(False, help="Print no progress and no summary.")

    def __post_init__(self) -> None:
        check_whole_number(self, "workers", minimum=1)
        if self.executor is not None:
            one_of("--executor", self.executor, ("local", "ray"))

    def outranking(self, keys: Table) -> Table:
        """Return how to run the build or the curation that has these keys. A flag beats a key."""
        names = ("workers", "executor", "ray_address", "quiet")
        found = {name: own for name in names if (own := getattr(self, name) or keys.get(name))}
        return found if found.get("executor") == "ray" else found | {"ray_address": None}


@dataclass(frozen=True)
class RunSummary:
    lock: str
    sources: Locked
    work: dict[str, list[str]]

    def as_json(self) -> Table:
        sources = {
            name: {key: getattr(own, key) for key in ("version", "documents", "tokens")}
            | {"work": self.work[name]}
            for name, own in self.sources.items()
        }
        return {"lock": self.lock, "sources": sources}

    def __str__(self) -> str:
        rows = {
            name: f"{count(own.documents, 'document')}, {count(own.tokens, 'token')}"
            + (f", version {own.version}" if own.version else "")
            + f": {' and '.join(self.work[name]) or 'up to date'}"
            for name, own in self.sources.items()
        }
        return f"Locked in {self.lock}\n{table(rows)}"


def run_recipe(
    recipe: Recipe, options: RecipeRunOptions, tell: Callable[[str], None]
) -> RunSummary:
    """Bring every source up to date. The lock changes at the end, so a failure leaves it whole.

    The work is done in the recipe's folder, so that paths and modules are found from there.
    `tell` gets the summary of each step that had something to do.
    """
    check_sources(recipe)
    mixed = schedule_of(recipe).names if recipe.loader or recipe.stages else []
    before, file = read_lock(recipe), lock_path(recipe).name
    if options.locked and before is None:
        raise UsageError(f"{recipe.name}: there is no {file} beside it. Leave out --locked.")
    tables = [
        t for own in recipe.sources.values() for t in (own.table, own.table.get("curate", {}))
    ]
    if options.ray_address and not any(options.outranking(t)["ray_address"] for t in tables):
        raise UsageError("--ray-address needs --executor ray.")
    run, sources = _RecipeRun(recipe, options, tell), recipe.in_order(recipe.sources)
    with chdir(recipe.path.parent), run.connection:
        look_ahead(recipe, before or {}, mixed)
        for source in sources:
            with located(f"{recipe.name}: {source.place}"):
                run.update(source)
    if run.lock != before:
        if options.locked:
            names = [
                n for n in run.lock | (before or {}) if run.lock.get(n) != (before or {}).get(n)
            ]
            raise Error(
                f"{recipe.name}: {quoted(names)} came out otherwise than {file} records, and it "
                "was left as it is. To lock the new data, leave out --locked."
            )
        write_lock(recipe, run.lock)
        warn_of_changes(recipe, before or {}, run.lock)
    return RunSummary(os.path.join(os.path.dirname(recipe.name), file), run.lock, run.work)


class _RecipeRun:
    def __init__(
        self, recipe: Recipe, options: RecipeRunOptions, tell: Callable[[str], None]
    ) -> None:
        self.recipe, self.tell, self.outranking = recipe, tell, options.outranking
        self.building: Table = {"prune": False} if options.locked else {}  # the lock may need them
        if options.scratch:
            self.building["scratch"] = os.path.abspath(options.scratch)
        self.connection = ExitStack()
        self.cluster: object = None
        """What tells the cluster of `connection` from others."""
        self.lock: Locked = {}
        self.work: dict[str, list[str]] = {name: [] for name in recipe.sources}
        self.used: dict[str, DataPlace] = {}
        self.latest: dict[str, DataPlace] = {}
        """It differs from `used` for a source that is held at a version."""

    def update(self, source: RecipeSource) -> None:
        recipe, name, versions = self.recipe, source.name, {}
        takes_tokenizer = "data" in source.table and self._lacks_tokenizer(source)
        if recipe.rests(source) and ("data" not in source.table or source.has_steps):
            place = final_place(recipe, source, self.lock)
        else:
            if "files" in source.table:
                place = self._build(source)
                versions["built"] = str(place.options.version)
            elif source.parent is not None:
                place = (self.latest if "since" in source.table else self.used)[source.parent]
            else:
                place = given_place(recipe, source, takes_tokenizer=takes_tokenizer)
            if source.selects:
                place = self._select(source, place)
                versions["selected"] = str(place.options.version)
            if "curate" in source.table:
                place = self._curate(source, place)
                versions["curated"] = str(place.options.version)
        self.latest[name] = place
        self.used[name] = place = place.at(source.table.get("version", place.options.version))
        train = (splits := place.splits())["train"]
        self.lock[name] = LockedSource(
            version=place.options.version or train.version,
            documents=len(train),
            tokens=train.num_tokens,
            fingerprints={split: storage_of(data).fingerprint for split, data in splits.items()},
            tokenizer=tokenizer_of(train),
            takes_tokenizer=takes_tokenizer,
            latest=versions,
            keys=hashed_keys(recipe, source),
        )
        if "version" in source.table:
            self.work[name].append("held at that version")

    def _lacks_tokenizer(self, source: RecipeSource) -> bool:
        if self.recipe.tokenizer is None or (self.recipe.rests(source) and source.has_steps):
            return False
        return not tokenizer_of(given_place(self.recipe, source, takes_tokenizer=False).open())

    def _share_cluster(self, options: ExecutorOptions) -> None:
        """Keep Ray connected from one job to the next, unless that asks for another cluster."""
        cluster = options.ray_address or ("local", options.workers)
        if options.executor == "ray" and cluster != self.cluster:
            self.connection.close()
            self.connection.enter_context(staying_connected())
            self.cluster = cluster

    def _build(self, source: RecipeSource) -> DataPlace:
        options = build_options(
            self.recipe, source, **self.outranking(source.table), **self.building
        )
        self._share_cluster(options)
        place = DataPlace((options.out_location,))
        before = _version_at(place)
        summary, version = run_build(options), place.open().version
        if summary.reused < summary.units or version != before:
            self._note(source, "built", "" if options.quiet else str(summary))
        return place.at(version)

    def _select(self, source: RecipeSource, place: DataPlace) -> DataPlace:
        out, splits = self.recipe.folder(source), place.splits()
        choices = {key: source.table[key] for key in (*SELECTING, "seed") if key in source.table}

        def select() -> None:
            own = dict(choices)
            if "since" in own:
                own["since"] = _version_beneath(place, own["since"])
            views = {"train": _sampled(_chosen(splits["train"], own), own)}
            if "val" in splits:
                with suppress(EmptyView):
                    views["val"] = _chosen(splits["val"], own)
            save_splits({split: storage_of(view) for split, view in views.items()}, out)
            self._note(source, "selected", "")

        return _made_once(out, digest(_identity(splits, out), choices), select)

    def _curate(self, source: RecipeSource, place: DataPlace) -> DataPlace:
        out, rivals = self.recipe.folder(source, curated=True), [*map(self._rivals, source.against)]
        against = [
            data
            for splits in rivals
            for data in ([splits["train"]] if splits["train"].version else splits.values())
        ]
        how = self.outranking(source.table["curate"])
        options = curate_options(self.recipe, source, **how, data=place.paths, against=against)

        def curate() -> None:
            self._share_cluster(options)
            summary = curate_splits(options, place.options)
            self._note(source, "curated", "" if options.quiet else str(summary))

        inputs = [_identity(splits, out) for splits in (place.splits(), *rivals)]
        key = digest(
            inputs, effective(source.table["curate"]), benchmark_versions(self.recipe, source)
        )
        return _made_once(out, key, curate)

    def _rivals(self, other: str) -> dict[str, Dataset]:
        """Open what `against` names: a source, or else a path."""
        is_source = other in self.recipe.sources
        return self.used[other].splits() if is_source else rival_at(self.recipe, other)

    def _note(self, source: RecipeSource, step: str, summary: str) -> None:
        self.work[source.name].append(step)
        if summary:
            self.tell(summary)


def _version_beneath(place: DataPlace, version: str) -> str | None:
    """Take a version of a view, or of the dataset beneath it. Return that of the dataset."""
    with suppress(Error):
        return DataPlace((base_of(storage_of(place.open())).location,)).at(version).open().version
    return base_of(storage_of(place.at(version).open())).version


def _chosen(data: Dataset, choices: Table) -> Dataset:
    data = data.since(choices["since"]) if "since" in choices else data
    return data.where(all_of(choices["where"])) if "where" in choices else data


def _sampled(data: Dataset, choices: Table) -> Dataset:
    size = {key: choices[key] for key in ("tokens", "documents", "seed") if key in choices}
    return data.sample(**size) if size else data


def _identity(splits: dict[str, Dataset], out: str) -> list[object]:
    """Identify the input of a view. Its place counts too, since the view finds it by that."""
    place = partial(relative, start=out)
    return [
        [name, data.version, own.fingerprint, tokenizer_of(data), place(base_of(own).location)]
        for name, data in splits.items()
        for own in [storage_of(data)]
    ]


def _version_at(place: DataPlace) -> str | None:
    with suppress(Error):
        return place.open().version
    return None


def _made_once(out: str, key: str, make: Callable[[], None]) -> DataPlace:
    """Make the view at `out`, unless its latest version was made from the same inputs."""
    place, folder = DataPlace((out,)), (BucketFolder if is_url(out) else Folder)(out)
    version = _version_at(place)
    if folder.read(_MADE_FROM) != msgspec.json.encode([key, version]):
        make()
        version = place.open().version
        with lock_folder(out) as locked:
            locked.write(_MADE_FROM, msgspec.json.encode([key, version]))
    return place.at(version)

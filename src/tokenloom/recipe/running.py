"""`run`: build, select and curate what is missing or stale, and lock the result."""

import os
from collections.abc import Callable
from contextlib import ExitStack, chdir, suppress
from dataclasses import dataclass
from functools import partial

import msgspec

from tokenloom.api.curating import curate_splits
from tokenloom.building.build import discover, run_build
from tokenloom.building.executors.ray import staying_connected
from tokenloom.building.options import BuildOptions, ExecutorOptions
from tokenloom.cleaning.cleaner import Cleaner, language_of
from tokenloom.cleaning.functions import UserFunction
from tokenloom.core.errors import Error, UsageError, one_of, quoted, warn
from tokenloom.core.expressions import Expression, all_of
from tokenloom.core.hashing import digest, file_checksum
from tokenloom.core.options import as_list, check_whole_number, option_field
from tokenloom.core.wording import count, table
from tokenloom.io.inputs import stat_file
from tokenloom.io.paths import local_path
from tokenloom.io.urls import is_url
from tokenloom.recipe.advice import holding
from tokenloom.recipe.file import SELECTING, Recipe, RecipeSource
from tokenloom.recipe.keys import Table, located, nearest
from tokenloom.recipe.lock import (
    LockedSource,
    effective,
    hashed_keys,
    lock_path,
    read_lock,
    write_lock,
)
from tokenloom.recipe.places import DataPlace, Locked, final_place, given_place, tokenizer_of
from tokenloom.recipe.schedule import bans_of, schedule_of
from tokenloom.recipe.sources import build_options, check_sources, curate_options
from tokenloom.store.attributes import LENGTH
from tokenloom.store.computed import known_names
from tokenloom.store.dataset import Dataset, storage_of
from tokenloom.store.folder import BucketFolder, Folder
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import MANIFEST
from tokenloom.store.views.choosing import EmptyView
from tokenloom.store.views.links import relative
from tokenloom.store.views.saving import save_splits
from tokenloom.store.views.storage import base_of
from tokenloom.tokenization.files import find_tokenizer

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
    if recipe.loader or recipe.stages:
        schedule_of(recipe)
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
        for source in sources:
            with located(f"{recipe.name}: {source.place}"):
                run.look_ahead(source, (before or {}).get(source.name))
        for _, name, place, ban in bans_of(recipe):
            with located(f"{recipe.name}: {place}"):
                run.check_conditions(name, [ban] if isinstance(ban, str) else [])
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
        _warn_of_changes(recipe, before or {}, run.lock)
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
        self.tokenizers: set[object] = set()
        self.lock: Locked = {}
        self.work: dict[str, list[str]] = {name: [] for name in recipe.sources}
        self.used: dict[str, DataPlace] = {}
        self.latest: dict[str, DataPlace] = {}
        """It differs from `used` for a source that is held at a version."""
        self.attributes: dict[str, set[str]] = {}
        """The stored attributes that each source will have, if that can be told ahead."""

    def look_ahead(self, source: RecipeSource, before: LockedSource | None) -> None:
        """Find wrong steps, attributes and paths now, and not after hours of other work."""
        recipe, name = self.recipe, source.name
        if self._rests(source):
            if "files" in source.table or _has_steps(source):
                _check_held(recipe, source)
            return
        is_changed = not before or before.keys != hashed_keys(recipe, source)
        if "files" in source.table:
            options = build_options(recipe, source)
            Cleaner(options.clean, language_of(options.language, options.include))
            if options.map is not None:
                UserFunction.of(options.map, "map")
            if is_changed:
                self._check_tokenizing(options)
            if not stat_file(f"{options.out_location}/{MANIFEST}"):
                kept = discover(options).kept
                self.attributes[name] = {LENGTH, *(options.keep or kept)}
            else:  # `annotate` may have added some
                there = storage_of(DataPlace((options.out_location,)).open()).attribute_names
                self.attributes[name] = {*there, *options.keep}
        elif "data" in source.table:
            data = given_place(recipe, source, takes_tokenizer=False).open()
            self.attributes[name] = {*storage_of(data).attribute_names}
        elif source.parent in self.attributes:
            self.attributes[name] = self.attributes[source.parent]
        selecting = as_list(source.table.get("where") if source.selects else None)
        curating = as_list(source.table.get("curate", {}).get("where"))
        self.check_conditions(name, [*selecting, *curating])
        if "curate" in source.table:
            self._benchmarks(source)
            if is_changed and (wanted := curate_options(recipe, source)).decontaminate:
                from tokenloom.curation.decontamination.preparing import check_benchmarks

                check_benchmarks(wanted)
            for other in source.against:
                if other not in recipe.sources:
                    self._rivals(other)

    def _check_tokenizing(self, options: BuildOptions) -> None:
        if options.tokenizer not in self.tokenizers:
            find_tokenizer(options.tokenizer)
            self.tokenizers.add(options.tokenizer)
        template = options.chat_template
        if template not in (None, "none") and not local_path(template, "chat_template").is_file():
            raise UsageError(f"chat_template names {quoted([template])}, which is no file.")

    def check_conditions(self, name: str, conditions: list[str]) -> None:
        if (stored := self.attributes.get(name)) is None:
            return
        for text in conditions:
            condition = Expression(text)
            condition.require_names(known_names(sorted(stored), condition.names), "attribute")

    def update(self, source: RecipeSource) -> None:
        recipe, name, versions = self.recipe, source.name, {}
        takes_tokenizer = "data" in source.table and self._lacks_tokenizer(source)
        if self._rests(source) and ("data" not in source.table or _has_steps(source)):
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

    def _rests(self, source: RecipeSource) -> bool:
        """Tell whether the source is held at a version, and nothing asks for its new documents."""
        others = self.recipe.sources.values()
        is_followed = any(own.parent == source.name and "since" in own.table for own in others)
        return "version" in source.table and not is_followed

    def _lacks_tokenizer(self, source: RecipeSource) -> bool:
        if self.recipe.tokenizer is None or (self._rests(source) and _has_steps(source)):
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
            if "since" in own:  # a view's version stands for that of the dataset beneath it
                own["since"] = base_of(storage_of(place.at(own["since"]).open())).version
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
        key = digest(inputs, effective(source.table["curate"]), self._benchmarks(source))
        return _made_once(out, key, curate)

    def _rivals(self, other: str) -> dict[str, Dataset]:
        """Open what `against` names: a source, or else a path."""
        if other in self.recipe.sources:
            return self.used[other].splits()
        try:
            return DataPlace((self.recipe.locate(other),)).splits()
        except Error as error:
            raise UsageError(
                f"curate.against names {quoted([other])}, which is no source. "
                f"{nearest(other, self.recipe.sources, 'sources')} As a path: {error}"
            ) from None

    def _benchmarks(self, source: RecipeSource) -> list[object]:
        """Identify the files that `decontaminate` names: by content, or in a bucket by version."""
        if not (options := curate_options(self.recipe, source)).decontaminate:
            return []
        from tokenloom.curation.decontamination.benchmarks import find_benchmarks

        return [
            [own.name_of(file), file.stamp if is_url(file.path) else file_checksum(file.path)]
            for own in find_benchmarks(options)
            for file in own.files
        ]

    def _note(self, source: RecipeSource, step: str, summary: str) -> None:
        self.work[source.name].append(step)
        if summary:
            self.tell(summary)


def _has_steps(source: RecipeSource) -> bool:
    return source.selects or "curate" in source.table


def _check_held(recipe: Recipe, source: RecipeSource) -> None:
    try:
        final_place(recipe, source, {}).at(source.table["version"]).open()
    except Error as error:
        raise Error(
            f"version holds it at data that does not open. {error} Restore that data, or remove "
            "version to make the source anew."
        ) from None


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


def _warn_of_changes(recipe: Recipe, before: Locked, now: Locked) -> None:
    for name, entry in now.items():
        source, old = recipe.sources[name], before.get(name)
        if not old:
            continue
        if "version" in source.table:
            changed = {key for key, _ in old.keys.items() ^ entry.keys.items()} - {"version"}
            if changed and old.fingerprints == entry.fingerprints:
                warn(
                    f"{recipe.name}: {source.place} is held at a version, so the change of "
                    f"{quoted(sorted(changed))} does not affect it. Remove version to apply it."
                )
        elif old.fingerprints.get("train") != entry.fingerprints["train"]:
            message = (
                f"{recipe.name}: {source.place} has other tokens now, so a state that has read "
                "the old ones does not resume."
            )
            if old.version and not source.table.get("prune"):
                message += (
                    " Running jobs are not disturbed. To resume one, "
                    f"{holding(source, old.version)}, and run this again."
                )
            warn(message)

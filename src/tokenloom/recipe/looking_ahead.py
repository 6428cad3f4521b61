"""Find wrong steps, attributes, tokenizers and paths now, and not after hours of other work."""

from itertools import pairwise

from tokenloom.building.build import discover
from tokenloom.building.options import BuildOptions
from tokenloom.cleaning.cleaner import Cleaner, language_of
from tokenloom.cleaning.functions import UserFunction
from tokenloom.core.errors import Error, UsageError, quoted
from tokenloom.core.expressions import Expression
from tokenloom.core.hashing import file_checksum
from tokenloom.core.options import as_list
from tokenloom.io.inputs import stat_file
from tokenloom.io.paths import local_path
from tokenloom.io.urls import is_url
from tokenloom.recipe.file import Recipe, RecipeSource
from tokenloom.recipe.keys import located, nearest
from tokenloom.recipe.lock import hashed_keys
from tokenloom.recipe.places import DataPlace, Locked, final_place, given_place, tokenizer_of
from tokenloom.recipe.schedule import bans_of
from tokenloom.recipe.sources import build_options, curate_options
from tokenloom.store.attributes import LENGTH
from tokenloom.store.computed import known_names
from tokenloom.store.dataset import Dataset, storage_of
from tokenloom.store.manifest import MANIFEST
from tokenloom.tokenization.tokenizer import load_tokenizer


def look_ahead(recipe: Recipe, lock: Locked, mixed: list[str]) -> None:
    """Raise at the first mistake. `mixed` names the sources that are trained on together."""
    changed = {
        name
        for name, source in recipe.sources.items()
        if name not in lock or lock[name].keys != hashed_keys(recipe, source)
    }
    forecast = _Forecast(recipe, changed)
    for source in recipe.in_order(recipe.sources):
        with located(f"{recipe.name}: {source.place}"):
            forecast.add(source)
    for _, name, place, ban in bans_of(recipe):
        with located(f"{recipe.name}: {place}"):
            forecast.check_conditions(name, [ban] if isinstance(ban, str) else [])
    for pair in pairwise(name for name in mixed if forecast.tokenizers.get(name)):
        if forecast.tokenizers[pair[0]] != forecast.tokenizers[pair[1]]:
            raise UsageError(
                f"{recipe.name}: the sources {quoted(pair)} are mixed, but have different "
                "tokenizers, so their ids mean different things. Use one tokenizer for both."
            )


class _Forecast:
    """What each source will have once it is made, as far as that can be told."""

    def __init__(self, recipe: Recipe, changed: set[str]) -> None:
        """Tokenizers and benchmarks are slow to read, so they wait until keys have `changed`."""
        self._recipe, self._changed = recipe, changed
        self._attributes: dict[str, set[str]] = {}
        self.tokenizers: dict[str, str | None] = {}
        """Their fingerprints."""
        self._loaded: dict[object, str] = {}

    def add(self, source: RecipeSource) -> None:
        recipe, name = self._recipe, source.name
        if recipe.rests(source):
            if "files" in source.table or source.has_steps:
                _check_held(recipe, source)
            return
        if "files" in source.table:
            options = build_options(recipe, source)
            Cleaner(options.clean, language_of(options.language, options.include))
            if options.map is not None:
                UserFunction.of(options.map, "map")
            self.tokenizers[name] = self._check_tokenizing(options) if self._changed else None
            self._attributes[name] = _attributes_after(options, "version" in source.table)
        elif "data" in source.table:
            data = given_place(recipe, source, takes_tokenizer=False).open()
            self.tokenizers[name] = tokenizer_of(data)
            self._attributes[name] = {*storage_of(data).attribute_names}
        elif source.parent in self._attributes:
            self.tokenizers[name] = self.tokenizers[source.parent]
            self._attributes[name] = self._attributes[source.parent]
        selecting = as_list(source.table.get("where") if source.selects else None)
        curating = as_list(source.table.get("curate", {}).get("where"))
        self.check_conditions(name, [*selecting, *curating])
        if "curate" in source.table:
            if benchmark_versions(recipe, source) and name in self._changed:
                from tokenloom.curation.decontamination.preparing import check_benchmarks

                check_benchmarks(curate_options(recipe, source))
            for other in source.against:
                if other not in recipe.sources:
                    rival_at(recipe, other)

    def check_conditions(self, name: str, conditions: list[str]) -> None:
        if (stored := self._attributes.get(name)) is None:
            return
        for text in conditions:
            condition = Expression(text)
            condition.require_names(known_names(sorted(stored), condition.names), "attribute")

    def _check_tokenizing(self, options: BuildOptions) -> str:
        """Return the tokenizer's fingerprint."""
        if (given := options.tokenizer) not in self._loaded:
            self._loaded[given] = load_tokenizer(given, strict=False).fingerprint
        template = options.chat_template
        if template not in (None, "none") and not local_path(template, "chat_template").is_file():
            raise UsageError(f"chat_template names {quoted([template])}, which is no file.")
        return self._loaded[given]


def _attributes_after(options: BuildOptions, is_held: bool) -> set[str]:
    """Name the stored attributes that a build will leave. A held version keeps its own."""
    if not stat_file(f"{options.out_location}/{MANIFEST}"):
        kept = discover(options).kept
        return {LENGTH, *(options.keep or kept)}
    there = storage_of(DataPlace((options.out_location,)).open()).manifest.attributes or {}
    lasting = (name for name, info in there.items() if info.function or is_held)
    return {LENGTH, *lasting, *(options.keep or (discover(options).kept if there else ()))}


def _check_held(recipe: Recipe, source: RecipeSource) -> None:
    try:
        final_place(recipe, source, {}).at(source.table["version"]).open()
    except Error as error:
        raise Error(
            f"version holds it at data that does not open. {error} Restore that data, or remove "
            "version to make the source anew."
        ) from None


def rival_at(recipe: Recipe, path: str) -> dict[str, Dataset]:
    """Open the splits of what `against` names, if that is no source."""
    try:
        return DataPlace((recipe.locate(path),)).splits()
    except Error as error:
        raise UsageError(
            f"curate.against names {quoted([path])}, which is no source. "
            f"{nearest(path, recipe.sources, 'sources')} As a path: {error}"
        ) from None


def benchmark_versions(recipe: Recipe, source: RecipeSource) -> list[object]:
    """Identify the files that `decontaminate` names: by content, or in a bucket by version."""
    if not (options := curate_options(recipe, source)).decontaminate:
        return []
    from tokenloom.curation.decontamination.benchmarks import find_benchmarks

    return [
        [own.name_of(file), file.stamp if is_url(file.path) else file_checksum(file.path)]
        for own in find_benchmarks(options)
        for file in own.files
    ]

"""The keys of a source, which are the options of `build`, `open`, `sample` and `curate`."""

import os
from typing import Any

from tokenloom.building.options import BuildOptions
from tokenloom.core.errors import UsageError, quoted, whole_number
from tokenloom.core.expressions import Expression, all_of
from tokenloom.core.options import as_list
from tokenloom.curation.options import CurateOptions
from tokenloom.formats.options import TokenOptions
from tokenloom.io.urls import is_url
from tokenloom.recipe.file import AT_THE_TOP, ORIGINS, Recipe, RecipeSource
from tokenloom.recipe.keys import Table, check_table, hints_of, located
from tokenloom.store.dataset import Dataset

_COMMON = {"curate": dict[str, Any], "version": str}
_BUILDING = hints_of(BuildOptions, without=("sources", "out", "part"))
_OPENING = hints_of(TokenOptions)
_SELECTING = {"since": str, "where": str | list[str]} | hints_of(Dataset.sample, without=["self"])
_SELECTING["tokens"] = float  # so that 1e9 will do
CURATING = hints_of(CurateOptions, without=("data", "out", "part"))
KEYS: dict[str, dict[str, Any]] = {
    "files": {"files": str | list[str]} | _BUILDING | _COMMON,
    "data": {"data": str | list[str]} | _OPENING | _SELECTING | _COMMON,
    "from": {"from": str} | _SELECTING | _COMMON,
}
"""The keys of a source and their types, by the key that says where its documents come from."""

_NO_PARTS = {"part": 'A recipe runs as a whole. For several machines, use "--executor ray".'}
_ELSEWHERE = (
    dict.fromkeys(CURATING, "It belongs in the source's curate table.")
    | dict.fromkeys(_OPENING, "It is for a source with data.")
    | dict.fromkeys(_BUILDING, "It is for a source with files.")
    | dict.fromkeys(_SELECTING, "It is for a view. Add a source with from, and set it there.")
    | dict.fromkeys(("packing", "objective", "max_epochs"), "Set it in [loader], by source.")
    | dict.fromkeys(("weight", "weights"), "Weights belong in [[stages]].")
    | {"out": AT_THE_TOP["out"], "sources": 'Did you mean "files"?'}
    | _NO_PARTS
)


def check_sources(recipe: Recipe) -> None:
    """Check each source's keys, types and values. This reads no data and imports no step."""
    with located(recipe.name):
        for source in recipe.sources.values():
            _check_keys(source)
            with located(source.place):
                _check_paths(recipe, source)
                if "files" in source.table:
                    _check_pruning(recipe, source, build_options(recipe, source))
                else:
                    TokenOptions(**_only(source.table, _OPENING))
                    _check_selection(source.table)
            if "curate" in source.table:
                with located(f"{source.place}.curate"):
                    curate_options(recipe, source)


def build_options(recipe: Recipe, source: RecipeSource, **outranking: Any) -> BuildOptions:
    """Paths stay as they were typed, so use the options in the recipe's folder."""
    given: Table = {"tokenizer": recipe.tokenizer} | _only(source.table, _BUILDING) | outranking
    if given["tokenizer"] is None:
        raise UsageError('it needs a tokenizer. Add one at the top, as in tokenizer = "gpt2".')
    return BuildOptions(source.table["files"], recipe.folder(source), **given)


def curate_options(recipe: Recipe, source: RecipeSource, **outranking: Any) -> CurateOptions:
    given = {"data": recipe.folder(source)} | source.table["curate"] | outranking
    return CurateOptions(out=recipe.folder(source, curated=True), **given)


def _only(table: Table, hints: Table) -> Table:
    return {key: value for key, value in table.items() if key in hints}


def _check_keys(source: RecipeSource) -> None:
    if len(origins := [key for key in ORIGINS if key in source.table]) != 1:
        check_table(source.table, KEYS["from"] | KEYS["data"] | KEYS["files"], source.place)
        raise UsageError(
            f"{source.place} needs one of files (text to build), data (tokens that exist) and "
            f"from (another source), but has {' and '.join(origins) or 'none'}."
        )
    check_table(source.table, KEYS[origins[0]], source.place, _ELSEWHERE)
    check_table(source.table.get("curate", {}), CURATING, f"{source.place}.curate", _NO_PARTS)


def _check_paths(recipe: Recipe, source: RecipeSource) -> None:
    """Refuse to read by path what the recipe writes. It could be read before it is up to date."""

    def real(place: str) -> str:
        return place.rstrip("/") if is_url(place) else os.path.realpath(place)

    written = {
        real(recipe.folder(own, curated=curated)): own
        for own in recipe.sources.values()
        for curated in (False, True)
        if ("curate" in own.table if curated else "files" in own.table or own.selects)
    }
    paths = [("data", path) for path in as_list(source.table.get("data"))]
    paths += [("curate.against", path) for path in source.against if path not in recipe.sources]
    for key, path in paths:
        if writer := written.get(real(recipe.locate(path))):
            named = f'{"from" if key == "data" else "against"} = "{writer.name}"'
            remedy = "Rename the source" if writer is source else f"Write {named} in its place"
            raise UsageError(
                f"{key} names {quoted([path])}, where this recipe saves {writer.place}. {remedy}, "
                'or give "out" another folder.'
            )


def _check_selection(table: Table) -> None:
    if "where" in table:
        Expression(all_of(table["where"]))
    if len(sizes := [key for key in ("tokens", "documents") if key in table]) > 1:
        raise UsageError("a sample has either tokens or documents. Remove one.")
    for key in sizes:
        is_whole = isinstance(table[key], float) and table[key].is_integer()
        whole_number(key, int(table[key]) if is_whole else table[key], minimum=1)
    if "seed" in table and not sizes:
        raise UsageError("seed chooses a sample, so it needs tokens or documents.")


def _check_pruning(recipe: Recipe, source: RecipeSource, options: BuildOptions) -> None:
    for other in recipe.sources.values() if options.prune else ():
        if other.table.keys() & {"version", "since"} and source in recipe.in_order([other.name]):
            raise UsageError(
                f"prune would end the earlier version that {other.place} names. Remove prune."
            )

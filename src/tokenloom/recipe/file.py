"""Read a recipe's file: its tables, and how its sources depend on each other."""

import glob
import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from tokenloom.core.errors import UsageError, one_line, quoted, wrap_os_errors
from tokenloom.core.options import PathLike, as_list
from tokenloom.io.globs import is_glob
from tokenloom.io.paths import local_path, location_of
from tokenloom.io.urls import is_url
from tokenloom.recipe.keys import Table, check_choice, check_table, check_type, dotted, located

CURATED = "-curated"
ORIGINS = ("files", "data", "from")
SELECTING = ("since", "where", "tokens", "documents")
AT_THE_TOP = dict.fromkeys(("out", "tokenizer"), "It belongs at the top, before the first table.")

_MAX_BYTES = 16 << 20
_TOP = {
    "tokenizer": str,
    "out": str,
    "sources": dict[str, Any],
    "loader": dict[str, Any],
    "stages": list[dict[str, Any]],
}
_SHAPE = {"files": str | list[str], "data": str | list[str], "from": str, "curate": dict[str, Any]}


@dataclass(frozen=True)
class RecipeSource:
    """One table under `sources`. `recipe.sources` checks the keys that are options."""

    name: str
    table: Table

    @property
    def place(self) -> str:
        return dotted("sources", self.name)

    @property
    def parent(self) -> str | None:
        return self.table.get("from")

    @property
    def selects(self) -> bool:
        """Tell whether it saves a view. With `files`, `where` is the option of `build`."""
        return "files" not in self.table and any(key in self.table for key in SELECTING)

    @property
    def has_steps(self) -> bool:
        return self.selects or "curate" in self.table

    @property
    def against(self) -> list[str]:
        return as_list(self.table.get("curate", {}).get("against"))


@dataclass(frozen=True)
class Recipe:
    name: str
    """The file's path as it was given, for messages."""
    path: Path
    tokenizer: str | None
    out: str
    sources: dict[str, RecipeSource]
    loader: Table
    stages: list[Table]

    def locate(self, path: str) -> str:
        """Return the absolute form of a path in the recipe, or a URL as it is."""
        location = location_of(path, "Each path")
        if is_url(location):
            return location
        whole = os.path.abspath(self.path.parent / location)
        if is_glob(location) and not os.path.exists(whole):  # the folder's name is no pattern
            return os.path.abspath(Path(glob.escape(str(self.path.parent)), location))
        return whole

    def folder(self, source: RecipeSource, *, curated: bool = False) -> str:
        out = self.out if is_url(self.out) else os.path.abspath(self.path.parent / self.out)
        return f"{out.rstrip('/')}/{source.name}{CURATED * curated}"

    def inputs(self, source: RecipeSource) -> list[str]:
        """Name the sources that this one is made from, or is compared with."""
        return [name for name in (source.parent, *source.against) if name in self.sources]

    def rests(self, source: RecipeSource) -> bool:
        """Tell whether the source is held at a version, and nothing asks for its new documents."""
        others = self.sources.values()
        is_followed = any(own.parent == source.name and "since" in own.table for own in others)
        return "version" in source.table and not is_followed

    def in_order(self, names: Iterable[str]) -> list[RecipeSource]:
        """List these sources and all that they need, each after its inputs."""
        found: dict[str, RecipeSource] = {}

        def visit(name: str) -> None:
            if name not in found:
                for other in self.inputs(self.sources[name]):
                    visit(other)
                found[name] = self.sources[name]

        for name in names:
            visit(name)
        return list(found.values())


def read_recipe(given: PathLike) -> Recipe:
    """Parse a recipe, and check its outline. This imports nothing that the recipe names."""
    path = local_path(given, "The recipe")
    name = one_line(str(path))
    with wrap_os_errors(name, "read the recipe"), open(path, "rb") as file:
        data = file.read(_MAX_BYTES + 1)
    with located(name):
        top = _parse(data)
        check_table(top, _TOP, "")
        sources = {key: _source(key, table) for key, table in top.get("sources", {}).items()}
        recipe = Recipe(
            name,
            Path(os.path.abspath(path)),
            top.get("tokenizer"),
            location_of(top.get("out", "data"), "out"),
            sources,
            top.get("loader", {}),
            top.get("stages", []),
        )
        _check_relations(recipe)
    return recipe


def _parse(data: bytes) -> Table:
    if len(data) > _MAX_BYTES:
        raise UsageError("a recipe has at most 16 MiB. Is this the right file?")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"line {line} is not UTF-8. Save the recipe as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"not valid TOML: {error}.{_line_of(error, data)}") from None


def _line_of(error: Exception, data: bytes) -> str:
    """Quote the line that the parser names, with any character that cannot be seen as an escape."""
    if not (found := re.search(r"at line (\d+), column \d+\)$", str(error))):
        return ""
    line = data.decode("utf-8-sig").split("\n")[int(found[1]) - 1].removesuffix("\r")
    return f" That line is {line[:120]!a}."


def _source(name: str, table: Any) -> RecipeSource:
    source = RecipeSource(name, table)
    if not isinstance(table, dict):
        raise UsageError(
            f"{source.place} must be a table. Give each source a heading, as in [sources.web]."
        )
    if not re.fullmatch(r"\w[\w-]{0,99}", name) or name == "name" or name.endswith(CURATED):
        raise UsageError(
            f"{source.place} cannot name a source. Use letters, digits, - and _, but neither "
            f'"name" nor the ending "{CURATED}".'
        )
    check_table({key: table[key] for key in _SHAPE if key in table}, _SHAPE, source.place)
    against = table.get("curate", {}).get("against", [])
    check_type(against, str | list[str], f"{source.place}.curate.against")
    return source


def _check_relations(recipe: Recipe) -> None:
    if not recipe.sources:
        raise UsageError('it has no sources. Add a table such as [sources.web], with files = "a/".')
    folders: dict[str, str] = {}
    for name, source in recipe.sources.items():
        if (other := folders.setdefault(name.casefold(), name)) != name:
            raise UsageError(
                f"the sources {quoted([other, name])} would share a folder on some disks. "
                "Rename one."
            )
        if source.parent is not None:
            check_choice(source.parent, recipe.sources, f"{source.place}.from", "sources")
    try:
        TopologicalSorter({n: recipe.inputs(own) for n, own in recipe.sources.items()}).prepare()
    except CycleError as error:
        raise UsageError(
            f"the sources need each other in a circle: {' -> '.join(error.args[1])}. "
            "Correct a from or an against."
        ) from None

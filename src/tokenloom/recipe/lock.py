"""The lock file: which data `run` made of each source. It holds no path, host or time."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tokenloom.core.errors import Error, UsageError, one_line, quoted, wrap_os_errors
from tokenloom.core.hashing import digest
from tokenloom.io.files import atomic_write
from tokenloom.recipe.file import Recipe, RecipeSource
from tokenloom.recipe.keys import Table

_FORMAT = 1
_NO_EFFECT = ("workers", "executor", "ray_address", "scratch", "quiet", "engine", "prune")


class LockedSource(Struct, kw_only=True, omit_defaults=True):
    version: str | None
    """Of the data that the source stands for. Other tools' tokens have only fingerprints."""
    documents: int
    tokens: int
    fingerprints: dict[str, str]
    """By split."""
    tokenizer: str | None
    takes_tokenizer: bool = False
    """Whether its data has no tokenizer, and is opened with the recipe's."""
    latest: dict[str, str] = {}
    """The version that each step made last: "built", "selected" and "curated"."""
    keys: dict[str, str]
    """A hash of each key's value, since a value may hold a path or a password."""


class _LockFormat(Struct):
    tokenloom_lock: int


class RecipeLock(_LockFormat):
    sources: dict[str, LockedSource]


def lock_path(recipe: Recipe) -> Path:
    is_toml = recipe.path.suffix.lower() == ".toml"
    return recipe.path.with_name(f"{recipe.path.stem if is_toml else recipe.path.name}.lock")


def effective(table: Table) -> Table:
    """Leave out the keys that only say how the work is done."""
    return {key: value for key, value in table.items() if key not in _NO_EFFECT}


def hashed_keys(recipe: Recipe, source: RecipeSource) -> dict[str, str]:
    table = effective(source.table)
    table |= {f"curate.{key}": own for key, own in effective(table.pop("curate", {})).items()}
    if recipe.tokenizer is not None and source.parent is None:
        table.setdefault("tokenizer", recipe.tokenizer)
    return {key: _hashed(value) for key, value in sorted(table.items())}


def _hashed(value: Any) -> str:
    return digest(json.dumps(value, sort_keys=True, default=str))[:8]


def read_lock(recipe: Recipe) -> dict[str, LockedSource] | None:
    path = lock_path(recipe)
    with wrap_os_errors(path, "read"):
        try:
            data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        except FileNotFoundError:
            return None
    try:
        if (found := msgspec.json.decode(data, type=_LockFormat).tokenloom_lock) > _FORMAT:
            raise Error(f"{path}: a lock of format {found}. Upgrade tokenloom.")
        return msgspec.json.decode(data, type=RecipeLock).sources
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Error(
            f"{path}: damaged, or not tokenloom's lock ({one_line(str(error))}). Restore it, or "
            f"delete it and run `tokenloom run {recipe.name}`."
        ) from None


def write_lock(recipe: Recipe, sources: dict[str, LockedSource]) -> None:
    lock = RecipeLock(_FORMAT, dict(sorted(sources.items())))
    with atomic_write(lock_path(recipe)) as file:
        file.write(msgspec.json.format(msgspec.json.encode(lock), indent=2) + b"\n")


def current_lock(recipe: Recipe, names: Iterable[str]) -> dict[str, LockedSource]:
    """Read the lock. Raise unless `run` saw these sources, and their inputs, as they are now."""
    lock, file = read_lock(recipe), lock_path(recipe).name
    problems = [] if lock is not None else [f"there is no {file} beside it"]
    for source in recipe.in_order(names) if lock is not None else ():
        if not (entry := (lock or {}).get(source.name)):
            problems.append(f"{source.place} is not in {file}")
        elif changed := hashed_keys(recipe, source).items() ^ entry.keys.items():
            keys = quoted(sorted({key for key, _ in changed}))
            problems.append(f"{source.place} has changed in {keys} since {file} was written")
    if problems or lock is None:
        from tokenloom.recipe.sources import check_sources  # what `run` has seen needs no check

        check_sources(recipe)
        raise UsageError(
            f"{recipe.name}: {'; '.join(problems)}. Run `tokenloom run {recipe.name}`."
        )
    return lock

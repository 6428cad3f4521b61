"""Check a recipe's tables against the type hints of the options that they stand for."""

import difflib
import inspect
import json
import re
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import UnionType
from typing import Any

from tokenloom.core.errors import Error, UsageError, one_line, quoted
from tokenloom.core.spelling import renamed_options

Table = dict[str, Any]
Hints = Mapping[str, object]

_NOUNS: dict[object, tuple[str, str]] = {
    str: ("a string", "strings"),
    int: ("a whole number", "whole numbers"),
    float: ("a number", "numbers"),
    bool: ("true or false", "booleans"),
}
_LISTS, _TABLES = (Iterable, Sequence, list), (Mapping, dict)


def hints_of(function: Callable[..., object], *, without: Collection[str] = ()) -> dict[str, Any]:
    """Return the type of each argument. One that takes any object takes its name in a recipe."""
    parameters = inspect.signature(function).parameters
    hints = {name: own.annotation for name, own in parameters.items() if name not in without}
    return {name: str if hint is object else hint for name, hint in hints.items()}


def check_table(table: Table, hints: Hints, place: str, advice: Mapping[str, str] = {}) -> None:
    """Raise for an unknown key or a wrong type. `advice` is for keys that belong elsewhere."""
    for key, value in table.items():
        if key in hints:
            check_type(value, hints[key], dotted(place, key))
        else:
            remedy = advice.get(key) or nearest(key, hints, "keys here")
            raise UsageError(f"{dotted(place, key)} is not a known key. {remedy}")


def check_type(value: object, hint: object, place: str) -> None:
    if not _fits(value, hint):
        raise UsageError(f"{place} must be {_describe(hint)}, not {as_toml(value)[:200]}.")


def check_choice(name: str, known: Collection[str], place: str, plural: str) -> None:
    if name not in known:
        raise UsageError(
            f"{place} names {quoted([name])}, which is not one of the {plural}. "
            + nearest(name, known, plural)
        )


def nearest(name: str, known: Collection[str], plural: str) -> str:
    """Suggest the nearest name, or list them all."""
    if near := difflib.get_close_matches(name.lower(), list(known), n=1):
        return f"Did you mean {quoted(near)}?"
    return f"The {plural} are {quoted(sorted(known), limit=60)}." if known else "Remove it."


def dotted(place: str, key: str) -> str:
    key = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else as_toml(key)
    return f"{place}.{key}" if place else key


def as_toml(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{dotted('', key)} = {as_toml(own)}" for key, own in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    is_json = isinstance(value, str | int | float)
    return one_line(json.dumps(value, ensure_ascii=False) if is_json else str(value))


@contextmanager
def located(place: str) -> Iterator[None]:
    """Begin each error with a place in the recipe, and spell options as its keys."""
    with renamed_options(_as_key):
        try:
            yield
        except Error as error:
            error.args = error._unspelled = (f"{place}: {error}",)
            raise


def _as_key(name: str, value: object) -> str | None:
    if name == "part" or not name.isidentifier():  # no recipe has such a key
        return None
    if value is ...:
        return '"out"' if name == "out" else name  # as a bare word, it reads as part of the verb
    is_literal = re.fullmatch(r"True|False|[\d.]+", str(value))
    return f"{name} = {str(value).lower() if is_literal else as_toml(value)}"


def _members(hint: object) -> list[Any]:
    """List the types of a union that TOML can express."""
    is_union = typing.get_origin(hint) in (UnionType, typing.Union)
    return [
        own
        for own in (typing.get_args(hint) if is_union else [hint])
        if own in (*_NOUNS, object, Any) or typing.get_origin(own) in (*_LISTS, *_TABLES)
    ]


def _fits(value: object, hint: object) -> bool:
    def fits(member: Any) -> bool:
        if typing.get_origin(member) is None:
            exact = type(value) is member or (member is float and type(value) is int)
            return exact or member in (object, Any)
        inner = typing.get_args(member)[-1]
        if typing.get_origin(member) in _LISTS:
            return isinstance(value, list) and all(_fits(item, inner) for item in value)
        return isinstance(value, dict) and all(_fits(item, inner) for item in value.values())

    return any(map(fits, _members(hint)))


def _describe(hint: object, *, plural: bool = False) -> str:
    def describe(member: Any) -> str:
        if (origin := typing.get_origin(member)) is None:
            return _NOUNS.get(member, ("", ""))[plural]
        noun = "list" if origin in _LISTS else "table"
        inner = _describe(typing.get_args(member)[-1], plural=True)
        return (f"{noun}s" if plural else f"a {noun}") + (f" of {inner}" if inner else "")

    return " or ".join(dict.fromkeys(map(describe, _members(hint))))

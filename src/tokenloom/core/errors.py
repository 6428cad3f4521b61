"""The errors that a user can cause, and help with wording them."""

import difflib
import operator
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tokenloom.core.urls import without_secrets


class Error(Exception):
    """Bad data, bad options or a failing disk. The message says where, what, and what to do."""

    __module__ = "tokenloom"

    def __str__(self) -> str:
        return without_secrets(super().__str__())


class UsageError(Error, ValueError):
    """The options are wrong, whatever the data. The command line exits with 2."""


class NoSplit(UsageError):
    """The data has other splits than the one asked for."""


class OutOfRange(Error, IndexError):
    """A document or step that does not exist."""


@contextmanager
def naming(path: object, action: str) -> Iterator[None]:
    """Turn an `OSError` into an `Error` that names the file, which a failed write does not."""
    try:
        yield
    except OSError as error:
        raise Error(f"{path}: cannot {action}: {error.strerror or error}.") from error


def whole_number(name: str, value: Any, *, minimum: int | None = None) -> int:
    """Return `value` as a plain int. NumPy integers pass; floats and booleans do not."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or (minimum is not None and number < minimum):
        bound = "" if minimum is None else f" of at least {minimum}"
        raise UsageError(f"{name} must be a whole number{bound}, not {value!r}.")
    return number


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value` if it is among `choices`; else list them, with the nearest as a guess."""
    if isinstance(value, str) and value in choices:
        return value
    near = difflib.get_close_matches(str(value), list(choices), n=1)
    guess = f' Did you mean "{near[0]}"?' if near else ""
    raise UsageError(f"{name} must be one of {quoted(choices, limit=30)}, not {value!r}.{guess}")


def quoted(names: Iterable[object], *, limit: int = 8) -> str:
    """`"a", "b" and 3 more`, safe for a terminal."""
    items = list(names)
    shown = ", ".join(f'"{one_line(str(name)[:80])}"' for name in items[:limit])
    return shown + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal. Tabs and newlines stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """`printable`, for a name that must not start a line of its own."""
    return printable(text).replace("\n", "\\n")

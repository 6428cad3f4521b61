"""The errors that a user can cause, and helpers that word their messages."""

import difflib
import operator
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import SupportsIndex, cast

from tokenloom.core.redaction import redact
from tokenloom.core.spelling import spell


class Error(Exception):
    """Bad data, bad options or a failing disk. The message says where, what, and what to do.

    >>> try:
    ...     tl.open("nowhere")
    ... except tl.Error as error:
    ...     print(error)
    /.../nowhere: no such dataset. Check the path, or make one with `tokenloom build`.
    """

    __module__ = "tokenloom"

    def __init__(self, *args: object) -> None:
        self._unspelled = args
        super().__init__(*(redact(spell(arg)) if isinstance(arg, str) else arg for arg in args))

    def __reduce__(self) -> tuple[object, ...]:
        """Let the process that receives the error spell its options for its own caller."""
        return type(self), self._unspelled, self.__dict__


class UsageError(Error, ValueError):
    """The options are wrong, whatever the data. The command line exits with 2."""


class NoSplit(UsageError):
    """The data does not have the split that was asked for."""


class OutOfRange(Error, IndexError):
    """A document or step does not exist."""


def warn(message: str, *, stacklevel: int = 2) -> None:
    """Issue a warning whose message may name options. `stacklevel` is as for `warnings.warn`."""
    warnings.warn(redact(spell(message)), stacklevel=stacklevel + 1)


@contextmanager
def wrap_os_errors(path: object, action: str) -> Iterator[None]:
    """Turn an `OSError` into an `Error` that names the file. A failed write alone does not."""
    try:
        yield
    except OSError as error:
        raise Error(f"{path}: cannot {action}: {error.strerror or error}.") from error


def whole_number(name: str, value: object, *, minimum: int | None = None) -> int:
    """Return `value` as a plain int. NumPy integers pass; floats and booleans do not."""
    try:
        number = None if isinstance(value, bool) else operator.index(cast(SupportsIndex, value))
    except TypeError:
        number = None
    if number is None or (minimum is not None and number < minimum):
        bound = "" if minimum is None else f" of at least {minimum}"
        raise UsageError(f"{name} must be a whole number{bound}, not {value!r}.")
    return number


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is among `choices`. Otherwise raise, and suggest the nearest one."""
    if isinstance(value, str) and value in choices:
        return value
    near = difflib.get_close_matches(str(value), list(choices), n=1)
    guess = f' Did you mean "{near[0]}"?' if near else ""
    raise UsageError(f"{name} must be one of {quoted(choices, limit=30)}, not {value!r}.{guess}")


def quoted(names: Iterable[object], *, limit: int = 8) -> str:
    """List names as `"a", "b" and 3 more`, in a form that is safe to print."""
    items = list(names)
    shown = ", ".join(f'"{one_line(redact(str(name)[:4000])[:80])}"' for name in items[:limit])
    return shown + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escape the characters that could control a terminal. Tabs and newlines stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Escape as `printable` does, and newlines too, so that a name cannot start a new line."""
    return printable(text).replace("\n", "\\n")

"""Options are the fields of frozen dataclasses.

One field gives the keyword of a public function, its line in `help()`, the flag of a command and,
for a build, a part of the key under which a unit's work is reused.
"""

import dataclasses
import functools
import inspect
import os
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, ParamSpec, TypeVar

from tokenloom.core.errors import whole_number
from tokenloom.core.spelling import option

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

PathLike = str | os.PathLike[str]


class OptionInfo(NamedTuple):
    help: str
    metavar: str | None
    """What `--help` shows for the value, such as "N"."""
    changes_output: bool
    """False keeps the option out of a unit's key, as for the number of workers."""
    flag: str | None = None
    """The command-line flag, if it is not the field's name with hyphens."""


class Options:
    """A base for classes of options that are combined by inheritance, and each check their own."""

    def __post_init__(self) -> None:
        pass


def option_field(
    default: Any = dataclasses.MISSING,
    metavar: str | None = None,
    *,
    help: str,
    changes_output: bool = True,
    kw_only: bool = True,
    flag: str | None = None,
) -> Any:
    """Declare an option, as `dataclasses.field` declares a field."""
    metadata = {"option": OptionInfo(help, metavar, changes_output, flag)}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=metadata)


def option_infos(kind: Any) -> dict[str, OptionInfo]:
    """Describe each field of a class of options. A plain field counts as changing the output."""
    plain = OptionInfo("", None, changes_output=True)
    return {field.name: field.metadata.get("option", plain) for field in dataclasses.fields(kind)}


def takes_options(kind: Callable[P, T]) -> Callable[[Callable[[T], R]], Callable[P, R]]:
    """Give a function of one options object the signature of that object's class.

    Callers, type checkers and `help()` see each field as an argument.
    """

    def decorate(function: Callable[[T], R]) -> Callable[P, R]:
        returns = inspect.signature(function).return_annotation
        signature = inspect.signature(kind).replace(return_annotation=returns)

        @functools.wraps(function)
        def public(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{function.__name__}() {error}") from None
            return function(kind(*args, **kwargs))

        infos = option_infos(kind)
        lines = [f"{name}: {infos[name].help}" for name in signature.parameters]
        wrap = textwrap.TextWrapper(96, initial_indent=" " * 4, subsequent_indent=" " * 8).fill
        public.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *map(wrap, lines)])
        hints = {name: one.annotation for name, one in signature.parameters.items()}
        public.__annotations__ = hints | {"return": returns}
        public.__signature__ = signature  # type: ignore[attr-defined]
        return public

    return decorate


def subset(options: object, kind: Callable[..., T]) -> T:
    """Copy the options that `kind` also declares, to send a worker no more than it needs."""
    names = option_infos(kind).keys() & option_infos(options).keys()
    return kind(**{name: getattr(options, name) for name in names})


def set_field(options: object, name: str, value: object) -> None:
    """Store an option's checked and normalised value. Only `__post_init__` may call this."""
    object.__setattr__(options, name, value)


def check_whole_number(options: object, name: str, *, minimum: int | None = None) -> None:
    """Make a field a plain int, or raise. None stays. Only `__post_init__` may call this."""
    if (value := getattr(options, name)) is not None:
        set_field(options, name, whole_number(option(name), value, minimum=minimum))


def as_list(given: object) -> list[Any]:
    """Turn an argument that may be one item, several or None into a list."""
    if isinstance(given, Iterable) and not isinstance(given, str | bytes) and not callable(given):
        return list(given)
    return [] if given is None else [given]

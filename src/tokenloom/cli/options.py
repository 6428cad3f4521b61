"""The commands' options. Most are made from the fields of a class of options."""

import dataclasses
import inspect
import json
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import NoneType, UnionType
from typing import Annotated, Any

from typer import Argument, Option

from tokenloom.core.options import OptionInfo, option_infos
from tokenloom.core.progress import notify

Data = Annotated[
    str, Argument(metavar="DATA", help="A dataset, or another tool's tokens: a path, glob or URL.")
]
Limit = Annotated[
    int, Option(metavar="N", help="Print at most N characters or ids of each text; 0 prints all.")
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON, for programs.")]


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter whose type is a class of options by a flag for each of its fields.

    A field whose metavar is a name in capitals and "...", such as "SOURCE...", or is "DATA",
    becomes a positional argument. A field that the command also lists itself is not repeated.
    """
    own = inspect.signature(command).parameters
    kinds = {
        name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)
    }
    parameters: dict[str, inspect.Parameter] = {}
    for name, parameter in own.items():
        made = _parameters(kinds[name]) if name in kinds else [parameter]
        parameters |= {p.name: own.get(p.name, p).replace(kind=p.KEYWORD_ONLY) for p in made}

    def run(**given: Any) -> None:
        def options_of(kind: Any) -> object:
            fields = (field for field in dataclasses.fields(kind) if field.init)
            return kind(**{field.name: _value(field, given[field.name]) for field in fields})

        command(**{name: options_of(kinds[name]) if name in kinds else given[name] for name in own})

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    return run


def _parameters(kind: Any) -> Iterable[inspect.Parameter]:
    hints, infos = typing.get_type_hints(kind), option_infos(kind)
    for name, parameter in inspect.signature(kind).parameters.items():
        shell_type, default = _shell_type(hints[name]), parameter.default
        info = infos[name]
        if shell_type == list[str] and default is not parameter.empty:
            default, info = None, info._replace(help=f"{info.help} Repeatable.")
        annotation = Annotated[shell_type | None, _typer_info(name, info, default)]  # type: ignore[valid-type]
        yield parameter.replace(annotation=annotation, default=default)


def _shell_type(hint: object) -> Any:
    """Choose how a shell's words are parsed. An option that takes several values is repeatable."""
    is_union = typing.get_origin(hint) in (UnionType, typing.Union)
    members = set(typing.get_args(hint) if is_union else [hint]) - {NoneType}
    if members in ({bool}, {int}, {float}):
        return members.pop()
    several = any(typing.get_origin(member) in (Iterable, Sequence) for member in members)
    return list[str] if several else str


def _typer_info(name: str, info: OptionInfo, default: object) -> object:
    if info.metavar and (info.metavar == "DATA" or info.metavar.endswith("...")):
        return Argument(metavar=info.metavar.removesuffix("..."), help=info.help)
    flag = info.flag or f"--{name.replace('_', '-')}"
    can_be_turned_off = info.metavar is None and default is not False
    names = f"{flag}/--no-{flag[2:]}" if can_be_turned_off else flag
    return Option(names, metavar=info.metavar, help=info.help)


def _value(field: "dataclasses.Field[Any]", given: object) -> object:
    """Typer gives None for a repeatable option that was left out."""
    return field.default if given is None and field.default is not dataclasses.MISSING else given


def print_json(value: object) -> None:
    """Print JSON in ASCII, so that no text in it can control a terminal."""
    print(json.dumps(value).replace("\x7f", "\\u007f"))


@contextmanager
def resumable() -> Iterator[None]:
    """On Ctrl-C, say that finished work is kept, and exit."""
    try:
        yield
    except KeyboardInterrupt:
        notify("Interrupted. Run it again to go on; finished work is kept.")
        sys.exit(130)

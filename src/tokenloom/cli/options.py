"""The commands' options. Most are made from the fields of a class of options."""

import dataclasses
import inspect
import json
import typing
from collections.abc import Callable, Iterable, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any

from typer import Argument, Option

from tokenloom import api
from tokenloom.core.options import OptionInfo, option_infos
from tokenloom.store.dataset import Dataset

_OPENING = ("split", "tokenizer", "dtype", "eos_id")

Data = Annotated[
    str, Argument(metavar="DATA", help="A dataset, or another tool's tokens: a path, glob or URL.")
]
Limit = Annotated[int, Option(metavar="N", help="Characters or ids to print of each; 0 for all.")]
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
        if shell_type == list[str]:
            default = None
        annotation = Annotated[shell_type | None, _typer_info(name, infos[name], default)]  # type: ignore[valid-type]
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
        return Argument(metavar=info.metavar, help=info.help)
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


Sources = Annotated[list[str], Argument(metavar="SOURCE...", help="Files, folders, globs or URLs.")]
Split = Annotated[str, Option(metavar="train|val", help="The split to use.")]
ItsTokenizer = Annotated[str | None, Option(metavar="NAME", help="For data that has none.")]
Dtype = Annotated[
    str | None, Option(metavar="uint16|uint32", help="For a file that does not say its type.")
]
EosId = Annotated[
    int | None, Option(metavar="ID", help="Ends each document, in data without boundaries.")
]
Seed = Annotated[int, Option(metavar="N", help="Decides everything that is random.")]
Out = Annotated[
    str, Option(metavar="DIR", help="A new or empty folder, or one that this command wrote before.")
]
Workers = Annotated[
    int | None, Option(metavar="N", help="Processes. Default: all cores, fewer for small input.")
]
TextField = Annotated[
    str, Option(metavar="F", help="The field or column with the text; a.b is b inside a.")
]
Format = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Read all as text, jsonl, json, csv, tsv, unquoted-tsv, parquet, arrow, sqlite, dat, "
        "dialogpt, tar or zip. Default: by name.",
    ),
]
Include = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Take only these from folders and archives. Repeatable."),
]
Exclude = Annotated[
    list[str] | None, Option(metavar="GLOB", help="Leave out these files or folders. Repeatable.")
]
SplitOn = Annotated[
    str | None, Option(metavar="line|blank-line|MARKER", help="Cut plain text into documents.")
]
Clean = Annotated[
    list[str] | None,
    Option(
        metavar="STEP",
        help="Repeatable, in order: ftfy[=FORM], normalize[=FORM], strip-trailing-whitespace, "
        "collapse-blank-lines, collapse-spaces, min-lines=N, min-chars=N, wikitext, "
        "reject-secrets. For code: strip-comments, strip-includes[=local], "
        "split-functions[=context], split-kernels[=context], normalize-identifiers, "
        "require-statement, preprocess, compile, format.",
    ),
]
Language = Annotated[
    str | None, Option(metavar="c|c++|opencl", help="Of code. Default: by the --include globs.")
]
Registry = Annotated[
    str | None, Option(metavar="FILE", help="Named corpora, for a SOURCE that is such a name.")
]
Prune = Annotated[
    bool, Option("--prune", help="Remove earlier builds' shards. A job that reads them will fail.")
]
Executor = Annotated[str, Option(metavar="local|ray", help="Where units run.")]
RayAddress = Annotated[
    str | None, Option(metavar="ADDRESS", help="Of a Ray cluster. Default: start a local one.")
]
Part = Annotated[
    str | None, Option(metavar="I/N", help="Build share I of N, from 0. The last one commits.")
]
Scratch = Annotated[
    str | None, Option(metavar="DIR", help="On each machine's own disk, for unfinished shards.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="For text that is not UTF-8, such as cp1252.")
]
OnError = Annotated[
    str, Option(metavar="stop|skip", help="Stop at a bad record, or list it in rejects.jsonl.")
]
Quiet = Annotated[bool, Option("--quiet", help="Print no progress and no summary.")]


def opened(options: dict[str, Any]) -> Dataset:
    """The data that a command's arguments name."""
    return api.open(
        options["data"], **{name: options[name] for name in _OPENING if name in options}
    )


def without_opening(options: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in options.items() if k not in (*_OPENING, "data", "as_json", "options")}

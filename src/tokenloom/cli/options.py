"""Options that several commands share."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from tokenloom import api
from tokenloom.store.dataset import Dataset

_OPENING = ("split", "tokenizer", "dtype", "eos_id")

Sources = Annotated[list[str], Argument(metavar="SOURCE...", help="Files, folders, globs or URLs.")]
Data = Annotated[
    str, Argument(metavar="DATA", help="A dataset, or another tool's tokens: a path, glob or URL.")
]
Split = Annotated[str, Option(metavar="train|val", help="The split to use.")]
ItsTokenizer = Annotated[str | None, Option(metavar="NAME", help="For data that has none.")]
Dtype = Annotated[
    str | None, Option(metavar="uint16|uint32", help="For a file that does not say its type.")
]
EosId = Annotated[
    int | None, Option(metavar="ID", help="Ends each document, in data without boundaries.")
]
Limit = Annotated[int, Option(metavar="N", help="Characters or ids to print of each; 0 for all.")]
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
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON, for programs.")]


def print_json(value: Any) -> None:
    """In ASCII, so that no text in it can steer a terminal."""
    print(json.dumps(value).replace("\x7f", "\\u007f"))


def opened(options: dict[str, Any]) -> Dataset:
    """The data that a command's arguments name."""
    return api.open(
        options["data"], **{name: options[name] for name in _OPENING if name in options}
    )


def without_opening(options: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in options.items() if k not in (*_OPENING, "data", "as_json", "options")}

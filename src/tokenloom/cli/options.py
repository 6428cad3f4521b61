"""Options that several commands share."""

import json
from typing import Annotated, Any

from typer import Argument, Option

Sources = Annotated[list[str], Argument(metavar="SOURCE...", help="Files, folders or globs.")]
Data = Annotated[str, Argument(metavar="DATA", help="A dataset's folder.")]
Out = Annotated[
    str, Option(metavar="DIR", help="A new or empty folder, or one that this command wrote before.")
]
Workers = Annotated[
    int | None, Option(metavar="N", help="Processes. Default: all cores, fewer for small input.")
]
TextField = Annotated[
    str, Option(metavar="F", help="The field or column with the text; a.b is b inside a.")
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

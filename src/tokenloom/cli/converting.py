"""The commands that write other tools' formats."""

from dataclasses import asdict
from typing import Any

from tokenloom.api import tokens as tokens_api
from tokenloom.api.tokens import open_dataset
from tokenloom.cli.options import AsJson, print_json, with_flags
from tokenloom.compat import gpt_neo
from tokenloom.core.errors import printable
from tokenloom.core.wording import count
from tokenloom.formats.options import ConvertOptions, OpenOptions


@with_flags
def convert(options: ConvertOptions, opening: OpenOptions, as_json: AsJson = False) -> None:
    """Write tokens of any format in any other."""
    arguments = asdict(options)
    arguments["data"] = open_dataset(options.data, opening)
    written = tokens_api.convert(**arguments)
    print_json(written) if as_json else print_written(written)


@with_flags
def create_tfrecords(options: gpt_neo.CreateTFRecordsOptions) -> None:
    """Turn text into TFRecords, with the flags of GPT-Neo's script. Run it again to resume."""
    print_written(gpt_neo.create_tfrecords(**asdict(options)))


def print_written(written: dict[str, Any]) -> None:
    noun, files = "row" if "rows" in written else "document", written["files"]
    line = f"Wrote {count(written[f'{noun}s'], noun)}, {count(written['tokens'], 'token')}"
    if written.get("padding"):
        line += f"; the last row is filled with {written['padding']:,} more"
    shown = files if len(files) < 8 else [*files[:3], "...", *files[-3:]]
    print(printable("\n  ".join([line, *shown])))

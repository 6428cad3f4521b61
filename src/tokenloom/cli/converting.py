"""The commands that write other tools' formats."""

from dataclasses import asdict

from tokenloom.api import converting as converting_api
from tokenloom.api.tokens import open_dataset
from tokenloom.cli.options import AsJson, print_json, with_flags
from tokenloom.cli.terminal import print_written
from tokenloom.compat import gpt_neo
from tokenloom.formats.convert_options import ConvertOptions
from tokenloom.formats.options import OpenOptions


@with_flags
def convert(options: ConvertOptions, opening: OpenOptions, as_json: AsJson = False) -> None:
    """Write tokens of any format in any other."""
    arguments = asdict(options)
    arguments["data"] = open_dataset(options.data, opening)
    written = converting_api.convert(**arguments)
    print_json(written) if as_json else print_written(written)


@with_flags
def create_tfrecords(options: gpt_neo.CreateTFRecordsOptions) -> None:
    """Turn text into TFRecords, with the flags of GPT-Neo's script. Run it again to resume."""
    print_written(gpt_neo.create_tfrecords(**asdict(options)))

"""The commands that write other tools' formats."""

from typing import Annotated, Any

from typer import Option

from tokenloom import api
from tokenloom.cli import options as shared
from tokenloom.core.errors import printable
from tokenloom.core.wording import count


def convert(
    data: shared.Data,
    out: Annotated[
        str, Option(metavar="PATH", help="A folder for tokenloom and tfrecord; else the file.")
    ],
    to: Annotated[
        str,
        Option(metavar="FORMAT", help="tokenloom, tfrecord, megatron, tok16, tok32, npz, llmc."),
    ],
    seq_len: Annotated[
        int | None, Option(metavar="N", help="Write rows of N + 1 tokens, not whole documents.")
    ] = None,
    shuffle: Annotated[bool, Option("--shuffle", help="Shuffle the documents or rows.")] = False,
    seed: shared.Seed = 0,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="Of TFRecords. Default: their folder's.")
    ] = None,
    records_per_file: Annotated[int, Option(metavar="N", help="For TFRecords.")] = 100_000,
    compression: Annotated[str | None, Option(metavar="gzip|zlib", help="For TFRecords.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier result.")] = False,
    split: shared.Split = "train",
    tokenizer: shared.ItsTokenizer = None,
    dtype: shared.Dtype = None,
    eos_id: shared.EosId = None,
    as_json: shared.AsJson = False,
) -> None:
    """Write tokens of any format in any other."""
    options = locals()
    _print(api.convert(shared.opened(options), **shared.without_opening(options)), as_json)


def create_tfrecords(
    input_dir: Annotated[str, Option("--input_dir", metavar="DIR", help="Text and archives.")],
    output_dir: Annotated[
        str, Option("--output_dir", metavar="DIR", help="Where the TFRecords go.")
    ] = "./tfrecords",
    name: Annotated[
        str, Option("--name", metavar="NAME", help="Files are NAME_NUMBER_RECORDS.tfrecords.")
    ] = "openwebtext",
    mode: Annotated[
        str, Option(metavar="chunks|documents", help="What a record holds.")
    ] = "chunks",
    files_per: Annotated[
        int, Option("--files_per", metavar="N", help="Records in each file.")
    ] = 100_000,
    encoder_path: Annotated[
        str | None, Option("--encoder_path", metavar="FILE", help="A tokenizer. Default: GPT-2's.")
    ] = None,
    minimum_size: Annotated[
        int, Option("--minimum_size", metavar="N", help="Drop documents of fewer tokens.")
    ] = 100,
    ftfy: Annotated[bool, Option(help="Repair text with ftfy and NFKC.")] = True,
    wikitext_detokenize: Annotated[
        bool, Option("--wikitext-detokenize", help="Undo WikiText's spacing.")
    ] = False,
    separator: Annotated[
        int | None, Option(metavar="ID", help="After each document. Default: the tokenizer's EOS.")
    ] = None,
    chunk_size: Annotated[
        int, Option("--chunk_size", metavar="N", help="The model's context; a chunk has one more.")
    ] = 2048,
    write_dataset_config: Annotated[
        bool, Option("--write_dataset_config", help="Write configs/dataset_configs/NAME.json.")
    ] = False,
    processes: Annotated[int, Option(metavar="N", help="0 means all cores.")] = 0,
) -> None:
    """Turn text into TFRecords, with the flags of GPT-Neo's script. Run it again to resume."""
    options = locals()
    from tokenloom.compat import gpt_neo

    _print(gpt_neo.create_tfrecords(**options), as_json=False)


def _print(written: dict[str, Any], as_json: bool) -> None:
    if as_json:
        shared.print_json(written)
        return
    noun, files = "row" if "rows" in written else "document", written["files"]
    line = f"Wrote {count(written[f'{noun}s'], noun)}, {count(written['tokens'], 'token')}"
    if written["padding"]:
        line += f"; the last row is filled with {written['padding']:,} more"
    shown = files if len(files) < 8 else [*files[:3], "...", *files[-3:]]
    print(printable("\n  ".join([line, *shown])))

"""GPT-Neo's `create_tfrecords.py`, as a build followed by a conversion."""

import glob
import json
import threading
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tokenloom.api import building as building_api
from tokenloom.api import tokens as tokens_api
from tokenloom.api.converting import convert
from tokenloom.core.errors import UsageError, one_of, warn, whole_number
from tokenloom.core.options import option_field, subset, takes_options
from tokenloom.core.spelling import option
from tokenloom.formats.listings import replaceable_files
from tokenloom.io.files import atomic_write
from tokenloom.sources.options import SourceOptions
from tokenloom.store.dataset import storage_of

__all__ = ["create_tfrecords"]


@dataclass(frozen=True)
class CreateTFRecordsOptions(SourceOptions):
    """The script's own flags, and those for reading that a message may advise."""

    input_dir: str = option_field(metavar="DIR", help="Text and archives.", flag="--input_dir")
    output_dir: str = option_field(
        "./tfrecords", "DIR", help="Where the TFRecords go.", flag="--output_dir"
    )
    name: str = option_field("openwebtext", "NAME", help="Files are NAME_NUMBER_RECORDS.tfrecords.")
    mode: str = option_field("chunks", "chunks|documents", help="What a record holds.")
    files_per: int = option_field(100_000, "N", help="Records in each file.", flag="--files_per")
    encoder_path: str | None = option_field(
        None, "FILE", help="A tokenizer. Default: GPT-2's.", flag="--encoder_path"
    )
    minimum_size: int = option_field(
        100, "N", help="Drop documents of fewer tokens.", flag="--minimum_size"
    )
    ftfy: bool = option_field(True, help="Repair text with ftfy and NFKC.")
    wikitext_detokenize: bool = option_field(False, help="Undo WikiText's spacing.")
    separator: int | None = option_field(
        None, "ID", help="After each document. Default: the tokenizer's EOS."
    )
    chunk_size: int = option_field(
        2048, "N", help="The model's context; a chunk has one more.", flag="--chunk_size"
    )
    write_dataset_config: bool = option_field(
        False, help="Write configs/dataset_configs/NAME.json.", flag="--write_dataset_config"
    )
    processes: int = option_field(0, "N", help="0 means all cores.")
    on_error: str = option_field("stop", "stop|skip", help="Stop at a bad record, or skip it.")

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(option("mode"), self.mode, ("chunks", "documents"))
        for name, least in {
            "files_per": 1,
            "chunk_size": 1,
            "processes": 0,
            "minimum_size": 0,
        }.items():
            whole_number(option(name, flag=f"--{name}"), getattr(self, name), minimum=least)


@takes_options(CreateTFRecordsOptions)
def create_tfrecords(options: CreateTFRecordsOptions) -> dict[str, Any]:
    """Turn text into TFRecords, given the script's flags. Return what `tl.convert` returns.

    The tokenized documents stay in a hidden folder of `output_dir`, so that a rerun is quick.

    >>> _ = open("a.txt", "w").write("word " * 30)
    >>> create_tfrecords(input_dir=".", name="web", encoder_path="bytes", chunk_size=99)["files"]
    ['tfrecords/web_0_2.tfrecords', 'tfrecords/web.index']
    """
    out, name, encoder = Path(options.output_dir), options.name, options.encoder_path
    work = out / f".{name}.tokenloom"
    if replaceable_files(out, name) and not work.exists():
        remedy = f"Choose another folder or {option('name')}."
        raise UsageError(f"{out} holds records named {name}. {remedy}")
    steps = {"ftfy": options.ftfy, "wikitext": options.wikitext_detokenize}
    warm_up = threading.Thread(target=_load_record_encoder)
    warm_up.start()
    building_api.build(
        options.input_dir,
        work,
        **asdict(subset(options, SourceOptions)),
        on_error=options.on_error,
        kind="text",
        tokenizer=encoder or "gpt2",
        workers=options.processes or None,
        bos=False,
        eos=options.separator,
        allow_special=True,
        clean=[step for step, wanted in steps.items() if wanted],
        min_tokens=options.minimum_size,
        prune=True,
    )
    data = tokens_api.open(work)
    warm_up.join()
    if "val" in storage_of(data).manifest.splits:
        warn(
            f"The validation part of {options.input_dir} is left out. Write its records from its "
            f"own folder, or pass {option('splits', 'validation=train')}."
        )
        data = data[:]  # a view has one split, so `convert` gives no advice of its own
    written = convert(
        data,
        out,
        to="tfrecord",
        seq_len=options.chunk_size if options.mode == "chunks" else None,
        name=name,
        records_per_file=options.files_per,
        overwrite=True,
    )
    if options.write_dataset_config and (info := storage_of(data).manifest.tokenizer):
        padding = info.pad_id if info.pad_id is not None else info.vocab_size
        definition = json.loads(storage_of(data).definition() or "{}")
        added = {token["content"]: token["id"] for token in definition["added_tokens"]}
        config = {
            "n_vocab": info.vocab_size,
            "path": f"{glob.escape(str(out / name))}_[0-9]*.tfrecords",
            "eval_path": "",
            "tokenizer_is_pretrained": not (encoder and Path(encoder).is_file()),
            "tokenizer_path": encoder or "gpt2",
            "eos_id": info.eos_id,
            "padding_id": added.get("<|padding|>", padding),
        }
        with atomic_write(path := Path("configs/dataset_configs", f"{name}.json")) as file:
            file.write(json.dumps(config, indent=2).encode() + b"\n")
        written["files"].append(str(path))
    return written


def _load_record_encoder() -> None:
    """Load the compiled encoder, which takes a second that can overlap with the build."""
    from tokenloom.formats.tfrecord import varints

    varints.encode_records(b"text", np.zeros(1, np.uint16), np.arange(2))

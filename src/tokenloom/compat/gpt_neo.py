"""GPT-Neo's `create_tfrecords.py`, as a build followed by a conversion."""

import glob
import json
import threading
from pathlib import Path
from typing import Any

import numpy as np

from tokenloom import api
from tokenloom.core.errors import UsageError, one_of, whole_number
from tokenloom.formats.record_files import checked_name, earlier_files
from tokenloom.io.files import atomic_write
from tokenloom.store.dataset import storage_of

__all__ = ["create_tfrecords"]


def create_tfrecords(
    *,
    input_dir: str,
    output_dir: str = "./tfrecords",
    name: str = "openwebtext",
    mode: str = "chunks",
    files_per: int = 100_000,
    encoder_path: str | None = None,
    minimum_size: int = 100,
    ftfy: bool = True,
    wikitext_detokenize: bool = False,
    separator: int | None = None,
    chunk_size: int = 2048,
    write_dataset_config: bool = False,
    processes: int = 0,
) -> dict[str, Any]:
    """Takes the script's flags, and returns what `tl.convert` does.

    The tokenized documents stay in a hidden folder of `output_dir`, so that a rerun is quick.
    """
    chunks = one_of("--mode", mode, ("chunks", "documents")) == "chunks"
    whole_number("--files_per", files_per, minimum=1)
    whole_number("--chunk_size", chunk_size, minimum=1)
    out = Path(output_dir)
    work = out / f".{checked_name(name)}.tokenloom"
    if earlier_files(out, name) and not work.exists():
        raise UsageError(f"{out} holds records named {name}. Choose another folder or --name.")
    loading = threading.Thread(target=_load_encoder)
    loading.start()
    data = api.build(
        input_dir,
        work,
        kind="text",
        tokenizer=encoder_path or "gpt2",
        workers=whole_number("--processes", processes, minimum=0) or None,
        bos=False,
        eos=separator,
        allow_special=True,
        clean=["ftfy"] * ftfy + ["wikitext"] * wikitext_detokenize,
        min_tokens=whole_number("--minimum_size", minimum_size, minimum=0),
        prune=True,
    )
    loading.join()
    written = api.convert(
        data,
        out,
        to="tfrecord",
        seq_len=chunk_size if chunks else None,
        name=name,
        records_per_file=files_per,
        overwrite=True,
    )
    if write_dataset_config and (info := storage_of(data).manifest.tokenizer):
        padding = info.pad_id if info.pad_id is not None else info.vocab_size
        definition = json.loads(storage_of(data).definition() or "{}")
        added = {token["content"]: token["id"] for token in definition["added_tokens"]}
        config = {
            "n_vocab": info.vocab_size,
            "path": f"{glob.escape(str(out / name))}_[0-9]*.tfrecords",
            "eval_path": "",
            "tokenizer_is_pretrained": not (encoder_path and Path(encoder_path).is_file()),
            "tokenizer_path": encoder_path or "gpt2",
            "eos_id": info.eos_id,
            "padding_id": added.get("<|padding|>", padding),
        }
        with atomic_write(path := Path("configs/dataset_configs", f"{name}.json")) as file:
            file.write(json.dumps(config, indent=2).encode() + b"\n")
        written["files"].append(str(path))
    return written


def _load_encoder() -> None:
    """It takes a second, which can pass while workers build."""
    from tokenloom.formats.tfrecord import varints

    varints.examples(b"text", np.zeros(1, np.uint16), np.arange(2))

"""GPT-Neo's dataset configs: globs of TFRecords, and a tokenizer."""

import json
from typing import NamedTuple

from tokenloom.core.errors import Error, NoSplit
from tokenloom.formats.token_records import candidates, small_text
from tokenloom.io import inputs
from tokenloom.io.inputs import InputFile
from tokenloom.io.urls import strip_credentials


class Config(NamedTuple):
    pattern: str
    tokenizer: str | None


def read_config(file: InputFile, split: str) -> Config:
    try:
        config = json.loads(small_text(file))
    except (ValueError, RecursionError) as error:
        config = error
    if not (isinstance(config, dict) and isinstance(config.get("path"), str)):
        broken = f" (broken JSON: {config})" * isinstance(config, Exception)
        raise Error(
            f'{file.path}: not a GPT-Neo dataset config with a "path"{broken}. '
            "To tokenize text, use `tokenloom build`."
        )
    pattern = config.get({"train": "path", "val": "eval_path"}.get(split, ""))
    if not (pattern and isinstance(pattern, str)):
        raise NoSplit(f'{file.path} has no "{split}" split: "val" is its eval_path.')
    if not (found := next(filter(inputs.glob_files, candidates(pattern, file)), None)):
        raise Error(f"{file.path}: no files match {strip_credentials(pattern)}. Correct its path.")
    tokenizer = str(config.get("tokenizer_path") or "")
    if tokenizer and not config.get("tokenizer_is_pretrained"):
        tokenizer = next(filter(inputs.stat_file, candidates(tokenizer, file)), tokenizer)
    return Config(found, tokenizer or None)

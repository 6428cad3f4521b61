"""Files that list TFRecord files: GPT-J's `.index`, and GPT-Neo's dataset config."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tokenloom.core.errors import Error, NoSplit, UsageError, quoted, wrap_os_errors
from tokenloom.core.spelling import option
from tokenloom.io import inputs
from tokenloom.io.inputs import InputFile
from tokenloom.io.urls import is_url, strip_credentials

_MAX_BYTES = 1 << 28


def read_config(file: InputFile, split: str) -> tuple[str, str | None]:
    """Return the glob of a split's files, and the tokenizer if the config names one."""
    try:
        config, broken = json.loads(_read_text(file)), ""
    except (ValueError, RecursionError) as error:
        config, broken = None, f" (broken JSON: {error})"
    if not (isinstance(config, dict) and isinstance(config.get("path"), str)):
        raise Error(
            f'{file.path}: not a GPT-Neo dataset config with a "path"{broken}. '
            "To tokenize text, use `tokenloom build`."
        )
    pattern = config.get({"train": "path", "val": "eval_path"}.get(split, ""))
    if not (pattern and isinstance(pattern, str)):
        raise NoSplit(f'{file.path} has no "{split}" split: "val" is its eval_path.')
    if not (found := next(filter(inputs.glob_files, _candidates(pattern, file)), None)):
        raise Error(f"{file.path}: no files match {strip_credentials(pattern)}. Correct its path.")
    tokenizer = str(config.get("tokenizer_path") or "")
    if tokenizer and not config.get("tokenizer_is_pretrained"):
        tokenizer = next(filter(inputs.stat_file, _candidates(tokenizer, file)), tokenizer)
    return found, tokenizer or None


def read_index(index: InputFile) -> list[str]:
    """Return the path or URL on each line."""
    lines = [line.strip("\x1a\ufeff").strip() for line in _read_text(index).splitlines()]
    if "\0" in "".join(lines) or not any(lines):
        raise Error(f"{index.path}: lists no files. Write one TFRecord path on each line.")
    return [line for line in lines if line]


def in_one_folder(lines: Sequence[str]) -> bool:
    """Tell whether base names identify the files, so that they can be found after a move."""
    return len(set(map(os.path.dirname, lines))) == 1


def listed_file(line: str, index: InputFile, beside: bool) -> InputFile:
    """Find the file that a line names. With `beside`, also try its base name next to the index."""
    for path in _candidates(line, index, beside=beside):
        if file := inputs.stat_file(path):
            return InputFile(inputs.absolute(path), file.stamp)
    raise Error(
        f"{index.path} lists {strip_credentials(line)}, which is neither in the working folder "
        "nor near the index. Correct the line."
    )


def replaceable_files(out: Path, name: str) -> list[Path]:
    """Return the TFRecords that an earlier conversion wrote under this name.

    Raise for a bad name, or if GPT-Neo's glob for the name would also match other files.
    """
    if not re.fullmatch(r"[^/\0\n.][^/\0\n]*", name):
        raise UsageError(f"{option('name')} begins the files' names, so it cannot be {name!r}.")
    index, alike = out / f"{name}.index", re.compile(re.escape(name) + r"_\d.*\.tfrecords")
    with wrap_os_errors(out, "write"):
        found = sorted(filter(alike.fullmatch, os.listdir(out) if out.exists() else ()))
        lines = index.read_text(errors="surrogateescape").splitlines() if index.exists() else []
    others = set(found) - set(map(os.path.basename, lines))
    if others and not (out / f".{name}.partial").exists():
        raise UsageError(
            f"{out} holds other records of this name ({quoted(sorted(others), limit=3)}), and was "
            f"left as it is. Choose another folder or {option('name')}."
        )
    return [out / file for file in found]


def _read_text(file: InputFile) -> str:
    if file.size > _MAX_BYTES:
        raise Error(f"{file.path}: over 256 MiB, so it is no list of files.")
    data = file.read(0, file.size)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise Error(f"{file.path}: not text in UTF-8 or UTF-16. Save it as UTF-8.") from None


def _candidates(line: str, listing: InputFile, *, beside: bool = True) -> list[str]:
    """List where a path may be: as written, then under the listing's folder and the two above."""
    path, folder = strip_credentials(line), os.path.dirname(inputs.absolute(listing.path))
    if is_url(path):
        return [path]
    places = [path]
    for _ in range(0 if os.path.isabs(path) else 3):
        places.append(f"{folder}/{path.removeprefix('./')}")
        folder = os.path.dirname(folder)
    if beside:
        places.append(os.path.join(os.path.dirname(listing.path), os.path.basename(path)))
    return places

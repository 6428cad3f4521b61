"""TFRecords as a dataset: records of `text`, or of WIT; and the files that list them."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from tokenloom.core.errors import Error, quoted
from tokenloom.core.threads import thread_map
from tokenloom.formats import wit
from tokenloom.formats.importing import imported
from tokenloom.formats.tfrecord.example import Example, Parser
from tokenloom.formats.tfrecord.framing import Records, read_records
from tokenloom.io import inputs
from tokenloom.io.inputs import InputFile
from tokenloom.io.urls import is_url, strip_credentials
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.storage import Storage

_MAX_LISTING = 1 << 28


def open_records(location: str, files: Sequence[InputFile]) -> Storage:
    for file in files:
        with closing(read_records(file)) as blocks:
            if block := next(blocks, None):
                if "dalle" in next(Parser().examples(block)):
                    return wit.open_rows(location, files)
                break
    return imported(location, files, _read)


def _read(file: InputFile) -> Iterator[TokenBlock]:
    parser = Parser()
    return thread_map(lambda block: TokenBlock(*token_rows(parser, block)), read_records(file))


def token_rows(parser: Parser, block: Records) -> tuple[Any, Any]:
    """The records' `text`, end to end, and their lengths."""
    if (uniform := parser.uniform(block)) and uniform.key == "text":
        return uniform.values[: uniform.edges[-1]], np.diff(uniform.edges)
    rows = [_text(example, block, i) for i, example in enumerate(parser.examples(block))]
    return np.concatenate(rows), np.array(list(map(len, rows)))


def _text(example: Example, block: Records, index: int) -> Any:
    ids = example.get("text")
    if isinstance(ids, list) and not ids:
        return np.zeros(0, np.int64)
    if getattr(ids, "dtype", None) != np.int64:
        raise block.fault(
            index,
            f'no int64 feature "text" (it has {quoted(example)}). For other features, use '
            "tokenloom.formats.tfrecord.read and tl.write.",
        )
    return ids


def small_text(file: InputFile) -> str:
    if file.size > _MAX_LISTING:
        raise Error(f"{file.path}: over 256 MiB, so it is no list of files.")
    data = file.read(0, file.size)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise Error(f"{file.path}: not text in UTF-8 or UTF-16. Save it as UTF-8.") from None


def index_lines(index: InputFile) -> list[str]:
    """Of GPT-J's `.index`: a path or URL on each."""
    lines = [line.strip("\x1a\ufeff").strip() for line in small_text(index).splitlines()]
    if "\0" in "".join(lines) or not any(lines):
        raise Error(f"{index.path}: lists no files. Write one TFRecord path on each line.")
    return [line for line in lines if line]


def candidates(line: str, listing: InputFile, *, beside: bool = True) -> list[str]:
    """Where a listed path may be: as it stands, then from the listing's folder and those above."""
    path, folder = strip_credentials(line), os.path.dirname(inputs.absolute(listing.path))
    if is_url(path):
        return [path]
    places = [path]
    for _ in range(3 * (not os.path.isabs(path))):
        places.append(f"{folder}/{path.removeprefix('./')}")
        folder = os.path.dirname(folder)
    return places + [os.path.join(os.path.dirname(listing.path), os.path.basename(path))] * beside


def in_one_folder(lines: Sequence[str]) -> bool:
    """Only then can their names alone tell the files apart, once that folder has moved."""
    return len(set(map(os.path.dirname, lines))) == 1


def listed_file(line: str, index: InputFile, beside: bool) -> InputFile:
    for path in candidates(line, index, beside=beside):
        if file := inputs.stat_file(path):
            return InputFile(inputs.absolute(path), file.stamp)
    raise Error(
        f"{index.path} lists {strip_credentials(line)}, which is neither in the working folder nor near the "
        "index. Correct the line."
    )

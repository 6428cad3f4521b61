"""The table of formats, and how a file's name chooses among them."""

import importlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from tokenloom.core.documents import Block, Place
from tokenloom.sources.options import ReadOptions
from tokenloom.sources.streams import Stream


class Format(NamedTuple):
    module: str
    """It has `read(stream, place, options)`, and is imported when first needed."""
    extensions: tuple[str, ...]
    options: tuple[str, ...]
    """The fields of `ReadOptions` that affect its documents."""

    def read(self, stream: Stream, place: Place, options: ReadOptions) -> Iterator[Block]:
        module = importlib.import_module(f"tokenloom.sources.{self.module}")
        blocks: Iterator[Block] = module.read(stream, place, options)
        return blocks


FORMATS = {
    "text": Format("plain_text", ("txt", "text"), ("encoding", "split_on")),
    "jsonl": Format(
        "json_lines", ("jsonl", "ndjson", "jsonlines", "json"), ("encoding", "text_field")
    ),
}

_BY_EXTENSION = {ext: name for name, entry in FORMATS.items() for ext in entry.extensions}
_COMPRESSED = re.compile(r"(\.(gz|gzip|zst|zstd|bz2|xz))+\Z", re.IGNORECASE)


def without_compression(name: str) -> str:
    return _COMPRESSED.sub("", name)


def format_by_name(name: str) -> str | None:
    """The format that a file's name stands for, if any."""
    _, dot, extension = without_compression(name).rpartition(".")
    return _BY_EXTENSION.get(extension.lower()) if dot else None

"""The table of formats, and how a file's name chooses among them."""

import importlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from tokenloom.core.records import Block, Place
from tokenloom.sources.options import ReadOptions, SourceOptions
from tokenloom.sources.streams import ByteStream


class Format(NamedTuple):
    module: str
    """The reader's module in `readers`, which is imported when first needed."""
    extensions: tuple[str, ...]
    options: tuple[str, ...]
    """Which of the first release's options affect it. Later options count for every format."""
    expansion: int = 1
    """A guess at its bytes of text for each byte of file."""

    def read(self, stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
        module = importlib.import_module(f"tokenloom.sources.readers.{self.module}")
        blocks: Iterator[Block] = module.read(stream, place, options)
        return blocks


_FIELD = ("encoding", "text_field")
_ALL = (*_FIELD, "format", "split_on", "include", "exclude", "turn_weights", "whole")
FORMATS = {
    "text": Format("plain_text", ("txt", "text"), ("encoding", "split_on")),
    "jsonl": Format("json", ("jsonl", "ndjson", "jsonlines"), (*_FIELD, "whole")),
    "json": Format("json", ("json",), (*_FIELD, "whole")),
    "csv": Format("csv", ("csv",), (*_FIELD, "format")),
    "tsv": Format("csv", ("tsv",), (*_FIELD, "format")),
    "unquoted-tsv": Format("csv", (), _FIELD),
    "parquet": Format("parquet", ("parquet", "parq"), ("text_field", "whole"), 3),
    "arrow": Format("arrow", ("arrow", "arrows", "feather"), ("text_field", "whole")),
    "sqlite": Format("sqlite", ("db", "sqlite", "sqlite3"), ("text_field",)),
    "dat": Format("dat", ("dat",), ()),
    "warc": Format("warc", ("warc",), ("text_field",)),
    "wet": Format("warc", ("wet",), ("text_field",)),
    "html": Format("html", (), _FIELD),
    "dialogpt": Format("dialogpt", (), ("encoding", "turn_weights")),
    "tar": Format("", ("tar", "tgz", "tbz", "tbz2", "txz", "tzst"), _ALL, 2),
    "zip": Format("", ("zip",), _ALL, 3),
    "cleaned": Format("cleaned", (), ()),
    "auto": Format("", (), _ALL),
}
ARCHIVES = ("tar", "zip")
UNKNOWN = "unknown"
"""Stands for the format of a name with an unknown extension, until the content has decided."""
CHOICES = [name for name in FORMATS if name not in ("auto", "cleaned")]
CLEANED_SUFFIX = ".cleaned.jsonl.zst"

_BY_EXTENSION = {ext: name for name, entry in FORMATS.items() for ext in entry.extensions}
_COMPRESSED = re.compile(r"(\.(gz|gzip|zst|zstd|bz2|xz))+\Z", re.IGNORECASE)
_EXTENSION = re.compile(r"\.([a-z][a-z0-9+]{0,9})\Z", re.IGNORECASE)
_PLAIN = frozenset(
    """adoc asm bash bat bib c cc cfg cl clj cmake cpp cs css cu cuh cxx d dart el erl ex f f90
    go groovy h hh hpp hs htm html ini ipynb java jl js jsx kt lisp lua m md mk ml mm org php pl
    pm ps1 py pyi pyx r rb rs rst s scala scm scss sh sql swift tcl tex toml ts tsx v vb vue xml
    yaml yml zig zsh
    """.split()  # noqa: SIM905
)
"""Extensions of files that are one document each, whatever their content looks like."""
_INNER_EXTENSION = re.compile(r"\.(jsonl|ndjson|json|csv|tsv)[-._][^./]*\Z", re.IGNORECASE)


def without_compression(name: str) -> str:
    return _COMPRESSED.sub("", name)


def format_by_name(name: str) -> str | None:
    """Return the format that a file name stands for, if any. It is "auto" for a bare `data.xz`."""
    if name.endswith(CLEANED_SUFFIX):
        return "cleaned"
    bare = without_compression(name)
    if extension := _EXTENSION.search(bare):
        return _BY_EXTENSION.get(extension[1].lower())
    return "auto" if bare != name else None


def is_page(name: str) -> bool:
    return _extension(name) in ("htm", "html", "shtml", "xhtml")


def format_of(name: str, options: SourceOptions, *, member: bool = False) -> str:
    """Choose a file's format. A chosen format holds for members too, unless it is an archive."""
    named, chosen = format_by_name(name), options.format
    if chosen in ARCHIVES:
        chosen = None if member else chosen
    elif named in (*ARCHIVES, "auto"):
        return str(named)
    if chosen or named:
        return str(chosen or named)
    if options.reads_pages and is_page(name):
        return "html"
    if (extension := _extension(name)) in _PLAIN:
        return "text"
    if inner := _INNER_EXTENSION.search(without_compression(name)):  # a piece, as in a.jsonl.ab
        return _BY_EXTENSION[inner[1].lower()]
    return UNKNOWN if extension else "auto"


def is_code_or_markup(name: str) -> bool:
    return _extension(name) in _PLAIN


def _extension(name: str) -> str | None:
    return found[1].lower() if (found := _EXTENSION.search(without_compression(name))) else None

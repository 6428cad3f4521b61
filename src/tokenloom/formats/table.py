"""The table of token formats. Each key names a module here, which is imported on first use.

The module defines `open_files(location, files, options) -> list[Storage]` and, if its line has
`writes`, `write(conversion) -> list[str]`, which returns the paths that it wrote.
"""

from importlib import import_module
from types import ModuleType
from typing import NamedTuple


class TokenFormat(NamedTuple):
    pattern: str
    """A regular expression for the end of a file's path. The first format that matches wins."""
    writes: tuple[str, ...] = ()
    """The values of `convert(to=...)` that the module handles."""
    reserved: tuple[str, ...] = ()
    """Extensions that `convert` refuses to give to a file of any other format."""
    in_folders: bool = True
    """Whether opening a folder takes such files."""
    sidecars: str | None = None
    """A pattern for the files that accompany a token file and add one extension to its name."""


_TFRECORD = r"\.tfrec(ords?)?([-._]\d[^/]*)?(\.(gz|gzip|zlib|zstd|z))?"
FORMATS = {
    "native": TokenFormat(r"/manifest\.json", ("tokenloom",), in_folders=False),
    "megatron": TokenFormat(r"\.idx", ("megatron",)),
    "datatrove": TokenFormat(r"\.ds", reserved=("ds",), sidecars=r"\.ds\.(index|metadata|loss)"),
    "flat": TokenFormat(
        r"\.(tok16|tok32|bin|npy)", ("tok16", "tok32", "llmc"), reserved=("tok16", "tok32", "npy")
    ),
    "npz": TokenFormat(r"\.npz", ("npz",), reserved=("npz",)),
    "token_records": TokenFormat(_TFRECORD, ("tfrecord",), reserved=("tfrecords",)),
    "dialogpt": TokenFormat(r"/db(\.(dat|dir|bak|db|pag))?"),
    "benchpress": TokenFormat(r"\.(db|sqlite3?)", in_folders=False),
}
WRITERS = {to: name for name, entry in FORMATS.items() for to in entry.writes}


def module_of(name: str) -> ModuleType:
    return import_module(f"tokenloom.formats.{name}")

"""The table of token formats. Each key names a module here, which is imported on first use.

The module defines `open_files(location, files, options) -> list[Storage]` and, if its line has
`writes`, `write(conversion) -> list[str]`, which returns the paths that it wrote.
"""

from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from tokenloom.store.manifest import COLUMNS


class TokenFormat(NamedTuple):
    pattern: str
    """A regular expression for the end of a file's path. The first format that matches wins."""
    writes: tuple[str, ...] = ()
    """The values of `convert(to=...)` that the module handles."""
    reserved: tuple[str, ...] = ()
    """Extensions that `convert` refuses to give to a file of any other format."""
    in_folders: bool = True
    """Whether opening a folder takes such files, whatever else it holds."""
    sidecars: str | None = None
    """A pattern for the files that accompany a token file and add one extension to its name."""
    ending: str | None = None
    """The extension of the files that it writes, if that is not the value of `to`."""
    keeps: tuple[str, ...] = ()
    """The columns that its files can hold. `convert` warns of the others."""


_TFRECORD = r"\.tfrec(ords?)?([-._]\d[^/]*)?(\.(gz|gzip|zlib|zstd|z))?"
MDS_SHARD = r"\.mds(\.(br|bz2|gz|snappy|zstd))?"
FORMATS = {
    "native": TokenFormat(
        r"/manifest\.json", ("tokenloom",), in_folders=False, keeps=tuple(COLUMNS)
    ),
    "megatron": TokenFormat(r"\.idx", ("megatron",)),
    "datatrove": TokenFormat(
        r"\.ds",
        ("datatrove",),
        reserved=("ds",),
        sidecars=r"\.ds\.(index|metadata|loss)",
        ending="ds",
        keeps=("weights",),
    ),
    "flat": TokenFormat(
        r"\.(tok16|tok32|bin|npy)",
        ("tok16", "tok32", "llmc", "npy"),
        reserved=("tok16", "tok32", "npy"),
    ),
    "npz": TokenFormat(r"\.npz", ("npz",), reserved=("npz",)),
    "arrow": TokenFormat(
        r"\.(parquet|arrow|feather)",
        ("parquet",),
        reserved=("parquet", "arrow"),
        in_folders=False,
        keeps=("weights", "token_type_ids", "labels"),
    ),
    "mds": TokenFormat(rf"(/index\.json|{MDS_SHARD})", in_folders=False),
    "token_records": TokenFormat(_TFRECORD, ("tfrecord",), reserved=("tfrecords",)),
    "dialogpt": TokenFormat(r"/db(\.(dat|dir|bak|db|pag))?"),
    "benchpress": TokenFormat(r"\.(db|sqlite3?)", in_folders=False),
}
WRITERS = {to: name for name, entry in FORMATS.items() for to in entry.writes}


def module_of(name: str) -> ModuleType:
    return import_module(f"tokenloom.formats.{name}")

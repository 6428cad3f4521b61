"""`manifest.json`: everything about a dataset but its tokens. docs/format.md specifies it."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from tokenloom.core.errors import Error, UsageError, quoted, wrap_os_errors
from tokenloom.core.hashing import digest
from tokenloom.io import remote
from tokenloom.io.files import MARKER
from tokenloom.io.inputs import list_files, stat_file
from tokenloom.io.local_file import REMEDY
from tokenloom.io.urls import is_url

VERSION = 1
MANIFEST = "manifest.json"
MAX_ID = 2**31 - 1  # batches are int32
ORIGIN = np.dtype([("record", "<u8"), ("slot", "<u4"), ("place", "<u4")])
_AUXILIARY = re.compile("origins|places|.*_sums")

# A checksum is also a file's name, so the pattern keeps a manifest from pointing anywhere else.
Checksum = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
Role = Annotated[str, Meta(pattern=r"\A[a-z_]+\Z")]
Count = Annotated[int, Meta(ge=0, lt=1 << 62)]


class TokenizerInfo(Struct, frozen=True):
    name: str
    kind: str
    fingerprint: str
    """Equal for tokenizers that give every id the same meaning."""
    checksum: Checksum
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    pad_id: int | None
    special: dict[str, Count] = {}

    @property
    def file(self) -> str:
        return f"tokenizer/{self.checksum}.json"


def require_same_tokenizer(tokenizers: Iterable[tuple[str, TokenizerInfo | None]]) -> None:
    """Raise unless all tokenizers give each id the same meaning. Pair each with its owner."""
    known = [(owner, info) for owner, info in tokenizers if info]
    for (first, theirs), (second, ours) in pairwise(known):
        if theirs.fingerprint != ours.fingerprint:
            raise UsageError(
                f"{first} and {second} have different tokenizers ({theirs.name} and {ours.name}), "
                "so their ids mean different things. Use one tokenizer for both."
            )


class ColumnInfo(Struct, frozen=True):
    dtype: str
    per: str  # "token" or "document"
    width: Count = 1
    required: bool = True
    """Whether ignoring the column would give wrong batches."""


COLUMNS = {
    "weights": ColumnInfo("float32", "token"),
    "token_type_ids": ColumnInfo("int32", "token"),
    "features": ColumnInfo("float32", "document"),
}
"""The optional columns that this release understands. The width of `features` varies."""


class Shard(Struct):
    documents: Count
    tokens: Count
    files: dict[Role, Checksum]
    unit: Count = 0

    def file(self, role: str) -> str:
        return shard_file(self.files[role], role)


def checksum_in(name: str) -> str:
    """Return the checksum in a file's name. Every file but the manifest is named by one."""
    return name.split("/")[1].split(".")[0]


def shard_file(checksum: str, role: str) -> str:
    return f"shards/{checksum}.{role}"


class Split(Struct):
    fingerprint: str
    shards: list[Shard]

    @classmethod
    def of(cls, shards: Iterable[Shard]) -> "Split":
        """Make a split. Its fingerprint leaves out the files that cannot change a batch."""
        shards = list(shards)
        content = [
            {role: name for role, name in shard.files.items() if not _AUXILIARY.fullmatch(role)}
            for shard in shards
        ]
        return cls(digest(content), shards)


class UnitInfo(Struct):
    files: list[str]
    first_record: Count = 1


class Ledger(Struct):
    """Counts of documents, where `read == kept + sum(dropped.values())`."""

    read: int = 0
    kept: int = 0
    dropped: dict[str, int] = {}
    added: int = 0
    """How many of `read` came from cutting documents up."""
    incomplete: dict[str, int] = {}
    """How many documents lost a part with the user's consent, by reason."""

    def add(self, other: "Ledger") -> None:
        self.added += other.added
        self.read += other.read
        self.kept += other.kept
        self.dropped = _sum(self.dropped, other.dropped)
        self.incomplete = _sum(self.incomplete, other.incomplete)


def _sum(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return {key: first.get(key, 0) + second.get(key, 0) for key in sorted(first | second)}


class FileLedger(Struct):
    read: int = 0
    skipped: dict[str, int] = {}
    examples: list[str] = []
    """The first few skipped files."""


class Manifest(Struct, kw_only=True):
    format: Literal["tokenloom"] = "tokenloom"
    version: int = VERSION
    kind: str = "text"
    dtype: Literal["uint16", "uint32"]
    tokenizer: TokenizerInfo | None = None
    columns: dict[Role, ColumnInfo] = {}
    settings: dict[str, Any] = {}
    libraries: dict[str, str] = {}
    ledger: Ledger = field(default_factory=Ledger)
    files: FileLedger = field(default_factory=FileLedger)
    splits: dict[str, Split]
    units: msgspec.Raw = msgspec.Raw(b"[]")
    """A list of `UnitInfo`. It may name millions of files, so only `origin` parses it."""

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"

    def named_files(self) -> Iterator[str]:
        if self.tokenizer:
            yield self.tokenizer.file
        for split in self.splits.values():
            for shard in split.shards:
                yield from map(shard.file, shard.files)


class _FormatVersion(Struct):
    format: Literal["tokenloom"]
    version: int


def is_ours(data: bytes | None) -> bool:
    """Tell whether `data` is a tokenloom manifest of any version."""
    try:
        msgspec.json.decode(data or b"", type=_FormatVersion)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False
    return True


def read_manifest(folder: str) -> Manifest:
    """Parse and check the manifest, or raise an error that says why `folder` is not a dataset."""
    path = f"{folder}/{MANIFEST}"
    if not stat_file(path):
        raise Error(why_no_dataset(folder))
    with wrap_os_errors(path, "read"):
        data = remote.confirmed(remote.read, path) if is_url(path) else Path(path).read_bytes()
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        version = msgspec.json.decode(data, type=_FormatVersion).version
        if version > VERSION:
            raise Error(
                f"{path}: format version {version}, but this tokenloom reads up to {VERSION}. "
                "Upgrade tokenloom."
            )
        manifest = msgspec.json.decode(data, type=Manifest)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        problem = f"damaged, or not a tokenloom manifest ({error})"
        raise Error(f"{path}: {problem}. {REMEDY}") from None
    _check_columns(path, manifest)
    return manifest


def _check_columns(path: str, manifest: Manifest) -> None:
    def known(name: str, column: ColumnInfo) -> bool:
        ours = COLUMNS.get(name)
        return ours is not None and (ours.dtype, ours.per) == (column.dtype, column.per)

    unknown = {name: c for name, c in manifest.columns.items() if not known(name, c)}
    if required := [name for name, column in unknown.items() if column.required]:
        raise Error(f"{path}: needs the unknown column {quoted(required)}. Upgrade tokenloom.")
    manifest.columns = {name: c for name, c in manifest.columns.items() if name not in unknown}
    needed = {"tokens", "ends", "origins", *manifest.columns}
    for split in manifest.splits.values():
        for shard in split.shards:
            if missing := sorted(needed - shard.files.keys()):
                raise Error(f"{path}: damaged: a shard lacks {quoted(missing)}. Rerun its build.")


def why_no_dataset(folder: str) -> str:
    if not is_url(folder) and not Path(folder).exists():
        return f"{folder}: no such dataset. Check the path, or make one with `tokenloom build`."
    if stat_file(f"{folder}/{MARKER}"):
        return (
            f"{folder}: its build has not finished (there is no {MANIFEST}). "
            "Wait for it, or run it again: finished work is kept."
        )
    if is_url(folder) and not list_files(folder):
        return f"{folder}: no such dataset or object. Check the URL."
    return (
        f"{folder}: not a dataset: it has no {MANIFEST}, and no tokens in a known format. "
        "To tokenize text, use `tokenloom build`."
    )

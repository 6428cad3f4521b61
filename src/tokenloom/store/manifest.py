"""`manifest.json`: everything about a dataset but its tokens. docs/format.md specifies it."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType, field

from tokenloom.core.errors import UsageError
from tokenloom.core.hashing import checksum, digest
from tokenloom.core.values import AttributeType

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
VIEW = "view"
"""What the manifest of a saved view has in `requires`."""
VIEW_SPLITS = "view splits"
"""What it also has there if it has more than one split, which earlier readers would not find."""
MEASURES = "measures"
"""The folder beside the shards in which curation keeps what it has computed from them."""
MAX_ID = 2**31 - 1  # batches are int32
ORIGIN = np.dtype([("record", "<u8"), ("slot", "<u4"), ("place", "<u4")])
_AUXILIARY = re.compile("origins|places|attribute_.*|.*_sums")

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
    "chosen_length": ColumnInfo("int32", "document"),
    "label": ColumnInfo("int32", "document"),
}
"""The optional columns that this release understands. The width of `features` varies.

With `chosen_length`, each document is a pair: that many tokens of the chosen sequence, and then the
rejected sequence. With `label`, each is a completion that is good (1) or bad (0).
"""
_MOST_UNUSED_FIELDS = 40


class AttributeInfo(Struct, frozen=True, omit_defaults=True):
    type: AttributeType
    role: Role
    """The extension of its files."""
    traits: list[str]
    """Those of its values, from which `core.values` derives the type."""
    function: str | None = None
    """If `annotate` made it: the function's name."""
    fingerprint: str | None = None
    """That function's fingerprint, if it has one."""
    missing: Count = 0
    """How many documents a later build added, which that function has not seen."""


class Pin(Struct, frozen=True):
    """One version of a dataset, and the fingerprint of one of its splits."""

    version: str
    fingerprint: str


class ViewInfo(Struct, frozen=True):
    """What a saved view selects from, and its selection."""

    paths: Annotated[list[str], Meta(min_length=1)]
    """Relative to the view's folder, or URLs."""
    options: dict[str, Any]
    """The arguments of `tl.open` for those paths."""
    pins: list[Pin]
    """One for each path, if all are tokenloom datasets, and else none."""
    fingerprint: str
    choices: list[list[Any]]
    blocks: Count
    files: dict[Role, Checksum]


class RuleInfo(Struct, frozen=True):
    """One reason for which `curate` may drop a document."""

    reason: str
    keeps: str
    """What a document needs to stay, as a condition or in words."""
    attributes: list[str] = []
    """Those that the condition names."""


class DropsInfo(Struct, frozen=True):
    """The documents that one split lost. `views/drops.py` reads and writes its files."""

    counts: list[Count]
    """One for each rule."""
    files: dict[Role, Checksum]


class TwinSource(Struct, frozen=True):
    """Data in which the kept twins of duplicates lie."""

    split: str
    data: ViewInfo | None = None
    """Where it is, unless it is that split of the view's own data. It selects nothing."""
    is_other: bool = False
    """Whether it was given as `against`."""


class CurationInfo(Struct, frozen=True):
    """What `curate` did to make a view."""

    rules: list[RuleInfo]
    drops: dict[str, DropsInfo]
    twin_sources: list[TwinSource] = []
    items: Checksum | None = None
    """The file of the benchmarks' items that were matched."""
    benchmarks: list[dict[str, Any]] = []
    warnings: list[str] = []
    capped: Count = 0
    """Documents that were kept without being compared with all that they might repeat."""


class Shard(Struct):
    documents: Count
    tokens: Count
    files: dict[Role, Checksum]
    unit: Count = 0

    def file(self, role: str) -> str:
        return shard_file(self.files[role], role)

    def files_with(self, more: dict[str, str]) -> dict[str, str]:
        """Return its files and these, sorted by role, so that their order changes no checksum."""
        return dict(sorted((self.files | more).items()))

    @property
    def content(self) -> str:
        """A hash of the files that can change a batch."""
        return digest(_content(self))


def _content(shard: Shard) -> dict[str, str]:
    return {role: name for role, name in shard.files.items() if not _AUXILIARY.fullmatch(role)}


def checksum_in(name: str) -> str:
    """Return the checksum in a file's name. Every file but the manifest is named by one."""
    return name.rpartition("/")[2].split(".")[0]


def shard_file(checksum: str, role: str) -> str:
    return f"shards/{checksum}.{role}"


class TableInfo(Struct):
    """Stands in the manifest for a long list of shards. `shard_table` reads and writes it."""

    shards: Count
    documents: Count
    tokens: Count
    roles: list[Role] = []
    units_bytes: Count = 0
    files: dict[Role, Checksum] = {}


class Split(Struct):
    fingerprint: str
    shards: list[Shard]
    table: TableInfo | None = None

    def totals(self) -> tuple[int, int, int]:
        """Count the shards, the documents and the tokens."""
        if table := self.table:
            return table.shards, table.documents, table.tokens
        documents = sum(shard.documents for shard in self.shards)
        return len(self.shards), documents, sum(shard.tokens for shard in self.shards)

    @classmethod
    def of(cls, shards: Iterable[Shard]) -> "Split":
        """Make a split. Its fingerprint leaves out the files that cannot change a batch."""
        shards = list(shards)
        return cls(digest(list(map(_content, shards))), shards)


class UnitInfo(Struct):
    files: list[str]
    first_record: Count = 1


class SpelledExample(Struct):
    """A document that spells out a control token. Before the commit, `slot` names its file."""

    token: str
    record: int
    member: str | None = None
    file: str | None = None
    slot: Count | UnsetType = UNSET


class Tokenizing(Struct):
    """What the tokenizer did silently to kept documents."""

    documents: int = 0
    """How many were counted. Those that an earlier release built were not."""
    unknown_tokens: int = 0
    spelled_out: dict[str, int] = {}
    """How many documents hold a control token as text, by the first one that they hold."""
    examples: list[SpelledExample] = []

    def __add__(self, other: "Tokenizing") -> "Tokenizing":
        return Tokenizing(
            self.documents + other.documents,
            self.unknown_tokens + other.unknown_tokens,
            _sum(self.spelled_out, other.spelled_out),
            (self.examples + other.examples)[:3],
        )


class Ledger(Struct):
    """Counts of documents, where `read == kept + sum(dropped.values())`."""

    read: int = 0
    kept: int = 0
    dropped: dict[str, int] = {}
    added: int = 0
    """How many of `read` came from cutting documents up."""
    incomplete: dict[str, int] = {}
    """How many documents lost a part with the user's consent, by reason."""
    tokenizing: Tokenizing | UnsetType = UNSET
    """Absent if nothing was counted, so that a rerun leaves an earlier manifest as it is."""
    doubtful: dict[str, int] | UnsetType = UNSET
    """How many conversations may teach something that was not meant, by reason."""
    unused_fields: list[str] | UnsetType = UNSET
    """The fields of conversations that had no effect. Of very many, the first in sorted order."""

    def add(self, other: "Ledger") -> None:
        if other.doubtful:
            self.doubtful = _sum(self.doubtful or {}, other.doubtful)
        if other.unused_fields:
            names = {*(self.unused_fields or ()), *other.unused_fields}
            self.unused_fields = sorted(names)[:_MOST_UNUSED_FIELDS]
        if other.tokenizing is not UNSET:
            self.tokenizing = (self.tokenizing or Tokenizing()) + other.tokenizing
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
    version: int = FORMAT_VERSION
    requires: list[str] = []
    """What a reader must support: `VIEW` and `VIEW_SPLITS`."""
    nested: bool = False
    """Whether the files of `shards/` lie in subfolders."""
    kind: str = "text"
    dtype: Literal["uint16", "uint32"]
    tokenizer: TokenizerInfo | None = None
    columns: dict[Role, ColumnInfo] = {}
    attributes: dict[str, AttributeInfo] | UnsetType = UNSET
    view: ViewInfo | UnsetType = UNSET
    other_views: dict[str, ViewInfo] | UnsetType = UNSET
    """A view's splits other than "train"."""
    curation: CurationInfo | UnsetType = UNSET
    settings: dict[str, Any] = {}
    libraries: dict[str, str] = {}
    ledger: Ledger = field(default_factory=Ledger)
    files: FileLedger = field(default_factory=FileLedger)
    splits: dict[str, Split]
    units: msgspec.Raw = msgspec.Raw(b"[]")
    """A list of `UnitInfo`. It may name very many files, so only `origin` parses it."""
    checksum: str = ""
    """Covers all that comes before it, so it must stay the last field."""

    @property
    def data_version(self) -> str:
        """The name under which this version of the dataset is opened."""
        return self.checksum[:12]

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"

    def set_checksum(self) -> None:
        self.checksum = ""
        self.checksum = manifest_checksum(msgspec.json.encode(self), "")


def manifest_checksum(data: bytes, stored: str) -> str:
    """Hash a manifest's JSON, without its white space and without the `stored` checksum."""
    compact = msgspec.json.format(data, indent=-1)
    return checksum(compact.removesuffix(f',"checksum":"{stored}"}}'.encode()))


def version_file(version: str) -> str:
    return f"versions/{version}.json"

"""The options of `open` and `convert`. `import tokenloom` loads this module, so it stays light."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenloom.core.errors import UsageError, one_of, whole_number
from tokenloom.core.options import PathLike, check_whole_number, option_field, set_field
from tokenloom.core.spelling import option
from tokenloom.formats.table import WRITERS
from tokenloom.loading.loader import Loader
from tokenloom.store.dataset import Dataset

DType = str | type | np.dtype[Any]
DATA_HELP = "A dataset, or another tool's tokens: a path, glob or URL."
_DTYPES = ("uint8", "uint16", "uint32", "int16", "int32", "int64")


@dataclass(frozen=True)
class TokenOptions:
    """Which version to open, and what another tool's files may not record about their tokens."""

    tokenizer: object = option_field(None, "NAME", help="For data that has none.")
    dtype: DType | None = option_field(
        None, "uint16|uint32|int64", help="For a file that does not say its type."
    )
    eos_id: int | None = option_field(
        None, "ID", help="Ends each document, in data without boundaries."
    )
    version: str | None = option_field(
        None, "VERSION", help="An earlier version, as info lists them. Default: the latest."
    )

    def __post_init__(self) -> None:
        if self.dtype is not None:
            name = getattr(self.dtype, "__name__", None) or str(self.dtype)
            set_field(self, "dtype", one_of(option("dtype"), name, _DTYPES))
        if self.eos_id is not None:
            whole_number(option("eos_id"), self.eos_id, minimum=0)
        if not isinstance(self.version, str | None):
            raise UsageError(
                f"{option('version')} takes a text, as Dataset.version gives, not {self.version!r}."
            )

    def given(self) -> dict[str, Any]:
        """Return the options that are set, by name."""
        values = {"tokenizer": self.tokenizer, "dtype": self.dtype, "eos_id": self.eos_id}
        values["version"] = self.version
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class OpenOptions(TokenOptions):
    split: str = option_field("train", "train|val", help="The split to use.")


@dataclass(frozen=True)
class ConvertOptions:
    data: Dataset | Loader | PathLike = option_field(metavar="DATA", help=DATA_HELP, kw_only=False)
    out: PathLike = option_field(
        metavar="PATH", help="A folder for tokenloom and tfrecord; else the file.", kw_only=False
    )
    to: str = option_field(metavar="FORMAT", help=f"{', '.join(WRITERS)}.")
    seq_len: int | None = option_field(
        None, "N", help="Write rows of N + 1 tokens, not whole documents."
    )
    shuffle: bool = option_field(False, help="Shuffle the documents or rows.")
    seed: int = option_field(0, "N", help="Decides everything that is random.")
    name: str | None = option_field(
        None, "NAME", help="The TFRecord files' name. Default: their folder's."
    )
    records_per_file: int = option_field(100_000, "N", help="For TFRecords.")
    compression: str | None = option_field(None, "gzip|zlib", help="For TFRecords.")
    overwrite: bool = option_field(False, help="Replace an earlier result.")

    def __post_init__(self) -> None:
        one_of(option("to"), self.to, WRITERS)
        check_whole_number(self, "seq_len", minimum=1)
        if self.shuffle:
            set_field(self, "seed", whole_number(option("seed"), self.seed))
        if self.to == "tfrecord":
            count = whole_number(option("records_per_file"), self.records_per_file, minimum=1)
            set_field(self, "records_per_file", count)
            method = str(self.compression or "none").lower()
            one_of(option("compression"), method, ("none", "gzip", "zlib"))
        elif self.name or self.compression:
            both = f"{option('name')} and {option('compression')}"
            raise UsageError(f"{both} are only for {option('to', 'tfrecord')}.")

"""The options of `open`. `import tokenloom` loads this module, so it stays light."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenloom.core.errors import UsageError, one_of, whole_number
from tokenloom.core.options import option_field, set_field
from tokenloom.core.spelling import option

DType = str | type | np.dtype[Any]
DATA_HELP = "A dataset, or another tool's tokens: a path, glob or URL."
_DTYPES = ("uint8", "uint16", "uint32", "int16", "int32", "int64")


@dataclass(frozen=True)
class TokenOptions:
    """Which version to open, and what another tool's files may not record about their tokens."""

    tokenizer: object = option_field(
        None, "NAME", help="The tokenizer that made the ids, if the data does not record one."
    )
    dtype: DType | None = option_field(
        None, "uint16|uint32|int64", help="The type of the ids, if the file does not record it."
    )
    eos_id: int | None = option_field(
        None, "ID", help="The id that ends each document, if the data records no boundaries."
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

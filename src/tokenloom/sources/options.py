"""How to read sources, and the limits on what is read."""

import codecs
from dataclasses import dataclass

from tokenloom.core.errors import UsageError

MAX_DOCUMENT = 512 << 20
"""Bytes in one record, as it stands in the file once decompressed."""
MAX_NESTING = 8
"""Layers of archive and compression around a record. OpenWebText has four."""
BLOCK = 1 << 20
"""Bytes read at a time: small enough that each stage finds them in the processor's cache."""

TOO_LARGE = (
    "too large",
    f"a document of over {MAX_DOCUMENT >> 20} MiB, which is the limit. "
    "Cut it up; for plain text, --split-on does that.",
)


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    text_field: str = "text"
    encoding: str | None = None
    split_on: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for option, value in (("--text-field", self.text_field), ("--split-on", self.split_on)):
            if value is not None and not (isinstance(value, str) and value):
                raise UsageError(f"{option} must be some text, not {value!r}.")
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
                object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
            except (LookupError, TypeError, ValueError):
                raise UsageError(
                    f"--encoding {self.encoding!r} is not a text encoding that Python knows. "
                    "Usual ones are utf-8, utf-16, cp1252, latin-1, shift_jis and gb18030."
                ) from None

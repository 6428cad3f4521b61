"""How to read sources, and the limits on what is read."""

import codecs
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tokenloom.core.errors import UsageError

MAX_DOCUMENT = 512 << 20
"""Bytes in one record, as it stands in the file once decompressed."""
MAX_NESTING = 8
"""Layers of archive and compression around a record. OpenWebText has four."""
MAX_IN_MEMORY = 512 << 20
"""Bytes in a file that needs seeking, such as a zip, when it is itself compressed or archived."""
BLOCK = 1 << 20
"""Bytes read at a time: small enough that each stage finds them in the processor's cache."""

TOO_LARGE = (
    "too large",
    f"a document of over {MAX_DOCUMENT >> 20} MiB, which is the limit. "
    "Cut it up; for plain text, --split-on does that.",
)

LINE, BLANK_LINE = "line", "blank-line"
_WAYS_TO_SPLIT = {
    LINE: re.compile(r"(new)?lines?|\n", re.IGNORECASE),
    BLANK_LINE: re.compile(r"blank([-_ ]?lines?)?|paragraphs?|\n\n", re.IGNORECASE),
}
_TYPED_BREAKS = re.compile(r".*\\[nft]")


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    text_field: str = "text"
    encoding: str | None = None
    split_on: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    turn_weights: bool | None = None
    whole: tuple[str, ...] = ()
    """If it names fields, a document is its record as JSON, with at least those fields."""

    def __post_init__(self) -> None:
        for option, value in (("--text-field", self.text_field), ("--split-on", self.split_on)):
            if value is not None and not _is_text(value):
                raise UsageError(f"{option} must be some text, not {value!r}.")
        if self.split_on is not None:
            object.__setattr__(self, "split_on", _way_to_split(self.split_on))
        for option in ("include", "exclude"):
            object.__setattr__(self, option, _globs(option, getattr(self, option)))
        if self.encoding is not None:
            try:
                b"a".decode(self.encoding, "ignore")
                codecs.getincrementaldecoder(self.encoding)("backslashreplace").decode(b"a.")
                object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
            except (LookupError, TypeError, ValueError):
                raise UsageError(
                    f"--encoding {self.encoding!r} is not a text encoding that Python knows. "
                    "Usual ones are utf-8, utf-16, cp1252, latin-1, shift_jis and gb18030."
                ) from None


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value) and not re.search("[\ud800-\udfff]", value)


def _way_to_split(text: str) -> str:
    """A shell leaves the backslashes in '\\n---\\n', so such a marker is read as it was meant."""
    if _TYPED_BREAKS.fullmatch(text):
        text = text.replace("\\n", "\n").replace("\\f", "\f").replace("\\t", "\t")
    return next((way for way, names in _WAYS_TO_SPLIT.items() if names.fullmatch(text)), text)


def _globs(option: str, value: Any) -> tuple[str, ...]:
    several = isinstance(value, Iterable) and not isinstance(value, str)
    globs = list(value) if several else [value] * (value is not None)
    globs = [os.fspath(glob) if isinstance(glob, os.PathLike) else glob for glob in globs]
    if not all(map(_is_text, globs)):
        raise UsageError(f"--{option} takes globs such as '*.md', not {value!r}.")
    return tuple(sorted(set(globs)))

"""How to read sources, and the limits on what is read."""

import codecs
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from tokenloom.core.errors import UsageError
from tokenloom.core.options import Options, as_list, option_field, set_field
from tokenloom.core.spelling import option

MAX_DOCUMENT = 512 << 20
"""The most bytes in one record, as it stands in the file once decompressed."""
LARGE = 32 << 20
"""A document of more bytes gets a block of its own, so that no stage needs to copy it."""
MAX_NESTING = 8
"""The most layers of archive and compression around a record. OpenWebText has four."""
MAX_IN_MEMORY = 512 << 20
"""The most bytes in a file that needs seeking, such as a zip, but is compressed or archived."""
BLOCK = 1 << 20
"""Bytes read at a time. They are few enough that each stage finds them in the processor's cache."""

TOO_LARGE = (
    "too large",
    f"a document of over {MAX_DOCUMENT >> 20} MiB, which is the limit. "
    f"Cut it up; for plain text, {option('split_on')} does that.",
)

LINE, BLANK_LINE = "line", "blank-line"
_SPLIT_SPELLINGS = {
    LINE: re.compile(r"(new)?lines?|\n", re.IGNORECASE),
    BLANK_LINE: re.compile(r"blank([-_ ]?lines?)?|paragraphs?|\n\n", re.IGNORECASE),
}
_ENDS_IN_ESCAPE = re.compile(r".*\\[nft]")


@dataclass(frozen=True, kw_only=True)
class SourceOptions(Options):
    """The options of every function that reads sources."""

    format: str | None = option_field(
        None,
        "NAME",
        help="Read all as text, jsonl, json, csv, tsv, unquoted-tsv, parquet, arrow, sqlite, dat, "
        "dialogpt, tar or zip. Default: by name.",
    )
    text_field: str = option_field(
        "text", "F", help="The field or column with the text; a.b is b inside a."
    )
    encoding: str | None = option_field(
        None, "NAME", help="For text that is not UTF-8 and has no byte order mark, such as cp1252."
    )
    split_on: str | None = option_field(
        None, "line|blank-line|MARKER", help="Cut plain text into documents."
    )
    include: Iterable[str] = option_field(
        (), "GLOB", help="Take only these from folders and archives."
    )
    exclude: Iterable[str] = option_field((), "GLOB", help="Leave out these files or folders.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in (("text_field", self.text_field), ("split_on", self.split_on)):
            if not (_is_text(value) or (name, value) == ("split_on", None)):
                raise UsageError(f"{option(name)} must be some text, not {value!r}.")
        if self.split_on is not None:
            set_field(self, "split_on", _normal_split(self.split_on))
        set_field(self, "include", _globs("include", self.include))
        set_field(self, "exclude", _globs("exclude", self.exclude))
        if self.encoding is not None:
            set_field(self, "encoding", _codec_name(self.encoding))


@dataclass(frozen=True, kw_only=True)
class ReadOptions(SourceOptions):
    """Everything that a reader is told: the user's options, and what later steps need."""

    turn_weights: bool | None = None
    fields: tuple[str, ...] = option_field(
        (), help="The top-level fields to give for each record.", changes_output=False
    )
    needs_text: bool = option_field(
        True, help="If false, records need no text, and texts are left empty.", changes_output=False
    )
    compiled: bool = option_field(
        False, help="If true, numba is loaded anyway, so readers may use it.", changes_output=False
    )
    in_outline: bool = option_field(
        False,
        help="If true, a huge field may come as a small value of the same type.",
        changes_output=False,
    )


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value) and not re.search("[\ud800-\udfff]", value)


def _normal_split(text: str) -> str:
    """Resolve other spellings of "line" and "blank-line", and the escapes that a shell leaves."""
    if _ENDS_IN_ESCAPE.fullmatch(text):
        text = text.replace("\\n", "\n").replace("\\f", "\f").replace("\\t", "\t")
    return next((way for way, names in _SPLIT_SPELLINGS.items() if names.fullmatch(text)), text)


def _globs(name: str, value: Iterable[str]) -> tuple[str, ...]:
    globs = [os.fspath(glob) if isinstance(glob, os.PathLike) else glob for glob in as_list(value)]
    if not all(map(_is_text, globs)):
        raise UsageError(f"{option(name)} takes globs such as '*.md', not {value!r}.")
    return tuple(sorted(set(globs)))


def _codec_name(encoding: str) -> str:
    try:
        b"a".decode(encoding, "ignore")
        codecs.getincrementaldecoder(encoding)("backslashreplace").decode("a.".encode(encoding))
        return codecs.lookup(encoding).name
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            f"{option('encoding', str(encoding))} is not a text encoding that Python knows. "
            "Usual ones are utf-8, utf-16, cp1252, latin-1, shift_jis and gb18030."
        ) from None

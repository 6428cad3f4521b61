"""How to read sources, and the limits on what is read."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from tokenloom.core.errors import UsageError, one_of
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
_USES = {"train": "train", "validation": "val", "test": "skip"}
_ENDS_IN_ESCAPE = re.compile(r".*\\[nft]")


@dataclass(frozen=True, kw_only=True)
class SourceOptions(Options):
    """The options of every function that reads sources."""

    format: str | None = option_field(
        None,
        "NAME",
        help="Read every file as text, jsonl, json, csv, tsv, unquoted-tsv, parquet, arrow, "
        "sqlite, dat, warc, wet, html, dialogpt, tar or zip. By default its name decides.",
    )
    text_field: str = option_field(
        "text",
        "F",
        help="The field or column with the text; a.b is b inside a, or in each item of a.",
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
    splits: Iterable[str] | Mapping[str, str] = option_field(
        (),
        "PART=train|val|skip",
        help="What becomes of a source's train, validation or test part. Default: validation=val "
        "and test=skip.",
        changes_output=False,
    )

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
        set_field(self, "splits", _uses(self.splits))

    @property
    def reads_pages(self) -> bool:
        """Whether a later step extracts the text of web pages."""
        return False

    def use_of(self, part: str) -> str:
        """Return "train", "val" or "skip" for a part of a source."""
        return dict(pair.split("=") for pair in self.splits).get(part, _USES[part])


@dataclass(frozen=True, kw_only=True)
class ReadOptions(SourceOptions):
    """Everything that a reader is told: the user's options, and what later steps need."""

    turn_weights: bool | None = None
    fields: tuple[str, ...] = option_field(
        (), help="The top-level fields that the output needs.", changes_output=False
    )
    named_fields: tuple[str, ...] = option_field(
        (), help="The fields that options name, perhaps as a.b.", changes_output=False
    )
    all_fields: bool = option_field(
        False, help="If true, records come whole, and need no text yet.", changes_output=False
    )
    needs_text: bool = option_field(
        True, help="If false, records need no text, and texts are left empty.", changes_output=False
    )
    compiled: bool = option_field(
        False, help="If true, numba is loaded anyway, so readers may use it.", changes_output=False
    )
    may_lack_header: bool = option_field(
        False,
        help="If true, a table that starts with a sentence has the columns 1, 2 and so on.",
        changes_output=False,
    )
    in_outline: bool = option_field(
        False,
        help="If true, a huge field may come as a small value of the same type.",
        changes_output=False,
    )
    pages: bool = option_field(
        False, help="If true, web pages are read, as markup.", changes_output=False
    )

    @property
    def reads_pages(self) -> bool:
        return self.pages

    @property
    def gives_fields(self) -> bool:
        return bool(self.fields or self.named_fields or self.all_fields)

    @property
    def for_chat(self) -> bool:
        """Whether records are read for their `fields` alone.

        Each then has the names of all its fields, with `...` for a value that was not read.
        """
        return bool(self.fields) and not (self.needs_text or self.all_fields)

    @property
    def finds_text(self) -> bool:
        return self.needs_text and not self.all_fields

    def wants(self, name: str) -> bool:
        """Tell whether a top-level field is needed."""
        return self.all_fields or name in self.fields or name.strip().casefold() in self._tops

    def text_as_field(self, text: bytes) -> dict[str, str]:
        """Return what a whole record has of its text, in a format where that is no field."""
        return {self.text_field: text.decode()} if self.all_fields else {}

    @cached_property
    def _tops(self) -> frozenset[str]:
        names = [name.casefold() for name in self.named_fields]
        return frozenset([*names, *(name.partition(".")[0] for name in names)])


def _uses(given: Iterable[str] | Mapping[str, str]) -> tuple[str, ...]:
    pairs = [f"{a}={b}" for a, b in given.items()] if isinstance(given, Mapping) else as_list(given)
    uses = {}
    for pair in pairs:
        part, _, use = (word.strip() for word in str(pair).partition("="))
        part = one_of(f"A part in {option('splits')}", {"val": "validation"}.get(part, part), _USES)
        uses[part] = one_of(f"What follows {part}= in {option('splits')}", use, _USES.values())
    return tuple(f"{part}={use}" for part, use in sorted(uses.items()))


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

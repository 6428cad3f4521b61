"""Tell a file's format from its first bytes, where its name does not."""

import csv
import io
import re
from contextlib import closing, suppress

from tokenloom.core.errors import wrap_os_errors
from tokenloom.io.inputs import InputFile
from tokenloom.sources.encodings import encoding_of
from tokenloom.sources.fields import match_name
from tokenloom.sources.formats import ARCHIVES
from tokenloom.sources.options import SourceOptions
from tokenloom.sources.streams import ByteStream, decompressed

HEAD = 1 << 14
_MAGIC = {
    "tar": re.compile(rb"(?s).{257}ustar[\0 ]|.{148}[0-7]{6}\0 "),
    "zip": re.compile(rb"PK(\x03\x04|\x05\x06)"),
    "parquet": re.compile(rb"PAR1\x15"),
    "arrow": re.compile(rb"ARROW1\0\0|\xff\xff\xff\xff"),
    "sqlite": re.compile(rb"SQLite format 3\0"),
    "wet": re.compile(rb"WARC/[01]\.\d+\r?\n"),
}
_JSON = re.compile(r'\s*((\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*"(?:\\.|[^"\\\n])*+"\s*,\s*")')
_COLUMN = re.compile(r"[^\W\d][\w.:-]{0,39}( [\w.:-]{1,20}){0,2}")
_STRING_LINES = re.compile(r'("(?:\\.|[^"\\\n])*+"\r?\n){2}')


def format_by_content(head: bytes, options: SourceOptions) -> str:
    """Choose a format by the first `HEAD` bytes. The user's choice holds for all but archives."""
    found = next((name for name, magic in _MAGIC.items() if magic.match(head)), None)
    if found not in ARCHIVES and options.format not in (None, *ARCHIVES):
        return str(options.format)
    if found:
        return found
    text = head.decode(encoding_of(head[:1024], options.encoding), "replace").lstrip("\ufeff")
    if _JSON.match(text):
        return "json"
    if options.split_on:
        return "text"
    if _is_table(text, options.text_field):
        return "csv"
    return "json" if _STRING_LINES.match(text) else "text"


def format_of_file(file: InputFile, options: SourceOptions) -> str:
    with wrap_os_errors(file.path, "read"), closing(file.chunks(0, file.size, HEAD)) as chunks:
        stream = decompressed(ByteStream(lambda _: next(chunks, b"")))
        return format_by_content(stream.peek(HEAD), options)


def _is_table(text: str, field: str) -> bool:
    """Tell whether a line of names is followed by rows of its width. The last may be cut short."""
    if text.partition("\n")[0].strip('"\r') == field and text.strip().count("\n"):
        return True
    for delimiter in ",\t;|":
        with suppress(csv.Error, StopIteration):
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
            names = next(rows)
            if len(names) > 1 and all(map(_COLUMN.fullmatch, filter(None, names))) and names[-1]:
                widths = [len(row) for row in rows if row]
                least = 1 if match_name(field, names) else 2
                if len(widths) >= least and set(widths[:-1] or widths) == {len(names)}:
                    return True
    return False

"""Which files of a folder, and which members of an archive, are read."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache

from tokenloom.sources.formats import ARCHIVES, format_by_name, is_page, without_compression
from tokenloom.sources.options import SourceOptions

_CLUTTER = {"__MACOSX", "Thumbs.db", "desktop.ini"}


def is_hidden(part: str) -> bool:
    return (part.startswith(".") and part not in (".", "..")) or part in _CLUTTER


def is_excluded(name: str, options: SourceOptions) -> bool:
    return _matches(name, options.exclude)


def reason_to_skip_file(name: str, options: SourceOptions) -> str | None:
    """Say why a file in a folder is skipped. `include` replaces the choice by known formats."""
    if options.include:
        return None if _matches(name, options.include) else "not included"
    if options.format:
        return None
    if is_page(name) or format_by_name(name) == "warc":
        return None if options.reads_pages else "web pages, without the html step"
    return None if format_by_name(name) else "unknown format"


def reason_to_skip_member(name: str, options: SourceOptions) -> str | None:
    """Say why a member is skipped. Globs in `include` that only match archives skip no member."""
    if any(map(is_hidden, name.split("/"))):
        return "hidden"
    if is_excluded(name, options):
        return "excluded"
    narrowed = any(format_by_name(glob) not in (*ARCHIVES, "auto") for glob in options.include)
    return "not included" if narrowed and not _matches(name, options.include) else None


def _matches(name: str, globs: Iterable[str]) -> bool:
    """Tell whether a glob matches the end of the file's path, or that of a folder above it."""
    if not globs:
        return False
    pattern, parts = _compiled(tuple(globs)), name.split("/")
    paths = [name, without_compression(name), *("/".join(parts[:i]) for i in range(1, len(parts)))]
    return any(pattern.fullmatch(f"/{path}") for path in paths)


@lru_cache
def _compiled(globs: tuple[str, ...]) -> re.Pattern[str]:
    def translated(glob: str) -> str:
        glob = glob.removeprefix("./").replace("**/", "").strip("/")
        if "/" in glob:
            return fnmatch.translate(f"*/{glob}")
        return r"(?s:.*)/(?=[^/]*\Z)" + fnmatch.translate(glob)

    return re.compile("|".join(map(translated, globs)), re.IGNORECASE)

"""From the files, folders and globs that a user names to a sorted list of files."""

import glob
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenloom.core.errors import Error, UsageError, naming, quoted
from tokenloom.sources.formats import format_by_name
from tokenloom.sources.options import ReadOptions


class SourceFile(NamedTuple):
    path: str
    """As the user would write it, for opening and for messages."""
    name: str
    """Relative to the folder that holds all sources, for the manifest."""
    format: str
    stamp: tuple[int, int, int]
    """Size, time of modification and time of change."""

    @property
    def size(self) -> int:
        return self.stamp[0]


@dataclass
class Found:
    files: list[SourceFile] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """Names, each with the reason."""


def find_files(sources: Sequence[str], options: ReadOptions, *, avoid: str) -> Found:
    """Every file once, in the order of its path's bytes, whatever the order of `sources`.

    A file that is named, or matched by a glob, is always taken. `avoid` is the output folder.
    """
    if not sources:
        raise UsageError("No sources were given. Name some files, folders or globs.")
    named = {os.path.abspath(path): path for source in sources for path in _expand(source)}
    avoid = os.path.realpath(avoid)
    for full, path in list(named.items()):
        if (os.path.realpath(full) + os.sep).startswith(avoid + os.sep):
            if path in sources:
                raise UsageError(f"The source {path} is inside --out. Give --out another folder.")
            del named[full]
    folders = {full for full in named if os.path.isdir(full)}
    homes = [full if full in folders else os.path.dirname(full) for full in named]
    root = os.path.join(os.path.commonpath(homes or ["/"]), "")

    entries: dict[str, tuple[str, str | None]] = {}
    for full in sorted(folders):
        walk = _walk(named[full], os.path.join(full, "").removeprefix(root), {avoid})
        for name, path, reason in walk:
            entries[name] = path, reason or _reason_to_skip(name, options)
    entries |= {f.removeprefix(root): (p, None) for f, p in named.items() if f not in folders}

    found = Found()
    for name in sorted(entries, key=lambda name: os.fsencode(name).replace(b"/", b"\0")):
        path, reason = entries[name]
        if not name.isascii():
            name = os.fsencode(name).decode(errors="backslashreplace")
        if reason:
            found.skipped.append((name, reason))
        else:
            kind = options.format or format_by_name(name) or "text"
            found.files.append(SourceFile(path, name, kind, _stamp(path)))
    if not found.files:
        passed = f" Skipped: {quoted(name for name, _ in found.skipped)}." if found.skipped else ""
        raise Error(
            f"No files to read in {quoted(sources)}.{passed} A folder gives its data files and "
            "its .txt; take others as plain text with --include, as in --include '*.md'."
        )
    return found


def _expand(source: str) -> list[str]:
    path = os.path.expanduser(source)
    if os.path.lexists(path):
        return [path]
    if "://" in path:
        raise UsageError("Sources must be local files, not URLs. Download them first.")
    if not any(sign in path for sign in "*?["):
        raise Error(f"{source or repr('')}: no such file or folder. Check the path.")
    if matches := glob.glob(path, recursive=True):
        return matches
    raise Error(f"No files match {source}. Check the pattern; ** reaches into folders.")


def _walk(folder: str, prefix: str, barred: set[str]) -> Iterator[tuple[str, str, str | None]]:
    """Names, paths and reasons to skip. Links are followed, except back into `barred` folders."""
    barred = barred | {os.path.realpath(folder)}
    with naming(folder, "list"):
        entries = list(os.scandir(folder))
    for entry in entries:
        name = prefix + entry.name
        with naming(entry.path, "read"):
            is_folder = entry.is_dir()
        if is_folder and os.path.realpath(entry.path) in barred:
            continue
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            yield name + "/" * is_folder, entry.path, "hidden"
        elif is_folder:
            yield from _walk(entry.path, name + "/", barred)
        else:
            yield name, entry.path, None


def _reason_to_skip(name: str, options: ReadOptions) -> str | None:
    return None if options.format or format_by_name(name) else "unknown format"


def _stamp(path: str) -> tuple[int, int, int]:
    try:
        status = os.stat(path)
    except OSError as error:
        raise Error(f"{path}: cannot read: {error.strerror}. Mend it, or --exclude it.") from error
    if not stat.S_ISREG(status.st_mode):
        raise Error(f"{path}: a pipe or device, which cannot be read twice. Save it to a file.")
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns

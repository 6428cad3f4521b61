"""Expanding globs. A folder that cannot be listed is an error, and never an empty folder."""

import fnmatch
import os
from collections.abc import Iterator

from tokenloom.core.errors import Error, wrap_os_errors
from tokenloom.io.urls import is_web


def is_glob(path: str) -> bool:
    return not is_web(path) and any(sign in path for sign in "*?[")


def local_matches(pattern: str) -> list[str]:
    """Return what a recursive `glob.glob` would, which hides every fault of the disk.

    Unlike there, `**` follows no link back into a folder that it has come through.
    """
    root = "/" if pattern.startswith("/") else ""
    return [path for path in _matches(root, pattern.lstrip("/").split("/")) if path]


def _matches(folder: str, parts: list[str]) -> Iterator[str]:
    part, *rest = parts
    if part == "**":
        paths = list(_below(folder, set(), only_folders=bool(rest)))
        paths.insert(0, os.path.join(folder, ""))
    elif is_glob(part):
        entries = _listed(folder, hidden=part.startswith("."))
        chosen = (entry for entry in entries if fnmatch.fnmatchcase(entry.name, part))
        paths = [os.path.join(folder, e.name) for e in chosen if not rest or _is_folder(e)]
    else:
        path = os.path.join(folder, part)
        paths = [path] if _exists(f"{path}/" if rest else path) else []
    for path in paths:
        yield from _matches(path, rest) if rest else [path]


def _below(folder: str, above: set[str], *, only_folders: bool) -> Iterator[str]:
    above = above | {os.path.realpath(folder)}
    for entry in _listed(folder, hidden=False):
        path = os.path.join(folder, entry.name)
        if not _is_folder(entry):
            if not only_folders:
                yield path
        elif not (entry.is_symlink() and os.path.realpath(path) in above):
            yield path
            yield from _below(path, above, only_folders=only_folders)


def _listed(folder: str, *, hidden: bool) -> list[os.DirEntry[str]]:
    try:
        entries = list(os.scandir(folder or "."))
    except OSError as error:
        raise Error(
            f"{folder or '.'}: cannot list: {error.strerror}. "
            "Mend it, or give a pattern that does not reach into it."
        ) from error
    # Only root can list the lost+found at the top of a disk, and it holds nobody's corpus.
    return [e for e in entries if (hidden or e.name[0] != ".") and e.name != "lost+found"]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with wrap_os_errors(entry.path, "read"):
        return entry.is_dir()


def _exists(path: str) -> bool:
    with wrap_os_errors(path, "read"):
        try:
            os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
    return True

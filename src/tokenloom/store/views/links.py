"""How a saved view and its dataset find each other.

The view has a relative path. The dataset has a note under `views/`, by which `--prune` knows that a
version is still needed.
"""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from tokenloom.core.errors import Error, warn
from tokenloom.core.hashing import digest
from tokenloom.core.spelling import option
from tokenloom.io.files import atomic_write
from tokenloom.io.urls import is_url
from tokenloom.store.folder import BucketFolder, Folder
from tokenloom.store.manifest import MANIFEST
from tokenloom.store.versions import parse_if_sound


class _Note(Struct):
    view: str | None
    """The view's folder from the dataset's, or None if one is in a bucket and the other is not."""
    version: str


def relative(path: str, start: str) -> str | None:
    """Return `path` as seen from the folder `start`, or None if they are in different places."""
    if is_url(path) or is_url(start):
        if path.split("/")[:3] != start.split("/")[:3]:
            return None
        return posixpath.relpath(*("/" + url.partition("://")[2] for url in (path, start)))
    as_typed = os.path.relpath(path, start)
    if os.path.realpath(resolved(as_typed, start)) == os.path.realpath(path):
        return as_typed
    return os.path.relpath(os.path.realpath(path), os.path.realpath(start))


def resolved(path: str, start: str) -> str:
    """Undo `relative`."""
    if is_url(path):
        return path
    if is_url(start):
        scheme, _, rest = start.partition("://")
        return f"{scheme}://{posixpath.normpath(f'{rest}/{path}')}"
    return os.path.normpath(os.path.join(os.path.realpath(start), path))


def leave_note(base: str, version: str, view: str) -> None:
    note = _Note(relative(view, base), version)
    name, data = f"views/{digest(note.view or [view, version])}.json", msgspec.json.encode(note)
    try:
        if is_url(base):
            BucketFolder(base).write(name, data)
        else:
            with atomic_write(Path(base, name)) as file:
                file.write(data)
    except Error as error:
        warn(
            f"The dataset cannot be told of its view ({error}) So a build with "
            f"{option('prune', True)} will not keep version {version}, which the view needs.",
            stacklevel=5,
        )


def versions_in_use(folder: Folder, *, tidy: bool) -> dict[str, str]:
    """Map each version that a saved view needs to a description of that view.

    With `tidy`, remove the notes of views that are gone, and say so.
    """
    needed = {}
    for name in sorted(folder.names("views")):
        with suppress(msgspec.DecodeError):
            note = msgspec.json.decode(folder.read(name) or b"", type=_Note)
            if note.view is None:
                needed[note.version] = f"a view elsewhere, until you delete {name}"
            elif found := dict(_views_at(resolved(note.view, folder.location), folder.location)):
                needed |= found
            elif tidy:
                folder.remove([name])
                warn(
                    f"The view {resolved(note.view, folder.location)} is gone, so version "
                    f"{note.version} is not kept for it, nor for any copy of it elsewhere."
                )
    return needed


def _views_at(path: str, base: str) -> Iterator[tuple[str, str]]:
    """Yield the version that the view at `path` needs. On a disk, find one beside it too."""
    places: Sequence[str] = [path]
    if not is_url(path):
        places = [str(file.parent) for file in Path(path).parent.glob(f"*/{MANIFEST}")]
    for place in sorted(places):
        kind = BucketFolder if is_url(place) else Folder
        if (manifest := parse_if_sound(kind(place).read(MANIFEST))) and (info := manifest.view):
            for own, pin in zip(info.paths, info.pins, strict=False):
                if os.path.realpath(resolved(own, place)) == os.path.realpath(base):
                    yield pin.version, f"the view {place}"

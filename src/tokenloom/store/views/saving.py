"""A saved view: a folder with a manifest and a selection. It finds its base by a relative path.

The base gets a note under `views/`, by which `--prune` knows that a version is still needed.
"""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, Struct, structs

from tokenloom.core.errors import Error, NoSplit, UsageError, warn
from tokenloom.core.hashing import digest
from tokenloom.core.spelling import option
from tokenloom.io.files import atomic_write
from tokenloom.io.inputs import absolute, stat_file
from tokenloom.io.local_file import REMEDY
from tokenloom.io.urls import is_url
from tokenloom.store.folder import BucketFolder, Folder
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    VIEW,
    FileLedger,
    Manifest,
    Split,
    TableInfo,
    ViewInfo,
    shard_file,
)
from tokenloom.store.native import StoredFiles
from tokenloom.store.storage import Storage
from tokenloom.store.versions import parse_if_sound, read_manifest, version_with
from tokenloom.store.views.selection import ROLES, Selection
from tokenloom.store.views.storage import ViewStorage
from tokenloom.store.writer import HashedFile

OpenBase = Callable[[list[str], dict[str, Any]], Storage]
"""Opens paths with the arguments of `tl.open`, since the store does not know other formats."""
_NUMBER = np.dtype("<i8")
_WRITTEN_AT_ONCE = 1 << 16


class _Note(Struct):
    view: str | None
    """The view's folder from the dataset's, or None if one is in a bucket and the other is not."""
    version: str


def save_view(view: ViewStorage, out: str) -> "SavedView":
    """Write the view to `out`, in place of any view that is there, and open it."""
    base, selection, out = view.base, view.selection, absolute(out)
    if not (paths := base.paths()):
        raise UsageError(
            f"{base.location} is too long a list to save. Open it by a glob or folder."
        )
    if is_url(out) and not all(map(is_url, paths)):
        raise UsageError(f"A view in a bucket cannot reach {base.location}. Upload that first.")
    with lock_folder(out) as folder:
        if (there := parse_if_sound(folder.read(MANIFEST))) and not there.view:
            raise UsageError(f"{out} holds a dataset and was left as it is. Choose another folder.")
        files: dict[str, str] = {}
        for role in ROLES:
            file, array = HashedFile(folder, role), selection.arrays[role]
            for low in range(0, len(array), _WRITTEN_AT_ONCE):
                file.write(array.read(low, min(low + _WRITTEN_AT_ONCE, len(array))))
            files |= file.finish_with_sums()
        for role, name in files.items():
            folder.flush(shard_file(name, role))
        names = ["dtype", "eos_id", *([] if base.version else ["version"])]
        options = {name: base.opened_with[name] for name in names if name in base.opened_with}
        info = ViewInfo(
            paths=[_relative(path, out) or path for path in paths],
            options=options | {"split": base.split},
            version=base.version,
            fingerprint=base.fingerprint,
            choices=view.choices,
            blocks=len(selection.arrays["blocks"]),
            files=files,
        )
        totals = TableInfo(base.shard_count, view.documents, view.num_tokens)
        manifest = structs.replace(
            view.manifest,
            version=FORMAT_VERSION,
            requires=[VIEW],
            view=info,
            splits={"train": Split(view.fingerprint, [], totals)},
            files=FileLedger(),
            units=msgspec.Raw(b"[]"),
        )
        if base.version:
            _leave_note(base.location, base.version, out)
        folder.commit(manifest, view.given_definition())
    return SavedView(out, "train", manifest, lambda *_: base)


class SavedView(ViewStorage):
    def __init__(self, folder: str, split: str, manifest: Manifest, open_base: OpenBase) -> None:
        assert manifest.view is not UNSET
        self._info, self._files = manifest.view, StoredFiles.of(folder, manifest)
        info, location = self._info, self._files.folder.location
        if split != "train":
            raise NoSplit(
                f'{location} is a view, so it has no "{split}" split. Open that of the data that '
                f"it selects from, {_resolved(info.paths[0], location)}."
            )
        base = _open_base(location, info, open_base)
        arrays = {r: self._files.as_items(info.files, r, info.blocks, _NUMBER) for r in ROLES}
        _, documents, tokens = manifest.splits["train"].totals()
        super().__init__(Selection(base, arrays, info.files, (documents, tokens)), base, [])
        self.location, self.manifest, self.split = location, manifest, split
        self.version, self.choices, self.opened_with = manifest.data_version, info.choices, {}
        if manifest.tokenizer and not base.manifest.tokenizer:
            self._definition = self._files.read_whole(manifest.tokenizer.file).decode()

    def checksums(self) -> Iterator[tuple[str, str]]:
        for role, name in self._info.files.items():
            yield self._files.folder.where(shard_file(name, role)), name
        yield from super().checksums()

    def version_with(self, fingerprint: str) -> str | None:
        return version_with(self.location, self.split, fingerprint)


def _open_base(location: str, info: ViewInfo, open_base: OpenBase) -> Storage:
    """Open the very documents that the view was made of, or raise."""
    paths = [_resolved(path, location) for path in info.paths]
    where = f"{location} is a view of {paths[0]}"
    version = info.version
    if version and stat_file(f"{paths[0]}/{MANIFEST}"):
        latest = read_manifest(paths[0])
        if latest.view:
            raise Error(f"{where}, which is now a view itself. Restore that dataset.")
        if version != latest.data_version and not stat_file(f"{paths[0]}/versions/{version}.json"):
            version = version_with(paths[0], info.options["split"], info.fingerprint)
        if version is None:
            raise Error(
                f"{where} in version {info.version}, which is no longer there. Restore that "
                "version, or select the documents again."
            )
    try:
        base = open_base(paths, {"version": version} | info.options)
    except Error as error:
        raise Error(f"{where}, and the two must move together. {error}") from None
    if base.fingerprint != info.fingerprint:
        raise Error(f"{where}, which has other tokens now. {REMEDY} Or select the documents again.")
    return base


def _relative(path: str, start: str) -> str | None:
    """Return `path` as seen from the folder `start`, or None if they are in different places."""
    if is_url(path) or is_url(start):
        if path.split("/")[:3] != start.split("/")[:3]:
            return None
        return posixpath.relpath(*("/" + url.partition("://")[2] for url in (path, start)))
    as_typed = os.path.relpath(path, start)
    if os.path.realpath(_resolved(as_typed, start)) == os.path.realpath(path):
        return as_typed
    return os.path.relpath(os.path.realpath(path), os.path.realpath(start))


def _resolved(path: str, start: str) -> str:
    if is_url(path):
        return path
    if is_url(start):
        scheme, _, rest = start.partition("://")
        return f"{scheme}://{posixpath.normpath(f'{rest}/{path}')}"
    return os.path.normpath(os.path.join(os.path.realpath(start), path))


def _leave_note(base: str, version: str, view: str) -> None:
    note = _Note(_relative(view, base), version)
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
            stacklevel=4,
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
            elif found := dict(_views_at(_resolved(note.view, folder.location), folder.location)):
                needed |= found
            elif tidy:
                folder.remove([name])
                warn(
                    f"The view {_resolved(note.view, folder.location)} is gone, so version "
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
            theirs = _resolved(info.paths[0], place)
            if info.version and os.path.realpath(theirs) == os.path.realpath(base):
                yield info.version, f"the view {place}"

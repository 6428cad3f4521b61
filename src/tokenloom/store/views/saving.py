"""A saved view: a folder with a manifest and a selection, which opens as a dataset."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, structs

from tokenloom.core.errors import Error, NoSplit, UsageError
from tokenloom.io.inputs import absolute, stat_file
from tokenloom.io.local_file import REMEDY
from tokenloom.io.urls import is_url
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    VIEW,
    FileLedger,
    Manifest,
    Pin,
    Split,
    TableInfo,
    ViewInfo,
    shard_file,
    version_file,
)
from tokenloom.store.native import NativeStorage, StoredFiles
from tokenloom.store.storage import JoinedStorage, Storage
from tokenloom.store.versions import parse_if_sound, version_with
from tokenloom.store.views.links import leave_note, relative, resolved
from tokenloom.store.views.selection import ROLES, Selection
from tokenloom.store.views.storage import ViewStorage
from tokenloom.store.writer import HashedFile

OpenBase = Callable[[list[str], dict[str, Any]], Storage]
"""Opens paths with the arguments of `tl.open`, since the store does not know other formats."""
_NUMBER = np.dtype("<i8")
_WRITTEN_AT_ONCE = 1 << 16


def save_view(view: ViewStorage, out: str) -> "SavedView":
    """Write the view to `out`, in place of any view that is there, and open it."""
    base, selection, out = view.base, view.selection, absolute(out)
    datasets = _datasets_in(base)
    if not (paths := [data.location for data in datasets] or base.paths()):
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
        names = ["dtype", "eos_id", *([] if datasets else ["version"])]
        options = {name: base.opened_with[name] for name in names if name in base.opened_with}
        info = ViewInfo(
            paths=[relative(path, out) or path for path in paths],
            options=options | {"split": (datasets[0] if datasets else base).split},
            pins=[Pin(str(data.version), data.fingerprint) for data in datasets],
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
        for path, pin in zip(paths, info.pins, strict=False):
            leave_note(path, pin.version, out)
        folder.commit(manifest, view.given_definition())
    return SavedView(out, manifest, base)


def _datasets_in(base: Storage) -> Sequence[Storage]:
    """Return the tokenloom datasets that `base` is made of, or none if it has anything else."""
    parts = base.parts if isinstance(base, JoinedStorage) else [base]
    return parts if all(isinstance(part, NativeStorage) and part.version for part in parts) else []


def open_view(folder: str, split: str, manifest: Manifest, open_base: OpenBase) -> "SavedView":
    """Open the very documents that the view was made of, or raise."""
    assert manifest.view is not UNSET
    info, location = manifest.view, absolute(folder)
    paths = [resolved(path, location) for path in info.paths]
    where = f"{location} is a view of {paths[0]}"
    if split != "train":
        raise NoSplit(f'{where}, so it has no "{split}" split. Open that of the data itself.')
    versions = [_version_for(location, *own, info) for own in zip(paths, info.pins, strict=False)]
    try:
        pairs = zip(paths, versions, strict=False)
        parts = [open_base([path], info.options | {"version": own}) for path, own in pairs]
        parts = parts or [open_base(paths, info.options)]
    except Error as error:
        raise Error(f"{where}, and the two must move together. {error}") from None
    base = JoinedStorage(paths[0], parts) if parts[1:] else parts[0]
    if base.fingerprint != info.fingerprint:
        raise Error(f"{where}, which has other tokens now. {REMEDY} Or select the documents again.")
    return SavedView(location, manifest, base)


def _version_for(view: str, path: str, pin: Pin, info: ViewInfo) -> str:
    """Return the pinned version, or if that is gone, another with the same documents."""
    if not stat_file(f"{path}/{MANIFEST}") or stat_file(f"{path}/{version_file(pin.version)}"):
        return pin.version
    if (version := version_with(path, info.options["split"], pin.fingerprint)) is None:
        raise Error(
            f"{view} is a view of {path} in version {pin.version}, which is no longer there. "
            "Restore that version, or select the documents again."
        )
    return version


class SavedView(ViewStorage):
    def __init__(self, location: str, manifest: Manifest, base: Storage) -> None:
        assert manifest.view is not UNSET
        self._info = info = manifest.view
        self._files = StoredFiles.of(location, manifest)
        arrays = {r: self._files.as_items(info.files, r, info.blocks, _NUMBER) for r in ROLES}
        _, documents, tokens = manifest.splits["train"].totals()
        super().__init__(Selection(base, arrays, info.files, (documents, tokens)), base, [])
        self.location, self.manifest, self.split = location, manifest, "train"
        manifest.attributes = base.manifest.attributes  # they differ if its version is gone
        self.version, self.choices, self.opened_with = manifest.data_version, info.choices, {}
        if manifest.tokenizer and not base.manifest.tokenizer:
            self._definition = self._files.read_whole(manifest.tokenizer.file).decode()

    def checksums(self) -> Iterator[tuple[str, str]]:
        for role, name in self._info.files.items():
            yield self._files.folder.where(shard_file(name, role)), name
        yield from super().checksums()

    def version_with(self, fingerprint: str) -> str | None:
        return version_with(self.location, self.split, fingerprint)

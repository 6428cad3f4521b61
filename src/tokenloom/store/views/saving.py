"""A saved view: a folder with a manifest and a selection, which opens as a dataset."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, structs

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error, NoSplit, UsageError
from tokenloom.io.inputs import absolute, stat_file
from tokenloom.io.local_file import REMEDY
from tokenloom.io.urls import is_url
from tokenloom.store.folder import Folder
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    VIEW,
    VIEW_SPLITS,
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
from tokenloom.store.views.choosing import sliced
from tokenloom.store.views.links import leave_note, relative, resolved
from tokenloom.store.views.selection import ROLES, Selection
from tokenloom.store.views.storage import Choice, ViewStorage, view_fingerprint
from tokenloom.store.writer import HashedFile

OpenBase = Callable[[list[str], dict[str, Any]], Storage]
"""Opens paths with the arguments of `tl.open`, since the store does not know other formats."""
_NUMBER = np.dtype("<i8")
_WRITTEN_AT_ONCE = 1 << 16


class WrittenSplit(NamedTuple):
    """One split of a view, whose files are written."""

    base: Storage
    info: ViewInfo
    totals: Split


def save_view(view: ViewStorage, out: str) -> "SavedView":
    """Write the view to `out`, in place of any view that is there, and open it."""
    return SavedView(absolute(out), save_splits({"train": view}, out), view.base)


def save_splits(splits: Mapping[str, Storage], out: str) -> Manifest:
    """Write several splits as one view. One that is no view stands for all its documents."""
    out = absolute(out)
    views = {
        name: own if isinstance(own, ViewStorage) else sliced(own, None, None, None)
        for name, own in splits.items()
    }
    infos = {name: reference_to(view.base, out, view.choices) for name, view in views.items()}
    with lock_folder(out) as folder:
        refuse_dataset(folder)
        written = {n: write_split(folder, v.base, infos[n], _parts(v)) for n, v in views.items()}
        return commit_view(folder, views["train"], written)


def _parts(view: ViewStorage) -> Iterator[dict[str, Indices]]:
    arrays = view.selection.arrays
    for low in range(0, size := len(arrays["blocks"]), _WRITTEN_AT_ONCE):
        yield {role: arrays[role].read(low, min(low + _WRITTEN_AT_ONCE, size)) for role in ROLES}


def reference_to(base: Storage, out: str, choices: list[Choice], *, pin: bool = True) -> ViewInfo:
    """Say how a view at `out` finds this data. With `pin`, raise if it could not."""
    datasets = _datasets_in(base)
    if not (paths := [data.location for data in datasets] or base.paths()) and pin:
        raise UsageError(
            f"{base.location} is too long a list to save. Open it by a glob or folder."
        )
    if is_url(out) and not all(map(is_url, paths)) and pin:
        raise UsageError(f"A view in a bucket cannot reach {base.location}. Upload that first.")
    names = ["dtype", "eos_id", *([] if datasets else ["version"])]
    options = {name: base.opened_with[name] for name in names if name in base.opened_with}
    return ViewInfo(
        paths=[relative(path, out) or path for path in paths or [base.location]],
        options=options | {"split": (datasets[0] if datasets else base).split},
        pins=[Pin(str(data.version), data.fingerprint) for data in datasets],
        fingerprint=base.fingerprint,
        choices=choices,
        blocks=0,
        files={},
    )


def refuse_dataset(folder: Folder) -> None:
    if (there := parse_if_sound(folder.read(MANIFEST))) and not there.view:
        raise UsageError(
            f"{folder.location} holds a dataset and was left as it is. Choose another folder."
        )


def write_split(
    folder: Folder, base: Storage, info: ViewInfo, parts: Iterable[Mapping[str, Indices]]
) -> WrittenSplit:
    """Write a selection, which is not empty, from consecutive parts of its arrays."""
    writers, blocks = {role: HashedFile(folder, role) for role in ROLES}, 0
    for part in parts:
        for role, file in writers.items():
            file.write(part[role])
        blocks += len(part["blocks"])
        totals = TableInfo(base.shard_count, int(part["counts"][-1]), int(part["ends"][-1]))
    files = {r: name for file in writers.values() for r, name in finish(folder, file).items()}
    info = structs.replace(info, blocks=blocks, files=files)
    return WrittenSplit(base, info, Split(view_fingerprint(base, files), [], totals))


def finish(folder: Folder, file: HashedFile) -> dict[str, str]:
    """Publish a file of a view durably, and return its checksums by role."""
    files = file.finish_with_sums()
    for role, name in files.items():
        folder.flush(shard_file(name, role))
    return files


def commit_view(
    folder: Folder, like: Storage, splits: Mapping[str, WrittenSplit], **fields: Any
) -> Manifest:
    """Switch readers to these splits. The manifest is that of `like`, but for the `fields`."""
    others = {name: split.info for name, split in splits.items() if name != "train"}
    manifest = structs.replace(
        like.manifest,
        version=FORMAT_VERSION,
        requires=[VIEW, VIEW_SPLITS] if others else [VIEW],
        view=splits["train"].info,
        other_views=others or UNSET,
        splits={name: split.totals for name, split in splits.items()},
        files=FileLedger(),
        units=msgspec.Raw(b"[]"),
        **fields,
    )
    bases = (data for split in splits.values() for data in _datasets_in(split.base))
    for path, version in {(data.location, str(data.version)) for data in bases}:
        leave_note(path, version, folder.location)
    folder.commit(manifest, like.given_definition())
    return manifest


def _datasets_in(base: Storage) -> Sequence[Storage]:
    """Return the tokenloom datasets that `base` is made of, or none if it has anything else."""
    parts = base.parts if isinstance(base, JoinedStorage) else [base]
    return parts if all(isinstance(part, NativeStorage) and part.version for part in parts) else []


def open_view(folder: str, split: str, manifest: Manifest, open_base: OpenBase) -> "SavedView":
    """Open the very documents that the view was made of, or raise."""
    assert manifest.view is not UNSET
    location = absolute(folder)
    if split not in manifest.splits:
        raise NoSplit(
            f"{location} is a view of {resolved(manifest.view.paths[0], location)}, so it has no "
            f'"{split}" split. Open that of the data itself.'
        )
    base = open_reference(location, view_info(manifest, split), open_base)
    return SavedView(location, manifest, base, split, open_base)


def view_info(manifest: Manifest, split: str) -> ViewInfo:
    assert manifest.view is not UNSET
    return (manifest.other_views or {}).get(split, manifest.view)


def open_reference(location: str, info: ViewInfo, open_base: OpenBase) -> Storage:
    """Open the data that a view at `location` refers to, or raise if it is not the same."""
    paths = [resolved(path, location) for path in info.paths]
    where = f"{location} is a view of {paths[0]}"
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
    return base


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
    def __init__(
        self,
        location: str,
        manifest: Manifest,
        base: Storage,
        split: str = "train",
        open_base: OpenBase | None = None,
    ) -> None:
        """With `open_base` it can open the other data in which duplicates have their twins."""
        self._info = info = view_info(manifest, split)
        self.open_base = open_base
        self.files = StoredFiles.of(location, manifest)
        arrays = {r: self.files.as_items(info.files, r, info.blocks, _NUMBER) for r in ROLES}
        _, documents, tokens = manifest.splits[split].totals()
        super().__init__(Selection(base, arrays, info.files, (documents, tokens)), base, [])
        self.location, self.manifest, self.split = location, manifest, split
        manifest.attributes = base.manifest.attributes  # they differ if its version is gone
        self.version, self.choices, self.opened_with = manifest.data_version, info.choices, {}
        if manifest.tokenizer and not base.manifest.tokenizer:
            self._definition = self.files.read_whole(manifest.tokenizer.file).decode()
            base.adopt(manifest.tokenizer, self._definition)

    def checksums(self) -> Iterator[tuple[str, str]]:
        files = dict(self._info.files)
        if curation := self.manifest.curation:
            files |= curation.drops[self.split].files
            files |= {"items": curation.items} if curation.items else {}
        for role, name in files.items():
            yield self.files.folder.where(shard_file(name, role)), name
        yield from super().checksums()

    def version_with(self, fingerprint: str) -> str | None:
        return version_with(self.location, self.split, fingerprint)

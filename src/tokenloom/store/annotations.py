"""Carry what `annotate` stored over to the next build, for the shards that it keeps."""

from collections.abc import Iterator

from msgspec import UNSET, structs

from tokenloom.core.errors import quoted, warn
from tokenloom.core.wording import count
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import MANIFEST, Manifest, Shard
from tokenloom.store.native import NativeStorage
from tokenloom.store.versions import parse_if_sound


def carry_annotations(folder: Folder, manifest: Manifest) -> list[str]:
    """Add the folder's annotations to a manifest before its commit, and list their files."""
    before, attributes = parse_if_sound(folder.read(MANIFEST)), dict(manifest.attributes or {})
    infos = (before and before.attributes) or {}
    annotations = {n: info for n, info in infos.items() if info.function and n not in attributes}
    if not (before and annotations):
        return []
    known = {}
    if _decoding(before) == _decoding(manifest):
        known = {shard.content: shard for shard in _shards_of(folder, before)}
    shards = [shard for split in manifest.splits.values() for shard in split.shards]
    pairs, files = [(shard, known.get(shard.content)) for shard in shards], []
    for name, info in annotations.items():
        missing = sum(shard.documents for shard in shards)
        for shard, old in pairs:
            if old and info.role in old.files and folder.stamp(old.file(info.role)):
                shard.files = shard.files_with({info.role: old.files[info.role]})
                files.append(shard.file(info.role))
                missing -= shard.documents
        if any(info.role in shard.files for shard in shards):
            attributes[name] = structs.replace(info, missing=missing)
        if missing:
            warn(
                f"{folder.location}: the attribute {quoted([name])} is missing for "
                f"{count(missing, 'document')} in new shards. Annotate the dataset again."
            )
    manifest.attributes = attributes or UNSET
    return files


def _shards_of(folder: Folder, manifest: Manifest) -> Iterator[Shard]:
    for split in manifest.splits:
        yield from NativeStorage(folder.location, split, manifest).all_shards()


def _decoding(manifest: Manifest) -> object:
    """Return all that decides the texts, besides the tokens."""
    info = manifest.tokenizer
    return manifest.kind, info and (info.checksum, info.bos_id, info.eos_id)

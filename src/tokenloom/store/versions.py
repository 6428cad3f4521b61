"""Reading a dataset's manifest, or that of an earlier version, and verifying it."""

import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from tokenloom.core.errors import Error, UsageError, quoted, wrap_os_errors
from tokenloom.core.spelling import option
from tokenloom.io import remote
from tokenloom.io.files import MARKER
from tokenloom.io.inputs import list_files, stat_file
from tokenloom.io.local_file import REMEDY
from tokenloom.io.urls import is_url
from tokenloom.store.manifest import (
    COLUMNS,
    FORMAT_VERSION,
    MANIFEST,
    VIEW,
    VIEW_SPLITS,
    ColumnInfo,
    Manifest,
    Split,
    manifest_checksum,
    version_file,
)

_VERSION = re.compile("[0-9a-f]{12}")


class _Preamble(Struct):
    format: str
    version: int


def is_ours(data: bytes | None) -> bool:
    """Tell whether `data` is a tokenloom manifest of any format version."""
    try:
        return msgspec.json.decode(data or b"", type=_Preamble).format == "tokenloom"
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False


def read_manifest(folder: str, version: str | None = None) -> Manifest:
    """Return the verified manifest of a version, by default the latest."""
    if version is None:
        path = f"{folder}/{MANIFEST}"
        with suppress(remote.Missing):
            if is_url(path) or stat_file(path):
                return _read(path)
        raise Error(why_no_dataset(folder))
    if _VERSION.fullmatch(version) and stat_file(path := f"{folder}/{version_file(version)}"):
        if (manifest := _read(path)).data_version != version:
            raise Error(f"{path}: damaged: it holds version {manifest.data_version}. {REMEDY}")
        return manifest
    if (latest := read_manifest(folder)).data_version == version:  # format 1 kept no copy
        return latest
    known = quoted(dict.fromkeys([latest.data_version, *stored_versions(folder)]), limit=30)
    raise UsageError(
        f"{folder} has no version {quoted([version])} (it has {known}). A build with "
        f"{option('prune', True)} ends all earlier versions."
    )


def stored_versions(folder: str) -> list[str]:
    """List the versions that a folder keeps. On a disk the newest comes first."""
    files = sorted(list_files(f"{folder}/versions"), key=lambda file: file.path)
    if not is_url(folder):
        files.sort(key=lambda file: file.stamp[1], reverse=True)
    names = (file.name.removesuffix(".json") for file in files)
    return [name for name in names if _VERSION.fullmatch(name)]


def earlier_versions(folder: str, latest: str) -> dict[str, Manifest | None]:
    """Read the manifest of each version but `latest`. A damaged one is None."""
    found: dict[str, Manifest | None] = {}
    for version in stored_versions(folder):
        if version != latest:
            data = _read_bytes(f"{folder}/{version_file(version)}")
            found[version] = parse_if_sound(data)
    return found


def version_with(folder: str, split: str, fingerprint: str) -> str | None:
    """Find a version whose split has this fingerprint. The latest comes first."""
    latest = read_manifest(folder)
    others = earlier_versions(folder, latest.data_version)
    for version, manifest in {latest.data_version: latest, **others}.items():
        if manifest and (found := manifest.splits.get(split)) and found.fingerprint == fingerprint:
            return version
    return None


def parse_if_sound(data: bytes | None) -> Manifest | None:
    try:
        return _parse(data or b"", MANIFEST)
    except Error:
        return None


def _read(path: str) -> Manifest:
    return _parse(_read_bytes(path), path)


def _read_bytes(path: str) -> bytes:
    with wrap_os_errors(path, "read"):
        return remote.confirmed(remote.read, path) if is_url(path) else Path(path).read_bytes()


def _parse(data: bytes, path: str) -> Manifest:
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        if (found := msgspec.json.decode(data, type=_Preamble).version) > FORMAT_VERSION:
            raise Error(
                f"{path}: format version {found}, but this tokenloom reads up to {FORMAT_VERSION}. "
                "Upgrade tokenloom."
            )
        manifest = msgspec.json.decode(data, type=Manifest)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        problem = f"damaged, or not a tokenloom manifest ({error})"
        raise Error(f"{path}: {problem}. {REMEDY}") from None
    actual = manifest_checksum(data, manifest.checksum)
    if manifest.version == 1 and not manifest.checksum:
        manifest.checksum, fault = actual, _format_1_fault(manifest)
    else:
        wrong = f"its checksum is {actual}, but should be {quoted([manifest.checksum])}"
        fault = None if actual == manifest.checksum else wrong
    if fault:
        raise Error(f"{path}: damaged or edited: {fault}. {REMEDY}")
    _refuse_unknown(path, manifest)
    return manifest


def _format_1_fault(manifest: Manifest) -> str | None:
    """Recompute what can be, since a manifest of format 1 has no checksum of its own."""
    ledger, documents = manifest.ledger, 0
    for name, split in manifest.splits.items():
        if Split.of(split.shards).fingerprint != split.fingerprint:
            return f"the shards of {quoted([name])} do not have its fingerprint"
        units = [shard.unit for shard in split.shards]
        if units != sorted(units):
            return f"the units of {quoted([name])} are out of order"
        documents += split.totals()[1]
    if documents != ledger.kept or ledger.read != ledger.kept + sum(ledger.dropped.values()):
        return (
            f"its shards hold {documents:,} documents, but its ledger read {ledger.read:,}, kept "
            f"{ledger.kept:,} and dropped {sum(ledger.dropped.values()):,}"
        )
    return None


def _refuse_unknown(path: str, manifest: Manifest) -> None:
    """Refuse what a later release requires, and forget the columns that it does not."""

    def is_known(name: str, column: ColumnInfo) -> bool:
        ours = COLUMNS.get(name)
        return ours is not None and (ours.dtype, ours.per) == (column.dtype, column.per)

    met = {VIEW: manifest.view, VIEW_SPLITS: manifest.other_views}
    if needs := [name for name in manifest.requires if not met.get(name)]:
        raise Error(f"{path}: needs support for {quoted(needs)}. Upgrade tokenloom.")
    unknown = {name: c for name, c in manifest.columns.items() if not is_known(name, c)}
    if required := [name for name, column in unknown.items() if column.required]:
        raise Error(f"{path}: needs the unknown column {quoted(required)}. Upgrade tokenloom.")
    manifest.columns = {name: c for name, c in manifest.columns.items() if name not in unknown}
    needed = {"tokens", "ends", "origins", *manifest.columns}
    for split in manifest.splits.values():
        for shard in split.shards:
            if missing := sorted(needed - shard.files.keys()):
                raise Error(f"{path}: damaged: a shard lacks {quoted(missing)}. Rerun its build.")


def why_no_dataset(folder: str) -> str:
    if not is_url(folder) and not Path(folder).exists():
        return f"{folder}: no such dataset. Check the path, or make one with `tokenloom build`."
    if stat_file(f"{folder}/{MARKER}"):
        return (
            f"{folder}: its build has not finished (there is no {MANIFEST}). "
            "Wait for it, or run it again: finished work is kept."
        )
    if is_url(folder) and not list_files(folder):
        return f"{folder}: no such dataset or object. Check the URL."
    return (
        f"{folder}: not a dataset: it has no {MANIFEST}, and no tokens in a known format. "
        "To tokenize text, use `tokenloom build`."
    )

"""Named corpora: a registry maps a name to a URL or a Google Drive id, and a checksum."""

import hashlib
import json
import os
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tokenloom.core.errors import Error, quoted, wrap_os_errors
from tokenloom.io.inputs import is_glob
from tokenloom.io.urls import is_url

USUAL_NAME = "corpus_registry.json"
DRIVE = "https://drive.usercontent.google.com/download?export=download&confirm=t&id="
_BY_LENGTH = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
_CHECKSUMS = ("sha512", "sha256", "sha1", "md5", "checksum", "hash")


class Entry(NamedTuple):
    name: str
    url: str
    checksum: str | None


def look_up(source: str, registry: str | None) -> Entry | None:
    """Find a source that is no file in `registry`, or in the default one in the source's folder."""
    if is_url(source) or os.path.lexists(source):
        return None
    path = registry or os.path.join(os.path.dirname(source), USUAL_NAME)
    if registry is None and not os.path.isfile(path):
        return None
    try:
        with wrap_os_errors(path, "read"):
            entries = json.loads(Path(path).read_bytes())
        name = source if source in entries else os.path.basename(source)
        if (entry := entries.get(name)) is None:
            if registry and not is_glob(source):
                raise Error(f"{source}: no such file, and {path} has only {quoted(entries)}.")
            return None
        entry = {"url": entry} if isinstance(entry, str) else entry
        url = entry["url"].strip()
        checksum = next(filter(None, map(entry.get, _CHECKSUMS)), None)
        checksum = checksum and checksum.rpartition(":")[2].strip().lower()
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError) as error:
        raise Error(
            f'{path}: not a registry ({error!r}). Write {{"NAME": {{"url": ..., "sha256": ...}}}}.'
        ) from None
    if not (is_url(url) or re.fullmatch(r"[\w-]{10,}", url)):
        raise Error(f'{path}: the url of "{name}" is neither a URL nor a Google Drive id.')
    if checksum and not (len(checksum) in _BY_LENGTH and re.fullmatch("[0-9a-f]+", checksum)):
        raise Error(f'{path}: the checksum of "{name}" is no MD5, SHA-1, SHA-256 or SHA-512.')
    return Entry(os.path.basename(name), url if is_url(url) else DRIVE + url, checksum)


def mismatch(path: Path, checksum: str) -> str | None:
    """Return the file's checksum if it is not the expected one."""
    with wrap_os_errors(path, "read"), open(path, "rb") as file:
        found = hashlib.file_digest(file, _BY_LENGTH[len(checksum)]).hexdigest()
    with suppress(tarfile.TarError, zipfile.BadZipFile, EOFError, OSError):
        if len(checksum) == 40 and found != checksum == _folder_checksum(path):
            return None
    return None if found == checksum else found


def _folder_checksum(path: Path) -> str:
    """Hash an archive as BenchPress hashes its folder: the SHA-1 of the files' sorted SHA-1s."""
    sums = sorted(hashlib.file_digest(member, "sha1").hexdigest() for member in _members(path))
    return hashlib.sha1("".join(sums).encode()).hexdigest()


def _members(path: Path) -> Iterator[Any]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield from (archive.open(entry) for entry in archive.infolist() if not entry.is_dir())
        return
    with tarfile.open(path, "r|*") as tar:
        yield from (tar.extractfile(member) for member in tar if member.isfile())

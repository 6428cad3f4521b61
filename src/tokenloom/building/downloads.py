"""Downloading a named corpus into the cache, once for all processes."""

import warnings
from contextlib import suppress
from functools import partial

from tokenloom.core.errors import Error, wrap_os_errors
from tokenloom.core.hashing import digest, file_checksum
from tokenloom.core.progress import Progress
from tokenloom.io import inputs, remote
from tokenloom.io.urls import is_web, strip_credentials
from tokenloom.sources import registry
from tokenloom.store.derived import Derived, derive
from tokenloom.store.folder import Folder


def fetched(source: str, registry_file: str | None, *, quiet: bool) -> str:
    """The source as it is, or the path of the download that it names."""
    if (entry := registry.look_up(source, registry_file)) is None:
        return source
    key = digest(entry.name, entry.checksum or entry.url)
    folder, _ = derive("corpora", key, Derived, partial(_download, entry, quiet))
    return str(folder / "download" / entry.name)


def _download(entry: registry.Entry, quiet: bool, folder: Folder) -> Derived:
    url, temporary, name = (
        strip_credentials(entry.url),
        folder.temporary(),
        f"download/{entry.name}",
    )
    size = 0
    if not is_web(url) or not quiet:
        with suppress(Error):  # the download itself will tell
            size = inputs.require_file(url).size
    if is_web(url):
        chunks = remote.chunks(url, 0, None)
    else:
        chunks = inputs.require_file(url).chunks(0, size, 1 << 20)
    bar = Progress([size], quiet=quiet or not size)
    with wrap_os_errors(temporary, "write"), open(temporary, "wb") as file, bar:
        for data in chunks:
            bar.advance(0, file.write(data), 0)
    with open(temporary, "rb") as written:
        if written.read(15).lower() == b"<!doctype html>" and not entry.name.endswith("html"):
            raise Error(
                f"{entry.name}: {url} gave a web page. Is the file shared, and within quota?"
            )
    if not entry.checksum:
        warnings.warn(f"{entry.name} has no checksum, so it is not verified.", stacklevel=2)
    elif found := registry.mismatch(temporary, entry.checksum):
        raise Error(
            f"{entry.name}: the download from {url} has the checksum {found}, but the registry "
            f"says {entry.checksum}. It was not kept. Try again, or correct the registry."
        )
    folder.publish(temporary, name)
    return Derived({name: file_checksum(folder.path / name)})

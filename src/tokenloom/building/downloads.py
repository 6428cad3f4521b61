"""Downloading a named corpus into the cache, once for all processes."""

from contextlib import suppress
from functools import partial

from tokenloom.core.errors import Error, warn, wrap_os_errors
from tokenloom.core.hashing import digest, file_checksum
from tokenloom.core.progress import Progress
from tokenloom.io import inputs, remote, web
from tokenloom.io.urls import is_web, strip_credentials
from tokenloom.sources import registry
from tokenloom.store.derived import Derived, derive
from tokenloom.store.folder import Folder


def resolve_source(source: str, registry_file: str | None, *, quiet: bool) -> str:
    """Return the path of the download that `source` names in a registry, or else `source`."""
    if (entry := registry.look_up(source, registry_file)) is None:
        return source
    key = digest(entry.name, entry.checksum or entry.url)
    what = None if quiet else f"a copy of {entry.name}"
    folder, _ = derive("corpora", key, Derived, partial(_download, entry, quiet), what)
    return str(folder / "download" / entry.name)


def _download(entry: registry.Entry, quiet: bool, folder: Folder) -> Derived:
    url, temporary, size = strip_credentials(entry.url), folder.temporary(), 0
    if is_web(url):
        with suppress(Error):  # only the progress bar needs the size; the download reports faults
            size = 0 if quiet else inputs.require_file(url).size
        chunks = remote.stream(url, name=entry.name)
    else:
        source = inputs.require_file(url)
        web.refuse_page(url, entry.name, source.read(0, len(web.DOCTYPE)))
        size, chunks = source.size, source.chunks(0, source.size, 1 << 20)
    bar = Progress([size], quiet=quiet or not size)
    with wrap_os_errors(temporary, "write"), open(temporary, "wb") as file, bar:
        for data in chunks:
            bar.advance(0, file.write(data), 0)
    if not entry.checksum:
        warn(f"{entry.name} has no checksum, so it is not verified.")
    elif found := registry.mismatch(temporary, entry.checksum):
        raise Error(
            f"{entry.name}: the download from {url} has the checksum {found}, but the registry "
            f"says {entry.checksum}. It was not kept. Try again, or correct the registry."
        )
    folder.publish(temporary, name := f"download/{entry.name}")
    return Derived({name: file_checksum(folder.path / name)})

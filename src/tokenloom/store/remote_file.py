"""Files in remote storage, read in pages: many requests at once, checked, and cached."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokenloom.core import inputs, remote
from tokenloom.core.arrays import Indices, unroll
from tokenloom.core.errors import Error
from tokenloom.core.hashing import checksum, key_of
from tokenloom.core.inputs import Input
from tokenloom.store.manifest import PAGE
from tokenloom.store.page_cache import page_cache

_REQUEST = 64
"""The most pages in one."""
_AT_ONCE = 1024
"""Pages that a read holds in memory, unless one run is longer."""
_LOOK_EVERY = 30.0


class RemoteFile:
    """One of ours, whose pages have checksums."""

    def __init__(self, path: str, size: int, identity: str, sums: tuple[str, str] | None) -> None:
        """`identity` is its checksum. `sums` is the URL and checksum of those of its pages."""
        self.path, self.size, self._identity, self._sums = path, size, identity, sums
        self._key = key_of(identity, size)
        self._expected: bytes | None = None

    def verify(self) -> None:
        """Each page is checked when it comes."""

    def page_key(self, page: int) -> int:
        return xxhash.xxh3_64_intdigest(page.to_bytes(8, "little"), self._key)

    def download(self, start: int, stop: int) -> bytes:
        if self._sums is None:
            whole = stop - start == self.size
            return remote.read(
                self.path, start, stop, lambda data: not whole or checksum(data) == self._identity
            )
        if self._expected is None:
            url, own = self._sums
            self._expected = remote.read(url, check=lambda data: checksum(data) == own)
        expected = self._expected[start // PAGE * 8 : -(-stop // PAGE) * 8]
        return remote.read(self.path, start, stop, lambda data: page_sums(data) == expected)


class ForeignObject(RemoteFile):
    """It has no checksums. TLS vouches for its bytes; without TLS they are fetched twice."""

    def __init__(self, file: Input) -> None:
        version = file.stamp[1] or time.time_ns()
        super().__init__(file.path, file.size, f"{file.path} {version}", None)
        self._input, self._looked = file, time.time()

    def download(self, start: int, stop: int) -> bytes:
        def confirmed(data: bytes) -> bool:
            return not remote.is_plain(self.path) or data == remote.read(self.path, start, stop)

        data = remote.read(self.path, start, stop, confirmed)
        if time.time() - self._looked > _LOOK_EVERY:
            if inputs.look_up(self.path) != self._input:
                raise Error(f"{self.path}: changed while in use. Open it again.")
            self._looked = time.time()
        return data


def page_sums(data: bytes | memoryview) -> bytes:
    view = memoryview(data)
    return b"".join(xxhash.xxh3_64_digest(view[at : at + PAGE]) for at in range(0, len(view), PAGE))


def read_runs(
    files: Sequence[Any],
    numbers: Indices,
    offsets: Indices,
    sizes: Indices,
    out: NDArray[np.uint8],
    places: Indices,
) -> None:
    """Copy each `size` bytes at `offset` of the numbered file to `out[place:]`."""
    order, target = np.lexsort((offsets, numbers)), out.data
    numbers, offsets, sizes, places = (a[order] for a in (numbers, offsets, sizes, places))
    pages = _pages(numbers, offsets, sizes)
    slots = np.searchsorted(pages, numbers << 32 | offsets // PAGE)
    cuts = np.flatnonzero(np.diff(slots // _AT_ONCE)) + 1
    for part in np.split(np.arange(len(slots)), cuts):
        starts = (slots[part] - slots[part[0]]) * PAGE + offsets[part] % PAGE
        count = -(-int((starts + sizes[part]).max()) // PAGE)
        source = _assembled(files, pages[slots[part[0]] :][:count])
        runs = zip(starts.tolist(), sizes[part].tolist(), places[part].tolist(), strict=True)
        for start, size, place in runs:
            target[place : place + size] = source[start : start + size]


def read_ahead(files: Sequence[Any], numbers: Indices, offsets: Indices, sizes: Indices) -> None:
    """Begin to fetch these runs into the cache. A fault is left for the read itself to meet."""
    cache, pages = page_cache(), _pages(numbers, offsets, sizes)
    there = [
        cache.get(files[page >> 32].page_key(page & 0xFFFFFFFF), None) for page in pages.tolist()
    ]
    for number, run in _requests(pages[~np.array(there, bool)]):
        remote.threads().submit(_fetch, files[number], run, None)


def _pages(numbers: Indices, offsets: Indices, sizes: Indices) -> Indices:
    """Sorted, each as its file's number in the high half and its own in the low."""
    runs, further = unroll((offsets + sizes - 1) // PAGE - offsets // PAGE + 1)
    return np.unique((numbers << 32 | offsets // PAGE)[runs] + further)


def _requests(pages: Indices) -> Iterator[tuple[int, range]]:
    for run in np.split(pages, np.flatnonzero(np.diff(pages) != 1) + 1) if len(pages) else ():
        number, first = divmod(int(run[0]), 1 << 32)
        for low in range(first, first + len(run), _REQUEST):
            yield number, range(low, min(low + _REQUEST, first + len(run)))


def _assembled(files: Sequence[Any], pages: Indices) -> memoryview:
    """The pages, one after another."""
    cache, buffer = page_cache(), np.empty(len(pages) * PAGE, np.uint8).data
    missing = []
    for slot, both in enumerate(pages.tolist()):
        file, page = files[both >> 32], both & 0xFFFFFFFF
        if not cache.get(file.page_key(page), _part(buffer, slot, file, page)):
            missing.append(both)
    waiting: list[Future[None]] = []
    try:
        for number, run in _requests(np.array(missing, np.int64)):
            into = buffer[int(np.searchsorted(pages, number << 32 | run.start)) * PAGE :]
            waiting.append(remote.threads().submit(_fetch, files[number], run, into))
        for future in waiting:
            future.result()
    finally:
        for future in waiting:
            future.cancel()
    return buffer


def _part(buffer: memoryview, slot: int, file: RemoteFile, page: int) -> memoryview:
    return buffer[slot * PAGE : slot * PAGE + min(PAGE, file.size - page * PAGE)]


def _fetch(file: RemoteFile, run: range, into: memoryview | None) -> None:
    """Those pages that nobody else has fetched in the meantime."""
    cache = page_cache()

    def place(page: int) -> memoryview | None:
        return into and _part(into, page - run.start, file, page)

    with cache.fetching(file.page_key(page // 16) for page in (*run[::16], run[-1])):
        missing = [page for page in run if not cache.get(file.page_key(page), place(page))]
        for _, part in _requests(np.array(missing, np.int64)):
            data = memoryview(file.download(part.start * PAGE, min(part.stop * PAGE, file.size)))
            for slot, page in enumerate(part):
                cache.put(file.page_key(page), _part(data, slot, file, page))
            if into:
                into[(part.start - run.start) * PAGE :][: len(data)] = data

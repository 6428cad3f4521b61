"""Runs of bytes from remote files, by way of pages: many requests at once, and the cache.

A page is named by one number, with its file's in the high half and its own in the low.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, expand_runs
from tokenloom.io import remote
from tokenloom.io.page_cache import PAGE, page_cache
from tokenloom.io.remote_file import RemoteFile

_REQUEST = 64
"""The most pages in one."""
_AT_ONCE = 1024
"""Pages that a read holds in memory, unless one run is longer."""
_FROM_CACHE = 64
"""Pages at a time if none has to be waited for. They then stay in the processor's cache."""

_coming: dict[int, Future[None]] = {}
"""By key, the pages that this process is reading ahead."""
_lock = threading.Lock()


def _after_fork() -> None:
    global _coming, _lock
    _coming, _lock = {}, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)


class _Pages:
    """Those that some runs lie in, sorted."""

    def __init__(
        self, files: Sequence[RemoteFile], numbers: Indices, offsets: Indices, sizes: Indices
    ) -> None:
        runs, further = expand_runs((offsets + sizes - 1) // PAGE - offsets // PAGE + 1)
        self.names = np.unique((numbers << 32 | offsets // PAGE)[runs] + further)
        used, which = np.unique(self.names >> 32, return_inverse=True)
        own, self._files = self.names & 0xFFFFFFFF, files
        self.keys = np.array([files[n].key for n in used.tolist()])[which] + own
        ends = np.array([files[n].size for n in used.tolist()])[which]
        self.sizes = np.minimum(ends - own * PAGE, PAGE)

    def requests(self, wanted: Indices) -> Iterator[tuple[RemoteFile, int, slice]]:
        """For these of the pages: a file, its first page, and which of the pages follow."""
        for low, high in _stretches(self.names[wanted], _REQUEST):
            first = int(wanted[low])
            number, page = divmod(int(self.names[first]), 1 << 32)
            yield self._files[number], page, slice(first, first + high - low)


def read_runs(
    files: Sequence[RemoteFile],
    numbers: Indices,
    offsets: Indices,
    sizes: Indices,
    out: NDArray[np.uint8],
    places: Indices,
) -> None:
    """Copy each `size` bytes at `offset` of the numbered file to `out[place:]`."""
    order, target, cache = np.lexsort((offsets, numbers)), out.data, page_cache()
    numbers, offsets, sizes, places = (a[order] for a in (numbers, offsets, sizes, places))
    pages = _Pages(files, numbers, offsets, sizes)
    for future in set(map(_coming.get, pages.keys.tolist())):
        with suppress(Exception):  # its pages are then asked for again
            future and future.result()
    found = cache.find(pages.keys)
    slots = np.searchsorted(pages.names, numbers << 32 | offsets // PAGE)
    at_once = _FROM_CACHE if found.slots.min() >= 0 else _AT_ONCE
    buffer = np.empty(0, np.uint8)
    for low, high in _stretches(slots // at_once, len(slots), step=0):
        part, first = slice(low, high), int(slots[low])
        starts = (slots[part] - first) * PAGE + offsets[part] % PAGE
        count = -(-int((starts + sizes[part]).max()) // PAGE)
        if len(buffer) < count * PAGE:
            buffer = np.empty((count + 1) * PAGE, np.uint8)
        own = found.part(first, first + count)
        if not (right := cache.read(own, pages.sizes[first : first + count], buffer)).all():
            _complete(pages, first, np.flatnonzero(~right), buffer)
        source = buffer.data
        runs = zip(starts.tolist(), sizes[part].tolist(), places[part].tolist(), strict=True)
        for start, size, place in runs:
            target[place : place + size] = source[start : start + size]


def read_ahead(
    files: Sequence[RemoteFile], numbers: Indices, offsets: Indices, sizes: Indices
) -> None:
    """Begin to fetch these runs into the cache. A fault is left for the read itself to meet."""
    cache, pages = page_cache(), _Pages(files, numbers, offsets, sizes)
    if len(pages.keys) > cache.pages:  # they would push each other out
        return
    coming = np.array([key in _coming for key in pages.keys.tolist()])
    wanted = np.flatnonzero(~coming & (cache.find(pages.keys).slots < 0))
    for file, page, part in pages.requests(wanted):
        with _lock:
            future = remote.threads().submit(_fetch_ahead, file, page, pages.keys[part])
            _coming.update(dict.fromkeys(pages.keys[part].tolist(), future))


def _stretches(values: Indices, longest: int, step: int = 1) -> Iterator[tuple[int, int]]:
    """Starts and stops of the stretches in which each value is `step` above the last."""
    cuts = (np.flatnonzero(np.diff(values) != step) + 1).tolist()
    for start, stop in zip([0, *cuts], [*cuts, len(values)], strict=True):
        for low in range(start, stop, longest):
            yield low, min(low + longest, stop)


def _complete(pages: _Pages, first: int, missing: Indices, buffer: NDArray[np.uint8]) -> None:
    """Fill the gaps in a buffer that begins with the `first` of the pages."""
    waiting: list[Future[None]] = []
    try:
        for file, page, part in pages.requests(missing + first):
            into = buffer[(part.start - first) * PAGE :]
            waiting.append(remote.threads().submit(_fetch, file, page, pages.keys[part], into))
        for future in waiting:
            future.result()
    finally:
        for future in waiting:
            future.cancel()


def _fetch_ahead(file: RemoteFile, first: int, keys: Indices) -> None:
    try:
        _fetch(file, first, keys, None)
    finally:
        with _lock:
            for key in keys.tolist():
                _coming.pop(key, None)


def _fetch(file: RemoteFile, first: int, keys: Indices, into: NDArray[np.uint8] | None) -> None:
    """Those pages from `first` on that nobody else has fetched in the meantime."""
    cache = page_cache()
    with cache.fetching(keys):
        found = cache.find(keys)
        there = found.slots >= 0
        if into is not None:
            sizes = np.minimum(file.size - (first + np.arange(len(keys))) * PAGE, PAGE)
            there = cache.read(found, sizes, into)
        missing = np.flatnonzero(~there)
        for low, high in _stretches(missing, _REQUEST):
            low, high = int(missing[low]), int(missing[high - 1]) + 1
            data = file.download((first + low) * PAGE, min((first + high) * PAGE, file.size))
            cache.put(keys[low:high], data)
            if into is not None:
                into.data[low * PAGE : low * PAGE + len(data)] = data

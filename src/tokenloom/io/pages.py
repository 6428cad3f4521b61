"""Reading runs of bytes from remote files, as cached pages and with many requests at once.

No page is fetched twice at once. Within a process, `_in_flight` gives each page to one request;
only callers wait for a request, never the pool's threads. Between processes, the cache has locks.
"""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, expand_runs
from tokenloom.io import remote
from tokenloom.io.page_cache import PAGE, page_cache
from tokenloom.io.remote_file import RemoteFile

_REQUEST_PAGES = 64
_SMALL_BLOCK = range(4 * PAGE, 32 * PAGE)  # the bytes of a small source's blocks; rows are shorter
_BUFFER_PAGES = 1024  # a read holds no more in memory, unless one run is longer
_CACHED_BUFFER_PAGES = 64  # when nothing has to be fetched, so that the buffer fits the CPU cache


class _PageRequest(NamedTuple):
    future: Future[None]
    is_read_ahead: bool


_in_flight: dict[int, _PageRequest] = {}
"""This process's queued and running requests, by the cache key of each of their pages."""
_lock = threading.Lock()


def _after_fork() -> None:
    global _in_flight, _lock
    _in_flight, _lock = {}, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)


class _PageList:
    """The sorted pages that some runs touch. A page's id is `file number << 32 | page number`."""

    def __init__(
        self, files: Mapping[int, RemoteFile], numbers: Indices, offsets: Indices, sizes: Indices
    ) -> None:
        runs, further = expand_runs((offsets + sizes - 1) // PAGE - offsets // PAGE + 1)
        self.ids = np.unique((numbers << 32 | offsets // PAGE)[runs] + further)
        used, which = np.unique(self.ids >> 32, return_inverse=True)
        in_file, self._files = self.ids & 0xFFFFFFFF, files
        self.keys = np.array([files[n].key for n in used.tolist()])[which] + in_file
        ends = np.array([files[n].size for n in used.tolist()])[which]
        self.sizes = np.minimum(ends - in_file * PAGE, PAGE)

    def requests(self, wanted: Indices) -> Iterator[tuple[RemoteFile, int, slice]]:
        """Group pages into requests: a file, the first page in it, and a slice of this list."""
        for low, high in _stretches(self.ids[wanted], _REQUEST_PAGES):
            first = int(wanted[low])
            number, page = divmod(int(self.ids[first]), 1 << 32)
            yield self._files[number], page, slice(first, first + high - low)


def read_runs(
    files: Mapping[int, RemoteFile],
    numbers: Indices,
    offsets: Indices,
    sizes: Indices,
    out: NDArray[np.uint8],
    places: Indices,
) -> None:
    """Copy `sizes[i]` bytes at `offsets[i]` of `files[numbers[i]]` to `out[places[i]:]`."""
    order, target, cache = np.lexsort((offsets, numbers)), out.data, page_cache()
    numbers, offsets, sizes, places = (a[order] for a in (numbers, offsets, sizes, places))
    pages = _PageList(files, numbers, offsets, sizes)
    _wait(request for request in _pending(pages.keys) if request.is_read_ahead)
    found = cache.find(pages.keys)
    slots = np.searchsorted(pages.ids, numbers << 32 | offsets // PAGE)
    at_once = _CACHED_BUFFER_PAGES if found.slots.min() >= 0 else _BUFFER_PAGES
    buffer = np.empty(0, np.uint8)
    for low, high in _stretches(slots // at_once, len(slots), step=0):
        part, first = slice(low, high), int(slots[low])
        starts = (slots[part] - first) * PAGE + offsets[part] % PAGE
        count = -(-int((starts + sizes[part]).max()) // PAGE)
        if len(buffer) < count * PAGE:
            buffer = np.empty((count + 1) * PAGE, np.uint8)
        cached = found.part(first, first + count)
        if not (filled := cache.read(cached, pages.sizes[first : first + count], buffer)).all():
            _fill_gaps(pages, first, ~filled, buffer)
        source = buffer.data
        runs = zip(starts.tolist(), sizes[part].tolist(), places[part].tolist(), strict=True)
        for start, size, place in runs:
            target[place : place + size] = source[start : start + size]


def read_ahead(
    files: Mapping[int, RemoteFile], numbers: Indices, offsets: Indices, sizes: Indices
) -> None:
    """Start fetching these runs into the cache. Only the later read reports a failure."""
    cache, pages = page_cache(), _PageList(files, numbers, offsets, sizes)
    if len(pages.keys) > cache.pages:  # they would evict each other
        return
    wanted = _absent(pages)
    if len(wanted) and cache.spare_bytes and int(sizes.mean()) in _SMALL_BLOCK:
        wide = _PageList(files, numbers, *_widened(files, numbers, offsets, sizes))
        more = _absent(wide)
        cache.spare_bytes = max(cache.spare_bytes - (len(more) - len(wanted)) * PAGE, 0)
        if cache.spare_bytes:
            pages, wanted = wide, more
    for file, page, part in pages.requests(wanted):
        _submit(file, page, pages.keys[part], None)


def _absent(pages: _PageList) -> Indices:
    """Return the indices of the pages that are neither cached nor on their way."""
    coming = np.array([key in _in_flight for key in pages.keys.tolist()])
    return np.flatnonzero(~coming & (page_cache().find(pages.keys).slots < 0))


def _widened(
    files: Mapping[int, RemoteFile], numbers: Indices, offsets: Indices, sizes: Indices
) -> tuple[Indices, Indices]:
    """Round runs outwards to whole requests, and return their offsets and sizes.

    A request costs about as much CPU time as a megabyte of its answer. The surplus is wanted later
    in the epoch, and if the cache cannot keep it that long, `spare_bytes` bounds the waste.
    """
    step = _REQUEST_PAGES * PAGE
    ends = np.array([files[number].size for number in numbers.tolist()])
    starts = offsets // step * step
    return starts, np.minimum(-(-(offsets + sizes) // step) * step, ends) - starts


def _stretches(values: Indices, longest: int, step: int = 1) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of each stretch in which every value is `step` above the last."""
    cuts = (np.flatnonzero(np.diff(values) != step) + 1).tolist()
    for start, stop in zip([0, *cuts], [*cuts, len(values)], strict=True):
        for low in range(start, stop, longest):
            yield low, min(low + longest, stop)


def _fill_gaps(
    pages: _PageList, first: int, missing: NDArray[np.bool_], buffer: NDArray[np.uint8]
) -> None:
    """Fetch the `missing` pages of a buffer that starts at `pages[first]`."""
    keys, sizes = (a[first : first + len(missing)] for a in (pages.keys, pages.sizes))
    while missing.any():
        wanted = np.flatnonzero(missing)
        wanted = wanted[[not _is_pending(key) for key in keys[wanted].tolist()]]
        futures = []
        try:
            for file, page, part in pages.requests(wanted + first):
                low, high = part.start - first, part.stop - first
                if future := _submit(file, page, keys[low:high], buffer[low * PAGE :]):
                    futures.append(future)
                    missing[low:high] = False
            for future in futures:
                future.result()
        finally:
            for future in futures:
                future.cancel()
        if missing.any():  # other requests have the rest, and leave it in the cache if they can
            _wait(_pending(keys[missing]))
            found = page_cache().find(keys)
            found.slots[~missing] = -1
            missing &= ~page_cache().read(found, sizes, buffer)


def _is_pending(key: int) -> bool:
    return (request := _in_flight.get(key)) is not None and not request.future.done()


def _pending(keys: Indices) -> set[_PageRequest]:
    return set(filter(None, map(_in_flight.get, keys.tolist())))


def _wait(requests: Iterable[_PageRequest]) -> None:
    for request in requests:
        with suppress(Exception):  # the caller then requests those pages itself
            request.future.result()


def _submit(
    file: RemoteFile, first: int, keys: Indices, into: NDArray[np.uint8] | None
) -> Future[None] | None:
    """Queue a request for consecutive pages, or return None if any of them is in flight."""
    claimed = keys.tolist()

    def release(_: object) -> None:
        with _lock:
            for key in claimed:
                if not _is_pending(key):  # a new request may have claimed it already
                    _in_flight.pop(key, None)

    with _lock:
        if any(map(_is_pending, claimed)):
            return None
        pool = remote.threads("ahead" if into is None else "request")
        future = pool.submit(_fetch, file, first, keys, into)
        _in_flight.update(dict.fromkeys(claimed, _PageRequest(future, into is None)))
    future.add_done_callback(release)
    return future


def _fetch(file: RemoteFile, first: int, keys: Indices, into: NDArray[np.uint8] | None) -> None:
    """Download pages from `first` on, except those that have reached the cache meanwhile."""
    cache = page_cache()
    with cache.locked(int(keys[0]), len(keys)):
        found = cache.find(keys)
        cached = found.slots >= 0
        if into is not None:
            sizes = np.minimum(file.size - (first + np.arange(len(keys))) * PAGE, PAGE)
            cached = cache.read(found, sizes, into)
        missing = np.flatnonzero(~cached)
        for low, high in _stretches(missing, _REQUEST_PAGES):
            low, high = int(missing[low]), int(missing[high - 1]) + 1
            data = file.download((first + low) * PAGE, min((first + high) * PAGE, file.size))
            cache.put(keys[low:high], data)
            if into is not None:
                into.data[low * PAGE : low * PAGE + len(data)] = data

"""Many small reads at once.

On Linux, hundreds of reads go to the kernel in one `io_submit`, without the GIL. That is two to
three times as fast as the `preadv` loop that runs elsewhere, or where the call is forbidden.
These reads only succeed for data in the kernel's page cache. The other ranges are announced
together, so that the disk works on many at once, and are then read by the loop.
"""

import ctypes
import errno
import os
import sys
import threading
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices

_DEPTH = 512
_NO_WAIT = 8  # RWF_NOWAIT
_SYSTEM_CALLS = {"x86_64": (206, 209, 208), "aarch64": (0, 2, 4)}  # setup, submit, getevents

# struct iocb and struct io_event of <linux/aio_abi.h>. Operation 0 is a plain read.
_REQUEST = np.dtype(
    {
        "names": ["tag", "flags", "descriptor", "address", "size", "offset"],
        "formats": ["<u8", "<u4", "<u4", "<u8", "<u8", "<i8"],
        "offsets": [0, 12, 20, 24, 32, 40],
        "itemsize": 64,
    }
)
_EVENT = np.dtype([("tag", "<u8"), ("request", "<u8"), ("result", "<i8"), ("spare", "<i8")])


class _AioQueue:
    """This process's queue of asynchronous reads. One thread uses it at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._context: int | None = None  # 0 once it is known to be unavailable

    def _call(self, number: int, *arguments: int) -> int:
        return int(self._syscall(ctypes.c_long(number), *map(ctypes.c_ulong, arguments)))

    def _set_up(self) -> int:
        calls = _SYSTEM_CALLS.get(os.uname().machine)
        if sys.maxsize < 1 << 32 or calls is None:
            return 0
        setup, self._submit, self._collect = calls
        self._syscall = ctypes.CDLL(None, use_errno=True).syscall
        context = ctypes.c_ulong(0)
        return context.value if self._call(setup, _DEPTH, ctypes.addressof(context)) == 0 else 0

    def read(self, requests: NDArray[np.void], counts: Indices) -> None:
        """Run as many requests as the kernel accepts, and put each one's result in `counts`."""
        pointers = requests.ctypes.data + _REQUEST.itemsize * np.arange(len(requests))
        events = np.empty(_DEPTH, _EVENT)
        with self._lock:
            if self._context is None:
                self._context = self._set_up()
            # Ctrl-C between the two calls would leave events in the queue, which the next
            # caller would take for its own. So the queue counts as lost until it is empty.
            context, self._context = self._context, None
            done = 0
            while context and done < len(requests):
                size = min(_DEPTH, len(requests) - done)
                waiting = self._call(self._submit, context, size, pointers[done:].ctypes.data)
                if waiting <= 0:
                    break
                done += waiting
                while waiting:
                    got = self._call(self._collect, context, 1, waiting, events.ctypes.data, 0)
                    if got < 0 and ctypes.get_errno() != errno.EINTR:
                        self._context = 0
                        return
                    finished = events[: max(got, 0)]
                    counts[finished["tag"]] = finished["result"]
                    waiting -= len(finished)
            self._context = context


_queue = _AioQueue()
os.register_at_fork(after_in_child=lambda: _AioQueue.__init__(_queue))


def read_many(
    descriptors: Indices, offsets: Indices, sizes: Indices, out: NDArray[np.uint8], places: Indices
) -> Indices:
    """Read `sizes[i]` bytes at `offsets[i]` of `descriptors[i]` into `out[places[i]:]`.

    Return each read's byte count, which is short only at the end of a file, or its negated errno.
    """
    counts = np.zeros(len(sizes), np.int64)
    if len(sizes) and (places.min() < 0 or sizes.min() < 0 or (places + sizes).max() > len(out)):
        raise ValueError("a read lies outside its buffer")
    many = len(sizes) >= 8 and sys.platform == "linux"
    if many:
        requests = np.zeros(len(sizes), _REQUEST)
        requests["tag"] = np.arange(len(sizes))
        requests["flags"] = _NO_WAIT
        requests["descriptor"] = descriptors
        requests["address"] = out.ctypes.data + places
        requests["size"] = sizes
        requests["offset"] = offsets
        _queue.read(requests, counts)
    left = np.flatnonzero(counts != sizes)
    if len(left):
        view = out.data
        columns = (a[left].tolist() for a in (descriptors, offsets, sizes, places))
        reads = list(zip(*columns, strict=True))
        if many:
            with suppress(OSError):
                for file, at, size, _ in reads:
                    os.posix_fadvise(file, at, size, os.POSIX_FADV_WILLNEED)
        counts[left] = [_read(file, at, view[to : to + size]) for file, at, size, to in reads]
    return counts


def _read(descriptor: int, offset: int, target: memoryview) -> int:
    try:
        done = os.preadv(descriptor, [target], offset)
        while done < len(target) and (got := os.preadv(descriptor, [target[done:]], offset + done)):
            done += got
    except OSError as error:
        return -(error.errno or errno.EIO)
    return done

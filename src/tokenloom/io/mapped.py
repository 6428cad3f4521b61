"""A fast path for data that fits in memory: the kernel copies rows out of memory-mapped files.

That takes half the time of a read, and needs no open file. This process never touches the
mappings itself, so a truncated file gives a failed copy and never a SIGBUS.
"""

import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.io.local_file import LocalFile

_MAX_BYTES = 32 << 30  # each process pays 0.2% of it for page tables
MAX_FILES = 16384  # of the 65,530 mappings that Linux allows a process
_MAX_PIECES = 1024  # IOV_MAX


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    for name, arguments in (("mmap", 6), ("munmap", 2), ("madvise", 3), ("process_vm_writev", 6)):
        function = getattr(libc, name)
        function.argtypes, function.restype = [ctypes.c_long] * arguments, ctypes.c_long
    return libc


def can_map(files: int, size: int) -> bool:
    """Tell whether mapping pays. Large data is mostly on disk, where batched reads are faster."""
    if sys.platform != "linux" or sys.maxsize < 1 << 32 or files > MAX_FILES:
        return False
    memory = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    return size <= min(memory // 4, _MAX_BYTES)


class MappedFiles:
    """Files that are mapped on first use. If a copy fails, the caller must do a checked read."""

    def __init__(self, files: Sequence[LocalFile]) -> None:
        self._files = files
        self._addresses = np.zeros(len(files), np.int64)
        self._stamps: list[tuple[int, int] | None] = [None] * len(files)
        weakref.finalize(self, _unmap, self._addresses, files).atexit = False

    def copy(
        self, files: Indices, offsets: Indices, sizes: Indices, out: NDArray[np.uint8], to: Indices
    ) -> bool:
        """Copy byte ranges of the numbered files to `out[to[i]:]`, and tell whether that worked."""
        if to.min() < 0 or sizes.min() < 0 or (to + sizes).max() > len(out):
            raise ValueError("a read lies outside its buffer")
        used = np.flatnonzero(np.bincount(files))
        if not all(map(self._map, used[self._addresses[used] == 0].tolist())):
            return False
        sources = np.stack([self._addresses[files] + offsets, sizes], axis=1)
        # Each separate target costs the kernel a look-up, so adjacent targets are merged.
        begins = np.append(True, to[1:] != (to + sizes)[:-1])
        begins[::_MAX_PIECES] = True
        firsts, filled = np.flatnonzero(begins), to_offsets(sizes)
        spans = np.diff(filled[np.append(firsts, len(sizes))])
        targets = np.stack([out.ctypes.data + to[firsts], spans], axis=1)
        edges = [*range(0, len(sizes), _MAX_PIECES), len(sizes)]
        target_edges, process = np.searchsorted(firsts, edges).tolist(), os.getpid()
        for i, wanted in enumerate(np.diff(filled[edges]).tolist()):
            reads = sources[edges[i] : edges[i + 1]]
            writes = targets[target_edges[i] : target_edges[i + 1]]
            vectors = reads.ctypes.data, len(reads), writes.ctypes.data, len(writes)
            if _libc().process_vm_writev(process, *vectors, 0) != wanted:
                return False
        return all(self._files[i].stamp() == self._stamps[i] for i in used.tolist())

    def _map(self, number: int) -> bool:
        file = self._files[number]
        descriptor = file.open(budget=0)
        try:
            stamp = file.check(descriptor)
            address = stamp and _libc().mmap(
                0, file.size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0
            )
        finally:
            file.release(descriptor)
        if address in (None, -1):
            return False
        _libc().madvise(address, file.size, mmap.MADV_RANDOM)
        self._stamps[number], self._addresses[number] = stamp, address
        return True


def _unmap(addresses: Indices, files: Sequence[LocalFile]) -> None:
    for address, file in zip(addresses.tolist(), files, strict=True):
        if address:
            _libc().munmap(address, file.size)

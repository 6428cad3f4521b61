"""Verifying local files page by page, so that no damaged byte is ever delivered.

A page is hashed the first time that a process reads from it. From then on the file's size and time
of change vouch for it, which `LocalFile` checks after every read.
"""

import mmap
from collections.abc import Callable, Mapping

import numpy as np

from tokenloom.core.arrays import Indices, expand_runs
from tokenloom.io.local_file import LocalFile, read_runs
from tokenloom.io.page_cache import PAGE

_AT_ONCE = 64
"""Pages in one batch of reads: enough to keep a disk busy, and few enough for the CPU's cache."""


class VerifiedPages:
    """One bit for each page of a column. A race between threads can only lose a bit."""

    def __init__(self, starts: Indices, width: int) -> None:
        """`starts` are the items at which the column's files start, and `width` an item's bytes."""
        self._starts, self._width = starts, width
        pages = int(starts[-1]) * width // PAGE + len(starts)
        # An anonymous mapping takes memory only where it is written: 57 MB at most for 30 TB.
        memory = mmap.mmap(-1, pages // 8 + 1, mmap.MAP_PRIVATE)
        self._bits = np.frombuffer(memory, np.uint8)

    def verify(
        self,
        files_of: Callable[[Indices], Mapping[int, LocalFile]],
        numbers: Indices,
        offsets: Indices,
        sizes: Indices,
    ) -> None:
        """Raise unless every page that holds some of these bytes of the numbered files is sound."""
        firsts = offsets // PAGE
        runs, further = expand_runs((offsets + sizes - 1) // PAGE - firsts + 1)
        numbers, pages = numbers[runs], firsts[runs] + further
        bits = self._starts[numbers] * self._width // PAGE + numbers + pages
        if not len(new := np.flatnonzero((self._bits[bits >> 3] >> (bits & 7)) & 1 == 0)):
            return
        bits, once = np.unique(bits[new], return_index=True)
        numbers, pages = numbers[new[once]], pages[new[once]]
        _verify_pages(files_of(numbers), numbers, pages)
        np.bitwise_or.at(self._bits, bits >> 3, (1 << (bits & 7)).astype(np.uint8))


def _verify_pages(files: Mapping[int, LocalFile], numbers: Indices, pages: Indices) -> None:
    """Read and hash pages, which are sorted by file."""
    buffer = np.empty(min(len(pages), _AT_ONCE) * PAGE, np.uint8)
    current, sums = -1, b""
    for low in range(0, len(pages), _AT_ONCE):
        owners, own = numbers[low : low + _AT_ONCE], pages[low : low + _AT_ONCE]
        sizes = np.minimum(np.array([files[n].size for n in owners.tolist()]) - own * PAGE, PAGE)
        places = np.arange(len(own)) * PAGE
        read_runs(files, owners, own * PAGE, sizes, buffer, places)
        columns = (array.tolist() for array in (owners, own, sizes, places))
        for number, page, size, place in zip(*columns, strict=True):
            if number != current:
                current, sums = number, files[number].read_page_sums()
            files[number].check_page(page, buffer.data[place : place + size], sums)

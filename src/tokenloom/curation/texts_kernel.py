"""The kernels that turn token ids into bytes, and check that those are UTF-8."""

from typing import Any

import numpy as np

from tokenloom.core.intrinsics import (
    PADDING,
    VECTOR,
    bytes_below,
    copy_bytes,
    copy_vector,
    first_flagged,
)
from tokenloom.io.machine_code import kernel


@kernel
def spell_out(
    ids: Any, edges: Any, bos: int, eos: int, starts: Any, table: Any, out: Any, offsets: Any
) -> bool:
    """Write each document's bytes to `out`, and its end to `offsets`. Tell whether they fitted.

    `starts` cuts `table` into the spellings of all ids, and then those at a document's start.
    """
    size, room, at = (len(starts) - 1) // 2, len(out) - PADDING, 0
    for document in range(len(edges) - 1):
        low, high = edges[document], edges[document + 1]
        if low < high and ids[high - 1] == eos:
            high -= 1
        if low < high and ids[low] == bos:
            low += 1
        shift = size
        for index in range(low, high):
            id_: Any = np.int64(ids[np.uint64(index)])
            entry = np.uint64(min(id_, size - 1) + shift)
            start, stop, shift = np.int64(starts[entry]), np.int64(starts[entry + np.uint64(1)]), 0
            end = at + int(stop - start)
            if end > room:
                return False
            copy_vector(table, start, out, at)
            if end - at > VECTOR:  # a loop for every token would take three times as long
                copy_bytes(table, int(start), int(stop), out, at)
            at = end
        offsets[document + 1] = at
    return True


@kernel
def is_utf8(data: Any, offsets: Any) -> bool:
    """Tell whether each text is valid UTF-8 by itself. `data` is padded."""
    for text in range(len(offsets) - 1):
        at, stop = offsets[text], offsets[text + 1]
        while at < stop:
            lead = data[np.uint64(at)]
            if lead < 0x80:
                at += first_flagged(bytes_below(data, at, 0))
                continue
            width, second = 2 + (lead >= 0xE0) + (lead >= 0xF0), data[np.uint64(at + 1)]
            lowest = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
            highest = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
            if not (0xC2 <= lead <= 0xF4 and lowest <= second <= highest and at + width <= stop):
                return False
            if first_flagged(~bytes_below(data, at + 1, -0x40)) < width - 1:
                return False
            at += width
    return True

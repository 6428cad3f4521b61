"""The kernel that turns token ids into bytes."""

from typing import Any

from tokenloom.core.intrinsics import PADDING, copy_bytes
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
            entry = min(ids[index] + 0, size - 1) + shift
            start, stop, shift = starts[entry], starts[entry + 1], 0
            if at + stop - start > room:
                return False
            at = copy_bytes(table, start, stop, out, at)
        offsets[document + 1] = at
    return True

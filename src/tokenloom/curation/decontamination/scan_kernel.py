"""The loop over a document's words. Its hashes and filters are those of `ngrams.py`."""

from typing import Any

import numpy as np

from tokenloom.core.intrinsics import inlined
from tokenloom.io.machine_code import kernel


@inlined
def _may_have(table: Any, shift: Any, masks: Any, value: Any) -> Any:
    mask = masks[value & np.uint64(len(masks) - 1)]
    return table[value >> shift] & mask == mask


@kernel
def find_candidates(
    words: Any,
    offsets: Any,
    anchor: int,
    lengths: int,
    powers: Any,
    inverse: Any,
    anchor_filter: Any,
    key_filter: Any,
    shift: Any,
    masks: Any,
    documents: Any,
    keys: Any,
) -> int:
    """List the runs of words that pass both filters, as far as there is room. Return their number.

    The hash of `anchor` words rolls along. Only where it passes are longer runs tried, at the
    lengths whose bits are set in `lengths`.
    """
    count, last_power = 0, powers[anchor - 1]
    for document in range(len(offsets) - 1):
        first, stop = offsets[document], offsets[document + 1]
        rolling = np.uint64(0)
        for place in range(min(anchor - 1, stop - first)):
            rolling += words[first + place] * powers[place]
        for start in range(first, stop - anchor + 1):
            value = rolling + words[np.uint64(start + anchor - 1)] * last_power
            rolling = (value - words[np.uint64(start)]) * inverse
            if not _may_have(anchor_filter, shift, masks, value):
                continue
            length = anchor
            while True:
                key = value + np.uint64(length)
                if lengths >> length & 1 and _may_have(key_filter, shift, masks, key):
                    if count < len(keys):
                        documents[count], keys[count] = document, key
                    count += 1
                if lengths >> length <= 1 or start + length == stop:
                    break
                value += words[start + length] * powers[length]
                length += 1
    return count

"""The loops of deduplication. Rows are arrays of uint64 whose first column is their key."""

from typing import Any

import numpy as np

from tokenloom.core.intrinsics import called, inlined, prefetch
from tokenloom.curation.dedup.kernel_constants import (
    CAPPED,
    HASHES,
    NO_CANDIDATE,
    SHINGLE,
    TWIN_SHIFT,
    WINDOW,
)
from tokenloom.curation.words_kernel import scrambled
from tokenloom.io.machine_code import kernel

_ODD = np.uint64(0x9E3779B97F4A7C15)
_AHEAD = 12
"""How many rows ahead a hash table's slot is fetched."""


@kernel
def hash_shingles(words: Any) -> None:
    """Replace each word by the shingle that it starts. One with an unknown word gets 0."""
    for at in range(len(words) - SHINGLE + 1):
        state, is_known = np.uint64(0), True
        for word in range(SHINGLE):
            state = state * _ODD + words[at + word]
            is_known &= words[at + word] != 0
        words[at] = scrambled(state) if is_known else np.uint64(0)


@inlined
def _permuted(factor: Any, shingle: Any) -> Any:
    return np.uint32(factor * np.uint32(shingle))


@kernel
def sign(shingles: Any, offsets: Any, factors: Any, work: Any, signatures: Any) -> None:
    """Write MinHash signatures: each value is 16 bits of a text's top shingle in one order.

    Every shingle belongs to one of the values, by its first 7 bits. In a value's order its own
    shingles are at the top, and the others follow by a hash function. A long text has own shingles
    for nearly all values, and so takes little more than one pass. Unknown shingles are 0 in every
    order, so they count for nothing. `work` has room for the longest text and two signatures.
    """
    own, others, low = work[:HASHES], work[HASHES : 2 * HASHES], work[2 * HASHES :]
    for text in range(len(offsets) - 1):
        start, count = offsets[text], offsets[text + 1] - offsets[text] - SHINGLE + 1
        for k in range(2 * HASHES):
            work[k] = 0
        for at in range(count):
            shingle = shingles[np.uint64(start + at)]
            low[at], owner = shingle, shingle >> np.uint64(57)
            own[owner] = max(own[owner], np.uint32(shingle))
        if count > 2 * HASHES:
            for k in range(HASHES):
                top = np.uint32(0)
                for at in range(0 if own[k] else count):
                    top = max(top, _permuted(factors[k], low[at]))
                others[k] = top
        else:  # many are needed, and all at once is quicker
            for at in range(0, count, 2):
                one, other = low[at], low[min(at + 1, count - 1)]
                for k in range(HASHES):
                    top = max(_permuted(factors[k], one), _permuted(factors[k], other))
                    others[k] = max(others[k], top)
        for k in range(HASHES):
            signatures[text, k] = _permuted(np.uint32(_ODD), own[k] if own[k] else others[k]) >> 16


@kernel
def key_bands(signatures: Any, chosen: Any, labels: Any, size: int, rows: Any) -> None:
    """Write a row for each band of each chosen signature: its key, and then the `labels`."""
    bands = len(rows) // len(chosen)
    for number in range(len(chosen)):
        signature = signatures[chosen[number]]
        for band in range(bands):
            key = np.uint64(band + 1)
            for k in range(band * size, band * size + size):
                key = (key << np.uint64(29) | key >> np.uint64(35)) * _ODD + signature[np.uint64(k)]
            row = np.uint64(number * bands + band)
            rows[row, 0] = scrambled(key)
            for column in range(labels.shape[1]):
                rows[row, column + 1] = labels[number, column]


@kernel
def sort_by_byte(rows: Any, shift: int, ordered: Any, places: Any) -> None:
    """Sort rows stably by one byte of their keys. `places[:257]` become the 256 parts' offsets."""
    for row in range(len(rows)):
        places[(np.int64(rows[row, 0]) >> shift & 255) + 2] += 1
    for byte in range(2, len(places)):
        places[byte] += places[byte - 1]
    for row in range(len(rows)):
        part = (np.int64(rows[row, 0]) >> shift & 255) + 1
        to = np.uint64(places[part])
        places[part] += 1
        for column in range(rows.shape[1]):
            ordered[to, column] = rows[row, column]


@inlined
def _hash_of(rows: Any, row: int, last: int) -> Any:
    at = np.uint64(row)
    return np.int64(scrambled((rows[at, 0] >> np.uint64(1)) * _ODD + rows[at, last]))


@kernel
def find_firsts(rows: Any, last: int, table: Any, firsts: Any) -> None:
    """Give each row the first one that equals it in columns 0 and `last`.

    A slot of the empty `table` gets the top half of a row's hash, and the row's number plus one.
    """
    mask, low = len(table) - 1, 0xFFFFFFFF
    for row in range(len(rows)):
        prefetch(table, _hash_of(rows, min(row + _AHEAD, len(rows) - 1), last) & mask)
        hashed = _hash_of(rows, row, last)
        slot, first = hashed & mask, row
        while table[np.uint64(slot)]:
            entry = table[np.uint64(slot)]
            if not (entry ^ hashed) >> 32:
                other = (entry & low) - 1
                if rows[other, 0] == rows[row, 0] and rows[other, last] == rows[row, last]:
                    first = other
                    break
            slot = (slot + 1) & mask
        table[np.uint64(slot)] = hashed & ~low | (first + 1)
        firsts[row] = first


@inlined
def _count_bits(word: Any) -> Any:
    """Count the bits of a uint64 that are set. The compiler makes one instruction of it."""
    word -= word >> np.uint64(1) & np.uint64(0x5555555555555555)
    pairs = np.uint64(0x3333333333333333)
    word = (word & pairs) + (word >> np.uint64(2) & pairs)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64(word * np.uint64(0x0101010101010101) >> np.uint64(56))


@kernel
def propose(
    rows: Any, starts: Any, begin: int, earliest: int, latest: int, farthest: int, pairs: Any
) -> tuple[int, int]:
    """Pair each open row from `begin` on with earlier rows of its bucket, until `pairs` is full.

    It looks at the bucket's first `WINDOW` rows, and as many before the row. Of those whose
    sketches differ in at most `farthest` bits, it takes the `earliest` and the `latest`.
    Return the next row, and the number of pairs.
    """
    count = 0
    for row in range(begin, len(rows)):
        if count + earliest + latest + 1 > len(pairs):
            return row, count
        if not rows[row, 1] & 1:
            continue
        start, first = starts[row], count
        unseen = max(row - start - 2 * WINDOW, 0)
        low, high, is_capped = 0, row - start - unseen, unseen > 0
        while low < high:
            if count - first < earliest:
                place = low
                low += 1
            else:
                high -= 1
                place = high
            other = np.uint64(start + place + unseen * (place >= WINDOW))
            distance = _count_bits(rows[row, 2] ^ rows[other, 2])
            distance += _count_bits(rows[row, 3] ^ rows[other, 3])
            if distance <= farthest:
                if count - first == earliest + latest:
                    is_capped = True
                    break
                pairs[count, 0] = rows[row, 1] >> 1
                pairs[count, 1] = np.int64(rows[other, 1]) >> 1 << TWIN_SHIFT | distance
                count += 1
        if is_capped:
            if count == first:
                pairs[count, 0], pairs[count, 1] = rows[row, 1] >> 1, NO_CANDIDATE
                count += 1
            pairs[first, 1] = np.int64(pairs[first, 1]) | CAPPED
    return len(rows), count


@inlined
def _slot_of(table: Any, mask: int, shingle: Any) -> Any:
    """Find the slot that has the shingle, or else the empty one where it belongs."""
    slot = shingle & np.uint64(mask)
    while min(table[slot], table[slot] ^ shingle):
        slot = (slot + np.uint64(1)) & np.uint64(mask)
    return slot


@called
def _fill(table: Any, shingles: Any, start: int, count: int) -> tuple[int, int, int]:
    """Put shingles into the table, and move the distinct known ones to the front of their run.

    Return the table's mask, the number of those, and the number of unknown ones.
    """
    mask, end, unknown = 15, start, 0
    while mask < 4 * count:
        mask = 2 * mask + 1
    for slot in range(mask + 1):
        table[slot] = 0
    for at in range(start, start + count):
        shingle = shingles[np.uint64(at)]
        place = _slot_of(table, mask, shingle)
        shingles[np.uint64(end)] = shingle
        end += table[place] != shingle
        unknown += shingle == 0
        table[place] = shingle
    return mask, end - start, unknown


@kernel
def compare(
    shingles: Any, offsets: Any, pairs: Any, threshold: float, table: Any, sizes: Any, values: Any
) -> None:
    """Write the Jaccard similarity of each pair of texts that reaches the threshold, or else 0.

    Pairs are sorted, and name the later text first. An unknown shingle equals no other.
    """
    pair = 0
    for text in range(len(offsets) - 1):
        count = max(offsets[text + 1] - offsets[text] - SHINGLE + 1, 0)
        mask, known, unknown = _fill(table, shingles, offsets[text], count)
        sizes[text, 0], sizes[text, 1] = known, known + unknown
        while pair < len(pairs) and pairs[pair, 0] == text:
            other = pairs[pair, 1]
            both, shared = known + unknown + sizes[other, 1], sizes[other, 0]
            too_few = int(both * threshold / (1 + threshold)) - 1
            for at in range(offsets[other], offsets[other] + sizes[other, 0]):
                shared -= table[_slot_of(table, mask, shingles[np.uint64(at)])] == 0
                if shared < too_few:
                    break
            value = shared / max(both - shared, 1)
            values[pair] = value if value >= threshold else 0.0
            pair += 1


@inlined
def _bit(bits: Any, at: int) -> Any:
    return bits[at >> 3] >> (at & 7) & 1


@kernel
def decide(
    documents: Any, twins: Any, values: Any, may_wait: bool, alive: Any, waiting: Any, taken: Any
) -> int:
    """Go through documents in order, and drop each that has a kept twin: mark the closest `taken`.

    A twin of -1 says that the document was capped. If it `may_wait`, a document that was capped or
    has a waiting twin waits for the next round. Return how many capped documents were kept.
    """
    at, capped = 0, 0
    while at < len(documents):
        document, best, is_unsure = documents[at], -1, False
        while at < len(documents) and documents[at] == document:
            twin = twins[at]
            if twin < 0 or _bit(waiting, twin):
                is_unsure = True
            elif _bit(alive, twin) and (best < 0 or values[at] > values[best]):
                best = at
            at += 1
        if best >= 0:
            taken[best] = True
            alive[document >> 3] &= ~(1 << (document & 7))
        elif is_unsure and may_wait:
            waiting[document >> 3] |= 1 << (document & 7)
        else:
            capped += is_unsure
    return capped

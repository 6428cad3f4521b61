"""The compiled loops behind the objectives. Loader states depend on every draw here.

Draws equal those of `hashing.draw`. A token is hidden only if it is `eligible` and not `spared`.
The loops share a file because numba's cache does not notice changes in other files.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.compiled import compiled
from tokenloom.loading.batch import IGNORE

Array = NDArray[Any]
U = np.uint64
_HIDDEN = -2


@compiled
def _scramble(word: U) -> U:
    word = (word ^ word >> U(30)) * U(0xBF58476D1CE4E5B9)
    word = (word ^ word >> U(27)) * U(0x94D049BB133111EB)
    return word ^ word >> U(31)


@compiled
def _below(limit: int, key: U, counter: int) -> Any:
    word = _scramble(_scramble(U(counter + 1) * U(0x9E3779B97F4A7C15)) ^ key)
    return np.int64((word >> U(32)) * U(limit) >> U(32))


@compiled
def _candidates(ids: Array, eligible: Array, spared: Array, places: Array) -> int:
    count, last = 0, U(len(spared) - 1)
    for at in range(len(ids)):
        places[U(count)] = at
        count += (eligible[at] != 0) & (not spared[min(U(ids[at]), last)])
    return count


@compiled
def _budget(count: int, probability: float, cap: int) -> int:
    return min(count, cap, max(1, int(count * probability + 0.5)))


@compiled
def _pick(places: Array, picked: int, count: int, key: U, counter: int) -> Any:
    """Take the next step of a Fisher-Yates shuffle."""
    other = picked + _below(count - picked, key, counter)
    at = places[other]
    places[other] = places[picked]
    return at


@compiled
def mask(
    mask_id: int,
    ordinary: Array,
    targets: Array,
    ids: Array,
    eligible: Array,
    spared: Array,
    keys: Array,
    probability: float,
    cap: int,
) -> None:
    places = np.empty(ids.shape[1], np.int32)
    for row in range(len(ids)):
        count, key = _candidates(ids[row], eligible[row], spared, places), keys[row]
        for picked in range(_budget(count, probability, cap)):
            at = _pick(places, picked, count, key, 3 * picked)
            targets[row, at] = ids[row, at]
            fate = _below(10, key, 3 * picked + 1)
            if fate < 8:
                ids[row, at] = mask_id
            elif fate == 8:
                ids[row, at] = ordinary[_below(len(ordinary), key, 3 * picked + 2)]


@compiled
def _length(most: int, mean: float, std: float, key: U, counter: int) -> Any:
    """Draw a hole's length, uniformly if `std` is negative.

    A normal draw is the sum of twelve uniform ones, so that every machine gets the same result.
    """
    if std < 0:
        return _below(most + 1, key, counter)
    length = 0
    for attempt in range(100):
        total = 0
        for term in range(12):
            total += _below(1 << 24, key, counter + 12 * attempt + term)
        length = int(np.floor(mean + std * (total / (1 << 24) - 6) + 0.5))
        if 0 <= length <= most:
            break
    return min(max(length, 0), most)


@compiled
def choose_holes(
    segments: Array,
    starts: Array,
    as_runs: bool,
    distribution: tuple[bool, float, float, float],
    ids: Array,
    eligible: Array,
    spared: Array,
    keys: Array,
    probability: float,
    cap: int,
) -> None:
    """Write each hole's length in `starts`, at its first token or, if it is empty, at the next."""
    relative, most, mean, std = distribution
    width = ids.shape[1]
    places, sizes = np.empty(width, np.int32), np.zeros(width + 1, np.int32)
    for row in range(len(ids)):
        key, segment, start = keys[row], segments[row], starts[row]
        count, room = _candidates(ids[row], eligible[row], spared, places), width
        room -= np.count_nonzero(segment)
        if relative:
            sizes[:] = 0
            for at in places[:count]:
                sizes[segment[at]] += 1
        left, direction = _budget(count, probability, cap), 2 * _below(2, key, 0) - 1
        for picked in range(count):
            if left <= 0:
                break
            at = _pick(places, picked, count, key, 2048 * picked + 1)
            if start[at] != -1:
                continue
            scale = sizes[segment[at]] if relative else 1
            longest = max(int(most * scale) - relative, 0)
            wanted = _length(longest, mean * scale, std * scale, key, 2048 * picked + 2)
            if wanted == 0 and room > 0:
                start[at], room, left = 0, room - 1, left - 1
                continue
            length, end = 0, at
            while length < max(wanted, 1) and 0 <= end < width and start[end] == -1:
                is_spared = spared[min(U(ids[row, end]), U(len(spared) - 1))]
                if segment[end] != segment[at] or not eligible[row, end] or is_spared:
                    break
                start[end], length, end = _HIDDEN, length + 1, end + direction
            start[min(at, end - direction)] = length
            room, left = room + (0 if as_runs else length - 1), left - length


@compiled
def cut_holes(
    ids: Array,
    segments: Array,
    starts: Array,
    as_runs: bool,
    marks: tuple[int, ...],
    origins: Array,
    new_ids: Array,
    positions: Array,
    new_segments: Array,
    targets: Array,
    lengths: Array,
) -> None:
    """Write the rows with their holes. `origins`, unless empty, gets each position's old column."""
    (hole_id, end_id, pad_id), width = marks, ids.shape[1]
    for row in range(len(ids)):
        old, segment, start, new = ids[row], segments[row], starts[row], new_ids[row]
        used, holes, spare = np.count_nonzero(segment), 0, 0
        if as_runs:
            holes, spare = np.sum(start >= 0), width - used - np.sum(start == 0)
        to, position = U(0), 0
        for at in range(used):
            if at and segment[at] != segment[at - 1]:
                position = 0
            length, run = start[at], 0
            if length >= 0:
                run, lengths[row, to] = 1, length
                if as_runs:
                    extra = spare // holes
                    run, spare, holes = max(length, 1) + extra, spare - extra, holes - 1
                for i in range(run):
                    targets[row, to + U(i)] = old[at + i] if i < length else end_id
            for i in range(run + (length == 0 or length == -1)):
                new[to] = hole_id if i < run else old[at]
                positions[row, to], new_segments[row, to] = position, segment[at]
                if len(origins):
                    origins[row, to] = at + min(i, max(length - 1, 0))
                to, position = to + U(1), position + 1
        new[to:], positions[row, to:], new_segments[row, to:] = pad_id, 0, 0


@compiled
def _copy(source: Array, at: int, count: int, into: Array, to: int) -> int:
    """Copy a run, and return where it ends. Unsigned indices let the loop be vectorized."""
    for i in range(count):
        into[U(to + i)] = source[U(at + i)]
    return to + count


@compiled
def _split(total: int, parts: int, key: U, counter: int, taken: Array, ends: Array) -> None:
    """Cut `total` into `parts` positive lengths, every way equally likely, and write their `ends`.

    This is Floyd's sampling of the cuts. `taken` is all false before and after.
    """
    for limit in range(total - parts + 1, total):
        cut = 1 + _below(limit, key, counter + limit)
        taken[U(limit if taken[U(cut)] else cut)] = True
    found = 0
    for cut in range(1, total):
        ends[U(found)] = cut
        found += taken[U(cut)]
        taken[U(cut)] = False
    ends[found] = total


@compiled
def corrupt_spans(
    ids: Array,
    segments: Array,
    keys: Array,
    hidden_counts: Array,
    span_counts: Array,
    sentinels: Array,
    marks: tuple[int, int, int],
    new_ids: Array,
    positions: Array,
    new_segments: Array,
    decoder_ids: Array,
    targets: Array,
) -> None:
    """Write T5's inputs and targets. The counts go by the number of tokens in a row."""
    (eos_id, start_id, pad_id), width = marks, ids.shape[1]
    text, taken = np.empty(width, np.int32), np.zeros(width, np.bool_)
    kept_ends, hidden_ends = np.empty(width, np.int32), np.empty(width, np.int32)
    for row in range(len(ids)):
        new, target, size, to, written = new_ids[row], targets[row], 0, 0, 0
        for at in range(width):  # a ban leaves padding between documents
            text[U(size)] = ids[row, at]
            size += segments[row, at] != 0
        if size:
            size -= text[size - 1] == eos_id
            hidden, spans, kept, gone = hidden_counts[size], span_counts[size], 0, 0
            if spans:
                _split(size - hidden, spans, keys[row], 0, taken, kept_ends)
                _split(hidden, spans, keys[row], size, taken, hidden_ends)
            for span in range(spans):
                to = _copy(text, kept + gone, kept_ends[span] - kept, new, to)
                new[to] = target[written] = sentinels[span]
                kept, to = kept_ends[span], to + 1
                written = _copy(text, kept + gone, hidden_ends[span] - gone, target, written + 1)
                gone = hidden_ends[span]
            to = _copy(text, kept + gone, size - kept - gone, new, to)
            new[to] = target[written] = eos_id
            to, written = to + 1, written + 1
        new[to:], target[written:], decoder_ids[row, 0] = pad_id, IGNORE, start_id
        for at in range(len(new)):
            positions[row, at], new_segments[row, at] = at * (at < to), at < to
        for at in range(len(target) - 1):
            decoder_ids[row, U(at + 1)] = target[at] if at < written else pad_id

"""The compiled loops behind `Masked` and `Holes`. Loader states depend on every draw here.

Draws equal those of `hashing.draw`. A token is hidden only if it is `eligible` and not `spared`.
The loops share a file because numba's cache does not notice changes in other files.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.compiled import compiled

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

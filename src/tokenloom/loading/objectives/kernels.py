"""The compiled loops behind the objectives. Loader states depend on every draw here.

Draws equal those of `hashing.draw`. A token is hidden only if it is `eligible` and not `spared`.
The loops share a file because numba's cache does not notice changes in other files.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.compiled import compiled
from tokenloom.loading.batch import IGNORE
from tokenloom.loading.objectives.words import UNDECIDED

Array = NDArray[Any]
U = np.uint64
_whole: Any = np.int64
"""A plain 0 would make numba compile a callee once more, for that literal."""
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
    (eos_id, start_id, pad_id), width, zero = marks, ids.shape[1], _whole(0)
    text, taken = np.empty(width, np.int32), np.zeros(width, np.bool_)
    kept_ends, hidden_ends = np.empty(width, np.int32), np.empty(width, np.int32)
    for row in range(len(ids)):
        new, target, size, to, written = new_ids[row], targets[row], zero, zero, zero
        for at in range(width):  # a ban leaves padding between documents
            text[U(size)] = ids[row, at]
            size += segments[row, at] != 0
        if size:
            size -= text[size - 1] == eos_id
            hidden, spans, kept, gone = hidden_counts[size], span_counts[size], zero, zero
            if spans:
                _split(size - hidden, spans, keys[row], zero, taken, kept_ends)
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
        for at in range(to, len(new)):
            new[at] = pad_id
        for at in range(written, len(target)):
            target[at] = IGNORE
        decoder_ids[row, 0] = start_id
        for at in range(len(new)):
            positions[row, at], new_segments[row, at] = at * (at < to), at < to
        for at in range(len(target) - 1):
            decoder_ids[row, U(at + 1)] = target[at] if at < written else pad_id


@compiled
def choose_middles(
    rows: Array,
    firsts: Array,
    lengths: Array,
    crosses: Array,
    cuts: Array,
    keys: Array,
    rates: tuple[float, float],
    ends: Array,
    markers: Array,
    ids: Array,
    targets: Array,
    lasts: Array,
    positions: Array,
    segments: Array,
) -> None:
    """Write each span's `cuts`, and the positions and segments that the rows will have.

    A span's sequence is its inputs and its last target, which goes into `lasts` unless it is there.
    The cuts are where its prefix, middle and suffix begin and where its text ends, or else -1.
    """
    rate, spm_rate = rates
    prefix_id, middle_id, suffix_id = markers[0], markers[1], markers[2]
    for row in range(len(ids)):
        old, key, first, at, to = ids[row], keys[rows[row]], firsts[rows[row]], 0, 0
        for span in range(first, firsts[rows[row] + U(1)]):
            length, counter = lengths[span], 4 * (span - first)
            bos_id, eos_id = ends[span, 0], ends[span, 1]
            if lasts[span] == IGNORE:
                lasts[span] = targets[row, at + length - 1]
            last = old[at + length - 1] if crosses[span] else lasts[span]
            start = np.int64(old[at] == bos_id)
            stop = length + 1 - crosses[span] - (last == eos_id)
            is_chosen = stop > start and _below(1 << 30, key, counter) < rate * (1 << 30)
            if is_chosen:  # a second set of markers would make the layout ambiguous
                has_marker = (last == prefix_id) | (last == middle_id) | (last == suffix_id)
                for i in range(length):
                    id_ = old[U(at + i)]
                    has_marker |= (id_ == prefix_id) | (id_ == middle_id) | (id_ == suffix_id)
                is_chosen = not has_marker
            cuts[span, 0], size = -1, length + 3 * is_chosen
            if is_chosen:
                one = start + _below(stop - start + 1, key, counter + 1)
                other = start + _below(stop - start + 1, key, counter + 2)
                # SPM is PSM with an empty prefix: the prefix is then the start of the middle.
                is_spm = _below(1 << 30, key, counter + 3) < spm_rate * (1 << 30)
                cuts[span, 0], cuts[span, 1] = start, start if is_spm else min(one, other)
                cuts[span, 2], cuts[span, 3] = max(one, other), stop
            if to + size > len(old):
                raise AssertionError("The packing left no room for the markers.")
            if to + size > at + length:
                for i in range(size):
                    positions[row, U(to + i)], segments[row, U(to + i)] = i, span - first + 1
            at, to = at + length, to + size


@compiled
def move_middles(
    rows: Array,
    firsts: Array,
    lengths: Array,
    crosses: Array,
    cuts: Array,
    markers: Array,
    edges: Array,
    from_targets: bool,
    inputs: Array,
    targets: Array,
) -> None:
    """Rearrange one column, and write it both as `inputs` and as `targets`.

    It is read from the inputs, and `edges` has each span's last value, or `from_targets`, and then
    `edges` has the first. Without `markers`, their cells get the value of the text's first token.
    """
    width, zero = inputs.shape[1], _whole(0)
    old, new = np.empty(width + 1, np.int32), np.empty(width + 1, np.int32)
    for row in range(len(inputs)):
        first, at, to = firsts[rows[row]], zero, zero
        own_inputs, own_targets = inputs[row], targets[row]
        for span in range(first, firsts[rows[row] + U(1)]):
            length = lengths[span]
            start, middle, suffix, stop = cuts[span, 0], cuts[span, 1], cuts[span, 2], cuts[span, 3]
            if to == at:
                if start < 0:
                    at = to = at + length
                    continue
                _copy(
                    own_targets if from_targets else own_inputs,
                    at,
                    width - at,
                    old,
                    at + from_targets,
                )
            edge = at if from_targets else at + length
            covered, old[edge] = old[edge], edges[span]
            if start < 0:
                start = stop = zero
            size = _copy(old, at, start, new, zero)
            for marker, low, high in ((0, start, middle), (2, suffix, stop), (1, middle, suffix)):
                if stop:
                    new[size] = markers[marker] if len(markers) else old[at + start]
                    size = _copy(old, at + low, high - low, new, size + 1)
            size = _copy(old, at + stop, length + 1 - stop, new, size) - 1
            if span > first and crosses[span - 1]:
                own_targets[to - 1] = new[0]
            _copy(new, zero + 1, size, own_targets, to)
            old[edge], at, to = covered, at + length, _copy(new, zero, size, own_inputs, to)


@compiled
def _words(
    ids: Array, eligible: Array, tables: Any, places: Array, count: int, starts: Array
) -> int:
    """Write where each word `starts` among the first `count` places, and return their number."""
    (spellings, kinds), words, taken = tables, 0, 0
    last = U(len(spellings) - 1)
    for number in range(count):
        at = places[number]
        begins, takes, continued, _, missing, code = spellings[min(U(ids[at]), last)]
        if missing:  # the next tokens have the rest of a character
            for later in range(at + 1, min(at + 4, len(ids))):
                _, _, more, bits, _, _ = spellings[min(U(ids[later]), last)]
                if missing > 0:
                    code, missing = code << 6 * more | bits, missing - more
            takes = kinds[min(code, len(kinds) - 1)]
            begins = takes if begins == UNDECIDED else begins
        is_near = number and places[number - 1] == at - 1 and eligible[at - 1] == eligible[at]
        if not (is_near and (continued or begins & taken)):
            starts[words], words = number, words + 1
        taken = taken if takes == UNDECIDED else takes
    starts[words] = count
    return words


@compiled
def mask_words(
    tables: Any,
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
    """Take words in a random order, as BERT does, and pass over those that exceed the budget."""
    width = ids.shape[1]
    places, order = np.empty(width, np.int32), np.empty(width, np.int32)
    starts = np.empty(width + 1, np.int32)
    for row in range(len(ids)):
        count, key = _candidates(ids[row], eligible[row], spared, places), keys[row]
        words, shortest = _words(ids[row], eligible[row], tables, places, count, starts), width
        for word in range(words):
            order[word], shortest = word, min(shortest, starts[word + 1] - starts[word])
        left = min(max(_budget(count, probability, cap), shortest), cap)
        for picked in range(words):
            if left < shortest:
                break
            word = _pick(order, picked, words, key, 3 * picked)
            if starts[word + 1] - starts[word] > left:
                continue
            fate = _below(10, key, 3 * picked + 1)
            for number in range(starts[word], starts[word + 1]):
                at, left = places[number], left - 1
                targets[row, at] = ids[row, at]
                if fate < 8:
                    ids[row, at] = mask_id
                elif fate == 8:
                    ids[row, at] = ordinary[_below(len(ordinary), key, 3 * number + 2)]

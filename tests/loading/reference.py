"""A slow and obvious loader: Python lists and integers, one row at a time.

It shares no code with tokenloom, and follows the rules that docs/architecture.md states.
"""

import itertools
import json
import math

import xxhash

MASK = 2**64 - 1
GOLDEN = 0x9E3779B97F4A7C15


def scramble(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def draw(key, counter):
    return scramble(scramble((counter + 1) * GOLDEN & MASK) ^ key)


def key_of(*parts):
    return xxhash.xxh3_128_intdigest(json.dumps(parts, separators=(",", ":")).encode()) >> 64


def permuted(item, size, key):
    if size <= 4096:
        return sorted(range(size), key=lambda i: draw(key, i))[item]
    height = math.isqrt(size - 1) + 1
    radices = height, -(-size // height)
    while True:
        halves = list(divmod(item, radices[1]))
        for turn in range(8):
            side = turn % 2
            word = scramble(((halves[1 - side] + (turn + 1 << 32)) * GOLDEN & MASK) ^ key)
            halves[side] = (halves[side] + ((word >> 32) * radices[side] >> 32)) % radices[side]
        item = halves[0] * radices[1] + halves[1]
        if item < size:
            return item


def by_blocks(count, size, lanes, key):
    """An epoch's rows under the block shuffle."""
    rows = [(row + key) % count for row in range(count)]
    blocks, whole = [rows[i : i + size] for i in range(0, count, size)], count // size
    order = [permuted(number, whole, key) for number in range(whole)] + [whole] * (count % size > 0)
    sequence = iter(
        blocks[b][permuted(i, len(blocks[b]), draw(key, b))]
        for b in order
        for i in range(len(blocks[b]))
    )
    cut = [
        list(itertools.islice(sequence, len(range(lane, count, lanes)))) for lane in range(lanes)
    ]
    return [row for turn in itertools.zip_longest(*cut) for row in turn if row is not None]


def interleaved(weights):
    """Names without end, dealt out down a Huffman tree."""
    trees = [(w, i, itertools.repeat(name)) for i, (name, w) in enumerate(sorted(weights.items()))]

    def deal(share, total, left, right):
        for i in itertools.count():
            before, after = ((j * share + total // 2) // total for j in (i, i + 1))
            yield next(left if after > before else right)

    for number in range(len(weights), 2 * len(weights) - 1):
        (light, _, left), (heavy, _, right), *trees = sorted(trees, key=lambda tree: tree[:2])
        trees.append((light + heavy, number, deal(light, light + heavy, left, right)))
    return trees[0][2]


def best_fit(lengths, capacity):
    """Bins, as lists of item numbers."""
    bins = []
    for item in sorted(range(len(lengths)), key=lambda item: -lengths[item]):
        rooms = [capacity - sum(lengths[i] for i in items) for items in bins]
        if fitting := [(room, b) for b, room in enumerate(rooms) if room >= lengths[item]]:
            bins[min(fitting)[1]].append(item)
        else:
            bins.append([item])
    return bins


def pieces(documents, seq_len, overflow):
    for d, ids in enumerate(documents):
        pairs = [((d, i), (d, i + 1)) for i in range(len(ids) - 1)]
        if len(pairs) > seq_len and overflow != "split":
            pairs = {"truncate": pairs[:seq_len], "truncate_left": pairs[-seq_len:], "drop": []}[
                overflow
            ]
        yield from (pairs[i : i + seq_len] for i in range(0, len(pairs), seq_len))


def pack(documents, seq_len, packing, overflow):
    """An epoch's rows. A row is a list of (input, target), and a token is (document, place)."""
    tokens = [(d, i) for d, ids in enumerate(documents) for i in range(len(ids))]
    pairs = list(itertools.pairwise(tokens))
    if packing == "concat":
        return [pairs[i : i + seq_len] for i in range(0, len(pairs), seq_len)]
    if packing == "random":
        offsets = range(max(1, len(pairs) - seq_len + 1))
        return [pairs[i : i + seq_len] for i in offsets for _ in range(64)]
    rows = list(pieces(documents, seq_len, overflow))
    if packing == "best_fit":
        bins = sorted(best_fit(list(map(len, rows)), seq_len))
        return [[pair for item in items for pair in rows[item]] for items in bins]
    return rows


def arrays(row, documents, width, pad_id):
    fields = {"input_ids": [], "targets": [], "position_ids": [], "segment_ids": []}
    for segment, (_, pairs) in enumerate(itertools.groupby(row, lambda pair: pair[0][0]), 1):
        for position, ((d, i), (e, j)) in enumerate(pairs):
            values = documents[d][i], documents[e][j], position, segment
            for field, value in zip(fields.values(), values, strict=True):
                field.append(value)
    for field, fill in zip(fields.values(), (pad_id, -100, 0, 0), strict=True):
        field += [fill] * (width - len(field))
    return fields


def at(stages, step):
    return stages[max(first for first in stages if first <= step)]


def batches(
    sources,
    *,
    seq_len,
    sizes,
    weights,
    seed,
    shuffle,
    packing,
    overflow="split",
    window=1,
    round_to=1,
    epochs=None,
):
    """Global batches as dicts of lists. `sizes` and whole-number `weights` go by first step."""
    rows = {
        name: pack(documents, seq_len, packing, overflow) for name, documents in sources.items()
    }
    used = {name: set() for name in sources}  # the draws that have been delivered

    def row_of(name, number):
        epoch, place = divmod(number, len(rows[name]))
        count, key = len(rows[name]), draw(key_of("order", seed, name), epoch)
        if shuffle == "full" or packing == "random":
            place = permuted(place, count, key)
        elif shuffle != "none":
            size = shuffle.tokens * count // sum(map(len, sources[name]))
            place = by_blocks(count, min(max(size, 1), count), shuffle.lanes, key)[place]
        return rows[name][place] if epoch < (epochs or math.inf) else []

    def plan(step, size, stage, names):
        """The next steps' draws: one step, or a window of them under bucketing."""
        steps = 1
        if packing == "bucketed":
            most = min(len(rows[n]) * sum(stage.values()) // w for n, w in stage.items())
            steps = max(1, min(window, most // size))
            if len(stage) == 1:
                (name,) = stage
                count = len(rows[name])
                steps = max(1, min(steps, (count - len(used[name]) % count) // size))
        free = {n: itertools.filterfalse(used[n].__contains__, itertools.count()) for n in sources}
        draws = [(name, next(free[name])) for name in itertools.islice(names, steps * size)]
        by_length = sorted(range(len(draws)), key=lambda i: len(row_of(*draws[i])))
        cut = [sorted(by_length[i : i + size]) for i in range(0, len(draws), size)]
        order = range(steps)
        if shuffle != "none":
            order = sorted(order, key=lambda i: draw(key_of("buckets", seed), step + i))
        return [[draws[i] for i in cut[number]] for number in order]

    current = current_size = None
    for step in itertools.count():
        stage = {name: weight for name, weight in at(weights, step).items() if weight}
        stage = {name: weight // math.gcd(*stage.values()) for name, weight in stage.items()}
        size = at(sizes, step)
        if stage != current:
            dealt = 0
        if (stage, size) != (current, current_size):
            current, current_size, planned = stage, size, []
        names = itertools.islice(interleaved(stage), dealt, None)
        planned = planned or plan(step, size, stage, names)
        draws, dealt = planned.pop(0), dealt + size
        for name, number in draws:
            used[name].add(number)
        batch = [(name, row_of(name, number)) for name, number in draws]
        if not (longest := max(len(row) for _, row in batch)):
            return
        width = seq_len
        if packing == "bucketed":
            width = min(seq_len, math.ceil(longest / round_to) * round_to)
        turn = draw(key_of("rotation", seed), step) % len(batch) if len(stage) > 1 else 0
        made = [arrays(row, sources[n], width, 0) for n, row in batch[turn:] + batch[:turn]]
        yield {key: [fields[key] for fields in made] for key in made[0]}

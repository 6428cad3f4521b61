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


def pack(documents, seq_len, packing):
    """An epoch's rows. A row is a list of (input, target), and a token is (document, place)."""
    tokens = [(d, i) for d, ids in enumerate(documents) for i in range(len(ids))]
    pairs = list(itertools.pairwise(tokens))
    if packing == "concat":
        return [pairs[i : i + seq_len] for i in range(0, len(pairs), seq_len)]
    assert packing == "random"
    offsets = range(max(1, len(pairs) - seq_len + 1))
    return [pairs[i : i + seq_len] for i in offsets for _ in range(64)]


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


def batches(sources, *, seq_len, sizes, weights, seed, shuffle, packing, epochs=None, pad_id=0):
    """Global batches as dicts of lists. `sizes` and whole-number `weights` go by first step."""
    rows = {name: pack(documents, seq_len, packing) for name, documents in sources.items()}
    taken = dict.fromkeys(sources, 0)
    current = None
    for step in itertools.count():
        stage = {name: weight for name, weight in at(weights, step).items() if weight}
        stage = {name: weight // math.gcd(*stage.values()) for name, weight in stage.items()}
        if stage != current:
            current, names = stage, interleaved(stage)
        batch = []
        for name in itertools.islice(names, at(sizes, step)):
            epoch, place = divmod(taken[name], len(rows[name]))
            taken[name] += 1
            if shuffle == "full" or packing == "random":
                place = permuted(place, len(rows[name]), draw(key_of("order", seed, name), epoch))
            batch.append((name, rows[name][place] if epoch < (epochs or math.inf) else []))
        if not any(row for _, row in batch):
            return
        turn = draw(key_of("rotation", seed), step) % len(batch) if len(stage) > 1 else 0
        made = [arrays(row, sources[n], seq_len, pad_id) for n, row in batch[turn:] + batch[:turn]]
        yield {key: [fields[key] for fields in made] for key in made[0]}

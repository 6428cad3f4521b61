"""A slow and obvious loader: Python lists and integers, one row at a time.

It shares no code with tokenloom, and follows the rules that docs/architecture.md states.
"""

import itertools
import json
import math
from dataclasses import dataclass, field
from typing import NamedTuple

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


def at(stages, step):
    return stages[max(first for first in stages if first <= step)]


def chunks(items, size):
    return [items[i : i + size] for i in range(0, len(items), size)]


class Row(NamedTuple):
    source: str
    epoch: int
    sides: list
    """One list of positions, or two for a pair. A position is (document, place) of an input."""

    @property
    def length(self):
        return max(map(len, self.sides))


@dataclass
class Source:
    """Documents are dicts, as `tl.write` takes them. `room` is what the objective adds to each."""

    name: str
    documents: list
    packing: str
    overflow: str = "split"
    room: int = 0
    seed: int = 0
    shuffle: object = "full"

    epoch: int = 0
    cells: int = 0  # under concat, how far the epoch has come
    spent: set = field(default_factory=set)  # with a plan, the positions that the epoch has used
    draws: list | None = None
    used: set = field(default_factory=set)  # the numbers of the draws that were given or skipped

    def __post_init__(self):
        self.tokens = [
            (d, i) for d, doc in enumerate(self.documents) for i, _ in enumerate(doc["ids"])
        ]
        self.following = dict(itertools.pairwise(self.tokens))

    def value(self, token, key="ids"):
        return self.documents[token[0]].get(key, {token[1]: 1})[token[1]]

    def teaches(self, positions):
        return any(self.value(self.following[p], "weights") for p in positions)

    def shuffled(self, rows, epoch):
        count, key = len(rows), draw(key_of("order", self.seed, self.name), epoch)
        if self.shuffle == "none" or not rows:
            return rows
        if self.shuffle == "full":
            if count <= 4096:
                return [rows[i] for i in sorted(range(count), key=lambda i: draw(key, i))]
            return [rows[permuted(i, count, key)] for i in range(count)]
        size = min(max(self.shuffle.tokens * count // len(self.tokens), 1), count)
        return [rows[i] for i in by_blocks(count, size, self.shuffle.lanes, key)]

    def windows(self):
        """The rows of concat and random."""
        cells = []
        for d, doc in enumerate(self.documents):
            own = [(d, i) for i in range(len(doc["ids"])) if (d, i) in self.following]
            cells += [None] * self.room + own
        if self.packing == "concat":
            rows = chunks(cells, self.width)
            rows += [[]] * (-len(rows) % self.pieces)
        else:
            offsets = range(max(1, len(cells) - self.width + 1))
            rows = [cells[i : i + self.width] for i in offsets]
        rows = [[[cell for cell in row if cell]] for row in rows]
        return rows if self.packing == "concat" else [row for row in rows for _ in range(64)]

    def kept(self, positions):
        if len(positions) <= self.width or self.overflow == "split":
            return positions
        ends = {"truncate": positions[: self.width], "truncate_left": positions[-self.width :]}
        return ends.get(self.overflow, [])

    def planned(self, spent):
        """The rows of the other packings, without what is spent."""
        runs, pairs, begun = [], [], {d for d, _ in spent}
        for d, doc in enumerate(self.documents):
            positions = [(d, i) for i in range(len(doc["ids"]) - 1)]
            if cut := doc.get("chosen_length"):
                sides = [self.kept(positions[: cut - 1]), self.kept(positions[cut:])]
                pairs += [sides] if d not in begun and all(map(self.teaches, sides)) else []
            elif self.overflow == "split":
                parts = itertools.groupby(positions, spent.__contains__)
                runs += [list(run) for is_spent, run in parts if not is_spent]
            elif d not in begun and self.kept(positions):
                runs.append(self.kept(positions))
        pieces = [
            (number, piece)
            for number, run in enumerate(runs)
            for piece in chunks(run, self.width)
            if self.teaches(piece)
        ]
        if self.packing != "best_fit":
            return pairs + [[piece] for _, piece in pieces]
        if "weights" in self.documents[0]:
            pieces = list(enumerate(piece for _, piece in pieces))
        together = 2**20
        if not isinstance(self.shuffle, str):  # a row's pieces must lie close together
            together = max(self.shuffle.tokens // 16 * len(self.documents) // len(self.tokens), 16)
        rows = []
        for _, part in itertools.groupby(pieces, lambda piece: piece[0] // together):
            own = [piece for _, piece in part]
            bins = best_fit([len(piece) + self.room for piece in own], self.width + self.room)
            rows += [[[p for item in items for p in own[item]]] for items in sorted(bins)]
        return rows

    def stop(self):
        """Note how far the epoch has come, as a length ends."""
        if self.draws is None:
            return
        epoch = self.row(self.unused(1)[0]).epoch
        given = [self.draws[n] for n in self.used if self.draws[n].epoch == epoch]
        if epoch != self.epoch:
            self.epoch, self.cells, self.spent = epoch, 0, set()
        self.cells += len(given) * self.width
        self.spent |= {p for row in given for side in row.sides for p in side}
        self.epoch += self.packing == "random"
        self.draws, self.used = None, set()

    def start(self, seq_len, longest, grain, bos_cells):
        """Go on at a new length."""
        taken = bos_cells + self.room
        self.width, self.pieces = seq_len - taken, 1
        if self.packing == "concat":
            self.width = min(self.width, (grain - taken) * seq_len // grain)
            self.pieces = longest // seq_len
        if self.packing in ("concat", "random"):
            self.usual = self.windows()
            place = math.ceil(self.cells / self.width) if self.packing == "concat" else 0
            self.cells = place * self.width
            self.draws = self.in_order(self.usual, self.epoch)[place:]
        else:
            self.usual = self.planned(set())
            self.draws = self.in_order(self.planned(self.spent), self.epoch)
        self.later = (self.in_order(self.usual, e) for e in itertools.count(self.epoch + 1))

    def in_order(self, rows, epoch):
        long_rows = self.shuffled(chunks(rows, self.pieces), epoch)
        return [Row(self.name, epoch, row) for pieces in long_rows for row in pieces]

    def row(self, number):
        while number >= len(self.draws):
            self.draws += next(self.later)
        return self.draws[number]

    def unused(self, count):
        free = itertools.filterfalse(self.used.__contains__, itertools.count())
        return list(itertools.islice(free, count))


class Step(NamedTuple):
    rows: list
    """None stands for a row after the last epoch."""
    width: int
    skipped: list


def cuttings_of(plans):
    """`plans` has the lengths that were given when the run began, and each time it resumed."""
    cuttings = {}
    for step, lengths in plans.items():
        cuttings = {first: cutting for first, cutting in cuttings.items() if first < step}
        for first in sorted(first for first in lengths if first >= step):
            if not cuttings or at(cuttings, first)[0] % lengths[first]:
                later = [length for own, length in lengths.items() if own >= first]
                cuttings[first] = max(later), math.gcd(*later)
    return cuttings


def steps(
    sources,
    *,
    lengths,
    cuttings,
    sizes,
    weights,
    skip=(),
    bos=None,
    window=1,
    round_to=1,
    epochs=None,
    drop_last=False,
    version=2,
):
    """The rows of each step. Schedules go by first step, and weights are whole numbers."""
    some = next(iter(sources.values()))
    is_bucketed, bos_cells = some.packing == "bucketed", int(bos is not None)

    latest = {}  # the epoch of each source's last draw in the stage

    def cells(row):
        return row.length + sources[row.source].room + bos_cells if row else 0

    def row_of(name, number):
        row = sources[name].row(number)
        return row if row.epoch < (epochs or math.inf) else None

    def plan(turn, size, stage, dealt):
        """The next turns' draws: one turn, or a window of them under bucketing."""
        count = 1
        if is_bucketed:
            most = min(len(sources[n].usual) * sum(stage.values()) // w for n, w in stage.items())
            count = max(1, min(window, most // size))
        names = list(itertools.islice(interleaved(stage), dealt, dealt + count * size))
        free = {name: iter(sources[name].unused(len(names))) for name in stage}
        draws = [(name, next(free[name])) for name in names]
        if not is_bucketed:
            return [draws]
        if version > 1 or len(stage) == 1:
            draws = within_epochs(chunks(draws, size))
        by_length = sorted(range(len(draws)), key=lambda i: cells(row_of(*draws[i])))
        cut = [sorted(part) for part in chunks(by_length, size)]
        order = range(len(cut))
        if some.shuffle != "none":
            order = sorted(order, key=lambda i: draw(key_of("buckets", some.seed), turn + i))
        return [[draws[i] for i in cut[number]] for number in order]

    def within_epochs(turns):
        """Join turns until one has the first draw of a source's next epoch."""
        joined = []
        for draws in turns:
            found = [(name, sources[name].row(number).epoch) for name, number in draws]
            if joined and any(epoch != latest.get(name, epoch) for name, epoch in found):
                break
            joined += draws
            latest.update(found)
            if len(set(found)) > len(dict(found)):
                break
        return joined

    for step in itertools.count():
        seq_len, size = at(lengths, step), at(sizes, step)
        if not step or seq_len != at(lengths, step - 1):
            turn, current, current_size = 0, None, None
            stop = min((s for s in lengths if s > step and lengths[s] != seq_len), default=math.inf)
            stages = [at(weights, step), *(weights[s] for s in weights if step < s < stop)]
            for name, source in sources.items():
                source.stop()
                if any(stage.get(name) for stage in stages):
                    source.start(seq_len, *at(cuttings, step), bos_cells)
        stage = {name: weight for name, weight in at(weights, step).items() if weight}
        stage = {name: weight // math.gcd(*stage.values()) for name, weight in stage.items()}
        if stage != current:
            dealt = 0
        if (stage, size) != (current, current_size):
            current, current_size, planned = stage, size, []
            latest.clear()
        rows, skipped = [], []
        for _ in range(1 + dict(skip).get(step, 0)):
            skipped += rows
            planned = planned or plan(turn, size, stage, dealt)
            draws, dealt, turn = planned.pop(0), dealt + size, turn + 1
            for name, number in draws:
                sources[name].used.add(number)
            rows = [row_of(*own) for own in draws]
        if not (all(rows) if drop_last else any(rows)):
            return
        width = seq_len
        if is_bucketed:
            width = min(seq_len, math.ceil(max(map(cells, rows)) / round_to) * round_to)
        shift = draw(key_of("rotation", some.seed), turn - 1) % size if len(stage) > 1 else 0
        yield Step(rows[shift:] + rows[:shift], width, skipped)


PADDING = {"input_ids": 0, "targets": -100, "position_ids": 0, "segment_ids": 0, "weights": 0}


def spans_of(positions):
    """Cut positions into runs of one document, as (document, start, stop)."""
    runs = itertools.groupby(enumerate(positions), lambda item: (item[1][0], item[1][1] - item[0]))
    places = [(document, [place for _, (_, place) in run]) for (document, _), run in runs]
    return [(document, own[0], own[-1] + 1) for document, own in places]


def cells_of(positions, source, banned, bos):
    """One sequence, as a dict for each cell."""
    cells = []
    for segment, (document, start, stop) in enumerate(spans_of(positions), 1):
        found = []
        for token in ((document, place) for place in range(start, stop)):
            target = source.following[token]
            weight = 0 if target[0] in banned else source.value(target, "weights")
            target_id = source.value(target) if weight else -100
            found.append(
                {"input_ids": source.value(token), "targets": target_id, "weights": weight}
            )
        if segment == 1 and bos not in (None, found[0]["input_ids"]):
            found.insert(0, PADDING | {"input_ids": bos})
        for position, cell in enumerate(found):
            whole = cell | {"position_ids": position, "segment_ids": segment}
            cells.append(PADDING if document in banned else whole)
    return cells


def batch_of(step, sources, banned, bos=None):
    """A step's global batch as a dict of lists. `banned` has each source's set of documents."""
    firsts = [source.documents[0] for source in sources.values()]
    keys = [key for key in PADDING if key != "weights" or any("weights" in d for d in firsts)]
    prefixes = ["chosen_", "rejected_"] if "chosen_length" in firsts[0] else [""]
    batch = {prefix + key: [] for prefix in prefixes for key in keys}
    for row in step.rows:
        for side, prefix in enumerate(prefixes):
            cells = (
                cells_of(row.sides[side], sources[row.source], banned[row.source], bos)
                if row
                else []
            )
            assert len(cells) <= step.width
            cells += [PADDING] * (step.width - len(cells))
            for key in keys:
                batch[prefix + key].append([cell[key] for cell in cells])
    names = sorted(sources)
    return batch | {"source_ids": [names.index(row.source) if row else -1 for row in step.rows]}

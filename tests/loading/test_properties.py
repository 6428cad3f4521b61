"""The guarantees, across every combination of options, against the reference loader."""

import json
import os
import random
from collections import Counter
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import pytest

import tokenloom as tl
from tests.limits import limited
from tests.loading import reference
from tests.loading.support import Roomy, joined, numbered, ranks, without_repeats
from tokenloom.loading.packing import PACKINGS
from tokenloom.loading.state import from_dict
from tokenloom.reporting import replay

STEPS = 14
CASES = int(os.environ.get("LOADER_CASES", "100"))
"""Try a thousand after a change to the order."""
OVERFLOWS = ["split", "split", "truncate", "truncate_left", "drop"]


def random_documents(rng, form, first):
    """No id occurs twice. The last document gives a row under any options."""
    longest = rng.choice([3, 12, 25, 40])
    lengths = [rng.randint(0, longest) for _ in range(rng.randint(0, 24))]
    if form == "pairs":
        sides = [(2 + n // 2, 2 + rng.randint(0, n)) for n in [*lengths, 0]]
        found = zip(numbered(map(sum, sides), first), sides, strict=True)
        documents = [{"ids": ids, "chosen_length": chosen} for ids, (chosen, _) in found]
    else:
        documents = [{"ids": ids} for ids in numbered([*lengths, 2], first)]
    for document in documents if form != "text" else []:
        choices = [1] if document is documents[-1] else rng.choice([[0, 0, 0, 1], [0, 0.5, 1]])
        document["weights"] = rng.choices(choices, k=len(document["ids"]))
    return documents + [{"ids": []}] * (form == "text" and rng.random() < 0.2)


def write_source(rng, documents, out):
    """Return the documents as a dataset or as a view, and a way to make views of some of them."""
    places = range(len(documents))
    if rng.random() < 0.3:
        places = sorted(rng.sample(range(3 * len(documents)), len(documents)))
    own = dict(zip(places, documents, strict=True))
    other = max(documents, key=lambda document: len(document["ids"]))
    whole = tl.write([own.get(place, other) for place in range(places[-1] + 1)], out)

    def view(chosen, *, with_others=True):
        mask = np.full(len(whole), with_others)
        mask[places] = [number in chosen for number in range(len(places))]
        return whole.where(mask)

    is_whole = len(whole) == len(documents)
    return whole if is_whole else view(range(len(documents)), with_others=False), view


def at_some_steps(rng, value, most=2, first=0):
    return {step: value() for step in sorted(rng.sample(range(first, STEPS), rng.randint(0, most)))}


def stages(rng, value, most=2):
    return {0: value()} | at_some_steps(rng, value, most, first=1)


def random_sources(rng, seed):
    names = rng.choice([["default"], ["web", "code"], ["c", "a", "b"]])
    blocks = tl.BlockShuffle(tokens=rng.randint(1, 60), lanes=rng.randint(1, 5))
    shuffle, has_pairs = rng.choice(["full", "full", "none", blocks]), rng.random() < 0.12
    kinds = ["concat", "concat", "best_fit", "best_fit", "padded"] + ["random"] * (
        shuffle == "full"
    )
    kinds = ["bucketed"] if rng.random() < 0.3 else ["padded"] if has_pairs else kinds
    kinds = kinds if rng.random() < 0.5 else [rng.choice(kinds)]
    sources = {}
    for number, name in enumerate(names):
        form = "pairs" if has_pairs else rng.choice(["text", "text", "weighted"])
        documents = random_documents(rng, form, 20_000 * number + 1)
        overflow = rng.choice(OVERFLOWS[2:] if has_pairs else OVERFLOWS)
        room = 0 if has_pairs else rng.choice([0, 0, 1, 3])
        packing = rng.choice(kinds)
        sources[name] = reference.Source(name, documents, packing, overflow, room, seed, shuffle)
    return sources


@dataclass
class Run:
    """A run that is stopped twice. Until `told`, the loader may not know of later changes."""

    sources: dict
    rules: dict
    bans: dict
    told: int

    @classmethod
    def random(cls, rng):
        sources = random_sources(rng, rng.randint(0, 3))
        packings = {source.packing for source in sources.values()}
        bos = rng.choice([None, None, 1, 65_000])
        unit = (bos is not None) + max(s.room for s in sources.values()) + rng.randint(1, 4)
        multiples = rng.choice([[1, 2, 4], [1, 2, 4], [1, 2, 3, 6], [2]])
        lengths = {0: 2, 1: 3}
        while any(max(lengths.values()) % length for length in lengths.values()):
            lengths = without_repeats(stages(rng, lambda: unit * rng.choice(multiples), most=4))

        def weights():
            return {name: rng.randint(0, 5) for name in sources} | {rng.choice(list(sources)): 2}

        def ban():
            names = rng.sample(list(sources), rng.randint(1, len(sources)))
            sizes = {name: len(sources[name].documents) for name in names}
            return {name: rng.choices(range(n), k=1 + n // 4) for name, n in sizes.items()}

        rules = {
            "lengths": lengths,
            "sizes": stages(rng, lambda: rng.randint(1, 7)),
            "weights": stages(rng, weights),
            "skip": at_some_steps(rng, lambda: rng.randint(1, 4)),
            "bos": bos,
            "epochs": rng.choice([None, 1, 2, 3]) if len(sources) == 1 else None,
            "drop_last": rng.random() < 0.4,
        }
        if "random" in packings:
            rules["epochs"] = None
        if "bucketed" in packings:
            rules |= {name: rng.randint(1, 5) for name in ("window", "round_to")}
        told = rng.randint(1, STEPS) if rng.random() < 0.4 else 0
        early = [length for step, length in lengths.items() if step < told]
        told *= not any(max(early) % length for length in early)
        is_one_mix = sum(map(bool, rules["weights"][0].values())) > 1 and len(lengths) == 1
        if "bucketed" in packings and is_one_mix and rules["window"] > 2:
            rules["version"] = 1
        return cls(sources, rules, at_some_steps(rng, ban), told)

    def known(self, stages, step):
        return {s: own for s, own in stages.items() if step >= self.told or s < self.told}

    def steps(self):
        plans = {step: self.known(self.rules["lengths"], step) for step in (0, self.told)}
        found = reference.steps(self.sources, cuttings=reference.cuttings_of(plans), **self.rules)
        return list(islice(found, STEPS))

    def banned(self, step):
        bans = [ban for first, ban in self.bans.items() if first <= step]
        return {name: {d for ban in bans for d in ban.get(name, ())} for name in self.sources}

    def loaders(self, datasets, bans, world_size, step):
        """Make the ranks' loaders, with what is known at a step."""
        rules, some = self.rules, next(iter(self.sources.values()))
        weights = self.known(rules["weights"], step)
        details = {name: rules[name] for name in ("window", "round_to") if name in rules}

        def packing(source):
            has_plan = source.packing not in ("concat", "random")
            own = {"overflow": source.overflow} | details if has_plan else {}
            return PACKINGS[source.packing](**own)

        return ranks(
            tl.Mix(datasets, weights=weights),
            world_size,
            seq_len=self.known(rules["lengths"], step),
            global_batch_size=self.known(rules["sizes"], step),
            skip=self.known(rules["skip"], step),
            ban=self.known(bans, step),
            packing={name: packing(source) for name, source in self.sources.items()},
            objective={n: Roomy(cells=s.room) for n, s in self.sources.items() if s.room},
            bos=rules["bos"] or False,
            source_ids=True,
            seed=some.seed,
            shuffle=some.shuffle,
            epochs=rules["epochs"],
            drop_last=rules["drop_last"],
            prefetch=False,
        )


@pytest.mark.filterwarnings("ignore:global_batch_size", "ignore:seq_len=.* was not planned")
@pytest.mark.filterwarnings("ignore:This bucketed mix resumes")
@pytest.mark.parametrize("case", range(CASES))
def test_any_world_size_resumed_anywhere_gives_the_reference_batches(tmp_path, case):
    rng = random.Random(case)
    while len(steps := (run := Run.random(rng)).steps()) < max(run.told, 1):
        continue
    expected = [
        reference.batch_of(step, run.sources, run.banned(number), run.rules["bos"])
        for number, step in enumerate(steps)
    ]
    with limited(
        shard_tokens=rng.choice([100, *[10_000] * 4]),
        ends_in_memory=rng.choice([0, *[1000] * 4]),
        plan_in_memory=rng.choice([0, *[64_000] * 4]),
        reads_before_mapping=rng.choice([0, 10**6]),
        old_files=True,
    ):
        datasets, views = {}, {}
        for name, source in run.sources.items():
            datasets[name], views[name] = write_source(rng, source.documents, tmp_path / name)
        has_views = rng.random() < 0.4
        bans = {
            step: {n: views[n](own) if has_views else own for n, own in ban.items()}
            for step, ban in run.bans.items()
        }
        first = run.told or rng.randint(0, len(steps))
        got, state = [], None
        if "version" in run.rules:
            (loader,) = run.loaders(datasets, bans, 1, 0)
            state = json.dumps(loader.state_dict() | {"bucketing_version": 1})
        for stop in (first, rng.randint(first, len(steps)), STEPS):
            start = len(got)
            loaders = run.loaders(
                datasets, bans, rng.choice([1, 1, 2, 3]) if stop < STEPS else 1, start
            )
            for loader in loaders if state else []:
                loader.load_state_dict(json.loads(state))
            sizes = (reference.at(run.rules["sizes"], step) for step in count(start))
            got += joined(loaders, stop - start, sizes)
            (state,) = {json.dumps(loader.state_dict(step=len(got))) for loader in loaders}
        for number, (batch, wanted) in enumerate(zip(got, expected, strict=True)):
            for key in batch | wanted:
                assert batch[key] == wanted[key], f"{key} of step {number}"
        check_addresses(loaders[0], run, steps)
        check_summary(loaders[0], run, steps)
        if not (has_views or any(source.room for source in run.sources.values())):
            again = replay.loader_of(from_dict(json.loads(state)), datasets)
            assert again.trace(last := len(steps) - 1) == loaders[0].trace(last)


def check_addresses(loader, run, steps):
    seen = []
    for number, step in enumerate(steps):
        banned = run.banned(number)
        rows = [
            [
                (row.source, *span)
                for side in (row.sides if row else [])
                for span in reference.spans_of(side)
                if span[0] not in banned[row.source]
            ]
            for row in step.rows
        ]
        if number % 3 == 2:
            traced = loader.trace(number)
            assert [[(s.source, s.document, s.start, s.stop) for s in r] for r in traced] == rows
        seen.append({span[:2] for row in rows for span in row})
    for name, source in run.sources.items():
        for document in range(len(source.documents))[::7]:
            start = document % 4
            found = [s for s, own in enumerate(seen) if s >= start and (name, document) in own]
            assert loader.steps_of(document, source=name, start=start, stop=len(seen)) == found


def check_summary(loader, run, steps):
    summary = loader.summary(steps=len(steps))
    assert json.loads(json.dumps(summary)) == summary and str(summary)
    given = Counter(row.source for step in steps for row in step.rows if row)
    skipped = Counter(row.source for step in steps for row in step.skipped)
    for name, own in summary["sources"].items():
        assert (own["rows"], own.get("skipped_rows", 0)) == (given[name], skipped[name])
        assert own.get("banned", 0) == len(run.banned(len(steps) - 1)[name])

"""The guarantees, across every combination of options, against the reference loader."""

import json
from itertools import count, islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenloom as tl
from tests.limits import limited
from tests.loading import reference
from tests.loading.support import joined, numbered, ranks
from tokenloom.loading.packing import PACKINGS

STEPS = 14
LENGTHS = st.lists(st.integers(0, 25), max_size=12).map(lambda lengths: [*lengths, 2])
BLOCKS = st.builds(tl.BlockShuffle, tokens=st.integers(1, 60), lanes=st.integers(1, 5))


def stages(values):
    later = st.dictionaries(st.integers(1, STEPS), values, max_size=2)
    return st.builds(lambda first, rest: {0: first, **rest}, values, later)


@pytest.mark.filterwarnings("ignore:global_batch_size")
@settings(max_examples=150)
@given(st.data())
def test_any_world_size_resumed_anywhere_gives_the_reference_batches(tmp_path_factory, data):
    names = data.draw(st.sampled_from([["default"], ["web", "code"], ["c", "a", "b"]]))
    sources = {name: numbered(data.draw(LENGTHS), 40_000 * i + 1) for i, name in enumerate(names)}
    stage = st.fixed_dictionaries(dict.fromkeys(names, st.integers(0, 5)))
    weights = data.draw(stages(stage.filter(lambda weights: any(weights.values()))))
    sizes = data.draw(stages(st.integers(1, 7)))
    options = {
        "seq_len": data.draw(st.integers(1, 12)),
        "seed": data.draw(st.integers(0, 3)),
        "shuffle": data.draw(st.sampled_from(["full", "none"]) | BLOCKS),
        "packing": data.draw(st.sampled_from(list(PACKINGS))),
    }
    details = {}
    if options["packing"] not in ("concat", "random"):
        overflows = ["split", "truncate", "truncate_left", "drop"]
        details["overflow"] = data.draw(st.sampled_from(overflows))
    if options["packing"] == "bucketed":
        details |= {name: data.draw(st.integers(1, 5)) for name in ("window", "round_to")}
    if len(names) == 1 and options["packing"] != "random":
        options["epochs"] = data.draw(st.sampled_from([None, 1, 2]))
    expected = reference.batches(sources, sizes=sizes, weights=weights, **options, **details)
    expected = list(islice(expected, STEPS))
    options["packing"] = PACKINGS[options["packing"]](**details)

    with limited(
        shard_tokens=data.draw(st.sampled_from([30, 1000])),
        ends_in_memory=data.draw(st.sampled_from([0, 1000])),
        plan_in_memory=data.draw(st.sampled_from([0, 64_000])),
        reads_before_mapping=data.draw(st.sampled_from([0, 10**6])),
        old_files=True,
    ):
        folder = tmp_path_factory.mktemp("sources")
        mix = tl.Mix({n: tl.write(d, folder / n) for n, d in sources.items()}, weights=weights)
        stop = data.draw(st.integers(0, len(expected)))
        before, after = (
            ranks(mix, data.draw(st.integers(1, 4)), global_batch_size=sizes, **options)
            for _ in range(2)
        )
        got = joined(before, stop, (reference.at(sizes, step) for step in count()))
        (state,) = {json.dumps(loader.state_dict()) for loader in before}
        for loader in after:
            loader.load_state_dict(json.loads(state))
        got += joined(after, STEPS - stop, (reference.at(sizes, step) for step in count(stop)))
        assert got == expected
        check_addresses(ranks(mix, 1, global_batch_size=sizes, **options)[0], sources, expected)


def check_addresses(loader, sources, expected):
    """Ids are unique, so the batches themselves tell which documents they hold."""
    for step, batch in enumerate(expected):
        for spans, ids in zip(loader.trace(step), batch["input_ids"], strict=True):
            traced = [i for s in spans for i in sources[s.source][s.document][s.start : s.stop]]
            assert traced == [id_ for id_ in ids if id_]
    seen = [{id_ for row in batch["input_ids"] for id_ in row} for batch in expected]
    for name, source in sources.items():
        for number, ids in list(enumerate(source))[::3]:
            start = number % 4
            steps = [step for step, found in enumerate(seen) if step >= start and found & set(ids)]
            assert loader.steps_of(number, source=name, start=start, stop=len(seen)) == steps

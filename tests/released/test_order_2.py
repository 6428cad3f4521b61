"""States of order version 2, with the batches that followed. Never remake them.

`bucketed_in_version_1.json` was written by the last release that had only order version 1.
"""

import json
from pathlib import Path

import pytest

import tokenloom as tl
from tests.loading.support import joined, ranks, take

HERE = Path(__file__).with_name("order_2")
RAMP = {0: 4, 3: 12, 7: 6}
OPTIONS = {
    "lengths": {"seq_len": RAMP},
    "lengths of blocks": {"seq_len": RAMP, "shuffle": tl.BlockShuffle(tokens=40, lanes=2)},
    "lengths of random": {"seq_len": RAMP, "packing": "random"},
    "lengths of best_fit": {"seq_len": RAMP, "packing": tl.BestFit(overflow="split")},
    "lengths of masked": {"seq_len": RAMP, "objective": tl.Masked(mask_id=1), "bos": 2},
    "unplanned length": {"seq_len": {0: 4, 3: 12}},
    "bucketed": {"seq_len": 6, "packing": tl.Bucketed(overflow="split", window=6, round_to=1)},
    "skip and ban": {"seq_len": 12, "skip": {2: 3, 7: 1}, "ban": {4: {"text": [1, 3]}}},
    "for each source": {
        "seq_len": 12,
        "packing": {"text": "concat", "weighted": tl.Padded(overflow="truncate")},
        "source_ids": True,
    },
}


def loaders_of(options, world_size=1):
    sources = {name: tl.open(HERE.with_name("format_1") / name) for name in ("text", "weighted")}
    mix = tl.Mix(sources, weights={0: {"text": 3, "weighted": 1}, 6: {"text": 2, "weighted": 1}})
    options = {"packing": "concat"} | options
    return ranks(mix, world_size, global_batch_size={0: 4, 3: 2}, seed=7, **options)


def saved_as(name):
    return json.loads((HERE / f"{name.replace(' ', '_')}.json").read_text())


@pytest.mark.parametrize("name", OPTIONS)
def test_a_state_resumes_with_the_same_batches(name):
    saved, loaders = saved_as(name), loaders_of(OPTIONS[name], 2)
    assert saved["state"]["order_version"] == 2
    for loader in loaders:
        loader.load_state_dict(saved["state"])
    assert joined(loaders, 12, [2] * 12) == saved["batches"]


def test_a_bucketed_mix_of_version_1_keeps_its_order_when_it_is_saved_again_and_steered():
    def resumed(state, **options):
        (loader,) = loaders_of(OPTIONS["bucketed"] | options)
        with pytest.warns(UserWarning, match="resumes in the order of version 1"):
            loader.load_state_dict(json.loads(json.dumps(state)))
        return loader

    saved = saved_as("bucketed in version 1")
    batches, first = saved["batches"], resumed(saved["state"])
    assert batches[:12] != saved_as("bucketed")["batches"]
    assert take(first, 4) == batches[:4]
    assert first.state_dict()["order_version"] == 1
    assert take(resumed(first.state_dict()), 26) == batches[4:]
    skipping = resumed(first.state_dict(), skip={10: 3})
    assert take(skipping, 5) == batches[4:5] + batches[8:12]
    assert take(resumed(skipping.state_dict(), skip={10: 3}), 18) == batches[12:]

"""Datasets and states that format 1 wrote, with the batches that followed. Never remake them."""

import json
from pathlib import Path

import pytest

import tokenloom as tl
from tests.support import cli, texts_of

HERE = Path(__file__).with_name("format_1")
WORDS = "warp weft shuttle heddle reed bobbin selvedge treadle twill é".split()  # noqa: SIM905
TEXTS = [" ".join(WORDS[first : first + 1 + first % 4]) for first in range(10)]
OPTIONS = {
    "concat": {},
    "random": {"packing": "random"},
    "block": {"shuffle": tl.BlockShuffle(tokens=40, lanes=2)},
    "masked": {"packing": "padded", "objective": tl.Masked(mask_id=1)},
    "holes": {"packing": "padded", "objective": tl.Holes(hole_id=1, end_hole_id=2)},
    "mix of best_fit": {"packing": tl.BestFit(overflow="split")},
    "mix of bucketed": {"packing": tl.Bucketed(overflow="truncate", window=4)},
}


def loader_of(name, **ranks):
    data = tl.open(HERE / "text")
    if name.startswith("mix"):
        weights = {0: {"text": 3, "weighted": 1}, 6: {"text": 1, "weighted": 1}}
        data = tl.Mix({"text": data, "weighted": tl.open(HERE / "weighted")}, weights=weights)
    sizes = {"seq_len": 12, "global_batch_size": {0: 4, 3: 2}}
    return tl.Loader(data, seed=7, **sizes, **OPTIONS[name], **ranks)


def test_the_datasets_open_whole():
    found = {}
    for split in ("train", "val"):
        data = tl.open(HERE / "text", split=split)
        assert [data.text(i) for i in range(len(data))] == texts_of(data) != []
        found |= {data.origin(i).record: data.text(i) for i in range(len(data))}
    assert found == dict(enumerate(TEXTS, 1)) and data.origin(0).file == "words.jsonl"
    assert not any(tl.check(HERE / name)["damaged"] for name in ("text", "weighted"))


@pytest.mark.filterwarnings("ignore:This bucketed mix resumes")
@pytest.mark.parametrize("name", OPTIONS)
def test_a_state_resumes_with_the_same_batches(name):
    saved = json.loads((HERE / f"{name.replace(' ', '_')}.json").read_text())
    for rank in range(2):
        loader = loader_of(name, rank=rank, world_size=2)
        loader.load_state_dict(saved["state"])
        for expected, batch in zip(saved["batches"], loader, strict=False):
            assert {k: v.tolist() for k, v in batch.items()} == {
                key: [rows[rank]] for key, rows in expected.items()
            }


def test_a_state_can_be_traced():
    first = json.loads((HERE / "concat.json").read_text())["batches"][0]["input_ids"][0]
    told = cli("trace", "concat.json", "--step=5", "--row=0", "--json", cwd=HERE).stdout
    assert [id_ for line in told.splitlines() for id_ in json.loads(line)["input_ids"]] == first

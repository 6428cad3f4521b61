import json
import shutil

import numpy as np
import pytest

import tokenloom as tl
from tests.support import build, cli, jsonl, put
from tokenloom.reporting import replay

WORDS = ["alpha\x1b[2J", "beta", "gamma", "delta", "epsilon"]


@pytest.fixture
def data(tmp_path):
    return build(put(tmp_path / "a.jsonl", jsonl(WORDS)), tmp_path / "d")


def test_a_step_gives_text_file_and_record_and_a_document_its_steps(data, tmp_path):
    loader = tl.Loader(data, seq_len=16, global_batch_size=2, packing="padded", shuffle="none")
    state = put(tmp_path / "s.json", json.dumps({"loader": loader.state_dict(step=6), "loss": 2}))
    assert cli("trace", state, "--step", 2, "--row", 1).stdout == (
        "--- row 1: default document 0, tokens 0:9 (a.jsonl, record 1)\nalpha\\x1b[2J\n"
    )
    assert "yet to come" in cli("trace", state, "--step", 6).stderr
    shutil.move(tmp_path / "d", tmp_path / "moved")
    assert "--data default=PATH" in cli("trace", state, "--step", 0).stderr
    moved = "--data", f"default={tmp_path / 'moved'}"
    assert cli("trace", state, "--document", 1, *moved).stdout.endswith("before 6: 0 3 5\n")
    spans = map(json.loads, cli("trace", state, "--step", 1, "--json", *moved).stdout.splitlines())
    assert [(span["text"], span["record"]) for span in spans] == [("gamma", 3), ("delta", 4)]
    tl.write([[1, 2]], tmp_path / "moved")
    assert "alpha" in cli("trace", state, "--step", 0, *moved).stdout  # from the earlier version
    shutil.rmtree(tmp_path / "moved/versions")
    assert "has other tokens" in cli("trace", state, "--step", 0, *moved).stderr


@pytest.mark.filterwarnings("ignore:The mix has the tokenizer")
@pytest.mark.parametrize(
    "options",
    [
        {"packing": tl.Bucketed(window=3, overflow="truncate_left"), "seed": 5},
        {"packing": "best_fit", "shuffle": tl.BlockShuffle(tokens=9, lanes=2)},
        {"objective": tl.Holes(hole_id=1, end_hole_id=2, spare_ids=[97]), "pad_id": 3},
        {"epochs": 1},
    ],
)
def test_a_state_alone_brings_back_its_loader(data, tmp_path, options):
    path = put(tmp_path / "a.bin", np.uint16([5, 6, 7, 0, 8, 0, *range(9, 40), 0]).tobytes())
    sources = {"own": data, "other": tl.open(path, dtype=np.uint16, eos_id=0)}
    mix = tl.Mix(sources, weights={0: {"own": 1}, 2: {"own": 0.3, "other": 0.7}})
    sizes = {"seq_len": 4, "global_batch_size": {0: 2, 1: 3}}
    loader = tl.Loader(data if "epochs" in options else mix, **sizes, **options)
    state = replay.read_state(put(tmp_path / "s.json", json.dumps(loader.state_dict())))
    again = replay.loader_of(state, replay.open_sources(state, [], tl.open))
    for step in range(4):
        assert again.batch(step)["targets"].tolist() == loader.batch(step)["targets"].tolist()


def test_data_from_a_list_and_a_relative_tokenizer_come_back_in_another_folder(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    tl.train_tokenizer([], "t", base="bytes", quiet=True)
    paths = [put(tmp_path / f"x={n}.tok16", bytes([97 + n, 0] * 2)) for n in range(2)]
    data = tl.open([path.name for path in paths], tokenizer="t")
    loader = tl.Loader(data, seq_len=3, global_batch_size=1)
    state = put(tmp_path / "s.json", json.dumps(loader.state_dict()))
    for flags in ([], ["--data", paths[0], "--data", f"default={paths[1]}"]):
        told = cli("trace", state, "--step", 0, *flags, cwd="/").stdout
        assert told.splitlines()[1::2] == ["aa", "b"]

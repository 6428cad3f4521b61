"""A dataset of format 2, with and without a table in its two versions. Never remake it."""

import json
from pathlib import Path

import tokenloom as tl
from tests.released.test_format_1 import TEXTS
from tests.support import texts_of

HERE = Path(__file__).with_name("format_2")


def test_the_latest_version_opens_whole():
    data = tl.open(HERE / "text")
    assert texts_of(data) == [data.text(i) for i in range(10)] == TEXTS
    assert data.origin(9) == tl.Origin("words.jsonl", 10)
    assert not tl.check(data)["damaged"]


def test_a_state_resumes_on_the_earlier_version():
    saved = json.loads((HERE / "first.json").read_text())
    data = tl.open(HERE / "text", version=saved["version"])
    loader = tl.Loader(data, seq_len=12, global_batch_size=2, seed=7, steps=5)
    loader.load_state_dict(saved["state"])
    assert texts_of(data) == TEXTS[:4]
    assert [batch["targets"].tolist() for batch in loader] == saved["targets"]

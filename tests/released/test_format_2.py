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


def test_attributes_and_a_saved_view_open_and_resume():
    saved = json.loads((HERE / "view.json").read_text())
    view = tl.open(HERE / "view")
    assert texts_of(view) == [text for number, text in enumerate(TEXTS) if number % 3]
    assert view.attributes("n", "size").to_pydict() == {
        "n": [1, 2, 4, 5, 7, 8],
        "size": list(map(len, texts_of(view))),
    }
    loader = tl.Loader(view, seq_len=12, global_batch_size=2, seed=7, steps=5)
    loader.load_state_dict(saved["state"])
    assert [batch["targets"].tolist() for batch in loader] == saved["targets"]

"""A folder that format 1 built, with its receipts and sources. Never remake it."""

import shutil
from pathlib import Path

import pytest

import tokenloom as tl
from tests.support import contents, put, texts_of
from tokenloom.building.build import run_build
from tokenloom.building.options import BuildOptions

TEXTS = [f"{word} and shuttle" for word in ("reed", "warp", "weft")]


@pytest.fixture
def folder(tmp_path, limits):
    limits(group_bytes=2)  # as when it was built, so that each file is a unit
    return shutil.copytree(Path(__file__).with_name("format_1_build"), tmp_path / "copy")


def units_built(folder, **options):
    options = BuildOptions(folder / "in", folder / "out", tokenizer="bytes", quiet=True, **options)
    return run_build(options).facts()["units"]["built"]


def test_a_rerun_tokenizes_nothing_and_states_still_resume(folder):
    old, shards = tl.open(folder / "out"), contents(folder / "out/shards")
    before = tl.Loader(old, seq_len=4, global_batch_size=2)
    assert units_built(folder) == units_built(folder, prune=True) == 0
    assert contents(folder / "out/shards") == shards
    after = tl.Loader(tl.open(folder / "out"), seq_len=4, global_batch_size=2)
    after.load_state_dict(before.state_dict(step=3))
    assert next(iter(after))["targets"].tolist() == before.batch(3)["targets"].tolist()


@pytest.mark.parametrize("keeps_receipts", [True, False])
def test_it_becomes_an_earlier_version_when_its_sources_grow(folder, keeps_receipts):
    version = tl.open(folder / "out").version
    assert texts_of(tl.open(folder / "out", version=version)) == TEXTS
    if not keeps_receipts:
        shutil.rmtree(folder / "out/receipts")
    put(folder / "in/yarn.txt", "yarn")
    assert units_built(folder) == (1 if keeps_receipts else 4)
    assert texts_of(tl.open(folder / "out", version=version)) == TEXTS
    units_built(folder, prune=True)
    assert texts_of(tl.open(folder / "out")) == [*TEXTS, "yarn"]
    assert len(list(folder.rglob("*.tokens"))) == 4


@pytest.mark.parametrize("workers", [1, 2])
def test_one_of_its_receipts_under_another_key_is_not_trusted(folder, workers):
    shutil.copy(*sorted(folder.glob("out/receipts/*"))[:2])
    assert units_built(folder, workers=workers) == 1
    assert texts_of(tl.open(folder / "out")) == TEXTS


def test_attributes_and_views_can_be_added_to_it(folder):
    old = tl.open(folder / "out")
    state = tl.Loader(old, seq_len=4, global_batch_size=2).state_dict(step=3)
    old[1:].save(folder / "rest")
    tl.annotate(old, "word", lambda texts: [text[:4] for text in texts], quiet=True)
    assert units_built(folder, keep="text", prune=True) == 0
    data = tl.open(folder / "out")
    assert data.attributes("text", "word").to_pydict() == {
        "text": TEXTS,
        "word": ["reed", "warp", "weft"],
    }
    tl.Loader(data, seq_len=4, global_batch_size=2).load_state_dict(state)
    assert texts_of(tl.open(folder / "rest")) == TEXTS[1:]

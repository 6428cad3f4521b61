"""Whole-document packings, and their plans in the cache."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenloom as tl
from tests.loading import reference
from tests.loading.support import numbered, ranks, take
from tokenloom.loading.packing import planning
from tokenloom.loading.packing.best_fit import best_fit

LENGTHS = [1, 2, 9, 10, 30, 5, 17, 4, 4, 6] * 7


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path / "cache"))
    return tl.write(numbered(LENGTHS), tmp_path / "d")


@given(st.lists(st.integers(1, 20), max_size=60))
def test_the_histogram_packs_as_plain_best_fit_decreasing_does(lengths):
    bins, places = best_fit(np.array(lengths, np.int64), 20)
    for number, items in enumerate(reference.best_fit(lengths, 20)):
        assert bins[items].tolist() == [number] * len(items)
        assert places[items].tolist() == list(range(len(items)))


@pytest.mark.parametrize("kind", [tl.BestFit, tl.Padded, tl.Bucketed])
@pytest.mark.parametrize(
    ("overflow", "lost"), [("split", 0), ("truncate", 30), ("truncate_left", 30), ("drop", 54)]
)
def test_each_target_comes_once_an_epoch_or_is_counted(data, kind, overflow, lost, limits):
    limits(plan_group=16)
    loaders = ranks(
        data, 2, seq_len=8, global_batch_size=6, epochs=1, packing=kind(overflow=overflow)
    )
    steps = [list(loader) for loader in loaders]
    assert len(steps[0]) == len(steps[1]) == len(loaders[0])
    targets = np.concatenate([batch["targets"].ravel() for batches in steps for batch in batches])
    counts = Counter(targets[targets >= 0].tolist())
    assert set(counts.values()) == {1}
    assert set(counts) <= {id_ for ids in numbered(LENGTHS) for id_ in ids[1:]}
    assert len(counts) == sum(LENGTHS) - len(LENGTHS) - 7 * lost
    summary = loaders[0].summary()
    (source,) = summary["sources"].values()
    assert source["positions_per_epoch"] == len(counts)
    assert sum(dropped["targets"] for dropped in source["dropped"].values()) == 7 * lost
    assert source["epochs"] == 1
    assert summary["padding_share"] == pytest.approx((targets < 0).mean(), abs=0.03)
    assert json.loads(json.dumps(summary)) == summary
    assert "nothing to predict: 7 documents" in str(summary)


def test_overflow_error_gives_counts_and_choices_at_construction(data):
    with pytest.raises(tl.Error, match=r'21 of its 70 documents.*needs 29.*overflow="drop"'):
        tl.Loader(data, seq_len=8, global_batch_size=2, packing=tl.Padded(overflow="error"))


def test_a_row_with_nothing_to_learn_is_dropped_and_counted(tmp_path):
    long_prompt = {"ids": range(1, 24), "weights": [0] * 20 + [1] * 3}
    data = tl.write([long_prompt, {"ids": [7, 8], "weights": [0, 1]}], tmp_path / "d")
    packing = tl.Padded(overflow="truncate")
    loader = tl.Loader(data, seq_len=16, global_batch_size=1, epochs=1, packing=packing)
    assert [batch["targets"][0][0] for batch in take(loader)] == [8]
    assert loader.summary()["sources"]["default"]["dropped"] == {
        "truncated": {"documents": 1, "targets": 3},
        "nothing to learn": {"documents": 1, "targets": 0},
    }


def test_features_come_one_vector_a_row(tmp_path):
    documents = [{"ids": [i, i + 1], "features": [i, -i]} for i in range(1, 6)]
    data = tl.write(documents, tmp_path / "d")
    for batch in tl.Loader(data, seq_len=4, global_batch_size=2, epochs=1, packing="padded"):
        assert batch["features"][:, 0].tolist() == batch["input_ids"][:, 0].tolist()
    with pytest.raises(tl.Error, match="one document in each row"):
        tl.Loader(data, seq_len=4, global_batch_size=2, packing="best_fit")


def test_a_plan_is_made_once_and_a_lost_or_damaged_one_again(data, tmp_path, monkeypatch):
    def batches():
        return take(tl.Loader(data, seq_len=8, global_batch_size=4, packing="best_fit"), 20)

    expected = batches()
    with monkeypatch.context() as patch:
        patch.delattr(planning, "plan_groups")
        assert batches() == expected
    for path in (tmp_path / "cache/plans").glob("*/shards/*"):
        path.write_bytes(path.read_bytes()[::-1])
        assert batches() == expected
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("a file, so that nothing can be cached")
    assert batches() == expected

"""Whole-document packings, and their plans in the cache."""

import json
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenloom as tl
from benchmarks.stores import write_lengths
from tests.loading import reference
from tests.loading.support import numbered, ranks, take
from tests.support import python
from tokenloom.core.hashing import checksum
from tokenloom.io.local_file import LocalFile
from tokenloom.loading.packing import planning
from tokenloom.loading.packing.best_fit import best_fit, best_fit_in_parts
from tokenloom.loading.packing.bits import WORD, PackedTables, pack_table
from tokenloom.store.column import Column, Extent
from tokenloom.store.lock import lock_folder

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


@pytest.mark.parametrize("capacity", [20, 127, 128, 255, 40_000])
@pytest.mark.parametrize("count", [1, 12])
def test_parts_are_packed_as_if_each_were_alone(capacity, count):
    generator = np.random.default_rng(capacity)
    lengths = generator.integers(1, capacity + 1, 200) // generator.integers(1, 5, 200) + 1
    lengths, parts = np.minimum(lengths, capacity), np.sort(generator.integers(0, count, 200)) * 2
    bins, places = best_fit_in_parts(lengths, parts, capacity)
    for part in np.unique(parts):
        own = np.flatnonzero(parts == part)
        for number, items in enumerate(reference.best_fit(lengths[own].tolist(), capacity)):
            assert bins[own[items]].tolist() == [own[0] + number] * len(items)
            assert places[own[items]].tolist() == list(range(len(items)))


def test_packed_fields_of_every_width_are_read_back(tmp_path):
    generator = np.random.default_rng(0)
    tables = [[generator.integers(0, 1 << w, 70) for w in (n, 0, n * 7 % 58)] for n in range(58)]
    shapes, words = zip(*map(pack_table, tables), strict=True)
    (path := tmp_path / "words").write_bytes(content := np.concatenate(words).tobytes())
    file = LocalFile.just_checked(str(path), len(content), checksum(content))
    column = Column([Extent(file, len(content) // 8, WORD)])
    packed = PackedTables(column, np.cumsum([0, *map(len, words[:-1])]), shapes)
    for first, count in [(0, 70), (69, 1), (13, 20)]:
        found = packed.read(np.arange(58), np.full(58, first), np.full(58, count))
        assert np.array_equal(found, np.hstack([np.array(t)[:, first:][:, :count] for t in tables]))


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
    (path,) = (tmp_path / "cache/plans").rglob("*.plan")
    path.write_bytes(path.read_bytes()[::-1])
    assert batches() == expected
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("a file, so that nothing can be cached")
    assert batches() == expected


@pytest.mark.parametrize("in_memory", [0, 5000, 10**6])
@pytest.mark.parametrize("kind", [tl.BestFit, tl.Padded])
def test_masked_and_long_documents_in_several_groups_give_the_plainly_packed_rows(
    tmp_path, monkeypatch, limits, kind, in_memory
):
    monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path / "cache"))
    limits(plan_group=50, plan_weighted_lot=7, plan_in_memory=in_memory, plan_decoded_at_once=3)
    generator = np.random.default_rng(0)
    documents = numbered(generator.lognormal(2, 1.5, 200).astype(int) + 1)
    learned = generator.random(documents[-1][-1] + 1) < 0.15
    learned[documents[50][0] : documents[100][0]] = False  # a whole group gives no row
    expected = []
    for first in range(0, 200, 50):
        group = documents[first : first + 50]
        pieces = [ids[:-1][at : at + 8] for ids in group for at in range(0, len(ids) - 1, 8)]
        pieces = [piece for piece in pieces if learned[np.add(piece, 1)].any()]
        bins = [[number] for number in range(len(pieces))]
        if kind is tl.BestFit:
            bins = sorted(reference.best_fit([len(piece) for piece in pieces], 8))
        expected += [[id_ for item in items for id_ in pieces[item]] for items in bins]

    records = [{"ids": ids, "weights": learned[ids].astype(int)} for ids in documents]
    options = {"seq_len": 8, "global_batch_size": 1, "epochs": 1, "shuffle": "none"}
    loader = tl.Loader(tl.write(records, tmp_path / "d"), packing=kind(overflow="split"), **options)
    assert [[id_ for id_ in batch["input_ids"][0] if id_] for batch in take(loader)] == expected
    for number, ids in enumerate(documents):
        steps = [step for step, row in enumerate(expected) if set(row) & set(ids)]
        assert loader.steps_of(number) == steps


@pytest.mark.parametrize(
    ("median", "spread"), [(30, 0.6), (550, 1.1), (80_000, 0.9)], ids=["dialogues", "web", "books"]
)
def test_a_plan_takes_at_most_8_bytes_a_document(tmp_path, monkeypatch, median, spread):
    lengths = np.random.default_rng(0).lognormal(np.log(median), spread, 10_000).astype(int) + 2
    lengths[:10] = 5  # so that "drop" leaves something
    write_lengths(tmp_path / "d", lengths)
    for seq_len in (512, 8192):
        for kind in (tl.BestFit, tl.Bucketed):
            for overflow in ("split", "truncate", "truncate_left", "drop"):
                monkeypatch.setenv("TOKENLOOM_CACHE", str(cache := tmp_path / "cache"))
                options = {"seq_len": seq_len, "global_batch_size": 1}
                tl.Loader(tl.open(tmp_path / "d"), packing=kind(overflow=overflow), **options)
                files = [path for path in (cache / "plans").rglob("*") if path.is_file()]
                assert 0 < sum(path.stat().st_size for path in files) <= 8 * len(lengths)
                shutil.rmtree(cache)


def test_a_plan_has_the_same_bytes_on_any_number_of_cores(data, tmp_path, limits):
    plans = []
    for cores in (1, 5):
        limits(plan_group=4, planning_cores=lambda cores=cores: cores)
        tl.Loader(data, seq_len=8, global_batch_size=4, packing="best_fit")
        files = [path for path in (tmp_path / "cache/plans").rglob("*") if path.is_file()]
        plans.append({path: path.read_bytes() for path in files})
        shutil.rmtree(tmp_path / "cache")
    assert plans[0] == plans[1] != {}


def test_a_daemonic_fork_of_a_script_without_a_main_guard_can_plan(data, tmp_path):
    code = """
import multiprocessing, sys, tokenloom as tl
def plan(seq_len):
    tl.Loader(tl.open(sys.argv[1]), seq_len=seq_len, global_batch_size=1, packing="best_fit")
    print("planned", seq_len, flush=True)
plan(8)
worker = multiprocessing.get_context("fork").Process(target=plan, args=[9], daemon=True)
worker.start()
worker.join()
"""
    done = python(code, tmp_path / "d")
    assert (done.stdout, done.stderr) == ("planned 8\nplanned 9\n", "")


@pytest.mark.parametrize("terminal", [False, True])
def test_only_slow_planning_shows_its_progress(data, limits, capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "500")
    limits(plan_group=16, seconds_before_progress=1000)
    tl.Loader(data, seq_len=8, global_batch_size=4, packing="best_fit")
    assert capsys.readouterr().err == ""
    limits(seconds_before_progress=0)
    tl.Loader(data, seq_len=9, global_batch_size=4, packing="best_fit")
    shown = capsys.readouterr().err
    assert "/d: 16 of 70 documents" in shown
    assert ("70 of 70" in shown, "\x1b[" in shown) == (terminal, terminal)


def test_a_rank_that_waits_for_a_plan_says_so(data, tmp_path):
    tl.Loader(data, seq_len=8, global_batch_size=4, packing="best_fit")
    (entry,) = (tmp_path / "cache/plans").iterdir()
    (entry / "index.json").unlink()
    code = "import sys, tokenloom as tl\n"
    code += "tl.Loader(tl.open(sys.argv[1]), seq_len=8, global_batch_size=4, packing='best_fit')"
    with lock_folder(entry):
        command = [sys.executable, "-c", code, tmp_path / "d"]
        rank = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        said = rank.stderr.readline()
    assert (rank.communicate(timeout=60)[1], rank.returncode) == ("", 0)
    assert f"Waiting for another process, which is making the packing plan of {tmp_path}/d" in said

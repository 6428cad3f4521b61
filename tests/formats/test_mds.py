"""Reading MDS. MosaicML's own writer made the files, as mds/make.py says."""

import shutil

import pytest

import tokenloom as tl
from tests.formats.mds.make import DOCUMENTS, HERE
from tests.formats.test_opening import lists
from tests.formats.test_tables import targets
from tests.support import origins_of, put


@pytest.fixture
def copy(tmp_path):
    return lambda name, to=None: shutil.copytree(HERE / name, tmp_path / (to or name))


def test_arrays_are_found_among_other_columns_and_across_shards():
    assert lists(data := tl.open(HERE / "ndarray")) == DOCUMENTS
    assert origins_of(data)[2:] == [("shard.00000.mds", 3), ("shard.00001.mds", 1)]
    assert lists(tl.open(HERE / "rows/index.json")) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]


def test_bytes_need_their_width_and_a_wrong_one_is_noticed():
    assert lists(tl.open(HERE / "bytes", dtype="int64")) == DOCUMENTS
    with pytest.raises(tl.Error, match='Pass dtype="int64"'):
        tl.open(HERE / "bytes")
    for dtype in ("uint16", "int32"):
        with pytest.raises(tl.Error, match=f"read as {dtype}, every second id is 0"):
            tl.open(HERE / "bytes", dtype=dtype)


def test_labels_and_padding_count_and_pickles_are_never_loaded():
    with pytest.warns(UserWarning, match='and not "meta"'):
        data = tl.open(HERE / "chat")
    assert (lists(data), targets(data)) == ([[1, 2, 3, 4], [5, 6, 7]], [[3, 4], [6, 7]])
    with pytest.raises(tl.Error, match="holds pickles, which are never loaded"):
        tl.open(HERE / "pickled")


def test_parts_are_read_once_with_or_without_a_merged_index(copy):
    folder = copy("parts")
    assert lists(tl.open(folder)) == DOCUMENTS
    with pytest.raises(tl.Error, match="would count twice"):
        tl.open(folder / "*")
    (folder / "index.json").unlink()
    assert lists(tl.open(folder)) == lists(tl.open(folder / "*")) == DOCUMENTS
    (folder / "10/index.json").unlink()
    with pytest.raises(tl.Error, match="their writer has not finished"):
        tl.open(folder)


def test_subfolders_that_are_named_for_splits_stay_apart(copy, tmp_path):
    copy("ndarray", "train"), copy("parts/2", "val"), copy("rows", "train_small")
    with pytest.warns(UserWarning, match='only "train" is read, and not "train_small"'):
        assert lists(tl.open(tmp_path)) == DOCUMENTS
    assert lists(tl.open(tmp_path, split="val")) == DOCUMENTS[:1]


def test_a_missing_cut_or_changed_shard_is_refused_by_name(copy):
    shard = copy("ndarray") / "shard.00001.mds"
    whole = shard.read_bytes()
    with pytest.raises(tl.Error, match="Open its folder"):
        tl.open(shard)
    for data, message in ((whole[:-4], "bytes of"), (whole[:-4] + b"\1\0\0\0", "its xxh64 is")):
        with pytest.raises(tl.Error, match=rf"shard\.00001\.mds: damaged.*{message}"):
            tl.open(put(shard, data).parent)
    shard.unlink()
    with pytest.raises(tl.Error, match=r"lists shard\.00001\.mds, which is missing"):
        tl.open(shard.parent)

"""Reading Parquet and Arrow that hold token ids."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import tokenloom as tl
from tests.formats.test_opening import DOCUMENTS, lists
from tests.support import build, cli, origins_of, put


def table(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=3)
    return path


def targets(data):
    """What a loader predicts in each document."""
    options = {"seq_len": 40, "global_batch_size": len(data), "shuffle": "none"}
    batch = tl.Loader(data, packing="padded", **options).batch(0)
    return [row[row != -100].tolist() for row in batch["targets"]]


@pytest.mark.parametrize(
    "column",
    [
        pa.array(DOCUMENTS, pa.list_(pa.uint16())),
        pa.array(DOCUMENTS, pa.large_list(pa.int64())),
        pa.array(DOCUMENTS, pa.list_view(pa.uint64())),
        pa.array([[ids] for ids in DOCUMENTS]),
    ],
    ids=lambda column: str(column.type),
)
def test_every_kind_of_list_gives_the_same_documents(tmp_path, column, limits):
    limits(converted_tokens=8)
    feather.write_feather(pa.table({"text": list("abcd"), "input_ids": column}), tmp_path / "a")
    assert lists(tl.open(tmp_path / "a")) == DOCUMENTS


def test_lists_of_one_length_are_rows(tmp_path):
    rows = pa.array([[1, 2, 3], [4, 5, 6]], pa.list_(pa.int32(), 3))
    loader = tl.Loader(
        tl.open(table(tmp_path / "a.parquet", tokens=rows)),
        seq_len=2,
        global_batch_size=2,
        shuffle="none",
    )
    assert loader.batch(0)["targets"].tolist() == [[2, 3], [5, 6]]


def test_a_token_has_a_loss_only_if_the_labels_and_every_mask_give_it_one(tmp_path):
    path = table(
        tmp_path / "a.parquet",
        input_ids=[[1, 2, 3, 4, 5, 6], [7, 8]],
        labels=[[1, -100, 3, 4, 5, 6], [7, 8]],
        completion_mask=[[1, 1, 0, 1, 1, 1], [0, 1]],
        assistant_masks=[[True, True, True, False, True, True], [True, True]],
        loss_mask=[[1.0, 1.0, 1.0, 1.0, 0.0, 1.0], [1.0, 1.0]],
    )
    data = tl.open(path)
    assert targets(data) == [[6], [8]]
    batch = tl.Loader(data, seq_len=6, global_batch_size=1).batch(0)
    assert batch["input_ids"].tolist() == [[1, 2, 3, 4, 5, 7]]  # packed as conversations are


def test_padding_on_either_side_is_removed_and_counted(tmp_path):
    ids = [[9, 9, 1, 2], [3, 9, 9, 9], [9, 9, 9, 9], [4, 9, 5, 6]]
    mask = [[0, 0, 1, 1], [1, 1, 0, 0], [0, 0, 0, 0], [1, 1, 1, 1]]
    positions = [[1, 1, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0], [0, 1, 2, 3]]
    path = table(
        tmp_path / "a.parquet",
        input_ids=ids,
        labels=ids,
        attention_mask=mask,
        position_ids=positions,
    )
    data = tl.open(path)
    assert lists(data) == [[1, 2], [3, 9], [], [4, 9, 5, 6]]
    assert "weights" not in tl.Loader(data, seq_len=2, global_batch_size=1).batch(0)
    assert "padding_removed=8" in cli("info", path).stdout


def test_a_mask_that_first_shows_in_a_later_file_is_kept(tmp_path):
    table(tmp_path / "1.parquet", input_ids=[[1, 2, 3]])
    table(tmp_path / "2.parquet", input_ids=[[4, 5]], labels=[[4, 5]], token_type_ids=[[0, 1]])
    table(tmp_path / "10.parquet", input_ids=[[6, 7, 8]], labels=[[-100, -100, 8]])
    data = tl.open(tmp_path)
    assert targets(data) == [[2, 3], [5], [8]]
    loader = tl.Loader(data, seq_len=7, global_batch_size=1, packing="concat")
    assert loader.batch(0)["token_type_ids"].tolist() == [[0, 0, 0, 0, 1, 0, 0]]


@pytest.mark.parametrize(
    "borders",
    [
        {"seq_lengths": [[2, 1, 2], [], [1, 2]]},
        {"position_ids": [[0, 1, 0, 0, 1], [], [0, 0, 1]]},
        {"attention_mask": [[1, 1, 2, 3, 3], [], [1, 2, 2]]},
    ],
)
def test_packed_rows_are_cut_into_their_documents(tmp_path, borders):
    data = tl.open(
        table(tmp_path / "a.parquet", input_ids=[[1, 2, 3, 4, 5], [], [6, 7, 8]], **borders)
    )
    assert lists(data) == [[1, 2], [3], [4, 5], [], [6], [7, 8]]
    assert origins_of(data) == [("a.parquet", row) for row in (1, 1, 1, 2, 3, 3)]


@pytest.mark.parametrize(
    ("name", "last", "message"),
    [
        ("labels", [2, 3, -100], "row 5, position 0: .* Shift the labels back"),
        ("labels", [-1, 2, 3], "row 5, position 0: .* has -1 where .* Mend the labels"),
        ("labels", [1, 2], 'row 5: "labels" has 2 values, but "input_ids" has 3'),
        ("labels", None, 'row 5: "labels" is null'),
        ("loss_mask", [1, 1, 2], "row 5, position 2: .* only 0 and 1"),
        ("seq_lengths", [1, 1], 'row 5: "seq_lengths" adds up to 2'),
        ("input_ids", [1, None], 'row 5: "input_ids" holds a null'),
        ("input_ids", [1, -100], "record 5 has the id -100"),
        ("input_ids", [1.5], '"input_ids" holds float64'),
    ],
)
def test_a_row_that_would_give_wrong_tokens_is_refused_by_number(tmp_path, name, last, message):
    columns = {"input_ids": [[1]] * 4 + [[1, 2, 3]], name: [[1]] * 4 + [last]}
    with pytest.raises(tl.Error, match=rf"a\.parquet.*{message}"):
        tl.open(table(tmp_path / "a.parquet", **columns))


def test_columns_that_might_have_mattered_are_named_at_every_opening(tmp_path):
    path = table(tmp_path / "a.parquet", input_ids=[[1]], labels=[7], my_mask=[[0]], url=["a"])
    for _ in range(2):
        with pytest.warns(UserWarning, match='and not "labels", "my_mask"\\.'):
            tl.open(path)


def test_build_and_open_each_point_to_the_other(tmp_path):
    ids = table(tmp_path / "ids.parquet", id=["a"], input_ids=[[1]])
    for field in ("text", "input_ids"):
        with pytest.raises(tl.Error, match=r"tokens already\. Open it with tl\.open"):
            build(ids, tmp_path / "out", text_field=field)
    assert len(build(ids, tmp_path / "out", text_field="id")) == 1
    with pytest.raises(tl.Error, match=r'\(it has "text"\).*`tokenloom build`'):
        tl.open(table(tmp_path / "text.parquet", text=["a"]))


def test_a_folders_splits_stay_apart_and_other_token_files_outrank_its_tables(tmp_path):
    table(tmp_path / "train-00000-of-00001.parquet", input_ids=[[1]])
    table(tmp_path / "validation-00000-of-00001.parquet", input_ids=[[2]])
    assert [lists(tl.open(tmp_path, split=name)) for name in ("train", "val")] == [[[1]], [[2]]]
    np.save(tmp_path / "a.npy", [3])
    with pytest.warns(UserWarning, match='left out "train-00000'):
        assert lists(tl.open(tmp_path)) == [[3]]


def test_an_arrow_stream_that_is_cut_between_batches_is_refused(tmp_path):
    batch, file = pa.record_batch({"input_ids": [[1, 0]]}), pa.BufferOutputStream()
    with pa.ipc.new_stream(file, batch.schema) as writer:
        writer.write_batch(batch)
    whole = file.getvalue().to_pybytes()
    assert lists(tl.open(put(tmp_path / "a.arrow", whole))) == [[1, 0]]
    with pytest.raises(tl.Error, match="ends too early"):
        tl.open(put(tmp_path / "b.arrow", whole[:-8]))
    with pytest.raises(tl.Error, match="more follows"):
        tl.open(put(tmp_path / "c.arrow", whole * 2))


def test_a_saved_dataset_gives_its_listed_files_and_not_what_map_left_behind(tmp_path):
    import datasets

    datasets.Dataset.from_dict({"input_ids": DOCUMENTS}).save_to_disk(tmp_path, num_shards=3)
    datasets.load_from_disk(tmp_path).map(lambda row: {"input_ids": [1]})
    assert list(tmp_path.glob("cache-*.arrow"))
    assert lists(tl.open(tmp_path)) == DOCUMENTS
    (
        tmp_path / json.loads((tmp_path / "state.json").read_text())["_data_files"][1]["filename"]
    ).unlink()
    with pytest.raises(tl.Error, match='lacks "data-00001'):
        tl.open(tmp_path)


def test_a_saved_dataset_dict_gives_one_split_and_asks_if_it_is_unclear_which(tmp_path):
    import datasets

    ids = {"train_sft": 1, "train_gen": 2, "validation": 3}
    splits = {name: datasets.Dataset.from_dict({"input_ids": [[n]]}) for name, n in ids.items()}
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    assert lists(tl.open(tmp_path, split="val")) == [[3]]
    assert lists(tl.open(tmp_path, split="train_gen")) == [[2]]
    with pytest.raises(tl.Error, match='Pass split="train_sft"'):
        tl.open(tmp_path)
    with pytest.raises(tl.Error, match='has no "test" split'):
        tl.open(tmp_path, split="test")

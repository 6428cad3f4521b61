"""Writing `.npy`, datatrove's `.ds` and Parquet, from datasets and from loaders."""

import itertools
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import tokenloom as tl
from tests.formats.test_opening import lists
from tests.loading.support import numbered
from tests.support import cli, contents, put

DOCUMENTS = numbered([5, 2, 30, 7, 12])
STREAM = list(range(1, 57))
CHATS = [
    {"ids": [1, 2, 3, 4, 5], "weights": [0, 0, 1, 1, 0]},
    {"ids": [5, 6, 7, 5], "weights": [0, 1, 0, 1]},
    {"ids": [5, 8, 5], "weights": [0, 1, 1]},
]


@pytest.fixture
def data(tmp_path):
    return tl.write(DOCUMENTS, tmp_path / "data", tokenizer="bytes")


def parquet(source, path, **options):
    tl.convert(source, path, to="parquet", **options)
    return pq.read_table(path).to_pylist()


def predictions(ids, targets, numbers):
    """List each target with the tokens that a model may see when it predicts it."""
    return [
        ([id_ for id_, n in zip(ids[: at + 1], numbers, strict=False) if n == numbers[at]], target)
        for at, target in enumerate(targets)
        if target != -100
    ]


def test_numpy_reads_the_stream_or_its_rows(data, tmp_path):
    tl.convert(data, tmp_path / "a.npy", to="npy")
    assert np.load(tmp_path / "a.npy", mmap_mode="r").tolist() == STREAM
    assert tl.convert(data, tmp_path / "b.npy", to="npy", seq_len=9)["padding"] == 4
    assert np.load(tmp_path / "b.npy").tolist() == np.reshape(STREAM + [256] * 4, (6, 10)).tolist()
    tl.convert(tl.write([[1], [70_000]], tmp_path / "wide"), tmp_path / "c.npy", to="npy")
    assert np.load(tmp_path / "c.npy").tolist() == [1, 70_000]


def test_a_long_document_is_written_in_pieces_or_refused_unread(data, tmp_path, limits):
    limits(converted_tokens=4, parquet_row_tokens=29)
    tl.convert(data, tmp_path / "a.ds", to="datatrove", shuffle=True)
    assert sorted(found := lists(tl.open(tmp_path / "a.ds"))) == DOCUMENTS != found
    with pytest.raises(tl.Error, match=r"document 2: has 30 tokens.*seq_len=2048"):
        tl.convert(data, tmp_path / "a.parquet", to="parquet")


@pytest.mark.parametrize("first", [1, 70_000])
def test_our_ds_files_equal_those_of_datatroves_writer(tmp_path, first):
    from datatrove.pipeline.tokens.tokenizer import TokenizedFile

    documents = numbered([5, 1, 3000], first)
    theirs = TokenizedFile(
        str(tmp_path / "theirs"), "a.ds", save_loss_metadata=True, token_size=4 if first > 1 else 2
    )
    for ids in documents:
        theirs.write(ids, np.array(ids) % 3 > 0)
    theirs.close()
    theirs.tokenizer_name_or_path = "Unknown Tokenizer"
    theirs.write_final_metadata()
    ours = tl.write([{"ids": d, "weights": np.array(d) % 3} for d in documents], tmp_path / "d")
    with pytest.warns(UserWarning) as told:
        tl.convert(ours, tmp_path / "ours/a", to="datatrove")
    assert contents(tmp_path / "ours") == contents(tmp_path / "theirs")
    assert "do not read" in str(told[0].message) and "count as 1" in str(told[1].message)


def test_real_datatrove_files_are_written_back_to_the_byte(fixtures, tmp_path):
    (theirs,) = fixtures.glob("datatrove/*.ds")
    tl.convert(tl.open(theirs), tmp_path / theirs.name, to="datatrove")
    for name in (theirs.name, f"{theirs.name}.index"):
        assert (tmp_path / name).read_bytes() == (theirs.parent / name).read_bytes()


def test_an_overwritten_ds_keeps_no_old_mask_and_names_the_tokenizer(data, tmp_path):
    put(tmp_path / "out/a.ds.loss", bytes(56))
    arguments = "convert", tmp_path / "data", "--out", tmp_path / "out/a.ds", "--to", "datatrove"
    assert "Pass --overwrite" in cli(*arguments).stderr
    assert json.loads(cli(*arguments, "--overwrite", "--json").stdout)["documents"] == 5
    assert sorted(written := contents(tmp_path / "out")) == ["a.ds", "a.ds.index", "a.ds.metadata"]
    assert written["a.ds.metadata"].startswith(b"bytes|2\n56\n")


@pytest.mark.slow
def test_datatroves_reader_gives_a_loaders_batches_in_order(data, tmp_path):
    import torch  # noqa: F401 (without it, datatrove has no such class)
    from datatrove.utils.dataset import DatatroveFolderDataset

    loader = tl.Loader(data, seq_len=8, global_batch_size=2, epochs=2)
    with pytest.warns(UserWarning, match="filled with 2 tokens of id 256"):
        tl.convert(loader, tmp_path / "out/a.ds", to="datatrove")
    theirs = DatatroveFolderDataset(str(tmp_path / "out"), 8, "*.ds", return_positions=True)
    batches = list(loader)
    ours = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    assert len(theirs) == len(ours["targets"]) == 14
    for number, real in enumerate(ours["segment_ids"] > 0):
        ids, positions = (theirs[number][key].numpy() for key in ("input_ids", "positions"))
        assert ids[:-1][real].tolist() == ours["input_ids"][number, real].tolist()
        assert ids[1:][real].tolist() == ours["targets"][number, real].tolist()
        assert positions[:-1][real].tolist() == ours["position_ids"][number, real].tolist()


def test_datasets_reads_ids_with_labels_that_are_not_shifted(tmp_path):
    import datasets

    path = tmp_path / "a.parquet"
    assert tl.convert(tl.write(CHATS, tmp_path / "d"), path, to="parquet")["columns_left_out"] == []
    assert datasets.Dataset.from_parquet(str(path), cache_dir=tmp_path / "cache").to_dict() == {
        "input_ids": [chat["ids"] for chat in CHATS],
        "labels": [[-100, -100, 3, 4, -100], [-100, 6, -100, 5], [-100, 8, 5]],
    }


def test_rows_of_a_dataset_record_where_its_documents_begin(data, tmp_path):
    rows = sorted(
        parquet(data, tmp_path / "a.parquet", seq_len=6, shuffle=True), key=lambda r: r["input_ids"]
    )
    assert [id_ for row in rows for id_ in row["labels"]] == STREAM
    sizes = [[5, 2], [7], [7], [7], [7], [2, 5], [2, 5], [7]]
    assert [row["seq_lengths"] for row in rows] == sizes
    assert rows[0]["position_ids"] == [0, 1, 2, 3, 4, 0, 1]


@pytest.mark.parametrize("packing", ["concat", "random", "best_fit", "padded", "bucketed"])
@pytest.mark.parametrize("masked", [False, True])
def test_parquet_has_each_target_of_a_loader_with_its_context(tmp_path, packing, masked, limits):
    limits(converted_tokens=40)
    documents = [*CHATS, {"ids": STREAM, "weights": np.arange(56) % 4 > 0}]
    data = tl.write([d if masked else d["ids"] for d in documents], tmp_path / "d")
    end = {"steps": 9} if packing == "random" else {"epochs": 2}
    loader = tl.Loader(data, seq_len=9, global_batch_size={0: 2, 2: 5}, packing=packing, **end)
    found = []
    for row in parquet(loader, tmp_path / "a.parquet"):
        ids, labels, sizes = row["input_ids"], row["labels"], row.get("seq_lengths")
        assert all(label in (id_, -100) for id_, label in zip(ids, labels, strict=True))
        numbers = np.repeat(range(len(sizes)), sizes) if sizes else [0] * len(ids)
        assert not sizes or row["position_ids"] == [n for size in sizes for n in range(size)]
        found.append(predictions(ids, labels[1:], numbers))
    keys = "input_ids", "targets", "segment_ids"
    rows = (row for batch in loader for row in zip(*(batch[k].tolist() for k in keys), strict=True))
    assert found == [predictions(*row) for row in rows if any(row[2])]


@pytest.mark.parametrize("bos", [False, 99])
@pytest.mark.parametrize("packing", ["concat", "best_fit", "padded", "bucketed"])
def test_parquet_has_a_steered_loaders_targets_and_keeps_emptied_rows(data, tmp_path, packing, bos):
    options = {"seq_len": {0: 4, 3: 8}, "global_batch_size": 3, "epochs": 3, "packing": packing}
    options |= {"skip": {2: 1}, "bos": bos, "source_ids": True}
    loader = tl.Loader(data, ban={0: [1], 4: [2]}, **options)
    with pytest.warns(match='no place for "source_ids"'):
        written, found = parquet(loader, tmp_path / "a.parquet"), []
    for row in written:
        ids, labels, sizes = row["input_ids"], row["labels"], row.get("seq_lengths")
        assert all(label in (id_, -100) for id_, label in zip(ids, labels, strict=True))
        numbers = np.repeat(range(len(sizes)), sizes) if sizes else [0] * len(ids)
        found.append(predictions(ids, labels[1:], numbers))
    keys = "input_ids", "targets", "segment_ids", "source_ids"
    rows = (row for batch in loader for row in zip(*(batch[k].tolist() for k in keys), strict=True))
    assert found == [predictions(*row) for *row, source in rows if source >= 0]
    assert [] in found


@pytest.mark.parametrize("packing", ["concat", "best_fit", "padded"])
def test_files_have_the_targets_of_filling_in_the_middle(data, tmp_path, packing):
    fim = tl.FIM(rate=0.7, prefix_id=91, middle_id=92, suffix_id=93)
    loader = tl.Loader(
        data, seq_len=16, global_batch_size=1, steps=9, packing=packing, objective=fim
    )
    found = []
    for row in parquet(loader, tmp_path / "a.parquet"):
        ids, sizes = row["input_ids"], row.get("seq_lengths")
        numbers = np.repeat(range(len(sizes)), sizes) if sizes else [0] * len(ids)
        found.append(predictions(ids, row["labels"][1:], numbers))
    rows = [[b[key][0].tolist() for key in ("input_ids", "targets", "segment_ids")] for b in loader]
    assert found == [predictions(*row) for row in rows]
    if packing != "best_fit":
        tl.convert(loader, tmp_path / "a.npz", to="npz")
        for ids, (_, targets, _) in zip(lists(tl.open(tmp_path / "a.npz")), rows, strict=True):
            assert ids[1:] == [target for target in targets if target != -100]


@pytest.mark.slow
def test_trls_collator_keeps_every_target_of_packed_conversations(tmp_path):
    from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

    data = tl.write(CHATS, tmp_path / "d")
    loader = tl.Loader(data, seq_len=9, global_batch_size=1, epochs=1, packing="best_fit")
    batch = DataCollatorForLanguageModeling(0)(parquet(loader, tmp_path / "a.parquet"))
    ids, labels, positions = (batch[k][0].tolist() for k in ("input_ids", "labels", "position_ids"))
    found = predictions(ids, labels[1:], np.cumsum(np.equal(positions, 0)))
    assert sorted(found) == [
        *(([1, 2], 3), ([1, 2, 3], 4)),
        *(([5], 6), ([5], 8), ([5, 6, 7], 5), ([5, 8], 5)),
    ]


def test_hidden_tokens_keep_their_places(data, tmp_path):
    objective = tl.Masked(probability=0.5, mask_id=200)
    loader = tl.Loader(data, seq_len=8, global_batch_size=7, steps=1, objective=objective)
    rows = parquet(loader, tmp_path / "a.parquet")
    assert [row["input_ids"] for row in rows] == loader.batch(0)["input_ids"].tolist()
    assert [row["labels"] for row in rows] == loader.batch(0)["targets"].tolist()


@pytest.mark.parametrize("to", ["npy", "tok16", "llmc", "tfrecord", "megatron", "npz", "datatrove"])
def test_every_format_has_a_mixs_rows_in_order(data, tmp_path, to, limits):
    limits(converted_tokens=20)
    mix = tl.Mix(
        {"a": data, "b": tl.write(numbered([11], 100), tmp_path / "b", tokenizer="bytes")},
        weights={0: {"a": 1}, 2: {"a": 1, "b": 3}},
    )
    loader = tl.Loader(mix, seq_len=5, global_batch_size=4, steps=5, microbatch_size=2)
    out = tmp_path / ("out.ds" if to == "datatrove" else f"out.{to}")
    options = {"records_per_file": 3} if to == "tfrecord" else {}
    written = tl.convert(loader, out, to=to, **options)
    assert (written["rows"], written["tokens"], written["padding"], loader.step) == (20, 120, 0, 0)
    rows = [np.append(b["input_ids"], b["targets"][..., -1:], axis=-1) for b in loader]
    assert list(itertools.chain(*lists(tl.open(out)))) == np.ravel(rows).tolist()


@pytest.mark.parametrize("to", ["npy", "tok32", "llmc", "tfrecord"])
def test_a_short_row_is_filled_so_that_later_rows_stay_in_place(tmp_path, to):
    data = tl.write([[1, 2, 3, 4, 5]], tmp_path / "d")
    loader = tl.Loader(data, seq_len=3, global_batch_size=3, epochs=2, shuffle="none", pad_id=9)
    with pytest.warns(UserWarning, match="filled with 4 tokens of id 9"):
        written = tl.convert(loader, out := tmp_path / f"a.{to}", to=to)
    assert (written["rows"], written["tokens"], written["padding"]) == (4, 12, 4)
    assert np.concatenate(list(tl.open(out))).tolist() == [1, 2, 3, 4, 4, 5, 9, 9] * 2


def test_a_loader_that_has_moved_gives_the_rest_of_its_run(data, tmp_path):
    loader = tl.Loader(data, seq_len=5, global_batch_size=2, epochs=1)
    whole = parquet(loader, tmp_path / "a.parquet")
    loader.seek(2)
    with pytest.warns(UserWarning, match="at step 2, so the rows begin there"):
        assert parquet(loader, tmp_path / "b.parquet") == whole[4:]
    loader.seek(6)
    with pytest.raises(tl.Error, match="which is its end"):
        parquet(loader, tmp_path / "c.parquet")


@pytest.mark.parametrize(
    ("loading", "converting", "message"),
    [
        ({"steps": None}, {}, "endless"),
        ({"rank": 1, "world_size": 2}, {}, "rank 1 of 2.*rank=0, world_size=1"),
        ({}, {"shuffle": True}, "its own rows and order"),
        ({}, {"seq_len": 3}, "its own rows and order"),
        ({"packing": "best_fit"}, {}, 'borders.*Pass to="parquet"'),
        ({"objective": tl.Masked(mask_id=9)}, {}, 'hides tokens.*Pass to="parquet"'),
        ({"data": CHATS}, {"to": "datatrove"}, 'loss mask.*Pass to="parquet"'),
        ({"data": [[1, 70_000, 2]]}, {"to": "tok16"}, "step 0: the id 70000 does not fit"),
        ({"seq_len": {0: 4, 1: 8}}, {}, 'schedule of lengths.*Pass to="parquet"'),
        ({"ban": {1: [0]}}, {"to": "megatron"}, 'bans.*Pass to="parquet"'),
        ({"bos": 1}, {}, 'bos.*Pass to="parquet"'),
        ({}, {"to": "tokenloom"}, "not a loader's rows"),
    ],
)
def test_a_loader_that_a_file_would_falsify_is_refused(
    data, tmp_path, loading, converting, message
):
    options = {"seq_len": 8, "global_batch_size": 2, "steps": 2, **loading}
    options["data"] = tl.write(loading["data"], tmp_path / "d") if "data" in loading else data
    with pytest.raises(tl.Error, match=message):
        tl.convert(tl.Loader(**options), tmp_path / "out/a", **{"to": "npy", **converting})
    assert not contents(tmp_path / "out")

import json
import os
import pickle
import sqlite3
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom as tl
from tests.loading.support import take
from tests.support import build, cli, put, python, reference_ids
from tokenloom.formats import tfrecord

DOCUMENTS = [[5, 6, 7, 0], [8, 0], [*range(9, 40), 0], [300, 65535, 0]]
FLAT = np.concatenate(DOCUMENTS)


def lists(dataset):
    return [ids.tolist() for ids in dataset]


def megatron(stem, sequences, marks):
    sizes = np.array(list(map(len, sequences)), "<i4")
    header = struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, 4, len(sizes), len(marks))
    tables = [sizes, np.int64(np.cumsum(sizes) - sizes) * 4, np.int64(marks)]
    put(stem.with_suffix(".bin"), np.int32(np.concatenate(sequences)).tobytes())
    return put(stem.with_suffix(".idx"), header + b"".join(table.tobytes() for table in tables))


def encoded_db(path, rows, done="yes"):
    with sqlite3.connect(path) as database:
        database.execute("CREATE TABLE encoded_contentfiles (id INTEGER PRIMARY KEY, data TEXT)")
        database.executemany("INSERT INTO encoded_contentfiles VALUES (?, ?)", rows)
        database.execute("CREATE TABLE meta AS SELECT 'done' AS key, ? AS value", [done])
    return path


def save(kind, folder):
    """A path, and the options that it needs to give DOCUMENTS."""
    folder.mkdir(exist_ok=True)
    path, cut = folder / f"a.{kind}", {"eos_id": 0}
    if kind in ("tok16", "tok32"):
        return put(path, FLAT.astype("<u2" if kind == "tok16" else "<i4").tobytes()), cut
    if kind == "bin":
        return put(path, np.uint16(FLAT).tobytes()), cut | {"dtype": np.uint16}
    if kind == "llmc":
        header = struct.pack("<3i", 20240801, 7, len(FLAT)).ljust(1024, b"\0")
        return put(folder / "a.bin", header + np.uint32(FLAT).tobytes()), cut
    if kind == "npy":
        np.save(path, FLAT.astype(">i8"))
        return path, cut
    if kind == "idx":
        return megatron(path, [[5], [6, 7, 0], *DOCUMENTS[1:]], [0, 2, 3, 4, 5]), {}
    if kind == "ds":
        put(folder / "a.ds.index", np.cumsum(list(map(len, DOCUMENTS))).tobytes())
        put(path, np.uint32(FLAT).tobytes())
    elif kind == "npz":
        np.savez_compressed(path, *DOCUMENTS)
    elif kind == "parquet":
        pq.write_table(pa.table({"input_ids": DOCUMENTS}), path)
    elif kind == "db":
        encoded_db(path, enumerate((".".join(map(str, ids)) for ids in DOCUMENTS), 1))
    else:
        tfrecord.write(path, [{"text": ids} for ids in DOCUMENTS], compression="zlib")
    return path, {}


KINDS = ["tok16", "tok32", "bin", "llmc", "npy", "idx", "ds", "npz", "db", "tfrecords", "parquet"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_loader_feature_works_on_every_format(tmp_path, kind):
    (path, options), own = save(kind, tmp_path / "a"), tl.write(DOCUMENTS, tmp_path / "own")
    data = pickle.loads(pickle.dumps(tl.open(path, **options)))
    assert lists(data) == DOCUMENTS
    assert (data.origin(2).file.split(".")[0], data.origin(2).record) == ("a", 3)
    moved = tl.open(save(kind, tmp_path / "b")[0], **options)
    for packing in ("concat", "random", "best_fit", "bucketed"):
        ours, theirs, resumed = (
            tl.Loader(
                tl.Mix({"it": source, "own": own}), seq_len=8, global_batch_size=9, packing=packing
            )
            for source in (data, own, moved)
        )
        assert take(ours, 3) == take(theirs, 3)
        resumed.load_state_dict(json.loads(json.dumps(ours.state_dict())))
        assert take(resumed, 2) == take(theirs, 2)
        assert ours.steps_of(2, source="it", stop=9) == theirs.steps_of(2, source="it", stop=9)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_file_is_refused_by_name(tmp_path, kind):
    path, options = save(kind, tmp_path)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(tl.Error, match=path.name):
        lists(tl.open(path, **options))


def test_globs_are_in_natural_order_and_lists_in_their_own(tmp_path):
    for number in (1, 2, 10):
        megatron(tmp_path / f"part{number}", [[number]], [0, 1])
    assert lists(tl.open(tmp_path / "part*")) == lists(tl.open(tmp_path)) == [[1], [2], [10]]
    tl.write([[7]], tmp_path / "own")
    joined = tl.open([tmp_path / "part10", tmp_path / "own", tmp_path / "part1.bin"])
    assert (lists(joined), joined.origin(2).file) == ([[10], [7], [1]], "part1.bin")


def test_datasets_with_different_tokenizers_are_not_joined(tmp_path):
    for name in ("bytes", "gpt2"):
        build(put(tmp_path / "a.txt", "hi"), tmp_path / name, tokenizer=name)
    with pytest.raises(tl.Error, match="different tokenizers"):
        tl.open([tmp_path / "bytes", tmp_path / "gpt2"])
    with pytest.raises(tl.Error, match=r"tokenizer= have different tokenizers \(bytes and gpt2"):
        tl.open(tmp_path / "bytes", tokenizer="gpt2")


def test_the_width_is_asked_for_and_a_folders_val_files_stay_apart(tmp_path):
    put(tmp_path / "train.bin", np.uint16([1, 2, 3, 4]).tobytes())
    put(tmp_path / "test.bin", np.uint16([7, 8]).tobytes())
    put(tmp_path / "val.bin", np.uint16([5, 6]).tobytes())
    with pytest.raises(tl.Error, match='dtype="uint16"'):
        tl.open(tmp_path, tokenizer="bytes")
    assert lists(tl.open(tmp_path, dtype="uint16")) == [[1, 2, 3, 4]]
    assert lists(tl.open(tmp_path, dtype="uint16", split="val")) == [[5, 6]]
    with pytest.raises(tl.Error, match=r"has the id 131073.*dtype"):
        tl.open(tmp_path, dtype="uint32", tokenizer="bytes")
    with pytest.raises(tl.Error, match="has no id 9"):
        tl.open(tmp_path, dtype="uint16", eos_id=9)
    assert cli("show", tmp_path, "--dtype", "uint16").stdout.endswith("4 tokens\n1 2 3 4\n")


def test_a_table_is_rows_and_a_loss_file_is_weights(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6).reshape(2, 3))
    options = {"seq_len": 2, "global_batch_size": 2, "shuffle": "none"}
    batch = tl.Loader(tl.open(tmp_path / "a.npy"), **options).batch(0)
    assert batch["targets"].tolist() == [[1, 2], [4, 5]]
    path, _ = save("ds", tmp_path)
    put(tmp_path / "a.ds.loss", (FLAT != 7).tobytes())
    assert tl.Loader(tl.open(path), **options).batch(0)["targets"].tolist() == [[6, -100], [0, 8]]


def test_pickles_negative_ids_changed_files_and_unfinished_databases_are_refused(tmp_path):
    objects = np.array([[1], [2, 3]], object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", objects)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(tl.Error, match="pickled objects"):
            tl.open(tmp_path / name)
    data = tl.open(path := put(tmp_path / "a.tok32", np.int32([1, 2, -100]).tobytes()))
    with pytest.raises(tl.Error, match="below 0"):
        tl.Loader(data, seq_len=2, global_batch_size=1).batch(0)
    os.utime(put(path, np.int32([1, 2, 3]).tobytes()), (1, 1))
    with pytest.raises(tl.Error, match="changed while in use"):
        data[0]
    with pytest.raises(tl.Error, match="has not finished"):
        tl.open(encoded_db(tmp_path / "encoded.db", [(1, "1.2")], done="no"))


def test_concurrent_ranks_share_one_conversion_and_a_change_makes_another(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path / "cache"))
    path, _ = save("npz", tmp_path)
    code = "import sys, tokenloom as tl; print(tl.open(sys.argv[1]).num_tokens)"
    with ThreadPoolExecutor(3) as ranks:
        assert list(ranks.map(lambda _: python(code, path).stdout, range(3))) == ["41\n"] * 3
    (shard,) = tmp_path.glob("cache/imports/*/shards/*.tokens")
    shard.write_bytes(shard.read_bytes()[::-1])
    assert lists(tl.open(path)) == DOCUMENTS
    np.savez(path, [1, 2])
    assert lists(tl.open(path)) == [[1, 2]]


def test_it_needs_no_tensorflow(tmp_path):
    code = "import sys, tokenloom as tl; tl.open(sys.argv[1]); print('tensorflow' in sys.modules)"
    assert python(code, save("tfrecords", tmp_path)[0]).stdout == "False\n"


def test_real_megatron_and_datatrove_files(fixtures):
    folder = fixtures / "megatron"
    web = tl.open(folder / "meg-gpt2*", tokenizer=folder / "gpt2-tiny-vocab.json")
    news = tl.open(folder / "ag_news_prompt_inputs_document")
    assert (len(web), web.num_tokens, len(news), news.num_tokens) == (1000, 1_361_845, 100, 5945)
    assert " the " in web.text(0)
    lines = (fixtures / "webtext/c4_demo.jsonl").read_bytes().splitlines()[:40]
    expected = reference_ids("gpt2", [json.loads(line)["text"] for line in lines])
    assert lists(tl.open(fixtures / "datatrove")) == [[*ids, 50256] for ids in expected]


def test_real_records_by_glob_index_and_config(fixtures, tmp_path):
    rows = np.load(fixtures / "gpt_neo/records.npy").tolist()
    config = json.loads((fixtures / "gpt_neo/dataset_config.json").read_text())
    config |= {"path": f"{fixtures}/gpt_neo/c4_*", "eval_path": f"{fixtures}/tfrecord/zlib*"}
    path = put(tmp_path / "pile.json", json.dumps(config))
    for source in (fixtures / "gpt_neo/*.tfrecords", fixtures / "gpt_j/c4.index", path):
        data = tl.open(source)
        assert lists(data) == rows
    assert (data.vocab_size, str(data.origin(61))) == (50257, "c4_1_0_60.tfrecords, record 2")
    assert lists(tl.open(path, split="val")) == rows[:20]
    batch = tl.Loader(data, seq_len=128, global_batch_size=2, shuffle="none").batch(0)
    assert batch["targets"].tolist() == [row[1:] for row in rows[:2]]
    with pytest.raises(tl.Error, match=r'record 1, offset 0: no int64 feature "text"'):
        tl.open(fixtures / "tfrecord/taxi.tfrecord.gz")


def test_wit_keeps_image_code_0_apart_from_padding(fixtures):
    rows = np.load(fixtures / "wit/rows.npy")
    rows[:, 256:] += 1
    data = tl.open(fixtures / "wit/wit.index")
    assert (lists(data), data.vocab_size) == (rows.tolist(), 50259 + 8192)
    batch = tl.Loader(data, seq_len=1279, global_batch_size=8, shuffle="none").batch(0)
    assert batch["targets"].tolist() == np.where(rows == 50258, -100, rows)[:, 1:].tolist()


def test_an_index_follows_its_moved_folder_but_takes_no_namesake(tmp_path):
    save("tfrecords", tmp_path)
    assert lists(tl.open(put(tmp_path / "x.index", "/gone/a.tfrecords"))) == DOCUMENTS
    with pytest.raises(tl.Error, match=r"lists /gone/a\.tfrecords"):
        tl.open(put(tmp_path / "x.index", "a.tfrecords\n/gone/a.tfrecords"))


def test_a_bad_option_is_named_as_its_caller_spelled_it(tmp_path):
    path, _ = save("tok16", tmp_path)
    with pytest.raises(tl.Error, match=r"^eos_id= must be a whole number"):
        tl.open(path, eos_id=-1)
    done = cli("info", path, "--eos-id", -1)
    assert done.returncode == 2 and "error: --eos-id must be a whole number" in done.stderr


GREWE = "file,kernel,comp,rational,mem,localmem,coalesced,atomic,F2:coalesced/mem,F4:comp/mem\n"
VECTORS = [
    f"GreweFeatures:\n{GREWE}/tmp/a.cl,A,3,1,4,0,2,0,0.5,0.75\n\n"
    "InstCountFeatures:\nRet : 1\nAdd : 600\n",
    f"GreweFeatures:\n{GREWE}/tmp/b.cl,B,1,0,1,0,1,0,1,1\n\nInstCountFeatures:\n",
]


def test_encoded_db_has_its_features_and_states_from_before_them_resume(tmp_path):
    rows = [(1, "5.6.7"), (2, "8.9")]
    plain = tl.Loader(tl.open(encoded_db(tmp_path / "a.db", rows)), seq_len=2, global_batch_size=1)
    with closing(sqlite3.connect(encoded_db(tmp_path / "encoded.db", rows))) as database, database:
        database.execute("ALTER TABLE encoded_contentfiles ADD feature_vector")
        update = "UPDATE encoded_contentfiles SET feature_vector = ?2 WHERE id = ?1"
        database.executemany(update, enumerate(VECTORS, 1))
    data = tl.open(tmp_path / "encoded.db")
    assert data.feature_names[::4] == ["grewe.comp", "grewe.coalesced", "instcount.Ret"]
    options = {"seq_len": 2, "global_batch_size": 2, "packing": "padded", "shuffle": "none"}
    wanted = [[3, 1, 4, 0, 2, 0, 0.5, 0.75, 1, 600], [1, 0, 1, 0, 1, 0, 1, 1, np.nan, np.nan]]
    np.testing.assert_equal(tl.Loader(data, **options).batch(0)["features"], wanted)
    loader = tl.Loader(data, features=tl.FeatureTokens(), **options)
    assert [loader.batch(step)["features"][1, 62:64].tolist() for step in (0, 1)] == [
        [512, 1],
        [528, 528],
    ]
    with pytest.warns(UserWarning, match='need packing="padded"'):
        resumed = tl.Loader(data, seq_len=2, global_batch_size=1)
    resumed.load_state_dict(plain.state_dict(step=1))
    assert repr(next(iter(resumed))) == repr(plain.batch(1))

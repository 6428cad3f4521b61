import dbm.dumb
import gzip
import json
import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import tokenloom as tl
from tests.support import build, ledger_of, put, require
from tokenloom.compat.dialogpt import BucketingDataLoader, DistributedBucketingDataLoader

E = 256
EXAMPLE = {
    "input_ids": [1, 2, E, 3, 0, 0, 0, 0],
    "lm_labels": [-1, -1, 3, E, -1, -1, -1, -1],
    "token_type_ids": [0, 0, 1, 1, 0, 0, 0, 0],
    "weights": [0, 0, 0.5, 0.5, 0, 0, 0, 0],
}


def rows_of(data, seq_len=128):
    """In DialoGPT's terms, without padding."""
    options = {"global_batch_size": 1, "shuffle": "none", "packing": "padded", "epochs": 1}
    names = {"input_ids": "input_ids", "targets": "lm_labels"}
    return [
        {
            names.get(key, key): batch[key][batch["segment_ids"] > 0].clip(-1).tolist()
            for key in ("input_ids", "targets", "token_type_ids", "weights")
        }
        for batch in tl.Loader(data, seq_len=seq_len, **options)
    ]


def unpadded(example):
    size = max(i for i, label in enumerate(example["lm_labels"]) if label >= 0) + 1
    return {key: example[key][:size] for key in EXAMPLE}


def dialogues(folder, text, **options):
    return build(put(folder / "a.tsv", text), folder / "d", format="dialogpt", **options)


def shown(data):
    """Each row's text, with the learned part in upper case and | for the EOS."""
    return [
        "".join(
            "|" if id_ == E else chr(id_).upper() if label >= 0 else chr(id_)
            for id_, label in zip(row["input_ids"], [-1, *row["lm_labels"]], strict=False)
        )
        for row in rows_of(data)
    ]


@pytest.fixture(scope="module")
def stored(fixtures):
    with dbm.dumb.open(str(fixtures / "dialogpt/weighted.128len.db/db"), "r") as database:
        chunks = [gzip.decompress(pickle.loads(database[f"chunk_{i}"])) for i in range(4)]
    return [unpadded(example) for chunk in chunks for example in json.loads(chunk)]


def test_the_tsv_and_the_database_give_what_dialogpt_stored(fixtures, stored, tmp_path):
    folder = fixtures / "dialogpt"
    options = {"format": "dialogpt", "tokenizer": "gpt2", "max_seq_len": 128}
    assert rows_of(build(folder / "weighted.tsv", tmp_path / "d", **options)) == stored
    assert rows_of(tl.open(folder / "weighted.128len.db")) == stored
    assert len(build(folder / "train_raw.tsv", tmp_path / "d", **options)) == 10_000


def test_gnu_dbm_is_read_where_python_has_it_and_named_elsewhere(fixtures, stored, monkeypatch):
    path = fixtures / "dialogpt/weighted.gdbm.db"
    with monkeypatch.context() as patch, pytest.raises(tl.Error, match="python3-gdbm"):
        patch.setitem(sys.modules, "dbm.gnu", None)
        tl.open(path)
    probe = f"import dbm.gnu, sys; assert sys.version_info[:2] == {sys.version_info[:2]}"
    pythons = [sys.executable, "/usr/bin/python3"]
    able = [p for p in pythons if not subprocess.call([p, "-c", probe], stderr=subprocess.DEVNULL)]
    require(able, "no Python of this version has dbm.gnu")
    paths = [entry for entry in sys.path if "packages" in entry or entry.endswith("src")]
    code = f"import sys; sys.path += {paths}; import tokenloom; tokenloom.open(sys.argv[1])"
    subprocess.run([able[0], "-c", code, path], check=True)
    assert rows_of(tl.open(path)) == stored  # from the cache that it filled


@pytest.mark.parametrize("flavour", ["dumb", "sqlite"])
def test_a_database_is_read_and_its_pickles_are_never_run(tmp_path, flavour):
    def save(value):
        if flavour == "dumb":
            with dbm.dumb.open(str(tmp_path / "db"), "n") as database:
                database["chunk_0"] = value
            return
        with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS Dict (key BLOB UNIQUE, value BLOB)")
            database.execute("REPLACE INTO Dict VALUES (?, ?)", [b"chunk_0", value])

    save(pickle.dumps(gzip.compress(json.dumps([EXAMPLE]).encode()), 3))
    assert rows_of(tl.open(tmp_path)) == [unpadded(EXAMPLE)]
    save(f"cos\nmkdir\n(V{tmp_path}/ran\ntR.".encode())
    with pytest.raises(tl.Error, match="never run"):
        tl.open(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("2019 was  good\t3 of us\nhi\tyo", {}, ["2019 was good|3 OF US", "hi|YO"]),
        ("0.0 a EOS 0.0 b\t1.0 2 c\r\n\r\n", {}, ["a|b|2 C"]),
        ("hi\t1.0 yo\nhi\t0.0 bad", {}, ["hi|YO"]),
        ("0.0 a\t1.0 b", {"turn_weights": False}, ["0.0 a|1.0 B"]),
        ("0.0 a EOS 1.0 b EOS 0.0 c\t0.0 d", {}, ["a|B"]),
        ("0.0 a\t1.0 b", {"reverse": True}, ["b|A"]),
        ("a EOS b\tc", {"reverse": True, "two_turn": True}, ["c|B"]),
        ("a EOS b EOS c\td", {"max_seq_len": 5}, ["a|B|C", "c|D"]),
    ],
)
def test_turns_weights_and_options(tmp_path, text, options, expected):
    assert shown(dialogues(tmp_path, text, **options)) == expected


def test_the_maximum_length_holds_and_lost_turns_are_counted(tmp_path):
    data = dialogues(tmp_path, "a EOS b EOS too long EOS c\td\n", max_seq_len=5)
    assert (shown(data), len(rows_of(data, seq_len=5))) == (["a|B", "c|D"], 2)
    assert ledger_of(tmp_path / "d") == (4, 2, {"turn too long": 2})
    with pytest.raises(tl.Error, match="line 2: 3 columns"):
        dialogues(tmp_path, "a\tb\na\tb\tc")


def test_the_loaders_have_a_length_a_seed_and_equal_counts(tmp_path):
    lines = [f"{'x' * (number % 9)}\t{number:02}" for number in range(1, 54) if number % 9]
    data = dialogues(tmp_path, "\n".join([*lines, "x" * 40 + "\tlong"]))

    def replies(batches):
        labels = [row[row >= 0][:-1].tolist() for batch in batches for row in batch[3]]
        return [bytes(row).decode() for row in labels]

    with pytest.warns(UserWarning, match="1 examples are over"):
        loader, again = (BucketingDataLoader(tmp_path / "d", 5, 16, 3, seed=1) for _ in range(2))
        ranks = [DistributedBucketingDataLoader(rank, 4, data, 5, 16) for rank in range(4)]
    first = list(loader)
    assert (len(first), str(first[0][0].dtype)) == (len(loader), "torch.int64")
    assert sorted(replies(first)) == [line[-2:] for line in lines]
    assert replies(first) == replies(again) != replies(loader)
    shares = [list(rank) for rank in ranks]
    assert [len(share) for share in shares] == [len(rank) for rank in ranks] == [3] * 4
    assert {reply for share in shares for reply in replies(share)} == set(replies(first))

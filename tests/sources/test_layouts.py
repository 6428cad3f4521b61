"""Folders and files as they come: Hugging Face's layouts, odd names, and records under a key."""

import gzip
import io
import json
import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from warcio.warcwriter import WARCWriter

import tokenloom as tl
from tests.support import build, cli, jsonl, ledger_of, manifest_of, origins_of, put, tar, texts_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def splits_of(source, **options):
    train = texts_of(build(source, "d", **options))
    has_val = "val" in manifest_of(Path("d"))["splits"]
    return train, texts_of(tl.open("d", split="val")) if has_val else []


def folder_of(tmp_path, *names):
    """Each file has its own name as its text."""
    for name in names:
        put(tmp_path / "in" / name, jsonl([name]) if ".json" in name else name)
    return "in"


def test_a_saved_dataset_gives_its_splits_without_leftovers(tmp_path):
    parts = {
        name: datasets.Dataset.from_dict({"text": [name]})
        for name in ("train", "validation", "test")
    }
    datasets.DatasetDict(parts).save_to_disk("in")
    datasets.load_from_disk("in").map(lambda row: {"text": "mapped"})
    put(tmp_path / "in/train/notes.jsonl", jsonl(["notes"]))
    assert list(tmp_path.glob("in/train/cache-*.arrow"))
    assert splits_of("in") == splits_of("in/*/*.arrow") == (["train"], ["validation"])
    told = cli("build", "in", "--out=d", "--tokenizer=bytes").stdout
    assert "test split: 1" in told and re.search(r'skipped +"test/data-00000-of-00001.arrow"', told)
    (tmp_path / "in/train/notes.jsonl").unlink()
    assert splits_of("in/*") == (["train"], ["validation"])
    assert splits_of("in/test") == (["test"], [])
    assert splits_of("in", splits="test=val") == (["train"], ["test", "validation"])
    assert splits_of("in", splits={"test": "train", "validation": "skip"}) == (
        ["test", "train"],
        [],
    )
    assert splits_of(tl.clean("in", "c", quiet=True)) == (["train"], ["validation"])
    (tmp_path / "in/train/data-00000-of-00001.arrow").unlink()
    with pytest.raises(tl.Error, match="which the folder lacks"):
        build("in", "d")


CARD = """---
license: mit
configs:
- config_name: sample
  data_files: "sample/*"
- config_name: default
  data_files:
  - split: train
    path: data/*/*
  - split: validation
    path: [held.jsonl]
  - split: test
    path: "exam/**"
---
# A dataset
"""
LAYOUTS = [
    ["train.jsonl", "valid.jsonl", "test.jsonl"],
    [
        "data/train-00000-of-00002.jsonl",
        "data/train-00001-of-00002.jsonl",
        "data/test-00000-of-00001.jsonl",
    ],
    ["train/a.jsonl", "train/b.jsonl", "dev/a.jsonl", "eval/a.jsonl"],
    ["c4-train.00000-of-01024.json", "c4-validation.00000-of-00008.json"],
    ["ptb.train.txt", "ptb.valid.txt", "ptb.test.txt"],
    [
        "README.md",
        "data/1/a.jsonl",
        "data/2/a.jsonl",
        "sample/a.jsonl",
        "held.jsonl",
        "exam/a.jsonl",
    ],
]


@pytest.mark.parametrize("names", LAYOUTS, ids=lambda names: names[0])
def test_a_cloned_repository_has_the_splits_that_datasets_finds(tmp_path, names):
    folder_of(tmp_path, *names)
    if "README.md" in names:
        put(tmp_path / "in/README.md", CARD)
    theirs = datasets.load_dataset("in", cache_dir="cache")
    put(tmp_path / "in/dataset_infos.json", '{"default": {"features": {}}}')
    put(tmp_path / "in/.git/objects/a.json", "{}")
    val = list(theirs["validation"]["text"]) if "validation" in theirs else []
    assert splits_of("in") == (list(theirs["train"]["text"]), val)
    put(tmp_path / "z.txt", "other")
    shutil.move("in", put(tmp_path / "a/b/.keep", "").parent)
    assert splits_of(["a/b/in", "z.txt"]) == ([*theirs["train"]["text"], "other"], val)


@pytest.mark.parametrize(
    "names",
    [
        ["src/a.py", "test/a.py", "train.py"],
        ["test/a.py", "test/data.json", "train/a.py"],
        ["src/a.txt", "test/a.txt"],
        ["contest.txt", "restrain.txt"],
        ["The Test.txt", "Training Day.txt", "Val McDermid.txt"],
        ["testing.md", "training.md"],
    ],
)
def test_a_code_trees_test_folder_stays_data(tmp_path, names):
    assert splits_of(folder_of(tmp_path, *names), include="*") == (names, [])


def test_test_data_that_is_named_or_among_much_else_is_read_with_a_warning(tmp_path):
    names = ["a.jsonl", "b.jsonl", "c.jsonl", "test.jsonl", "train.jsonl"]
    folder_of(tmp_path, *names)
    for source, others in [("in", names[:3]), (["in/train.jsonl", "in/test.jsonl"], [])]:
        with pytest.warns(UserWarning, match='"test.jsonl" will be trained on'):
            assert splits_of(source) == ([*others, *names[3:]], [])
        assert splits_of(source, splits="test=skip") == ([*others, "train.jsonl"], [])
    with pytest.raises(tl.Error, match="nothing is named as validation"):
        build("in/a.jsonl", "d", splits="test=val")


def test_held_out_files_without_a_train_part_get_a_warning(tmp_path):
    source = folder_of(tmp_path, "data.jsonl", "test.jsonl", "valid.jsonl")
    with pytest.warns(UserWarning, match="will be trained on"):
        build(source, "d")
    assert splits_of(source, splits="test=skip") == (["data.jsonl"], ["valid.jsonl"])


def test_lists_inside_lists_give_their_records(tmp_path):
    parts = {"a": [{"text": TIDES[0]}], "b": [], "c": [{"text": TIDES[1]}]}
    source = put(tmp_path / "a.json", json.dumps(parts))
    for field in ("*.text", "*.*.text"):
        assert texts_of(build(source, "d", text_field=field)) == TIDES


def wet(texts, **options):
    writer = WARCWriter(file := io.BytesIO(), **options)
    writer.write_record(writer.create_warcinfo_record("a.wet", {"software": "none"}))
    for text in texts:
        payload = io.BytesIO(text.encode())
        writer.write_record(writer.create_warc_record(f"http://a/{text}", "conversion", payload))
    return file.getvalue()


def parquet(columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


TIDES = ["low tide", "high tide"]
STRUCTURED = {
    "train.jsonl.aa": jsonl(TIDES),
    "a.data": jsonl(TIDES),
    "a.data.gz": gzip.compress(jsonl(TIDES)),
    "a.u16": jsonl(TIDES).decode().encode("utf-16"),
    "a.dump": json.dumps([{"text": text} for text in TIDES], indent=1).encode(),
    "a.strings": json.dumps(TIDES).encode(),
    "a.export": b"id;text\n1;low tide\n2;high tide\n",
    "table": b"id\ttext\n1\tlow tide\n2\thigh tide\n",
    "a.wide": b"page id,text\n1,low tide\n2,high tide\n",
    "a.column": b"text\nlow tide\nhigh tide\n",
    "a.lines": b'"low tide"\n"high tide"\n',
    "a.pq": parquet({"text": TIDES}),
    "a.warc.wet.gz": wet(TIDES),
    "a.crawl": wet(TIDES, gzip=False),
}


@pytest.mark.parametrize("name", STRUCTURED)
def test_structured_content_under_an_unknown_name_gives_its_records(tmp_path, name):
    assert texts_of(build(put(tmp_path / name, STRUCTURED[name]), "d")) == TIDES
    assert texts_of(build(put(tmp_path / "a.tar", tar({name: STRUCTURED[name]})), "d")) == TIDES


def test_plain_text_and_code_stay_one_document_and_a_doubt_is_told(tmp_path):
    plain = {
        "a.note": "Dear Ann,\nwell,\nyes,\n",
        "a.ipynb": '{"cells": []}',
        "a.md": "a,b\n1,2\n3,4",
    }
    for name, text in plain.items():
        assert texts_of(build(put(tmp_path / name, text), "d")) == [text]
    with pytest.warns(UserWarning, match='looks like json. Choose with format="json"'):
        build(put(tmp_path / "a.txt", jsonl(TIDES)), "d")
    with pytest.raises(tl.Error, match="line 1: broken JSON"):
        build(put(tmp_path / "train.jsonl.ab", jsonl(TIDES)[5:]), "d")


def test_a_crawls_text_has_its_urls_and_damage_is_noticed(tmp_path):
    whole = wet(["one", "two" * 50], gzip=False)
    data = build(put(tmp_path / "a.wet", whole), "d", keep="url")
    assert data.attributes("url")["url"][0].as_py() == "http://a/one"
    assert ledger_of(tmp_path / "d") == (3, 2, {"about the crawl": 1})
    last = whole.rindex(b"WARC/1.0")
    for damaged in (whole[:-20], whole[: last + 40], whole.replace(b"Length: 3\r", b"Length: 1\r")):
        with pytest.raises(tl.Error, match="WARC record"):
            build(put(tmp_path / "a.wet", damaged), "d")


@pytest.mark.parametrize("indent", [None, 1])
def test_records_under_a_key_have_their_own_numbers_and_fields(tmp_path, indent):
    items = [{"text": text, "id": n} for n, text in enumerate(TIDES)]
    source = put(
        tmp_path / "a.json", json.dumps({"data": items, "version": "1"}, indent=indent) + "\n"
    )
    data = build(source, "d", text_field="data.text", keep=["data.id", "version"])
    assert texts_of(data) == TIDES and data.origin(1) == tl.Origin("a.json", 2, "data")
    assert data.attributes("data.id", "version").to_pydict() == {
        "data.id": [0, 1],
        "version": ["1"] * 2,
    }
    put(source, "\n".join(json.dumps({"data": own}) for own in (items, [], [{"id": 5}], items[:1])))
    data = build(source, "d", text_field="data.text", on_error="skip")
    assert origins_of(data) == [("a.json", 1), ("a.json", 1), ("a.json", 4)]
    assert ledger_of(tmp_path / "d") == (5, 3, {"empty": 1, "missing field": 1})


def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as own, own:
        own.execute("CREATE TABLE pages (id, url, prose)")
        own.executemany("INSERT INTO pages VALUES (1, 'http://a', ?)", zip(TIDES))
    return (tmp_path / "a.db").read_bytes()


ADVISED = {
    "under a key.json": {"version": "1.0", "data": [{"id": "a", "text": t} for t in TIDES]},
    "deeper.json": {"title": "tides", "pages": [{"id": "first", "prose": t} for t in TIDES]},
    "with NaN.json": {"data": [{"score": float("nan"), "text": text} for text in TIDES]},
    "squad.json": {"data": [{"title": "Tide_50", "paragraphs": [{"context": t} for t in TIDES]}]},
    "columns.json": {"text": TIDES, "id": [1, 2]},
    "strings.json": {"name": "tides", "lines": TIDES},
    "by id.json": {f"id{n}": {"url": "u", "text": t} for n, t in enumerate(TIDES)},
    "by id under a key.json": {"docs": {f"id{n}": {"prose": t} for n, t in enumerate(TIDES)}},
    "pandas.json": {"id": {"0": 5, "1": 6}, "text": dict(zip("01", TIDES, strict=True))},
    "a.jsonl": b"".join(
        b'{"url": "http://a/long/address", "prose": "%b"}\n' % t.encode() for t in TIDES
    ),
    "a.parquet": parquet({"id": ["a", "b"], "url": ["u", "v"], "prose": TIDES}),
    "a.csv": b"source,prose\nencyclopaedia,low tide\nencyclopaedia,high tide\n",
    "a.db": database,
}


@pytest.mark.parametrize("name", ADVISED)
def test_following_the_advice_gives_the_records(tmp_path, name):
    data = ADVISED[name](tmp_path) if callable(ADVISED[name]) else ADVISED[name]
    source = put(tmp_path / name, json.dumps(data) if isinstance(data, dict) else data)
    with pytest.raises(tl.Error) as raised:
        build(source, "d")
    (field,) = shlex.split(re.search(r'Pass text_field=("[^"]*")\.', str(raised.value))[1])
    assert texts_of(build(source, "d", text_field=field)) == TIDES


def test_no_field_is_advised_where_that_would_lose_text(tmp_path):
    row = {"heading": "When is low tide?", "summary": "At noon, as a rule."}
    split = {"columns": ["id", "text"], "index": [0], "data": [[1, "low tide"]]}
    nested = {"title": "Of tides", "pages": [{"prose": "low tide"}]}
    for source in (
        put(tmp_path / "split.json", json.dumps(split)),
        put(tmp_path / "nested.jsonl", f"{json.dumps(nested)}\n" * 2),
        put(tmp_path / "a.jsonl", json.dumps(row)),
        put(tmp_path / "a.parquet", parquet({k: [v] for k, v in row.items()})),
    ):
        with pytest.raises(tl.Error, match='Pass text_field="NAME"'):
            build(source, "d")


@pytest.mark.parametrize("line", [b'{"title": "a few words"}', b"{broken"])
def test_one_odd_record_brings_no_advice_that_would_spoil_the_others(tmp_path, line):
    with pytest.raises(tl.Error, match="line 3") as raised:
        build(put(tmp_path / "a.jsonl", jsonl(TIDES) + line), "d")
    assert not re.search('text_field="title"|format="text"', str(raised.value))


def test_a_database_may_be_named_by_its_url(tmp_path):
    database(tmp_path)
    for url in ("sqlite:///a.db", f"sqlite:///{tmp_path}/a.db"):
        assert texts_of(build(url, "d", text_field="prose")) == TIDES

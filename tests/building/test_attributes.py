"""Kept fields become attributes, and come back out with the text."""

import csv
import datetime
import gzip
import json
import random
import sqlite3
import tarfile
from contextlib import closing
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import tokenloom as tl
from tests.loading.support import take
from tests.support import build, cli, contents, dataset_of, manifest_of, put, tar, texts_of
from tokenloom.building.build import run_build
from tokenloom.building.options import BuildOptions
from tokenloom.building.outputs.text import TextOutput

ROWS = [
    {"text": "one", "id": 2**53 + 1, "score": 0.1, "ok": True, "url": "a,é"},
    {"text": "", "id": 5, "score": 9.0, "ok": True, "url": "dropped"},
    {"text": "two", "id": -7, "score": None, "ok": False, "url": None},
    {"text": "three", "id": None, "score": 3.0, "ok": None, "url": "007"},
]
KEEP = ["id", "score", "ok", "url"]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_csv(rows, path):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def write_database(rows, path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE pages ({', '.join(rows[0])})")
        database.executemany(f"INSERT INTO pages VALUES (:{', :'.join(rows[0])})", rows)


WRITERS = {
    "jsonl": lambda rows, path: put(path, lines(rows)),
    "sparse.jsonl": lambda rows, path: put(
        path, lines({k.upper(): v for k, v in row.items() if v is not None} for row in rows)
    ),
    "json": lambda rows, path: put(path, json.dumps(rows, indent=1)),
    "csv": write_csv,
    "parquet": lambda rows, path: pq.write_table(pa.Table.from_pylist(rows), path),
    "arrow": lambda rows, path: feather.write_feather(pa.Table.from_pylist(rows), path),
    "db": write_database,
}


def rows_of(data, *names):
    columns = data.attributes(*names).to_pylist()
    return [{"text": text} | own for text, own in zip(texts_of(data), columns, strict=True)]


@pytest.mark.parametrize("through", ["nothing", "clean", "map", "jsonl", "parquet"])
@pytest.mark.parametrize("extension", WRITERS)
def test_fields_of_every_format_become_attributes(tmp_path, extension, through):
    WRITERS[extension](ROWS, source := tmp_path / f"a.{extension}")
    options = {"keep": KEEP, "map": dict if through == "map" else None}
    if through == "clean":
        source, options = tl.clean(source, tmp_path / "c", keep=KEEP, quiet=True), {}
    data = build(source, tmp_path / "d", **options)
    if through in ("jsonl", "parquet"):
        tl.export(data, tmp_path / "text", to=through)
        data = build(tmp_path / "text", tmp_path / "again", keep=KEEP)
    assert rows_of(data, *KEEP) == [row for row in ROWS if row["text"]]
    types = ["int64", "double", "int64" if extension == "db" else "bool", "large_string", "int64"]
    assert list(map(str, data.attributes().schema.types)) == types


def test_the_compiled_reader_keeps_nested_fields_and_plain_text_has_none(tmp_path, limits):
    limits(native_start_seconds=0)
    rows = [{"m": {"x": n, "y": [1]}, "text": f'"{n}"\n', "a.b": "c"} for n in range(50)]
    put(tmp_path / "in/a.jsonl", lines(rows))
    put(tmp_path / "in/b.txt", "plain")
    data = build(tmp_path / "in", tmp_path / "d", keep="m.x,a.b", tokenizer="gpt2", workers=1)
    assert data.attributes("m.x", "a.b").to_pydict() == {
        "m.x": [*range(50), None],
        "a.b": ["c"] * 50 + [None],
    }
    assert data.text(49) == '"49"\n'


def test_a_tables_dates_are_text_and_nan_is_missing(tmp_path):
    columns = {"text": ["a", "b"], "day": [datetime.date(2020, 1, 2), None]}
    columns |= {"x": pa.array([0.5, float("nan")], pa.float32()), "raw": [b"ab", b"c"]}
    pq.write_table(pa.table(columns | {"d": [Decimal("2.50"), None]}), tmp_path / "a.parquet")
    assert len(build(tmp_path / "a.parquet", tmp_path / "d", where="d == 2.5")) == 1
    data = build(tmp_path / "a.parquet", tmp_path / "d", keep=["day", "x", "raw"])
    assert data.attributes("day", "x", "raw").to_pydict() == {
        "day": ["2020-01-02", None],
        "x": [0.5, None],
        "raw": ["ab", "c"],
    }


@pytest.mark.parametrize("group_bytes", [2, 1 << 20])
@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        (1, 2.5, [1.0, 2.5]),
        (None, "a", [None, "a"]),
        (1, 2**64 - 1, [1, 2**64 - 1]),
        (1, b"2.50", [1.0, 2.5]),
        (b"2.50", b"some", ["2.50", "some"]),
        (b"NA", b"10", [None, 10]),
        (b"NA", b"DE", ["NA", "DE"]),
        (b"12", "ab", ["12", "ab"]),
        (1, "a", r"is text in .*1.jsonl, record 1, but a number in .*0.jsonl, record 1"),
        (True, 1, "true or false in .*, but a number"),
        (2**53 + 1, 0.5, "a whole number that a float cannot hold"),
        (-1, 2**63, "2\\^63 or more"),
        (1, [1], r'1.jsonl, record 1: "x" is a list'),
        (1, {"y": 1}, "named as a.b"),
        (1, 2**64, "over 64 bits"),
        ("a", "\ud800", "not valid Unicode"),
    ],
)
def test_types_that_vary_give_the_wider_or_an_error(
    tmp_path, limits, group_bytes, first, second, wanted
):
    limits(group_bytes=group_bytes)
    for number, value in enumerate([first, second]):
        if isinstance(value, bytes):
            put(tmp_path / f"in/{number}.csv", b"text,x\na," + value)
        else:
            put(tmp_path / f"in/{number}.jsonl", lines([{"text": "a", "x": value}]))
    if isinstance(wanted, str):
        with pytest.raises(tl.Error, match=wanted):
            build(tmp_path / "in", tmp_path / "d", keep="x", on_error="skip")
    else:
        got = build(tmp_path / "in", tmp_path / "d", keep="x").attributes("x")["x"].to_pylist()
        assert repr(got) == repr(wanted)


def test_a_field_that_no_record_has_is_named(tmp_path):
    WRITERS["parquet"](ROWS, source := tmp_path / "a.parquet")
    with pytest.warns(
        UserWarning, match='"scroe", which no record has. The first has "text", "id"'
    ):
        build(source, tmp_path / "d", keep=["scroe", "url"])
    with pytest.raises(tl.Error, match="each document's length"):
        build(source, tmp_path / "d", keep="tokens")


def pages(start, stop):
    rng = random.Random(start)
    words = (
        " ".join(rng.choices(["a", "bb", "ccc|"], k=rng.randrange(9))) for _ in range(start, stop)
    )
    return [{"text": text, "n": n, "s": f"s{n}"} for n, text in enumerate(words, start)]


def parts(text):
    return text.split("|")


OPTIONS = {"clean": parts, "min_tokens": 3, "val_fraction": 0.3, "where": "n % 9 != 0"}


@pytest.fixture
def corpus(tmp_path, limits):
    limits(group_bytes=4000, range_bytes=3000, shard_documents=40, block_bytes=700)
    put(tmp_path / "in/a.jsonl", lines(pages(0, 300)))
    put(tmp_path / "in/b.jsonl.gz", gzip.compress(lines(pages(300, 500)).encode()))
    put(tmp_path / "in/c.tar", tar({f"{n}.jsonl": lines(pages(n, n + 20)) for n in (500, 520)}))
    WRITERS["parquet"](pages(540, 600), tmp_path / "in/d.parquet")
    return tmp_path / "in"


@pytest.mark.parametrize("inline_shards", [2, 1024])
def test_adding_keep_tokenizes_nothing_and_changes_no_batch(
    corpus, tmp_path, monkeypatch, limits, inline_shards
):
    limits(inline_shards=inline_shards)
    fresh = build(corpus, tmp_path / "fresh", keep=["n", "s"], workers=1, **OPTIONS)
    before = tl.Loader(build(corpus, tmp_path / "d", **OPTIONS), seq_len=9, global_batch_size=4)
    state, batches = before.state_dict(step=5), take(before, 20)
    monkeypatch.setattr(TextOutput, "process", None)
    for keep in (["s"], [], ["n", "s"]):
        data = build(corpus, tmp_path / "d", keep=keep, workers=1, prune=True, **OPTIONS)
    build(corpus, tmp_path / "fresh", keep="n", workers=1, **OPTIONS)
    assert data.version == fresh.version
    after = tl.Loader(data, seq_len=9, global_batch_size=4)
    assert (after.state_dict(step=5), take(after, 20)) == (state, batches)
    texts = {
        row["n"]: row["text"]
        for a, b in ((0, 300), (300, 500), (500, 520), (520, 540), (540, 600))
        for row in pages(a, b)
    }
    for split in ("train", "val"):
        rows = rows_of(tl.open(tmp_path / "d", split=split), "n", "s")
        assert len(rows) > 50
        assert all(
            row["text"] in parts(texts[row["n"]]) and row["s"] == f"s{row['n']}" for row in rows
        )


def test_any_number_of_workers_gives_the_same_attributes(tmp_path, limits):
    limits(block_bytes=700, worker_seconds=1e-9)
    source = put(tmp_path / "a.jsonl", lines(pages(0, 300)))
    for workers in (1, 2):
        build(source, tmp_path / str(workers), keep=["n", "s"], workers=workers, **OPTIONS)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_records_that_origins_cannot_tell_apart_are_built_again(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for rows in ([{"text": "", "n": 1}], [{"text": "kept", "n": 2}]):
            archive.add(put(tmp_path / "x.jsonl", lines(rows)), "x.jsonl")
    build(tmp_path / "a.tar", tmp_path / "d")
    assert rows_of(build(tmp_path / "a.tar", tmp_path / "d", keep="n"), "n") == [
        {"text": "kept", "n": 2}
    ]


def test_a_fault_in_a_field_that_is_not_kept_drops_no_record(tmp_path):
    source = put(tmp_path / "a.jsonl", b'{"text": "a", "n": 1, "unused": "\xe9"}\n')
    assert rows_of(build(source, tmp_path / "d", keep="n"), "n") == [{"text": "a", "n": 1}]


def test_a_crash_in_a_unit_keeps_its_attributes(corpus, tmp_path, monkeypatch):
    members = {f"{n:03}.jsonl": lines(pages(n, n + 20)) for n in range(0, 400, 20)}
    source, calls, process = put(tmp_path / "a.tar", tar(members)), [], TextOutput.process
    options = {"keep": ["n", "s"], "workers": 1, **OPTIONS}
    monkeypatch.setattr(TextOutput, "process", lambda *a: calls.append(0) or process(*a))
    build(source, tmp_path / "whole", **options)
    blocks = len(calls)

    def crashing(*arguments):
        calls.append(0)
        if len(calls) == 2 * blocks - 2:
            raise KeyboardInterrupt
        return process(*arguments)

    monkeypatch.setattr(TextOutput, "process", crashing)
    with pytest.raises(KeyboardInterrupt):
        build(source, tmp_path / "d", **options)
    build(source, tmp_path / "d", **options)
    assert len(calls) < 2.6 * blocks
    assert contents(tmp_path / "d") == contents(tmp_path / "whole")


def test_conversations_keep_their_fields_through_drops(tmp_path):
    template = put(
        tmp_path / "t", "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}"
    )
    rows = [{"prompt": "p", "completion": "c" * n, "n": n} for n in range(1, 9)] + [{"n": 9}]
    source = put(tmp_path / "a.jsonl", lines(rows))
    options = {"chat_template": template, "max_tokens": 9, "on_error": "skip", "where": "n != 2"}
    build(source, tmp_path / "d", **options)
    again = run_build(BuildOptions(source, tmp_path / "d", tokenizer="bytes", keep="n", **options))
    fresh = build(source, tmp_path / "fresh", keep="n", **options)
    assert again.tokenized == 0 and dataset_of(tmp_path / "d") == dataset_of(tmp_path / "fresh")
    assert fresh.attributes().to_pydict() == {"n": [1, 3, 4, 5, 6], "tokens": [4, 6, 7, 8, 9]}


def test_with_val_key_neither_cleaning_nor_the_format_moves_a_document(tmp_path):
    rows = [{"text": f"page {n}", "id": n} for n in range(200)]

    def in_val(extension, **options):
        WRITERS[extension](rows, source := tmp_path / f"a.{extension}")
        build(source, tmp_path / "d", val_fraction=0.2, keep="id", **options)
        return tl.open(tmp_path / "d", split="val").attributes("id")["id"].to_pylist()

    assert in_val("jsonl") != in_val("jsonl", clean=str.upper)
    wanted = in_val("jsonl", val_key="id")
    assert 25 < len(wanted) < 55
    assert in_val("jsonl", val_key="id", clean=str.upper) == in_val("csv", val_key="id") == wanted
    assert manifest_of(tmp_path / "d")["settings"]["val_key"] == "id"
    with pytest.raises(tl.Error, match='record 1: val_key= needs a number or a text in "uid"'):
        in_val("jsonl", val_key="uid")


def test_export_writes_every_split_as_datasets_reads_it(tmp_path, limits):
    import datasets

    limits(exported_tokens=300, tokens_in_a_run=50)
    rows = [{"text": f"page {n} é", "n": n} for n in range(100)]
    build(put(tmp_path / "a.jsonl", lines(rows)), tmp_path / "d", keep="n", val_fraction=0.2)
    assert len(tl.export(tmp_path / "d", tmp_path / "text", to="parquet")["files"]) > 3
    read = datasets.load_dataset(str(tmp_path / "text"), cache_dir=str(tmp_path / "cache"))
    assert sorted([*read["train"], *read["validation"]], key=lambda row: row["n"]) == rows
    assert "--overwrite" in cli("export", "d", "--out=text", cwd=tmp_path).stderr
    assert "100 documents" in cli("export", "d", "--out=text", "--overwrite", cwd=tmp_path).stdout
    assert sorted(contents(tmp_path / "text")) == ["train-00000.jsonl", "validation-00000.jsonl"]
    with pytest.raises(tl.Error, match="holds other things"):
        tl.export(tmp_path / "d", tmp_path, overwrite=True)


def test_datasets_that_are_opened_as_one_share_their_attributes(tmp_path):
    for name, row in {"a": {"x": 1}, "b": {"x": 0.5, "y": "s"}}.items():
        build(
            put(tmp_path / f"{name}.jsonl", lines([{"text": name} | row])),
            tmp_path / name,
            keep=row,
        )
    both = tl.open([tmp_path / "a", tmp_path / "b"])
    assert both.attributes("x", "y").to_pydict() == {"x": [1, 0.5], "y": [None, "s"]}
    assert (
        texts_of(both.where("x < 1").save(tmp_path / "v"))
        == texts_of(tl.open(tmp_path / "v"))
        == ["b"]
    )

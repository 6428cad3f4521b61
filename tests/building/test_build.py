import gzip
import os
import shutil
import subprocess
import sys

import nbclient
import nbformat
import pytest

import tokenloom as tl
from tests.support import (
    build,
    contents,
    jsonl,
    ledger_of,
    manifest_of,
    origins_of,
    put,
    real_texts,
    texts_of,
)
from tokenloom.io.zstd import zstd


@pytest.fixture
def corpus(tmp_path, limits):
    """Every kind of unit: groups of small files, a compressed file, ranges of a large one."""
    limits(group_bytes=20_000, range_bytes=15_000)
    lines = [line for line in real_texts()[-1].join(real_texts()[:4]).splitlines() if line]
    for number, line in enumerate(lines[:200]):
        put(tmp_path / "in" / "small" / f"{number:03}.txt", line * 9)
    put(tmp_path / "in" / "a.jsonl", jsonl(lines))
    put(tmp_path / "in" / "b.jsonl.zst", zstd.compress(jsonl(real_texts())))
    return tmp_path / "in", [*lines, *real_texts(), *(line * 9 for line in lines[:200])]


@pytest.mark.parametrize("tokenizer", ["bytes", "gpt2"])
def test_any_number_of_workers_gives_the_same_bytes(corpus, tmp_path, tokenizer):
    for workers in (1, 2):
        build(
            corpus[0],
            tmp_path / str(workers),
            tokenizer=tokenizer,
            workers=workers,
            val_fraction=0.1,
        )
    assert len(manifest_of(tmp_path / "1")["units"]) > 5
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_one_file_on_eight_workers_gives_the_bytes_of_one(tmp_path, limits):
    limits(worker_seconds=1e-4)
    source = put(tmp_path / "a.jsonl.gz", gzip.compress(jsonl(real_texts() * 4), 1))
    for workers in (1, 8):
        build(source, tmp_path / str(workers), workers=workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "8")


def test_units_that_take_every_core_in_turn_give_the_bytes_of_one_worker(tmp_path, limits):
    limits(worker_seconds=1e-4, group_bytes=2)
    for name, texts in {"a": real_texts() * 8, "b": real_texts(), "c": ["c"], "d": ["d"]}.items():
        put(tmp_path / f"in/{name}.jsonl", jsonl(texts))
    for workers in (1, 2):
        build(tmp_path / "in", tmp_path / str(workers), workers=workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_documents_keep_their_order_and_origins_across_units(corpus, tmp_path):
    folder, texts = corpus
    data = build(folder, tmp_path / "d")
    lines = len(texts) - len(real_texts()) - 200
    assert texts_of(data) == texts
    assert origins_of(data) == [
        *(("a.jsonl", i + 1) for i in range(lines)),
        *(("b.jsonl.zst", i + 1) for i in range(len(real_texts()))),
        *((f"small/{i:03}.txt", 1) for i in range(200)),
    ]


def test_the_output_does_not_depend_on_where_or_when(corpus, tmp_path):
    build(corpus[0], tmp_path / "first")
    moved = shutil.copytree(corpus[0], tmp_path / "else" / "where", copy_function=shutil.copy)
    build(moved, tmp_path / "second")
    assert contents(tmp_path / "first") == contents(tmp_path / "second")


@pytest.mark.parametrize("workers", [1, 2])
def test_an_error_in_a_later_range_has_the_line_of_the_whole_file(corpus, tmp_path, workers):
    path = corpus[0] / "a.jsonl"
    lines = path.read_bytes().count(b"\n")
    put(path, path.read_bytes() + b'\n{"text": "cut')
    with pytest.raises(tl.Error, match=rf"a\.jsonl, line {lines + 2}: broken JSON"):
        build(corpus[0], tmp_path / "d", workers=workers)
    with pytest.raises(tl.Error, match="has not finished"):
        tl.open(tmp_path / "d")


def test_an_empty_text_is_counted_and_keeps_its_line(tmp_path):
    data = build(put(tmp_path / "a.jsonl", jsonl(["", "hi"])), tmp_path / "d")
    assert (texts_of(data), origins_of(data)) == (["hi"], [("a.jsonl", 2)])
    assert ledger_of(tmp_path / "d") == (2, 1, {"empty": 1})


def test_input_without_documents_is_an_error(tmp_path):
    with pytest.raises(tl.Error, match=r"No documents are left.*empty: 1"):
        build(put(tmp_path / "a.txt", ""), tmp_path / "d")


def test_the_validation_split_is_stable_and_keeps_duplicates_together(tmp_path):
    texts = [f"text {i}" for i in range(4000)]
    put(tmp_path / "in/a.jsonl", jsonl(texts[:2000]))
    build(tmp_path / "in", tmp_path / "d", val_fraction=0.1)
    before = texts_of(tl.open(tmp_path / "d", split="val"))
    put(tmp_path / "in/b.jsonl", jsonl(texts))
    train = texts_of(build(tmp_path / "in", tmp_path / "d", val_fraction=0.1))
    val = texts_of(tl.open(tmp_path / "d", split="val"))
    assert 160 < len(before) < 240
    assert val[: 2 * len(before)] == before * 2
    assert not set(train) & set(val)
    assert sorted(train + val) == sorted(texts + texts[:2000])


@pytest.mark.parametrize("name", ["notes.md", "manifest.json", "shards/x"])
def test_a_folder_with_other_things_is_refused_and_untouched(tmp_path, name):
    put(tmp_path / "out" / name, "{}")
    with pytest.raises(tl.Error, match="holds other things"):
        build(put(tmp_path / "a.txt", "a"), tmp_path / "out")
    assert contents(tmp_path / "out") == {name: b"{}"}


def test_an_output_folder_inside_the_sources_is_not_read(tmp_path):
    put(tmp_path / "a.txt", "a")
    for source in (tmp_path, tmp_path, tmp_path / "**/*.*"):
        assert texts_of(build(source, tmp_path / "out")) == ["a"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers="),
        ({"val_fraction": 10}, "val_fraction="),
        ({"val_fraction": float("nan")}, "val_fraction="),
        ({"on_error": "skipp"}, 'Did you mean "skip"'),
        ({"encoding": "rot13"}, "encoding="),
        ({"text_field": ""}, "text_field="),
        ({"engine": "quick"}, "engine="),
    ],
)
def test_bad_options_are_refused_before_any_work(tmp_path, options, message):
    with pytest.raises(tl.Error, match=message):
        build(put(tmp_path / "a.txt", "a"), tmp_path / "d", **options)
    assert not (tmp_path / "d").exists()


SCRIPT = """
import tokenloom as tl
print("started")
print(len(tl.build("in", "out", tokenizer="bytes", workers=2)))
"""


def test_a_script_needs_no_main_guard(tmp_path):
    for name in "ab":
        put(tmp_path / "in" / f"{name}.txt", name * 5_000_000)
    command = [sys.executable, put(tmp_path / "script.py", SCRIPT)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.stdout == "started\n2\n"
    assert "in 2 units" in done.stderr


def test_a_notebook_builds_with_workers_and_sees_progress(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    for name in "ab":
        put(tmp_path / "in" / f"{name}.txt", name * 5_000_000)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(SCRIPT)])
    nbclient.execute(notebook, cwd=tmp_path, timeout=60)
    printed = {"stdout": "", "stderr": ""}
    for output in notebook.cells[0].outputs:
        printed[output.name] += output.text
    assert printed["stdout"] == "started\n2\n"
    assert "of 10.0 MB" in printed["stderr"]

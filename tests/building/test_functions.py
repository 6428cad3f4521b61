"""A user's own functions: `map`, steps that load a model, and `annotate`."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import tokenloom as tl
from tests.building.test_attributes import WRITERS, lines, rows_of
from tests.support import (
    build,
    cli,
    contents,
    jsonl,
    ledger_of,
    manifest_of,
    origins_of,
    put,
    python,
    texts_of,
)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sections(record):
    if record["title"] == "spam":
        return tl.Reject("spam")
    words = record["body"].split()
    return [{"text": f"{record['title']}: {w}", "k": np.int8(k)} for k, w in enumerate(words)]


@pytest.mark.parametrize("extension", ["jsonl", "json", "csv", "parquet", "db"])
def test_map_gets_whole_records_that_need_no_text(tmp_path, extension):
    rows = [{"title": t, "body": b} for t, b in [("a", "x y z"), ("spam", "x"), ("b", " ")]]
    WRITERS[extension](rows, source := tmp_path / f"a.{extension}")
    options = {"map": sections, "where": "k != 1", "clean": str.upper}
    build(source, "d", **options)
    data = build(source, "d", keep="k", **options)
    assert rows_of(data, "k") == [{"text": "A: X", "k": 0}, {"text": "A: Z", "k": 2}]
    assert origins_of(data) == [(source.name, 1 + (extension == "csv"))] * 2
    dropped = {"nothing left by sections": 1, "spam": 1, "where": 1}
    assert ledger_of(tmp_path / "d") == (5, 2, dropped)


def test_a_generator_may_yield_one_dict_again(tmp_path):
    def growing(record):
        for letter in "bc":
            record["text"] += letter
            yield record

    assert texts_of(build(put(tmp_path / "a.txt", "a"), "d", map=growing)) == ["ab", "abc"]


def test_a_step_depends_on_what_a_link_in_its_folder_leads_to(tmp_path):
    put(tmp_path / "model/config", "").with_name("linked").symlink_to("../real")
    step = tl.Step(lambda text: Path("real/weights").read_text(), depends="model")
    for weights in "xy":
        put(tmp_path / "real/weights", weights)
        assert texts_of(build(put(tmp_path / "a.txt", "a"), "d", clean=step)) == [weights]


def test_map_gets_plain_text_as_a_field_and_can_make_conversations(tmp_path):
    template = put(
        tmp_path / "t", "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}"
    )
    source = put(tmp_path / "a.txt", "skip\nq?a\n")

    def pair(record):
        return (
            dict(zip(["prompt", "completion"], record["text"].split("?"), strict=True))
            if "?" in record["text"]
            else []
        )

    data = build(source, "d", split_on="line", map=pair, chat_template=template)
    assert [ids.tolist() for ids in data] == [[ord("q"), 256, ord("a"), 256]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda record: record["title"],
            r"record 1: the function <lambda> raised KeyError\('title",
        ),
        (lambda record: None, "gave NoneType, but must return a dict"),
        (lambda record: {"body": "a b"}, 'after map=, no "text" field .* Pass text_field="body"'),
        ("steps.py:fix", "as in steps:fix"),
        ("no_such_module:fix", "importing no_such_module raised ModuleNotFoundError"),
        ("json:no_such", 'has no "no_such"'),
        (tl.Step(dict, depends="absent.bin"), "absent.bin: cannot read what a step depends on"),
    ],
)
def test_a_faulty_map_is_named(tmp_path, function, message):
    with pytest.raises(tl.Error, match=message):
        build(put(tmp_path / "a.jsonl", jsonl(["a"])), "d", map=function)


STEPS = """
def fix(record):
    return record | {"n": len(record["text"])}

def head(text):
    return text[:2]

def length(texts):
    return map(len, texts)
"""


def test_the_installed_command_finds_functions_in_the_current_folder(tmp_path):
    put(tmp_path / "steps.py", STEPS)
    for name in "ab":  # each large enough to be a unit, for a worker of its own
        put(tmp_path / f"in/{name}.jsonl", jsonl([name * (5 << 20)]))

    def run(*words):
        command = [Path(sys.executable).with_name("tokenloom"), *words, "--workers=2"]
        subprocess.run(command, check=True, capture_output=True)

    flags = "--map=steps:fix", "--clean=steps:head", "--keep=n"
    run("build", "in", "--out=d", "--tokenizer=bytes", *flags)
    run("annotate", "d", "size", "steps:length")
    assert rows_of(tl.open("d"), "n", "size") == [
        {"text": text, "n": 5 << 20, "size": 2} for text in ("aa", "bb")
    ]
    assert "removed" in cli("annotate", "d", "size", "--remove").stdout
    assert tl.open("d").attributes().column_names == ["n", "tokens"]


WITH_A_MODEL = """
import functools, pathlib, tokenloom as tl
from tokenloom.building import plan
plan.GROUP_BYTES = 2

@functools.cache
def model():
    return pathlib.Path("model.bin").read_text()

step = tl.Step(lambda text: model() + text, depends=["model.bin"])
for workers, weights in [(2, "x"), (2, "y"), (1, "z"), (1, "w")]:
    pathlib.Path("model.bin").write_text(weights)
    data = tl.build("in", "d", tokenizer="bytes", clean=step, workers=workers, quiet=True)
    print(data.text(0), data.text(1))
"""


def test_a_cached_model_works_in_workers_and_a_retrained_one_rebuilds(tmp_path):
    for name in "ab":
        put(tmp_path / f"in/{name}.txt", name)
    done = python(WITH_A_MODEL)
    assert done.stdout == "xa xb\nya yb\nza zb\nwa wb\n", done.stderr


def test_a_step_whose_files_are_unchanged_is_not_run_again_wherever_they_are(tmp_path):
    put(tmp_path / "model/weights/a.bin", "x")
    source = put(tmp_path / "a.txt", "a")
    build(source, "d", clean=tl.Step(str.upper, depends="model"))
    before = contents(tmp_path / "d")
    build(source, "d", clean=tl.Step(str.upper, depends=shutil.move("model", "moved")))
    assert contents(tmp_path / "d") == before


def test_the_manifest_tells_two_thresholds_apart(tmp_path):
    def longer_than(least):
        return lambda text: text if len(text) > least else tl.Reject("short")

    source = put(tmp_path / "a.txt", "a" * 4000)
    for name, least in {"a": 100, "b": 3000, "c": 100}.items():
        build(source, name, clean=longer_than(least))
    a, b, c = (manifest_of(tmp_path / name)["settings"] for name in "abc")
    assert a == c != b and a["clean"] == b["clean"]


def test_a_dataset_object_is_built_as_it_reads(tmp_path):
    import datasets

    rows = datasets.Dataset.from_dict({"body": list("abcd"), "n": [0, 1, 2, 3]})
    chosen = rows.select([3, 1, 2]).rename_column("body", "text").filter(lambda row: row["n"] != 1)
    for source in (chosen, chosen.with_format("numpy"), chosen.to_iterable_dataset()):
        data = build(source, "d", keep="n")
        assert rows_of(data, "n") == [{"text": "d", "n": 3}, {"text": "c", "n": 2}]
        assert origins_of(data) == [("dataset.arrow", 1), ("dataset.arrow", 2)]
    splits = {"train": rows.select([0]), "validation": rows.select([1]), "test": rows.select([2])}
    assert texts_of(build(datasets.DatasetDict(splits), "d", text_field="body")) == ["a"]
    assert texts_of(tl.open("d", split="val")) == ["b"]
    with pytest.raises(tl.Error, match="has a transform"):
        build(chosen.with_transform(dict), "d")


def vowels(texts):
    """Score texts, and log them. It crashes at the text in a file named so."""
    if os.path.exists("crash") and Path("crash").read_text() in texts:
        os.remove("crash")
        raise RuntimeError("out of memory")
    with open("seen", "a") as log:
        log.writelines(f"{text}\n" for text in texts)
    return np.array([text.count("a") for text in texts], np.float32)


def seen():
    texts = Path("seen").read_text().splitlines() if os.path.exists("seen") else []
    Path("seen").unlink(missing_ok=True)
    return sorted(texts)


def texts_in(name):
    return [f"{name}{n:02}" + "a" * (n % 4) for n in range(30)]


@pytest.mark.parametrize("inline_shards", [1, 1024])
def test_annotate_survives_a_crash_and_scores_only_new_shards(tmp_path, limits, inline_shards):
    limits(group_bytes=2, annotated_documents=10, inline_shards=inline_shards)
    for name in "xy":
        put(tmp_path / f"in/{name}.jsonl", jsonl(texts_in(name)))
    first = build("in", "d", val_fraction=0.2)
    options = {"workers": 1, "quiet": True, "batch_size": 10}
    put(tmp_path / "crash", first.text(-1))
    with pytest.raises(tl.Error, match="vowels raised RuntimeError"):
        tl.annotate(first, "a", vowels, **options)
    data = tl.annotate(first, "a", vowels, **options)
    assert seen() == [*texts_in("x"), *texts_in("y")]
    assert origins_of(data) == origins_of(first)
    assert tl.annotate("d", "a", vowels, **options).version == data.version
    assert build("in", "d", val_fraction=0.2, prune=True).version == data.version
    put(tmp_path / "in/w.jsonl", jsonl(texts_in("w")))
    with pytest.warns(UserWarning, match='"a" is missing for 30 documents'):
        grown = build("in", "d", val_fraction=0.2, prune=True)
    with pytest.raises(tl.Error, match="Annotate the dataset again"):
        grown.where("a > 0")
    with pytest.raises(tl.Error, match="built again"):
        tl.annotate(first, "a", vowels, **options)
    tl.annotate(grown, "a", vowels, **options)
    assert seen() == texts_in("w")
    for split in ("train", "val"):
        rows = rows_of(tl.open("d", split=split), "a")
        assert rows and all(row["a"] == row["text"].count("a") for row in rows)
    assert not list(tmp_path.glob("d/receipts/*/*.values")) and not tl.check("d")["damaged"]


def test_annotating_is_the_same_on_two_workers_and_another_function_scores_again(tmp_path, limits):
    limits(annotated_documents=7)
    source = put(tmp_path / "a.jsonl", jsonl(texts_in("x")))
    state = tl.Loader(build(source, "1"), seq_len=4, global_batch_size=2).state_dict(step=2)
    build(source, "2")
    for workers in (1, 2):
        tl.annotate(str(workers), "t", lambda texts: [t[:3] for t in texts], workers=workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    data = tl.annotate("1", "t", lambda texts: [len(text) > 4 or None for text in texts])
    assert texts_of(data.where("t")) == [text for text in texts_in("x") if len(text) > 4]
    tl.Loader(data, seq_len=4, global_batch_size=2).load_state_dict(state)


@cache
def weight():
    return json.loads(Path("weight").read_text())


def test_a_retrained_classifier_scores_again(tmp_path):
    data = build(put(tmp_path / "a.txt", "a"), "d")
    for value in (1, 2):
        put(tmp_path / "weight", str(value))
        step = tl.Step(lambda texts: [weight()] * len(texts), depends="weight")
        assert tl.annotate(data, "w", step).attributes("w")["w"].to_pylist() == [value]


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("a", lambda texts: [1], "gave 1 value, not one for each"),
        ("a", lambda texts: 1, "not one for each"),
        ("a", lambda texts: np.ones((2, 1)), 'document 0: "a" is a list'),
        ("a", lambda texts: [1, "x"], "No type holds both"),
        ("a", lambda texts: [b"\xff"] * 2, "no number, boolean or text"),
        ("n", len, "a field that keep= stored"),
        ("tokens", len, "each document's length"),
        ("a", None, "no attribute"),
    ],
)
def test_a_faulty_annotation_changes_nothing(tmp_path, name, function, message):
    data = build(put(tmp_path / "a.jsonl", lines([{"text": "a", "n": 1}] * 2)), "d", keep="n")
    with pytest.raises(tl.Error, match=message):
        tl.annotate(data, name, function)
    assert tl.open("d").version == data.version

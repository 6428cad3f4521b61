"""A rerun redoes only what has changed, and gives the dataset of a clean build."""

import os

import pytest

import tokenloom as tl
from tests.support import build, contents, dataset_of, jsonl, manifest_of, put, texts_of
from tokenloom.building.build import run_build
from tokenloom.building.options import BuildOptions


def newly_built(sources, out, **options):
    before = set(out.glob("receipts/*/*"))
    build(sources, out, **options)
    return len(set(out.glob("receipts/*/*")) - before)


@pytest.fixture
def files(tmp_path, limits):
    limits(group_bytes=2)
    put(tmp_path / "in" / "a.jsonl", jsonl(["a  b"]))
    put(tmp_path / "in" / "b.txt", "c\nd")
    return tmp_path / "in"


def test_one_file_among_a_thousand_costs_one_or_two_units(tmp_path, limits):
    def built(out, **options):
        given = BuildOptions(source, out, tokenizer="bytes", workers=1, quiet=True, **options)
        summary = run_build(given)
        return summary.units - summary.reused

    limits(group_files=50)
    source, out = tmp_path / "in", tmp_path / "d"
    for number in range(1000):
        put(source / f"{number:03}.txt", f"text {number}")
    assert built(out) > 10
    assert built(out) == 0
    put(source / "400a.txt", "added")
    assert built(out) in (1, 2)
    stat = (source / "200.txt").stat()
    put(source / "200.txt", "TEXT 200")
    os.utime(source / "200.txt", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert built(out) == 1
    (source / "010.txt").rename(source / "900a.txt")
    assert built(out) == 2
    (source / "700.txt").unlink()
    assert built(out, prune=True) == 1
    built(tmp_path / "clean")
    assert contents(out) == contents(tmp_path / "clean")


def test_a_renamed_touched_or_copied_file_costs_nothing(files, tmp_path):
    assert newly_built(files, tmp_path / "d") == 2
    (files / "a.jsonl").rename(files / "z.jsonl")
    (files / "b.txt").touch()
    put(files / "c.txt", "c\nd")
    assert newly_built(files, tmp_path / "d") == 0
    data = tl.open(tmp_path / "d")
    assert [data.origin(i).file for i in range(3)] == ["b.txt", "c.txt", "z.jsonl"]


@pytest.mark.parametrize(
    ("options", "units"),
    [
        ({"tokenizer": "gpt2"}, 2),
        ({"eos": "none"}, 2),
        ({"val_fraction": 0.01}, 2),
        ({"max_tokens": 99}, 2),
        ({"clean": ["min-chars=1", "collapse-spaces"]}, 2),
        ({"split_on": "line"}, 1),
        ({"text_field": "TEXT"}, 1),
        ({"on_error": "skip", "engine": "reference", "exclude": "*.c"}, 0),
    ],
)
def test_a_changed_setting_redoes_what_it_affects(files, tmp_path, options, units):
    first = {"clean": ["collapse-spaces", "min-chars=1"]}
    build(files, tmp_path / "d", **first)
    assert newly_built(files, tmp_path / "d", **first | options) == units
    build(files, tmp_path / "clean", **first | options)
    assert dataset_of(tmp_path / "d") == dataset_of(tmp_path / "clean")


def test_switching_to_skip_keeps_the_finished_units_and_back_again_stops(files, tmp_path):
    put(files / "c.jsonl", '{"text": "e"}\n{broken\n')
    for _ in range(2):
        with pytest.raises(tl.Error, match=r"c\.jsonl, line 2"):
            build(files, tmp_path / "d")
        assert newly_built(files, tmp_path / "d", on_error="skip") == 1 - _
    put(files / "c.jsonl", '{"text": "e"}\n')
    build(files, tmp_path / "d")
    assert not (tmp_path / "d" / "rejects.jsonl").exists()


@pytest.mark.parametrize(
    "pattern", ["shards/*/*.tokens", "shards/*/*.origins", "receipts/*/*", "token*/*"]
)
@pytest.mark.parametrize("harm", ["flipped", "cut", "removed"])
def test_a_damaged_file_is_rebuilt_and_not_trusted(files, tmp_path, old_files, pattern, harm):
    build(files, tmp_path / "d")
    clean = contents(tmp_path / "d")
    path = min((tmp_path / "d").glob(pattern))
    data, stat = bytearray(path.read_bytes()), path.stat()
    data[-2] ^= 1
    while path.stat().st_ctime_ns == stat.st_ctime_ns:
        path.write_bytes(data if harm == "flipped" else data[:-2])
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    if harm == "removed":
        path.unlink()
    build(files, tmp_path / "d")
    assert contents(tmp_path / "d") == clean


def test_old_shards_stay_for_running_jobs_until_pruned(files, tmp_path):
    running = build(files, tmp_path / "d")
    put(files / "b.txt", "changed")
    notes = put(tmp_path / "d" / "shards" / "notes.txt", "mine")
    build(files, tmp_path / "d")
    assert texts_of(running) == ["a  b", "c\nd"]
    build(files, tmp_path / "d", prune=True)
    notes.unlink()
    build(files, tmp_path / "clean")
    assert contents(tmp_path / "d") == contents(tmp_path / "clean")
    assert manifest_of(tmp_path / "d")["ledger"]["kept"] == 2


def test_a_file_that_changes_during_the_build_is_not_filed_under_its_old_content(files, tmp_path):
    path = str(files / "b.txt")

    def meddle(text):
        with open(path, "a") as file:
            file.write("more")
        return text

    with pytest.raises(tl.Error, match=r"b\.txt: changed during the build"):
        build(files, tmp_path / "d", clean=meddle, workers=1)

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tokenloom as tl
from tests.support import build, cli, contents, dataset_of, jsonl, put, require
from tokenloom.building import worker


@pytest.fixture
def corpus(tmp_path, limits):
    limits(group_bytes=2)
    for number in range(12):
        put(tmp_path / f"in/{number}.jsonl", jsonl([str(number) * 100] * (number + 1)))
    build(tmp_path / "in", tmp_path / "whole")
    return tmp_path / "in"


@pytest.mark.parametrize("parts", ["2/3 0/3 2/3 1/3", "0/2 2/3 1/3 0/3", "19/20 0/1"])
def test_parts_in_any_order_twice_or_with_another_count_give_a_plain_build(corpus, tmp_path, parts):
    results = [build(corpus, tmp_path / "d", part=part) for part in parts.split()]
    assert results[0] is None and results[-1] is not None
    assert dataset_of(tmp_path / "d") == dataset_of(tmp_path / "whole")


def test_a_plain_rerun_reads_only_what_is_missing_and_mends_damage(corpus, tmp_path, monkeypatch):
    build(corpus, tmp_path / "d", part=(0, 2))
    monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path / "another machine"))
    damaged = next(tmp_path.glob("d/shards/*/*.tokens"))
    damaged.write_bytes(damaged.read_bytes()[::-1])
    read, checksum = [], worker.content_checksum
    monkeypatch.setattr(
        worker, "content_checksum", lambda *part: read.append(part) or checksum(*part)
    )
    build(corpus, tmp_path / "d")
    assert (len(read), dataset_of(tmp_path / "d")) == (7, dataset_of(tmp_path / "whole"))


def test_parts_with_other_settings_versions_or_input_never_mix(
    corpus, tmp_path, monkeypatch, capsys
):
    assert build(corpus, tmp_path / "d", part="0/2", clean="ftfy") is None
    assert build(corpus, tmp_path / "d", part="1/2") is None
    with monkeypatch.context() as patch:
        patch.setattr("tokenloom.cleaning.steps.version", lambda _: "another")
        assert build(corpus, tmp_path / "d", part="1/2", clean="ftfy") is None
    put(corpus / "0.jsonl", jsonl(["1" * 100]))
    assert build(corpus, tmp_path / "d", part="0/2") is None
    build(corpus, tmp_path / "d", part="0/3", quiet=False)
    told = capsys.readouterr().err
    assert "of 12 units done" in told and "parts that had other settings" in told
    with pytest.raises(tl.Error, match="counts from 0"):
        build(corpus, tmp_path / "d", part="2/2")


@pytest.mark.slow
def test_parts_at_once_are_balanced_and_one_commits(tmp_path):
    for number in range(6):
        put(tmp_path / f"in/{number}.txt", str(number) * (4_200_000 + 400_000 * number))
    command = "build", tmp_path / "in", "--out", tmp_path / "d", "--tokenizer", "bytes", "--json"
    with ThreadPoolExecutor(3) as jobs:
        told = [
            json.loads(r.stdout)
            for r in jobs.map(lambda i: cli(*command, f"--part={i}/3"), range(3))
        ]
    assert {part["input_bytes"] for part in told} == {10_400_000}
    assert any(part["committed"] for part in told) and len(tl.open(tmp_path / "d")) == 6


def test_scratch_may_be_on_another_file_system(corpus, tmp_path):
    require(Path("/dev/shm").is_dir(), "there is no /dev/shm")
    scratch = Path("/dev/shm", f"tokenloom-{tmp_path.stat().st_ino}")
    build(corpus, tmp_path / "d", scratch=scratch)
    scratch.rmdir()
    assert contents(tmp_path / "d") == contents(tmp_path / "whole")

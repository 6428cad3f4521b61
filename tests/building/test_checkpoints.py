"""Real kills inside one unit. A rerun keeps its finished shards, and ends as a clean build does."""

import gzip
import json
import os
import random
import shutil
import signal
from itertools import count
from pathlib import Path

import pytest

import tokenloom as tl
from tests.limits import limited
from tests.support import build, contents, jsonl, put, python, tar, texts_of

LIMITS = {"shard_tokens": 20_000, "block_bytes": 2048, "piece_bytes": 3000, "worker_seconds": 1e-6}
OPTIONS = {"val_fraction": 0.2, "on_error": "skip", "workers": 1}
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
KILLED_BUILD = """
import json, os, signal, sys
from tests.building.test_checkpoints import run
source, out, options, calls = json.loads(sys.argv[1])
os.environ["BUILD_PROCESS"] = str(os.getpid())

def dying(function):
    def call(*paths, **options):
        global calls
        if (calls := calls - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        function(*paths, **options)
    return call

os.replace, os.unlink = dying(os.replace), dying(os.unlink)
run(source, out, **options)
"""


def step(text):
    """Log each record's number, kill the build at one, and drop or cut some."""
    number = int(text[:4])
    with open(os.getenv("STEP_LOG"), "a") as log:
        print(number, file=log)
    if os.getenv("KILL_AT") == str(number):
        os.kill(int(os.getenv("BUILD_PROCESS")), signal.SIGKILL)
    return tl.Reject("unlucky") if number % 13 == 0 else text.split("|")


def run(source, out, limits=None, **options):
    with limited(**LIMITS | (limits or {})):
        return build(source, out, clean=step, **OPTIONS | options)


def kill(source, out, *, at=None, calls=0, **options):
    """Build until record `at`, or until a number of renames and removals. Tell if it was killed."""
    task = json.dumps([str(source), str(out), options, calls])
    root = Path(__file__).parents[2]
    done = python(KILLED_BUILD, task, env=os.environ | {"KILL_AT": str(at)}, cwd=root)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return done.returncode != 0


def documents(number=600, seed=0):
    rng = random.Random(seed)
    return [f"{i:04}" + "".join(rng.choices("abc |", [50] * 4 + [1], k=200)) for i in range(number)]


def archive(texts):
    """Make a compressed archive with some broken lines, and a member that is skipped."""
    members = {
        f"{i}.jsonl": jsonl(texts[i : i + 10]) + (b"" if i % 110 else b"{\n")
        for i in range(0, len(texts), 10)
    }
    return gzip.compress(tar({".hidden": "x", **members}), mtime=0)


@pytest.fixture(autouse=True)
def cleaned(tmp_path, monkeypatch):
    """Return a function that lists the records cleaned since its last call."""
    monkeypatch.setenv("STEP_LOG", str(log := put(tmp_path / "log", "")))

    def take():
        numbers = sorted(set(map(int, log.read_text().split())))
        log.write_text("")
        return numbers

    return take


@pytest.fixture
def source(tmp_path):
    return put(tmp_path / "in" / "a.tar.gz", archive(documents()))


def finished_records(dataset, before):
    """Count the records in the train shards that a clean build ends well before record `before`."""
    tokens = last = number = 0
    for index in range(len(dataset)):
        text = bytes(dataset[index][:4].astype("u1"))
        number = int(text) if len(text) == 4 and text.isdigit() else number
        if number > before:
            break
        if (tokens := tokens + len(dataset[index])) >= LIMITS["shard_tokens"]:
            tokens, last = 0, number
    return last + 1


@pytest.mark.parametrize("workers", [1, 2])
def test_two_crashes_keep_the_finished_shards_and_change_no_byte(
    source, tmp_path, cleaned, workers
):
    clean, out = run(source, tmp_path / "clean"), tmp_path / "d"
    in_flight = 20 if workers == 1 else 100
    assert kill(source, out, at=250, workers=workers)
    cleaned()
    assert kill(source, out, at=500, workers=workers)
    assert cleaned()[0] >= finished_records(clean, 250 - in_flight) > 100
    run(source, out, workers=workers)
    assert cleaned()[0] >= finished_records(clean, 500 - in_flight) > 300
    assert contents(out) == contents(tmp_path / "clean")
    assert [path.suffix for path in (out / "receipts").rglob("*.*")] == [".json"]


def test_conversations_resume_with_their_weights(tmp_path, cleaned):
    turns = [
        [{"role": role, "content": text.replace("|", "")} for role in ("user", "assistant")]
        for text in documents(300)
    ]
    source = put(tmp_path / "in" / "chat.jsonl.gz", gzip.compress(jsonl(turns, "messages")))
    template = str(put(tmp_path / "t.jinja", TEMPLATE))
    run(source, tmp_path / "clean", chat_template=template)
    assert kill(source, tmp_path / "d", at=250, chat_template=template)
    cleaned()
    run(source, tmp_path / "d", chat_template=template)
    assert cleaned()[0] > 150
    assert contents(tmp_path / "d") == contents(tmp_path / "clean")


@pytest.mark.slow
def test_a_kill_at_any_rename_or_removal_leaves_nothing_behind(tmp_path):
    source = put(tmp_path / "in" / "a.tar.gz", archive(documents(280)))
    limits = {"piece_bytes": 1 << 20}
    run(source, tmp_path / "clean", limits)
    for calls in count(9, 17):
        if not kill(source, out := tmp_path / str(calls), calls=calls, limits=limits):
            break
        run(source, out, limits)
        assert contents(out) == contents(tmp_path / "clean")
    assert calls > 50


def test_a_checkpoint_that_cannot_be_trusted_is_not_used(source, tmp_path, cleaned):
    run(source, tmp_path / "clean")
    crashed = tmp_path / "crashed"
    assert kill(source, crashed, at=400)
    for number, pattern in enumerate(["*.checkpoint", "*.piece", "*.tokens", "*.origins"] * 2):
        out = shutil.copytree(crashed, tmp_path / str(number))
        data = (path := min(out.rglob(pattern))).read_bytes()
        if number < 4:
            path.write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
        else:
            path.unlink()
        cleaned()
        run(source, out)
        assert cleaned()[0] == 0
        assert contents(out) == contents(tmp_path / "clean")

    with pytest.raises(tl.Error, match=r"0\.jsonl, line 11: broken JSON"):
        run(source, crashed, on_error="stop")
    other_blocks = {"block_bytes": 1 << 20}
    run(source, tmp_path / "other", other_blocks)
    cleaned()
    run(source, crashed, other_blocks)
    assert cleaned()[0] == 0
    assert contents(crashed) == contents(tmp_path / "other")


def test_a_changed_source_reuses_nothing_even_from_a_renamed_checkpoint(source, tmp_path):
    out = tmp_path / "d"
    assert kill(source, out, at=400)
    put(source, archive(documents(seed=1)))
    clean = run(source, tmp_path / "clean")
    (receipt,) = (tmp_path / "clean" / "receipts").rglob("*.json")
    folder = out / receipt.parent.relative_to(tmp_path / "clean")
    folder.mkdir(exist_ok=True)
    for stale in list((out / "receipts").rglob("*.*")):
        shutil.copy(stale, folder / (receipt.stem + stale.name[32:]))
    assert texts_of(run(source, out, prune=True)) == texts_of(clean)
    assert contents(out) == contents(tmp_path / "clean")


def test_a_source_that_changes_while_it_is_read_gets_no_checkpoint(source, tmp_path):
    def touch(text):
        os.utime(source, (1, 1))
        return text

    with limited(**LIMITS), pytest.raises(tl.Error, match="changed during the build"):
        build(source, tmp_path / "d", clean=touch, **OPTIONS)
    assert not list((tmp_path / "d").rglob("*.checkpoint"))

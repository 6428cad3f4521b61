"""Real kills and real full disks. The old dataset stays readable, and a rerun is a clean build."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import count
from subprocess import PIPE

import pytest

import tokenloom as tl
from tests.support import build, contents, jsonl, put, python, require, texts_of

TEXTS = [letter * 3000 for letter in "abcd"]

# The cleaning step is the same in every run. What it does at the text "ccc..." is up to the test.
BUILD = """
import os, signal, sys, time
import tokenloom as tl
from tokenloom.building import plan
from tokenloom.building.options import BuildOptions
from tokenloom.cli.building import run_and_print
plan.GROUP_BYTES = 2
source, out, workers, fate = sys.argv[1:]
os.environ["FATE"] = fate

def step(text):
    fate = os.getenv("FATE") if text[0] == "c" else None
    if fate == "worker":
        os.kill(os.getpid(), signal.SIGKILL)
    if fate == "wait":
        print(os.getpid(), file=sys.stderr, flush=True)
        time.sleep(100)
    if fate == "slow":
        time.sleep(0.5)
    return text

if fate.isdigit():
    left, replace = [int(fate)], os.replace
    def dying(*paths):
        left[0] -= 1
        if left[0] < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        replace(*paths)
    os.replace = dying
options = dict(tokenizer="bytes", clean=step, workers=int(workers), quiet=True, prune=True)
try:
    run_and_print(BuildOptions(source, out, **options), as_json=False)
except tl.Error as error:
    sys.exit(str(error))
"""
# Runs BUILD for each line of arguments, in a fork, which saves starting Python again.
FORKING = """
import json, os, sys
import tokenloom.building.build, tokenloom.cli.building, tokenloom.sources.readers.json
for line in sys.stdin:
    if not os.fork():
        code, sys.argv[1:] = sys.argv[1], json.loads(line)
        exec(code)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture(scope="module")
def run():
    """Return a function that builds on one worker, and gives the exit status."""
    command = [sys.executable, "-c", FORKING, BUILD]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as parent:

        def run(world, out, fate=""):
            print(json.dumps([str(world / "in"), str(out), "1", fate]), file=parent.stdin)
            parent.stdin.flush()
            return int(parent.stdout.readline())

        yield run


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """The sources, an earlier dataset, and the files of a clean build."""
    folder = tmp_path_factory.mktemp("world")
    for text in TEXTS:
        put(folder / "in" / f"{text[0]}.jsonl", jsonl([text]))
    build(put(folder / "old.txt", "old"), folder / "old")
    done = python(BUILD, folder / "in", folder / "clean", 1, "")
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def out(world, tmp_path):
    return shutil.copytree(world / "old", tmp_path / "d")


def start(world, out, fate):
    command = [sys.executable, "-c", BUILD, world / "in", out, "2", fate]
    return subprocess.Popen(command, stderr=PIPE, text=True, start_new_session=True)


@pytest.fixture
def assert_recovers(world, run):
    def check(out):
        assert texts_of(tl.open(out)) in (["old"], TEXTS)
        assert run(world, out) == 0
        assert contents(out) == contents(world / "clean")

    return check


def has_ended(process_id):
    for _ in range(500):
        state = subprocess.run(["ps", "-ostat=", "-p", process_id], capture_output=True).stdout
        if state.strip()[:1] in (b"", b"Z"):
            return True
        time.sleep(0.02)
    return False


@pytest.mark.slow
def test_a_kill_before_any_shard_receipt_or_manifest_loses_only_the_unit_in_flight(
    world, tmp_path, run, assert_recovers
):
    for point in count():
        out = shutil.copytree(world / "old", tmp_path / str(point))
        if (status := run(world, out, str(point))) == 0:
            break
        assert status == -signal.SIGKILL
        finished = {path: path.stat().st_ino for path in out.glob("receipts/*/*")}
        assert_recovers(out)
        kept = [path for path in finished if path.exists() and path.stat().st_ino == finished[path]]
        assert len(kept) == min(point // 4, 4)
    assert point > 4 * 4  # three files and a receipt for each unit, then the commit


def test_a_dead_worker_is_reported_and_never_waited_for(world, out, assert_recovers):
    done = python(BUILD, world / "in", out, 2, "worker")
    assert "c.jsonl: a worker died (signal 9" in done.stderr
    assert_recovers(out)


def test_workers_do_not_outlive_a_killed_parent(world, out, assert_recovers):
    with start(world, out, "wait") as parent:
        worker = parent.stderr.readline().strip()
        parent.kill()
    assert has_ended(worker)
    assert_recovers(out)


def test_ctrl_c_ends_all_processes_without_a_traceback(world, out, assert_recovers):
    with start(world, out, "wait") as parent:
        worker = parent.stderr.readline().strip()
        os.killpg(parent.pid, signal.SIGINT)
        assert (
            parent.stderr.read() == "Interrupted. Run it again to go on; finished work is kept.\n"
        )
    assert parent.returncode == 130
    assert has_ended(worker)
    assert_recovers(out)


def test_two_builds_into_one_folder_take_turns(world, out):
    builds = [start(world, out, "slow") for _ in range(2)]
    while any(process.poll() is None for process in builds):
        assert len(tl.open(out)) in (1, 4)
        time.sleep(0.02)
    assert [(p.communicate()[1].count("Traceback"), p.returncode) for p in builds] == [(0, 0)] * 2
    assert contents(out) == contents(world / "clean")


@pytest.mark.slow
@pytest.mark.parametrize(("spare", "workers"), [(0, 1), (3, 2), (4, 1), (9, 1), (11, 2)])
def test_a_full_disk_names_the_file_and_a_rerun_finishes(
    world, tmp_path, assert_recovers, spare, workers
):
    unshare = ["unshare", "--map-root-user", "--mount"]
    works = shutil.which("unshare") and subprocess.run([*unshare, "true"]).returncode == 0
    require(works, "a small disk needs unshare and user namespaces")
    pages = sum(-(-len(data) // 4096) for data in contents(world / "old").values()) + spare
    script = """mount -t tmpfs -o size=$1 none small && cp -r "$2" small/d && shift 2 && "$@"
        cp -r small/d d"""
    (tmp_path / "small").mkdir()
    command = [sys.executable, "-c", BUILD, world / "in", "small/d", str(workers), ""]
    arguments = [*unshare, "sh", "-c", script, "sh", str(pages * 4096), world / "old", *command]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr.startswith("small/d/")
    assert done.stderr.endswith("No space left on device.\n")
    assert_recovers(tmp_path / "d")

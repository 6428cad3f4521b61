"""Broken output streams and Ctrl-C, in real processes: no hang, no traceback, no spoiled data."""

import operator
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest

import tokenloom as tl
from tests.support import build, contents, jsonl, put, python, texts_of
from tokenloom.building.executors.pool import Pool

TEXTS = [letter * 3000 for letter in "abcd"]
BUILD = ["build", "in", "--out", "d", "--tokenizer", "bytes", "--workers", "2"]
INTERRUPTED = "Interrupted. Run it again to go on; finished work is kept.\n"
FAULTS = ["gone", "full", "closed"]
SWEEP = 4

# Each file is a unit of its own, and every step of progress is logged.
PRELUDE = """
import atexit, os, signal, sys, time, warnings
import tokenloom as tl
from tokenloom.__main__ import main
from tokenloom.building import plan
from tokenloom.core import progress
plan.GROUP_BYTES, progress._LOG_EVERY = 2, 0

def ctrl_c():
    os.killpg(0, signal.SIGINT)
    time.sleep(0.05)

def before(owner, name, action, when=lambda *arguments: True):
    original = getattr(owner, name)
    def replacement(*arguments, **options):
        if when(*arguments):
            action()
        return original(*arguments, **options)
    setattr(owner, name, replacement)

def in_commit(action):
    before(os, "replace", action, lambda _, path: str(path).endswith("manifest.json"))
"""

PRINTING_BUILD = """
def step(text):
    print("noise" * 5000)
    print("noise", file=sys.stderr)
    return text

mine = open("mine", "w")  # takes the number of a closed descriptor
tl.build("in", "d", tokenizer="bytes", clean=step, workers=2)
warnings.warn("lost")
"""


@pytest.fixture
def folder(tmp_path):
    for text in TEXTS:
        put(tmp_path / "in" / f"{text[0]}.jsonl", jsonl([text]))
    return tmp_path


@contextmanager
def started(folder, arguments, *, script=None, closing="", **streams):
    """Run the command line, or a script after `PRELUDE`, in a process group of its own."""
    program = ["-m", "tokenloom"] if script is None else ["-c", PRELUDE + script]
    command = ["sh", "-c", f'exec "$@" {closing}', "sh", sys.executable, *program, *arguments]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with subprocess.Popen(
        command,
        cwd=folder,
        env=buffered,
        text=True,
        start_new_session=True,
        **streams,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finish(process):
    """Return the status, stdout and stderr. Workers hold stderr too, so a survivor times out."""
    stdout, stderr = process.communicate(timeout=60)
    return process.returncode, stdout, stderr


def run(folder, arguments, **options):
    with started(folder, arguments, **options) as process:
        return finish(process)


def run_broken(folder, arguments, stream, fault, **options):
    if fault == "closed":
        return run(
            folder, arguments, closing={"stdout": ">&-", "stderr": "2>&-"}[stream], **options
        )
    if fault == "gone":
        reader, writer = os.pipe()
        os.close(reader)
    elif os.path.exists("/dev/full"):
        writer = os.open("/dev/full", os.O_WRONLY)
    else:
        pytest.skip("this system has no /dev/full")
    with open(writer, "wb") as file:
        return run(folder, arguments, **{stream: file}, **options)


def assert_built(folder):
    assert texts_of(tl.open(folder / "d")) == TEXTS
    assert not any(b"noise" in data for data in contents(folder / "d").values())


@pytest.mark.parametrize("fault", FAULTS)
def test_a_parallel_build_in_a_shell_outlasts_its_stderr(folder, fault):
    status, stdout, _ = run_broken(folder, BUILD, "stderr", fault, script="main()")
    assert status == 0 and "4 documents" in stdout
    assert_built(folder)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_build_in_python_outlasts_its_stderr_though_its_workers_print(folder, fault):
    assert run_broken(folder, [], "stderr", fault, script=PRINTING_BUILD)[:2] == (0, "")
    assert (folder / "mine").read_text() == ""
    assert_built(folder)


def test_no_file_or_socket_of_a_build_takes_the_place_of_a_closed_stream(folder):
    script = """
def native_noise():
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"noise")
        except OSError:
            pass
before(os, "replace", native_noise)
tl.build("in", "d", tokenizer="bytes", workers=2)
"""
    assert run(folder, [], script=script, closing="<&- >&- 2>&-")[0] == 0
    assert_built(folder)


def test_a_build_outlasts_the_terminal_of_its_progress_bar(folder):
    script = """
import pty
ours, theirs = pty.openpty()
os.dup2(theirs, 2)
before(progress.Progress, "__exit__", lambda: os.close(ours))
tl.build("in", "d", tokenizer="bytes", workers=1)
"""
    assert run(folder, [], script=script)[0] == 0
    assert_built(folder)


@pytest.mark.parametrize(
    ("arguments", "fault", "reason"),
    [
        (["--help"], "gone", None),
        (["--help"], "full", "No space left on device"),
        (["--version"], "closed", "Bad file descriptor"),
        (["info", "d"], "gone", None),
        (["info", "d", "--json"], "full", "No space left on device"),
        (["show", "d", "--limit", "0"], "gone", None),
        (["show", "d", "--limit", "0"], "full", "No space left on device"),
    ],
)
def test_a_result_that_cannot_be_written_is_a_failure(folder, arguments, fault, reason):
    build(folder / "in", folder / "d")
    status, _, stderr = run_broken(folder, arguments, "stdout", fault)
    assert (status, stderr) == (1, f"error: cannot write to stdout: {reason}.\n" if reason else "")


@pytest.mark.parametrize(
    ("arguments", "fault", "status"),
    [(["--bad"], "gone", 2), (["--bad"], "full", 2), (["info", "nowhere"], "closed", 1)],
)
def test_a_lost_error_message_keeps_its_status_and_stays_off_stdout(
    folder, arguments, fault, status
):
    assert run_broken(folder, arguments, "stderr", fault)[:2] == (status, "")


def test_a_failing_progress_callback_is_not_taken_for_a_dead_worker():
    def report(*_):
        raise BrokenPipeError

    # `operator.call(context, report)` calls the context, which reports.
    with Pool().start(lambda report: report(), 1) as pool, pytest.raises(BrokenPipeError):
        pool.submit(operator.call, about="a task", report=report).result(timeout=60)


MOMENTS = {
    "in the first imports": """
class Finder:
    def find_spec(self, name, *_):
        if name == "typer":
            ctrl_c()
sys.meta_path.insert(0, Finder())
""",
    "in the commit": "in_commit(ctrl_c)",
    "twice in a row": """
from tokenloom.building.executors.pool import Pool
before(progress.Progress, "advance", ctrl_c)
before(Pool, "__exit__", ctrl_c)
""",
    "in a destructor, which swallows it": """
class Doomed:
    def __del__(self):
        ctrl_c()
in_commit(Doomed)
""",
    "in a library that raises something else": """
def disguise():
    try:
        ctrl_c()
    except KeyboardInterrupt:
        raise ImportError("initialization failed")
in_commit(disguise)
""",
    "twice in a long native call": """
import hashlib, threading
def work():
    threading.Timer(0.1, lambda: (ctrl_c(), ctrl_c())).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
in_commit(work)
""",
    "at exit": "in_commit(lambda: atexit.register(ctrl_c))",
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_ctrl_c_at_an_awkward_moment_exits_with_130(folder, moment):
    status, _, stderr = run(folder, [*BUILD, "--quiet"], script=f"{MOMENTS[moment]}\nmain()")
    assert status == 130 and stderr in ("", INTERRUPTED)
    assert texts_of(build(folder / "in", folder / "d")) == TEXTS


def test_a_starting_worker_is_deaf_to_ctrl_c(folder):
    script = """
import operator
from tokenloom.building.executors.pool import Pool
signal.signal(signal.SIGINT, lambda *_: None)
with Pool().start(lambda report: "alive", 1) as pool:
    answer = pool.submit(operator.call, about="a task")
    while not answer.done():
        os.killpg(0, signal.SIGINT)
        time.sleep(0.002)
    print(answer.result())
"""
    assert run(folder, [], script=script) == (0, "alive\n", "")


@pytest.mark.slow
def test_ctrl_c_at_a_sweep_of_moments_is_quiet_and_loses_nothing(folder):
    """The clock starts once `main` has taken charge: Python's own start-up is not ours to guard."""
    script = """
before(signal, "signal", lambda: os.write(1, b"."), lambda *_: "tokenloom.cli" in sys.modules)
main()
"""

    def interrupt(out, delay):
        with started(folder, [*BUILD, "--quiet", "--out", out], script=script) as process:
            os.read(process.stdout.fileno(), 1)
            began = time.monotonic()
            if delay is not None:
                time.sleep(delay)
                os.killpg(process.pid, signal.SIGINT)
            status, _, stderr = finish(process)
            return status, stderr, time.monotonic() - began

    *outcome, seconds = interrupt("d", None)
    assert outcome == [0, ""]
    for step in range(SWEEP):
        status, stderr, _ = interrupt(f"d{step}", seconds * step / SWEEP)
        assert (status, stderr) in [(130, ""), (130, INTERRUPTED), (0, "")]
        assert status == 130 or step > 0
        assert texts_of(build(folder / "in", folder / f"d{step}")) == TEXTS


def test_a_background_job_keeps_ignoring_ctrl_c(folder):
    script = "signal.signal(signal.SIGINT, signal.SIG_IGN); in_commit(ctrl_c); main()"
    assert run(folder, [*BUILD, "--quiet", "--workers", "1"], script=script) == (0, "", "")


def test_the_entry_point_imports_nothing_heavy_yet_every_public_name_is_there():
    done = python("""
import pickle, sys, tokenloom.__main__, tokenloom as tl
assert [name for name in sys.modules if name.startswith(("numpy", "tokenloom."))] == [
    "tokenloom.__main__"
]
assert set(tl.__all__) <= set(dir(tl)) and not hasattr(tl, "missing")
assert pickle.loads(b"ctokenloom\\nError\\n.") is tl.Error
from tokenloom import *
assert all(pickle.loads(pickle.dumps(globals()[name])) is getattr(tl, name) for name in tl.__all__)
""")
    assert done.returncode == 0, done.stderr

import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support import build, cli, jsonl, put


@pytest.fixture
def folder(tmp_path):
    put(tmp_path / "in/a.jsonl", jsonl(["first", "", "\x1b[2J[red]x\x9b"], "body"))
    return tmp_path


BUILD = ["build", "in", "--out", "d", "--tokenizer", "bytes"]


def test_build_info_and_show(folder):
    built = cli(*BUILD, "--text-field", "body", cwd=folder)
    assert (built.returncode, built.stderr) == (0, "")
    for text in (built.stdout, cli("info", "d", cwd=folder).stdout):
        assert "2 documents, 19 tokens" in text
        assert "read 3, kept 2, dropped 1 (empty: 1)" in text
    assert cli("show", "d", cwd=folder).stdout.splitlines() == [
        "--- document 0: a.jsonl, record 1, 6 tokens",
        "first",
        "--- document 1: a.jsonl, record 3, 13 tokens",
        r"\x1b[2J[red]x\x9b",
    ]
    assert "102 105\n[more" in cli("show", "d", 0, "--ids", "--limit", 2, cwd=folder).stdout


def test_a_missing_tokenizer_is_named(folder):
    assert "Missing option '--tokenizer'." in cli(*BUILD[:-2], cwd=folder).stderr


def test_json_is_all_that_goes_to_stdout(folder):
    built = json.loads(cli(*BUILD, "--text-field", "body", "--json", cwd=folder).stdout)
    info = json.loads(cli("info", "d", "--json", cwd=folder).stdout)
    assert (built["tokens"], built["engine"]["name"]) == (19, "bytes")
    assert len(info.pop("versions")) == 1
    assert info.items() <= built.items()
    assert json.loads(cli("show", "d", 0, "--json", cwd=folder).stdout) == {
        "index": 0,
        "origin": {"file": "a.jsonl", "record": 1, "member": None},
        "text": "first",
        "ids": [*b"first", 256],
    }


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (BUILD, 1, 'in/a.jsonl, line 1: no "text" field (it has "body"). Pass --text-field body.'),
        ([*BUILD, "--workers", "0"], 2, "--workers"),
        ([*BUILD, "--out", "in"], 2, "--out"),
        (BUILD[:4], 2, "--tokenizer"),
        (["info", "nowhere"], 1, "no such dataset"),
        (["show", "ok", "5"], 2, "no document 5"),
    ],
)
def test_a_mistake_gives_a_message_and_no_traceback(folder, arguments, status, message):
    build(folder / "in", folder / "ok", text_field="body")
    done = cli(*arguments, cwd=folder)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_terminal_gets_a_progress_bar(folder):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tokenloom", *BUILD, "--text-field", "body"]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(command, cwd=folder, stderr=theirs, env=environment, check=True, timeout=60)
    os.close(theirs)
    screen = os.read(ours, 1 << 16).decode()
    os.close(ours)
    assert "bytes of" in screen
    assert "tokens/s" in screen
    assert "left" in screen

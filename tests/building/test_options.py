"""An option is one field: it reaches the keyword, the flag, the key and the messages from there."""

import inspect
import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import typer

import tokenloom as tl
from tests.support import build, cli, contents, jsonl, manifest_of, put, require, tar
from tokenloom.building.build import run_build
from tokenloom.building.options import BuildOptions
from tokenloom.cli.options import with_flags
from tokenloom.core.options import option_field, option_infos, takes_options

CHAT = json.dumps({"text": "a", "prompt": "Hello", "completion": "Hello to you.", "b": "c"})
TEMPLATE = "{% for m in messages %}{{ m.role }}{{ mood }}: {{ m.content }}<|endoftext|>{% endfor %}"
SOURCES = {
    "a.jsonl": json.dumps({"text": "int a;", "other": "b"}),
    "a.txt": "one\ntwo",
    "a.tar": tar({"a.txt": "one", "b.txt": "two"}),
    "chat.jsonl": CHAT,
    "a.tsv": "0.0 hello EOS 0.0 hi\t1.0 how are you\n",
    "one.jinja": TEMPLATE,
    "two.jinja": TEMPLATE.replace(":", "-"),
}
AS_CHAT = "chat.jsonl", {"kind": "conversations", "chat_template": "one.jinja"}
AS_DIALOGUES = "a.tsv", {"format": "dialogpt"}
CHANGES = {
    "format": ("a.jsonl", {}, "text"),
    "text_field": ("a.jsonl", {}, "other"),
    "encoding": ("a.txt", {}, "cp1252"),
    "split_on": ("a.txt", {}, "line"),
    "include": ("a.tar", {}, "a.*"),
    "exclude": ("a.tar", {}, "a.txt"),
    "clean": ("a.txt", {}, "collapse-spaces"),
    "language": ("a.jsonl", {"clean": "strip-comments", "language": "c"}, "c++"),
    "tokenizer": ("a.txt", {}, "gpt2"),
    "bos": ("a.txt", {}, 1),
    "eos": ("a.txt", {}, 1),
    "allow_special": ("a.txt", {}, True),
    "val_fraction": ("a.txt", {}, 1e-9),
    "val_key": ("a.jsonl", {"val_fraction": 1e-9}, "other"),
    "where": ("a.jsonl", {}, "other == 'b'"),
    "min_tokens": ("a.txt", {}, 1),
    "max_tokens": ("a.txt", {}, 100),
    "features": ("a.jsonl", {"language": "c"}, "grewe"),
    "kind": ("chat.jsonl", {"kind": "text"}, "conversations"),
    "train_on": (*AS_CHAT, "all"),
    "allow_dropped": (*AS_CHAT, True),
    "chat_template": (*AS_CHAT, "two.jinja"),
    "template_var": (*AS_CHAT, "mood=calm"),
    "prompt_field": (*AS_CHAT, "b"),
    "completion_field": (*AS_CHAT, "b"),
    "system_field": (*AS_CHAT, "b"),
    "add_stop": (*AS_CHAT, True),
    "strip_nulls": (*AS_CHAT, True),
    "turn_weights": (*AS_DIALOGUES, False),
    "reverse": (*AS_DIALOGUES, True),
    "two_turn": ("a.tsv", {"format": "dialogpt", "reverse": True}, True),
    "max_seq_len": (*AS_DIALOGUES, 100),
}


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in SOURCES.items():
        put(tmp_path / name, data)


def keys_in(folder):
    return sorted(path.stem for path in folder.glob("receipts/*/*"))


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, info in option_infos(BuildOptions).items()
        if info.changes_output and name not in ("sources", "registry")  # their content is hashed
    ],
)
def test_every_option_that_can_change_the_output_changes_the_key(name, tmp_path):
    require(name != "features" or shutil.which("clang"), "clang is not installed")
    source, options, value = CHANGES[name]
    build(source, "d", **options)
    template = {"chat_template": "one.jinja"} if name == "kind" else {}
    build(source, "d", **options | template | {name: value})
    assert len(keys_in(tmp_path / "d")) == 2


@dataclass(frozen=True, kw_only=True)
class WithNewOption(BuildOptions):
    flavour: str = option_field("plain", "NAME", help="An option of a later release.")


def test_a_new_field_is_in_the_key_unless_it_is_at_its_default(tmp_path):
    build("a.txt", "d")
    before = contents(tmp_path / "d")
    common = {"tokenizer": "bytes", "quiet": True}
    assert run_build(WithNewOption("a.txt", "d", **common)).reused == 1
    assert contents(tmp_path / "d") == before
    assert run_build(WithNewOption("a.txt", "d", flavour="salted", **common)).reused == 0
    assert manifest_of(tmp_path / "d")["settings"]["flavour"] == "salted"


def test_a_new_field_is_a_keyword_and_a_flag():
    seen = []

    def run(options: WithNewOption):
        seen.append(options.flavour)

    function, app = takes_options(WithNewOption)(run), typer.Typer()
    function("a.txt", "d", tokenizer="bytes", flavour="sweet")
    app.command()(with_flags(run))
    app(["a.txt", "--out=d", "--tokenizer=bytes", "--flavour=sour"], standalone_mode=False)
    assert seen == ["sweet", "sour"]
    assert inspect.signature(function).parameters["flavour"].default == "plain"
    assert "flavour: An option of a later release." in function.__doc__


@pytest.mark.parametrize(
    ("source", "options", "key"),
    [
        ("a.jsonl", {}, "6de8a78a6c1d65eb028b75f4525d6607"),
        ("a.txt", {"split_on": "line", "min_tokens": 2}, "095da31a3700e760e6c7d53d56e4f84c"),
        ("a.tar", {"clean": "min-chars=2"}, "df508ce4364472ac1e88db8d71e81232"),
        ("a.tsv", {"format": "dialogpt"}, "209720e1e1fb7a2f8307d9d568c0b899"),
    ],
)
def test_keys_are_those_of_the_first_release(source, options, key, tmp_path):
    """The expected keys were written by that release. Other keys would redo users' builds."""
    build(source, "d", **options)
    assert keys_in(tmp_path / "d") == [key]


@pytest.mark.parametrize("workers", [1, 2])
def test_an_error_spells_an_option_as_its_caller_does(workers, tmp_path):
    for name in ("a", "b"):  # each large enough to be a unit, for a worker of its own
        put(tmp_path / f"in/{name}.jsonl", jsonl(["x" * (5 << 20)], "--format"))
    with pytest.raises(tl.Error) as raised:
        build("in", "d", workers=workers)
    assert raised.value.args[0].endswith(
        'Pass text_field="NAME", with the one that holds the text. Or pass on_error="skip".'
    )
    told = cli("build", "in", "--out=d", "--tokenizer=bytes", f"--workers={workers}").stderr
    assert '(it has "--format"). Pass --text-field NAME, with' in told
    assert told.endswith("Or pass --on-error skip.\n")


def test_stored_messages_do_not_depend_on_the_caller(tmp_path):
    put(tmp_path / "b.jsonl", jsonl(["fine"]) + jsonl(["lost"], "body"))
    build("b.jsonl", "python", on_error="skip")
    cli("build", "b.jsonl", "--out=shell", "--tokenizer=bytes", "--on-error=skip")
    assert contents(tmp_path / "python") == contents(tmp_path / "shell")
    assert "Pass --text-field body." in (tmp_path / "python/rejects.jsonl").read_text()


def test_arrays_and_iterators_serve_as_lists():
    data = build(np.array(["a.txt", "a.jsonl"]), "d", clean=np.array([]), features=iter([]))
    assert len(data) == 2


def test_an_unknown_keyword_names_the_function():
    with pytest.raises(TypeError, match=r"build\(\) got an unexpected keyword argument 'txt'"):
        build("a.txt", "d", txt="body")

"""Every committed version opens until it is pruned."""

import json

import pytest

import tokenloom as tl
from tests.support import build, cli, contents, put, texts_of


@pytest.fixture(params=[0, 1024], ids=["table", "inline"])
def rebuilt(request, tmp_path, monkeypatch, limits):
    """A folder with two versions, their names, and a state of the first."""
    limits(group_bytes=2, inline_shards=request.param)
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "in/a.txt", "the first text"), put(tmp_path / "in/b.txt", "it stays")
    first = build("in", "d")
    state = loader_of(first).state_dict(step=2)
    put(tmp_path / "in/a.txt", "another")
    return first.version, build("in", "d").version, state


def loader_of(data):
    return tl.Loader(data, seq_len=4, global_batch_size=1, shuffle="none")


def test_an_earlier_version_opens_after_a_rebuild(rebuilt):
    old, new, _ = rebuilt
    assert texts_of(tl.open("d", version=old)) == ["the first text", "it stays"]
    assert texts_of(tl.open("d", version=new)) == texts_of(tl.open("d")) == ["another", "it stays"]
    assert tl.open("d", version=old, eos_id=32).num_tokens == 24
    assert "the first text" in cli("show", "d", "--version", old).stdout
    assert tl.check("d", version=old)["tokens"] == 24


def test_the_same_input_gives_the_same_version_in_any_folder(rebuilt):
    assert build("in", "elsewhere").version == build("in", "d").version == rebuilt[1]


def test_a_state_that_meets_newer_data_names_the_call_that_resumes_it(rebuilt):
    with pytest.raises(tl.Error, match="Open that version") as raised:
        loader_of(tl.open("d")).load_state_dict(rebuilt[2])
    call = str(raised.value).partition("Open that version: ")[2].partition(". To go on")[0]
    loader = loader_of(eval(call))
    loader.load_state_dict(rebuilt[2])
    assert bytes(next(iter(loader))["input_ids"][0].tolist()) == b"t te"


def test_trace_finds_the_version_that_a_state_was_saved_on(rebuilt, tmp_path):
    put(tmp_path / "state.json", json.dumps(rebuilt[2]))
    assert json.loads(cli("trace", "state.json", "--step=1", "--json").stdout)["text"] == "firs"


def test_info_lists_the_versions(rebuilt):
    old, new, _ = rebuilt
    listing = (
        f"Versions:\n  {new}  2 documents, 17 tokens (latest)\n  {old}  2 documents, 24 tokens\n"
    )
    assert cli("info", "d").stdout.endswith(listing)
    facts = json.loads(cli("info", "d", "--json").stdout)
    assert (facts["data_version"], [v["version"] for v in facts["versions"]]) == (new, [new, old])


def test_pruning_says_which_versions_it_ends_and_leaves_a_fresh_build(rebuilt, tmp_path, capsys):
    old, new, _ = rebuilt
    build("in", "d", quiet=False)
    assert f"earlier    version {old}\n" in capsys.readouterr().err
    build("in", "d", prune=True, quiet=False)
    assert f"ended      version {old}\n" in capsys.readouterr().err
    build("in", "fresh")
    assert contents(tmp_path / "d") == contents(tmp_path / "fresh")
    with pytest.raises(tl.Error, match=f'no version "{old}" \\(it has "{new}"\\).*prune=True'):
        tl.open("d", version=old)


def test_a_version_file_under_another_name_is_refused_and_stops_no_build(rebuilt, tmp_path):
    old, new, _ = rebuilt
    put(tmp_path / f"d/versions/{old}.json", (tmp_path / "d/manifest.json").read_bytes())
    with pytest.raises(tl.Error, match=f"damaged: it holds version {new}"):
        tl.open("d", version=old)
    put(tmp_path / f"d/versions/{old}.json", "{")
    assert build("in", "d").version == new
    assert f"{old}  damaged" in cli("info", "d").stdout


@pytest.mark.parametrize("version", ["../manifest", "", 7])
def test_a_version_is_never_taken_for_a_path(tmp_path, version):
    tl.write([[1]], tmp_path)
    with pytest.raises(tl.Error, match="version"):
        tl.open(tmp_path, version=version)


def test_other_tools_tokens_have_no_version(tmp_path):
    tl.convert(tl.write([[1, 2]], tmp_path / "d"), tmp_path / "a.npz", to="npz")
    assert tl.open(tmp_path / "a.npz").version is None
    with pytest.raises(tl.Error, match="Only a single tokenloom dataset has versions"):
        tl.open(tmp_path / "a.npz", version="0" * 12)

"""A dataset whose shards are listed in a table is the same dataset."""

import os
import pickle

import pytest

import tokenloom as tl
from tests.limits import limited
from tests.support import build, jsonl, manifest_of, put, tar

TEXTS = [f"text {number} " * (1 + number % 5) for number in range(1500)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The same build twice. The table has several pages, and only some shards have `places`."""
    folder = tmp_path_factory.mktemp("many")
    put(folder / "in/a.jsonl", jsonl(TEXTS[:1400]))
    put(folder / "in/b.tar", tar({"c.jsonl": jsonl(TEXTS[1400:])}))
    for name, most in (("inline", 10_000), ("table", 0)):
        with limited(shard_documents=1, group_bytes=2, inline_shards=most):
            build(folder / "in", folder / name, val_fraction=0.1)
    return folder


@pytest.mark.parametrize("file_objects", [3, 10_000])
@pytest.mark.parametrize("split", ["train", "val"])
def test_a_table_gives_the_same_batches_origins_and_states(folder, limits, split, file_objects):
    limits(file_objects=file_objects)
    assert manifest_of(folder / "table")["splits"][split]["shards"] == []
    inline, table = (tl.open(folder / name, split=split) for name in ("inline", "table"))
    table = pickle.loads(pickle.dumps(table))
    first, second = (tl.Loader(data, seq_len=64, global_batch_size=32) for data in (inline, table))
    second.load_state_dict(first.state_dict(step=3))
    assert second.batch(3)["targets"].tolist() == first.batch(3)["targets"].tolist()
    for number in range(0, len(table), 13):
        origin = table.origin(number)
        assert origin == inline.origin(number)
        assert table.text(number) == TEXTS[origin.record - 1 + (1400 if origin.member else 0)]


@pytest.mark.parametrize("role", ["counts", "rows", "units"])
def test_a_damaged_table_is_an_error_and_a_rerun_mends_it(tmp_path, limits, old_files, role):
    limits(shard_documents=1, inline_shards=0)
    source = put(tmp_path / "a.jsonl", jsonl(["one", "two", "four"]))
    build(source, tmp_path / "d")
    (path,) = tmp_path.glob(f"d/shards/*/*.{role}")
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(tl.Error, match=f"{path.name}: damaged"):
        tl.open(tmp_path / "d").origin(0)
    assert path.name in str(tl.check(tmp_path / "d")) and tl.check(tmp_path / "d")["damaged"]
    assert build(source, tmp_path / "d").origin(2) == tl.Origin("a.jsonl", 3)


def test_no_folder_holds_all_the_files(folder):
    counts = [len(files) for _, _, files in os.walk(folder / "table")]
    assert sum(counts) > 3000 and max(counts) < sum(counts) / 50


@pytest.mark.parametrize("parts", [[None], ["0/2", "1/2"]])
def test_a_commit_does_not_list_the_shards(tmp_path, monkeypatch, limits, parts):
    limits(group_bytes=2)
    put(tmp_path / "in/a.txt", "one"), put(tmp_path / "in/b.txt", "two")
    build(tmp_path / "in", tmp_path / "d")
    put(tmp_path / "in/a.txt", "three")
    listed = []
    for name in ("listdir", "scandir"):
        real = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda path, real=real: listed.append(str(path)) or real(path)
        )
    assert [build(tmp_path / "in", tmp_path / "d", part=part) for part in parts][-1].text(
        0
    ) == "three"
    listed = list(map(os.path.normpath, listed))  # Python 3.15's glob ends a folder with a slash
    assert listed and not [path for path in listed if "/shards/" in path or "/receipts/" in path]

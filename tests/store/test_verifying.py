"""No damaged manifest opens, and no damaged byte reaches a batch."""

import json
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import tokenloom as tl
from tests.limits import limited
from tests.support import build, jsonl, manifest_of, put, save_manifest, shard_path, texts_of
from tokenloom.io import local_file

FORMAT_1 = Path(__file__).parents[1] / "released/format_1/text"
PAGE = 1 << 16


def with_each_digit_changed(text):
    for found in re.finditer("[0-9]", text):
        yield found.start(), f"{text[: found.start()]}{int(found[0]) ^ 1}{text[found.end() :]}"


@pytest.mark.parametrize("inline_shards", [0, 1024])
def test_any_changed_digit_of_a_manifest_is_an_error(tmp_path, limits, inline_shards):
    limits(shard_tokens=4, inline_shards=inline_shards)
    build(put(tmp_path / "a.jsonl", jsonl(["one", "two", "three"])), tmp_path / "d")
    path = tmp_path / "d/manifest.json"
    for _, changed in with_each_digit_changed(path.read_text()):
        path.write_text(changed)
        with pytest.raises(tl.Error, match=r"manifest\.json: (damaged|format version 3)"):
            tl.open(tmp_path / "d")


def test_a_manifest_may_be_reformatted(tmp_path):
    version = tl.write([[1, 2]], tmp_path).version
    text = json.dumps(manifest_of(tmp_path), indent=4).replace("\n", "\r\n")
    put(tmp_path / "manifest.json", f"\ufeff{text}")
    assert tl.open(tmp_path).version == version


def test_what_a_later_release_requires_is_refused(tmp_path):
    tl.write([[1, 2]], tmp_path)
    save_manifest(tmp_path, manifest_of(tmp_path) | {"requires": ["views"]})
    with pytest.raises(tl.Error, match=r'needs support for "views"\. Upgrade'):
        tl.open(tmp_path)


def test_in_format_1_no_changed_digit_gives_other_batches(tmp_path):
    def batches():
        loaders = [
            tl.Loader(tl.open(folder, split=split), seq_len=12, global_batch_size=64, epochs=1)
            for split in ("train", "val")
        ]
        return [(b["targets"].tolist(), b["segment_ids"].tolist()) for it in loaders for b in it]

    folder = shutil.copytree(FORMAT_1, tmp_path / "d")
    right, text, refused = batches(), (folder / "manifest.json").read_text(), 0
    for at, changed in with_each_digit_changed(text):
        put(folder / "manifest.json", changed)
        line = text[text.rfind("\n", 0, at) : at]
        try:
            assert batches() == right
            assert not re.search('"(documents|tokens|ends|kept|read)"', line) or at < text.index(
                '"splits"'
            )
        except tl.Error as error:
            assert "manifest.json" in str(error)
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("harm", [list.pop, list.reverse])
@pytest.mark.parametrize("format_version", [1, 2])
def test_a_lost_or_reordered_shard_is_an_error(tmp_path, limits, harm, format_version):
    limits(shard_documents=1)
    tl.write([[1, 2], [3, 4], [5, 6]], tmp_path)
    manifest = manifest_of(tmp_path)
    if format_version == 1:
        manifest |= {"version": 1, "checksum": ""}
        assert len(tl.open(put(tmp_path / "manifest.json", json.dumps(manifest)).parent)) == 3
    harm(manifest["splits"]["train"]["shards"])
    put(tmp_path / "manifest.json", json.dumps(manifest))
    with pytest.raises(tl.Error, match="damaged or edited"):
        tl.open(tmp_path)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Two shards of equal size, whose files all have several pages, and a small third."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("sound")
    lengths = np.concatenate([random.permutation([4, 12] * 5000) for _ in range(2)] + [[9]])
    documents = ({"ids": random.integers(0, 9, n), "weights": random.random(n)} for n in lengths)
    with limited(shard_documents=10_000):
        tl.write(documents, folder)
    return folder


def read_everything(folder):
    data = tl.open(folder)
    list(tl.Loader(data, seq_len=64, global_batch_size=128, epochs=1))
    return [data.origin(i) for i in range(0, len(data), 1000)]


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("role", ["tokens", "ends", "weights", "origins", "tokens_sums"])
def test_a_byte_that_was_flipped_long_ago_is_never_delivered(
    sound, tmp_path, limits, old_files, role, mapped
):
    limits(reads_before_mapping=0 if mapped else 10**9)
    folder = shutil.copytree(sound, tmp_path / "d")
    read_everything(folder)
    for shard in manifest_of(folder)["splits"]["train"]["shards"][1:]:
        if role in shard["files"]:
            data = (path := shard_path(folder, shard, role)).read_bytes()
            for at in (0, len(data) // 2, len(data) - 1):
                path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
                with pytest.raises(tl.Error, match=f"{path.name}: damaged"):
                    read_everything(folder)
            path.write_bytes(data)


def test_swapped_files_and_swapped_pages_are_never_delivered(sound, tmp_path, old_files):
    folder = shutil.copytree(sound, tmp_path / "d")
    first, second, _ = manifest_of(folder)["splits"]["train"]["shards"]
    own = (path := shard_path(folder, first, "tokens")).read_bytes()
    other = shard_path(folder, second, "tokens").read_bytes()
    for wrong in (other, own[PAGE : 2 * PAGE] + own[:PAGE] + own[2 * PAGE :]):
        assert len(wrong) == len(own)
        path.write_bytes(wrong)
        with pytest.raises(tl.Error, match=f"{path.name}: damaged"):
            tl.open(folder)[0]


def test_verified_pages_do_not_vouch_for_a_file_that_takes_their_place(
    sound, tmp_path, monkeypatch, old_files
):
    monkeypatch.setattr(local_file, "descriptor_budget", lambda: 0)
    folder, other = (shutil.copytree(sound, tmp_path / name) for name in ("d", "other"))
    path = shard_path(other, manifest_of(other)["splits"]["train"]["shards"][0], "tokens")
    path.write_bytes(path.read_bytes()[::-1])
    (data := tl.open(folder))[0]
    folder.rename(tmp_path / "gone")
    other.rename(folder)
    with pytest.raises(tl.Error, match="changed while in use"):
        data[0]


@pytest.mark.parametrize("has_other_name", [False, True])
def test_a_repair_does_not_vouch_for_the_damaged_file_that_is_still_open(
    sound, tmp_path, old_files, has_other_name
):
    folder = shutil.copytree(sound, tmp_path / "d")
    path = shard_path(folder, manifest_of(folder)["splits"]["train"]["shards"][0], "tokens")
    if has_other_name:
        (tmp_path / "backup").hardlink_to(path)
    time.sleep(0.02)  # so that the damage gets a later time
    (data := tl.open(folder))[0]
    right = path.read_bytes()
    path.write_bytes(right[::-1])
    put(tmp_path / "repaired", right).replace(path)
    with pytest.raises(tl.Error, match="changed while in use"):
        data[0]


def test_a_mix_with_another_tools_file_still_verifies_ours(sound, tmp_path, old_files):
    folder = shutil.copytree(sound, tmp_path / "d")
    path = shard_path(folder, manifest_of(folder)["splits"]["train"]["shards"][0], "tokens")
    path.write_bytes(path.read_bytes()[::-1])
    flat = tl.open(put(tmp_path / "a.tok32", np.arange(999, dtype="<i4").tobytes()))
    mix = tl.Mix({"flat": flat, "ours": tl.open(folder)}, weights={"flat": 1, "ours": 1})
    with pytest.raises(tl.Error, match=f"{path.name}: damaged"):
        tl.Loader(mix, seq_len=8, global_batch_size=64).batch(0)


def test_a_receipt_under_another_units_key_is_not_trusted(tmp_path, limits):
    limits(group_bytes=2)
    for name in ("aa", "bb"):
        put(tmp_path / f"in/{name}.txt", name)
    build(tmp_path / "in", tmp_path / "d")
    shutil.copy(*tmp_path.glob("d/receipts/*/*"))
    assert texts_of(build(tmp_path / "in", tmp_path / "d")) == ["aa", "bb"]

import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pytest

import tokenloom as tl
from tests.support import (
    build,
    jsonl,
    ledger_of,
    manifest_of,
    put,
    rejects_of,
    tar,
    texts_of,
    zipped,
)
from tokenloom.io.zstd import zstd


def test_origins_name_the_member_through_every_layer(tmp_path):
    inner = lzma.compress(tar({"x.txt": "a", "y.txt": "b"}))
    outer = tar({"web/set_data.xz": inner, "./c.jsonl.zst": zstd.compress(jsonl(["c", "d"]))})
    data = build(put(tmp_path / "all.tar.xz", lzma.compress(outer)), tmp_path / "d")
    assert texts_of(data) == list("abcd")
    assert data.origin(1) == tl.Origin("all.tar.xz", 2, "web/set_data.xz/y.txt")
    assert data.origin(3) == tl.Origin("all.tar.xz", 2, "c.jsonl.zst")


@pytest.mark.parametrize("pack", [tar, zipped])
def test_members_are_chosen_by_globs_and_the_rest_reported(tmp_path, pack):
    members = {"a.C": "a", "b.png": b"\0" * 9, "test/c.c": "c", "._a.c": b"\0", "log.gz": b""}
    members |= {"more.tar": tar({"d.c": "d", "e.h": "e"})}
    source = put(tmp_path / "src", pack(members))
    with pytest.raises(tl.Error, match=r"src, b\.png: this has NUL bytes.*exclude="):
        build(source, tmp_path / "d")
    assert texts_of(build(source, tmp_path / "d", include="*.c", exclude=["test"])) == ["a", "d"]
    skipped = manifest_of(tmp_path / "d")["files"]["skipped"]
    assert skipped == {"not included": 3, "excluded": 1, "hidden": 1}


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_folders_links_long_names_and_joined_tars(tmp_path, form):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=form) as archive:
        for name, kind in [("d", tarfile.DIRTYPE), ("l", tarfile.SYMTYPE), ("é" * 200, b"0")]:
            header = tarfile.TarInfo(name)
            header.type, header.size = kind, int(kind == b"0")
            archive.addfile(header, io.BytesIO(b"a"))
    data = build(put(tmp_path / "a.tar", file.getvalue() + tar({"b": "b"})), tmp_path / "d")
    assert texts_of(data) == ["a", "b"]
    assert data.origin(0).member == "é" * 200
    assert manifest_of(tmp_path / "d")["files"]["skipped"] == {"link or device": 1}


@pytest.mark.parametrize("harm", ["between members", "in a header", "in a member", "bad header"])
def test_a_damaged_tar_is_counted_once_and_its_whole_members_are_kept(tmp_path, harm):
    data = tar({"a.txt": "a", "b.txt": "b" * 900})
    data = {
        "between members": data[:1024],
        "in a header": data[:1100],
        "in a member": data[:2000],
        "bad header": data[:1024] + b"c" + data[1025:],
    }[harm]
    source = put(tmp_path / "a.tar", data)
    with pytest.raises(tl.Error, match=r"a\.tar.*Fetch or write the file again"):
        build(source, tmp_path / "d")
    assert texts_of(build(source, tmp_path / "d", on_error="skip")) == ["a"]
    assert ledger_of(tmp_path / "d") == (2, 1, {"damaged file": 1})


def test_the_checksum_after_the_last_member_is_checked(tmp_path):
    data = bytearray(gzip.compress(tar({"a.txt": "a"})))
    data[-6] ^= 1
    with pytest.raises(tl.Error, match="gzip data is damaged"):
        build(put(tmp_path / "a.tar.gz", data), tmp_path / "d")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_zip_member_spoils_only_itself(tmp_path, method):
    data = bytearray(zipped({"a.txt": "abcdefgh" * 9, "d/": "", "b.txt": "b"}, method))
    data[55] ^= 1
    data = build(put(tmp_path / "a.zip", data), tmp_path / "d", on_error="skip")
    assert texts_of(data) == ["b"]
    assert [entry["member"] for entry in rejects_of(tmp_path / "d")] == ["a.txt"]


def test_nesting_past_the_limit_is_refused(tmp_path):
    data = tar({"a.txt": "a"})
    for _ in range(7):
        data = tar({"a.tar": data})
    assert texts_of(build(put(tmp_path / "a.tar", data), tmp_path / "d")) == ["a"]
    with pytest.raises(tl.Error, match="more than 8 layers"):
        build(put(tmp_path / "a.zip", zipped({"a.tar": data})), tmp_path / "d")


def c4(fixtures):
    lines = (fixtures / "webtext/c4_demo.jsonl").read_bytes().splitlines()
    return [json.loads(line)["text"] for line in lines]


def test_every_lm_dataformat_file_gives_the_forty(fixtures, tmp_path):
    paths = sorted((fixtures / "lm_dataformat").iterdir())
    assert len(paths) == 5
    for path in paths:
        assert texts_of(build(path, tmp_path / "d")) == c4(fixtures)[:40], path.name
    data = build(fixtures / "lm_dataformat", tmp_path / "d", tokenizer="gpt2")
    assert data.num_tokens == 5 * 20_110


def test_every_webtext_file_gives_its_texts(fixtures, tmp_path):
    folder = fixtures / "webtext"
    with pytest.raises(tl.Error, match=r"no_text_field.jsonl.zst, line 1: .*text_field=.message."):
        build(folder, tmp_path / "d")
    first, second = (
        [json.loads(line)["text"] for line in gzip.decompress(path.read_bytes()).splitlines()]
        for path in (folder / "000.json.gz", folder / "cc_en_head-0091.jsonl.gz")
    )
    data = build(folder, tmp_path / "d", exclude="no_*")
    assert texts_of(data) == [*first, *c4(fixtures), *second]

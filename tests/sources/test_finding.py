import gzip
import os

import pytest

import tokenloom as tl
from tests.support import build, jsonl, manifest_of, origins_of, put, texts_of


def test_a_folder_gives_its_data_files_and_reports_the_rest(tmp_path, capsys):
    put(tmp_path / "in/a.jsonl", jsonl(["a"]))
    put(tmp_path / "in/b.json.gz", gzip.compress(jsonl(["b"])))
    put(tmp_path / "in/c.xyz", "c")
    put(tmp_path / "in/.git/d.txt", "d")
    assert texts_of(build(tmp_path / "in", tmp_path / "d", quiet=False)) == ["a", "b"]
    assert '"c.xyz"' in capsys.readouterr().err
    assert manifest_of(tmp_path / "d")["files"]["skipped"] == {"hidden": 1, "unknown format": 1}


def test_files_come_once_and_in_one_order_however_they_are_named(tmp_path):
    names = ["B.TXT", "a/z.txt", "a-b.txt", "a.txt", "b[1].txt", "é.txt"]
    paths = [put(tmp_path / "in" / name, name) for name in names]
    ways = [tmp_path / "in", paths[::-1], tmp_path / "in/**/*.*", [paths[2], tmp_path / "in"]]
    for number, sources in enumerate(ways):
        data = build(sources, tmp_path / str(number))
        assert (texts_of(data), origins_of(data)) == (names, [(name, 1) for name in names])


def test_a_named_file_of_no_known_format_is_plain_text(tmp_path):
    assert texts_of(build(put(tmp_path / "main.c", "int x;"), tmp_path / "d")) == ["int x;"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    put(tmp_path / "far/a.txt", "a")
    put(tmp_path / "in/b.txt", "b")
    (tmp_path / "in/link").symlink_to(tmp_path / "far")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    assert texts_of(build(tmp_path / "in", tmp_path / "d")) == ["b", "a"]


def test_a_name_that_is_not_utf8_is_read(tmp_path):
    put(tmp_path / "in" / os.fsdecode(b"caf\xe9.txt"), "a")
    assert origins_of(build(tmp_path / "in", tmp_path / "d")) == [("caf\\xe9.txt", 1)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("in/*.jsonl", r"No files match .*in/\*\.jsonl"),
        ("nowhere", "nowhere: no such file"),
        ("in", r'No files to read.*"a\.md".*include='),
        ("pipe", "cannot be read twice"),
        ("links", r"broken\.txt: cannot read"),
    ],
)
def test_sources_that_give_nothing_are_named(tmp_path, source, message):
    put(tmp_path / "in/a.md", "a")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/broken.txt").symlink_to("gone")
    with pytest.raises(tl.Error, match=message):
        build(tmp_path / source, tmp_path / "d")

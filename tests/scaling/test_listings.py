"""A listing is whole, or it is an error."""

import errno
import glob
import itertools
import os

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

import tokenloom as tl
from tests.scaling.cloud import ROOTS
from tests.support import build, put, texts_of
from tokenloom.io import file_systems, inputs

NAMES = ["a.txt", "ab/c.txt", "ab/d/a.txt", "ab/d/e.md", "b/a.txt", "b/ab/c.txt", "ba.txt"]
PARTS = ["*", "**", "a*", "ab", "?", "[ab].txt", "*.txt"]


def patterns(parts, longest):
    lengths = range(1, longest + 1)
    return ["/".join(each) for n in lengths for each in itertools.product(parts, repeat=n)]


def test_a_local_glob_matches_what_pythons_does(tmp_path, monkeypatch):
    for name in [*NAMES, ".hidden/a.txt", "ab/.a.txt"]:
        put(tmp_path / "in" / name, "")
    (tmp_path / "in/link").symlink_to("ab")
    (tmp_path / "in/b/broken").symlink_to("nowhere")
    monkeypatch.chdir(tmp_path / "in")
    for pattern in patterns(["*", "**", "ab", "[ab].txt", ".*", "."], 3):
        for spelled in (pattern, f"{pattern}/", f"{tmp_path}/in/{pattern}", f"../in//{pattern}"):
            expected = {os.path.abspath(p) for p in glob.glob(spelled, recursive=True)}
            expected = {path for path in expected if os.path.lexists(path)}
            found = set(map(os.path.abspath, inputs.glob_files(spelled)))
            assert found == expected, spelled


def test_a_link_back_to_a_parent_repeats_no_file(tmp_path):
    put(tmp_path / "in/a/x.txt", "once")
    (tmp_path / "in/a/up").symlink_to("..")
    assert texts_of(build(f"{tmp_path}/in/**/*.txt", tmp_path / "d")) == ["once"]


@pytest.mark.parametrize("scheme", ROOTS)
def test_a_remote_glob_matches_the_files_that_pythons_does(cloud, tmp_path, scheme):
    for name in NAMES:
        cloud.objects[f"in/{name}"] = put(tmp_path / "in" / name, "x").read_bytes()
    cloud.objects["inner/a.txt"] = b"x"
    for pattern in [*PARTS, "*/*", "a*/**", "**/a.txt", "?/ab/*", "*/**/?.txt", "ab/d/a*", "no/*"]:
        matches = glob.glob(f"in/{pattern}", root_dir=tmp_path, recursive=True)
        expected = [f"{ROOTS[scheme]}/{m}" for m in sorted(matches) if (tmp_path / m).is_file()]
        assert inputs.glob_files(f"{ROOTS[scheme]}/in/{pattern}") == expected, pattern


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Files in `in`, also at `disk://in`. Listing a folder in the result takes its next fault."""
    for letter in "abc":
        put(tmp_path / f"in/{letter}/x.txt", letter)
        put(tmp_path / f"in/{letter}/x.tok16", b"\1\0")
    faults = {}

    def failing(function):
        def list_folder(path="."):
            if number := next(faults.get(os.path.basename(str(path).rstrip("/")), iter(())), None):
                raise OSError(number, os.strerror(number))
            return function(path)

        return list_folder

    class Disk(DirFileSystem):
        """A file system that leaves `walk`, `find` and `glob` to fsspec, as sftp and ftp do."""

        protocol = "disk"

        def __init__(self, **_):
            super().__init__(str(tmp_path), LocalFileSystem())

    for name in ("scandir", "listdir"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    fsspec.register_implementation("disk", Disk, clobber=True)
    file_systems._file_system.cache_clear()
    monkeypatch.setenv("TOKENLOOM_RETRY_SECONDS", "0.0001")
    return faults


@pytest.mark.parametrize("number", [errno.EACCES, errno.EIO, errno.ENOENT])
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_subfolder_that_cannot_be_listed_is_an_error(disk, tmp_path, limits, is_remote, number):
    limits(first_pause=0.001)
    root = "disk://in" if is_remote else f"{tmp_path}/in"
    assert texts_of(build(f"{root}/*/*.txt", tmp_path / "d")) == ["a", "b", "c"]
    disk["b"] = itertools.repeat(number)
    for source in (root, f"{root}/*/*.txt", f"{root}/**/x.txt"):
        with pytest.raises(tl.Error, match="in/b: cannot list"):
            build(source, tmp_path / "d")
    for pattern in (f"{root}/*/*.tok16", f"{root}/**/x.tok16"):
        with pytest.raises(tl.Error, match="in/b: cannot list"):
            tl.open(pattern)
    assert texts_of(tl.open(tmp_path / "d")) == ["a", "b", "c"]


def test_a_passing_fault_of_any_file_system_is_retried(disk, tmp_path):
    for source in ("disk://in", "disk://in/*/*.txt"):
        disk["b"] = iter([errno.EIO])
        assert texts_of(build(source, tmp_path / "d")) == ["a", "b", "c"]


@pytest.mark.parametrize("scheme", ROOTS)
def test_a_refused_listing_is_an_error_at_once(cloud, tmp_path, scheme):
    cloud.objects = {f"in/{letter}/x.txt": b"x" for letter in "abc"}
    cloud.fault = lambda request: (403, {}) if "in/b" in request else None
    with pytest.raises(tl.Error, match=r"in/b: cannot list.*credentials"):
        build(f"{ROOTS[scheme]}/in/*/*.txt", tmp_path / "d")
    assert sum("in/b" in request for request in cloud.requests) <= 2

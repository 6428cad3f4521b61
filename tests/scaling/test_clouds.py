"""Google Cloud Storage, Azure and the Hub, through their own fsspec classes."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom as tl
from tests.scaling.cloud import ROOTS
from tests.support import build, contents, jsonl, put, texts_of, zipped
from tokenloom.core.redaction import SECRETS, redact
from tokenloom.io import remote

HUB = ROOTS["hf"]


def random_texts(count, size):
    random = np.random.default_rng(0)
    return [random.bytes(size // 2).hex() for _ in range(count)]


@pytest.mark.parametrize(
    "root", [*ROOTS.values(), f"{HUB}@dev", "abfs://box@account", "abfs://box"]
)
def test_a_second_build_sees_new_changed_and_removed_files(cloud, tmp_path, root):
    cloud.objects = {"in/a.txt": b"a", "in/deep/b.txt": b"b", "in/deep/c.txt": b"c"}
    sources = f"{root}/in", f"{root}/in/**/*.txt", f"{root}/in/deep/*", f"{root}/in/a.txt"

    def built():
        return [" ".join(texts_of(build(source, tmp_path / "d"))) for source in sources]

    assert built() == ["a b c", "a b c", "b c", "a"]
    cloud.objects = {"in/a.txt": b"A", "in/deep/b.txt": b"longer", "in/deep/d.txt": b"d"}
    assert built() == ["A longer d", "A longer d", "longer d", "A"]


@pytest.mark.parametrize("root", ROOTS.values())
def test_a_dataset_opens_and_so_does_the_one_that_replaces_it(cloud, tmp_path, root):
    for documents in ([[1, 2]], [[3], [4, 5, 6]]):
        tl.write(documents, tmp_path / "d")
        cloud.objects = {f"d/{name}": data for name, data in contents(tmp_path / "d").items()}
        assert [ids.tolist() for ids in tl.open(f"{root}/d")] == documents


@pytest.mark.parametrize("rows_in_group", [100, 10_000])
def test_a_parquet_file_on_the_hub_costs_little_more_than_its_size(cloud, tmp_path, rows_in_group):
    texts = random_texts(10_000, 2000)
    table = pa.table({"id": range(len(texts)), "text": texts})
    pq.write_table(table, file := pa.BufferOutputStream(), row_group_size=rows_in_group)
    cloud.objects["a.parquet"] = data = file.getvalue().to_pybytes()
    assert build(f"{HUB}/a.parquet", tmp_path / "d", workers=1).num_tokens == 2001 * len(texts)
    assert cloud.sent < 1.2 * len(data)


def test_the_small_members_of_a_remote_archive_share_requests(cloud, tmp_path):
    texts = random_texts(1000, 2000)
    cloud.objects["a.zip"] = zipped({f"{n:04}.txt": text for n, text in enumerate(texts)})
    assert texts_of(build("s3://b/a.zip", tmp_path / "d")) == texts
    assert len(cloud.requests) < 60


def test_writing_to_the_hub_is_refused_before_any_request(cloud, tmp_path):
    cloud.objects["a.txt"] = b"a"
    for write in (
        lambda: build(f"{HUB}/a.txt", f"{HUB}/out"),
        lambda: tl.clean(f"{HUB}/a.txt", f"{HUB}/out", clean="collapse-spaces"),
        lambda: tl.write([[1]], f"{HUB}/out"),
    ):
        with pytest.raises(tl.Error, match=r"commit.*hf upload"):
            write()
    assert not cloud.requests


def test_an_azure_container_is_no_secret_and_names_the_account(cloud):
    url = f"{ROOTS['abfs']}/absent.txt"
    with pytest.raises(tl.Error, match=url):
        tl.open(url)
    assert not any("box" in secret.login for secret in SECRETS.values())
    assert redact("abfs://me:password@host/a sftp://me@host/a") == "abfs://host/a sftp://host/a"
    for host in ("account", "account.dfs.core.windows.net"):
        system, path = remote.connect(f"abfs://box@{host}/a")
        assert (system.account_name, path) == ("account", "box/a")


@pytest.mark.parametrize("root", ["gs://b", "s3://b"])
def test_an_empty_placeholder_folder_takes_a_dataset(cloud, tmp_path, root):
    cloud.objects = {"out/": b"", "full/": b"", "full/sub/notes": b"mine", "file": b"mine"}
    source = put(tmp_path / "a.txt", "a")
    assert texts_of(build(source, f"{root}/out")) == ["a"]
    with pytest.raises(tl.Error, match='holds other things \\("sub"\\)'):
        build(source, f"{root}/full")
    with pytest.raises(tl.Error, match="is a file"):
        build(source, f"{root}/file")


@pytest.mark.parametrize("root", ROOTS.values())
def test_a_403_is_not_retried(cloud, root):
    cloud.objects["a"] = b"text"
    remote.read(f"{root}/a", 0, 2)
    cloud.requests, cloud.fault = [], lambda _: (403, {})
    for action in (remote.info, remote.read, remote.listing):
        with pytest.raises(tl.Error, match="Check the URL and the credentials"):
            action(f"{root}/a")
    assert len(cloud.requests) < 12


@pytest.mark.parametrize("count", [1, 400])
def test_content_encoding_gives_the_whole_text_or_is_named(cloud, tmp_path, count):
    texts = random_texts(count, 2000)
    cloud.objects["a.jsonl"], cloud.encoded = gzip.compress(jsonl(texts)), {"a.jsonl"}
    assert texts_of(build("gs://b/a.jsonl", tmp_path / "d")) == texts
    cloud.transcodes = True
    with pytest.raises(tl.Error, match="Content-Encoding: gzip"):
        build("gs://b/a.jsonl", tmp_path / "e", on_error="skip")


def test_tokens_under_a_content_encoding_are_never_read_as_they_are_stored(cloud, tmp_path):
    tl.write([[1, 2]], tmp_path / "d")
    files = {f"d/{name}": data for name, data in contents(tmp_path / "d").items()}
    cloud.objects = {name: gzip.compress(data) for name, data in files.items()}
    cloud.objects["a.tok16"] = gzip.compress(b"\1\0\2\0")
    assert len(cloud.objects["a.tok16"]) % 2 == 0
    cloud.encoded = set(cloud.objects)
    for url in ("gs://b/d", "gs://b/a.tok16"):
        with pytest.raises(tl.Error, match="Content-Encoding: gzip"):
            tl.open(url)[0]

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom as tl
from tests.support import build, cli, contents, jsonl, put, real_texts, texts_of, zipped
from tokenloom.io import remote

TEXTS = [text[:20_000] for text in real_texts()[:8]]


def files():
    pq.write_table(pa.table({"text": TEXTS}), table := pa.BufferOutputStream(), row_group_size=2)
    return {
        "a.jsonl": jsonl(TEXTS),
        "deep/b.jsonl.gz": gzip.compress(jsonl(TEXTS[:2]), mtime=0),
        "c.parquet": table.getvalue().to_pybytes(),
        "d e.zip": zipped({"x.txt": "zipped"}),
        "f.txt": b"small",
        "skipped.xyz": b"?",
    }


def test_through_faults_a_bucket_gets_the_bytes_of_a_local_build(
    server, bucket, upload, tmp_path, limits
):
    limits(range_bytes=60_000, group_bytes=20_000)
    for name, data in files().items():
        upload(f"in/{name}", put(tmp_path / "in" / name, data).read_bytes())
    build(tmp_path / "in", tmp_path / "local")
    server.reset(busy=13, cut=5)
    build(f"{bucket}/in", f"{bucket}/out", scratch=tmp_path / "scratch")
    assert server.made["busy"] and server.made["cut"] and not contents(tmp_path / "scratch")
    server.reset()
    for name, data in contents(tmp_path / "local").items():
        assert name.startswith("receipts") or remote.read(f"{bucket}/out/{name}") == data

    for out in (f"{bucket}/out", tmp_path / "d", tmp_path / "d"):
        server.reset()
        build(f"{bucket}/in/**/*.gz", out, kind="text", prune=True)
    assert not server.bytes_of(".gz")
    assert len(remote.listing(f"{bucket}/out/shards")) == len(contents(tmp_path / "d/shards"))
    upload("in/deep/b.jsonl.gz", gzip.compress(jsonl(["new"])))
    assert texts_of(build(f"{bucket}/in/**/*.gz", tmp_path / "d")) == ["new"]


def test_parts_commit_in_a_bucket_and_a_lost_or_damaged_shard_is_rebuilt(
    server, bucket, upload, limits
):
    limits(group_bytes=2)
    for letter in "abc":
        upload(f"in/{letter}.txt", letter.encode())
    assert build(f"{bucket}/in", f"{bucket}/out", part="1/2") is None
    with pytest.raises(tl.Error, match="has not finished"):
        tl.open(f"{bucket}/out")
    assert texts_of(build(f"{bucket}/in", f"{bucket}/out", part="0/2")) == ["a", "b", "c"]
    lost = next(url for url in remote.listing(f"{bucket}/out") if url.endswith(".tokens"))
    remote.call(lost, "remove", "rm_file")
    assert texts_of(build(f"{bucket}/in", f"{bucket}/out")) == ["a", "b", "c"]
    remote.call(lost, "write", "pipe_file", remote.read(lost)[::-1])
    assert texts_of(build(f"{bucket}/in", f"{bucket}/out")) == ["a", "b", "c"]
    with pytest.raises(tl.Error, match="holds other things"):
        build(f"{bucket}/in/a.txt", bucket)


def test_text_is_cleaned_into_a_bucket_and_built_from_there(bucket, tmp_path):
    path = put(tmp_path / "a.jsonl", jsonl(["a  b"]) + b"broken\n")
    cleaned = tl.clean(path, f"{bucket}/c", clean="collapse-spaces", on_error="skip", quiet=True)
    data = build(cleaned, tmp_path / "d")
    assert (texts_of(data), data.origin(0).file) == (["a b"], "a.jsonl")
    assert json.loads(remote.read(f"{cleaned}/rejects.jsonl"))["record"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("server", ["seaweed"], indirect=True)
def test_a_listing_of_more_than_a_thousand_objects(server, bucket, upload, tmp_path):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: upload(f"in/{n:04}.txt", b"%d" % n), range(1010)))
    data = build(f"{bucket}/in", tmp_path / "d", include="*0.txt")
    assert texts_of(data) == list(map(str, range(0, 1010, 10)))


@pytest.mark.parametrize("server", ["seaweed"], indirect=True)  # moto takes any credentials
def test_credentials_in_a_url_are_used_and_never_shown(
    server, bucket, upload, tmp_path, monkeypatch
):
    upload("a.txt", b"text")
    key = {"Bucket": "bucket", "Key": f"{bucket[12:]}/a.txt"}
    signed = server.client.generate_presigned_url("get_object", key)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    private = bucket.replace("://", "://testing:testing@")
    flags = "--tokenizer", "bytes", "--out"
    runs = [
        cli("build", f"{private}/a.txt", *flags, f"{private}/out"),
        cli("build", signed, *flags, tmp_path / "d", "--json"),
        cli("info", f"{private}/out"),
        cli("build", f"{private}/absent.txt", *flags, tmp_path / "e"),
        cli("build", signed.replace("a.txt", "b.txt"), *flags, tmp_path / "e"),
    ]
    assert [run.returncode for run in runs] == [0, 0, 0, 1, 1]
    assert "absent.txt" in runs[3].stderr and "b.txt" in runs[4].stderr
    state = tl.Loader(tl.open(f"{private}/out"), seq_len=2, global_batch_size=1).state_dict()
    told = [state, contents(tmp_path / "d"), *((run.stdout, run.stderr) for run in runs)]
    assert "testing" not in str(told) and "Signature" not in str(told)


def test_wrong_bytes_on_the_way_reach_no_dataset_and_count_as_no_damage(
    server, bucket, upload, tmp_path
):
    url = upload("a.txt", b"abcdefgh")
    for turn in (1, 2):  # the second read is wrong, or the first
        server.reset(only="a.txt", wrong=3)
        server.seen["wrong"] = turn
        assert texts_of(build(url, f"{bucket}/{turn}")) == ["abcdefgh"] and server.made["wrong"]
    server.reset(only=".tokens", wrong=100)
    server.seen["wrong"] = 99  # so only the first read is wrong
    assert not tl.check(f"{bucket}/1")["damaged"] and server.made["wrong"]


@pytest.mark.parametrize("server", ["moto"], indirect=True)  # SeaweedFS would make the bucket
def test_a_missing_bucket_is_named(bucket, tmp_path):
    with pytest.raises(tl.Error, match="no such dataset or object"):
        tl.open("s3://absent/d")
    with pytest.raises(tl.Error, match=r"s3://absent/d.*no such bucket"):
        build(put(tmp_path / "a.txt", "a"), "s3://absent/d")

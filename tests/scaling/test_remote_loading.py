import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tokenloom as tl
from tests.formats.mds import make as mds
from tests.formats.test_opening import DOCUMENTS, lists, save
from tests.limits import limited
from tests.loading.support import take
from tests.support import contents, python
from tokenloom.compat.gptj import TFRecordNewInputs
from tokenloom.formats import tfrecord
from tokenloom.io import file_systems, pages, remote
from tokenloom.io.remote_file import RemoteFile

OPTIONS = {"seq_len": 512, "global_batch_size": 16}
BLOCKS = tl.BlockShuffle(tokens=1 << 19, lanes=2)
EPOCH = """
import sys, tokenloom as tl
options = dict(seq_len=512, global_batch_size=16, epochs=1, shuffle="block")
loader = tl.Loader(tl.open(sys.argv[1]), rank=int(sys.argv[2]), world_size=2, **options)
print(sum(int(batch["input_ids"].sum()) for batch in loader))
"""
FORK = """
import os, sys, tokenloom as tl
(data := tl.open(sys.argv[1]))[0]
if os.fork():
    os.wait()
else:
    print(data[-1].sum(), flush=True)
    os._exit(0)
"""


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """6 MB of tokens in three shards."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("local")
    documents = (random.integers(0, 50_000, n) for n in random.integers(1, 600, 10_000))
    with limited(shard_tokens=1 << 20):
        return folder, tl.write(documents, folder)


@pytest.fixture
def url(local, bucket, upload):
    for name, data in contents(local[0]).items():
        upload(f"d/{name}", data)
    return f"{bucket}/d"


def test_the_first_batch_needs_little_and_the_order_is_the_local_one(server, local, url):
    data = tl.open(url)
    tl.Loader(data, **OPTIONS).batch(7)
    assert server.bytes_of("") < 1.5e6
    for more in (
        {"shuffle": "full"},
        {"shuffle": BLOCKS, "packing": "best_fit"},
        {"shuffle": "none"},
    ):
        ours, theirs = (tl.Loader(source, **OPTIONS, **more) for source in (local[1], data))
        assert take(ours, 20) == take(theirs, 20)
        theirs.load_state_dict(ours.state_dict())
    assert theirs.trace(3) == ours.trace(3)


def test_faults_give_the_right_batches_or_name_the_object(server, local, url, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_CACHE_SIZE", "0")
    server.reset(delay=0.002, busy=11, cut=7, wrong=9)
    assert take(tl.Loader(tl.open(url), **OPTIONS), 7) == take(tl.Loader(local[1], **OPTIONS), 7)
    assert all(server.made[fault] for fault in ("busy", "cut", "wrong"))
    monkeypatch.setenv("TOKENLOOM_RETRY_SECONDS", "0.1")
    for fault in ("busy", "cut", "wrong"):
        server.reset(only=".tokens", **{fault: 1})
        with pytest.raises(tl.Error, match=r"s3://.*\.tokens\w*: cannot read: .* tries"):
            tl.open(url)[5]


@pytest.mark.parametrize("server", ["seaweed"], indirect=True)
def test_ranks_share_one_cache_and_neither_a_kill_nor_damage_spoils_it(
    server, local, url, tmp_path
):
    server.reset(delay=0.3, only=".tokens")
    killed = subprocess.Popen([sys.executable, "-c", EPOCH, url, "0"])
    while not server.bytes_of("tokens_sums"):
        assert killed.poll() is None
        time.sleep(0.02)
    os.kill(killed.pid, signal.SIGKILL)  # while it holds locks
    killed.wait()
    time.sleep(0.4)
    server.reset()
    with ThreadPoolExecutor(2) as ranks:
        sums = list(ranks.map(lambda rank: int(python(EPOCH, url, rank).stdout), range(2)))
    assert sum(sums) == sum(int(ids.sum()) for ids in local[1]) - int(local[1][-1][-1])
    assert server.bytes_of(".tokens") < 1.1 * 2 * local[1].num_tokens
    (path,) = tmp_path.glob("cache/pages/*.ring")
    with open(path, "r+b") as file:
        file.seek(-1000, os.SEEK_END)
        file.write(b"damage")
    assert lists(tl.open(url)) == lists(local[1])


def test_the_cache_keeps_to_its_limit(local, url, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_CACHE_SIZE", "2.2MB")
    assert lists(tl.open(url)) == lists(local[1])
    assert 1e6 < sum(map(len, contents(tmp_path / "cache").values())) <= 2.2e6


@pytest.mark.parametrize(
    "kind", ["tok16", "llmc", "npy", "idx", "ds", "npz", "tfrecords", "parquet"]
)
def test_other_formats_open_by_url(server, bucket, upload, tmp_path, kind):
    path, options = save(kind, tmp_path / "files")
    for name, data in contents(tmp_path / "files").items():
        upload(name, data)
    assert lists(tl.open(f"{bucket}/{path.name}", **options)) == DOCUMENTS
    assert lists(tl.open(bucket, **options)) == lists(tl.open(f"{bucket}/a.*", **options))


def test_mds_opens_by_url_from_its_subfolders(server, bucket, upload):
    for name, data in contents(mds.HERE / "parts").items():
        if name != "index.json":
            upload(name, data)
    assert lists(tl.open(bucket)) == mds.DOCUMENTS


def test_wrong_bytes_in_a_flat_file_are_noticed(server, local, upload, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_CACHE_SIZE", "0")
    tokens = np.concatenate(list(local[1])[:500])
    data = tl.open(upload("a.tok16", tokens.tobytes()))
    server.reset(wrong=5)
    assert all(np.array_equal(data[0], tokens) for _ in range(8)) and server.made["wrong"]


def test_gptj_streams_remote_records(server, upload, tmp_path):
    tfrecord.write(tmp_path / "a", [{"text": [n, n]} for n in range(4)], compression="gzip")
    index = upload("x.index", upload("a.tfrecords", (tmp_path / "a").read_bytes()).encode())
    server.reset(busy=3)
    assert TFRecordNewInputs(index, (4,), 1).get_samples()[:, 0].tolist() == [0, 1, 2, 3]


def test_signed_urls_give_the_bytes_without_s3fs_and_in_a_forked_child(local, url, monkeypatch):
    path = next(local[0].rglob("*.tokens"))
    monkeypatch.delattr(file_systems, "read")
    assert remote.read(f"{url}/{path.relative_to(local[0])}", 10, 20) == path.read_bytes()[10:20]
    assert "AWS4-HMAC-SHA256" in remote.call(f"{url}/manifest.json", "sign", "sign")
    assert python(FORK, url).stdout == f"{local[1][-1].sum()}\n"


@pytest.mark.parametrize(("cache", "fetched"), [("1GB", "0-4194303"), ("6MB", "1048576-1572863")])
def test_a_small_block_is_fetched_with_its_neighbours_if_the_cache_has_room(
    cloud, monkeypatch, cache, fetched
):
    monkeypatch.setenv("TOKENLOOM_CACHE_SIZE", cache)
    cloud.objects["a"] = data = np.random.default_rng(0).bytes(5 << 20)
    files = {7: RemoteFile("s3://b/a", len(data), "identity", None)}
    run, out = np.array([[7], [1 << 20], [1 << 19]]), np.zeros(1 << 19, np.uint8)
    pages.read_ahead(files, *run)
    pages.read_runs(files, *run, out, np.array([0]))
    assert out.tobytes() == data[1 << 20 :][: 1 << 19]
    assert [request.rpartition("=")[2] for request in cloud.requests] == [fetched]


def test_pages_are_asked_for_without_waiting_for_their_checksums(cloud, local):
    cloud.objects = {f"d/{name}": data for name, data in contents(local[0]).items()}
    asked, waits = threading.Event(), []

    def hold_sums(request):
        if ".tokens " in request:
            asked.set()
        elif ".tokens_sums " in request:
            waits.append(asked.wait(10))

    cloud.fault = hold_sums
    assert tl.open("s3://b/d")[5].tolist() == local[1][5].tolist()
    assert waits == [True]

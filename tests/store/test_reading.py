import os
import pickle
import random
import shutil
import sys
import time
from bisect import bisect_right
from itertools import accumulate

import numpy as np
import pytest
import xxhash
from xxhash import xxh3_128_hexdigest

import tokenloom as tl
from tests.support import manifest_of, put, python, save_manifest, shard_path
from tokenloom.io import local_file, scatter
from tokenloom.store.dataset import storage_of

DOCUMENTS = [list(range(i, i + 1 + i % 7)) for i in range(60)]


@pytest.fixture
def folder(tmp_path, limits):
    limits(shard_tokens=50)
    tl.write(DOCUMENTS, tmp_path / "d")
    return tmp_path / "d"


def shard_file(folder, role, number=0):
    shard = manifest_of(folder)["splits"]["train"]["shards"][number]
    return shard_path(folder, shard, role)


def test_the_format_can_be_read_with_numpy_alone(folder):
    documents = []
    for number, shard in enumerate(manifest_of(folder)["splits"]["train"]["shards"]):
        tokens = np.fromfile(shard_file(folder, "tokens", number), "<u2")
        stops = np.fromfile(shard_file(folder, "ends", number), "<u8")
        assert xxhash.xxh3_128_hexdigest(tokens) == shard["files"]["tokens"]
        documents += [part.tolist() for part in np.split(tokens, stops[:-1].tolist())]
    assert documents == DOCUMENTS
    assert number > 2


def test_a_dataset_is_a_sequence_that_survives_moving_and_pickling(folder, tmp_path):
    data = pickle.loads(pickle.dumps(tl.open(shutil.move(folder, tmp_path / "moved"))))
    assert [data[i].tolist() for i in range(len(data))] == [d.tolist() for d in data] == DOCUMENTS
    assert (data[-1].tolist(), data.num_tokens) == (DOCUMENTS[-1], sum(map(len, DOCUMENTS)))
    assert data.origin(41) == tl.Origin(None, 42)
    with pytest.raises(IndexError, match="no document 60"):
        data[60]


def test_opening_reads_only_the_manifest(folder):
    shutil.rmtree(folder / "shards")
    data = tl.open(folder)
    assert len(data) == 60
    with pytest.raises(tl.Error, match=r"shards/.*cannot read"):
        data[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(version=3), "version 3.*Upgrade"),
        (lambda m: m.pop("splits"), "damaged"),
        (lambda m: m.pop("format"), "not a tokenloom manifest"),
        (lambda m: m["columns"].update(mask={"dtype": "u1", "per": "token"}), 'column "mask"'),
        (lambda m: m["splits"]["train"]["shards"][0]["files"].pop("ends"), 'lacks "ends"'),
        (lambda m: m["splits"]["train"]["shards"][0]["files"].update(ends="../x"), "damaged"),
        (lambda m: m["splits"]["train"]["shards"][0].update(tokens=-1), "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(folder, change, message):
    manifest = manifest_of(folder)
    change(manifest)
    save_manifest(folder, manifest)
    with pytest.raises(tl.Error, match=message):
        tl.open(folder)


def test_unknown_fields_and_optional_columns_are_ignored(folder):
    manifest = manifest_of(folder) | {"later": 1}
    manifest["columns"]["hint"] = {"dtype": "u1", "per": "token", "required": False}
    save_manifest(folder, manifest)
    assert tl.open(folder)[3].tolist() == DOCUMENTS[3]


def test_missing_and_half_built_datasets_and_missing_splits_say_so(folder, tmp_path):
    with pytest.raises(tl.Error, match=r'no "val" split.*val_fraction='):
        tl.open(folder, split="val")
    with pytest.raises(tl.Error, match="no such dataset"):
        tl.open(tmp_path / "nowhere")
    (folder / "manifest.json").unlink()
    with pytest.raises(tl.Error, match="has not finished"):
        tl.open(folder)


@pytest.mark.parametrize("role", ["tokens", "ends"])
@pytest.mark.parametrize("read_first", [False, True])
def test_a_short_shard_is_an_error_and_never_zeros(folder, role, read_first):
    data = tl.open(folder)
    if read_first and role == "tokens":
        data[0]
    os.truncate(shard_file(folder, role), 8)
    with pytest.raises(tl.Error, match=rf"\.{role}: has 8 bytes, but should have"):
        data[0]


@pytest.mark.parametrize("read_first", [False, True])
def test_a_shard_that_changes_under_a_reader_is_an_error(folder, read_first):
    loader = tl.Loader(tl.open(folder), seq_len=8, global_batch_size=40)
    if read_first:
        loader.batch(0)
    with open(shard_file(folder, "tokens"), "r+b") as file:
        file.write(b"\xff\xff")
    with pytest.raises(tl.Error, match="changed while in use"):
        list(zip(range(3), loader, strict=False))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the shortcut")
@pytest.mark.parametrize("harm", ["emptied", "cut within a page", "overwritten", "replaced"])
def test_harm_to_a_mapped_shard_is_an_error_and_no_crash(folder, monkeypatch, limits, harm):
    limits(reads_before_mapping=0)
    monkeypatch.setattr(local_file, "descriptor_budget", lambda: 0)
    time.sleep(0.05)  # only a file whose time of change has settled is mapped
    data = tl.open(folder)
    loader = tl.Loader(data, seq_len=4, global_batch_size=60, shuffle="none", epochs=1)
    targets = loader.batch(0)["targets"]
    assert storage_of(data).tokens._mapped
    assert targets[targets >= 0].tolist() == [id_ for ids in DOCUMENTS for id_ in ids][1:]
    assert pickle.loads(pickle.dumps(loader)).batch(0)["targets"].tolist() == targets.tolist()
    path = shard_file(folder, "tokens")
    size = path.stat().st_size
    if harm == "replaced":
        path.unlink()
    path.write_bytes(b"\1" * {"emptied": 0, "cut within a page": 8}.get(harm, size))
    with pytest.raises(tl.Error, match=r"but should (have|be)"):
        loader.batch(0)


def test_touching_a_shard_or_writing_the_dataset_again_does_not_disturb_a_reader(folder):
    data = tl.open(folder)
    data[0]
    shard_file(folder, "tokens").touch()
    assert data[0].tolist() == DOCUMENTS[0]
    tl.write([[7, 7]], folder)
    assert [ids.tolist() for ids in data] == DOCUMENTS


@pytest.mark.parametrize("in_memory", [True, False])
def test_ends_that_are_out_of_order_are_an_error(folder, limits, old_files, in_memory):
    limits(ends_in_memory=1000 if in_memory else 0)
    reversed_ends = np.fromfile(shard_file(folder, "ends"), "<u8")[::-1].tobytes()
    manifest = manifest_of(folder)  # as a faulty writer would leave it, with the right checksum
    (shard := manifest["splits"]["train"]["shards"][0])["files"]["ends"] = xxh3_128_hexdigest(
        reversed_ends
    )
    put(shard_path(folder, shard, "ends"), reversed_ends)
    save_manifest(folder, manifest)
    with pytest.raises(tl.Error, match="out of order"):
        tl.Loader(tl.open(folder), seq_len=8, global_batch_size=40).batch(0)


@pytest.mark.parametrize("lengths", [(0, 1, 2), (5,), (1,) * 300 + (40_000,), range(400)])
def test_the_search_on_disk_finds_what_bisect_finds(tmp_path, limits, lengths):
    limits(ends_in_memory=0, shard_documents=2500)
    rng = random.Random(0)
    sizes = rng.choices(lengths, k=6000)
    data = tl.write((np.zeros(size, int) for size in sizes), tmp_path / "d")
    stops = list(accumulate(sizes))
    positions = [0, *rng.choices(range(stops[-1]), k=2000), *(s - 1 for s in stops if s)]
    found = storage_of(data).ends.find(np.array(positions))
    assert found.tolist() == [bisect_right(stops, position) for position in positions]


@pytest.mark.parametrize("kernel", [True, False])
def test_scattered_reads_give_the_bytes_and_report_short_ones(tmp_path, monkeypatch, kernel):
    if not kernel:
        monkeypatch.setattr(scatter._queue, "_context", 0)
    rng = np.random.default_rng(0)
    data = rng.bytes(5000)
    offsets, sizes = rng.integers(0, 5000, 1500), rng.integers(0, 40, 1500)
    out = np.zeros(1500 * 40, np.uint8)
    with open(put(tmp_path / "f", data), "rb") as file:
        descriptors = np.full(1500, file.fileno())
        counts = scatter.read_many(descriptors, offsets, sizes, out, np.arange(1500) * 40)
    expected = [data[at : at + size] for at, size in zip(offsets, sizes, strict=True)]
    assert counts.tolist() == list(map(len, expected))
    assert out.tobytes() == b"".join(part.ljust(40, b"\0") for part in expected)


def test_more_shards_than_open_files_work(tmp_path, limits):
    limits(shard_documents=1)
    tl.write([[i] * (2 + i) for i in range(200)], tmp_path / "d")
    code = """if True:
        import resource, sys, tokenloom as tl
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        loader = tl.Loader(tl.open(sys.argv[1]), seq_len=16, global_batch_size=64, epochs=1)
        print(sum(int(b["targets"][b["targets"] >= 0].sum()) for b in loader))
    """
    assert python(code, tmp_path / "d").stdout == f"{sum(i * (2 + i) for i in range(200))}\n"

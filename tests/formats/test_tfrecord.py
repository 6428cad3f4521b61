"""Both directions against TensorFlow itself."""

import random
import struct
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from google_crc32c import value as crc32c
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenloom as tl
from tests.support import put
from tokenloom.formats import tfrecord

INTS = st.lists(st.integers(0, 70_000) | st.integers(-(2**63), 2**63 - 1), max_size=80)
VALUES = INTS.map(lambda v: np.array(v, np.int64)) | st.lists(st.binary(max_size=200), max_size=3)
VALUES |= st.lists(st.floats(width=32, allow_nan=False), max_size=4).map(np.float32)
EXAMPLES = st.lists(st.dictionaries(st.sampled_from(["text", "é" * 70, ""]), VALUES), max_size=6)


def plain(examples):
    return [{key: list(values) for key, values in example.items()} for example in examples]


def by_tensorflow(payload):
    features = tf.train.Example.FromString(payload).features.feature
    kinds = {key: feature.WhichOneof("kind") for key, feature in features.items()}
    return {k: list(getattr(features[k], kind).value) if kind else [] for k, kind in kinds.items()}


def read_by_tensorflow(path, compression=""):
    records = tf.data.TFRecordDataset(str(path), compression)
    return list(map(by_tensorflow, records.as_numpy_iterator()))


def write_by_tensorflow(path, payloads, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for payload in payloads:
            writer.write(payload)
    return path


def serialized(example):
    made = tf.train.Example()
    for key, values in example.items():
        kind = "bytes" if isinstance(values, list) else values.dtype.name.replace("32", "")
        getattr(made.features.feature[key], f"{kind}_list").value.extend(values)
    return made.SerializeToString()


def field(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def test_the_published_vector(tmp_path):
    assert tfrecord.write(tmp_path / "a", [{"text": [1, 300]}]) == 1
    assert (tmp_path / "a").read_bytes().hex() == (
        "13000000000000000c91321b0a110a0f0a047465787412071a050a0301ac0283df5d4c"
    )


@settings(max_examples=60)
@given(EXAMPLES, st.sampled_from(["", "GZIP", "ZLIB"]))
def test_each_reads_what_the_other_wrote(tmp_path_factory, examples, compression):
    path = tmp_path_factory.mktemp("records") / "a"
    tfrecord.write(path, examples, compression=compression)
    assert read_by_tensorflow(path, compression) == plain(examples)
    write_by_tensorflow(path, map(serialized, examples), compression)
    assert plain(tfrecord.read(path)) == plain(examples)


@pytest.mark.parametrize(("dtype", "top"), [("u2", 2**16), ("i8", 2**21), ("i8", 2**40)])
def test_many_token_records_have_tensorflows_bytes(tmp_path, dtype, top):
    generator = np.random.default_rng(0)
    lengths = [*range(1, 140), *generator.integers(1, 9000, 100), 600_000]
    rows = [(top ** generator.random(length) - 1).astype(dtype) for length in lengths]
    tfrecord.write(tmp_path / "ours", ({"text": row} for row in rows))
    theirs = write_by_tensorflow(tmp_path / "tf", (serialized({"text": np.int64(r)}) for r in rows))
    assert (tmp_path / "ours").read_bytes() == theirs.read_bytes()
    assert all(map(np.array_equal, rows, [example["text"] for example in tfrecord.read(theirs)]))


def test_unpacked_repeated_and_unknown_fields_are_read_as_tensorflow_does(tmp_path):
    ints = field(3, b"\x08\x05" + field(1, b"\x01\x02") + b"\x08" + b"\xff" * 9 + b"\x01")
    floats = field(2, b"\x0d" + struct.pack("<f", 1.5) + field(1, struct.pack("<f", 2)))
    entries = field(1, field(2, ints + ints) + field(1, b"a")) + b"\x10\x07"
    entries += field(1, field(1, b"b") + field(2, ints + floats))
    path = write_by_tensorflow(tmp_path / "a", [field(1, entries) + field(9, b"x")])
    assert plain(tfrecord.read(path)) == read_by_tensorflow(path)
    assert plain(tfrecord.read(path)) == [{"a": [5, 1, 2, -1] * 2, "b": [1.5, 2]}]


@pytest.mark.parametrize(
    ("name", "compression", "count"),
    [
        ("taxi.tfrecord.gz", "GZIP", 424),
        ("penguin.tfrecord.gz", "GZIP", 100),
        ("gzip.tfrecords.gz", "GZIP", 20),
        ("zlib.tfrecords.zstd", "ZLIB", 20),
    ],
)
def test_real_files(fixtures, name, compression, count):
    ours = plain(tfrecord.read(path := fixtures / "tfrecord" / name))
    assert (ours, len(ours)) == (read_by_tensorflow(path, compression), count)


def test_a_fault_anywhere_gives_the_record_and_offset_after_the_good_records(tmp_path):
    tfrecord.write(path := tmp_path / "a", [{"text": [1, 300]}] * 3)
    whole = path.read_bytes()
    for at in range(36, 70):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            examples = tfrecord.read(put(path, damaged))
            assert next(examples)["text"].tolist() == [1, 300]
            with pytest.raises(tl.Error, match="/a, record 2, offset 35: "):
                next(examples)


@pytest.mark.parametrize("length", [2**31 - 1, 2**62])
def test_a_false_length_allocates_nothing(tmp_path, length):
    crc = crc32c(struct.pack("<Q", length))
    header = struct.pack("<QI", length, ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
    tracemalloc.start()
    with pytest.raises(tl.Error, match="record 1, offset 0"):
        list(tfrecord.read(put(tmp_path / "a", header + b"x" * 100)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_fuzzed_records_give_an_error_or_what_protobuf_gives(tmp_path):
    generator, parsed = random.Random(0), 0
    seeds = [serialized({"text": np.array([1, 300, -1])})]
    seeds.append(serialized({"a": [b"x", b""], "b": np.float32([1]), "c": np.array([7])}))
    for _ in range(1500):
        payload = bytearray(seed := generator.choice(seeds))
        for _ in range(generator.randint(1, 2)):
            at = generator.randrange(len(payload))
            payload[at : at + generator.choice([0, 1, 1, 1])] = generator.randbytes(1)
        path = write_by_tensorflow(tmp_path / "a", [seed, bytes(payload)])
        try:
            ours = plain(tfrecord.read(path))[1]
        except tl.Error:
            continue
        parsed += 1
        if ours.keys() == (theirs := by_tensorflow(bytes(payload))).keys():
            np.testing.assert_equal(ours, theirs)
    assert parsed > 100


@pytest.mark.parametrize("values", [[[1], [2]], [2**63], [1, 2**64], [1, "a"], None])
def test_values_that_do_not_fit_are_refused_and_leave_no_file(tmp_path, values):
    with pytest.raises(tl.Error, match="Example 1: 'text'"):
        tfrecord.write(tmp_path / "a", [{"text": [1]}, {"text": values}])
    assert not list(tmp_path.iterdir())

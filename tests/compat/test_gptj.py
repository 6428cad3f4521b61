import json

import numpy as np
import pytest
import tensorflow as tf

import tokenloom as tl
from tests.support import put
from tokenloom.compat.gptj import TFRecordLoader, TFRecordNewInputs, TFRecordWIT
from tokenloom.formats import tfrecord


@pytest.fixture
def index(tmp_path):
    """Records 0 to 16, in files of 7, 1, 0 and 9."""
    for name, numbers in {"a": range(7), "b": [7], "c": [], "d": range(8, 17)}.items():
        tfrecord.write(tmp_path / name, [{"text": [n, n], "name": f"n{n}"} for n in numbers])
    return put(tmp_path / "x.index", "\ufeffa\r\nb\r\n\r\nc \r\nd")


def numbers(loader, batches):
    return [n for _ in range(batches) for n in loader.get_samples()[..., 0].ravel().tolist()]


def test_tails_are_kept_across_files_and_epochs_and_any_state_resumes(index):
    expected = [*range(17)] * 5
    for stop in range(10):
        loader = TFRecordNewInputs(index, (2, 2), 1)
        got = numbers(loader, stop)
        state = json.loads(json.dumps(loader.get_state()))
        assert (
            got + numbers(TFRecordNewInputs(index, (3,), 1, state), 6) == expected[: 4 * stop + 18]
        )
    loader.reset()
    with pytest.warns(UserWarning, match="last 1 records"):
        assert [(b.shape, b.dtype) for b in loader.sample_once()] == [((2, 2, 2), np.uint32)] * 4


def test_a_parse_function_of_tensorflow_and_a_map_function_work(index):
    features = {"text": tf.io.FixedLenFeature([2], tf.int64)}
    features["name"] = tf.io.FixedLenFeature([], tf.string)
    loader = TFRecordLoader(
        index,
        (1, 2),
        lambda record: tf.io.parse_single_example(record, features),
        lambda batch: batch | {"sum": batch["text"].sum(axis=1)},
    )
    batch = loader.get_samples()
    assert (batch["name"].tolist(), batch["sum"].tolist()) == ([[b"n0", b"n1"]], [[0, 2]])


def test_an_index_without_records_is_an_error_and_not_a_loop(index):
    with pytest.raises(tl.Error, match="hold no records"):
        TFRecordNewInputs(put(index, "c"), (1,), 1).get_samples()


def test_the_originals_states_resume_at_the_right_record(fixtures):
    rows = np.load(fixtures / "gpt_neo/records.npy")
    for case in json.loads((fixtures / "gpt_j/states.json").read_text()):
        loader = TFRecordNewInputs(fixtures / "gpt_j/c4.index", (2, 3), 128, case["state"])
        expected = rows[case["next_record"] :][:6].reshape(2, 3, 129)
        assert loader.get_samples().tolist() == expected.tolist()


def test_wit_rows_are_the_originals(fixtures):
    (batch,) = TFRecordWIT(fixtures / "wit/wit.index", (2, 4)).sample_once()
    assert batch.tolist() == np.load(fixtures / "wit/rows.npy").reshape(2, 4, 1280).tolist()


def test_records_of_unequal_length_reach_map_fn_as_tensorflow_gives_them(tmp_path):
    tfrecord.write(tmp_path / "a", [{"text": list(range(n))} for n in (1, 3, 2, 2)])
    index, features = put(tmp_path / "a.index", "a"), {"text": tf.io.VarLenFeature(tf.int64)}

    def parse(record):
        return tf.sparse.to_dense(tf.io.parse_single_example(record, features)["text"])

    def pad(rows):
        return np.array([np.pad(row, (0, 3 - len(row)), constant_values=9) for row in rows])

    theirs = tf.data.TFRecordDataset(str(tmp_path / "a")).map(parse).ragged_batch(2)
    ours = TFRecordLoader(index, (2,), parse, pad).sample_once()
    assert [batch.tolist() for batch in ours] == [pad(batch.numpy()).tolist() for batch in theirs]
    with pytest.raises(tl.Error, match="a map_fn that pads them"):
        TFRecordLoader(index, (2,), parse).get_samples()


def test_used_and_file_idx_follow_the_batches(index):
    loader, places = TFRecordNewInputs(index, (2,), 1), []
    for _ in range(6):
        loader.get_samples()
        places.append((loader.used, loader.file_idx))
    assert places[:3] == [([], 0), ([], 1), ([], 2)]
    assert places[4:] == [(["a", "b", "c"], 0), (["a", "b", "c"], 1)]

import numpy as np
import pytest
import tensorflow as tf

import tokenloom as tl
from tests.loading.support import take
from tokenloom.compat.gpt2 import gpt2_input
from tokenloom.frameworks.tensorflow import dataset

# TensorFlow takes this only before its first operation, so it is done when the tests are collected.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


def test_shapes_are_static_and_numbers_the_loaders(loader_of):
    loader = loader_of(microbatch_size=2)
    loader.seek(2)
    made = dataset(loader)
    assert made.element_spec["targets"] == tf.TensorSpec([2, 2, 16], tf.int32)
    whole = take(loader_of(microbatch_size=2))
    assert take(made.repeat(2).as_numpy_iterator()) == whole[2:] + whole
    with pytest.raises(tl.Error, match="step=step"):
        loader.state_dict()


def test_each_host_gets_its_replicas_slices_in_turn(loader_of):
    context = tf.distribute.InputContext(2, 1, 4)
    got = take(dataset(loader_of(global_batch_size=8), context).as_numpy_iterator())
    for number, rank in enumerate((2, 3)):
        assert got[number::2] == take(loader_of(global_batch_size=8, rank=rank, world_size=4))


def test_replicas_of_a_strategy_join_to_the_global_batch(tmp_path):
    data = tl.write([range(25)], tmp_path / "d")
    loader = tl.Loader(data, seq_len=2, global_batch_size=4, steps=3, shuffle="none")
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    batches = strategy.distribute_datasets_from_function(lambda context: dataset(loader, context))
    joined = [strategy.gather(batch["input_ids"], axis=0) for batch in batches]
    assert np.ravel(joined).tolist() == list(range(24))


def test_gpt2_input_gives_shifted_windows_and_other_ones_to_each_host(tmp_path):
    tl.write([range(1000)], tmp_path / "d")
    params = {"dataset": str(tmp_path / "d"), "n_ctx": 8, "batch_size": 3, "dataset_num_shards": 2}
    firsts = []
    for host in range(2):
        made = gpt2_input(params | {"dataset_index": host})
        assert made.element_spec == (tf.TensorSpec([3, 8], tf.int32),) * 2
        inputs, labels = next(made.as_numpy_iterator())
        assert (inputs == inputs[:, :1] + np.arange(8)).all() and (labels == inputs + 1).all()
        firsts += inputs[:, 0].tolist()
    assert len(set(firsts)) == 6


def test_a_steered_loader_keeps_its_numbers_and_only_its_width_is_open(steered):
    made = dataset(steered(microbatch_size=2))
    assert made.element_spec["targets"] == tf.TensorSpec([2, 2, None], tf.int32)
    assert made.element_spec["source_ids"] == tf.TensorSpec([2, 2], tf.int32)
    assert take(made.as_numpy_iterator()) == take(steered(microbatch_size=2))


def test_a_decoders_arrays_have_their_own_width(loader_of):
    spans = tl.SpanCorruption(sentinel_ids=range(60, 70), eos_id=1, target_length=7)
    made = dataset(loader_of(objective=spans, steps=2))
    assert made.element_spec["decoder_input_ids"] == tf.TensorSpec([4, 7], tf.int32)
    assert take(made.as_numpy_iterator()) == take(loader_of(objective=spans, steps=2))

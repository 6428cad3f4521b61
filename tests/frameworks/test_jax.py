import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import tokenloom as tl
from tests.loading.support import take
from tokenloom.frameworks.jax import Batches


def sharding(*spec):
    mesh = Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("data", "model"))
    return NamedSharding(mesh, PartitionSpec(*spec))


@pytest.mark.parametrize("spec", [("data",), (("model", "data"),), ("data", "model"), ()])
def test_global_arrays_hold_the_global_batch(loader_of, spec):
    loader = loader_of(global_batch_size={0: 4, 3: 8}, rank=1, world_size=2)
    batches = iter(Batches(loader, sharding(*spec)))
    first = next(batches)
    assert (first["targets"].sharding, loader.step) == (sharding(*spec), 1)
    assert take([first, *batches]) == take(loader_of(global_batch_size={0: 4, 3: 8}))


def test_microbatches_are_sharded_along_their_rows(loader_of):
    batches = Batches(loader_of(global_batch_size=8, microbatch_size=4), sharding(None, "data"))
    assert take(batches) == take(loader_of(global_batch_size=8, microbatch_size=4))


def test_a_batch_that_does_not_divide_gets_padding_rows(loader_of):
    with pytest.warns(UserWarning, match="1 padding rows"):
        (batch,) = take(Batches(loader_of(global_batch_size=3), sharding("data")), 1)
    expected = loader_of(global_batch_size=3).batch(0)["targets"].tolist()
    assert batch["targets"] == [*expected, [-100] * 16]


@pytest.mark.parametrize(
    ("spec", "micro"), [(("data", "model"), None), ((None, "data", "model"), 2)]
)
def test_a_steered_loader_keeps_its_numbers_and_its_source_ids_are_sharded(steered, spec, micro):
    batches = Batches(steered(microbatch_size=micro), sharding(*spec))
    assert next(iter(batches))["source_ids"].sharding == sharding(*spec[:-1])
    assert take(batches) == take(steered(microbatch_size=micro))[1:]


def test_a_decoders_width_must_divide_too(loader_of):
    def make(width):
        spans = tl.SpanCorruption(sentinel_ids=range(60, 70), eos_id=1, target_length=width)
        return loader_of(objective=spans, steps=2)

    assert take(Batches(make(8), sharding("data", "model"))) == take(make(8))
    with pytest.raises(tl.Error, match=r"\(4, 7\) and \(4, 16\) cannot be divided"):
        Batches(make(7), sharding("data", "model"))


def test_a_later_length_that_the_sharding_cannot_divide_is_refused_at_once(loader_of):
    with pytest.raises(tl.Error, match=r"\(4, 3\) and \(4, 6\) cannot be divided"):
        Batches(loader_of(seq_len={0: 6, 5: 3}), sharding("data", "model"))

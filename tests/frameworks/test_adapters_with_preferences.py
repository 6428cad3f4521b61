"""Each adapter carries pairs and labels as the loader gives them, or refuses them."""

import numpy as np
import pytest

import tokenloom as tl
from tests.loading.test_preferences import random_pairs, write_labelled, write_pairs


@pytest.fixture(scope="module", params=["pairs", "labelled"])
def data(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return (
        write_pairs(random_pairs(9), folder) if request.param == "pairs" else write_labelled(folder)
    )


def loader_of(data, **options):
    return tl.Loader(data, seq_len=30, global_batch_size=4, epochs=1, **options)


def assert_same(batches, loader):
    found = [{key: np.asarray(rows).tolist() for key, rows in b.items()} for b in batches]
    assert found == [{key: rows.tolist() for key, rows in b.items()} for b in loader]


@pytest.mark.parametrize("size", [None, 2])
def test_torch_and_tensorflow_carry_them(data, size):
    from tokenloom.frameworks import tensorflow, torch

    for adapt in (torch.Batches, tensorflow.dataset):
        options = {"microbatch_size": size, "packing": "bucketed"}
        assert_same(adapt(loader_of(data, **options)), loader_of(data, **options))


@pytest.mark.parametrize(("size", "spec"), [(None, ("data", "model")), (2, (None, "data"))])
def test_jax_shards_them(data, size, spec):
    from tests.frameworks.test_jax import sharding
    from tokenloom.frameworks.jax import Batches

    batches = Batches(loader_of(data, microbatch_size=size), sharding(*spec))
    assert_same(batches, loader_of(data, microbatch_size=size))


def test_adapters_for_trainers_that_learn_every_row_refuse_them(data):
    from tokenloom.frameworks import megatron, transformers

    for adapt in (megatron.GPTDataset, transformers.Batches, transformers.TrainerDataset):
        with pytest.raises(tl.Error, match="bad answers along with the good"):
            adapt(loader_of(data))

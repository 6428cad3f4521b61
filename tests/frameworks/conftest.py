import sys

import numpy as np
import pytest

import tokenloom as tl


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """On tiny models, PyTorch's threads spend nearly all their time waiting for each other."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    random = np.random.default_rng(0)
    documents = [random.integers(3, 60, length) for length in random.integers(2, 14, 150)]
    return tl.write(documents, tmp_path_factory.mktemp("data"))


@pytest.fixture
def loader_of(data):
    options = {"seq_len": 16, "global_batch_size": 4, "packing": "best_fit", "epochs": 1}
    return lambda **changes: tl.Loader(data, **options | changes)


@pytest.fixture
def banning(loader_of):
    """Loaders whose step 0 has padding at a row's start, in a row's middle, and as all of row 2."""

    def make(**options):
        options = {"seq_len": 32, "packing": "concat"} | options
        first, second, third, _ = (
            [s.document for s in row] for row in loader_of(**options).trace(0)
        )
        return loader_of(ban={0: [first[0], *second[1:2], *third]}, **options)

    real = make().batch(0)["segment_ids"] > 0
    assert real[:3, 0].tolist() == [False, True, False] and not real[1].all()
    assert real[:2, -1].all() and not real[2].any()
    return make


@pytest.fixture
def steered(loader_of):
    """Loaders with every way of steering at once."""
    options = {"seq_len": {0: 8, 3: 16}, "packing": "concat", "steps": 6, "skip": {2: 3}}
    options |= {"ban": {1: range(0, 150, 3)}, "bos": 1, "source_ids": True}
    return lambda **changes: loader_of(**options | changes)


@pytest.fixture
def flash(monkeypatch):
    from tests.frameworks import kernels

    kernels.install_flash(monkeypatch)


@pytest.fixture(scope="session")
def staged(tmp_path_factory):
    """Steps 0 to 5 hold only the id 5, and the annealing from step 6 on only the id 9."""
    folder = tmp_path_factory.mktemp("staged")
    sources = {str(id_): tl.write([[id_] * 9] * 20, folder / str(id_)) for id_ in (5, 9)}
    mix = tl.Mix(sources, weights={0: {"5": 1}, 6: {"9": 1}})
    return lambda: tl.Loader(mix, seq_len=16, global_batch_size=8, steps=8)

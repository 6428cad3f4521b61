import numpy as np
import pytest

import tokenloom as tl


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    random = np.random.default_rng(0)
    documents = [random.integers(1, 60, length) for length in random.integers(2, 14, 150)]
    return tl.write(documents, tmp_path_factory.mktemp("data"))


@pytest.fixture
def loader_of(data):
    options = {"seq_len": 16, "global_batch_size": 4, "packing": "best_fit", "epochs": 1}
    return lambda **changes: tl.Loader(data, **options | changes)

import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.limits import age_files, set_limits

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
for launcher_size in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"):
    os.environ.pop(launcher_size, None)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TOKENLOOM_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    # The processes of one run share their machine code, since compiling it takes a while.
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ.setdefault("NUMBA_CACHE_DIR", str(shared / "numba"))


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a power cut could tell the difference. Tests that start a process still flush."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(scope="session")
def fixtures():
    """Real files from other projects, which are kept beside the repository and not in it."""
    folder = Path(__file__).parents[2] / "shared" / "fixtures"
    if not folder.is_dir():
        pytest.skip("../shared/fixtures is missing")
    return folder


@pytest.fixture
def limits(monkeypatch):
    """`limits(shard_tokens=50)` changes a constant for one test. limits.py lists the names."""
    return partial(set_limits, monkeypatch)


@pytest.fixture
def old_files(monkeypatch):
    age_files(monkeypatch)

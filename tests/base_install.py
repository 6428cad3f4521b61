"""A plugin for `make test-versions`, which skips the tests that import a missing framework.

`make test` does not load it, so there a missing library is a failure.
"""

from contextlib import contextmanager

import pytest

LEFT_OUT = {
    *("accelerate", "datasets", "datatrove", "jax", "lightning", "megatron", "ray"),
    *("tensorflow", "torch", "trl"),
    *("brotli", "lxml", "resiliparse", "trafilatura", "w3lib"),
}


@contextmanager
def _skipping():
    try:
        yield
    except Exception as error:
        for cause in (error, error.__cause__):
            if isinstance(cause, ModuleNotFoundError) and str(cause.name).split(".")[0] in LEFT_OUT:
                pytest.skip(f"{cause.name} is not installed", allow_module_level=True)
        raise


class _Module(pytest.Module):
    def collect(self):
        with _skipping():
            return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return _Module.from_parent(parent, path=module_path)


def pytest_ignore_collect(collection_path):
    return collection_path.name in ("examples", "frameworks") or None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with _skipping():
        return (yield)

"""Every public function and class has an example in its docstring, and the examples are right."""

import doctest

import pytest

import tokenloom as tl
from tests.test_surface import public


@pytest.mark.parametrize("name", public())
def test_the_example_runs(name, tmp_path, monkeypatch):
    """It runs in an empty folder, with only `tl` and the name itself defined."""
    monkeypatch.chdir(tmp_path)
    value = public()[name]
    names = {"tl": tl} | ({} if name.count(".") == 1 else {value.__name__: value})
    test = doctest.DocTestParser().get_doctest(value.__doc__ or "", names, name, None, None)
    assert test.examples, f"{name} has no example"
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(test).failed == 0

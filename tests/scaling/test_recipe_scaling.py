"""A recipe gives the same lock on Ray, and with its datasets in a bucket."""

import os

import pytest

import tokenloom as tl
from tests.recipe.recipes import LOADER, SOURCES, assert_same, change, locked, project, run
from tests.scaling.test_ray import ON_LOOPBACK
from tests.support import cli


@pytest.mark.slow
def test_a_run_on_ray_writes_a_local_runs_lock(tmp_path, capsys):
    run(capsys, here := project(tmp_path / "here"))
    there, env = project(tmp_path / "there"), os.environ | ON_LOOPBACK | {"RAY_ADDRESS": ""}
    done = cli("run", there, "--executor", "ray", "--workers", 1, env=env)
    assert done.returncode == 0, done.stderr
    assert locked(there) == locked(here)


def test_out_in_a_bucket_gives_the_same_lock_and_batches(cloud, tmp_path, capsys):
    text = SOURCES + LOADER.replace("books = 1", "books = 1, best = 1")
    here, there = project(tmp_path / "here", text), project(tmp_path / "there", text)
    change(there, "tokenizer", 'out = "s3://b/data"\ntokenizer')
    assert run(capsys, there) == run(capsys, here) and locked(there) == locked(here)
    assert run(capsys, there) == {} and not (there.parent / "data").exists()
    assert_same(tl.load(there), tl.load(here), [0, 29])

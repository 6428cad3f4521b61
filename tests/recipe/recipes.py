"""A small project with a recipe, and the command line in this process."""

import json

import numpy as np
import pytest

from tests.support import put
from tokenloom.cli import main

SOURCES = """
tokenizer = "bytes"

[sources.web]
files = "crawl/*.jsonl"
keep = ["score"]
val_fraction = 0.2
curate = { where = "tokens > 20" }

[sources.best]
from = "web"
where = "score >= 3"

[sources.books]
files = ["books/"]
"""
LOADER = """
[loader]
seq_len = 32
global_batch_size = 4
steps = 30
seed = 7

[[stages]]
step = 0
weights = { web = 3, books = 1 }
"""


def pages(numbers):
    records = ({"text": f"Page {n} " + "word " * (n % 17), "score": n % 5} for n in numbers)
    return "\n".join(map(json.dumps, records))


def project(folder, text=SOURCES + LOADER):
    put(folder / "crawl/a.jsonl", pages(range(150)))
    put(folder / "books/a.jsonl", pages(range(1000, 1060)))
    return put(folder / "recipe.toml", text)


def change(recipe, old, new):
    text = recipe.read_text()
    assert old in text
    recipe.write_text(text.replace(old, new, 1))


def append(recipe, text):
    recipe.write_text(f"{recipe.read_text()}\n{text}\n")


def command(capsys, *arguments, status=0):
    """Return what the command prints: its result, or its error if it is to fail."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        main([*map(str, arguments)])
    out, err = capsys.readouterr()
    assert ended.value.code == status, err
    return err if status else out


def run(capsys, recipe, *flags):
    """Return the work that was done on each source."""
    result = json.loads(command(capsys, "run", recipe, "--json", "--workers", 1, *flags))
    return {name: own["work"] for name, own in result["sources"].items() if own["work"]}


def locked(recipe):
    return json.loads(recipe.with_suffix(".lock").read_text())["sources"]


def assert_same(ours, theirs, steps):
    for step in steps:
        got, expected = ours.batch(step), theirs.batch(step)
        assert got.keys() == expected.keys()
        for key in got:
            np.testing.assert_array_equal(got[key], expected[key])

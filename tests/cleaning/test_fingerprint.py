"""A changed callable never reuses stale shards, and an unchanged one does."""

import os
import threading

import pytest

from tests.support import build, put, python, texts_of
from tokenloom.cleaning.fingerprint import fingerprint

SCRIPT = """
import dataclasses, functools, re
import numpy as np
WORDS = {"x", "y", "z"}
PATTERN = re.compile("a+")
TABLE = np.arange(3)

@functools.lru_cache
def helper(text):
    return text + "helper"

@dataclasses.dataclass
class Filter:
    limit: int
    def __call__(self, text):
        return self.cut(text)
    def cut(self, text):
        return text[: self.limit] + "method"

def make(suffix):
    def step(text, default="default", *, keyword="keyword", given=None):
        import late
        inner = lambda: "nested"
        parts = [suffix, default, keyword, given, inner(), helper(text), Filter(9)(text)]
        return PATTERN.sub("", text).upper(), parts, WORDS, TABLE, local.shout(text), late.VALUE
    return step

import local
step = functools.partial(make("closure"), given="partial")
from tokenloom.cleaning.fingerprint import fingerprint
print(fingerprint(step))
"""
FILES = {
    "script": SCRIPT,
    "local.py": "import deeper\ndef shout(text):\n    return text + deeper.MARK",
    "deeper.py": "MARK = 'mark'",
    "late.py": "VALUE = 'value'",
}


def printed(folder, old="", new="", seed=0):
    files = {name: text.replace(old, new) for name, text in FILES.items()}
    assert old == new or files != FILES
    for name, text in files.items():
        put(folder / name, text)
    env = os.environ | {"PYTHONHASHSEED": str(seed), "PYTHONDONTWRITEBYTECODE": "1"}
    done = python(files["script"], cwd=folder, env=env)
    assert len(done.stdout) == 33, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return printed(tmp_path_factory.mktemp("original"))


def test_the_same_callable_has_the_same_fingerprint_in_any_process(tmp_path, original):
    assert printed(tmp_path, "import dataclasses", "\n# moved\nimport dataclasses", 7) == original


def test_a_classs_annotations_count_but_reading_them_does_not():
    def make(kind):
        class Step:
            limit: kind

        return Step

    step = make(int)
    before = fingerprint(step)
    assert step.__annotations__ == {"limit": int}
    assert before == fingerprint(step) not in (None, fingerprint(make(float)))


WORDS = "helper method default keyword nested closure partial z a+".split()  # noqa: SIM905


@pytest.mark.parametrize(
    ("old", "new"),
    [(f'"{word}"', '"other"') for word in WORDS]
    + [("upper", "lower"), ("(9)", "(8)"), ("(3)", "(4)"), ("'mark'", "''"), ("'value'", "''")],
)
def test_a_change_in_anything_that_it_reaches_changes_the_fingerprint(tmp_path, original, old, new):
    assert printed(tmp_path, old, new) != original


def test_shards_are_reused_only_for_a_callable_that_is_known_to_be_the_same(tmp_path):
    source = put(tmp_path / "a.txt", "a")

    def receipts(step, expected):
        assert texts_of(build(source, tmp_path / "d", clean=step)) == [expected]
        return len(list(tmp_path.glob("d/receipts/*/*")))

    def adding(suffix, held=None):
        return lambda text: (held, text + suffix)[1]

    assert [receipts(adding(suffix), "a" + suffix) for suffix in "bbc"] == [1, 1, 2]
    opaque = adding("d", threading.Lock())
    assert fingerprint(opaque) is None
    assert [receipts(opaque, "ad"), receipts(opaque, "ad")] == [3, 4]
    assert [receipts(str.upper, "A"), receipts(str.lower, "a"), receipts(str.upper, "A")] == [
        5,
        6,
        6,
    ]


CONFIGURED = """
import sys, mine, tokenloom as tl
from tokenloom.building import plan
plan.GROUP_BYTES = 1
mine.SUFFIX = mine.Config.suffix = sys.argv[1]
def helper(module, text):
    return text + module.SUFFIX
steps = [mine.step, lambda text: helper(mine, text), lambda text: text + getattr(mine, "SUFFIX")]
for number, step in enumerate([*steps, mine.by_class, mine.by_name]):
    data = tl.build("in", f"d{number}", tokenizer="bytes", clean=step, workers=2, quiet=True)
    print(data.text(0), data.text(1))
"""
MINE = """
SUFFIX = "?"
class Config:
    suffix = "?"
def step(text):
    return text + SUFFIX
def by_class(text):
    return text + Config.suffix
def by_name(text):
    return text + globals()["SUFFIX"]
"""


@pytest.mark.slow
def test_what_a_script_sets_in_its_modules_reaches_workers_and_the_key(tmp_path):
    for name, text in {"mine.py": MINE, "in/a.txt": "a", "in/b.txt": "b"}.items():
        put(tmp_path / name, text)
    for suffix in "12":
        done = python(CONFIGURED, suffix, cwd=tmp_path)
        assert done.stdout.split() == [f"a{suffix}", f"b{suffix}"] * 5, done.stderr

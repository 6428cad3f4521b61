"""The project as a user gets it: installed elsewhere, and through the demo."""

import os
import re
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import pytest

from tests.support import python

ROOT = Path(__file__).parents[1]

USE = """
import pathlib, tokenloom as tl
assert pathlib.Path(tl.__file__).is_relative_to(pathlib.Path.cwd()), tl.__file__
assert pathlib.Path(tl.__file__).with_name("py.typed").exists()
print(next(iter(tl.Loader(tl.open("data"), seq_len=2, global_batch_size=1)))["targets"].tolist())
"""


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installed_outside_the_checkout_it_builds_and_loads(tmp_path, way):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    pip = sys.executable, "-m", "pip"
    if way == "wheel":
        run(*pip, "wheel", "--no-deps", ROOT)
        (source,) = tmp_path.glob("*.whl")
    else:
        source = f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(*pip, "--python", "env/bin/python", "install", "--no-deps", source)
    # Dependencies are borrowed. The checkout is not: .pth files in that folder stay unread.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "a.txt").write_text("hi")
    run("env/bin/tokenloom", "build", "a.txt", "--out", "data", "--tokenizer", "bytes")
    assert run("env/bin/python", "-c", USE) == "[[105, 256]]\n"
    if way == "wheel":
        run("env/bin/tokenloom", "report", "data", "--out", "report.html")
        assert "<svg" in (tmp_path / "report.html").read_text()


def test_without_the_hub_the_demo_curates_steers_and_resumes(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    code = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    done = python(code, ROOT / "examples/demo.py", env=os.environ | offline)
    assert done.returncode == 0, done.stderr
    assert "built and curated" in done.stdout
    assert "step 102: the three slices join" in done.stdout


def test_no_two_classes_share_a_name():
    """The adapters' three `Batches` are public, and each has a module of its own."""
    sources = (path.read_text() for path in (ROOT / "src").rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"(?m)^class _?(\w+)", text))
    assert {name: count for name, count in names.items() if count > 1} == {"Batches": 3}

"""Kernels are compiled once for all processes, wherever the package and its cache are."""

import os
import subprocess
import sys

from tests.support import put

PROGRAM = """
from numba.core import event
from tokenloom.io.machine_code import is_compiled, kernel

@kernel
def double(number):
    return 2 * number

before = is_compiled("double")
with event.install_recorder("numba:compile") as compiling:
    print(double(21), bool(compiling.buffer), before)
"""


def run_together(count, program, **variables):
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    options = {"env": env | variables, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, program], **options) for _ in range(count)]
    return sorted(process.communicate()[0].split() for process in processes)


def test_one_process_compiles_and_nothing_is_written_beside_the_source(tmp_path):
    program, cache = put(tmp_path / "install/a.py", PROGRAM), str(tmp_path / "cache")
    results = run_together(3, program, TOKENLOOM_CACHE=cache)
    assert [result[:2] for result in results] == [["42", "False"]] * 2 + [["42", "True"]]
    assert run_together(1, program, TOKENLOOM_CACHE=cache) == [["42", "False", "True"]]
    assert list(program.parent.iterdir()) == [program]


def test_a_kernel_runs_where_no_cache_can_be_made(tmp_path):
    program = put(tmp_path / "a.py", PROGRAM)
    assert run_together(1, program, TOKENLOOM_CACHE=f"{program}/cache") == [["42", "True", "False"]]

"""A loader without a rank is refused in a distributed launch, and only there."""

import os
import pty
import shutil
import subprocess
import sys

import pytest

import tokenloom as tl
from tests.scaling.servers import free_ports
from tests.support import require

FOLLOW_THE_ADVICE = """if True:
    import os, re, sys, tokenloom as tl
    def make(**position):
        return tl.Loader(tl.open(sys.argv[1]), seq_len=2, global_batch_size=2, **position)
    try:
        loader = make()
    except tl.Error as error:
        loader = eval("make(" + re.search(r"alone, pass (.*?)\\. Under", str(error))[1] + ")")
    os.write(1, f"{loader}\\n".encode())
"""
MPIRUN = {
    "mpirun.openmpi": "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo",
    "mpirun.mpich": "-iface lo",
}
# These are the variables that Slurm 22.05 set in each situation.
BATCH_SCRIPT = {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
SRUN_ONE = {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}
SRUN_TWO = {"SLURM_NTASKS": "2", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}
SRUN_PTY = SRUN_TWO | {"SLURM_PTY_PORT": "36273"}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    tl.write([range(1, 50)], folder := tmp_path_factory.mktemp("data"))
    return folder


def positions(path, *launcher, before="", **options):
    command = [*launcher, sys.executable, "-c", f"{before}\n{FOLLOW_THE_ADVICE}", path]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options)
    lines = [line for line in done.stdout.splitlines() if line.startswith("<Loader")]
    return sorted(line.removeprefix("<Loader at step 0, ").rstrip(">") for line in lines)


@pytest.mark.parametrize("program", MPIRUN)
def test_under_mpirun_the_advice_gives_each_process_its_rank(path, program):
    require(shutil.which(program), f"{program} is not installed")
    launcher = program, *MPIRUN[program].split(), "-n"
    assert positions(path, *launcher, "2") == ["rank 0 of 2", "rank 1 of 2"]
    assert positions(path, *launcher, "1") == ["rank 0 of 1"]


@pytest.mark.parametrize(
    ("variables", "position"),
    [
        (BATCH_SCRIPT, "rank 0 of 1"),
        (SRUN_ONE, "rank 0 of 1"),
        (SRUN_TWO, "rank 1 of 2"),
        (SRUN_PTY, "rank 1 of 2"),  # an srun from an interactive shell: its tasks have no terminal
        (SRUN_TWO | {"RANK": "11", "WORLD_SIZE": "16"}, "rank 11 of 16"),
    ],
)
def test_slurm_tasks_need_a_rank_but_a_lone_process_does_not(path, variables, position):
    assert positions(path, env=os.environ | variables, start_new_session=True) == [position]


def test_an_interactive_slurm_shell_is_a_lone_process(path):
    controller, terminal = pty.openpty()
    options = {"env": os.environ | SRUN_PTY, "stdin": terminal}
    take_terminal = "import os; out = os.dup(1); os.login_tty(os.dup(0)); os.dup2(out, 1)"
    assert positions(path, before=take_terminal, **options) == ["rank 0 of 1"]
    os.close(controller)
    os.close(terminal)


@pytest.mark.slow
def test_under_jax_the_advice_gives_each_host_its_rank(path):
    require(shutil.which("mpirun.mpich"), "mpirun.mpich is not installed")
    address = f"127.0.0.1:{free_ports(1)[0]}"
    before = f"""if True:
        import os, jax
        del os.environ["PMI_SIZE"]  # mpirun only starts the two processes
        jax.config.update("jax_cpu_collectives_implementation", None)
        jax.distributed.initialize(
            "{address}", 2, int(os.environ["PMI_RANK"]), coordinator_bind_address="{address}",
            cluster_detection_method="deactivate",
        )
    """
    launcher = "mpirun.mpich", "-iface", "lo", "-n", "2"
    assert positions(path, *launcher, before=before) == ["rank 0 of 2", "rank 1 of 2"]


def test_a_tpu_pod_is_known_before_jax_starts(path, monkeypatch):
    monkeypatch.setenv("TPU_WORKER_HOSTNAMES", "localhost")
    tl.Loader(tl.open(path), seq_len=2, global_batch_size=2)
    monkeypatch.setenv("TPU_WORKER_HOSTNAMES", "worker-0,worker-1")
    with pytest.raises(tl.Error, match=r"TPU pod.*rank=jax.process_index\(\)"):
        tl.Loader(tl.open(path), seq_len=2, global_batch_size=2)


def test_a_loader_that_is_older_than_the_launch_is_refused_when_it_reads(path, monkeypatch):
    assumed, told = (
        tl.Loader(tl.open(path), seq_len=2, global_batch_size=2, **position)
        for position in ({}, {"rank": 0, "world_size": 1})
    )
    monkeypatch.setenv("WORLD_SIZE", "2")
    for read in (iter, lambda loader: loader.batch(0)):
        with pytest.raises(tl.Error, match="distributed launch"):
            read(assumed)
    assert len(next(iter(told))["targets"]) == 2

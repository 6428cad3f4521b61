"""Finds out whether this process is one of several that a launcher has started."""

import os
import sys
from typing import NamedTuple

_RANK_AND_SIZE = [
    ("torchrun", "RANK", "WORLD_SIZE"),
    ("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("MPI", "PMI_RANK", "PMI_SIZE"),  # MPICH and Intel MPI
]
"""The environment variables of each launcher."""
_TPU_HOSTS = ("TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES")
_JAX_ARGUMENTS = "rank=jax.process_index(), world_size=jax.process_count()"


class Launch(NamedTuple):
    launcher: str
    arguments: str
    """The loader's arguments under data parallelism alone, as Python code."""


def find_launch() -> Launch | None:
    """Describe the launch, or return None for a lone process. It starts no framework."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized() and torch.get_world_size() > 1:
        arguments = (
            "rank=torch.distributed.get_rank(), world_size=torch.distributed.get_world_size()"
        )
        return Launch("torch.distributed", arguments)
    if _jax_has_started() and sys.modules["jax"].process_count() > 1:
        return Launch("JAX", _JAX_ARGUMENTS)
    for launcher, rank, size in _RANK_AND_SIZE:
        if _is_several(size):
            return Launch(launcher, _from_environment(rank, size))
    # A batch script has SLURM_NTASKS too, although it runs alone. Only srun sets the step's count.
    if _is_several("SLURM_STEP_NUM_TASKS") and not _is_in_slurm_shell():
        return Launch("srun", _from_environment("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"))
    if any("," in os.environ.get(name, "").strip(", ") for name in _TPU_HOSTS):
        return Launch("a TPU pod", _JAX_ARGUMENTS)
    return None


def _is_several(variable: str) -> bool:
    size = os.environ.get(variable, "").strip()
    return size.isdecimal() and int(size) > 1


def _from_environment(rank: str, size: str) -> str:
    return f'rank=int(os.environ["{rank}"]), world_size=int(os.environ["{size}"])'


def _jax_has_started() -> bool:
    """Tell whether JAX can count its processes without side effects.

    On a TPU pod it has several even if `jax.distributed.initialize` was never called.
    """
    jax, bridge = sys.modules.get("jax"), sys.modules.get("jax._src.xla_bridge")
    return bool(
        getattr(getattr(jax, "distributed", None), "is_initialized", bool)()
        or getattr(bridge, "backends_are_initialized", bool)()
    )


def _is_in_slurm_shell() -> bool:
    """Tell whether this runs in the shell of `srun --pty`, which only the first task gets.

    The tasks of an srun from that shell inherit its variables, but not its terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return True

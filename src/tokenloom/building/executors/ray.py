"""The Ray executor: maps a job over its tasks on a cluster."""

import atexit
import importlib
import os
import pickle
import shutil
import site
import sys
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from tokenloom.building.executors.work import Task, Work
from tokenloom.core.errors import Error, UsageError, one_line
from tokenloom.core.progress import Progress
from tokenloom.core.redaction import redact
from tokenloom.core.spelling import option

_REAL_HOME = "TOKENLOOM_OWN_HOME"
_outliving: ContextVar[ExitStack | None] = ContextVar("outliving", default=None)
RETRIES = 4
"""How often a task is tried again after its worker or node has died."""


def _address(chosen: str | None) -> str:
    return chosen or os.environ.get("RAY_ADDRESS") or "local"


def import_ray(address: str | None) -> ModuleType:
    """Import Ray, which decides at that moment whether a local cluster stays on loopback."""
    if _address(address) == "local" and "ray" not in sys.modules:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        return importlib.import_module("ray")
    except ImportError:
        raise UsageError(f"{option('executor', 'ray')} needs Ray: pip install ray") from None


@cache
def _stand_in_home() -> str:
    """Ray saves its token there only once in a process, and each later cluster must find it."""
    home = tempfile.mkdtemp(prefix="tokenloom-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    return home


@contextmanager
def without_reporting() -> Iterator[None]:
    """Keep a cluster that starts meanwhile from reporting usage or asking a metadata service.

    Ray asks even with reporting off, unless it finds a cluster's configuration in the home folder.
    """
    home = _stand_in_home()
    settings = {"HOME": home, _REAL_HOME: str(Path.home()), "RAY_USAGE_STATS_ENABLED": "0"}
    settings["PYTHONUSERBASE"] = site.getuserbase()
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            del os.environ[name]
            os.environ.update({} if value is None else {name: value})


@contextmanager
def connected(chosen: str | None, workers: int | None) -> Iterator[ModuleType]:
    """Connect to Ray, unless the caller has. Such a connection is used, and stays open."""
    if (ray := import_ray(chosen)).is_initialized():
        yield ray
        return
    options: dict[str, Any] = {"logging_level": "ERROR", "log_to_driver": False}
    with ExitStack() as stack:
        if (address := _address(chosen)) == "local":
            stack.enter_context(without_reporting())
            options |= {"num_cpus": workers, "include_dashboard": False}
            options["object_store_memory"] = 1 << 28
        try:
            ray.init(address, **options)
        except (OSError, ValueError, RuntimeError) as error:
            remedy = f"Check {option('ray_address')}."
            raise Error(f"Cannot reach Ray at {address}: {error} {remedy}") from None
        stack.callback(ray.shutdown)
        _restore_home()
        if (outer := _outliving.get()) is not None:
            outer.enter_context(stack.pop_all())
        yield ray


@contextmanager
def staying_connected() -> Iterator[None]:
    """Let the jobs inside share the first one's connection, so that a local cluster starts once."""
    with ExitStack() as stack:
        stack.callback(_outliving.reset, _outliving.set(stack))
        yield


def _restore_home() -> None:
    """Point `$HOME` at the real home folder again, where credentials and caches are."""
    if _REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[_REAL_HOME]


def run_on_ray(
    address: str | None, workers: int | None, job: Work, tasks: Sequence[Task], progress: Progress
) -> Generator[tuple[int, Any], None, None]:
    """Yield each task's index and outcome as it finishes. The largest go first."""
    from tokenloom.building.executors.pickling import pickled

    waiting = sorted(range(len(tasks)), key=lambda index: (tasks[index].weight, -index))
    running: dict[Any, int] = {}
    with connected(address, workers) as ray:
        remote = ray.remote(num_cpus=1, max_retries=RETRIES)(_run)
        packed, versions = ray.put(pickled(job.for_cluster())), job.versions()
        try:
            while waiting or running:
                most = workers or 2 * int(ray.cluster_resources().get("CPU", 1)) or 1
                while waiting and len(running) < most:
                    task = tasks[index := waiting.pop()]
                    running[remote.remote(packed, versions, task.for_cluster())] = index
                for ready in ray.wait(list(running), timeout=5)[0]:
                    outcome, tokens = _result(ray, ready, tasks[index := running.pop(ready)])
                    progress.advance(index, 0, tokens)
                    yield index, outcome
        finally:
            for unfinished in running:
                ray.cancel(unfinished, force=True)


def _result(ray: ModuleType, ready: object, task: Task) -> tuple[Any, int]:
    try:
        result: tuple[Any, int] | Error = ray.get(ready)
    except ray.exceptions.RayError as error:
        found = one_line(redact(str(error)).strip().splitlines()[-1][:300])
        raise Error(
            f"{task}: its Ray task failed ({found}). Every node needs tokenloom, and the same "
            f"paths to the sources and {option('out')}. Run it again; finished work is kept."
        ) from error
    if isinstance(result, Error):
        raise result
    return result


@lru_cache(1)
def _job(packed: bytes) -> Work:
    """Unpickle the job once for each worker, so that its tokenizer lasts from task to task."""
    _restore_home()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    job: Work = pickle.loads(packed)
    return job


def _run(packed: bytes, versions: dict[str, str], task: Task) -> tuple[Any, int] | Error:
    counts: list[int] = []
    try:
        if (own := (job := _job(packed)).versions()) != versions:
            raise Error(
                f"The node {os.uname().nodename} has {own}, but the build began with {versions}. "
                "Install the same versions on every node."
            )
        return job.run(lambda _, tokens: counts.append(tokens), task), sum(counts)
    except Error as error:
        return error

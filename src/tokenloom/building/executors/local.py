"""The local executor: maps a job over its tasks on this machine's cores."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any

from tokenloom.building.executors.pool import Pool
from tokenloom.building.executors.work import Task, Work, run_task
from tokenloom.core.cpus import usable_cores
from tokenloom.core.progress import Progress

_TOP_SPEED = 100e6
"""Bytes a second that no output exceeds by much on one core."""
_WORTH_A_PROCESS = 1.0
"""Work of this many seconds is worth another worker. Starting one takes half of that."""


def warm_up(
    pool: Pool, tasks: Sequence[Task], workers: int | None, prepare: Callable[[], None] | None
) -> None:
    """Start the workers that these tasks will need even at top speed. Each calls `prepare`."""
    sure = int(2 * sum(task.weight for task in tasks) / _TOP_SPEED / _WORTH_A_PROCESS)
    if (size := min(workers or usable_cores(), len(tasks), sure)) > 1:
        pool.warm_up(size, prepare)


def run_locally(
    pool: Pool, workers: int | None, job: Work, tasks: Sequence[Task], progress: Progress
) -> Generator[tuple[int, Any], None, None]:
    """Yield each task's index and outcome as it finishes.

    The largest go first. A task that would still be running long after the others gets more cores.
    """
    seconds = [task.weight / job.speed for task in tasks]
    if workers is None:
        workers = max(1, min(usable_cores(), int(2 * sum(seconds) / _WORTH_A_PROCESS)))

    def cores_for(index: int, work_left: float) -> int:
        fair = round(workers * seconds[index] / work_left) if work_left else 1
        return max(1, min(fair, workers, int(seconds[index] / _WORTH_A_PROCESS * 2)))

    if workers == 1 or len(tasks) <= 1:
        for index, task in enumerate(tasks):
            report = partial(progress.advance, index)
            with _one_thread():
                outcome = run_task(job, report, task, cores_for(index, seconds[index]))
            yield index, outcome
        return

    waiting = sorted(range(len(tasks)), key=lambda index: (seconds[index], -index))
    waiting_work = sum(seconds)
    running: dict[Future[Any], tuple[int, int]] = {}

    def next_takes_all() -> bool:
        return bool(waiting) and cores_for(waiting[-1], waiting_work) == workers

    pool.start(job, workers if next_takes_all() else min(workers, len(tasks)))

    def start_more() -> None:
        nonlocal waiting_work
        while waiting and sum(cores for _, cores in running.values()) < workers:
            begun = sum(seconds[i] * progress.share_left(i) for i, _ in running.values())
            index = waiting.pop()
            # A worker's own pool has to load all that the worker has, so it pays off later.
            is_long = seconds[index] >= 4 * _WORTH_A_PROCESS
            cores = cores_for(index, waiting_work + begun) if is_long else 1
            waiting_work -= seconds[index]
            task, report = tasks[index], partial(progress.advance, index)
            future = pool.submit(run_task, task, cores, about=str(task), report=report)
            running[future] = index, cores

    with pool:  # closed here, so that no worker outlives the lock on the folder
        while next_takes_all():  # reading here lets the workers keep their tokenizers
            waiting_work -= seconds[index := waiting.pop()]
            yield index, run_task(job, partial(progress.advance, index), tasks[index], pool)
        start_more()
        while running:
            finished = wait(running, return_when=FIRST_COMPLETED).done
            outcomes = [(running.pop(future)[0], future.result()) for future in finished]
            start_more()
            yield from outcomes


@contextmanager
def _one_thread() -> Iterator[None]:
    """Keep `tokenizers` from taking every core, and from warning in processes forked later."""
    if "TOKENIZERS_PARALLELISM" in os.environ:
        yield
        return
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    try:
        yield
    finally:
        os.environ.pop("TOKENIZERS_PARALLELISM", None)

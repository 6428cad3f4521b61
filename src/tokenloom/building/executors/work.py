"""What an executor needs of a job and of its tasks. Building and annotating both use them."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol

from tokenloom.core.progress import Progress

Report = Callable[[int, int], None]
"""Takes the bytes read and the tokens made since its last call."""


class Task(Protocol):
    """Its `str` names it in messages."""

    @property
    def weight(self) -> int:
        """A guess at its bytes of text."""

    def for_cluster(self) -> "Task":
        """Return it with paths that hold in any working folder."""


class Work(Protocol):
    @property
    def speed(self) -> float:
        """Roughly, in bytes a second on one core. It only decides whether workers pay off."""

    def versions(self) -> dict[str, str]:
        """Return this process's versions of the libraries that affect the output."""

    def for_cluster(self) -> "Work": ...

    def run(self, report: Report, task: Any, cores: Any = 1) -> Any:
        """Do one task. Doing it twice, or killing it, does no harm.

        It may use `cores`, which is a number or a started pool.
        """


Executor = Callable[[Work, Sequence[Task], Progress], Generator[tuple[int, Any], None, None]]
"""Runs tasks, and yields each one's index and result."""


def run_task(job: Work, report: Report, task: Task, cores: Any = 1) -> Any:
    return job.run(report, task, cores)

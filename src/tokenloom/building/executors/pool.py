"""Worker processes that need no `__main__` guard, and cannot outlive or hang their parent.

`multiprocessing` either forks, which is unsafe beside threads, or imports the user's script again.
These workers are fresh interpreters that import only what their tasks need. Each is served by one
thread, so a dead worker is simply the end of its socket.
"""

import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar

from tokenloom.core.errors import Error, UsageError

T = TypeVar("T")

# Ctrl-C reaches the whole process group, and is the parent's to handle.
_START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[2:];"
    f"import tokenloom.building.worker; from {__name__} import serve; serve(int(sys.argv[1]))"
)
_ONE_THREAD = {
    "TOKENIZERS_PARALLELISM": "false",
    "RAYON_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class _Worker:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            for end in (ours, theirs):
                end.setblocking(True)  # whatever socket.setdefaulttimeout says
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=2,  # what a task prints must not mix with the command's result
                pass_fds=[theirs.fileno()],
                env=os.environ | _ONE_THREAD,
            )
            self.connection = Connection(ours.detach())
        self.has_context = False


class Pool:
    """Calls `function(context, report, *arguments)` in worker processes."""

    def __init__(self) -> None:
        self._context = b""
        self._size = 0
        self._threads = ThreadPoolExecutor(1)
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._workers: list[_Worker] = []

    def __enter__(self) -> Self:
        return self

    def warm_up(self, size: int) -> None:
        """Start workers early, so that they import while the context is being made."""
        try:
            while len(self._workers) < size:
                self._workers.append(_Worker())
                self._idle.put(self._workers[-1])
        except OSError as error:
            raise Error(f"Cannot start a worker: {error.strerror}. Use fewer --workers.") from error

    def start(self, context: object, size: int) -> Self:
        """Call it once, before any task."""
        import cloudpickle

        self.warm_up(size)
        try:
            self._context, self._size = cloudpickle.dumps(context), size
        except Exception as error:
            raise UsageError(
                f"A cleaning step cannot be sent to worker processes ({error}). Make what it holds "
                "inside the step, or pass workers=1."
            ) from error
        self._threads = ThreadPoolExecutor(size, "tokenloom-pool")
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.process.kill()
        self._threads.shutdown()
        while self._workers:
            worker = self._workers.pop()
            worker.process.communicate()
            worker.connection.close()

    def submit(
        self,
        function: Callable[..., T],
        *arguments: Any,
        about: str,
        report: Callable[..., None] = lambda *_: None,
    ) -> Future[T]:
        """`about` names the task if its worker dies. `report` is called from another thread."""
        return self._threads.submit(self._call, (function, arguments), about, report)

    def map(self, function: Callable[..., T], items: Iterable[Any], *, about: str) -> Iterator[T]:
        """Results in order, taking only a few items ahead."""
        pending: deque[Future[T]] = deque()
        for item in items:
            pending.append(self.submit(function, item, about=about))
            while pending and (len(pending) > 3 * self._size or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def _call(self, task: object, about: str, report: Callable[..., None]) -> Any:
        worker = self._idle.get()
        try:
            if not worker.has_context:
                worker.connection.send_bytes(self._context)
                worker.has_context = True
            worker.connection.send(task)
            while True:
                while not worker.connection.poll(1):
                    if worker.process.poll() is not None:  # a child of its own holds the socket
                        raise EOFError
                kind, value = worker.connection.recv()
                if kind != "report":
                    break
                report(*value)
        except (EOFError, OSError):
            raise Error(_death_notice(worker.process, about)) from None
        finally:
            self._idle.put(worker)
        if kind == "error":
            raise value
        return value


def _death_notice(process: subprocess.Popen[bytes], about: str) -> str:
    status = process.wait()
    how = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"exit code {status}"
    hint = " If memory ran out, use fewer --workers." if status == -signal.SIGKILL else ""
    return f"{about}: a worker died ({how}).{hint} Run the build again; finished work is kept."


def serve(descriptor: int) -> None:
    """A worker's whole life."""
    threading.Thread(target=_follow_parent, daemon=True).start()
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    try:
        packed, context = connection.recv_bytes(), None
        while True:
            task = connection.recv_bytes()
            try:
                context = context or pickle.loads(packed)
                function, arguments = pickle.loads(task)
                del task
                result = function(context, lambda *v: connection.send(("report", v)), *arguments)
                reply: Any = "result", result
            except BaseException as error:
                reply = "error", _portable(error)
            sys.stdout.flush()
            connection.send(reply)
            reply = result = arguments = None
    except (EOFError, OSError):
        os._exit(1)


def _follow_parent() -> None:
    """The parent holds the other end of standard input, so its death ends this read."""
    os.read(0, 1)
    os._exit(1)


def _portable(error: BaseException) -> BaseException:
    """The error, in a form that is sure to arrive. A bug keeps the worker's traceback."""
    if isinstance(error, Error) and error.__cause__ is None:
        return error
    trace = "In a worker:\n" + "".join(traceback.format_exception(error))
    if isinstance(error, MemoryError):
        error = Error("A worker ran out of memory. Use fewer --workers; finished work is kept.")
    portable = type(error)(*error.args) if isinstance(error, Error) else RuntimeError(repr(error))
    portable.add_note(trace)
    return portable

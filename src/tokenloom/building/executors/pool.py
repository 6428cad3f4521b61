"""Worker processes that need no `__main__` guard, and cannot outlive or hang their parent.

`multiprocessing` either forks, which is unsafe beside threads, or imports the user's script again.
These workers are fresh interpreters that import only what their tasks need. Each is served by one
thread, so a dead worker is simply the end of its socket.
"""

import copy
import gc
import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar

from tokenloom.core.errors import Error
from tokenloom.core.progress import guard_streams, reserve_standard_descriptors
from tokenloom.core.spelling import either

T = TypeVar("T")

# Ctrl-C reaches the whole process group, but only the parent should handle it.
_START = (
    "import gc, signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); gc.disable();"
    f"sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
)
_FEWER = either("a lower workers=", "fewer --workers")
_ONE_THREAD = {
    "TOKENIZERS_PARALLELISM": "false",
    "RAYON_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class _Worker:
    def __init__(self, prepare: Callable[[], None] | None) -> None:
        # What a task prints goes to stderr, so that it cannot mix with the command's result.
        # If Python started without stderr, descriptor 2 may be some file of the user's.
        output = subprocess.DEVNULL if sys.__stderr__ is None else 2
        ours, theirs = socket.socketpair()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        with ours, theirs:
            for end in (ours, theirs):
                end.setblocking(True)  # whatever socket.setdefaulttimeout says
            try:
                # The worker inherits the mask, which protects it until it ignores the signal.
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                self.process = subprocess.Popen(
                    [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | _ONE_THREAD,
                )
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            self.connection = Connection(ours.detach())
        self.has_context = False
        with suppress(OSError):  # a worker that is dead already is reported with its first task
            self.connection.send(prepare)

    def receive(self, about: str) -> tuple[str, Any]:
        with self.detect_death(about):
            while not self.connection.poll(1):
                if self.process.poll() is not None:  # it died, but its child holds the socket
                    raise EOFError
            kind, value = self.connection.recv()
        return kind, value

    @contextmanager
    def detect_death(self, about: str) -> Iterator[None]:
        """Turn a broken socket into an `Error` that says how the worker died."""
        try:
            yield
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
            self.process.kill()  # a task may have closed the socket and carried on
            raise Error(_death_notice(self.process.wait(), about)) from None


class Pool:
    """Calls `function(context, report, *arguments)` in worker processes."""

    def __init__(self) -> None:
        reserve_standard_descriptors()
        self._context = b""
        self._size = 0
        self._threads = ThreadPoolExecutor(1)
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._workers: list[_Worker] = []

    def __enter__(self) -> Self:
        return self

    @property
    def size(self) -> int:
        return self._size

    def warm_up(self, size: int, prepare: Callable[[], None] | None = None) -> None:
        """Start workers early, so that they import and `prepare` while the context is made."""
        try:
            while len(self._workers) < size:
                self._workers.append(_Worker(prepare))
                self._idle.put(self._workers[-1])
        except OSError as error:
            raise Error(f"Cannot start a worker: {error.strerror}. Use {_FEWER}.") from error

    def start(self, context: object, size: int) -> Self:
        """Start `size` workers that share `context`. Call this once, before any task."""
        from tokenloom.building.executors.pickling import pickled

        self.warm_up(size)
        self._context, self._size = pickled(context), size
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
        *arguments: object,
        about: str,
        report: Callable[..., None] = lambda *_: None,
    ) -> Future[T]:
        """Queue a task. `about` names it if its worker dies; `report` runs in another thread."""
        return self._threads.submit(self._call, (function, arguments), about, report)

    def _call(self, task: object, about: str, report: Callable[..., None]) -> Any:
        worker = self._idle.get()
        try:
            with worker.detect_death(about):
                if not worker.has_context:
                    worker.connection.send_bytes(self._context)
                    worker.has_context = True
                worker.connection.send(task)
            kind, value = worker.receive(about)
            while kind == "report":
                report(*value)
                kind, value = worker.receive(about)
        except BaseException:
            worker.process.kill()  # or the next task would get this one's reply
            raise
        finally:
            self._idle.put(worker)
        if kind == "error":
            raise value
        return value


def _death_notice(status: int, about: str) -> str:
    how = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"exit code {status}"
    hint = f" If memory ran out, use {_FEWER}." if status == -signal.SIGKILL else ""
    return f"{about}: a worker died ({how}).{hint} Run the build again; finished work is kept."


def serve(descriptor: int) -> None:
    """Run the tasks that arrive on a socket, until the parent closes it or dies."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    guard_streams()
    import_module("tokenloom.building.worker")  # while the parent is still making the context
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    try:
        if prepare := connection.recv():
            prepare()
        gc.freeze()  # all that is imported stays, so the collector was off and need never see it
        gc.enable()
        packed, context = connection.recv_bytes(), None
        while True:
            task = connection.recv_bytes()
            try:
                context = context or pickle.loads(packed)
                function, arguments = pickle.loads(task)
                del task
                result = function(context, lambda *v: connection.send(("report", v)), *arguments)
                reply: object = "result", result
            except BaseException as error:
                reply = "error", _portable(error)
            sys.stdout.flush()
            connection.send(reply)
            reply = result = arguments = None
    except (EOFError, OSError):
        os._exit(1)


def _exit_with_parent() -> None:
    """Exit when stdin ends, which it does when the parent dies."""
    os.read(0, 1)
    os._exit(1)


def _portable(error: BaseException) -> BaseException:
    """Return the error in a form that can be pickled, with the worker's traceback for a bug."""
    if isinstance(error, Error) and error.__cause__ is None:
        return error
    trace = "In a worker:\n" + "".join(traceback.format_exception(error))
    if isinstance(error, MemoryError):
        error = Error(f"A worker ran out of memory. Use {_FEWER}; finished work is kept.")
    # A copy has no cause, and keeps both spellings of the options in its message.
    portable = copy.copy(error) if isinstance(error, Error) else RuntimeError(repr(error))
    portable.add_note(trace)
    return portable

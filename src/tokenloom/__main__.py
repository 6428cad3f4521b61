"""The program's entry point, which takes charge of Ctrl-C before it imports anything slow."""

import atexit
import gc
import os
import select
import signal
import sys
import time

_CLEANUP_SECONDS = 10


def main() -> None:
    """Run the command line. Ctrl-C at any moment exits with 130, without a traceback."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # as in a script's background job
        from tokenloom import cli

        return cli.main()
    signal.signal(signal.SIGINT, _exit_now)
    atexit.register(_settle_status)  # registered first, so it runs last
    if sys.argv[1:2] == ["curate"]:
        # NumPy's threads for matrices spin as they start. Other commands may run a user's model.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import threading

    from tokenloom.core.garbage import collecting_seldom, without_collecting

    with without_collecting():
        from tokenloom import cli
        from tokenloom.core.progress import reserve_standard_descriptors

        app = cli.app_for(sys.argv[1:])
        gc.freeze()  # what has been imported stays, so the collector need never see it

    reserve_standard_descriptors()
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    threading.Thread(target=_enforce_deadline, args=[reader], daemon=True).start()
    try:
        signal.signal(signal.SIGINT, _interrupt)
        with collecting_seldom():
            try:
                cli.run(app)
            finally:
                gc.freeze()  # or the interpreter would go over all objects as it exits
    finally:
        if signal.getsignal(signal.SIGINT) is _interrupt:
            signal.signal(signal.SIGINT, _exit_now)


def _interrupt(*_: object) -> None:
    """Raise `KeyboardInterrupt` once only, so that a second Ctrl-C cannot break the clean-up."""
    signal.signal(signal.SIGINT, _ignore)
    sys.excepthook = sys.unraisablehook = _ignore  # no traceback, wherever it surfaces
    raise KeyboardInterrupt


def _enforce_deadline(signals: int) -> None:
    """Exit some time after Ctrl-C even if the main thread is stuck, and sooner after a second."""
    while os.read(signals, 1)[0] != signal.SIGINT:
        pass
    if select.select([signals], [], [], _CLEANUP_SECONDS)[0]:
        time.sleep(1)
    _exit_now()


def _settle_status() -> None:
    """Exit with 130 after Ctrl-C, even if a library swallowed it or raised something else."""
    if signal.signal(signal.SIGINT, signal.SIG_IGN) is _ignore:
        _exit_now()


def _exit_now(*_: object) -> None:
    os._exit(130)


def _ignore(*_: object) -> None:
    """Do nothing. Unlike with `SIG_IGN`, the signal still reaches `_enforce_deadline`."""


if __name__ == "__main__":
    main()

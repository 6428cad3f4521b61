"""`launcher.py REPORT OPEN_FILES COMMAND...`: run a command, and write what it cost to REPORT.

Linux counts a parent's memory towards the peak of the child that it starts, so commands are started
from this small process and not from the harness.
"""

import ctypes
import json
import os
import resource
import sys
import time

PR_SET_CHILD_SUBREAPER = 36


def main(report: str, open_files: str, *command: str) -> int:
    # Adopt orphans: a worker that its parent never waits for would otherwise go uncounted.
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("cannot adopt orphaned processes")
    if limit := int(open_files):
        # The hard limit too, as `ulimit -n` does, so that the command cannot raise it again.
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))

    started = time.monotonic()
    _, status = os.waitpid(os.posix_spawn(command[0], command, os.environ), 0)
    seconds = time.monotonic() - started
    try:
        while True:
            os.wait()
    except ChildProcessError:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    costs = {"peak_mb": usage.ru_maxrss * 1024 / 1e6, "cpu": usage.ru_utime + usage.ru_stime}
    with open(report, "w") as file:
        json.dump({"started": started, "seconds": seconds, **costs}, file)
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

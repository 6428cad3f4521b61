"""Run the system's clang on untrusted text, within limits on time, memory and file access."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tokenloom.cleaning.code.lexing import MAX_CODE_BYTES
from tokenloom.core.errors import Error
from tokenloom.core.records import Reject

SECONDS = 20
"""The limit on one call's processor time. Its wall-clock limit is three times as long."""
_MAX_MEMORY = 2 << 30
_MAX_OUTPUT = 256 << 20

_DIALECTS = {
    "c": ["-x", "c", "-std=gnu11"],
    "c++": ["-x", "c++", "-std=gnu++17"],
    "opencl": ["-x", "cl", "-cl-std=CL1.2", "-target", "spir64"],
}
_FIXED_TIME = ['-D__DATE__="Jan  1 1970"', '-D__TIME__="00:00:00"', '-D__TIMESTAMP__=""']
_FLAGS = ["-w", "-ferror-limit=1", "-fno-crash-diagnostics", *_FIXED_TIME]
_STYLE = (
    "{BasedOnStyle: Google, ColumnLimit: 0, SortIncludes: false, DerivePointerAlignment: false}"
)
_LINE_MARKER = re.compile(r'# \d+ ".*"((?: \d)*)')
# Macros like _GNU_SOURCE and NDEBUG are not matched: the headers still need them.
_EXPANDED_MACRO = re.compile(r"#(define|undef) (?!_[A-Z]\w*( |$)|NDEBUG\b)")
_OUT_OF_MEMORY = re.compile(rb"out of memory|bad_alloc|Cannot allocate")


@cache
def find_tool(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise Error(
        f"{name} is not installed, and a cleaning step or feature needs it. On Debian and Ubuntu: "
        f"apt-get install {name}"
    )


@cache
def version(name: str) -> str:
    """Return a tool's version, and clang's target, which decides the headers and type sizes."""
    output = subprocess.run([find_tool(name), "--version"], capture_output=True, text=True).stdout
    return " ".join(re.findall(r"(?:version|Target:) (\S+)", output))


@cache
def _system_folders(language: str) -> tuple[str, ...]:
    command = [find_tool("clang"), *_DIALECTS[language], "-E", "-v", "-"]
    done = subprocess.run(command, input="", capture_output=True, text=True, env=_environment())
    listed = done.stderr.partition("<...> search starts here:")[2].partition("End of search")[0]
    folders = [os.path.join(os.path.realpath(line), "") for line in listed.split()]
    return tuple(folder for folder in folders if folder != "/usr/local/include/")


def _environment() -> dict[str, str]:
    """Return a minimal environment, so that variables like `CPATH` cannot change the result."""
    return {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}


def _run_limited(command: Sequence[str], text: str, folder: str, failure: str) -> bytes:
    if len(source := text.encode()) > MAX_CODE_BYTES:
        raise Reject("too large to compile")
    limits = f"ulimit -St {SECONDS}; ulimit -v {_MAX_MEMORY >> 10}; ulimit -f {_MAX_OUTPUT >> 9}"
    with open(f"{folder}/out", "w+b") as out, open(f"{folder}/errors", "w+b") as errors:
        try:
            status = subprocess.run(
                ["/bin/sh", "-c", f'{limits}; ulimit -c 0; exec "$@"', "sh", *command],
                input=source,
                stdout=out,
                stderr=errors,
                cwd=folder,
                env=_environment(),
                timeout=3 * SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            status = -signal.SIGXCPU
        if status in (-signal.SIGINT, -signal.SIGKILL, -signal.SIGTERM):  # not the text's fault
            raise Error(f"{command[0]} was killed. Run the build again; finished work is kept.")
        errors.seek(0)
        log = errors.read(1 << 16)
        if b"No space left on device" in log:
            raise Error(f"{folder}: the disk is full. Free some space, or set TMPDIR.")
        if status in (-signal.SIGXCPU, -signal.SIGXFSZ) or (status and _OUT_OF_MEMORY.search(log)):
            raise Reject("over the compiler's limits")
        if status:
            raise Reject(failure)
        out.seek(0)
        return out.read()


def clang(language: str, text: str, *flags: str, failure: str = "does not compile") -> bytes:
    """Return clang's output. Reject a text that fails, or reads any file but system headers."""
    with tempfile.TemporaryDirectory(prefix="tokenloom-") as folder:
        command = [find_tool("clang"), *_DIALECTS[language], *_FLAGS, *flags, "-o", "-", "-"]
        # -MD makes clang list every file that it opens.
        output = _run_limited([*command, "-MD", "-MF", "read", "-MT", "it"], text, folder, failure)
        read = Path(folder, "read").read_text(errors="replace").split()[1:]
        paths = [os.path.realpath(os.path.join(folder, p)) for p in read if p not in ("\\", "-")]
        if not all(path.startswith(_system_folders(language)) for path in paths):
            raise Reject("includes a local file")
        return output


def require_compiles(language: str, text: str) -> str:
    clang(language, text, "-fsyntax-only")
    return text


def preprocess(language: str, text: str) -> str:
    """Expand macros and conditionals. Headers are not copied in: `#include` lines stay."""
    output = clang(language, text, "-E", "-dI", "-dD", failure="does not preprocess")
    lines, depth = [], 0
    for line in output.decode(errors="replace").split("\n"):
        if marker := _LINE_MARKER.fullmatch(line):
            depth += (" 1" in marker[1]) - (" 2" in marker[1])  # 1 enters a header, 2 leaves it
        elif not depth and line.strip() and not _EXPANDED_MACRO.match(line):
            lines.append(line.removesuffix(" /* clang -E -dI */") + "\n")
    return "".join(lines)


def reformat(_: str, text: str) -> str:
    with tempfile.TemporaryDirectory(prefix="tokenloom-") as folder:
        command = [find_tool("clang-format"), f"--style={_STYLE}", "--assume-filename=a.cc"]
        return _run_limited(command, text, folder, "cannot be formatted").decode(errors="replace")

"""Functions that numba compiles once for all processes, and whose machine code is kept on disk.

numba's own cache notices changes only in the file of the function itself, and lets every process
compile at the same time. Here the folder is named after all the source that the function can call,
and a lock makes the other processes wait for the first. Importing this module does not load numba.
"""

import fcntl
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, cast

from tokenloom.core.hashing import digest
from tokenloom.io.cache import cache_folder

F = TypeVar("F", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_SOURCES = (
    "core/intrinsics.py",
    "core/json_strings.py",
    "sources/readers/json_kernel.py",
    "tokenization/engines/native/*.py",
    "tokenization/sieve.py",
)
"""The files whose code may end up in a kernel of a build."""
_OTHER_SOURCES = {"tokenloom.curation.": ("core/intrinsics.py", "curation/**/*kernel*.py")}
"""The same for packages whose kernels are kept apart, so that a change there spares the others."""
_KNOWN_NUMBA = (0, 68)
"""The last release whose cache `_load_without_compiler` was tried on. Later ones load as usual."""
_CONFIGURING = threading.Lock()
"""numba's folder is a global setting, and threads may call their first kernels at once."""


def kernel(function: F) -> F:
    """Compile a function when it is first called. Always call it with the same types.

    It runs without the GIL, and cannot allocate. `NUMBA_BOUNDSCHECK=1` checks every access.
    """
    ready: Any = None

    def call(*arguments: Any) -> Any:
        nonlocal ready
        if ready is None:
            with _first_use(function.__name__, _folder(function.__module__)) as folder:
                compiled = _dispatcher(function, folder)
                compiled.compile(tuple(map(compiled.typeof_pyval, arguments)))
            ready = compiled
        return ready(*arguments)

    return cast(F, call)


def is_compiled(name: str) -> bool:
    """Tell whether an earlier process left the machine code of the kernel with this name.

    numba reads no cache that it cannot write.
    """
    return os.access(_folder(), os.W_OK) and any(_folder().glob(f"{name}.ready.*"))


def _folder(module: str = "") -> Path:
    base = os.environ.get("NUMBA_CACHE_DIR") or cache_folder()
    own = (files for prefix, files in _OTHER_SOURCES.items() if module.startswith(prefix))
    return Path(base, "kernels", _version(next(own, _SOURCES)))


@cache
def _version(sources: tuple[str, ...]) -> str:
    """Hash all that makes numba compile again. It goes by the sizes and times of files."""
    files = sorted(file for pattern in sources for file in _PACKAGE.glob(pattern))
    numba = find_spec("numba")
    files += [Path(numba.origin)] if numba and numba.origin else []
    found = [(str(file), file.stat()) for file in files]
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in found]
    return digest(stamps, sys.version, os.environ.get("NUMBA_BOUNDSCHECK"))


@contextmanager
def _first_use(name: str, folder: Path) -> Iterator[Path | None]:
    """Yield the folder for machine code, or None if it cannot be written.

    Until a kernel has run on this host, whose processor may be new to the folder, hold its lock.
    """
    mark = folder / f"{name}.ready.{digest(platform.node())}"
    with ExitStack() as stack:
        with suppress(OSError):  # without a lock, processes merely compile at the same time
            folder.mkdir(parents=True, exist_ok=True)
            if not mark.exists():
                fcntl.flock(stack.enter_context(open(folder / f"{name}.lock", "a")), fcntl.LOCK_EX)
        yield folder if os.access(folder, os.W_OK) else None
        with suppress(OSError):
            mark.touch()


def _dispatcher(function: Callable[..., Any], folder: Path | None) -> Any:
    import numba

    jit: Any = numba.njit
    config: Any = numba.config
    compiled = jit(nogil=True, _nrt=False, no_cfunc_wrapper=True, error_model="numpy")(function)
    if folder:
        with _CONFIGURING:
            usual, config.CACHE_DIR = config.CACHE_DIR, str(folder)
            try:
                compiled.enable_caching()
            finally:
                config.CACHE_DIR = usual
        if numba.version_info.short <= _KNOWN_NUMBA:
            _load_without_compiler(compiled._cache)
    return compiled


def _load_without_compiler(cache: Any) -> None:
    """Keep numba from importing its whole compiler to load machine code, which takes 0.7 s.

    Kernels need nothing from it, since they do not allocate. A real compilation imports it anyway.
    """

    def load_overload(signature: object, context: object) -> Any:
        with suppress(OSError):
            return cache._load_overload(signature, context)
        return None

    cache.load_overload = load_overload

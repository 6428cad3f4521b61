"""A user's own function, as a cleaning step, a `map` or an annotation: find it, and identify it."""

import importlib
import os
import re
import site
import sys
import sysconfig
import traceback
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from secrets import token_hex
from typing import Any

from tokenloom.cleaning.fingerprint import CapturedState, DependsOnFiles, fingerprint
from tokenloom.core.errors import UsageError, quoted
from tokenloom.core.hashing import digest, file_checksum
from tokenloom.core.options import PathLike, as_list
from tokenloom.io.paths import local_path

_NAME = re.compile(r"([^\W\d][\w.]*):([^\W\d][\w.]*)")
_cached_for: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()
"""For each function under `functools.cache`: the files that its results may have come from."""


class Step(DependsOnFiles):
    """A function for `clean`, `map` or `tl.annotate`, with the files that its result depends on.

    When one of them changes, the work is done again. A folder stands for all its files.

    >>> _ = open("banned.txt", "w").write("spam"), open("a.txt", "w").write("ham spam")
    >>> def censor(text):
    ...     return text.replace(open("banned.txt").read(), "-")
    >>> step = tl.Step(censor, depends=["banned.txt"])
    >>> tl.build("a.txt", "data", tokenizer="bytes", clean=step, quiet=True).text(0)
    'ham -'
    """

    __module__ = "tokenloom"

    def __init__(
        self, function: Callable[..., Any], depends: PathLike | Iterable[PathLike] = ()
    ) -> None:
        if not callable(function):
            raise UsageError(f"A step is a function, not {quoted([function])}.")
        self.function = function
        self.depends = [
            local_path(path, "A file in depends=").absolute() for path in as_list(depends)
        ]

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def _checksums(self) -> list[object]:
        """Hash the files' content, and not their places, so that a project can move."""
        found: list[object] = []
        for path in self.depends:
            walk = os.walk(path, followlinks=True)
            files = sorted(Path(folder, name) for folder, _, names in walk for name in names) or [
                path
            ]
            try:
                found.append([(str(file.relative_to(path)), file_checksum(file)) for file in files])
            except OSError as error:
                raise UsageError(
                    f"{error.filename}: cannot read what a step depends on: {error.strerror}."
                ) from None
        return found


@dataclass(frozen=True)
class UserFunction:
    label: str
    """Its name in the manifest and in messages."""
    fingerprint: str | None
    """None if it holds something that cannot be looked into."""
    identity: str
    """Its part of a key. Without a fingerprint, it is new in every run."""
    captured: CapturedState
    """When unpickled in a worker, this restores the function's globals."""
    call: Callable[..., Any]

    @classmethod
    def of(cls, given: object, what: str) -> "UserFunction":
        """Take a callable, or "module:function". `what` names the option, for messages."""
        function = imported(given, what, os.getcwd()) if isinstance(given, str) else given
        if not callable(function):
            raise UsageError(f"{what} takes a function, or module:function, not {quoted([given])}.")
        inner = function.function if isinstance(function, Step) else function
        inner = getattr(inner, "func", inner)
        found = fingerprint(function, captured := CapturedState())
        if captured.checksums:  # a model that this process has cached may be that of earlier files
            for cached in captured.caches:
                if _cached_for.get(cached) != (files := digest(*captured.checksums.values())):
                    cached.cache_clear()
                    _cached_for[cached] = files
        label = getattr(inner, "__name__", type(inner).__name__)
        return cls(label, found, found or f"?{token_hex(16)}", captured, function)


def is_function_name(text: str) -> bool:
    return ":" in text.partition("=")[0]


def imported(name: str, what: str, folder: str) -> object:
    """Import "module:function". The module may also lie in `folder`."""
    if not (found := _NAME.fullmatch(name.strip())) or found[1].endswith(".py"):
        raise UsageError(
            f"{what} takes module:function, as in steps:fix for the function fix in steps.py, "
            f"not {quoted([name])}."
        )
    if folder not in sys.path:
        sys.path.append(folder)
    _refuse_namesake(found[1].partition(".")[0], what, folder)
    try:
        thing: object = importlib.import_module(found[1])
    except Exception as error:
        raise UsageError(f"{what}: importing {found[1]} {what_was_raised(error)}.") from error
    where = getattr(thing, "__file__", found[1])
    for part in found[2].split("."):
        if (thing := getattr(thing, part, None)) is None:
            raise UsageError(f"{what}: {where} has no {quoted([found[2]])}.")
    return thing


def _refuse_namesake(module: str, what: str, folder: str) -> None:
    """Raise if `folder` has the module, but another project's would be imported in its place.

    The standard library and installed packages do come first.
    """
    own = PathFinder.find_spec(module, [folder])
    loaded = sys.modules.get(module)
    first = getattr(loaded, "__spec__", None) if loaded else find_spec(module)
    if not (own and own.has_location and first and first.has_location):
        return
    ours, theirs = (os.path.realpath(str(spec.origin)) for spec in (own, first))
    libraries = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
    if ours != theirs and not str(first.origin).startswith(libraries):
        raise UsageError(
            f"{what}: Python takes the module {module} from {theirs}, and not from {ours}. Rename "
            "one of them."
        )


def what_was_raised(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if frame.filename.startswith("<frozen") else f" in {frame.name}, line {frame.lineno}"
    return f"raised {repr(error)[:300]}{place}"

"""A hash of all that a callable can reach, so that a changed one never reuses old shards.

The user's own functions and classes are followed through their code, defaults, closures and the
globals that they name. Installed libraries count by version. Other objects count by what they
would pickle. Files and environment variables that it reads while running are out of sight.
"""

import copyreg
import dis
import importlib.util
import logging
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

from tokenloom.core.hashing import checksum, digest, file_checksum

_ATOMS = (type(None), bool, int, float, complex, str, range, type(...), type(NotImplemented))
_PLAIN = (*_ATOMS, bytes, list, tuple, set, frozenset, dict)
_BOOKKEEPING = {"__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}


class Reached:
    """What a callable found in the user's modules and classes, which a script may have changed.

    Workers import those afresh. Unpickling this puts the same values there.
    """

    def __init__(self) -> None:
        self.values: dict[tuple[Any, str], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.values,)


def _restore(values: dict[tuple[Any, str], Any]) -> Reached:
    (reached := Reached()).values = values
    for (owner, name), value in values.items():
        setattr(owner, name, value)
    return reached


def fingerprint(function: Any, reached: Reached | None = None) -> str | None:
    """None if it reaches something that cannot be looked into.

    A module can be handed from one function to another, so it counts by every attribute that any
    of them names. Each pass may find more code, and so more names.
    """
    names: frozenset[str] = frozenset()
    try:
        while True:
            result = (walk := _Walk(names, reached or Reached())).hash(function)
            if walk.names <= names:
                return None if walk.opaque else digest(sys.version_info[:2], result)
            names |= walk.names
    except Exception:
        return None


class _Walk:
    def __init__(self, known: frozenset[str], reached: Reached) -> None:
        self._seen: dict[int, tuple[object, str]] = {}  # it holds each object, to keep ids apart
        self._modules: set[tuple[str, frozenset[str]]] = set()
        self._known, self._reached = known, reached
        self.names: set[str] = set()
        self.opaque = False

    def _note(self, module: str, members: Iterable[tuple[str, Any]]) -> None:
        if module != "__main__" and module in sys.modules:
            self._reached.values |= {(sys.modules[module], n): value for n, value in members}

    def hash(self, thing: Any) -> str:
        if type(thing) in _ATOMS:
            return repr(thing)
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, f"cycle {len(self._seen)}"
            self._seen[id(thing)] = thing, digest(type(thing).__name__, self._describe(thing))
        return self._seen[id(thing)][1]

    def _all(self, *things: Any) -> list[str]:
        return list(map(self.hash, things))

    def _describe(self, thing: Any) -> Any:
        if type(thing) in (bytes, bytearray):
            return checksum(bytes(thing))
        if type(thing) in (list, tuple):
            return self._all(*thing)
        if type(thing) in (set, frozenset):
            return sorted(self._all(*thing))
        if type(thing) in (dict, types.MappingProxyType):
            return self._all(*thing, *thing.values())
        if isinstance(thing, types.ModuleType):
            return self._module(thing.__name__, frozenset(vars(thing)))
        if isinstance(thing, types.CodeType):
            shape = thing.co_argcount, thing.co_kwonlyargcount, thing.co_flags, thing.co_varnames
            parts = thing.co_code, thing.co_exceptiontable, thing.co_consts, thing.co_names
            return self._all(*shape, *parts)
        if isinstance(thing, types.FunctionType):
            return self._function(thing)
        if isinstance(thing, type):
            if library := _library(thing.__module__):
                return library, thing.__qualname__
            members = {k: v for k, v in vars(thing).items() if k not in _BOOKKEEPING}
            plain = {k: v for k, v in members.items() if type(v) in _PLAIN and k[0] != "_"}
            self._reached.values |= {(thing, k): v for k, v in plain.items()}
            return self._all(thing.__qualname__, thing.__bases__, members)
        return self._object(thing)

    def _object(self, thing: Any) -> Any:
        if isinstance(thing, property):
            return self._all(thing.fget)
        if isinstance(thing, types.MethodType):
            return self._all(thing.__func__, thing.__self__)
        if hasattr(type(thing), "cache_info") or isinstance(thing, staticmethod | classmethod):
            return self._all(thing.__wrapped__)
        if isinstance(thing, logging.Logger) or thing is sys.stdout or thing is sys.stderr:
            return None
        reduce = copyreg.dispatch_table.get(type(thing))
        parts = reduce(thing) if reduce else thing.__reduce_ex__(4)
        if isinstance(parts, str):  # found by name, as built-in functions are
            return parts, _library(getattr(thing, "__module__", None) or "builtins")
        return self._all(*(list(part) if isinstance(part, Iterator) else part for part in parts))

    def _function(self, function: types.FunctionType) -> Any:
        codes = list(_codes(function.__code__))
        names = frozenset(name for code in codes for name in code.co_names) | self._known

        def value(thing: Any) -> Any:
            is_module = isinstance(thing, types.ModuleType)
            return self._module(thing.__name__, names) if is_module else self.hash(thing)

        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet bound
                cells.append(cell.cell_contents)
        bound = self._all(function.__defaults__, function.__kwdefaults__, vars(function))
        held = [*map(value, cells), *bound]
        if library := _library(function.__globals__.get("__name__", "")):
            return library, function.__code__.co_qualname, held if cells else None
        uses = [(op.opname, op.argval) for code in codes for op in dis.get_instructions(code)]
        loads = {name for op, name in uses if op in ("LOAD_GLOBAL", "LOAD_NAME")}
        scope = function.__globals__
        imports = sorted({name for op, name in uses if op == "IMPORT_NAME"})
        texts = {name for op, name in uses if op == "LOAD_CONST" and isinstance(name, str)}
        self.names |= names | texts
        if loads & {"globals", "eval", "exec"} - scope.keys():
            self.opaque, loads = True, loads | {n for n in scope if type(scope[n]) in _ATOMS}
        used = [(name, scope[name]) for name in sorted(loads & scope.keys())]
        hashes = [(name, value(thing)) for name, thing in used]
        self._note(module := scope.get("__name__", ""), used)
        imported = [self._imported(name, names) for name in imports]
        return self.hash(function.__code__), held, hashes, imported, _source(module)

    def _imported(self, name: str, names: frozenset[str]) -> Any:
        if not _library(name):
            importlib.import_module(name)  # a relative import fails here, and so counts as changed
        return self._module(name, names)

    def _module(self, name: str, names: frozenset[str]) -> Any:
        """`names` are all the attributes that the code at hand could ask it for."""
        if (library := _library(name)) or (name, names) in self._modules:
            return name, library
        self._modules.add((name, names))
        members = vars(sys.modules[name])
        used = [(n, members[n]) for n in sorted(names & members.keys()) if not n.startswith("__")]
        hashes = [
            (n, self._module(v.__name__, names) if type(v) is types.ModuleType else self.hash(v))
            for n, v in used
        ]
        self._note(name, used)
        return _source(name), hashes


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _source(name: str) -> str | None:
    """Workers import a module afresh, so its file counts as well as what is in memory."""
    path = getattr(sys.modules.get(name), "__file__", None)
    return file_checksum(path) if path and name != "__main__" else None


def _library(name: str) -> str | None:
    """The name and version of an installed module. None for the user's own."""
    top = name.partition(".")[0]
    if top == "tokenloom":
        return top
    if not top or top == "__main__":
        return None
    module = sys.modules.get(top)
    spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(top)
    path = spec and (spec.origin or next(iter(spec.submodule_search_locations or []), None))
    if not path:
        return None
    if top in sys.stdlib_module_names and (path in ("built-in", "frozen") or _is_standard(path)):
        return name
    versions = _versions(top) if _is_installed(path) else None
    # The file too, since a package under development is often reinstalled with the same version.
    return f"{name} {versions} {os.path.isfile(path) and _source(name)}" if versions else None


def _is_standard(path: str) -> bool:
    return path.startswith(sysconfig.get_path("stdlib"))


def _is_installed(path: str) -> bool:
    return path.startswith((*site.getsitepackages(), site.getusersitepackages()))


@cache
def _versions(top: str) -> list[str]:
    with suppress(metadata.PackageNotFoundError):
        return [metadata.version(top)]
    return sorted(map(metadata.version, metadata.packages_distributions().get(top, [])))

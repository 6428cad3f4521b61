"""Hash everything that a callable can reach, so that a changed one never reuses old shards.

The user's own functions and classes are followed through their code, defaults, closures and the
globals that they name. An installed library is hashed by its version, and any other object by what
it would pickle. Environment variables are not covered, nor files unless a `tl.Step` names them.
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
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

from tokenloom.core.errors import UsageError
from tokenloom.core.hashing import checksum, digest, file_checksum

_ATOMS = (type(None), bool, int, float, complex, str, range, type(...), type(NotImplemented))
_PLAIN = (*_ATOMS, bytes, list, tuple, set, frozenset, dict)
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"),
    "__annotations_cache__",
}


class DependsOnFiles(ABC):
    """A callable that names the files which it reads, so that they count too."""

    function: Callable[..., Any]

    @abstractmethod
    def _checksums(self) -> list[object]: ...


class CapturedState:
    """The module and class attributes that a callable uses, which a script may have changed.

    A worker imports the user's modules afresh. Unpickling this object sets the same values there.
    """

    def __init__(self) -> None:
        self.values: dict[tuple[object, str], object] = {}
        self.checksums: dict[int, list[object]] = {}
        """Those of the files that it depends on, by the id of the step that names them."""
        self.caches: list[Any] = []
        """The functions under `functools.cache` that it reaches."""

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (self.values,)


def _restore(values: dict[tuple[object, str], object]) -> CapturedState:
    (reached := CapturedState()).values = values
    for (owner, name), value in values.items():
        setattr(owner, name, value)
    return reached


def fingerprint(function: object, reached: CapturedState | None = None) -> str | None:
    """Return the hash of `function`, or None if it reaches something that cannot be inspected.

    Functions can pass a module to each other, so a module's hash covers every attribute that any
    of them names. A pass can find more code and so more names; passes repeat until none is new.
    """
    names: frozenset[str] = frozenset()
    try:
        while True:
            result = (hasher := _Hasher(names, reached or CapturedState())).hash(function)
            if hasher.names <= names:
                return None if hasher.opaque else digest(sys.version_info[:2], result)
            names |= hasher.names
    except UsageError:
        raise
    except Exception:
        return None


class _Hasher:
    def __init__(self, known: frozenset[str], reached: CapturedState) -> None:
        self._seen: dict[int, tuple[object, str]] = {}  # holding an object stops reuse of its id
        self._modules: set[tuple[str, frozenset[str]]] = set()
        self._known, self._reached = known, reached
        self.names: set[str] = set()
        self.opaque = False

    def _record(self, module: str, members: Iterable[tuple[str, object]]) -> None:
        if module != "__main__" and module in sys.modules:
            self._reached.values |= {(sys.modules[module], n): value for n, value in members}

    def hash(self, thing: object) -> str:
        if type(thing) in _ATOMS:
            return repr(thing)
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, f"cycle {len(self._seen)}"
            self._seen[id(thing)] = thing, digest(type(thing).__name__, self._describe(thing))
        return self._seen[id(thing)][1]

    def _hash_all(self, *things: object) -> list[str]:
        return list(map(self.hash, things))

    def _describe(self, thing: Any) -> object:
        if type(thing) in (bytes, bytearray):
            return checksum(bytes(thing))
        if type(thing) in (list, tuple):
            return self._hash_all(*thing)
        if type(thing) in (set, frozenset):
            return sorted(self._hash_all(*thing))
        if type(thing) in (dict, types.MappingProxyType):
            return self._hash_all(*thing, *thing.values())
        if isinstance(thing, types.ModuleType):
            return self._module(thing.__name__, frozenset(vars(thing)))
        if isinstance(thing, types.CodeType):
            shape = thing.co_argcount, thing.co_kwonlyargcount, thing.co_flags, thing.co_varnames
            parts = thing.co_code, thing.co_exceptiontable, thing.co_consts, thing.co_names
            return self._hash_all(*shape, *parts)
        if isinstance(thing, types.FunctionType):
            return self._function(thing)
        if isinstance(thing, type):
            if library := _library_id(thing.__module__):
                return library, thing.__qualname__
            members = _members(thing)
            plain = {k: v for k, v in members.items() if type(v) in _PLAIN and k[0] != "_"}
            self._reached.values |= {(thing, k): v for k, v in plain.items()}
            return self._hash_all(thing.__qualname__, thing.__bases__, members)
        return self._object(thing)

    def _object(self, thing: Any) -> object:
        if isinstance(thing, property):
            return self._hash_all(thing.fget)
        if isinstance(thing, types.MethodType):
            return self._hash_all(thing.__func__, thing.__self__)
        if isinstance(thing, DependsOnFiles):
            return self._checksums_of(thing), self.hash(thing.function)
        if hasattr(type(thing), "cache_info"):
            self._reached.caches.append(thing)
            return self._hash_all(thing.__wrapped__)
        if isinstance(thing, staticmethod | classmethod):
            return self._hash_all(thing.__wrapped__)
        if isinstance(thing, logging.Logger) or thing is sys.stdout or thing is sys.stderr:
            return None
        reduce = copyreg.dispatch_table.get(type(thing))
        parts = reduce(thing) if reduce else thing.__reduce_ex__(4)
        if isinstance(parts, str):  # it is pickled by name, as built-in functions are
            return parts, _library_id(getattr(thing, "__module__", None) or "builtins")
        return self._hash_all(
            *(list(part) if isinstance(part, Iterator) else part for part in parts)
        )

    def _checksums_of(self, step: DependsOnFiles) -> list[object]:
        """Hash a step's files in the first pass only, since a model may be large."""
        if id(step) not in self._reached.checksums:
            self._reached.checksums[id(step)] = step._checksums()
        return self._reached.checksums[id(step)]

    def _function(self, function: types.FunctionType) -> object:
        codes, scope = list(_nested_code(function.__code__)), function.__globals__
        module = scope.get("__name__", "")
        names = frozenset(name for code in codes for name in code.co_names) | self._known

        def hash_value(thing: object) -> object:
            if isinstance(thing, types.ModuleType):
                return self._module(thing.__name__, names)
            return self.hash(thing)

        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable is not bound yet
                cells.append(cell.cell_contents)
        defaults = self._hash_all(function.__defaults__, function.__kwdefaults__, vars(function))
        captured = [*map(hash_value, cells), *defaults]
        if library := _library_id(module):
            return library, function.__code__.co_qualname, captured if cells else None
        ops = [(op.opname, op.argval) for code in codes for op in dis.get_instructions(code)]
        loaded = {name for op, name in ops if op in ("LOAD_GLOBAL", "LOAD_NAME")}
        imports = sorted({name for op, name in ops if op == "IMPORT_NAME"})
        strings = {value for op, value in ops if op == "LOAD_CONST" and isinstance(value, str)}
        self.names |= names | strings  # `getattr` can turn any string into an attribute
        if (loaded & {"globals", "eval", "exec"}) - scope.keys():  # it can read any global
            self.opaque, loaded = True, loaded | {n for n in scope if type(scope[n]) in _ATOMS}
        used = [(name, scope[name]) for name in sorted(loaded & scope.keys())]
        hashes = [(name, hash_value(thing)) for name, thing in used]
        self._record(module, used)
        imported = [self._imported(name, names) for name in imports]
        return self.hash(function.__code__), captured, hashes, imported, _source_checksum(module)

    def _imported(self, name: str, names: frozenset[str]) -> object:
        if not _library_id(name):
            importlib.import_module(name)  # a relative import fails here, and so counts as changed
        return self._module(name, names)

    def _module(self, name: str, names: frozenset[str]) -> object:
        """Describe a module by those of its attributes that are among `names`."""
        if (library := _library_id(name)) or (name, names) in self._modules:
            return name, library
        self._modules.add((name, names))
        members = vars(sys.modules[name])
        used = [(n, members[n]) for n in sorted(names & members.keys()) if not n.startswith("__")]
        hashes = [
            (n, self._module(v.__name__, names) if type(v) is types.ModuleType else self.hash(v))
            for n, v in used
        ]
        self._record(name, used)
        return _source_checksum(name), hashes


def _members(kind: type) -> dict[str, Any]:
    """Return a class's attributes. Since Python 3.14, its annotations are made when asked for."""
    members = {name: value for name, value in vars(kind).items() if name not in _BOOKKEEPING}
    if sys.version_info >= (3, 14) and members.pop("__annotate_func__", None):
        from annotationlib import Format, get_annotations

        try:
            members["__annotations__"] = get_annotations(kind)
        except NameError:  # a name is defined only for type checkers
            members["__annotations__"] = get_annotations(kind, format=Format.STRING)
    return members


def _nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested_code(constant)


def _source_checksum(name: str) -> str | None:
    """Hash a module's file. Workers import it afresh, so what is in memory is not enough."""
    path = getattr(sys.modules.get(name), "__file__", None)
    return file_checksum(path) if path and name != "__main__" else None


def _library_id(name: str) -> str | None:
    """Return the name and version of an installed module, or None for one of the user's own."""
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
    in_stdlib = path in ("built-in", "frozen") or path.startswith(sysconfig.get_path("stdlib"))
    if in_stdlib and top in sys.stdlib_module_names:
        return name
    installed = path.startswith((*site.getsitepackages(), site.getusersitepackages()))
    versions = _versions(top) if installed else None
    # The file counts too: a package under development is often reinstalled with the same version.
    return (
        f"{name} {versions} {os.path.isfile(path) and _source_checksum(name)}" if versions else None
    )


@cache
def _versions(top: str) -> list[str]:
    with suppress(metadata.PackageNotFoundError):
        return [metadata.version(top)]
    return sorted(map(metadata.version, metadata.packages_distributions().get(top, [])))

"""What kernels need and numba lacks: wide loads and stores, and tests of 32 bytes at once.

Each is one or two instructions. With `NUMBA_BOUNDSCHECK=1`, each checks its whole access, as
indexing does. An array that they read to its end needs `PADDING` more bytes.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

F = TypeVar("F", bound=Callable[..., Any])

VECTOR = 32
"""How many bytes `copy_vector`, `bytes_equal` and `bytes_below` take."""
PADDING = 2 * VECTOR

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BYTES = ir.VectorType(_BYTE, VECTOR)
_register: Any = register_jitable
_intrinsic: Callable[[Any], Any] = intrinsic


def inlined(function: F) -> F:
    """Let kernels call a function, at no cost for the call."""
    return cast(F, _register(_nrt=False, forceinline=True, no_cfunc_wrapper=True)(function))


def called(function: F) -> F:
    """Let kernels call a function that is too large or too rarely needed to be inlined."""
    return cast(F, _register(_nrt=False, no_cfunc_wrapper=True)(function))


def _pointer(context: Any, builder: Any, array: Any, value: Any, at: Any, to: Any) -> Any:
    """Point to item `at` of a contiguous array, as a value of the type `to`."""
    if array.layout != "C" or array.ndim != 1:
        raise TypeError(f"{array} is not a contiguous row")
    parts = context.make_array(array)(context, builder, value)
    if context.enable_boundscheck:
        items = (VECTOR if to is _BYTES else 8) // (array.dtype.bitwidth // 8)
        for index in (at, builder.add(at, _WORD(items - 1))):
            cgutils.do_boundscheck(context, builder, index, parts.nitems)
    return builder.bitcast(builder.gep(parts.data, [at]), to.as_pointer())


@_intrinsic
def load_word(typing: Any, array: Any, at: Any) -> Any:
    """`load_word(array, at)` reads 8 bytes from item `at` on, as a little-endian int64."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, values[0], values[1], _WORD), align=1)

    return types.int64(array, types.int64), generate


@_intrinsic
def store_word(typing: Any, array: Any, at: Any, word: Any) -> Any:
    """`store_word(array, at, word)` writes an int64 from item `at` on."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        place = _pointer(context, builder, array, values[0], values[1], _WORD)
        builder.store(values[2], place, align=1)

    return types.void(array, types.int64, types.int64), generate


@_intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """`prefetch(array, at)` starts to fetch item `at` from memory. It never faults."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        place = builder.bitcast(builder.gep(data, [values[1]]), _BYTE.as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [place.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, as_data = _INT(0), _INT(3), _INT(1)
        builder.call(function, [place, for_reading, keep_close, as_data])

    return types.void(array, types.int64), generate


@_intrinsic
def copy_vector(typing: Any, source: Any, at: Any, target: Any, to: Any) -> Any:
    """`copy_vector(source, at, target, to)` copies `VECTOR` bytes."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        origin = _pointer(context, builder, source, values[0], values[1], _BYTES)
        place = _pointer(context, builder, target, values[2], values[3], _BYTES)
        builder.store(builder.load(origin, align=1), place, align=1)

    return types.void(source, types.int64, target, types.int64), generate


@inlined
def copy_bytes(source: Any, start: int, stop: int, target: Any, to: int) -> int:
    """Copy bytes between padded arrays, and return where they end in the target."""
    for offset in range(0, stop - start, VECTOR):
        copy_vector(source, start + offset, target, to + offset)
    return to + stop - start


def _comparison(operator: str) -> Any:
    def compare(typing: Any, array: Any, at: Any, byte: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            place = _pointer(context, builder, array, values[0], values[1], _BYTES)
            one = builder.insert_element(_BYTES(None), builder.trunc(values[2], _BYTE), _INT(0))
            many = builder.shuffle_vector(one, one, ir.VectorType(_INT, VECTOR)(None))
            flags = builder.icmp_signed(operator, builder.load(place, align=1), many)
            return builder.zext(builder.bitcast(flags, _INT), _WORD)

        return types.int64(array, types.int64, types.int64), generate

    return _intrinsic(compare)


bytes_equal = _comparison("==")
"""`bytes_equal(array, at, byte)` has bit i set if `array[at + i]` is `byte`."""
bytes_below = _comparison("<")
"""The same for bytes that are less as signed numbers, which all bytes outside ASCII are."""


@_intrinsic
def first_flagged(typing: Any, flags: Any) -> Any:
    """`first_flagged(flags)` is the number of the lowest bit that is set, or else `VECTOR`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.cttz(builder.or_(values[0], _WORD(1 << VECTOR)), ir.IntType(1)(1))

    return types.int64(types.int64), generate

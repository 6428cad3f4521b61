"""Loops that NumPy cannot express, compiled by numba on first use. Import it only where needed."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compile a function so that it runs without the GIL. It checks no bounds."""
    jit: Any = numba.njit
    try:
        made: F = jit(nogil=True, cache=True)(function)
    except RuntimeError:  # there is no folder to keep the machine code in
        made = jit(nogil=True)(function)
    return made


def _store_word(typing: Any, array: Any, at: Any, word: Any) -> Any:
    """`store_word(bytes, at, word)` writes a uint32 at any byte, in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        place = builder.bitcast(builder.gep(data, [arguments[1]]), arguments[2].type.as_pointer())
        builder.store(arguments[2], place, align=1)

    return numba.types.void(array, numba.types.uint64, numba.types.uint32), generate


store_word: Any = intrinsic(_store_word)

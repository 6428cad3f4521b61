"""Loops that NumPy cannot express, compiled by numba on first use. Import it only where needed."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """It runs without the GIL, and checks no bounds."""
    jit: Any = numba.njit
    try:
        made: F = jit(nogil=True, cache=True)(function)
    except RuntimeError:  # there is no folder to keep the machine code in
        made = jit(nogil=True)(function)
    return made

"""Arrays of tokens without document boundaries: `.tok16`, `.tok32`, nanoGPT, llm.c and `.npy`."""

import io
import struct
from typing import Any

import numpy as np

from tokenloom.core.errors import Error, UsageError
from tokenloom.formats.in_place import TokenFile, even_ends, extent
from tokenloom.io.inputs import InputFile

LLMC_HEADER = 1024
LLMC = {"<u2": (20240520, 1), "<u4": (20240801, 7)}
"""The magic number and version for each type."""
BY_EXTENSION = {"tok16": "<u2", "tok32": "<i4"}


def part(file: InputFile, dtype: Any) -> TokenFile:
    head = file.read(0, 1 << 12)
    if head.startswith(b"\x93NUMPY"):
        return _npy(file, head)
    known, offset, items = BY_EXTENSION.get(file.name.rpartition(".")[2].lower()), 0, None
    for kind, start in LLMC.items():
        if len(head) >= LLMC_HEADER and struct.unpack_from("<2i", head) == start:
            known, offset, items = kind, LLMC_HEADER, struct.unpack_from("<I", head, 8)[0]
    if known is None and dtype is None:
        raise UsageError(
            f"{file.path} does not say how wide its tokens are, and a guess would give wrong ones. "
            'Pass dtype="uint16" (--dtype uint16), as nanoGPT writes for GPT-2, or "uint32" for a '
            "vocabulary above 65,536. If it is Megatron's, put its .idx beside it."
        )
    tokens = extent(file, known or dtype, offset, items)
    return TokenFile([file], tokens, even_ends(1, tokens.items))


def array_header(file: Any, where: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and type of an `.npy` array of ids. Nothing is ever unpickled."""
    npy: Any = np.lib.format
    try:
        old = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        shape, by_columns, dtype = read(file)
    except Exception as error:  # its parser of Python literals raises all kinds
        raise Error(f"{where}: not a NumPy array, or damaged ({str(error)[:80]}).") from None
    if dtype.kind not in "iu" and (dtype.hasobject or 0 not in shape):
        found = "pickled objects, which are never loaded" if dtype.hasobject else dtype
        raise Error(f"{where}: holds {found}. Save the ids as an array of integers.")
    if len(shape) not in (1, 2) or min(shape) < 0 or (by_columns and min(shape) > 1 < len(shape)):
        raise Error(
            f"{where}: its shape is {shape}{', in Fortran order' * by_columns}. Save one run of "
            "ids, or rows of them in C order."
        )
    return shape, dtype


def _npy(file: InputFile, head: bytes) -> TokenFile:
    shape, dtype = array_header(header := io.BytesIO(head), file.path)
    count, length = shape if len(shape) == 2 else (1, *shape)
    tokens = extent(file, dtype, header.tell(), count * length)
    return TokenFile(
        [file], tokens, even_ends(count, length), kind=("text", "rows")[len(shape) - 1]
    )

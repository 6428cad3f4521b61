"""Arrays of tokens without document boundaries: `.tok16`, `.tok32`, nanoGPT, llm.c and `.npy`."""

import io
import struct
from typing import IO, Any

import numpy as np

from tokenloom.core.errors import Error, UsageError
from tokenloom.core.spelling import option
from tokenloom.formats.conversion import Conversion
from tokenloom.formats.in_place import TokenFile, even_ends, extent, open_in_place
from tokenloom.formats.options import DType, OpenOptions
from tokenloom.io.files import atomic_write, flush_to_disk
from tokenloom.io.inputs import InputFile
from tokenloom.store.manifest import MAX_ID
from tokenloom.store.storage import Storage

_LLMC_HEADER = 1024
_LLMC = {"<u2": (20240520, 1), "<u4": (20240801, 7)}
"""llm.c's magic number and version for each dtype."""
_BY_EXTENSION = {"tok16": "<u2", "tok32": "<i4"}


def open_files(location: str, files: list[InputFile], options: OpenOptions) -> list[Storage]:
    return [open_in_place(location, files, token_file, options.dtype)]


def token_file(file: InputFile, dtype: DType | None) -> TokenFile:
    head = file.read(0, 1 << 12)
    if head.startswith(b"\x93NUMPY"):
        return _npy(file, head)
    known, offset, items = _BY_EXTENSION.get(file.name.rpartition(".")[2].lower()), 0, None
    for kind, start in _LLMC.items():
        if len(head) >= _LLMC_HEADER and struct.unpack_from("<2i", head) == start:
            known, offset, items = kind, _LLMC_HEADER, struct.unpack_from("<I", head, 8)[0]
    if (dtype := known or dtype) is None:
        raise UsageError(
            f"{file.path} does not say how wide its tokens are, and a guess would give wrong ones. "
            f"Pass {option('dtype', 'uint16')}, as nanoGPT writes for GPT-2, or uint32 for a "
            "vocabulary above 65,536. If it is Megatron's, put its .idx beside it."
        )
    tokens = extent(file, dtype, offset, items)
    return TokenFile([file], tokens, even_ends(1, tokens.items))


def array_header(file: IO[bytes], where: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Read the shape and dtype of an `.npy` array of ids. Nothing is ever unpickled."""
    npy: Any = np.lib.format
    try:
        old = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        shape, fortran, dtype = read(file)
    except Exception as error:  # NumPy's header parser can raise almost anything
        raise Error(f"{where}: not a NumPy array, or damaged ({str(error)[:80]}).") from None
    if dtype.kind not in "iu" and (dtype.hasobject or 0 not in shape):
        found = "pickled objects, which are never loaded" if dtype.hasobject else dtype
        raise Error(f"{where}: holds {found}. Save the ids as an array of integers.")
    if len(shape) not in (1, 2) or min(shape) < 0 or (fortran and min(shape) > 1 < len(shape)):
        found = f"{shape}, in Fortran order" if fortran else shape
        raise Error(
            f"{where}: its shape is {found}. Save one run of ids, or rows of them in C order."
        )
    return shape, dtype


def _npy(file: InputFile, head: bytes) -> TokenFile:
    shape, dtype = array_header(header := io.BytesIO(head), file.path)
    count, length = shape if len(shape) == 2 else (1, *shape)
    tokens = extent(file, dtype, header.tell(), count * length)
    kind = "rows" if len(shape) == 2 else "text"
    return TokenFile([file], tokens, even_ends(count, length), kind=kind)


def write(conversion: Conversion) -> list[str]:
    """Write the tokens end to end. Rows are filled up wherever a short one would shift the rest."""
    out, to, row = conversion.out, conversion.options.to, conversion.row
    conversion.refuse_existing(out)
    fill = to == "npy" or conversion.has_short_rows
    tokens = conversion.count * row if row and fill else conversion.tokens
    if to == "npy":
        dtype = "<u2" if conversion.ids_are_below(65537) else "<i4"
        header = _npy_header(dtype, (conversion.count, row) if row else (tokens,))
    elif to != "llmc":
        dtype, header = _BY_EXTENSION[to], b""
    elif tokens >= 2**31:
        raise Error(f"An llm.c file holds under 2^31 tokens, and this is {tokens:,}. Use tok16.")
    else:
        dtype = "<u2" if conversion.ids_are_below(65537) else "<u4"
        header = struct.pack("<3i", *_LLMC[dtype], tokens).ljust(_LLMC_HEADER, b"\0")
    with atomic_write(out) as file:
        file.write(header)
        for block in conversion.blocks(min(np.iinfo(dtype).max, MAX_ID), fill=fill, cut=True):
            file.write(block.ids.astype(dtype, copy=False).data)
    flush_to_disk(out)
    return [str(out)]


def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    npy: Any = np.lib.format
    fields = {"descr": dtype, "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(header := io.BytesIO(), fields)
    return header.getvalue()

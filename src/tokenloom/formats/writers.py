"""Writing the formats that are one file or two, and our own. Each returns its paths."""

import shutil
import struct
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tokenloom.core.arrays import to_offsets
from tokenloom.core.errors import Error, UsageError
from tokenloom.formats import flat, megatron
from tokenloom.formats.converting import Conversion, Items
from tokenloom.io.files import atomic_write, flush_to_disk
from tokenloom.store.id_writer import IdWriter
from tokenloom.store.lock import lock_folder

_INT32 = 2**31 - 1


def _tokenloom(items: Items, conversion: Conversion) -> list[str]:
    storage, out = items.storage, conversion.out
    if Path(storage.location).resolve() == out.resolve():
        raise UsageError(f"{out} is the data itself. Give --out another folder.")
    conversion.refuse_existing(out / "manifest.json")
    with lock_folder(out) as folder, IdWriter(folder) as writer:
        for documents in items.blocks(_INT32, columns=True):
            writer.add(documents)
        kind = "rows" if items.row else storage.manifest.kind
        settings = {k: v for k, v in storage.manifest.settings.items() if k == "features"}
        writer.commit(
            storage.manifest.tokenizer, storage.definition(), kind=kind, settings=settings
        )
    return [str(out)]


def _is_narrow(items: Items, below: int) -> bool:
    """Whether all ids are sure to be `below` that. Without a tokenizer it takes a pass to tell."""
    if info := items.storage.manifest.tokenizer:
        return info.vocab_size < below
    if items.storage.manifest.dtype == "uint16":
        return True
    return all(block.ids.max(initial=0) < below for block in items.blocks(_INT32))


def _flat(dtype: str, items: Items, conversion: Conversion, header: bytes = b"") -> list[str]:
    conversion.refuse_existing(conversion.out)
    with atomic_write(conversion.out) as file:
        file.write(header)
        for block in items.blocks(min(np.iinfo(dtype).max, _INT32)):
            file.write(block.ids.astype(dtype, copy=False).data)
    flush_to_disk(conversion.out)
    return [str(conversion.out)]


def _llmc(items: Items, conversion: Conversion) -> list[str]:
    if (tokens := items.storage.num_tokens) > _INT32:
        raise Error(f"An llm.c file holds under 2^31 tokens, and this is {tokens:,}. Use tok16.")
    dtype = "<u2" if _is_narrow(items, 65537) else "<u4"
    header = struct.pack("<3i", *flat.LLMC[dtype], tokens).ljust(flat.LLMC_HEADER, b"\0")
    return _flat(dtype, items, conversion, header)


def _megatron(items: Items, conversion: Conversion) -> list[str]:
    stem = str(conversion.out).removesuffix(".bin").removesuffix(".idx")
    data_path, index_path = Path(f"{stem}.bin"), Path(f"{stem}.idx")
    conversion.refuse_existing(data_path, index_path, *filter(Path.is_dir, [conversion.out]))
    code = 8 if _is_narrow(items, 65500) else 4
    dtype, written = np.dtype(megatron.TYPES[code]), 0
    with (
        atomic_write(index_path) as index,
        tempfile.TemporaryFile(dir=index_path.parent) as offsets,
    ):
        index.write(megatron.HEADER.pack(megatron.MAGIC, 1, code, items.count, items.count + 1))
        with atomic_write(data_path) as data:
            for block in items.blocks(np.iinfo(dtype).max):
                if block.lengths.max() > _INT32:
                    raise Error("A document has 2^31 tokens or more. Pass --eos-id or --seq-len.")
                index.write(block.lengths.astype("<i4").data)
                offsets.write((written + to_offsets(block.lengths)[:-1] * dtype.itemsize).data)
                written += data.write(block.ids.astype(dtype, copy=False).data)
            offsets.seek(0)
            shutil.copyfileobj(offsets, index)
            for low in range(0, items.count + 1, 1 << 20):
                index.write(np.arange(low, min(low + (1 << 20), items.count + 1), dtype="<i8").data)
            index.flush()
            index_path.unlink(missing_ok=True)  # so that it never lies beside other tokens
        flush_to_disk(data_path)
    flush_to_disk(index_path)
    return [str(data_path), str(index_path)]


def _npz(items: Items, conversion: Conversion) -> list[str]:
    conversion.refuse_existing(conversion.out)
    dtype, number = np.dtype("<u2" if _is_narrow(items, 65537) else "<i4"), 0
    with atomic_write(conversion.out) as file, zipfile.ZipFile(file, "w") as archive:
        for block in items.blocks(np.iinfo(dtype).max):
            for ids in np.split(block.ids.astype(dtype), np.cumsum(block.lengths)[:-1]):
                entry = zipfile.ZipInfo(f"arr_{number}.npy")
                with archive.open(entry, "w", force_zip64=ids.nbytes > 1 << 30) as member:
                    np.lib.format.write_array(member, ids, allow_pickle=False)
                number += 1
    flush_to_disk(conversion.out)
    return [str(conversion.out)]


WRITERS: dict[str, Callable[[Items, Conversion], Any]] = {
    "tokenloom": _tokenloom,
    "megatron": _megatron,
    "tok16": partial(_flat, "<u2"),
    "tok32": partial(_flat, "<i4"),
    "npz": _npz,
    "llmc": _llmc,
}

"""Writing TFRecords under GPT-Neo's names, with GPT-J's index.

The files are made in a hidden folder, where a rerun finds those that are finished. Only when all
are whole do they get their names, and the index comes last.
"""

import os
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from tokenloom.core.arrays import to_offsets
from tokenloom.core.errors import UsageError, quoted, whole_number, wrap_os_errors
from tokenloom.core.hashing import digest
from tokenloom.core.threads import thread_map
from tokenloom.formats.converting import Conversion, Items
from tokenloom.io.files import atomic_write, flush_to_disk
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.lock import lock_folder


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[^/\0\n.][^/\0\n]*", name):
        raise UsageError(f"--name begins the files' names, so it cannot be {name!r}.")
    return name


def earlier_files(out: Path, name: str) -> list[Path]:
    """Those that a conversion may replace. Any other that GPT-Neo's glob would take is refused."""
    index, alike = out / f"{name}.index", re.compile(re.escape(name) + r"_\d.*\.tfrecords")
    with wrap_os_errors(out, "write"):
        found = sorted(filter(alike.fullmatch, os.listdir(out) if out.exists() else ()))
        lines = index.read_text(errors="surrogateescape").splitlines() if index.exists() else []
    others = set(found) - set(map(os.path.basename, lines))
    if others and not (out / f".{name}.partial").exists():
        raise UsageError(
            f"{out} holds other records of this name ({quoted(sorted(others), limit=3)}), and was "
            "left as it is. Choose another folder or --name."
        )
    return [out / file for file in found]


def write_record_files(items: Items, conversion: Conversion) -> dict[str, Any]:
    """Trainers need rows of one length, so a short last row is filled with the EOS, or else 0."""
    out, storage = conversion.out, items.storage
    name = checked_name(conversion.name or out.resolve().name)
    each = whole_number("--records-per-file", conversion.records_per_file, minimum=1)
    fill = storage.eos_id or 0
    index, work = out / f"{name}.index", out / f".{name}.partial"
    old = earlier_files(out, name)
    conversion.refuse_existing(index)
    key = digest(items.identity, each, conversion.compression, fill)
    with lock_folder(work), wrap_os_errors(out, "write"):
        targets = {}
        for number, first in enumerate(range(0, items.count, each)):
            if not (made := work / f"{key}-{number}").exists():
                _write(made, items, range(first, first + each), fill, conversion.compression)
            targets[made] = out / f"{name}_{number}_{min(each, items.count - first)}.tfrecords"
        for path in (index, *old):
            path.unlink(missing_ok=True)
        for made, target in targets.items():
            os.replace(made, target)
        with atomic_write(index) as file:
            file.writelines(os.fsencode(os.path.abspath(p)) + b"\n" for p in targets.values())
        shutil.rmtree(work)
    padding = -storage.num_tokens % items.row if items.row else 0
    return {"files": list(map(str, [*targets.values(), index])), "padding": padding}


def _write(path: Path, items: Items, numbers: range, fill: int, compression: str | None) -> None:
    from tokenloom.formats.tfrecord import framing, varints

    def encoded(block: TokenBlock) -> Any:
        ids, edges = block.ids, to_offsets(block.lengths)
        if items.row and (missing := -len(ids) % items.row):
            ids, edges[-1] = (
                np.append(ids, np.full(missing, fill, np.min_scalar_type(fill))),
                edges[-1] + missing,
            )
        return framing.sealed(*varints.examples(b"text", ids, edges))

    with atomic_write(path) as file:
        put, end = framing.compressing(file.write, compression)
        for data in thread_map(encoded, items.blocks(2**63 - 1, numbers.start, numbers.stop)):
            put(data)
        end()
        file.flush()
        flush_to_disk(Path(file.name))

"""datatrove's `.ds`: bare tokens, with document ends in `.ds.index` and a mask in `.ds.loss`."""

import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tokenloom.core.errors import Error, warn, wrap_os_errors
from tokenloom.formats import flat
from tokenloom.formats.conversion import Conversion
from tokenloom.formats.in_place import END, TokenFile, extent, open_in_place
from tokenloom.formats.options import DType, OpenOptions
from tokenloom.io.files import atomic_write, flush_to_disk
from tokenloom.io.inputs import InputFile, stat_file
from tokenloom.store.manifest import MAX_ID
from tokenloom.store.storage import Storage


def open_files(location: str, files: list[InputFile], options: OpenOptions) -> list[Storage]:
    return [open_in_place(location, files, _token_file, options.dtype)]


def _token_file(file: InputFile, dtype: DType | None) -> TokenFile:
    index, loss, metadata = (stat_file(f"{file.path}.{s}") for s in ("index", "loss", "metadata"))
    if index and index.size:
        count = int.from_bytes(index.read(max(index.size - 8, 0), index.size), "little")
        if not count or file.size not in (2 * count, 4 * count):
            raise Error(
                f"{file.path}: has {file.size:,} bytes, but its index ends at token {count:,}. "
                "Copy both files again."
            )
        found = TokenFile(
            [file, index], extent(file, f"<u{file.size // count}"), extent(index, END)
        )
    else:
        width = metadata and re.match(rb".*\|([24])\r?\n", metadata.read(0, 4096))
        found = flat.token_file(file, f"<u{width[1].decode()}" if width else dtype)
    if loss and loss.size:
        weights = extent(loss, "u1", items=found.tokens.items)
        return found._replace(files=[*found.files, loss], weights=weights)
    return found


def write(conversion: Conversion) -> list[str]:
    """Write the four files. The `.ds` appears last, so it is never seen without its mask."""
    stem = conversion.out if conversion.out.suffix == ".ds" else f"{conversion.out}.ds"
    paths = {end: Path(f"{stem}{end}") for end in ("", ".index", ".metadata", ".loss")}
    conversion.refuse_existing(*filter(Path.is_dir, [conversion.out]), *paths.values())
    width, has_mask = 2 if conversion.ids_are_below(65537) else 4, "weights" in conversion.columns
    made = {end: path for end, path in paths.items() if has_mask or end != ".loss"}
    blocks = conversion.blocks(
        min(256**width - 1, MAX_ID),
        columns=("starts", "weights"),
        fill=conversion.has_short_rows,
        cut=True,
    )
    tokens = documents = 0
    with ExitStack() as stack:  # it publishes them in reverse order
        files = {end: stack.enter_context(atomic_write(path)) for end, path in made.items()}
        for block in blocks:
            starts = tokens + np.flatnonzero(block.columns["starts"])
            files[""].write(block.ids.astype(f"<u{width}", copy=False).data)
            files[".index"].write(starts[starts > 0].astype("<u8").data)
            if has_mask:
                conversion.note_weights(block)
                files[".loss"].write((block.columns["weights"] != 0).data)
            tokens, documents = tokens + len(block.ids), documents + len(starts)
        files[".index"].write(tokens.to_bytes(8, "little"))
        name = conversion.tokenizer.name if conversion.tokenizer else "Unknown Tokenizer"
        files[".metadata"].write(f"{name}|{width}\n{tokens}\n{_metric(tokens)}T".encode())
        for file in files.values():
            file.flush()
            flush_to_disk(Path(file.name))
        for path in paths.values():
            with wrap_os_errors(path, "write"):
                path.unlink(missing_ok=True)  # old and new files must never be seen together
    if empty := max(conversion.count - documents, 0):
        warn(f"Empty documents would spoil datatrove's positions, so {empty:,} are left out.")
    if has_mask:
        warn(
            f"The loss mask is in {paths['.loss']}, which datatrove's own dataset classes do not "
            "read. A trainer that uses them learns every token."
        )
    return list(map(str, made.values()))


def _metric(number: int) -> str:
    """Format a count as datatrove does, with three digits and an SI prefix: "20.1 k"."""
    thousands, digits = divmod(len(str(number)) - 1, 3)
    return f"{number / 1000**thousands:.{2 - digits}f} {' kMGTPE'[thousands].strip()}"

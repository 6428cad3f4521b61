"""datatrove's `.ds`: bare tokens, with document ends in `.ds.index` and a mask in `.ds.loss`."""

import re

from tokenloom.core.errors import Error
from tokenloom.formats import flat
from tokenloom.formats.in_place import END, TokenFile, extent, open_in_place
from tokenloom.formats.options import DType, OpenOptions
from tokenloom.io.inputs import InputFile, stat_file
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

"""tokenloom's own format, as one of the formats in the table."""

import os
from pathlib import Path

from tokenloom.core.errors import UsageError, quoted
from tokenloom.core.spelling import option
from tokenloom.formats.conversion import Conversion, DatasetConversion
from tokenloom.formats.options import OpenOptions
from tokenloom.io.inputs import InputFile
from tokenloom.store.id_writer import IdWriter
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import COLUMNS, MANIFEST, MAX_ID
from tokenloom.store.native import NativeStorage
from tokenloom.store.storage import Storage


def open_files(location: str, files: list[InputFile], options: OpenOptions) -> list[Storage]:
    return [
        NativeStorage.open(os.path.dirname(file.path), options.split, options.version)
        for file in files
    ]


def write(conversion: Conversion) -> list[str]:
    if not isinstance(conversion, DatasetConversion):
        raise UsageError(
            f"A dataset holds documents, and not a loader's rows. Pass {option('to', 'parquet')}, "
            "which tl.open also reads."
        )
    storage, manifest, out = conversion.storage, conversion.storage.manifest, conversion.out
    if conversion.row and (names := [n for n, c in manifest.columns.items() if c.per != "token"]):
        raise UsageError(
            f"This data has {quoted(names)} for each document. Leave out {option('seq_len')}."
        )
    if Path(storage.location).resolve() == out.resolve():
        raise UsageError(f"{out} is the data itself. Give {option('out')} another folder.")
    conversion.refuse_existing(out / MANIFEST)
    with lock_folder(out) as folder, IdWriter(folder.for_dataset()) as writer:
        for block in conversion.blocks(MAX_ID, columns=conversion.columns):
            writer.add(block)
        kind = "rows" if conversion.row else manifest.kind
        # A setting that has a column's name labels that column's values, so it goes with them.
        settings = {name: value for name, value in manifest.settings.items() if name in COLUMNS}
        writer.commit(manifest.tokenizer, storage.definition(), kind=kind, settings=settings)
    return [str(out)]

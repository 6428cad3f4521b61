"""tokenloom's own format, as one of the formats in the table."""

import os
from pathlib import Path
from typing import Any

from tokenloom.core.errors import UsageError, quoted
from tokenloom.core.spelling import option
from tokenloom.formats.conversion import Conversion, DatasetConversion
from tokenloom.formats.opening import open_storage
from tokenloom.formats.options import OpenOptions
from tokenloom.io.inputs import InputFile
from tokenloom.store.id_writer import IdWriter
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import COLUMNS, MANIFEST, MAX_ID
from tokenloom.store.native import NativeStorage
from tokenloom.store.storage import Storage
from tokenloom.store.versions import read_manifest
from tokenloom.store.views.saving import open_view


def open_files(location: str, files: list[InputFile], options: OpenOptions) -> list[Storage]:
    return [_open_folder(os.path.dirname(file.path), options) for file in files]


def _open_folder(folder: str, options: OpenOptions) -> Storage:
    if (manifest := read_manifest(folder, options.version)).view:
        return open_view(folder, options.split, manifest, _open_base)
    return NativeStorage.checked(folder, options.split, manifest)


def _open_base(paths: list[str], arguments: dict[str, Any]) -> Storage:
    return open_storage(paths, OpenOptions(**arguments), check_ids=False)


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

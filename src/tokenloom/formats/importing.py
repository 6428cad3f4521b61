"""Formats that cannot be read in place are converted once, into the cache that ranks share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tokenloom.core.errors import Error, one_line
from tokenloom.core.hashing import digest, file_checksum
from tokenloom.core.progress import notify
from tokenloom.core.wording import size
from tokenloom.io.inputs import InputFile, common_root
from tokenloom.store.derived import Derived, derive, file_versions
from tokenloom.store.folder import Folder
from tokenloom.store.id_writer import IdWriter, TokenBlock
from tokenloom.store.manifest import MANIFEST, UnitInfo, checksum_in
from tokenloom.store.native import NativeStorage

_CACHE_VERSION = 1
_NOTICE_BYTES = 1 << 28
_DEFAULTS = {"weights": 1, "token_type_ids": 0}


def import_files(
    location: str,
    files: Sequence[InputFile],
    read: Callable[[InputFile], Iterator[TokenBlock]],
    *,
    kind: str | None = None,
    extra_key: Sequence[object] = (),
    settings: Callable[[], dict[str, Any]] = dict,
) -> NativeStorage:
    """Open the cached conversion of the files, and make it first if it is missing.

    `extra_key` is whatever else decides the result, and `settings` is called once all is read.
    With no `kind`, the data decides. Equal lengths mean "rows", and else a mask "conversations".
    A column that has only its default value is then not stored.
    """

    def convert(folder: Folder, columns: set[str]) -> set[str]:
        """Commit the documents, or else return the columns that turned up too late for that."""
        lengths: set[int] = set()
        with IdWriter(folder) as writer:
            for slot, file in enumerate(files):
                for documents in read(file):
                    if kind is None:
                        if (late := _used_columns(documents) - columns) and writer.documents:
                            return late
                        columns |= late
                        documents = _with_columns(documents, columns)
                    writer.add(documents, slot, file.path)
                    if len(documents.lengths):
                        lengths |= {documents.lengths.min(), documents.lengths.max()}
            if not writer.documents:
                raise Error(f"{location}: holds no documents.")
            root = common_root([file.path for file in files])
            unit = UnitInfo([one_line(file.path.removeprefix(root)) for file in files])
            uneven = "conversations" if "weights" in columns else "text"
            found = "rows" if len(lengths) == 1 < writer.documents else uneven
            writer.commit(kind=kind or found, units=[unit], settings=settings())
        return set()

    def make(folder: Folder) -> Derived:
        if (total := sum(file.size for file in files)) > _NOTICE_BYTES:
            notify(one_line(f"Converting {location} ({size(total)}) into {folder.path}, once."))
        columns: set[str] = set()
        while late := convert(folder, columns):
            columns |= late
        names = NativeStorage(folder.location, "train").file_names()
        own = {MANIFEST: file_checksum(folder.where(MANIFEST))}
        return Derived({name: checksum_in(name) for name in names} | own)

    key = digest(_CACHE_VERSION, file_versions(list(files)), extra_key)
    storage = NativeStorage(str(derive("imports", key, Derived, make)[0]), "train")
    storage.location, storage.version, storage.manifest.checksum = location, None, ""
    return storage


def _used_columns(block: TokenBlock) -> set[str]:
    return {name for name, values in block.columns.items() if (values != _DEFAULTS[name]).any()}


def _with_columns(block: TokenBlock, names: set[str]) -> TokenBlock:
    missing = {n: np.full(len(block.ids), _DEFAULTS[n]) for n in names - block.columns.keys()}
    return block._replace(columns={n: {**block.columns, **missing}[n] for n in sorted(names)})

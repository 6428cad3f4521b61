"""Formats that cannot be read in place are converted once, into the cache that ranks share."""

from collections.abc import Callable, Iterator, Sequence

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


def import_files(
    location: str,
    files: Sequence[InputFile],
    read: Callable[[InputFile], Iterator[TokenBlock]],
    *,
    kind: str | None = None,
    extra_key: Sequence[object] = (),
) -> NativeStorage:
    """Open the cached conversion of the files, and make it first if it is missing.

    `extra_key` is whatever else decides the result. With no `kind`, equal lengths mean "rows".
    """

    def make(folder: Folder) -> Derived:
        if (total := sum(file.size for file in files)) > _NOTICE_BYTES:
            notify(one_line(f"Converting {location} ({size(total)}) into {folder.path}, once."))
        lengths: set[int] = set()
        with IdWriter(folder) as writer:
            for slot, file in enumerate(files):
                for documents in read(file):
                    writer.add(documents, slot, file.path)
                    if len(documents.lengths):
                        lengths |= {documents.lengths.min(), documents.lengths.max()}
            if not writer.documents:
                raise Error(f"{location}: holds no documents.")
            root = common_root([file.path for file in files])
            unit = UnitInfo([one_line(file.path.removeprefix(root)) for file in files])
            even = len(lengths) == 1 < writer.documents
            writer.commit(kind=kind or ("rows" if even else "text"), units=[unit])
        names = NativeStorage(folder.location, "train").file_names()
        own = {MANIFEST: file_checksum(folder.where(MANIFEST))}
        return Derived({name: checksum_in(name) for name in names} | own)

    key = digest(_CACHE_VERSION, file_versions(list(files)), extra_key)
    storage = NativeStorage(str(derive("imports", key, Derived, make)[0]), "train")
    storage.location, storage.version, storage.manifest.checksum = location, None, ""
    return storage

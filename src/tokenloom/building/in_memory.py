"""A dataset object of Hugging Face's `datasets` as a source. Its rows are copied to Arrow files.

A build hashes its sources and hands them to other processes, and an object allows neither.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from tokenloom.building.options import InputOptions, RunOptions
from tokenloom.core.errors import UsageError, wrap_os_errors
from tokenloom.core.spelling import option

T = TypeVar("T", bound=InputOptions)
_ROWS_AT_ONCE = 256


@contextmanager
def as_files(options: T) -> Iterator[T]:
    """Yield options whose sources are files. Each split of a `DatasetDict` names its file."""
    data: Any = options.sources
    if not any(kind.__module__.partition(".")[0] == "datasets" for kind in type(data).__mro__):
        yield options
        return
    scratch = None
    if isinstance(options, RunOptions):
        if options.part is not None or options.ray_address:
            raise UsageError(
                "Other machines cannot read a dataset object. Call its save_to_disk, and give that "
                "folder as the source."
            )
        scratch = options.scratch
    with wrap_os_errors(scratch or tempfile.gettempdir(), "write"):
        os.makedirs(scratch or tempfile.gettempdir(), exist_ok=True)
        temporary = tempfile.TemporaryDirectory(prefix="tokenloom-", dir=scratch)
    with temporary as folder:
        for name, split in data.items() if isinstance(data, Mapping) else [("dataset", data)]:
            _copy(split, os.path.join(folder, f"{str(name).replace('/', '_')}.arrow"))
        yield replace(options, sources=folder)


def _copy(split: Any, path: str) -> None:
    import pyarrow as pa

    if getattr(split, "format", {}).get("type") == "custom":
        raise UsageError(
            "The dataset has a transform, which runs only when a row is read. Apply it with the "
            f"dataset's map, or pass it as {option('map')}."
        )
    writer = None
    with wrap_os_errors(path, "write"), open(path, "wb") as file:
        for table in split.with_format("arrow").iter(batch_size=_ROWS_AT_ONCE):
            if writer is None:
                schema = table.schema.remove_metadata()
                writer = pa.ipc.new_stream(file, schema)
            try:
                writer.write_table(table.cast(schema).combine_chunks())
            except (pa.ArrowException, ValueError) as error:
                raise UsageError(
                    f"The dataset's columns change from row to row ({error}). Give it features."
                ) from None
        (writer or pa.ipc.new_stream(file, pa.schema([("text", pa.string())]))).close()

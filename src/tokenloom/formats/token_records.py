"""TFRecords of token ids in the feature "text", as GPT-Neo and GPT-J use them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import quoted, wrap_os_errors
from tokenloom.core.hashing import digest
from tokenloom.core.threads import thread_map
from tokenloom.formats.conversion import Conversion
from tokenloom.formats.importing import import_files
from tokenloom.formats.listings import replaceable_files
from tokenloom.formats.options import OpenOptions
from tokenloom.formats.tfrecord import framing, varints
from tokenloom.formats.tfrecord.example import Example, ExampleParser
from tokenloom.formats.tfrecord.framing import TFRecordBlock, read_records
from tokenloom.io.files import atomic_write, flush_to_disk
from tokenloom.io.inputs import InputFile
from tokenloom.store.id_writer import TokenBlock
from tokenloom.store.lock import lock_folder
from tokenloom.store.storage import Storage


def open_files(location: str, files: list[InputFile], options: OpenOptions) -> list[Storage]:
    """Open token records, or WIT's records if the first one has image codes."""
    for file in files:
        with closing(read_records(file)) as blocks:
            if block := next(blocks, None):
                if "dalle" in next(ExampleParser().examples(block)):
                    from tokenloom.formats import wit  # it loads `tokenizers`

                    return [wit.open_rows(location, files)]
                break
    return [import_files(location, files, _read)]


def _read(file: InputFile) -> Iterator[TokenBlock]:
    parser = ExampleParser()
    return thread_map(lambda block: TokenBlock(*token_rows(parser, block)), read_records(file))


def token_rows(parser: ExampleParser, block: TFRecordBlock) -> tuple[Indices, Indices]:
    """Return the ids of all the records, concatenated, and the length of each record."""
    if (uniform := parser.uniform(block)) and uniform.key == "text":
        return uniform.values[: uniform.edges[-1]], np.diff(uniform.edges)
    rows = [_ids_of(example, block, i) for i, example in enumerate(parser.examples(block))]
    return np.concatenate(rows), np.array(list(map(len, rows)))


def _ids_of(example: Example, block: TFRecordBlock, index: int) -> Indices:
    ids = example.get("text")
    if isinstance(ids, np.ndarray) and ids.dtype == np.int64:
        return ids
    if isinstance(ids, list) and not ids:
        return np.zeros(0, np.int64)
    raise block.error(
        index,
        f'no int64 feature "text" (it has {quoted(example)}). For other features, use '
        "tokenloom.formats.tfrecord.read and tl.write.",
    )


def write(conversion: Conversion) -> list[str]:
    """Write files with GPT-Neo's names, and GPT-J's index of them.

    The files are made in a hidden folder, where a rerun finds the finished ones. They get their
    names once all are complete, and the index is written last. Trainers need rows of one length,
    so short rows are filled up.
    """
    out, options, count = conversion.out, conversion.options, conversion.count
    name, each = options.name or out.resolve().name, options.records_per_file
    index, work = out / f"{name}.index", out / f".{name}.partial"
    old = replaceable_files(out, name)
    conversion.refuse_existing(index)
    key = digest(conversion.identity, each, options.compression, conversion.pad_id)
    with lock_folder(work), wrap_os_errors(out, "write"):
        targets = {}
        for number, first in enumerate(range(0, count, each)):
            if not (made := work / f"{key}-{number}").exists():
                _write_file(made, conversion, range(first, first + each))
            targets[made] = out / f"{name}_{number}_{min(each, count - first)}.tfrecords"
        for path in (index, *old):
            path.unlink(missing_ok=True)
        for made, target in targets.items():
            os.replace(made, target)
        with atomic_write(index) as file:
            file.writelines(os.fsencode(os.path.abspath(p)) + b"\n" for p in targets.values())
        shutil.rmtree(work)
    if conversion.row:  # the last file may be from an earlier run
        conversion.padding = count * conversion.row - conversion.tokens
    return list(map(str, [*targets.values(), index]))


def _write_file(path: Path, conversion: Conversion, items: range) -> None:
    def encode(block: TokenBlock) -> varints.Bytes:
        edges = to_offsets(block.lengths)
        return framing.fill_crcs(*varints.encode_records(b"text", block.ids, edges))

    blocks = conversion.blocks(2**63 - 1, items.start, items.stop, fill=True)
    with atomic_write(path) as file:
        put, finish = framing.compressor(file.write, conversion.options.compression)
        for data in thread_map(encode, blocks):
            put(data)
        finish()
        file.flush()
        flush_to_disk(Path(file.name))

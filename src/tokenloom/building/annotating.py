"""`annotate`: run a user's function over decoded texts, and commit its results as an attribute.

A task is a piece of a shard, and saves its values under `receipts/`. When all are done, the values
become each shard's file, and a new version of the dataset is committed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, Struct, structs

from tokenloom.building.executors.choice import start_executor
from tokenloom.building.options import AnnotateOptions
from tokenloom.cleaning.functions import UserFunction, what_was_raised
from tokenloom.core.arrays import to_offsets
from tokenloom.core.errors import Error, UsageError, quoted
from tokenloom.core.hashing import digest
from tokenloom.core.progress import Progress, notify
from tokenloom.core.spelling import option
from tokenloom.core.values import first_with_each_trait, plain_value, type_of
from tokenloom.core.wording import count
from tokenloom.store.attributes import refuse_unstorable, role_of
from tokenloom.store.checksummed import parse_checksummed, write_checksummed
from tokenloom.store.dataset import Dataset, text_decoder
from tokenloom.store.folder import Folder
from tokenloom.store.lock import lock_folder
from tokenloom.store.manifest import FORMAT_VERSION, AttributeInfo, Manifest, Shard, Split
from tokenloom.store.native import NativeStorage
from tokenloom.store.storage import Storage
from tokenloom.store.versions import read_manifest
from tokenloom.store.writer import publish_values
from tokenloom.tokenization.tokenizer import make_decoder

PIECE_TOKENS = 1 << 22
PIECE_DOCUMENTS = 1 << 16
_BYTES_PER_TOKEN = 4
_REMEDY = "Mend the function."


@dataclass(frozen=True)
class ShardPiece:
    split: str
    first: int
    stop: int
    tokens: int
    file: str
    """Where its values are saved. The name covers the tokens, the tokenizer and the function."""

    @property
    def weight(self) -> int:
        return self.tokens * _BYTES_PER_TOKEN

    def for_cluster(self) -> "ShardPiece":
        return self

    def __str__(self) -> str:
        return f"documents {self.first:,} to {self.stop - 1:,} of {self.split}"


class _SavedValues(Struct):
    file: str
    values: list[Any]


@dataclass(frozen=True)
class Annotation:
    """Everything that a worker needs to score a piece."""

    folder: Folder
    splits: Mapping[str, NativeStorage]
    function: UserFunction
    name: str
    batch_size: int
    speed = 2e6

    def versions(self) -> dict[str, str]:
        return {}

    def for_cluster(self) -> "Annotation":
        return self

    def run(self, report: Callable[[int, int], None], piece: ShardPiece, cores: object = 1) -> None:
        storage, values = self.splits[piece.split], []
        for low in range(piece.first, piece.stop, self.batch_size):
            edges = storage.ends.offsets(low, min(low + self.batch_size, piece.stop))
            texts = [self._decode(ids.tolist()) for ids in storage.documents_in(edges)]
            values += self._score(texts, storage, low)
            tokens = int(edges[-1] - edges[0])
            report(tokens * _BYTES_PER_TOKEN, tokens)
        write_checksummed(self.folder, piece.file, _SavedValues(piece.file, values))

    def saved(self, piece: ShardPiece) -> list[Any] | None:
        found = parse_checksummed(self.folder.read(piece.file), _SavedValues)
        return found.values if found and found.file == piece.file else None

    def _score(self, texts: list[str], storage: Storage, first: int) -> list[Any]:
        where = f"{storage.location}, the {count(len(texts), 'document')} from {first:,} on"
        try:
            result = self.function.call(texts)
            convert = getattr(result, "to_pylist", None) or getattr(result, "tolist", None)
            result = (
                convert() if convert else list(result) if isinstance(result, Iterator) else result
            )
        except Exception as error:
            raise Error(
                f"{where}: {self.function.label} {what_was_raised(error)}. Finished work is kept, "
                "unless the function changes."
            ) from error
        if not isinstance(result, list | tuple) or len(result) != len(texts):
            found = (
                count(len(result), "value")
                if isinstance(result, list | tuple)
                else quoted([result])
            )
            raise Error(f"{where}: {self.function.label} gave {found}, not one for each. {_REMEDY}")
        values = [() if isinstance(value, bytes) else plain_value(value) for value in result]
        if any(isinstance(value, float) and abs(value) == np.inf for value in values):
            raise Error(f"{where}: {self.function.label} gave an infinite number. {_REMEDY}")
        firsts = first_with_each_trait(values)
        refuse_unstorable(self.name, firsts, lambda i: f"document {first + i:,}", _REMEDY)
        return values

    @cached_property
    def _decode(self) -> Callable[[list[int]], str]:
        return text_decoder(Dataset(next(iter(self.splits.values())), make_decoder))


class _Todo(NamedTuple):
    shard: Shard
    pieces: list[ShardPiece]


def run_annotation(data: Storage, options: AnnotateOptions) -> str:
    """Annotate every split of the dataset that `data` is one of. Return a summary."""
    if not (isinstance(data, NativeStorage) and data.version):
        raise UsageError(
            f"Attributes are stored in a tokenloom dataset, and this is a view of {data.location}, "
            "or other data. Annotate the dataset, and then select from it."
        )
    name, role = options.name, role_of(options.name)
    function = None if options.function is None else UserFunction.of(options.function, "annotate")
    with ExitStack() as stack:
        folder = stack.enter_context(lock_folder(data.location, notify=notify))
        manifest = _latest_manifest(data, name)
        folder = replace(folder, nested=manifest.nested)
        splits = {split: NativeStorage(data.location, split, manifest) for split in manifest.splits}
        attributes, (shards, units) = dict(manifest.attributes or {}), _listed(splits, manifest)
        before = attributes.get(name)
        is_same = before and function and function.fingerprint == (before.fingerprint or "")
        for shard in (shard for own in shards.values() for shard in own if role in shard.files):
            if not (is_same and folder.holds(shard.file(role), shard.files[role])):
                shard.files = {key: value for key, value in shard.files.items() if key != role}
        todo: list[_Todo] = []
        if function:
            job = Annotation(folder, splits, function, name, options.batch_size)
            todo = [own for split in splits for own in _plan(job, split, shards[split])]
            _run_pieces(job, [piece for own in todo for piece in own.pieces], options, stack)
            traits = _write_shards(job, todo, before.traits if before and is_same else [])
            attributes[name] = AttributeInfo(
                type_of(traits), role, traits, function.label, function.fingerprint
            )
        elif not attributes.pop(name, None):
            raise UsageError(f"{data.location} has no attribute {quoted([name])} to remove.")
        changed = structs.replace(
            manifest,
            version=FORMAT_VERSION,
            attributes=attributes or UNSET,
            splits={split: Split(splits[split].fingerprint, own) for split, own in shards.items()},
            units=units,
        )
        folder.commit(changed, None)
        folder.remove({piece.file for own in todo for piece in own.pieces})
    total = sum(map(len, shards.values()))
    done = f"scored {len(todo):,} of {count(total, 'shard')}" if function else "removed"
    return f"Annotated {data.location}: {quoted([name])} {done}; version {changed.data_version}"


def _latest_manifest(data: NativeStorage, name: str) -> Manifest:
    manifest = read_manifest(data.location)
    if (split := manifest.splits.get(data.split)) is None or split.fingerprint != data.fingerprint:
        raise UsageError(
            f"{data.location} has been built again since version {data.version}. Only the latest "
            "version can be annotated: open that."
        )
    if not manifest.tokenizer:
        raise UsageError(f"{data.location} has no tokenizer, so it has no text. Write it with one.")
    if (info := (manifest.attributes or {}).get(name)) and not info.function:
        raise UsageError(
            f"{quoted([name])} is a field that {option('keep')} stored. Use another name."
        )
    return manifest


def _listed(
    splits: Mapping[str, NativeStorage], manifest: Manifest
) -> tuple[dict[str, list[Shard]], msgspec.Raw]:
    """Return the shards and units as a manifest lists them before they are moved into tables."""
    shards = {name: list(map(structs.replace, s.all_shards())) for name, s in splits.items()}
    if not any(split.table for split in manifest.splits.values()):
        return shards, manifest.units
    for name, own in shards.items():
        numbers, units = splits[name].shards.units()  # every split's table has all the units
        for shard, number in zip(own, numbers, strict=True):
            shard.unit = number
    return shards, units


def _plan(job: Annotation, split: str, shards: Sequence[Shard]) -> Iterator[_Todo]:
    """Cut each shard that lacks the attribute into pieces with equally many documents."""
    info, role = job.splits[split].manifest.tokenizer, role_of(job.name)
    decoding = info and (info.checksum, info.bos_id, info.eos_id)
    for shard, first in zip(
        shards, to_offsets([s.documents for s in shards]).tolist(), strict=False
    ):
        if role in shard.files:
            continue
        size = min(-(-shard.documents // max(-(-shard.tokens // PIECE_TOKENS), 1)), PIECE_DOCUMENTS)
        pieces = []
        for low in range(0, shard.documents, size):
            high = min(low + size, shard.documents)
            key = digest(shard.content, low, high, decoding, job.function.identity)
            tokens = shard.tokens * (high - low) // shard.documents
            pieces.append(
                ShardPiece(split, first + low, first + high, tokens, f"receipts/{key}.values")
            )
        yield _Todo(shard, pieces)


def _run_pieces(
    job: Annotation, pieces: Sequence[ShardPiece], options: AnnotateOptions, stack: ExitStack
) -> None:
    there = job.folder.stamps({piece.file for piece in pieces})
    distinct = {piece.file: piece for piece in pieces}.values()
    if left := [p for p in distinct if p.file not in there or job.saved(p) is None]:
        executor = start_executor(options, stack)
        progress = Progress([piece.weight for piece in left], quiet=options.quiet)
        with progress, closing(executor(job, left, progress)) as finished:
            for index, _ in finished:
                progress.finish(index, reused=False)


def _write_shards(
    job: Annotation, todo: Sequence[_Todo], traits_before: Sequence[str]
) -> list[str]:
    """Turn the saved values into each shard's file. Return the traits of all values."""
    role, seen = role_of(job.name), dict.fromkeys(traits_before, "a shard that was scored before")

    def lots(pieces: Sequence[ShardPiece]) -> Iterator[list[Any]]:
        for piece in pieces:
            if (values := job.saved(piece)) is None:
                raise Error(f"{job.folder.where(piece.file)}: lost or damaged. Annotate again.")
            for trait, index in first_with_each_trait(values).items():
                seen.setdefault(trait, f"document {piece.first + index:,} of {piece.split}")
            refuse_unstorable(job.name, seen, str, _REMEDY)
            yield values

    for shard, pieces in todo:
        made = publish_values(job.folder, role, partial(lots, pieces))
        shard.files = shard.files_with({role: made})
        job.folder.flush(shard.file(role))
    return sorted(seen)

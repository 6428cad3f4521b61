"""The output of `clean`: a `.jsonl.zst` for each unit, in which every record has its origin."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import msgspec

from tokenloom.building.outputs.base import Committed, Contents, Processed
from tokenloom.building.plan import Unit
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.core.records import Block
from tokenloom.core.utf8 import decode_in_pieces
from tokenloom.core.wording import count
from tokenloom.io.zstd import zstd
from tokenloom.sources.formats import CLEANED_SUFFIX
from tokenloom.sources.options import LARGE
from tokenloom.sources.readers import cleaned
from tokenloom.store import describe
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import Shard
from tokenloom.store.writer import HashedFile


class CleanedOutput:
    """Each record holds its own origin, so the units must have been `numbered`."""

    splits = ("train",)
    speed = 100e6
    stores_tokens: ClassVar[bool] = False

    @property
    def libraries(self) -> dict[str, str]:
        return {"zstd": zstd.zstd_version}

    def identity(self, unit: Unit) -> object:
        return "cleaned", zstd.zstd_version, [file.name for file in unit.files], unit.first_record

    def process(self, block: Block, cleaner: Cleaner) -> Processed:
        block = cleaner.clean(block)
        parts = {"val" if block.is_val else "train": (block,)} if len(block) else {}
        return Processed(block.counts, parts, len(block))

    def compare(self, samples: Sequence[object]) -> None:
        """Cleaning takes no samples."""

    def writer(self, folder: Folder, unit: Unit, keep: Sequence[str]) -> "_CleanedWriter":
        return _CleanedWriter(folder, unit, keep)

    def commit(
        self, folder: Folder, made: Contents, settings: dict[str, Any], libraries: Mapping[str, str]
    ) -> Committed:
        """Give the files names that sort in order, for other tools, and remove earlier ones."""
        suffixes = {"train": CLEANED_SUFFIX, "val": cleaned.VAL_SUFFIX}
        shards = [(s, suffixes[name]) for name, split in made.splits.items() for s in split.shards]
        parts = [f"{i:06}-{s.files['text'][:8]}{suffix}" for i, (s, suffix) in enumerate(shards)]
        for (shard, _), part in zip(shards, parts, strict=True):
            folder.link(shard.file("text"), part)
        listing = {
            "format": "tokenloom-cleaned",
            "version": cleaned.VERSION,
            "settings": settings,
            "libraries": {**libraries, **self.libraries},
            "ledger": msgspec.to_builtins(made.ledger),
            "files": msgspec.to_builtins(made.files),
            "parts": parts,
            **({"keep": list(made.attributes)} if made.attributes else {}),
        }
        encoded = msgspec.json.format(msgspec.json.encode(listing), indent=1) + b"\n"
        folder.write(cleaned.LISTING, encoded, durable=True)
        folder.remove(filter(cleaned.PART.match, set(folder.names()) - set(parts)))
        rows = {"text": f"{count(made.ledger.kept, 'document')} in {count(len(parts), 'file')}"}
        return Committed(listing, rows | describe.ledger_rows(made.ledger, made.files), [])


class _CleanedWriter:
    def __init__(self, folder: Folder, unit: Unit, keep: Sequence[str]) -> None:
        self._unit, self._keep = unit, keep
        self._file = HashedFile(folder, "text")
        self._compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
        self._documents = 0

    def add(self, block: Block) -> None:
        for data in self._lines(block):
            self._file.write(self._compressor.compress(data))
        self._documents += len(block)

    def _lines(self, block: Block) -> Iterator[bytes]:
        """Yield the block as JSON Lines. Large texts come in pieces."""
        files, earlier = self._unit.files, self._unit.first_record - 1
        is_large = len(block) == 1 and len(block.texts.data) > LARGE
        texts = [""] if is_large else block.texts.strings()
        records = [
            cleaned.CleanedRecord(text, file or files[slot].name, record + earlier, member)
            for text, record, (slot, member, file) in zip(
                texts, block.numbers, block.places, strict=True
            )
        ]
        for record, values in zip(records, block.kept, strict=bool(self._keep)):
            pairs = [pair for pair in zip(self._keep, values, strict=True) if pair[1] is not None]
            record.fields = {n: v.decode() if isinstance(v, bytes) else v for n, v in pairs}
            record.cells = [name for name, value in pairs if isinstance(value, bytes)]
        lines = msgspec.json.Encoder().encode_lines(records)
        if is_large:
            opening = b'{"text":"'
            yield opening
            for piece in decode_in_pieces(block.texts.data):
                yield msgspec.json.encode(piece)[1:-1]
            lines = lines.removeprefix(opening)
        yield lines

    def finish(self) -> list[Shard]:
        if not self._documents:
            return []
        self._file.write(self._compressor.flush())
        return [Shard(self._documents, 0, {"text": self._file.finish()})]

    def abandon(self) -> None:
        self._file.abandon()

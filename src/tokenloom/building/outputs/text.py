"""The usual output of `build`: each document is encoded, given a split and written to a shard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import tokenizers
import xxhash
from numpy.typing import NDArray

from tokenloom.building.keys import settings_of
from tokenloom.building.options import DocumentOptions
from tokenloom.building.outputs.base import Committed, Contents, Processed
from tokenloom.building.plan import Unit
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.core.arrays import Indices, Mask
from tokenloom.core.errors import Error
from tokenloom.core.hashing import checksum, digest
from tokenloom.core.records import BadRecord, Block, Place, Texts
from tokenloom.sources.options import LARGE
from tokenloom.store import describe
from tokenloom.store.annotations import carry_annotations
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import ColumnInfo, Manifest, TokenizerInfo
from tokenloom.store.writer import ShardWriter
from tokenloom.tokenization.counting import TokenCounter
from tokenloom.tokenization.cutting import MAX_UNCUT
from tokenloom.tokenization.encoder import Encoder
from tokenloom.tokenization.engines import EngineChoice
from tokenloom.tokenization.engines.base import Frame, Ids
from tokenloom.tokenization.engines.reference import Reference
from tokenloom.tokenization.samples import Sample, compare
from tokenloom.tokenization.tokenizer import Tokenizer

_UNCUTTABLE = (
    "unbroken text",
    f"over {MAX_UNCUT >> 20} MiB of text without a place where the tokenizer breaks it, which is "
    "the limit. Remove that stretch, or put spaces in it.",
    "record",
)


class Encoded(NamedTuple):
    """Documents as tokens, in the order of the arguments of `ShardWriter.add`."""

    tokens: Ids
    lengths: Indices
    numbers: Sequence[int]
    places: list[Place]
    per_token: Mapping[str, NDArray[Any]] = {}
    per_document: Mapping[str, NDArray[Any]] = {}
    kept: Sequence[tuple[Any, ...]] = ()

    @classmethod
    def of(cls, block: Block, tokens: Ids, lengths: Indices, **columns: Any) -> "Encoded":
        """Make one document of each of the block's records."""
        return cls(tokens, lengths, block.numbers, block.places, **columns, kept=block.kept)

    def where(self, keep: Mask) -> "Encoded":
        if keep.all():
            return self
        tokens, kept = keep.repeat(self.lengths), np.flatnonzero(keep).tolist()
        return Encoded(
            self.tokens[tokens],
            self.lengths[keep],
            [self.numbers[i] for i in kept],
            [self.places[i] for i in kept],
            {name: values[tokens] for name, values in self.per_token.items()},
            {name: values[keep] for name, values in self.per_document.items()},
            [self.kept[i] for i in kept] if self.kept else (),
        )


def tokenizer_info(tokenizer: Tokenizer) -> TokenizerInfo:
    """Describe a tokenizer for a manifest."""
    return TokenizerInfo(
        name=tokenizer.name,
        kind=tokenizer.kind,
        fingerprint=tokenizer.fingerprint,
        checksum=checksum(tokenizer.definition.encode()),
        vocab_size=tokenizer.vocab_size,
        bos_id=tokenizer.bos_id,
        eos_id=tokenizer.eos_id,
        pad_id=tokenizer.pad_id,
        special=tokenizer.special,
    )


@dataclass(frozen=True)
class TextOutput:
    """Also the base of the other outputs of tokens."""

    tokenizer: Tokenizer
    engine: EngineChoice
    options: DocumentOptions
    loaded: tokenizers.Tokenizer | None = field(default=None, kw_only=True)
    """The main process has the reference loaded, so workers can leave their samples to it."""

    kind: ClassVar[str] = "text"
    stores_tokens: ClassVar[bool] = True

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the engines, which each process makes for itself."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {"loaded": None}

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        return {}

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "val") if self.options.val_fraction else ("train",)

    @property
    def settings(self) -> dict[str, Any]:
        special = self.tokenizer.allow_special
        return {"allow_special": special, **settings_of(self.options), "features": None}

    @property
    def libraries(self) -> dict[str, str]:
        return {} if self.tokenizer.kind == "bytes" else {"tokenizers": tokenizers.__version__}

    @property
    def speed(self) -> float:
        return self.engine.kind.speed

    @property
    def language(self) -> str | None:
        """The programming language, for an output that depends on it."""
        return None

    def identity(self, unit: Unit) -> str:
        return self._identity

    @cached_property
    def _identity(self) -> str:
        """The engine is left out, since it never changes the output."""
        info = tokenizer_info(self.tokenizer)
        own = self.settings, self.libraries, self.language
        return digest(info.checksum, info.bos_id, info.eos_id, *own)

    @property
    def _frame(self) -> Frame:
        return Frame(self.tokenizer.bos_id, self.tokenizer.eos_id)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self.engine, defers=self.kind == "text")

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self._as_encoded, self.loaded)

    @property
    def _as_encoded(self) -> Tokenizer:
        """The tokenizer that `_encoder` has."""
        return self.tokenizer

    @cached_property
    def _counter(self) -> TokenCounter:
        return TokenCounter(self.tokenizer)

    def process(self, block: Block, cleaner: Cleaner) -> Processed:
        is_large = len(block.texts.data) > LARGE
        block = cleaner.clean(block)
        done = Processed(block.counts)
        if not len(block):
            return done
        rerouted_before = self._encoder.rerouted
        if is_large and len(block) == 1:
            spilled = self._encoder.spill(block.texts.data)
            tokens: Any = () if spilled is None else spilled.framed(self._frame)
            length = len(spilled or ()) + 2 - self._frame.count(None)
            lengths, refused = np.array([length]), [0] if spilled is None else []
        else:
            documents, refused = self._encoder.encode(block.texts, self._frame)
            spilled, tokens, lengths = None, documents.ids, documents.lengths
        done.rerouted = self._encoder.rerouted - rerouted_before
        done.samples, self._encoder.samples = self._encoder.samples, []
        keep = np.ones(len(block), bool)
        keep[refused] = False
        for i in refused:
            done.counts.bad.append(BadRecord(block.places[i], block.numbers[i], *_UNCUTTABLE))
        keep[keep] = self._within_limits(lengths[keep], done)
        columns = self._document_columns(block.texts, keep, done)
        made = Encoded.of(block, tokens, lengths, per_document=columns)
        for split, mask in self._by_split(block, block.texts, keep).items():
            done.parts[split] = made.where(mask)
        done.kept, done.tokens = int(keep.sum()), int(lengths[keep].sum())
        ids = spilled if spilled and done.kept else [part[0] for part in done.parts.values()]
        done.record(self._counter.count(block.texts, keep, ids), block.numbers, block.places)
        return done

    def compare(self, samples: Sequence[Sample]) -> None:
        try:
            compare(samples, self._reference, self.engine.name)
        except Error:  # Unigram's scores can change in their last digit on the way to `definition`
            compare(samples, Reference(self._as_encoded), self.engine.name)

    def writer(self, folder: Folder, unit: Unit, keep: Sequence[str]) -> ShardWriter:
        return ShardWriter(folder, keep)

    def commit(
        self, folder: Folder, made: Contents, settings: dict[str, Any], libraries: Mapping[str, str]
    ) -> Committed:
        info = tokenizer_info(self.tokenizer)
        manifest = Manifest(
            kind=self.kind,
            dtype=self.tokenizer.dtype,
            columns=self.columns,
            attributes=made.attributes or msgspec.UNSET,
            tokenizer=info,
            settings={**settings, **self.settings},
            libraries={**libraries, **self.libraries},
            ledger=made.ledger,
            files=made.files,
            splits=made.splits,
            units=msgspec.Raw(msgspec.json.encode(made.units)),
        )
        files = [info.file, *carry_annotations(folder, manifest)]
        folder.commit(manifest, self.tokenizer.definition)
        engine = self.engine.name, self.engine.why
        return Committed(describe.facts(manifest), describe.rows(manifest), files, engine)

    def _document_columns(
        self, texts: Texts, keep: Mask, done: Processed
    ) -> dict[str, NDArray[Any]]:
        """Compute columns with a row for each text. A subclass may also clear flags in `keep`."""
        return {}

    def _by_split(self, block: Block, texts: Texts | list[str], keep: Mask) -> dict[str, Mask]:
        """Split by a hash of the text or key, so equal ones stay together and growth moves none."""
        is_val = np.full_like(keep, block.is_val)
        if (limit := int(self.options.val_fraction * 2**64)) and not block.is_val:
            keys = block.split_keys or (
                texts.utf8() if isinstance(texts, Texts) else map(str.encode, texts)
            )
            is_val[:] = [xxhash.xxh3_64_intdigest(key) < limit for key in keys]
        masks = {"train": keep & ~is_val, "val": keep & is_val}
        return {split: mask for split, mask in masks.items() if mask.any()}

    def _within_limits(
        self, lengths: Indices, done: Processed, faults: Mapping[str, Mask] = {}
    ) -> Mask:
        """Tell which documents to keep, and count each other one under its first fault."""
        keep = np.ones(len(lengths), bool)
        for reason, dropped in {
            **faults,
            "no tokens": lengths == 0,
            "too few tokens": faults.get(
                "too few tokens", lengths < (self.options.min_tokens or 0)
            ),
            "too many tokens": lengths > (self.options.max_tokens or np.inf),
        }.items():
            if count := int((dropped & keep).sum()):
                done.counts.dropped[reason] += count
                keep &= ~dropped
        return keep

"""The output of `build`: each block of documents is split, encoded and written to shards."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
import tokenizers
import xxhash
from numpy.typing import NDArray

from tokenloom.building.commit import Joined
from tokenloom.building.outputs.base import Committed, Processed
from tokenloom.building.plan import Unit
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.cleaning.code.features import Features
from tokenloom.core.arrays import Indices
from tokenloom.core.errors import UsageError, whole_number
from tokenloom.core.hashing import checksum, digest
from tokenloom.core.records import BadRecord, Block, Place, Reject
from tokenloom.store import describe as words
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import COLUMNS, ColumnInfo, Manifest, TokenizerInfo
from tokenloom.store.writer import ShardWriter
from tokenloom.tokenization.cutting import MAX_UNCUT
from tokenloom.tokenization.encoder import Encoder, Engine
from tokenloom.tokenization.engines.reference import Ids
from tokenloom.tokenization.tokenizer import Tokenizer

TOP_SPEED = 100e6
_UNCUTTABLE = (
    "unbroken text",
    f"over {MAX_UNCUT >> 20} MiB of text without a place where the tokenizer breaks it, which is "
    "the limit. Remove that stretch, or put spaces in it.",
    "record",
)


class Encoded(NamedTuple):
    tokens: Ids
    lengths: Indices
    records: list[int]
    places: list[Place]
    per_token: Mapping[str, Any] = {}
    per_document: Mapping[str, Any] = {}

    def keeping(self, keep: NDArray[np.bool_]) -> "Encoded":
        if keep.all():
            return self
        tokens, kept = keep.repeat(self.lengths), np.flatnonzero(keep).tolist()
        return Encoded(
            self.tokens[tokens],
            self.lengths[keep],
            [self.records[i] for i in kept],
            [self.places[i] for i in kept],
            {name: values[tokens] for name, values in self.per_token.items()},
            {name: values[keep] for name, values in self.per_document.items()},
        )


def tokenizer_info(tokenizer: Tokenizer) -> TokenizerInfo:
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
class Tokenizing:
    tokenizer: Tokenizer
    engine: Engine
    val_fraction: float = 0.0
    min_tokens: int | None = None
    max_tokens: int | None = None
    features: Features | None = None

    kind = "text"

    def __post_init__(self) -> None:
        for name in ("min_tokens", "max_tokens"):
            if (value := getattr(self, name)) is not None:
                least = (self.min_tokens or 1) if name == "max_tokens" else 0
                value = whole_number(f"--{name.replace('_', '-')}", value, minimum=least)
                object.__setattr__(self, name, value)
        if not (isinstance(self.val_fraction, int | float) and 0 <= self.val_fraction < 1):
            raise UsageError(
                f"--val-fraction must be at least 0 and below 1, not {self.val_fraction!r}. "
                "For 1% of the documents, pass 0.01."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Without the engines, which each process makes for itself."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        if self.features is None:
            return {}
        width = sum(map(len, self.features.names.values()))
        return {"features": msgspec.structs.replace(COLUMNS["features"], width=width)}

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "val") if self.val_fraction else ("train",)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "allow_special": self.tokenizer.allow_special,
            "val_fraction": float(self.val_fraction),
            "min_tokens": self.min_tokens,
            "max_tokens": self.max_tokens,
            "features": self.features and self.features.names,
        }

    @property
    def libraries(self) -> dict[str, str]:
        own = {} if self.tokenizer.kind == "bytes" else {"tokenizers": tokenizers.__version__}
        return own | self.features.libraries if self.features else own

    def identity(self, unit: Unit) -> str:
        return self._identity

    @cached_property
    def _identity(self) -> str:
        """The engine is left out, since it never changes the output."""
        info = tokenizer_info(self.tokenizer)
        language = self.features and self.features.language
        return digest(
            info.checksum, info.bos_id, info.eos_id, self.settings, self.libraries, language
        )

    @property
    def speed(self) -> float:
        if self.features:
            return 10e3
        return 2e6 if self.engine.name == "tokenizers" else TOP_SPEED

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self.engine)

    def process(self, block: Block, cleaner: Cleaner) -> Processed:
        block = cleaner.clean(block)
        done = Processed(block.keeping([]))
        for split, part in self._split(block).items():
            if part.texts:
                done.parts[split] = self._encode(part, done)
        return done

    def writer(self, folder: Folder, unit: Unit) -> ShardWriter:
        return ShardWriter(folder)

    def commit(
        self, folder: Folder, joined: Joined, settings: dict[str, Any], libraries: Mapping[str, str]
    ) -> Committed:
        info = tokenizer_info(self.tokenizer)
        manifest = Manifest(
            kind=self.kind,
            dtype=self.tokenizer.dtype,
            columns=self.columns,
            tokenizer=info,
            settings={**settings, **self.settings},
            libraries={**libraries, **self.libraries},
            ledger=joined.ledger,
            files=joined.files,
            splits=joined.splits,
            units=msgspec.Raw(msgspec.json.encode(joined.units)),
        )
        folder.commit(manifest, self.tokenizer.definition)
        return Committed(words.facts(manifest), words.rows(manifest), [info.file], self.engine)

    def _split_of(self, text: str) -> str:
        """By a hash of the text, so that duplicates stay together and growth moves nothing."""
        limit = int(self.val_fraction * 2**64)
        return "val" if limit and xxhash.xxh3_64_intdigest(text.encode()) < limit else "train"

    def _split(self, block: Block) -> dict[str, Block]:
        if not self.val_fraction:
            return {"train": block}
        sides: dict[str, list[int]] = {"train": [], "val": []}
        for i, text in enumerate(block.texts):
            sides[self._split_of(text)].append(i)
        return {split: block.keeping(indices) for split, indices in sides.items()}

    def _encode(self, block: Block, done: Processed) -> Encoded:
        encoder = self._encoder
        done.rerouted -= encoder.rerouted
        documents: list[Any] = encoder.encode(block.texts)
        done.rerouted += encoder.rerouted
        counts = np.array([-1 if ids is None else len(ids) for ids in documents], np.int64)
        lengths = counts + encoder.frame
        keep = counts >= 0
        for i in np.flatnonzero(~keep).tolist():
            done.rest.bad.append(BadRecord(block.places[i], block.records[i], *_UNCUTTABLE))
        keep[keep] = self._passing(lengths[keep], done)
        columns = self._features(block.texts, keep, done)
        if not keep.all():
            kept = np.flatnonzero(keep).tolist()
            block, documents = block.keeping(kept), [documents[i] for i in kept]
        tokens = encoder.join(documents)
        done.kept += len(documents)
        done.tokens += len(tokens)
        return Encoded(tokens, lengths[keep], block.records, block.places, {}, columns)

    def _features(
        self, texts: list[str], keep: NDArray[np.bool_], done: Processed
    ) -> dict[str, Any]:
        """Those of the documents to `keep`. One that has none is no longer kept."""
        vectors = []
        for i in np.flatnonzero(keep).tolist() if self.features else ():
            try:
                vectors.append(self.features and self.features(texts[i]))
            except Reject as rejection:
                keep[i] = False
                done.rest.dropped[rejection.reason] += 1
        return {"features": np.array(vectors, np.float32)} if vectors else {}

    def _passing(
        self, lengths: Indices, done: Processed, faults: Mapping[str, Any] = {}
    ) -> NDArray[np.bool_]:
        """Which documents to keep. Each other is counted under its first fault."""
        keep = np.ones(len(lengths), bool)
        for reason, dropped in {
            **faults,
            "no tokens": lengths == 0,
            "too few tokens": lengths < (self.min_tokens or 0),
            "too many tokens": lengths > (self.max_tokens or np.inf),
        }.items():
            if count := int((dropped & keep).sum()):
                done.rest.dropped[reason] += count
                keep &= ~dropped
        return keep

"""The output of `build`: each block of documents is split, encoded and written to shards."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tokenizers
import xxhash

from tokenloom.core.arrays import Indices
from tokenloom.core.documents import BadRecord, Block, Place
from tokenloom.core.errors import UsageError
from tokenloom.core.hashing import checksum, digest
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import TokenizerInfo
from tokenloom.store.writer import ShardWriter
from tokenloom.tokenization.cutting import MAX_UNCUT
from tokenloom.tokenization.encoder import Encoder, Engine
from tokenloom.tokenization.reference import Ids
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


@dataclass
class Processed:
    """What became of one block."""

    parts: dict[str, Any] = field(default_factory=dict)
    """The arguments of the writer's `add`, by split."""
    kept: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    bad: list[BadRecord] = field(default_factory=list)
    tokens: int = 0
    rerouted: int = 0


def describe(tokenizer: Tokenizer) -> TokenizerInfo:
    return TokenizerInfo(
        name=tokenizer.name,
        kind=tokenizer.kind,
        fingerprint=tokenizer.fingerprint,
        checksum=checksum(tokenizer.definition.encode()),
        vocab_size=tokenizer.vocab_size,
        bos_id=tokenizer.bos_id,
        eos_id=tokenizer.eos_id,
        pad_id=tokenizer.pad_id,
    )


@dataclass(frozen=True)
class Tokenizing:
    tokenizer: Tokenizer
    engine: Engine
    val_fraction: float = 0.0

    def __post_init__(self) -> None:
        if not (isinstance(self.val_fraction, int | float) and 0 <= self.val_fraction < 1):
            raise UsageError(
                f"--val-fraction must be at least 0 and below 1, not {self.val_fraction!r}. "
                "For 1% of the documents, pass 0.01."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizing, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    @property
    def splits(self) -> tuple[str, ...]:
        return ("train", "val") if self.val_fraction else ("train",)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "allow_special": self.tokenizer.allow_special,
            "val_fraction": float(self.val_fraction),
        }

    @property
    def libraries(self) -> dict[str, str]:
        return {} if self.tokenizer.kind == "bytes" else {"tokenizers": tokenizers.__version__}

    @cached_property
    def identity(self) -> str:
        """The engine is left out, since it never changes the output."""
        info = describe(self.tokenizer)
        return digest(info.checksum, info.bos_id, info.eos_id, self.settings, self.libraries)

    @property
    def speed(self) -> float:
        """Roughly, in bytes a second on one core. It only decides whether workers pay off."""
        return 2e6 if self.engine.name == "tokenizers" else TOP_SPEED

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self.engine)

    def process(self, block: Block) -> Processed:
        """Runs in any process; blocks do not affect each other."""
        done = Processed(bad=list(block.bad))
        if not all(block.texts):
            kept = [i for i, text in enumerate(block.texts) if text]
            done.dropped["empty"] += len(block.texts) - len(kept)
            block = block.select(kept)
        for split, part in self._split(block).items():
            if part.texts:
                done.parts[split] = self._encode(part, done)
        return done

    def writer(self, folder: Folder) -> ShardWriter:
        return ShardWriter(folder)

    def _split(self, block: Block) -> dict[str, Block]:
        """By a hash of the text, so that duplicates stay together and growth moves nothing."""
        if not self.val_fraction:
            return {"train": block}
        limit = int(self.val_fraction * 2**64)
        sides: tuple[list[int], list[int]] = [], []
        for i, text in enumerate(block.texts):
            sides[xxhash.xxh3_64_intdigest(text.encode()) < limit].append(i)
        return {"train": block.select(sides[0]), "val": block.select(sides[1])}

    def _encode(self, block: Block, done: Processed) -> Encoded:
        encoder = self._encoder
        done.rerouted -= encoder.rerouted
        documents: list[Any] = encoder.encode(block.texts)
        done.rerouted += encoder.rerouted
        counts = np.array([-1 if ids is None else len(ids) for ids in documents], np.int64)
        lengths = counts + encoder.frame
        keep = counts >= 0
        for i in np.flatnonzero(~keep).tolist():
            done.bad.append(BadRecord(block.places[i], block.records[i], *_UNCUTTABLE))
        for reason, dropped in self._filters(lengths).items():
            if count := int((dropped & keep).sum()):
                done.dropped[reason] += count
                keep &= ~dropped
        if not keep.all():
            kept = np.flatnonzero(keep).tolist()
            block, documents = block.select(kept), [documents[i] for i in kept]
        tokens = encoder.join(documents)
        done.kept += len(documents)
        done.tokens += len(tokens)
        return Encoded(tokens, lengths[keep], block.records, block.places)

    def _filters(self, lengths: Indices) -> dict[str, Any]:
        return {"no tokens": lengths == 0}

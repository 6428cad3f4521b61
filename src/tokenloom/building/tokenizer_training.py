"""Sample the sources, train a tokenizer on the sample, and save it."""

import heapq
import json
import os
from collections.abc import Iterator
from pathlib import Path

import xxhash

from tokenloom.building.build import discover
from tokenloom.building.in_memory import as_files
from tokenloom.building.options import TrainingOptions
from tokenloom.building.plan import Unit
from tokenloom.building.rejects import error_for
from tokenloom.cleaning.cleaner import Cleaner, language_of
from tokenloom.core.errors import (
    Error,
    UsageError,
    one_of,
    quoted,
    warn,
    whole_number,
    wrap_os_errors,
)
from tokenloom.core.hashing import key_of
from tokenloom.core.options import as_list
from tokenloom.core.progress import notify
from tokenloom.core.records import Counts, Place
from tokenloom.core.spelling import option
from tokenloom.io.files import atomic_write
from tokenloom.io.paths import local_path
from tokenloom.sources.hub_layout import TEST_PART
from tokenloom.sources.reading import Reader
from tokenloom.tokenization import training
from tokenloom.tokenization.files import find_tokenizer, read_json
from tokenloom.tokenization.tokenizer import load_tokenizer

_PIECE = 1 << 18
"""Documents of more characters are sampled in pieces, unless they are to be cleaned."""
_FILES = ("tokenizer.json", "tokenizer_config.json")


def train_and_save(options: TrainingOptions) -> Path:
    """Train a tokenizer or extend one, write its files, and return their folder."""
    _refuse_foreign(out := local_path(options.out, option("out")))
    cleaner = Cleaner(options.clean, language_of(options.language, options.include))
    if options.base is not None:
        if as_list(options.sources):
            raise UsageError(
                f"{option('base')} only adds the meta tokens to a tokenizer. Give no sources."
            )
        eos = load_tokenizer(base := find_tokenizer(options.base), strict=False).eos_id
        own = None if eos is None else base.engine.id_to_token(eos)
        (engine, config), source = training.with_meta_tokens(base, own), base.name
    else:
        kind, listed = one_of(option("kind"), options.kind, training.KINDS), options.token_list
        size = whole_number(option("vocab_size"), options.vocab_size, minimum=264)
        if size > 1 << 24:
            raise UsageError(f"{option('vocab_size')} can be 16,777,216 at most.")
        if listed is not None and kind not in ("word", "code"):
            raise UsageError(f"{option('token_list')} is only for the kinds word and code.")
        words = None if listed is None else training.read_token_list(Path(listed))
        engine, config = training.train(kind, texts := _sample(options, cleaner), size, words)
        source = f"a sample of {sum(map(len, texts)):,} characters"
    contents = engine.to_str(pretty=True), json.dumps(config | {"made_by": "tokenloom"}, indent=1)
    for name, text in reversed(list(zip(_FILES, contents, strict=True))):
        with atomic_write(out / name) as file:
            file.write(f"{text}\n".encode())
    if not options.quiet:
        notify(f"Wrote {out}: {engine.get_vocab_size():,} tokens, from {source}.")
    return out


def _refuse_foreign(out: Path) -> None:
    with wrap_os_errors(out, "write"):
        names = os.listdir(out) if out.exists() else []
    if names and not (_FILES[1] in names and "made_by" in read_json(out / _FILES[1])):
        raise UsageError(
            f"{out} holds other things ({quoted(sorted(names), limit=3)}) and was left as it is. "
            f"Give {option('out')} a new or empty folder."
        )


def _sample(options: TrainingOptions, cleaner: Cleaner) -> list[str]:
    """Take the texts with the lowest hashes, so that neither their order nor their files matter."""
    limit = whole_number(option("sample_chars"), options.sample_chars, minimum=1)
    key, size = key_of("sample", whole_number(option("seed"), options.seed)), 0
    step = limit if cleaner.steps else min(limit, _PIECE)
    heap: list[tuple[int, str]] = []
    for whole in _texts(options):
        for text in (whole[at : at + step] for at in range(0, len(whole), step)):
            heapq.heappush(heap, (-xxhash.xxh3_64_intdigest(text.encode(), key), text))
            size += len(text)
            while size - len(heap[0][1]) >= limit:
                size -= len(heapq.heappop(heap)[1])
    texts, counts = [text for _, text in sorted(heap)], Counts()
    texts = cleaner.clean_strings(texts, range(len(texts)), [Place(0)] * len(texts), counts).texts
    if counts.bad and not options.skip_bad:
        raise Error(f"In the sample, {counts.bad[0].message}")
    if not texts:
        raise Error("No text is left to train on. Check the files and the cleaning steps.")
    return texts


def _texts(options: TrainingOptions) -> Iterator[str]:
    reader = Reader(options.reading)
    with as_files(options) as with_files:
        found = discover(with_files)
        if tests := [name for name, reason in found.skipped if reason == TEST_PART]:
            warn(f"The test data in {quoted(tests, limit=3)} is left out.")
        for file in found.files:
            for block in reader.read(file, 0, 0, file.size):
                if block.counts.bad and not options.skip_bad:
                    raise error_for(block.counts.bad[0], Unit((file,)))
                yield from block.texts.strings()

"""`train_tokenizer`: sampling the sources, and saving what is trained on the sample."""

import heapq
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import xxhash

from tokenloom.building.build import Request
from tokenloom.building.plan import Unit
from tokenloom.building.rejects import stop_at
from tokenloom.core.errors import Error, UsageError, one_of, quoted, whole_number, wrap_os_errors
from tokenloom.core.hashing import key_of
from tokenloom.core.records import Block
from tokenloom.io.files import atomic_write
from tokenloom.sources.discovery import find_files
from tokenloom.sources.reading import Reader
from tokenloom.tokenization import training
from tokenloom.tokenization.files import find_tokenizer, read_json
from tokenloom.tokenization.tokenizer import load_tokenizer

_PIECE = 1 << 18
"""Characters. Longer documents are sampled in pieces, unless they are to be cleaned."""
_FILES = ("tokenizer.json", "tokenizer_config.json")


def train_and_save(request: Request, out: Path, options: Mapping[str, Any]) -> str:
    """Returns a line for people."""
    _refuse_foreign(out)
    if options["base"] is not None:
        if request.sources:
            raise UsageError("--base only adds the meta tokens to a tokenizer. Give no sources.")
        eos = load_tokenizer(base := find_tokenizer(options["base"]), strict=False).eos_id
        own = None if eos is None else base.engine.id_to_token(eos)
        (engine, config), source = training.with_meta_tokens(base, own), base.name
    else:
        kind, listed = one_of("--kind", options["kind"], training.KINDS), options["token_list"]
        size = whole_number("--vocab-size", options["vocab_size"], minimum=264)
        if size > 1 << 24:
            raise UsageError("--vocab-size can be 16,777,216 at most.")
        if listed is not None and kind not in ("word", "code"):
            raise UsageError("--token-list is only for --kind word and code.")
        words = None if listed is None else training.read_token_list(Path(listed))
        limit = whole_number("--sample-chars", options["sample_chars"], minimum=1)
        texts = _sample(request, limit, whole_number("--seed", options["seed"]))
        engine, config = training.train(kind, texts, size, words)
        source = f"a sample of {sum(map(len, texts)):,} characters"
    contents = engine.to_str(pretty=True), json.dumps(config | {"made_by": "tokenloom"}, indent=1)
    for name, text in reversed(list(zip(_FILES, contents, strict=True))):
        with atomic_write(out / name) as file:
            file.write(f"{text}\n".encode())
    return f"Wrote {out}: {engine.get_vocab_size():,} tokens, from {source}."


def _refuse_foreign(out: Path) -> None:
    with wrap_os_errors(out, "write"):
        names = os.listdir(out) if out.exists() else []
    if names and not (_FILES[1] in names and "made_by" in read_json(out / _FILES[1])):
        raise UsageError(
            f"{out} holds other things ({quoted(sorted(names), limit=3)}) and was left as it is. "
            "Give --out a new or empty folder."
        )


def _sample(request: Request, limit: int, seed: int) -> list[str]:
    """The texts with the lowest hashes, so neither their order nor their files matter."""
    key, size = key_of("sample", seed), 0
    heap: list[tuple[int, str]] = []
    step = limit if request.cleaner.steps else min(limit, _PIECE)
    for block in _blocks(request):
        for text in (t[at : at + step] for t in block.texts for at in range(0, len(t), step)):
            heapq.heappush(heap, (-xxhash.xxh3_64_intdigest(text.encode(), key), text))
            size += len(text)
            while size - len(heap[0][1]) >= limit:
                size -= len(heapq.heappop(heap)[1])
    texts = [text for _, text in sorted(heap)]
    blank: Any = [None] * len(texts)
    cleaned = request.cleaner.clean(Block(texts, blank, blank))
    if cleaned.bad and not request.skip_bad:
        raise Error(f"In the sample, {cleaned.bad[0].message}")
    if not cleaned.texts:
        raise Error("No text is left to train on. Check the files and the cleaning steps.")
    return cleaned.texts


def _blocks(request: Request) -> Iterator[Block]:
    reader = Reader(request.reading)
    for file in find_files(request.sources, request.reading, avoid=str(request.out)).files:
        for block in reader.read(file, 0, 0, file.size):
            if block.bad and not request.skip_bad:
                raise stop_at(block.bad[0], Unit((file,)))
            yield block

"""Text in the one form that every peer reads: JSON Lines with a "text" field, under zstd."""

import io
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np
import zstandard

SUFFIX = ".jsonl.zst"
FILE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Corpus:
    folder: Path

    @property
    def files(self) -> list[Path]:
        return sorted(path for path in self.folder.rglob("*") if path.is_file())

    @cached_property
    def size(self) -> int:
        """Bytes of JSON. Counting them also brings the files into the page cache."""
        return sum(map(len, self.lines()))

    def texts(self) -> Iterator[str]:
        return (json.loads(line)["text"] for line in self.lines())

    def lines(self) -> Iterator[bytes]:
        for path in self.files:
            with io.BufferedReader(zstandard.open(path, "rb"), 2**20) as file:
                yield from (line.strip() + b"\n" for line in file if not line.isspace())


def to_line(record: dict[str, object]) -> bytes:
    return f"{json.dumps(record, ensure_ascii=False)}\n".encode()


def write_in_turn(lines: Iterable[bytes], folder: Path) -> Corpus:
    """Fill one file after another, each to `FILE_BYTES` of JSON or a line more."""
    folder.mkdir(parents=True)
    paths = (folder / f"{index:03}{SUFFIX}" for index in count())
    buffer = bytearray()
    for line in lines:
        buffer += line
        if len(buffer) >= FILE_BYTES:
            next(paths).write_bytes(zstandard.compress(buffer))
            buffer.clear()
    if buffer:
        next(paths).write_bytes(zstandard.compress(buffer))
    return Corpus(folder)


def write_evenly(lines: Iterable[bytes], folder: Path, *, files: int) -> Corpus:
    """Deal lines into files of equal size and like content, so that workers finish together."""
    folder.mkdir(parents=True)
    sizes = [0] * files
    with ExitStack() as stack:
        paths = [folder / f"{index:03}{SUFFIX}" for index in range(files)]
        outputs = [stack.enter_context(zstandard.open(path, "wb")) for path in paths]
        for line in lines:
            smallest = sizes.index(min(sizes))
            outputs[smallest].write(line)
            sizes[smallest] += len(line)
    return Corpus(folder)


def sample(corpus: Corpus, size: int) -> Iterator[bytes]:
    """About `size` bytes of documents, evenly spread. A corpus that is too small is repeated."""
    passes = math.ceil(size / corpus.size)
    share = size / (passes * corpus.size)
    seen = taken = 0
    for _ in range(passes):
        for line in corpus.lines():
            if taken <= share * seen:
                taken += len(line)
                yield line
            seen += len(line)


def random_words(size: int) -> Iterator[bytes]:
    """`size` bytes of words that hardly ever repeat: the worst case for a tokenizer's cache."""
    generator = np.random.default_rng(0)
    length = 10_000
    for _ in range(size // length):
        letters = generator.integers(ord("a"), ord("z") + 1, length, np.uint8)
        spaces = np.cumsum(generator.integers(6, 14, length // 6))
        letters[spaces[spaces < length]] = ord(" ")
        yield b'{"text": "%b"}\n' % letters.tobytes()

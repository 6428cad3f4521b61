"""The last stage: look each chunk up in the cache, and tokenize those that are not there."""

from typing import NamedTuple

import numpy as np

from tokenloom.core.intrinsics import called, inlined
from tokenloom.io.machine_code import kernel
from tokenloom.tokenization.engines.native.cache import (
    LONGEST,
    Cache,
    prepare_keys,
    recall,
    recall_prepared,
    remember,
)
from tokenloom.tokenization.engines.native.models import Model, Out, Scratch, encode_word
from tokenloom.tokenization.engines.native.shape import Rule
from tokenloom.tokenization.engines.native.text import (
    NO_TOKEN,
    Bytes,
    Numbers,
    Points,
    Text,
    character_at,
    is_white,
)
from tokenloom.tokenization.engines.native.words import Characters, Splitter, split_into_words

_BATCH = 128
"""Chunks whose slots are fetched from memory together."""


class Tables(NamedTuple):
    splitter: Splitter
    model: Model


class Workspace(NamedTuple):
    """Room for the largest chunk."""

    characters: Characters
    word_ends: Points
    scratch: Scratch
    keys: Numbers


def workspace_for(size: int) -> Workspace:
    def room() -> Points:
        return np.empty(size + 1, np.int32)

    tree, best = np.empty(2 * size + 2, np.int64), np.empty(size + 1)
    keys = np.empty(3 * _BATCH, np.int64)
    scratch = Scratch(room(), room(), room(), room(), room(), tree, best)
    return Workspace(Characters(room(), room(), room()), room(), scratch, keys)


@kernel
def encode_chunks(
    text: Text,
    ends: Points,
    counts: Numbers,
    tables: Tables,
    cache: Cache,
    work: Workspace,
    frame: tuple[int, int],
    out: Out,
    offsets: Numbers,
) -> None:
    """Write each document's ids between those of `frame`, and where it ends to `offsets`."""
    spans, number, chunk, to = text.spans, 0, 0, 0
    for document in range(len(offsets) - 1):
        to = _put(frame[0], out, to)
        while number < len(spans) and spans[number]["document"] == document:
            to = _put(spans[number]["token"], out, to)
            start, own = spans[number]["start"], ends[chunk : counts[number]]
            to = _encode_span(text.data, start, own, tables, cache, work, out, to)
            number, chunk = number + 1, counts[number]
        to = offsets[document + 1] = _put(frame[1], out, to)


@inlined
def _put(token: int, out: Out, to: int) -> int:
    out[to] = token
    return to + (token != NO_TOKEN)


@inlined
def _encode_span(
    data: Bytes,
    start: int,
    ends: Points,
    tables: Tables,
    cache: Cache,
    work: Workspace,
    out: Out,
    to: int,
) -> int:
    for first in range(0, len(ends), _BATCH):
        batch, chunk = ends[first : first + _BATCH], 0
        prepare_keys(cache.slots, data, start, batch, work.keys)
        while True:
            chunk, to = recall_prepared(cache.slots, work.keys, chunk, len(batch), out, to)
            if chunk == len(batch):
                break
            begin = batch[chunk - 1] if chunk else start
            size = batch[chunk] - begin
            count = recall(cache, data, begin, size, out, to) if size <= LONGEST else -1
            if count < 0:
                count = _encode_new_chunk(data, begin, begin + size, tables, work, out, to) - to
                if size <= LONGEST:
                    remember(cache, data, begin, size, out, to, to + count)
            chunk, to = chunk + 1, to + count
        start = batch[-1]
    return to


@called
def _encode_new_chunk(
    data: Bytes, start: int, stop: int, tables: Tables, work: Workspace, out: Out, to: int
) -> int:
    splitter, model = tables
    if splitter.kind in (Rule.NONE, Rule.BEFORE_SPACES):  # the chunk is a word
        return encode_word(model, data, start, stop, work.scratch, out, to)
    count = split_into_words(splitter, data, start, stop, work.characters, work.word_ends)
    for end in work.word_ends[:count]:
        if not (splitter.kind == Rule.BERT and is_white(character_at(data, start)[0])):
            to = encode_word(model, data, start, end, work.scratch, out, to)
        start = end
    return to

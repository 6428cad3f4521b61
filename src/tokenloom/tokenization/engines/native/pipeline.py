"""Put the stages together, in the order in which `tokenizers` runs them.

Where the vocabulary writes a space as `MARK`, the text here has a space for both, which is shorter
and lets two bytes show where words start. The model spells it as `MARK` again.
"""

from collections.abc import Callable, Iterator

import numpy as np

from tokenloom.core.records import Texts
from tokenloom.tokenization.engines.base import Documents, Frame
from tokenloom.tokenization.engines.native.added_tokens import AddedTokens
from tokenloom.tokenization.engines.native.cache import new_cache
from tokenloom.tokenization.engines.native.characters import Classes
from tokenloom.tokenization.engines.native.chunks import Tables, encode_chunks, workspace_for
from tokenloom.tokenization.engines.native.cuts import cuts_for, find_chunks
from tokenloom.tokenization.engines.native.editing import Prefix, Replace, SpaceWords, Strip
from tokenloom.tokenization.engines.native.normalizing import Normalize
from tokenloom.tokenization.engines.native.shape import (
    MARK,
    OUTER_SPACES,
    Rule,
    Shape,
    Spec,
    shape_of,
)
from tokenloom.tokenization.engines.native.tables import trie_of
from tokenloom.tokenization.engines.native.text import NO_TOKEN, Buffer, Text, text_of
from tokenloom.tokenization.engines.native.vocabulary import load_model
from tokenloom.tokenization.engines.native.words import Splitter
from tokenloom.tokenization.tokenizer import Tokenizer, normalizer_of

Stage = Callable[[Text], Text]

_MOST_BYTES = (1 << 31) - 1
"""Places in the text are 32-bit numbers. Callers give far less at a time."""


class Pipeline:
    def __init__(self, tokenizer: Tokenizer) -> None:
        shape = shape_of(tokenizer)
        splitting, self._dtype = shape.splitting, tokenizer.dtype
        self._stages = list(_stages(shape, tokenizer.allow_special))
        self._classes, cuts = Classes(splitting), cuts_for(splitting)
        self._needs_classes = splitting.kind not in (Rule.NONE, Rule.BEFORE_SPACES)
        listed = trie_of(splitting.listed, range(len(splitting.listed)))
        rules = int(splitting.kind), splitting.digits, splitting.contractions
        splitter = Splitter(*rules, self._classes.table, listed)
        self._tables = Tables(splitter, load_model(shape, cuts))
        self._cuts, self._cache = cuts.table, new_cache()
        self._input, self._ends, self._ids = Buffer(np.uint8), Buffer(np.int32), Buffer(np.uint32)

    def encode(self, texts: Texts, frame: Frame) -> Documents:
        text = text_of(texts, self._input)
        for stage in self._stages:
            text = stage(text)
        if text.size > _MOST_BYTES:
            raise MemoryError
        if self._needs_classes:
            self._classes.learn(text)
        ends, counts = self._ends.room(text.size), np.empty(len(text.spans), np.int64)
        work = workspace_for(find_chunks(text, self._cuts, ends, counts))
        out = self._ids.room(text.size + len(text.spans) + 2 * len(texts))
        offsets = np.zeros(len(texts) + 1, np.int64)
        bos, eos = (NO_TOKEN if id_ is None else id_ for id_ in frame)
        encode_chunks(text, ends, counts, self._tables, self._cache, work, (bos, eos), out, offsets)
        return Documents(out[: offsets[-1]].astype(self._dtype), offsets)


def _stages(shape: Shape, allow_special: bool) -> Iterator[Stage]:
    yield from _added_tokens(shape, allow_special, normalized=False)
    yield from map(_normalizer, shape.normalizers[:-1] if shape.marks_early else shape.normalizers)
    if shape.marks_early:
        yield Replace(MARK, " ")
    yield from _added_tokens(shape, allow_special, normalized=True)
    if shape.prefix == "words":
        yield SpaceWords()
        return
    if shape.spelling == "marks" and not shape.marks_early:
        yield Replace(MARK, " ")
    if shape.prefix != "never":
        yield Prefix(" ", unless_space=True, first_only=shape.prefix == "first")


def _added_tokens(shape: Shape, allow_special: bool, *, normalized: bool) -> Iterator[Stage]:
    tokens = [token for token in shape.added_tokens if token["normalized"] == normalized]
    if not any(allow_special or not token["special"] for token in tokens):
        return
    contents = [token["content"] for token in tokens]
    if normalized:
        contents = list(map(normalizer_of(shape.normalizers), contents))
    if normalized and shape.marks_early:
        contents = [content.replace(MARK, " ") for content in contents]
    yield AddedTokens(tokens, contents, allow_special)


def _normalizer(step: Spec) -> Stage:
    match step:
        case {"type": "Strip", "strip_left": left, "strip_right": right}:
            return Strip(left, right)
        case _ if step == OUTER_SPACES:
            return Strip(True, True, only_spaces=True)
        case {"type": "Prepend", "prepend": prefix}:
            return Prefix(prefix, unless_space=False)
        case {"type": "Replace", "pattern": {"String": old}, "content": new}:
            return Replace(old, new)
        case {"type": "Replace", "content": new}:  # the one expression left is `SPACE_RUNS`
            return Replace("  ", new, runs=True)
    return Normalize(step)

"""Find added tokens in text. `tokenizers` does so twice: before normalizing, and after it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.intrinsics import inlined
from tokenloom.io.machine_code import kernel
from tokenloom.tokenization.engines.native.shape import Spec
from tokenloom.tokenization.engines.native.tables import ABSENT, ROOT, Trie, child, trie_of
from tokenloom.tokenization.engines.native.text import (
    NO_TOKEN,
    SPAN,
    Buffer,
    Bytes,
    Text,
    character_at,
    skip_white,
    skip_white_backward,
)

_TOKEN = np.dtype([("id", np.int64), ("lstrip", bool), ("rstrip", bool)], align=True)


class _Tokens(NamedTuple):
    trie: Trie
    """Its values are indices into `entries`."""
    entries: NDArray[Any]
    may_start: NDArray[np.bool_]
    """By two bytes: whether a token can start with them."""


class AddedTokens:
    """A stage that cuts spans at added tokens.

    A special token that is not allowed stays text, but still hides any token that overlaps it.
    """

    def __init__(self, tokens: Sequence[Spec], contents: Sequence[str], special: bool) -> None:
        entries = [
            (token["id"] if special or not token["special"] else NO_TOKEN, *_strips(token))
            for token in tokens
        ]
        may_start = np.zeros((256, 256), bool)
        for content in filter(None, contents):
            may_start[tuple(content.encode()[:2])] = True
        trie = trie_of(contents, range(len(contents)))
        self._tokens = _Tokens(trie, np.array(entries, _TOKEN), may_start)
        self._spans = Buffer(SPAN)

    def __call__(self, text: Text) -> Text:
        spans = self._spans.room(2 * len(text.spans) + text.size // 16)
        if (count := _split_at_tokens(text, self._tokens, spans)) > len(spans):
            _split_at_tokens(text, self._tokens, spans := self._spans.room(count))
        return text._replace(spans=spans[:count])


def _strips(token: Spec) -> tuple[bool, bool]:
    return token["lstrip"], token["rstrip"]


@kernel
def _split_at_tokens(text: Text, tokens: _Tokens, spans: NDArray[Any]) -> int:
    """Write as many of the new spans as fit, and return how many there are."""
    data, count = text.data, 0
    for span in text.spans:
        start, stop, document = span["start"], span["stop"], span["document"]
        if span["token"] != NO_TOKEN:
            count = _append(spans, count, start, stop, span["token"], document)
            continue
        at = start
        while at < stop:
            if not tokens.may_start[data[at], data[at + 1]]:
                at += 1
                continue
            end, index = _longest_token(tokens.trie, data, at, stop)
            if index != ABSENT and tokens.entries[index]["id"] != NO_TOKEN:
                token = tokens.entries[index]
                if token["lstrip"]:
                    at = skip_white_backward(data, start, at)
                if token["rstrip"]:
                    end = skip_white(data, end, stop)
                if at > start:
                    count = _append(spans, count, start, at, NO_TOKEN, document)
                count = _append(spans, count, at, end, token["id"], document)
                start = end
            at = end
        if start < stop:
            count = _append(spans, count, start, stop, NO_TOKEN, document)
    return count


@inlined
def _longest_token(trie: Trie, data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Return the end and the index of the longest token here, or the next byte and `ABSENT`."""
    node, end, found = ROOT, at + 1, ABSENT
    while at < stop and node != ABSENT:
        point, at = character_at(data, at)
        node, index = child(trie, node, point)
        if index != ABSENT and at <= stop:
            end, found = at, index
    return end, found


@inlined
def _append(spans: NDArray[Any], at: int, start: int, stop: int, token: int, document: int) -> int:
    if at < len(spans):
        span = spans[at]
        span["start"], span["stop"], span["token"], span["document"] = start, stop, token, document
    return at + 1

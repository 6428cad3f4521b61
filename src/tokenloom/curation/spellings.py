"""The bytes that each token stands for, and what a tokenizer loses of a text."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from tokenloom.core.arrays import to_offsets

UNKNOWN = "\ufdd0"
"""Stands for an unknown token. Unicode reserves it for a program's own use."""

_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")
_CASE, _ACCENTS, _SPACE = "case", "accents", "line breaks and other white space"
_FORMS = "the difference between forms of a character"
_LOST_BY_STEP = {
    "Lowercase": _CASE,
    "StripAccents": _ACCENTS,
    "NFKC": _FORMS,
    "NFKD": _FORMS,
    "Precompiled": _SPACE,
    "Nmt": _SPACE,
    "BertPreTokenizer": _SPACE,
    "Whitespace": _SPACE,
    "WhitespaceSplit": _SPACE,
}


class _AddedToken(Struct):
    id: int
    content: str
    special: bool = False
    normalized: bool = False


class _ModelPart(Struct):
    vocab: msgspec.Raw
    unk_token: str | None = None
    unk_id: int | None = None
    byte_fallback: bool = False


class Spellings(Struct):
    """The parts of a `tokenizer.json` that decide how ids read."""

    model: _ModelPart
    added_tokens: list[_AddedToken] = []
    normalizer: Any = None
    pre_tokenizer: Any = None
    decoder: Any = None
    definition: str = ""

    @classmethod
    def of(cls, definition: str) -> "Spellings":
        parts = msgspec.json.decode(definition, type=cls)
        parts.definition = definition
        return parts

    def losses(self) -> list[str]:
        """List what a text has, and its tokens have not."""
        steps = [*_steps(self.normalizer), *_steps(self.pre_tokenizer)]
        lost = [_LOST_BY_STEP.get(step["type"]) for step in steps]
        lost += [_CASE for step in steps if step.get("lowercase")]
        lost += [_SPACE for step in steps if step["type"] == "Replace" and step["content"] == " "]
        has_unknown = self.model.unk_token is not None or self.model.unk_id is not None
        if has_unknown and not (self.model.byte_fallback or _has(self.pre_tokenizer, "ByteLevel")):
            lost.append("characters outside its vocabulary")
        return [what for what in dict.fromkeys(lost) if what]

    def by_id(self, control: Callable[[bytes], bytes]) -> tuple[list[bytes], list[bytes]]:
        """Return each id's bytes inside a document, and at its start.

        `control` spells the special tokens. The last entry serves for any id that is too large.
        """
        listed = msgspec.json.decode(self.model.vocab)
        ids = listed if isinstance(listed, dict) else {own[0]: i for i, own in enumerate(listed)}
        by_id = dict(zip(ids.values(), ids, strict=True))
        if not isinstance(listed, dict):  # Unigram may list a token twice
            by_id = dict(enumerate(own[0] for own in listed))
        by_id |= self._added()
        tokens = [by_id.get(id_, "") for id_ in range(max(by_id) + 2)]
        if _has(self.decoder, "ByteLevel"):
            inside = first = _from_byte_alphabet(tokens)
        else:
            inside, first = self._ask_decoder(tokens)
        own = {t.id: control(t.content.encode()) for t in self.added_tokens if t.special}
        unknown = (
            self.model.unk_id if self.model.unk_token is None else ids.get(self.model.unk_token)
        )
        if unknown is not None and not _has(self.pre_tokenizer, "ByteLevel"):
            space = b" " if inside[unknown].startswith(b" ") else b""
            own[unknown] = space + UNKNOWN.encode()
        for id_, spelling in (own | {len(tokens) - 1: UNKNOWN.encode()}).items():
            first[id_], inside[id_] = spelling.lstrip(b" "), spelling
        return inside, first

    def _added(self) -> dict[int, str]:
        """Return the added tokens as the decoder gets them, which may be in normalized form."""
        added = {token.id: token.content for token in self.added_tokens}
        if self.normalizer and any(t.normalized and not t.special for t in self.added_tokens):
            import tokenizers

            engine = tokenizers.Tokenizer.from_str(self.definition)
            engine.decoder = tokenizers.decoders.Fuse()
            return {id_: engine.decode([id_], skip_special_tokens=False) for id_ in added}
        return added

    def _ask_decoder(self, tokens: list[str]) -> tuple[list[bytes], list[bytes]]:
        """Decode each token between two letters, and at the start. Decoders look no further."""
        import tokenizers

        model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
        definition = msgspec.json.encode({"decoder": self.decoder, "model": model})
        decoder = tokenizers.Tokenizer.from_buffer(definition).decoder
        decode = decoder.decode if decoder else " ".join
        tail = len(decode(["a", "a"])) - 1
        inside = [decode(["a", token, "a"])[1:-tail].encode() for token in tokens]
        first = [decode([token, "a"])[:-tail].encode() for token in tokens]
        for id_, token in enumerate(tokens if _has(self.decoder, "ByteFallback") else ()):
            if (found := _BYTE_TOKEN.fullmatch(token)) and int(found[1], 16) >= 0x80:
                inside[id_] = first[id_] = bytes.fromhex(found[1])
        return inside, first


def _steps(stage: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    if stage and stage["type"] == "Sequence":
        for part in next(value for value in stage.values() if isinstance(value, list)):
            yield from _steps(part)
    elif stage:
        yield stage


def _has(stage: dict[str, Any] | None, kind: str) -> bool:
    return any(step["type"] == kind for step in _steps(stage))


def _from_byte_alphabet(tokens: list[str]) -> list[bytes]:
    """Undo the spelling of byte-level BPE. A token with any other character stands for itself."""
    plain = np.r_[33:127, 161:173, 174:256]
    others = np.flatnonzero(np.bincount(plain, minlength=256) == 0)
    values = np.full(256 + len(others) + 1, -1)
    values[plain], values[256:-1] = plain, others
    found = values.take(np.frombuffer("".join(tokens).encode("utf-32-le"), "<u4"), mode="clip")
    edges, data = to_offsets(list(map(len, tokens))), found.astype(np.uint8).tobytes()
    spellings = [data[start:stop] for start, stop in pairwise(edges.tolist())]
    for id_ in set((np.searchsorted(edges, np.flatnonzero(found < 0), "right") - 1).tolist()):
        spellings[id_] = tokens[id_].encode()
    return spellings

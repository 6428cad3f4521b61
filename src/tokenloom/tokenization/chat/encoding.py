"""Turn rendered conversations into ids and weights.

Most texts go through the fast engine. In one with a `SHIELD`, the template's control tokens are
swapped for aliases that no message can hold, the shields are taken out, and the reference runs.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import msgspec
import numpy as np
import tokenizers
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.records import Texts
from tokenloom.tokenization.chat.control_tokens import ControlTokens
from tokenloom.tokenization.chat.rendering import SHIELD, Renderer
from tokenloom.tokenization.chat.samples import Rendering
from tokenloom.tokenization.chat.token_sizes import TokenSizes, token_sizes
from tokenloom.tokenization.encoder import Encoder
from tokenloom.tokenization.engines import EngineChoice
from tokenloom.tokenization.engines.base import Documents, Frame
from tokenloom.tokenization.engines.reference import Reference
from tokenloom.tokenization.tokenizer import Tokenizer, parse_definition


class ChatEncoder:
    def __init__(self, tokenizer: Tokenizer, engine: EngineChoice, render: Renderer) -> None:
        self._tokenizer, self._engine = replace(tokenizer, allow_special=True), engine
        self.encoder = Encoder(self._tokenizer, engine, defers=True)
        entries = parse_definition(tokenizer)["added_tokens"]
        self._added = {entry.pop("id"): tokenizers.AddedToken(**entry) for entry in entries}
        self.controls = ControlTokens(self._added, render)
        self._stripping = [id_ for id_, own in self._added.items() if own.lstrip or own.rstrip]

    @cached_property
    def _sizes(self) -> TokenSizes | None:
        is_fast = self._engine.kind is not Reference and self._tokenizer.kind != "bytes"
        return token_sizes(self._tokenizer) if is_fast else None

    @cached_property
    def _reference(self) -> tokenizers.Tokenizer:
        reference = tokenizers.Tokenizer.from_str(self._tokenizer.definition)
        reference.post_processor = None  # it would trim the offsets
        return reference

    def ids_of(self, texts: Sequence[str]) -> Documents:
        shielded = {i: text for i, text in enumerate(texts) if SHIELD in text}
        usual = (
            ["" if i in shielded else text for i, text in enumerate(texts)] if shielded else texts
        )
        documents = self._encode(Texts.from_strings(usual), shielded, texts)
        slow = {i: self._with_offsets(Rendering(text, []))[0] for i, text in shielded.items()}
        return self._replaced(documents, slow)

    def _encode(self, usual: Texts, slow: dict[int, str], texts: Sequence[str]) -> Documents:
        """Encode by the fast engine. Texts that it cannot cut are added to `slow`."""
        documents, refused = self.encoder.encode(usual, Frame())
        slow.update({i: texts[i] for i in refused})
        return documents

    def _replaced(self, documents: Documents, others: dict[int, Any]) -> Documents:
        if not others:
            return documents
        parts = [others.get(i, own) for i, own in enumerate(documents.apart())]
        return Documents.join(parts, Frame(), self._tokenizer.dtype)

    def encode(
        self, renderings: Sequence[Rendering], elsewhere: float
    ) -> tuple[Documents, NDArray[np.float32]]:
        """Return the ids, and each id's weight. Those outside of replies get `elsewhere`.

        A token belongs to a reply if it has any of the reply's characters. The tokens' sizes
        show where they lie, or else the reference's offsets do.
        """
        texts, replies, given = zip(*renderings, strict=True)
        counts = np.fromiter(map(len, replies), np.int64, len(texts))
        owners, firsts = np.repeat(np.arange(len(texts)), counts), to_offsets(counts)
        edges = np.fromiter(chain.from_iterable(chain.from_iterable(replies)), np.int64)
        documents, runs, unsure = self._by_sizes(texts, edges.reshape(-1, 2), owners, firsts)
        slow = {}
        for number in unsure:
            slow[number], runs[firsts[number] : firsts[number + 1]] = self._with_offsets(
                renderings[number]
            )
        documents = self._replaced(documents, slow)
        values = np.ones(len(owners), np.float32)
        for number, own in enumerate(given) if any(given) else ():
            values[firsts[number] : firsts[number + 1]] = own or 1
        runs += documents.offsets[owners, None]
        return documents, _paint(runs, values, elsewhere, len(documents.ids))

    def _by_sizes(
        self, texts: Sequence[str], edges: Indices, owners: Indices, firsts: Indices
    ) -> tuple[Documents, Indices, list[int]]:
        """Return the ids, each reply's range of tokens, and the texts for which both are wrong."""
        if not (sizes := self._sizes):
            empty = Documents(
                np.zeros(0, self._tokenizer.dtype), np.zeros(len(texts) + 1, np.int64)
            )
            return empty, edges, list(range(len(texts)))
        usual, slow = list(texts), {}
        for number, text in enumerate(texts):
            if text.isascii():
                continue
            if SHIELD in text or not sizes.holds_for(text):
                usual[number], slow[number] = "", text
                continue
            own = edges[firsts[number] : firsts[number + 1]].reshape(-1)
            parts = (text[low:high] for low, high in pairwise([0, *own.tolist()]))
            own[:] = to_offsets([len(part.encode()) for part in parts])[1:]
        as_utf8 = Texts.from_strings(usual)
        documents = self._encode(as_utf8, slow, texts)
        offsets = to_offsets(sizes.of(documents))
        bases = offsets[documents.offsets]
        starts, stops = (edges + bases[owners, None]).T
        first = np.searchsorted(offsets, starts, "right") - 1
        # A token of no size is a prefix, and goes with the character after it.
        first = np.minimum(first, np.searchsorted(offsets, starts))
        runs = (
            np.stack([first, np.searchsorted(offsets, stops)], 1) - documents.offsets[owners, None]
        )
        runs[starts == stops] = 0
        uneven = np.flatnonzero(np.diff(bases) != as_utf8.sizes)  # tokens do not add up to the text
        return documents, np.maximum(runs, 0), sorted({*slow, *uneven.tolist()})

    def _with_offsets(self, rendering: Rendering) -> tuple[Indices, Indices]:
        """Encode by the reference. Return the ids, and each reply's range of tokens."""
        text, edges = rendering.text, [edge for reply in rendering.replies for edge in reply]
        engine, meaning = self._aliased if SHIELD in text else (self._reference, None)
        if meaning is not None:
            parts = [
                self.controls.pattern.sub(lambda m: _alias(self.controls.ids[m[0]]), text[low:high])
                for low, high in pairwise([0, *edges, len(text)])
            ]
            parts = [part.replace(SHIELD, "") for part in parts]
            text, edges = "".join(parts), to_offsets(list(map(len, parts)))[1:-1].tolist()
        encoding = engine.encode(text, add_special_tokens=False)
        ids = np.array(encoding.ids, np.int64)
        begins, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
        ids = ids if meaning is None else meaning[ids]
        for at in np.flatnonzero(np.isin(ids, self._stripping)) if self._stripping else ():
            whole = text[begins[at] : ends[at]]  # the spaces that the token swallows do not count
            begins[at] += len(whole) - len(whole.lstrip())
            ends[at] -= len(whole) - len(whole.rstrip())
        first, stop = (
            np.searchsorted(ends, edges[::2], "right"),
            np.searchsorted(begins, edges[1::2]),
        )
        stop = np.where(np.equal(edges[::2], edges[1::2]), first, stop)
        return ids, np.stack([first, stop], axis=1)

    @cached_property
    def _aliased(self) -> tuple[tokenizers.Tokenizer, Indices]:
        """An engine that knows special tokens only by their aliases, and what its ids stand for."""
        definition, ids = parse_definition(self._tokenizer), self.controls.ids
        definition["post_processor"] = None
        for entry in definition["added_tokens"]:
            entry["special"] = entry["content"] in ids
        if self._tokenizer.kind == "unigram":  # any of its pieces can match a text
            definition["model"] = msgspec.json.decode(definition["model"])
            pieces = definition["model"]["vocab"]
            for entry in definition["added_tokens"]:
                if entry["special"] and (id_ := entry["id"]) < len(pieces):
                    pieces[id_] = [_alias(id_), pieces[id_][1]]
                    entry |= {"content": _alias(id_), "special": False}
        engine = tokenizers.Tokenizer.from_buffer(msgspec.json.encode(definition))
        engine.encode_special_tokens = True
        for id_ in ids.values():
            token = self._added[id_]
            flags = {name: getattr(token, name) for name in ("lstrip", "rstrip", "normalized")}
            engine.add_tokens([tokenizers.AddedToken(_alias(id_), **flags)])
        aliases: list[Any] = [engine.token_to_id(_alias(id_)) for id_ in ids.values()]
        meaning = np.arange(max(self._tokenizer.vocab_size, *aliases) + 1)
        meaning[aliases] = list(ids.values())
        return engine, meaning


def _paint(
    runs: Indices, values: NDArray[np.float32], elsewhere: float, size: int
) -> NDArray[np.float32]:
    """Give each run its value. Runs are in order, and a token in two goes with the later one."""
    is_real = runs[:, 1] > runs[:, 0]
    edges = np.minimum.accumulate(np.append(runs[is_real], size)[::-1])[::-1]
    levels = np.full(len(edges), elsewhere, np.float32)
    levels[1::2] = values[is_real]
    return np.repeat(levels, np.diff(edges, prepend=0))


def _alias(id_: int) -> str:
    return f"\ufdd1{id_}\ufdd1"

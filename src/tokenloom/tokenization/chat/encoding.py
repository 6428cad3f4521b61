"""Turn conversations into ids and weights.

The template's special tokens must become control ids, and the same text inside a message must not.
Such text gets a `SHIELD` before rendering. Afterwards the special tokens that are left are the
template's: they are swapped for aliases that no message can hold, and the shields are taken out.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, expand_runs, to_offsets
from tokenloom.core.records import Texts
from tokenloom.tokenization.chat.records import BadConversation, Conversation, Message
from tokenloom.tokenization.chat.rendering import ChatTemplate, Renderer
from tokenloom.tokenization.chat.replies import ReplyFinder
from tokenloom.tokenization.chat.token_sizes import token_sizes
from tokenloom.tokenization.cutting import MAX_UNCUT
from tokenloom.tokenization.encoder import Encoder
from tokenloom.tokenization.engines import EngineChoice
from tokenloom.tokenization.engines.base import Frame, Ids
from tokenloom.tokenization.engines.reference import Reference
from tokenloom.tokenization.tokenizer import Tokenizer

SHIELD = "\ufdd0"
_RESERVED = re.compile("[\ufdd0-\ufdd5\ud800-\udfff]")


class Rendering(NamedTuple):
    """A conversation as text, with the weights of its characters."""

    text: str
    spans: list[tuple[int, int, float]]
    """Each reply's start, stop and weight."""
    elsewhere: float
    """The weight of all other characters."""
    shielded: bool
    losses: list[str]
    """The parts of the conversation that the text leaves out."""


class ChatEncoder:
    def __init__(self, tokenizer: Tokenizer, engine: EngineChoice, template: ChatTemplate) -> None:
        self._tokenizer, with_special = tokenizer, replace(tokenizer, allow_special=True)
        self._encoder = Encoder(with_special, engine)
        is_fast = engine.kind is not Reference and tokenizer.kind != "bytes"
        self._sizes = token_sizes(with_special) if is_fast else None
        self._reference = tokenizers.Tokenizer.from_str(tokenizer.definition)
        self._reference.post_processor = None  # it would trim the offsets
        self._added = self._reference.get_added_tokens_decoder()
        self._render, usual = Renderer(template), ""
        # Some tokenizers do not mark the tokens of their roles as special.
        with suppress(BadConversation):
            turns = [{"role": role, "content": "a"} for role in ("user", "assistant", "user")]
            usual = self._render(turns, None)
        self._ids = {
            token.content: id_
            for id_, token in self._added.items()
            if token.special or (len(token.content.strip()) > 2 and token.content in usual)
        }
        special = "|".join(map(re.escape, sorted(self._ids, key=len, reverse=True))) or "(?!)"
        self._special = re.compile(special)
        self._stripping = [
            id_ for id_, token in self._added.items() if token.lstrip or token.rstrip
        ]
        self._shields = re.compile(f"(?=(?:{special}))(.)", re.DOTALL)
        self._replies = ReplyFinder(self._render, self._special)

    def render(self, conversation: Conversation, train_on: str) -> Rendering:
        messages, weights, tools, unused = conversation
        safe = messages if self._is_harmless(messages) else self._shielded(messages)
        safe_tools = tools and self._shielded(tools)
        of_replies = [w for m, w in zip(messages, weights, strict=True) if m["role"] == "assistant"]
        given = [1.0 if weight is None else weight for weight in of_replies]
        uniform = train_on != "last" and all(weight == 1 for weight in given)
        needed = (
            "last" if train_on == "last" else "none" if train_on == "all" and uniform else "all"
        )
        text, replies, dropped = self._replies.find(safe, safe_tools, needed=needed)
        if len(text) > MAX_UNCUT:
            raise BadConversation(
                "too large", "over 4 Mi characters, which is the limit. Cut it up."
            )
        if uniform:
            given = [1.0] * len(replies)
        elif len(given) != len(replies):
            raise BadConversation(
                "unclear markers",
                f"the template marks {len(replies)} blocks for {len(given)} replies, so they "
                "cannot have their own weights. Mark each reply once.",
            )
        elif train_on == "last":
            given[:-1] = [0.0] * len(given[:-1])
        losses = [f"template drops {what}" for what in dropped]
        losses += [f"{name} is in no message" for name in unused]
        if train_on != "all" and sum(filter(None, weights)) > sum(filter(None, of_replies)):
            losses.append("weight on a turn that is not the assistant's")
        spans = [(*reply, weight) for reply, weight in zip(replies, given, strict=True)]
        return Rendering(text, spans, float(train_on == "all"), SHIELD in text, losses)

    def _is_harmless(self, messages: list[Message]) -> bool:
        """Tell with one search that no message needs a shield, as is true of most."""
        if sum(map(len, messages)) != 2 * len(messages):
            return False
        text = "\n".join([f"{message['role']}\n{message['content']}" for message in messages])
        return not (self._special.search(text) or (not text.isascii() and _RESERVED.search(text)))

    def _shielded(self, value: Any) -> Any:
        if type(value) is str:
            if not value.isascii() and (found := _RESERVED.search(value)):
                raise BadConversation(
                    "invalid text", f"a message has {found[0]!a}, which is no character. Remove it."
                )
            if self._special.search(value):
                return self._shields.sub(rf"\1{SHIELD}", value)
            return value
        if type(value) is dict:
            return {
                key if key in ("role", "content") else self._shielded(key): self._shielded(item)
                for key, item in value.items()
            }
        return list(map(self._shielded, value)) if type(value) is list else value

    def encode(self, renderings: Sequence[Rendering]) -> tuple[Ids, Indices, NDArray[np.float32]]:
        """Return the ids end to end, each conversation's length, and each id's weight.

        A token belongs to a reply if it has any of the reply's characters. The tokens' sizes
        show where they lie, or else the reference's offsets do.
        """
        sizes = self._sizes
        texts = [
            text if sizes and not shielded and sizes.holds_for(text) else ""
            for text, _, _, shielded, _ in renderings
        ]
        encoded = self._encoder.encode(Texts.from_strings(texts), Frame())[0]
        documents: list[Any] = encoded.apart()
        firsts, offsets = encoded.offsets, to_offsets(sizes.of(encoded) if sizes else [])
        bases, edges, slow = offsets[firsts].tolist(), [], {}
        for number, rendering in enumerate(renderings):
            own = [edge for span in rendering.spans for edge in span[:2]] + [len(rendering.text)]
            if not rendering.text.isascii():
                parts = (rendering.text[low:high] for low, high in pairwise([0, *own]))
                own = to_offsets([len(part.encode()) for part in parts])[1:].tolist()
            if own[-1] != bases[number + 1] - bases[number]:  # tokens do not add up to the text
                documents[number], slow[number] = self._with_offsets(rendering)
            edges += [bases[number] + edge for edge in own[:-1]]
        owners = np.repeat(np.arange(len(renderings)), [len(m.spans) for m in renderings])
        starts, stops = np.array(edges, np.int64).reshape(-1, 2).T
        # A token of no size is a prefix, and goes with the character after it.
        ends = np.maximum(offsets[1:], offsets[:-1] + 1)
        runs = np.stack(
            [np.searchsorted(ends, starts, "right"), np.searchsorted(offsets, stops)], 1
        )
        runs[starts == stops] = 0
        runs -= firsts[owners, None]
        span_firsts = np.searchsorted(owners, np.arange(len(renderings) + 1))
        for number, own_runs in slow.items():
            runs[span_firsts[number] : span_firsts[number + 1]] = own_runs
        lengths = np.array(list(map(len, documents)))
        weights = np.repeat(np.array([m.elsewhere for m in renderings], np.float32), lengths)
        span, within = expand_runs(np.maximum(runs[:, 1] - runs[:, 0], 0))
        values = np.array(
            [span[2] for rendering in renderings for span in rendering.spans], np.float32
        )
        weights[(to_offsets(lengths)[owners] + runs[:, 0])[span] + within] = values[span]
        ids = np.concatenate(documents, dtype=self._tokenizer.dtype, casting="unsafe")
        return ids, lengths, weights

    def _with_offsets(self, rendering: Rendering) -> tuple[Indices, Indices]:
        """Encode by the reference. Return the ids, and each reply's range of tokens."""
        text, edges = rendering.text, [edge for span in rendering.spans for edge in span[:2]]
        engine, meaning = self._reference, None
        if rendering.shielded:
            engine, meaning = self._aliased
            parts = [
                self._special.sub(lambda m: _alias(self._ids[m[0]]), text[low:high])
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
        definition = json.loads(self._reference.to_str())
        for entry in definition["added_tokens"]:
            entry["special"] = entry["content"] in self._ids
        engine = tokenizers.Tokenizer.from_str(json.dumps(definition))
        engine.encode_special_tokens = True
        for id_ in self._ids.values():
            token = self._added[id_]
            flags = {name: getattr(token, name) for name in ("lstrip", "rstrip", "normalized")}
            engine.add_tokens([tokenizers.AddedToken(_alias(id_), **flags)])
        aliases: list[Any] = [engine.token_to_id(_alias(id_)) for id_ in self._ids.values()]
        meaning = np.arange(max(self._tokenizer.vocab_size, *aliases) + 1)
        meaning[aliases] = list(self._ids.values())
        return engine, meaning


def _alias(id_: int) -> str:
    return f"\ufdd1{id_}\ufdd1"

"""The outputs for conversations: chat through a template, and DialoGPT's dialogues.

Their blocks hold each record as JSON, so cleaning steps are applied here, to each message.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import jinja2
import msgspec
import numpy as np

from tokenloom.building.outputs.base import Processed
from tokenloom.building.outputs.text import Encoded, Tokenizing
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.core.arrays import to_offsets
from tokenloom.core.errors import UsageError, one_of
from tokenloom.core.hashing import digest
from tokenloom.core.records import BadRecord, Block, Place
from tokenloom.store.manifest import COLUMNS, ColumnInfo
from tokenloom.tokenization.chat.dialogues import Dialogues
from tokenloom.tokenization.chat.encoding import TRAIN_ON, ChatEncoder, Marked
from tokenloom.tokenization.chat.records import BadConversation, conversation_of
from tokenloom.tokenization.chat.template import Template

_TOO_DEEP = "broken JSON", "JSON that is nested too deeply. Flatten it."


@dataclass(frozen=True, kw_only=True)
class _Conversing(Tokenizing):
    kind = "conversations"

    @property
    def speed(self) -> float:
        return min(super().speed, 10e6)

    def _conclude(self, made: Encoded, done: Processed, keys: list[str]) -> None:
        """Drop those with nothing to learn, and deal the rest into splits."""
        weights, starts = made.per_token["weights"], to_offsets(made.lengths)
        weights[starts[:-1][made.lengths > 0]] = 0  # nothing predicts a first token
        learned = np.diff(to_offsets(weights != 0)[starts]) > 0
        keep = self._passing(made.lengths, done, {"nothing to learn": ~learned})
        sides = np.array(list(map(self._split_of, keys)))
        for split in self.splits:
            if (part := keep & (sides == split)).any():
                done.parts[split] = made.keeping(part)
        done.kept, done.tokens = int(keep.sum()), int(made.lengths[keep].sum())


def _cleaned(
    texts: list[str], cleaner: Cleaner, record: int, place: Place, rest: Block
) -> list[str] | None:
    """None if a step drops any message, and so the conversation. `rest` gets the account."""
    if not cleaner.steps:
        return texts
    cleaned = []
    for text in texts:
        done = cleaner.clean(Block([text], [record], [place]))
        done.dropped.pop("empty", None)
        if done.added:
            raise UsageError("A cleaning step cut up a message. For conversations, it must not.")
        if done.dropped or done.bad:
            rest.dropped += done.dropped
            rest.bad += done.bad
            return None
        cleaned.append("".join(done.texts))
    return cleaned


@dataclass(frozen=True, kw_only=True)
class Chatting(_Conversing):
    template: Template
    train_on: str = "assistant"
    field: str | None = None
    allow_dropped: bool = False

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        return {"weights": COLUMNS["weights"]}

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("--train-on", self.train_on, TRAIN_ON)

    @property
    def settings(self) -> dict[str, Any]:
        own = {"train_on": self.train_on, "allow_dropped": self.allow_dropped}
        return {**super().settings, **own, "chat_template": digest(asdict(self.template))}

    @property
    def libraries(self) -> dict[str, str]:
        return {**super().libraries, "jinja2": jinja2.__version__}

    @cached_property
    def _chat(self) -> ChatEncoder:
        return ChatEncoder(self.tokenizer, self.engine, self.template)

    def process(self, block: Block, cleaner: Cleaner) -> Processed:
        done, kept, renderings = Processed(block.keeping([])), [], []
        for i, (record, place) in enumerate(zip(block.records, block.places, strict=True)):
            try:
                if marked := self._mark(block.texts[i], cleaner, record, place, done):
                    kept.append(i)
                    renderings.append(marked)
            except (BadConversation, RecursionError) as fault:
                reason, message = fault.args if isinstance(fault, BadConversation) else _TOO_DEEP
                done.rest.bad.append(BadRecord(place, record, reason, message, "record"))
        if kept:
            block, (ids, lengths, weights) = block.keeping(kept), self._chat.encode(renderings)
            made = Encoded(ids, lengths, block.records, block.places, {"weights": weights})
            self._conclude(made, done, [marked.text for marked in renderings])
        return done

    def _mark(
        self, text: str, cleaner: Cleaner, record: int, place: Place, done: Processed
    ) -> Marked | None:
        conversation = conversation_of(_parsed(text), self.field)
        contents = [message["content"] for message in conversation.messages]
        if (cleaned := _cleaned(contents, cleaner, record, place, done.rest)) is None:
            return None
        if not cleaned:
            done.rest.dropped["empty"] += 1
            return None
        for message, content in zip(conversation.messages, cleaned, strict=True):
            message["content"] = content
        marked = self._chat.mark(conversation, self.train_on)
        if marked.notes and not self.allow_dropped:
            raise BadConversation(
                marked.notes[0],
                f"some of it would be lost: {'; '.join(marked.notes)}. Pass a --chat-template that "
                "keeps it, or --allow-dropped to go on without it.",
            )
        done.incomplete.update(marked.notes)
        return marked


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError):
        pass
    try:
        return json.loads(text)  # it also takes NaN, and lone surrogates
    except ValueError as error:
        raise BadConversation("broken JSON", f"broken JSON ({error}). Mend it.") from None


@dataclass(frozen=True, kw_only=True)
class Dialoguing(_Conversing):
    dialogues: Dialogues

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        return {name: COLUMNS[name] for name in ("token_type_ids", "weights")}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tokenizer.eos_id is None:
            raise UsageError("Each turn of a dialogue ends with the EOS. Leave out --eos none.")

    @property
    def settings(self) -> dict[str, Any]:
        return {**super().settings, **asdict(self.dialogues)}

    def process(self, block: Block, cleaner: Cleaner) -> Processed:
        done, eos = Processed(block.keeping([])), np.array([self.tokenizer.eos_id])
        parts: list[Any] = []
        owners, keys, lengths, turns = [], [], [], []
        for i, texts, weights, encoded in self._encoded(block, cleaner, done):
            sizes = [1 << 40 if ids is None else len(ids) + 1 for ids in encoded]
            found = list(self.dialogues.pieces(sizes, weights))
            done.rest.added += max(len(found) - 1, 0)
            if not found:
                done.rest.dropped["nothing to learn"] += 1
            for piece in found:
                if piece is None or max(sizes[piece.start : piece.stop]) >> 40:
                    done.rest.dropped["turn too long"] += 1
                    continue
                parts += [part for turn in piece for part in (encoded[turn], eos)]
                turns += [(sizes[t], weights[t] * (n > 0), n) for n, t in enumerate(piece)]
                lengths.append(sum(sizes[piece.start : piece.stop]))
                owners.append(i)
                keys.append("\n".join(texts))
        if owners:
            block, table = block.keeping(owners), np.array(turns)
            counts = table[:, 0].astype(int)
            columns = {
                "weights": table[:, 1].astype(np.float32).repeat(counts),
                "token_type_ids": table[:, 2].astype(np.int32).repeat(counts),
            }
            columns["token_type_ids"][np.cumsum(counts) - 1] += 1  # an EOS opens the next turn
            ids = np.concatenate(parts, dtype=self.tokenizer.dtype, casting="unsafe")
            made = Encoded(ids, np.array(lengths), block.records, block.places, columns)
            self._conclude(made, done, keys)
        return done

    def _encoded(
        self, block: Block, cleaner: Cleaner, done: Processed
    ) -> Iterator[tuple[int, list[str], list[float], Sequence[Any]]]:
        dialogues = []
        for i, text in enumerate(block.texts):
            turns, weights = self.dialogues.arranged(*msgspec.json.decode(text))
            cleaned = _cleaned(turns, cleaner, block.records[i], block.places[i], done.rest)
            if cleaned is not None:
                dialogues.append((i, cleaned, weights))
        ids = iter(self._encoder.encode([turn for _, turns, _ in dialogues for turn in turns]))
        return ((*dialogue, [next(ids) for _ in dialogue[1]]) for dialogue in dialogues)

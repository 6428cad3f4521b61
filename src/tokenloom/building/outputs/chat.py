"""The output for chat: messages go through a template, and replies become the targets."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import jinja2

from tokenloom.building.keys import settings_of
from tokenloom.building.options import ChatOptions
from tokenloom.building.outputs.base import Processed
from tokenloom.building.outputs.conversations import ConversationOutput, clean_messages
from tokenloom.building.outputs.text import Encoded
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.core.hashing import digest
from tokenloom.core.records import BadRecord, Block, Place, Texts
from tokenloom.core.spelling import option
from tokenloom.sources.readers.json import TOO_DEEP
from tokenloom.store.manifest import COLUMNS, ColumnInfo
from tokenloom.tokenization.chat.encoding import SHIELD, ChatEncoder, Rendering
from tokenloom.tokenization.chat.records import BadConversation, parse_conversation
from tokenloom.tokenization.chat.rendering import ChatTemplate
from tokenloom.tokenization.counting import TokenCounter


@dataclass(frozen=True)
class ChatOutput(ConversationOutput):
    chat: ChatOptions
    template: ChatTemplate
    messages_field: str | None
    """The field that holds the messages, if it is none of the usual ones."""

    @property
    def train_on(self) -> str:
        return self.chat.train_on or "assistant"

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        return {"weights": COLUMNS["weights"]}

    @property
    def settings(self) -> dict[str, Any]:
        resolved = {"train_on": self.train_on, "chat_template": digest(asdict(self.template))}
        return super().settings | settings_of(self.chat) | resolved

    @property
    def libraries(self) -> dict[str, str]:
        return {**super().libraries, "jinja2": jinja2.__version__}

    @cached_property
    def _chat_encoder(self) -> ChatEncoder:
        return ChatEncoder(self.tokenizer, self.engine, self.template)

    @cached_property
    def _counter(self) -> TokenCounter:
        return TokenCounter(self.tokenizer, SHIELD)

    def process(self, block: Block, cleaner: Cleaner) -> Processed:
        done, rendered, renderings = Processed(block.counts), [], []
        records = zip(block.fields, block.numbers, block.places, strict=True)
        for index, (record, number, place) in enumerate(records):
            try:
                if rendering := self._render(record, cleaner, number, place, done):
                    renderings.append(rendering)
                    rendered.append(index)
            except (BadConversation, RecursionError) as fault:
                reason, message = fault.args if isinstance(fault, BadConversation) else TOO_DEEP
                done.counts.bad.append(BadRecord(place, number, reason, message, "record"))
        if renderings:
            ids, lengths, weights = self._chat_encoder.encode(renderings)
            block = block.take(rendered)
            made = Encoded.of(block, ids, lengths, per_token={"weights": weights})
            shielded = Texts.from_strings(r.text if r.shielded else "" for r in renderings)
            self._keep(block, made, [rendering.text for rendering in renderings], shielded, done)
        return done

    def _render(
        self, record: object, cleaner: Cleaner, number: int, place: Place, done: Processed
    ) -> Rendering | None:
        """Clean and render one record. If it is dropped, count it in `done` and return None."""
        conversation = parse_conversation(record, self.messages_field)
        contents = [message["content"] for message in conversation.messages]
        if (cleaned := clean_messages(contents, cleaner, number, place, done.counts)) is None:
            return None
        if not cleaned:
            done.counts.dropped["empty"] += 1
            return None
        for message, content in zip(conversation.messages, cleaned, strict=True):
            message["content"] = content
        rendering = self._chat_encoder.render(conversation, self.train_on)
        if rendering.losses and not self.chat.allow_dropped:
            raise BadConversation(
                rendering.losses[0],
                f"some of it would be lost: {'; '.join(rendering.losses)}. Pass a "
                f"{option('chat_template')} that keeps it, or {option('allow_dropped', True)} to "
                "go on without it.",
            )
        done.incomplete.update(rendering.losses)
        return rendering

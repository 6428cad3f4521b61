"""The output for chat: messages go through a template, and replies become the targets."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jinja2
import msgspec

from tokenloom.building.keys import settings_of
from tokenloom.building.options import ChatOptions
from tokenloom.building.outputs.base import Committed, Contents, Processed
from tokenloom.building.outputs.chat_fields import ChatFields
from tokenloom.building.outputs.conversations import ConversationOutput, clean_messages
from tokenloom.building.outputs.text import Encoded
from tokenloom.building.plan import Unit
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.core.errors import warn
from tokenloom.core.hashing import digest
from tokenloom.core.records import BadRecord, Block, Texts
from tokenloom.core.spelling import option
from tokenloom.core.wording import count
from tokenloom.sources.readers.json import TOO_DEEP
from tokenloom.store.folder import Folder
from tokenloom.store.manifest import COLUMNS, ColumnInfo
from tokenloom.tokenization.chat.dialect import NULLS, renderer_for
from tokenloom.tokenization.chat.encoding import ChatEncoder
from tokenloom.tokenization.chat.messages import BadConversation
from tokenloom.tokenization.chat.records import Conversation, is_plain, parse_conversation
from tokenloom.tokenization.chat.rendering import SHIELD, ChatTemplate, Renderer
from tokenloom.tokenization.chat.samples import (
    EMPTY_REPLY,
    NO_STOP,
    PROMPT_LEARNED,
    UNLEARNED_REASONING,
    Rendering,
    SampleMaker,
)
from tokenloom.tokenization.counting import TokenCounter
from tokenloom.tokenization.encoder import Encoder
from tokenloom.tokenization.tokenizer import Tokenizer

_CHAT_RECIPE = 4
"""As `keys.RECIPE`, for a change that concerns only conversations."""
_ADVICE = {
    NULLS: "An export from Arrow adds those for the arguments of other tools, and the model would "
    f"learn them. If so, pass {option('strip_nulls', True)}.",
    NO_STOP: "Nothing there teaches the model to end its turn. With "
    f"{option('add_stop', True)}, a last reply gets the token that would follow it, or EOS.",
    EMPTY_REPLY: "The model would learn to say nothing there. Remove such replies, or give them a "
    '"weight" of 0.',
    UNLEARNED_REASONING: "The template's generation markers leave it out. To learn it, pass "
    f"{option('template_var', 'enable_thinking=true')} if the template reads that, or else "
    f"another {option('chat_template')}.",
    PROMPT_LEARNED: "The template changes earlier turns when it adds a reply, and all that "
    f"follows the change is supervised. Pass a {option('chat_template')} that keeps them.",
}


class Made(NamedTuple):
    """A block's documents, before any is dropped for its tokens."""

    documents: Encoded
    split_keys: list[str]
    searched: list[str]
    """The part of each one's text that may spell out a control token."""


@dataclass(frozen=True)
class ChatOutput(ConversationOutput):
    """Also the base of the outputs in `completions`, which override `_parse`, `_render` and
    `_encode`."""

    chat: ChatOptions
    template: ChatTemplate | None
    """Only the outputs in `completions` can do without."""
    fields: ChatFields
    named_fields: tuple[str, ...]
    """Those that other options use, such as `keep`."""

    @property
    def train_on(self) -> str:
        return self.chat.train_on or "assistant"

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        return {"weights": COLUMNS["weights"]}

    @property
    def settings(self) -> dict[str, Any]:
        template = digest(asdict(self.template)) if self.template else "none"
        resolved = {"train_on": self.train_on, "chat_template": template}
        return super().settings | settings_of(self.chat) | resolved

    @property
    def libraries(self) -> dict[str, str]:
        return {**super().libraries, "jinja2": jinja2.__version__}

    def identity(self, unit: Unit) -> str:
        own = _CHAT_RECIPE, self.kind, list(self.columns), asdict(self.fields)
        return digest(super().identity(unit), *own)

    @cached_property
    def _renderer(self) -> Renderer:
        assert self.template
        return renderer_for(self.template)

    @cached_property
    def _chat_encoder(self) -> ChatEncoder:
        return ChatEncoder(self.tokenizer, self.engine, self._renderer)

    @cached_property
    def _encoder(self) -> Encoder:
        if self.template:
            return self._chat_encoder.encoder
        return Encoder(self.tokenizer, self.engine, defers=True)

    @property
    def _as_encoded(self) -> Tokenizer:
        return replace(self.tokenizer, allow_special=True) if self.template else self.tokenizer

    @cached_property
    def _maker(self) -> SampleMaker:
        flags = {"add_stop": self.chat.add_stop, "strip_nulls": self.chat.strip_nulls}
        return SampleMaker(self._renderer, self._chat_encoder.controls, **flags)

    @cached_property
    def _counter(self) -> TokenCounter:
        return TokenCounter(self.tokenizer, SHIELD if self.template else "")

    def process(self, block: Block, cleaner: Cleaner) -> Processed:
        done, owners, samples = Processed(block.counts), list[int](), list[Any]()
        has_shortcut = self._learns_all_replies and not (cleaner.steps or self.fields.named)
        for index, record in enumerate(block.fields):
            try:
                if has_shortcut and (sample := self._plain_sample(record, done)):
                    samples.append(sample)
                    owners.append(index)
                    continue
                own = self._samples(record, block, index, cleaner, done)
            except (BadConversation, RecursionError) as fault:
                reason, message = fault.args if isinstance(fault, BadConversation) else TOO_DEEP
                where = block.places[index], block.numbers[index]
                done.counts.bad.append(BadRecord(*where, reason, message, "record"))
                continue
            samples += own
            owners += [index] * len(own)
        if samples:
            done.counts.added += len(owners) - len(set(owners))
            if owners != list(range(len(block))):
                block = block.take(owners)
            made = self._encode(block, samples, owners)
            done.samples, self._encoder.samples = self._encoder.samples, []
            searched = Texts.from_strings(made.searched)
            self._keep(block, made.documents, made.split_keys, searched, done)
        return done

    @property
    def _learns_all_replies(self) -> bool:
        return type(self) is ChatOutput and self.train_on == "assistant"

    def _plain_sample(self, record: object, done: Processed) -> Rendering | None:
        """Do what `_samples` does for the commonest kind of record, in half the time."""
        if type(record) is not dict or not is_plain(record):
            return None
        if (sample := self._maker.of_plain(record["messages"])) and len(record) > 1:
            done.unused_fields.update(record.keys() - {"messages"})
        return sample

    def _samples(
        self, record: object, block: Block, index: int, cleaner: Cleaner, done: Processed
    ) -> Sequence[Any]:
        """Parse, clean and render one record. If it is dropped, count it in `done`."""
        doubts = self.fields.doubts(record)
        record, aside = self.fields.rename(record)
        conversation, parsed = self._parse(record)
        conversation.doubts += doubts
        if cleaner.steps:
            texts = [message["content"] for message in conversation.messages]
            where = block.numbers[index], block.places[index]
            if (cleaned := clean_messages(texts, cleaner, *where, done.counts)) is None:
                return ()
            pairs = zip(conversation.messages, cleaned, strict=True)
            conversation.messages = [message | {"content": text} for message, text in pairs]
        samples: Sequence[Any] = ()
        if conversation.messages:
            if self.template:
                self._maker.prepare(conversation, record)
            samples = self._render(parsed)
        if conversation.losses:
            losses = list(dict.fromkeys(conversation.losses))
            if not self.chat.allow_dropped:
                raise BadConversation(losses[0], self._explain(losses))
            done.incomplete.update(losses)
        if conversation.doubts:
            done.doubtful.update(set(conversation.doubts))
        if conversation.unused or aside:
            done.unused_fields.update(conversation.unused, aside)
        if not samples:
            done.counts.dropped["nothing to learn" if conversation.messages else "empty"] += 1
        return samples

    def _explain(self, losses: list[str]) -> str:
        remedies = []
        if "chosen is in no message" in losses:
            remedies.append(f"{option('kind', 'preferences')} for pairs")
        if "template drops reasoning" in losses and self.train_on != "each":
            remedies.append(f"{option('train_on', 'each')} if it keeps that of a last reply")
        if any(loss.startswith("template") for loss in losses):
            remedies.append(f"a {option('chat_template')} that keeps it")
        remedies.append(f"{option('allow_dropped', True)} to go on without it")
        return f"some of it would be lost: {'; '.join(losses)}. Pass {', or '.join(remedies)}."

    def _parse(self, record: Mapping[str, Any]) -> tuple[Conversation, Any]:
        """Return all of a record's messages, and what `_render` gets once they are cleaned."""
        conversation = parse_conversation(record)
        return conversation, conversation

    def _render(self, parsed: Any) -> Sequence[Any]:
        """Return what `_encode` needs for each document that a record gives."""
        return self._maker.of_conversation(parsed, self.train_on)

    def _encode(self, block: Block, samples: list[Any], owners: list[int]) -> Made:
        """`block` has a record for each sample, and `owners` tells which come from the same one."""
        documents, weights = self._chat_encoder.encode(samples, float(self.train_on == "all"))
        texts = [sample.text for sample in samples]
        longest = dict(zip(owners, texts, strict=True))  # so that a conversation stays in one split
        made = Encoded.of(block, documents.ids, documents.lengths, per_token={"weights": weights})
        searched = [text if SHIELD in text else "" for text in texts]
        return Made(made, [longest[owner] for owner in owners], searched)

    def commit(
        self, folder: Folder, made: Contents, settings: dict[str, Any], libraries: Mapping[str, str]
    ) -> Committed:
        named = {part.casefold() for n in self.named_fields for part in (n, n.partition(".")[0])}
        unused = [name for name in made.ledger.unused_fields or () if name.casefold() not in named]
        made.ledger.unused_fields = unused or msgspec.UNSET
        for doubt, records in (made.ledger.doubtful or {}).items():
            advice = _ADVICE.get(doubt, "Look at some with `tokenloom show`.")
            warn(f"{count(records, 'record')}: {doubt}. {advice}")
        return super().commit(folder, made, settings, libraries)

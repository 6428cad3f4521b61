"""Render conversations quickly, by filling their texts into an outline.

An outline is the rendering of one sequence of roles, with placeholders for the texts, and with its
replies located. Where `tracing` proves that texts render as their placeholders did, Jinja does not
run at all. Otherwise it runs once, and the outline serves if the result is the outline filled in.
"""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate

from tokenloom.tokenization.chat.control_tokens import ControlTokens
from tokenloom.tokenization.chat.messages import BadConversation, Message
from tokenloom.tokenization.chat.omissions import omitted_parts
from tokenloom.tokenization.chat.rendering import Renderer, Variables
from tokenloom.tokenization.chat.replies import Rendered, ReplyFinder, Wanted
from tokenloom.tokenization.chat.tracing import (
    ESCAPED,
    PLACEHOLDER,
    Conditions,
    TracingSandbox,
    placeholder,
)

_CHECK_EVERY = 500
"""An outline's first use, and then one in so many, is compared with the template's own result."""


@dataclass(slots=True)
class _Outline:
    parts: list[str]
    """The literal texts, with a free place between each two."""
    slots: list[int]
    """The message whose text goes into each place."""
    replies: list[tuple[int, int, int, int]]
    """For each one's start and stop: how many places and literal characters come before it."""
    unstopped: list[int]
    conditions: Conditions
    prefill: str
    """A reply that begins with this is learned from after it, as the model is given it."""
    uses: int = 0

    def fill(self, texts: list[str]) -> Rendered:
        """`texts` has a text for each place."""
        parts = self.parts.copy()
        parts[1::2] = texts
        if not self.replies:
            return Rendered("".join(parts), [], self.unstopped)
        added = [0, *accumulate(map(len, texts))]
        replies = [(added[i] + start, added[j] + stop) for i, start, j, stop in self.replies]
        text = "".join(parts)
        if given := self.prefill:
            replies = [(at + len(given) * text.startswith(given, at), end) for at, end in replies]
        return Rendered(text, replies, self.unstopped)

    def match(self, texts: list[str], text: str) -> Rendered | None:
        """Fill the outline so that it gives `text`, with each of `texts` stripped or not."""
        at, found = len(self.parts[0]), []
        for own, literal in zip(texts, self.parts[2::2], strict=True):
            found.append(own if text.startswith(own + literal, at) else own.strip())
            at += len(found[-1]) + len(literal)
        return filled if (filled := self.fill(found)).text == text else None


class OutlineRenderer:
    def __init__(self, render: Renderer, controls: ControlTokens, *, add_stop: bool) -> None:
        self._finder = ReplyFinder(render, controls, add_stop=add_stop)
        self._outline = lru_cache(1024)(self._make_outline)

    def quickly(
        self, messages: list[Message], variables: Variables, wanted: Wanted
    ) -> Rendered | None:
        """Render messages that have only a role and a text. Return None if no outline serves."""
        if variables and not all(map(_is_setting, variables.values())):
            return None
        settings = json.dumps(variables) if variables else "{}"
        outline = self._outline(tuple([message["role"] for message in messages]), settings, wanted)
        if outline is None:
            return None
        texts = [messages[slot]["content"] for slot in outline.slots]
        if outline.conditions.hold_for(texts):
            outline.uses += 1
            if outline.uses % _CHECK_EVERY != 1:
                return outline.fill(texts)
            if (filled := outline.fill(texts)).text == self._text(messages, variables, wanted):
                return filled
            raise RuntimeError("An outline differs from its chat template. Please report this.")
        text, blocks = self._finder.text_of(messages, variables, wanted)
        matched = outline.match(texts, text)
        if not (matched and matched.replies and self._finder.render.marked):
            return matched
        # The same text may have its markers elsewhere, such as after a "<think>" in a reply.
        blocks = blocks[-len(matched.replies) :] if wanted == "last" else blocks
        ends_agree = [stop for _, stop in blocks] == [stop for _, stop in matched.replies]
        return matched._replace(replies=blocks) if ends_agree else None

    def slowly(
        self, messages: list[Message], variables: Variables, wanted: Wanted, since: int
    ) -> tuple[Rendered, list[str]]:
        """Render any messages. Also name the parts that the template leaves out."""
        try:
            rendered = self._finder.find(messages, variables, wanted)
        except BadConversation as fault:
            if fault.args[0] != "template rewrites turns":
                raise
            # Only what the advised option would not mend is worth a word.
            text, last = self._text(messages, variables, "none"), len(messages) - 1
            omitted = omitted_parts(self._finder, messages, variables, text, last)
            also = f" It also drops {' and '.join(omitted)}." if omitted else ""
            raise BadConversation(fault.args[0], fault.args[1] + also) from None
        if wanted == "prompt":
            return rendered, []
        return rendered, omitted_parts(self._finder, messages, variables, rendered.text, since)

    def _text(self, messages: list[Message], variables: Variables, wanted: Wanted) -> str:
        return self._finder.text_of(messages, variables, wanted)[0]

    @cached_property
    def _tracer(self) -> tuple[TracingSandbox, ReplyFinder]:
        sandbox, usual = TracingSandbox(), self._finder.render
        render = Renderer(usual.template, sandbox, as_parts=usual.as_parts)
        return sandbox, self._finder.with_renderer(render)

    def _make_outline(
        self, roles: tuple[str, ...], settings: str, wanted: Wanted
    ) -> _Outline | None:
        messages = [{"role": role, "content": placeholder(i)} for i, role in enumerate(roles)]
        sandbox, finder = self._tracer
        sandbox.conditions = conditions = Conditions()
        try:
            text, replies, unstopped = finder.find(messages, json.loads(settings), wanted)
            prefill = finder.prefill(json.loads(settings)) if replies else ""
        except BadConversation:
            return None
        parts = PLACEHOLDER.split(text)
        slots = list(map(int, parts[1::2]))
        if set(slots) != set(range(len(roles))) or ESCAPED in text:
            return None

        def place(at: int) -> tuple[int, int]:
            literal, count = PLACEHOLDER.subn("", text[:at])
            return count, len(literal)

        places = [(*place(start), *place(stop)) for start, stop in replies]
        return _Outline(parts, slots, places, unstopped, conditions, prefill)


def _is_setting(value: object) -> bool:
    """Tell whether a variable is likely to have the same value in many records."""
    return isinstance(value, int) or (isinstance(value, str) and len(value) < 16)

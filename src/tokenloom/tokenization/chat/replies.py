"""Locate the assistant's replies in a rendered conversation, each with the token that stops it.

Without `{% generation %}` markers, a reply is the text that rendering one more message adds, from
the end of the generation prompt through the end-of-turn token. That costs two renderings per reply,
which `outlines` spares most conversations.
"""

import re
from functools import cache, cached_property
from typing import Literal, NamedTuple

from tokenloom.core.spelling import option
from tokenloom.tokenization.chat.control_tokens import ControlTokens
from tokenloom.tokenization.chat.dialect import try_render
from tokenloom.tokenization.chat.messages import BadConversation, Message, common_length
from tokenloom.tokenization.chat.rendering import CLOSE, OPEN, Renderer, Variables

Range = tuple[int, int]  # a start and a stop, in characters
Wanted = Literal["all", "last", "none", "prompt"]
"""Which replies to locate. "prompt" is none, and adds the generation prompt."""

_MARKS = re.compile(f"[{OPEN}{CLOSE}]")
_SPACE = re.compile(r"\s*")
_QUESTION = {"role": "user", "content": "probe_question"}
_REPLY = {"role": "assistant", "content": "\ufdd4"}
_OTHER_REPLY = {"role": "assistant", "content": "\ufdd1"}


class Rendered(NamedTuple):
    text: str
    replies: list[Range]
    """One for each wanted reply. If "all" are wanted of a template with markers, each block."""
    unstopped: list[int]
    """The indices of the replies that end in no stop. If none is wanted, -1 stands for the last."""


class _Delimiters(NamedTuple):
    header: str
    """What comes before a reply. It is empty if a generation prompt covers it."""
    tail: str
    """What follows a last reply."""
    end_of_turn: str
    """The start of the tail, which is learned."""


class ReplyFinder:
    def __init__(self, render: Renderer, controls: ControlTokens, *, add_stop: bool) -> None:
        self.render, self._controls, self._add_stop = render, controls, add_stop
        self._trial = render
        self._token_before = cache(self._find_token_before)

    def with_renderer(self, render: Renderer) -> "ReplyFinder":
        """Make a finder for the same template. This one still makes the trial renderings."""
        other = ReplyFinder(render, self._controls, add_stop=self._add_stop)
        other._trial = self._trial
        return other

    def text_of(
        self, messages: list[Message], variables: Variables, wanted: Wanted
    ) -> tuple[str, list[Range]]:
        """Render once. Also return the blocks that the template marks."""
        text, blocks = self.render(messages, variables, prompt=wanted == "prompt"), []
        if self.render.marked:
            edges = [match.start() - number for number, match in enumerate(_MARKS.finditer(text))]
            text, blocks = _MARKS.sub("", text), list(zip(edges[::2], edges[1::2], strict=False))
        ends_in_reply = wanted != "prompt" and messages[-1]["role"] == "assistant"
        if self._add_stop and ends_in_reply and not self._is_stopped(text, (0, len(text))):
            text += self._token_before("tool" if messages[-1].get("tool_calls") else "user")
        return text, blocks

    def find(self, messages: list[Message], variables: Variables, wanted: Wanted) -> Rendered:
        text, replies = self.text_of(messages, variables, wanted)
        numbers = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        if wanted in ("none", "prompt") or not (numbers or replies):
            is_open = wanted == "none" and numbers[-1:] == [len(messages) - 1]
            return Rendered(
                text, [], [-1] * (is_open and not self._is_stopped(text, (0, len(text))))
            )
        is_one_each = not self.render.marked or len(replies) == len(numbers)
        if not self.render.marked:
            numbers = numbers[-1:] if wanted == "last" else numbers
            replies = self._diff_prefixes(messages, variables, text, numbers)
        elif wanted == "last" and is_one_each:
            replies = replies[-1:]
        elif wanted == "last" and numbers:
            earlier = messages[: numbers[-1]]
            context = self.text_of(earlier, variables, "prompt")[0] if earlier else ""
            start = common_length(context, text)
            replies = [(max(low, start), high) for low, high in replies if high > start]
        unstopped = []
        for index, reply in enumerate(replies):
            if (is_one_each or index + 1 == len(replies)) and not self._is_stopped(text, reply):
                replies[index] = self._through_next_token(text, reply)
                unstopped += [index] * (replies[index] == reply)
        return Rendered(text, replies, unstopped)

    def prefill(self, variables: Variables) -> str:
        """Return the end of the generation prompt that a reply may lack, such as "<think>"."""
        if self.render.marked:
            return ""
        prompted = self._trial([_QUESTION], variables, prompt=True)
        return prompted[common_length(prompted, self._trial([_QUESTION, _REPLY], variables)) :]

    def _is_stopped(self, text: str, reply: Range) -> bool:
        return text[reply[0] : reply[1]].rstrip().endswith(self._stops)

    def _through_next_token(self, text: str, reply: Range) -> Range:
        """Let the token that opens the next turn stop a reply, unless markers have left it out."""
        after = next(_SPACE.finditer(text, reply[1])).end()
        token = self._controls.turn_pattern.match(text, after)
        return (
            (reply[0], token.end())
            if token and (self._add_stop or not self.render.marked)
            else reply
        )

    @cached_property
    def _stops(self) -> tuple[str, ...]:
        """The tokens that may end a reply. If turns have no end, those are what follows one."""
        tail = _MARKS.sub("", try_render(self._trial, [_QUESTION, _REPLY])).partition("\ufdd4")[2]
        if self._controls.turn_pattern.search(tail):
            return self._controls.of_turns
        return tuple(filter(None, {self._eos, *map(self._token_before, ("user", "tool"))}))

    @property
    def _eos(self) -> str:
        return str(self.render.template.tokens.get("eos_token") or "")

    def _between(self, role: str) -> str:
        """Return what the template puts between a reply and a turn of this role."""
        text = try_render(self._trial, [_QUESTION, _REPLY, {"role": role, "content": "\ufdd5"}])
        return _MARKS.sub("", text).partition("\ufdd4")[2].partition("\ufdd5")[0]

    def _find_token_before(self, role: str) -> str:
        token = self._controls.turn_pattern.match(self._between(role).lstrip())
        return token[0] if token else self._eos

    @cached_property
    def _delimiters(self) -> _Delimiters:
        before, _, tail = self._trial([_QUESTION, _REPLY]).partition("\ufdd4")
        prompted = self._trial([_QUESTION], prompt=True)
        has_prompt = prompted != self._trial([_QUESTION])
        header = "" if has_prompt else before[common_length(prompted, before) :].rstrip(" ")
        if not (token := self._controls.turn_pattern.search(tail)):
            return _Delimiters(header, tail, tail.rstrip() or tail)
        # Several tokens may end a turn. They do not include one that begins a turn, or that
        # only ends the whole conversation.
        opening = "" if has_prompt else before.rpartition(_QUESTION["content"])[2]
        shared, end = common_length(tail, self._between("user")), token.end()
        while token[0] != self._eos and (token := self._controls.turn_pattern.match(tail, end)):
            if token.end() > shared or (token[0] != self._eos and token[0] in opening):
                break
            end = token.end()
        return _Delimiters(header, tail, tail[:end])

    def _diff_prefixes(
        self, messages: list[Message], variables: Variables, text: str, numbers: list[int]
    ) -> list[Range]:
        """Locate each of these replies by rendering the conversation up to it, and through it."""
        header, tail, end_of_turn = self._delimiters
        replies: list[Range] = []
        for number in numbers:
            if messages[number].get("tool_responses"):
                raise BadConversation(
                    "malformed conversation",
                    'a reply has "tool_responses", which would be learned with it. Move them to '
                    'messages of the role "tool".',
                )
            is_last = number + 1 == len(messages)
            prefix = text if is_last else self.render(messages[: number + 1], variables)
            start = self._reply_start(messages[:number], variables, prefix)
            if number and prefix.startswith(header, start):
                start += len(header)
            stop = len(prefix.rstrip())
            if prefix.endswith(tail):
                stop = len(prefix) - len(tail) + len(end_of_turn)
            previous = messages[number - 1]["content"].strip() if number else ""
            previous_moved = previous not in prefix[:start] and previous in prefix
            overlaps = replies and start < replies[-1][1]
            if previous_moved or overlaps or not text.startswith(prefix[:stop]):
                remedy = f"a {option('chat_template')} with {{% generation %}} markers"
                if len(numbers) > 1 or not is_last:
                    each = f"{option('train_on', 'each')}, which makes a sample of each reply"
                    remedy = f"{each}, or {option('train_on', 'last')}, or {remedy}"
                raise BadConversation(
                    "template rewrites turns",
                    "the chat template changes earlier turns when it adds one, so the replies "
                    f"cannot be found. Pass {remedy}.",
                )
            replies.append((start, max(start, stop)))
        return replies

    def _reply_start(self, earlier: list[Message], variables: Variables, prefix: str) -> int:
        """Return where the reply starts in `prefix`, which renders `earlier` and then the reply."""
        prompted = self.render(earlier, variables, prompt=True) if earlier else prefix
        start = common_length(prompted, prefix)
        if earlier and start == len(prompted):
            return start
        # The reply may start like the unmatched rest of the prompt, so compare with another reply.
        other = self.render([*earlier, _OTHER_REPLY], variables)
        shared = common_length(other, prefix)
        may_rewrite = earlier and self._controls.turn_pattern.search(prompted, start)
        if may_rewrite and start < common_length(prompted, self.render(earlier, variables)):
            # The reply changes an earlier turn, as gpt-oss removes a tool call's reasoning.
            before, opening = other.partition("\ufdd1")[0], self._opening(variables)
            if before.endswith(opening) and (at := len(before) - len(opening)) <= shared:
                return at
        return min(start, shared)

    def _opening(self, variables: Variables) -> str:
        """Return what a first reply has between the generation prompt and its text."""
        prompted = self._trial([_QUESTION], variables, prompt=True)
        before = self._trial([_QUESTION, _REPLY], variables).partition("\ufdd4")[0]
        return before[common_length(prompted, before) :]

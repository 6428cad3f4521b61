"""Locate the assistant's replies in a rendered conversation, and find what the template dropped.

Without `{% generation %}` markers, a reply is the text that rendering one more message adds, from
the end of the generation prompt through the end-of-turn token. That costs two renderings per reply,
so it is done once for each sequence of roles, with placeholders for the texts. The resulting
outline serves every conversation that renders as the outline with its own texts filled in.
"""

import json
import re
from functools import cached_property, lru_cache
from typing import NamedTuple

from tokenloom.core.spelling import option
from tokenloom.tokenization.chat.records import BadConversation, Message
from tokenloom.tokenization.chat.rendering import CLOSE, OPEN, Renderer

Range = tuple[int, int]  # a start and a stop, in characters
Position = tuple[int, int]  # in an outline: how many slots and literal characters come before it

_PLACEHOLDER = re.compile("\ufdd4([0-9]+)\ufdd5")
_MARKS = re.compile(f"[{OPEN}{CLOSE}]")
_REASONING = ("reasoning_content", "reasoning", "thinking")


class Rendered(NamedTuple):
    text: str
    replies: list[Range]  # one for each marked block or, without markers, each assistant message
    dropped: list[str]


class _Outline(NamedTuple):
    literals: list[str]
    slots: list[int]  # the message whose text stands between each two literals
    replies: list[tuple[Position, Position]]


class ReplyFinder:
    def __init__(self, render: Renderer, special: re.Pattern[str]) -> None:
        self._render, self._special = render, special
        self._outline = lru_cache(1024)(self._make_outline)

    def find(self, messages: list[Message], tools: object, *, needed: str) -> Rendered:
        """Render, and locate the `needed` replies: "all", "last" or "none". Others may be empty."""
        text, replies = _strip_marks(self._render(messages, tools), self._render.marked)
        plain = tools is None and all(len(message) == 2 for message in messages)
        outline = self._outline(tuple(m["role"] for m in messages)) if plain else None
        if outline and (filled := _match_outline(outline, messages, text)) is not None:
            return Rendered(text, replies if self._render.marked else filled, [])
        dropped = self._dropped_parts(messages, tools, text)
        try:
            if needed != "none" and not self._render.marked:
                replies = self._diff_prefixes(messages, tools, text, only_last=needed == "last")
        except BadConversation as fault:
            also = f" It also drops {' and '.join(dropped)}." if dropped else ""
            raise BadConversation(fault.args[0], fault.args[1] + also) from None
        return Rendered(text, replies, dropped)

    def _make_outline(self, roles: tuple[str, ...]) -> _Outline | None:
        messages = [{"role": role, "content": f"\ufdd4{i}\ufdd5"} for i, role in enumerate(roles)]
        try:
            text, _ = _strip_marks(self._render(messages, None), self._render.marked)
            replies = [] if self._render.marked else self._diff_prefixes(messages, None, text)
        except BadConversation:
            return None
        parts = _PLACEHOLDER.split(text)
        if set(slots := list(map(int, parts[1::2]))) != set(range(len(roles))):
            return None

        def place(at: int) -> Position:
            literal, count = _PLACEHOLDER.subn("", text[:at])
            return count, len(literal)

        return _Outline(parts[::2], slots, [(place(start), place(stop)) for start, stop in replies])

    @cached_property
    def _delimiters(self) -> tuple[str, str, str]:
        """Return a reply's header, the tail that follows it, and the tail's end-of-turn part.

        The header is empty if the template has a generation prompt, because that covers it.
        """
        question = [{"role": "user", "content": "a"}]
        whole = self._render([*question, {"role": "assistant", "content": "\ufdd4"}], None)
        before, _, tail = whole.partition("\ufdd4")
        prompted = self._render(question, None, prompt=True)
        has_prompt = prompted != self._render(question, None)
        header = "" if has_prompt else before[_common_length(prompted, before) :].rstrip(" ")
        end_token = self._special.search(tail)
        return header, tail, tail[: end_token.end()] if end_token else tail.rstrip() or tail

    def _diff_prefixes(
        self, messages: list[Message], tools: object, text: str, *, only_last: bool = False
    ) -> list[Range]:
        """Locate each reply by rendering the conversation up to it, and through it."""
        header, tail, end_of_turn = self._delimiters
        numbers = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        replies: list[Range] = []
        for number in numbers:
            if only_last and number != numbers[-1]:
                replies.append((0, 0))
                continue
            is_last = number + 1 == len(messages)
            prefix = text if is_last else self._render(messages[: number + 1], tools)
            start = self._reply_start(messages[:number], tools, prefix)
            if number and prefix.startswith(header, start):
                start += len(header)
            stop = len(prefix.rstrip())
            if prefix.endswith(tail):
                stop = len(prefix) - len(tail) + len(end_of_turn)
            previous = messages[number - 1]["content"].strip() if number else ""
            previous_moved = previous not in prefix[:start] and previous in prefix
            overlaps = replies and start < replies[-1][1]
            if previous_moved or overlaps or not text.startswith(prefix[:stop]):
                raise BadConversation(
                    "template rewrites turns",
                    "the chat template changes earlier turns when it adds one, so the replies "
                    f"cannot be found. Pass {option('train_on', 'last')}, or a "
                    f"{option('chat_template')} with {{% generation %}} markers.",
                )
            replies.append((start, max(start, stop)))
        return replies

    def _reply_start(self, earlier: list[Message], tools: object, prefix: str) -> int:
        """Return where the reply starts in `prefix`, which renders `earlier` and then the reply."""
        prompted = self._render(earlier, tools, prompt=True) if earlier else prefix
        start = _common_length(prompted, prefix)
        if earlier and start == len(prompted):
            return start
        # The reply may start like the unmatched rest of the prompt, so compare with another reply.
        other = self._render([*earlier, {"role": "assistant", "content": "\ufdd1"}], tools)
        return min(start, _common_length(other, prefix))

    def _dropped_parts(self, messages: list[Message], tools: object, text: str) -> list[str]:
        """Name the parts whose text is not in the rendering, or that have no effect on it."""

        def same(changed: list[Message], tools: object = tools) -> bool:
            try:
                return _MARKS.sub("", self._render(changed, tools)) == text
            except BadConversation:
                return False

        def lacks(part: object) -> bool:
            part = part.strip() if isinstance(part, str) else ""
            if part in text or json.dumps(part, ensure_ascii=False)[1:-1] in text:
                return False
            return "".join(part.split()) not in "".join(text.split())

        dropped = ["tools"] if tools and same(messages, None) else []
        if any(message.get("tool_calls") for message in messages):
            without = [{k: v for k, v in m.items() if k != "tool_calls"} for m in messages]
            if same(without):
                dropped.append("tool calls")
        if thoughts := [m[key] for m in messages for key in _REASONING if m.get(key)]:
            without = [{k: v for k, v in m.items() if k not in _REASONING} for m in messages]
            if any(map(lacks, thoughts)) or same(without):
                dropped.append("reasoning")
        for role in sorted({m["role"] for m in messages if m["content"].strip()}):
            theirs = [m["content"] for m in messages if m["role"] == role]
            edited = [
                m | {"content": m["content"] + "x"} if m["role"] == role else m for m in messages
            ]
            if any(map(lacks, theirs)) or same(edited):
                dropped.append(f"{role} text")
        return dropped


def _match_outline(outline: _Outline, messages: list[Message], text: str) -> list[Range] | None:
    """Return the replies if `text` is the outline filled with the messages, stripped or not."""
    literals, added = outline.literals, [0]  # `added[n]` is the length of the first n slots
    if not text.startswith(literals[0]):
        return None
    at = len(literals[0])
    for slot, literal in zip(outline.slots, literals[1:], strict=True):
        content = messages[slot]["content"]
        if not text.startswith(content + literal, at):
            content = content.strip()
            if not text.startswith(content + literal, at):
                return None
        at += len(content) + len(literal)
        added.append(added[-1] + len(content))
    if at != len(text):
        return None
    return [(added[i] + start, added[j] + stop) for (i, start), (j, stop) in outline.replies]


def _strip_marks(text: str, marked: bool) -> tuple[str, list[Range]]:
    if not marked:
        return text, []
    edges = [match.start() - number for number, match in enumerate(_MARKS.finditer(text))]
    return _MARKS.sub("", text), list(zip(edges[::2], edges[1::2], strict=False))


def _common_length(first: str, second: str) -> int:
    """Return the length of the common prefix. Bisection compares whole slices, which is fast."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low

"""Where the assistant's replies lie in a rendered conversation, and what the template left out.

Without `{% generation %}` markers, a reply is what rendering one more message adds, from after the
generation prompt to the end-of-turn token. That takes two renderings a reply, so it is worked out
once for each sequence of roles, with stand-ins for the texts. The result serves every conversation
whose rendering is that outline with its texts put in.
"""

import json
import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from tokenloom.tokenization.chat.records import BadConversation, Message
from tokenloom.tokenization.chat.template import CLOSE, OPEN, Renderer

Span = tuple[int, int]

_STAND_IN = re.compile("\ufdd4([0-9]+)\ufdd5")
_MARKS = re.compile(f"[{OPEN}{CLOSE}]")
_REASONING = ("reasoning_content", "reasoning", "thinking")


class Rendered(NamedTuple):
    text: str
    replies: list[Span]
    """Of characters: one for each message of the assistant, or else for each marked block."""
    dropped: list[str]


class _Outline(NamedTuple):
    literals: list[str]
    slots: list[int]
    """Which message's text stands between each two literals."""
    replies: list[tuple[Span, Span]]
    """Each end as a number of slots before it, and an offset in the literals."""


class Replies:
    def __init__(self, render: Renderer, special: re.Pattern[str]) -> None:
        self._render, self._special = render, special
        self._outline = lru_cache(1024)(self._make_outline)

    def find(self, messages: list[Message], tools: Any, *, needed: str) -> Rendered:
        """`needed` is "all", "last" or "none". Other replies may come as empty spans."""
        text, replies = _unmarked(self._render(messages, tools), self._render.marked)
        plain = tools is None and all(len(message) == 2 for message in messages)
        outline = self._outline(tuple(m["role"] for m in messages)) if plain else None
        if outline and (filled := _filled(outline, messages, text)) is not None:
            return Rendered(text, replies if self._render.marked else filled, [])
        dropped = self._dropped(messages, tools, text)
        try:
            if needed != "none" and not self._render.marked:
                replies = self._by_prefixes(messages, tools, text, only_last=needed == "last")
        except BadConversation as fault:
            also = f" It also drops {' and '.join(dropped)}." if dropped else ""
            raise BadConversation(fault.args[0], fault.args[1] + also) from None
        return Rendered(text, replies, dropped)

    def _make_outline(self, roles: tuple[str, ...]) -> _Outline | None:
        messages = [{"role": role, "content": f"\ufdd4{i}\ufdd5"} for i, role in enumerate(roles)]
        try:
            text, _ = _unmarked(self._render(messages, None), self._render.marked)
            replies = [] if self._render.marked else self._by_prefixes(messages, None, text)
        except BadConversation:
            return None
        parts = _STAND_IN.split(text)
        if set(slots := list(map(int, parts[1::2]))) != set(range(len(roles))):
            return None

        def place(at: int) -> Span:
            literal, count = _STAND_IN.subn("", text[:at])
            return count, len(literal)

        return _Outline(parts[::2], slots, [(place(start), place(stop)) for start, stop in replies])

    @cached_property
    def _frame(self) -> tuple[str, str, str]:
        """What precedes a reply that no prompt announces, what follows it, and its part of that."""
        asked = [{"role": "user", "content": "a"}]
        whole = self._render([*asked, {"role": "assistant", "content": "\ufdd4"}], None)
        before, _, tail = whole.partition("\ufdd4")
        prompted = self._render(asked, None, prompt=True)
        header = before[_shared(prompted, before) :].rstrip(" ")
        end = self._special.search(tail)
        ending = tail[: end.end()] if end else tail.rstrip() or tail
        return header * (prompted == self._render(asked, None)), tail, ending

    def _by_prefixes(
        self, messages: Sequence[Message], tools: Any, text: str, *, only_last: bool = False
    ) -> list[Span]:
        header, tail, ending = self._frame
        replies: list[Span] = []
        numbers = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        for number in numbers:
            if only_last and number != numbers[-1]:
                replies.append((0, 0))
                continue
            last = number + 1 == len(messages)
            so_far = text if last else self._render(messages[: number + 1], tools)
            prompted = self._render(messages[:number], tools, prompt=True) if number else None
            start = _shared(so_far if prompted is None else prompted, so_far)
            if prompted is None or start < len(prompted):  # then a reply may begin as it goes on
                other = [*messages[:number], {"role": "assistant", "content": "\ufdd1"}]
                start = min(start, _shared(self._render(other, tools), so_far))
            start += len(header) * (number > 0 and so_far.startswith(header, start))
            stop = len(so_far.rstrip())
            if so_far.endswith(tail):
                stop = len(so_far) - len(tail) + len(ending)
            earlier = next((m["content"].strip() for m in messages[:number][-1:]), "")
            moved = so_far.count(earlier, 0, start) < 1 <= so_far.count(earlier)
            if moved or not text.startswith(so_far[:stop]) or (replies and start < replies[-1][1]):
                raise BadConversation(
                    "template rewrites turns",
                    "the chat template changes earlier turns when it adds one, so the replies "
                    "cannot be found. Pass --train-on last, or a --chat-template with "
                    "{% generation %} markers.",
                )
            replies.append((start, max(start, stop)))
        return replies

    def _dropped(self, messages: list[Message], tools: Any, text: str) -> list[str]:
        """A part is dropped if the rendering is the same without it, or lacks its text."""

        def same(changed: list[Message], tools: Any = tools) -> bool:
            try:
                return _MARKS.sub("", self._render(changed, tools)) == text
            except BadConversation:
                return False

        def lacks(part: Any) -> bool:
            part = part.strip() if isinstance(part, str) else ""
            if part in text or json.dumps(part, ensure_ascii=False)[1:-1] in text:
                return False
            return "".join(part.split()) not in "".join(text.split())

        dropped = ["tools"] * bool(tools and same(messages, None))
        if any(message.get("tool_calls") for message in messages):
            without = [{k: v for k, v in m.items() if k != "tool_calls"} for m in messages]
            dropped += ["tool calls"] * same(without)
        if thoughts := [m[key] for m in messages for key in _REASONING if m.get(key)]:
            without = [{k: v for k, v in m.items() if k not in _REASONING} for m in messages]
            dropped += ["reasoning"] * (any(map(lacks, thoughts)) or same(without))
        for role in sorted({m["role"] for m in messages if m["content"].strip()}):
            changed = [m | {"content": m["content"] + "x" * (m["role"] == role)} for m in messages]
            if any(m["role"] == role and lacks(m["content"]) for m in messages) or same(changed):
                dropped.append(f"{role} text")
        return dropped


def _filled(outline: _Outline, messages: list[Message], text: str) -> list[Span] | None:
    """The replies, if `text` is the outline with the messages in it, as they are or stripped."""
    literals, added = outline.literals, [0]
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
    return [(added[a[0]] + a[1], added[b[0]] + b[1]) for a, b in outline.replies]


def _unmarked(text: str, marked: bool) -> tuple[str, list[Span]]:
    if not marked:
        return text, []
    edges = [match.start() - number for number, match in enumerate(_MARKS.finditer(text))]
    return _MARKS.sub("", text), list(zip(edges[::2], edges[1::2], strict=False))


def _shared(first: str, second: str) -> int:
    """The length of their common start."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low

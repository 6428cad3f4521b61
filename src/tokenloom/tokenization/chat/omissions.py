"""Find the parts of a conversation that its template leaves out, or leaves unlearned."""

import json
import re

from tokenloom.tokenization.chat.messages import REASONING, BadConversation, Message
from tokenloom.tokenization.chat.rendering import Variables
from tokenloom.tokenization.chat.replies import Range, ReplyFinder

_INLINE_REASONING = re.compile(r"(?s)\s*(?:<think>)?(.*)</think>(.*)")


def has_unlearned_reasoning(replies: list[Message], text: str, learned: list[Range]) -> bool:
    """Tell whether `text` shows the reasoning of one of these replies only where it is context."""
    thoughts = {reply[key] for reply in replies for key in REASONING if reply.get(key)}
    inline = (reply["content"] for reply in replies if "</think>" in reply["content"])
    thoughts |= {next(_INLINE_REASONING.finditer(content))[1] for content in inline}
    targets = "".join(text[start:stop] for start, stop in learned) if thoughts else ""
    return any(own not in targets and own in text for own in map(str.strip, thoughts))


def omitted_parts(
    finder: ReplyFinder, messages: list[Message], variables: Variables, text: str, since: int
) -> list[str]:
    """Name the parts whose text is not in the rendering, or that have no effect on it.

    Replies before the message `since` are only context, which a template may shorten.
    """

    def same(changed: list[Message], variables: Variables = variables) -> bool:
        try:
            return finder.text_of(changed, variables, "none")[0] == text
        except BadConversation:
            return False

    def lacks(part: str) -> bool:
        part = part.strip()
        if part in text or json.dumps(part, ensure_ascii=False)[1:-1] in text:
            return False
        return "".join(part.split()) not in "".join(text.split())

    def without(keys: tuple[str, ...]) -> list[Message]:
        bare = [{k: v for k, v in m.items() if k not in keys} for m in messages[since:]]
        return messages[:since] + bare

    omitted = []
    if variables.get("tools") and same(messages, {**variables, "tools": None}):
        omitted.append("tools")
    if any(m.get("tool_calls") for m in messages[since:]) and same(without(("tool_calls",))):
        omitted.append("tool calls")
    elif (fewer := [*messages[:since], *map(_one_call_less, messages[since:])]) != messages:
        omitted += ["parallel tool calls"] * same(fewer)
    thoughts = {m[key] for m in messages[since:] for key in REASONING if m.get(key)}
    texts: dict[str, list[str]] = {}
    inline_thoughts = []
    for index, message in enumerate(messages):
        role, content = message["role"], message["content"]
        if role == "assistant" and index < since:
            continue
        if role == "assistant" and "</think>" in content:
            thought, content = next(_INLINE_REASONING.finditer(content)).groups()
            inline_thoughts.append(thought)
        if content.strip():
            texts.setdefault(role, []).append(content)
    if any(map(lacks, [*thoughts, *inline_thoughts])) or (thoughts and same(without(REASONING))):
        omitted.append("reasoning")
    for role, theirs in sorted(texts.items()):
        edited = [m | {"content": m["content"] + "x"} if m["role"] == role else m for m in messages]
        if any(map(lacks, theirs)) or same(edited):
            omitted.append(f"{role} text")
    return omitted


def _one_call_less(message: Message) -> Message:
    calls = message.get("tool_calls", ())
    return message | {"tool_calls": calls[:-1]} if calls[1:] else message

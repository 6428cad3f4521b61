"""The tokens that only a template may write, and how their text in a message is kept as text.

Such text gets a `SHIELD` after its first character. So the control tokens that are left in a
rendering are the template's own, and a message cannot forge a turn.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tokenizers import AddedToken

from tokenloom.tokenization.chat.dialect import try_render
from tokenloom.tokenization.chat.messages import REASONING, BadConversation, Message
from tokenloom.tokenization.chat.rendering import SHIELD, Renderer

_RESERVED = re.compile("[\ufdd0-\ufdd5\ud800-\udfff]")
_REASONING_TAG = re.compile("think|thought", re.IGNORECASE)
_TEXT = "\ufdd4"


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """Make a pattern that matches the longest of these texts."""
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


class ControlTokens:
    """The special tokens, and any other added tokens that begin or end a turn."""

    def __init__(self, added: Mapping[int, AddedToken], render: Renderer) -> None:
        of_roles = set(_role_tokens(added.values(), render))
        self.ids = {
            t.content: id_ for id_, t in added.items() if t.special or t.content in of_roles
        }
        self.pattern = any_of(self.ids)
        self.of_turns = tuple(token for token in self.ids if not _REASONING_TAG.search(token))
        """Without the tags around reasoning, which a reply may write itself."""
        self.turn_pattern = any_of(self.of_turns)
        self._first_letters = sorted({token[0] for token in self.ids})

    def are_absent(self, text: str) -> bool:
        """Tell quickly that a text needs no shield, as is true of most."""
        for letter in self._first_letters:
            if letter in text:
                if self.pattern.search(text):
                    return False
                break
        return text.isascii() or not _RESERVED.search(text)

    def shield_message(self, message: Message) -> Message:
        own = ("content", *REASONING) if message["role"] == "assistant" else ()
        return {
            self.shield(key): _shield(value, self.turn_pattern if key in own else self.pattern)
            for key, value in message.items()
        }

    def shield(self, value: Any) -> Any:
        return _shield(value, self.pattern)


def require_characters(text: str) -> None:
    if not text.isascii() and (found := _RESERVED.search(text)):
        problem = f"a message has {found[0]!a}, which is no character. Remove it."
        raise BadConversation("invalid text", problem)


def _shield(value: Any, tokens: re.Pattern[str]) -> Any:
    if type(value) is str:
        require_characters(value)
        if not tokens.search(value):
            return value
        return re.sub(f"(?s)(?=(?:{tokens.pattern}))(.)", rf"\1{SHIELD}", value)
    if type(value) is dict:
        return {_shield(key, tokens): _shield(item, tokens) for key, item in value.items()}
    return [_shield(item, tokens) for item in value] if type(value) is list else value


def _role_tokens(added: Iterable[AddedToken], render: Renderer) -> Iterator[str]:
    """Yield the added tokens that stand between turns. Some tokenizers do not mark them special."""
    tokens = any_of(token.content for token in added if len(token.content.strip()) > 2)

    def gaps(*roles: str) -> list[list[str]]:
        text = try_render(render, [{"role": role, "content": _TEXT} for role in roles])
        return [tokens.findall(gap) for gap in text.split(_TEXT)] if _TEXT in text else []

    usual = gaps("system", "user", "assistant", "user") or gaps("user", "assistant", "user")
    found = [token for gap in usual or gaps("user", "assistant") for token in _unpaired(gap)]
    # A tool's turn may be a user's turn with tags inside it. Only its first token delimits it.
    if len(with_tool := gaps("user", "assistant", "tool")) == 4:
        tail = gaps("user", "assistant")[-1]
        found += [token for token in with_tool[2] if token not in tail][:1]
    return (token for token in found if not _REASONING_TAG.search(token))


def _unpaired(gap: list[str]) -> list[str]:
    """Leave out tags that open and close with no message between them, as they delimit none."""
    pairs = [(a, b) for i, a in enumerate(gap) for b in gap[i + 1 :] if b.replace("/", "", 1) == a]
    return [token for token in gap if not any(token in pair and len({*pair}) > 1 for pair in pairs)]

"""Take out of a decoded conversation what its template added: role headers and system turns.

A template that folds the system prompt into the user's turn leaves no sign of where it ends.
"""

import re

CONTROL = b"\xff"
"""Marks a control token while a conversation is taken apart. UTF-8 never has this byte."""

_ROLE = rb"(?:system|developer|user|human|assistant|model|chatbot|tool|ipython)"
_ROLE_IN_TOKEN = re.compile(rb"(?i)(?<![/a-z])%b(?![a-z]|_call|_response)" % _ROLE)
_SPELLED_LIKE_CONTROL = re.compile(rb"<\|[^|<>\s]{1,40}\|>|\[/?INST\]|<(?:start|end)_of_turn>")
_SYSTEM_TURN = re.compile(
    rb"\xff ?(?:system|developer)[\n\xff][^\xff]*"
    rb"|<<SYS>>[^\xff]*?(?:<</SYS>>|(?=\xff|<<SYS>>|\Z))"
    rb"|\A[\xff\s#]*+system[:\n][^\xff]*?(?=\xff|\n[ #]*(?:user|human)[:\n])",
    re.IGNORECASE,
)
_HEADER = re.compile(
    rb"(?i)\xff ?%b(?=[\n\xff])|(?<![^\n\xff]) ?(?:#{1,4} ?%b[:\n]|%b:)" % (_ROLE, _ROLE, _ROLE)
)
_HEADER_LINE = re.compile(rb"(?im)^ ?(?:#{1,4} ?)?(?:%b|final)(?::|$)|<think>\s*</think>" % _ROLE)


def spell_control(token: bytes) -> bytes:
    """Spell a control token. One that names a role reads as a header does: mark, role and line."""
    role = _ROLE_IN_TOKEN.search(token)
    return CONTROL + (role[0].lower() + b"\n" if role else b"")


def without_template(text: bytes) -> bytes:
    text = _SPELLED_LIKE_CONTROL.sub(lambda match: spell_control(match[0]), text)
    return _HEADER.sub(b"\n", _SYSTEM_TURN.sub(b"\n", text)).replace(CONTROL, b"\n")


def without_headers(text: bytes) -> bytes:
    """Take the words between the turns out of a conversation that was read whole."""
    return _HEADER_LINE.sub(b"\n", _SPELLED_LIKE_CONTROL.sub(b"\n", text))

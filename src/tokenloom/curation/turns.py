"""Take out of a decoded conversation what its template added: role headers and the system turn."""

import re

CONTROL = b"\xff"
"""Marks a control token while a conversation is taken apart. UTF-8 never has this byte."""

_ROLES = rb"(?:system|developer|user|human|assistant|model|chatbot|tool|ipython)"
_ROLE_TOKEN = re.compile(rb"(?i)(?<![/a-z])" + _ROLES)
_HEADER = (
    rb"\xff ?ROLE(?:\n|\xff)|<\|ROLE\|>"  # after a control token, or spelled like one
    rb"|(?:\A|(?<=[\n\xff])) ?(?:#+ ?ROLE:?\n|(?:#+ ?)?ROLE:)"
)
_ANY_HEADER = _HEADER.replace(b"ROLE", _ROLES) + rb"|\[/?INST\]"
_SYSTEM_HEADER = _HEADER.replace(b"ROLE", rb"(?:system|developer)")
_ADDED = re.compile(
    rb"(?is)(?:%b)(?:\xff?[^\xff]*?)(?=\xff|<\|%b\|>|\n ?(?:#+ ?)?(?:user|human)[:\n](?![^\xff]*\xff\s*\xff))"
    rb"|<<SYS>>.*?<</SYS>>|%b" % (_SYSTEM_HEADER, _ROLES, _ANY_HEADER)
)


def spell_control(token: str) -> bytes:
    """Spell a control token. One that names a role reads as a header does: mark, role and line."""
    role = _ROLE_TOKEN.search(token.encode())
    return CONTROL + (role[0].lower() + b"\n" if role else b"")


def without_template(text: bytes) -> bytes:
    return _ADDED.sub(b"\n", text).replace(CONTROL, b"\n")

"""Find comments, literals and top-level items by lexical rules alone.

Real code is full of macros that no grammar can parse, but lexical rules hold for all of it.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tokenloom.core.records import Reject

MAX_CODE_BYTES = 4 << 20  # the largest document that is parsed or compiled
WORD = re.compile(rb"[A-Za-z_\x80-\xff$][\w\x80-\xff$]*")
CODE_KINDS = ("function", "declaration")

_TOKENS = re.compile(
    rb"""(?P<comment> /\*.*?(?:\*/|\Z) | //(?:\\\r?\n|[^\r\n])* )
    | (?P<literal> (?:u8|[uUL])?R"(?P<tag>[^\s()\\]{0,16})\(.*?(?:\)(?P=tag)"|\Z)
                 | "(?:\\\r\n|\\.|[^"\\\n])*+" | '(?:\\.|[^'\\\n])++' )
    | \#[ \t]*include[ \t]*<[^>\n]*> | \d(?:'?\w)* | [A-Za-z_]\w*""",
    re.VERBOSE | re.DOTALL,
)
_DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(\w*)((?:\\\r?\n|[^\n])*)", re.MULTILINE)
_MARKS = re.compile(_DIRECTIVE.pattern + rb"|[{};]", re.MULTILINE)
_NAMESPACE_HEAD = re.compile(rb'\s*((inline\s+)?namespace\b[\w\s:]*|extern\s*" *"\s*)')
_ATTRIBUTE = re.compile(
    rb"(__attribute__|alignas|__declspec)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
)
_FUNCTION_HEAD = re.compile(
    rb"\s*(template\s*<[^(]*>)?([^=(]|operator\s*\S{0,2}=)*+\(.*\)[^=]*", re.DOTALL
)


class Item(NamedTuple):
    kind: str
    """One of `CODE_KINDS`, "open" or "close" for a namespace, or a directive such as "#if"."""
    start: int
    stop: int


def to_source(text: str) -> bytes:
    if len(source := text.encode()) > MAX_CODE_BYTES:
        raise Reject("too large to parse")
    return source if b"\n" in source else source.replace(b"\r", b"\n")


def apply_edits(source: bytes, edits: Iterable[tuple[int, int, bytes]]) -> str:
    """Make each (start, stop, replacement) edit. The edits must be in order."""
    parts, at = [], 0
    for start, stop, new in edits:
        parts += [source[at:start], new]
        at = stop
    return b"".join([*parts, source[at:]]).decode()


def blank_out(source: bytes) -> bytes:
    """Overwrite comments and the contents of literals with spaces. All offsets stay the same."""

    def blank(match: re.Match[bytes]) -> bytes:
        if match["literal"]:
            return b'"' + b" " * (len(match[0]) - 2) + b'"'
        return b" " * len(match[0]) if match["comment"] else match[0]

    return _TOKENS.sub(blank, source)


def strip_comments(_: str, text: str) -> str:
    """Remove comments. One that stands directly between two tokens becomes a space."""
    source = to_source(text)

    def edit(start: int, stop: int) -> tuple[int, int, bytes]:
        before, after = source[max(start - 1, 0) : start], source[stop : stop + 1]
        return start, stop, b" " if before.strip() and after.strip() else b""

    return apply_edits(source, (edit(*m.span()) for m in _TOKENS.finditer(source) if m["comment"]))


def strip_includes(_: str, which: str, text: str) -> str:
    found = _DIRECTIVE.finditer(blank_out(source := to_source(text)))
    includes = [m for m in found if m[1] == b"include" and (which == "all" or b"<" not in m[2])]
    return apply_edits(source, ((match.start(), match.end() + 1, b"") for match in includes))


def top_level_items(code: bytes) -> list[Item]:
    """List the top-level items of code that went through `blank_out`, except inside `#if 0`.

    If a brace is never closed, the last item has the kind "broken".
    """
    items: list[Item] = []
    start = depth = 0  # where the current item starts, and how many braces are open
    if_depths: list[int] = []  # for each open #if, the brace depth at which it began
    disabled = 0  # inside `#if 0`, the length that `if_depths` had there
    is_function = False

    def finish(kind: str, stop: int) -> int:
        if text := code[start:stop].lstrip():
            items.append(Item(kind, stop - len(text), stop))
        return stop

    for mark in _MARKS.finditer(code):
        if (name := mark[1]) is not None:
            if name.startswith(b"if"):
                if_depths.append(depth)
                if not disabled and mark[2].strip() == b"0":
                    disabled = len(if_depths)
            elif if_depths and name.startswith((b"el", b"endif")):
                if disabled == len(if_depths):
                    disabled = 0
                if name == b"endif":
                    if_depths.pop()
                else:  # each branch may open the same brace, which is closed only once
                    depth = if_depths[-1]
            if depth:
                continue
            if disabled or name == b"endif" or not code[start : mark.start()].strip():
                if not disabled:
                    finish("declaration", mark.start())
                if not disabled or b"if" in name:
                    items.append(Item(f"#{name.decode()}", *mark.span()))
                start = mark.end()
        elif disabled:
            start = start if depth else mark.end()
        elif mark[0] == b"{":
            if not depth:
                head = _ATTRIBUTE.sub(b"", code[start : mark.start()])
                if _NAMESPACE_HEAD.fullmatch(head):
                    start = finish("open", mark.end())
                    continue
                is_function = bool(_FUNCTION_HEAD.fullmatch(head))
                # K&R parameters, or an initialiser like `: a{1}`, ended the item too early.
                if head.strip()[:1] in (b"", b","):
                    while not is_function and items and items[-1].kind in CODE_KINDS:
                        _, start, stop = items.pop()
                        is_function = b"(" in code[start:stop]
            depth += 1
        elif mark[0] == b"}":
            if not depth or (depth == 1 and is_function):
                start = finish("function" if depth else "close", mark.end())
            depth = max(depth - 1, 0)
        elif not depth:
            start = finish("declaration", mark.end())
    if depth:
        finish("broken", len(code))
    return items

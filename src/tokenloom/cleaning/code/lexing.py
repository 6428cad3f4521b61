"""Comments, literals and top-level items, found by the lexical rules alone.

Real code is full of macros that no grammar can follow. These rules hold for all of it.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tokenloom.core.records import Reject

MAX_CODE = 4 << 20
"""Bytes in a document that is parsed or compiled."""
WORD = re.compile(rb"[A-Za-z_\x80-\xff$][\w\x80-\xff$]*")

_TOKENS = re.compile(
    rb"""(?P<comment> /\*.*?(?:\*/|\Z) | //(?:\\\r?\n|[^\r\n])* )
    | (?P<literal> (?:u8|[uUL])?R"(?P<tag>[^\s()\\]{0,16})\(.*?(?:\)(?P=tag)"|\Z)
                 | "(?:\\\r\n|\\.|[^"\\\n])*+" | '(?:\\.|[^'\\\n])++' )
    | \#[ \t]*include[ \t]*<[^>\n]*> | \d(?:'?\w)* | [A-Za-z_]\w*""",
    re.VERBOSE | re.DOTALL,
)
DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(\w*)((?:\\\r?\n|[^\n])*)", re.MULTILINE)
_MARKS = re.compile(DIRECTIVE.pattern + rb"|[{};]", re.MULTILINE)
_OPENS = re.compile(rb'\s*((inline\s+)?namespace\b[\w\s:]*|extern\s*" *"\s*)')
_ASIDE = re.compile(
    rb"(__attribute__|alignas|__declspec)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
)
_FUNCTION = re.compile(
    rb"\s*(template\s*<[^(]*>)?([^=(]|operator\s*\S{0,2}=)*+\(.*\)[^=]*", re.DOTALL
)


class Item(NamedTuple):
    kind: str
    """"function", "declaration", "open" or "close" for a namespace, or "#" and a directive."""
    start: int
    stop: int


def as_source(text: str) -> bytes:
    if len(source := text.encode()) > MAX_CODE:
        raise Reject("too large to parse")
    return source if b"\n" in source else source.replace(b"\r", b"\n")


def edited(source: bytes, edits: Iterable[tuple[int, int, bytes]]) -> str:
    """With each (start, stop) replaced. The edits are in order."""
    parts, at = [], 0
    for start, stop, new in edits:
        parts += [source[at:start], new]
        at = stop
    return b"".join([*parts, source[at:]]).decode()


def skeleton(source: bytes) -> bytes:
    """Of the same length, with spaces for comments and for what is inside literals."""

    def blank(match: re.Match[bytes]) -> bytes:
        if match["literal"]:
            return b'"' + b" " * (len(match[0]) - 2) + b'"'
        return b" " * len(match[0]) if match["comment"] else match[0]

    return _TOKENS.sub(blank, source)


def strip_comments(_: str, text: str) -> str:
    """A comment that parts two tokens becomes a space."""
    source = as_source(text)

    def edit(start: int, stop: int) -> tuple[int, int, bytes]:
        before, after = source[max(start - 1, 0) : start], source[stop : stop + 1]
        return start, stop, b" " if before.strip() and after.strip() else b""

    return edited(source, (edit(*m.span()) for m in _TOKENS.finditer(source) if m["comment"]))


def strip_includes(_: str, which: str, text: str) -> str:
    found = DIRECTIVE.finditer(skeleton(source := as_source(text)))
    includes = [m for m in found if m[1] == b"include" and (which == "all" or b"<" not in m[2])]
    return edited(source, ((match.start(), match.end() + 1, b"") for match in includes))


def items(bare: bytes) -> Iterator[Item]:
    """The top level of a `skeleton`. What `#if 0` hides is left out. A last one may be "broken"."""
    depth = start = dead = 0
    depths: list[int] = []  # as each open #if began
    found: list[Item] = []
    kind = "declaration"
    for mark in _MARKS.finditer(bare):
        if (name := mark[1]) is not None:
            if name.startswith(b"if"):
                depths.append(depth)
                dead = dead or len(depths) * (mark[2].strip() == b"0")
            elif depths and name.startswith((b"el", b"endif")):
                dead *= dead != len(depths)
                depth = depth if name == b"endif" else depths[-1]
                depths = depths[: -1 if name == b"endif" else None]
            if not depth and (dead or not bare[start : mark.start()].strip() or name == b"endif"):
                _end(found, bare, "declaration", start, mark.start() * (not dead))
                found += [Item(f"#{name.decode()}", *mark.span())] * (not dead or b"if" in name)
                start = mark.end()
        elif dead:
            start = start if depth else mark.end()
        elif mark[0] == b"{":
            if not depth:
                head = _ASIDE.sub(b"", bare[start : mark.start()])
                if _OPENS.fullmatch(head):
                    start = _end(found, bare, "open", start, mark.end())
                    continue
                kind = "function" if _FUNCTION.fullmatch(head) else "declaration"
                if head.strip()[:1] in (b"", b","):  # after K&R's parameters, or `: a{1}`
                    while found and kind != "function" and found[-1].kind[0] in "df":
                        start = (earlier := found.pop()).start
                        kind = "function" if b"(" in bare[start : earlier.stop] else kind
            depth += 1
        elif mark[0] == b"}":
            if depth <= 1 and (not depth or kind == "function"):
                start = _end(found, bare, "function" if depth else "close", start, mark.end())
            depth = max(depth - 1, 0)
        elif not depth:
            start = _end(found, bare, "declaration", start, mark.end())
    if depth:
        _end(found, bare, "broken", start, len(bare))
    return iter(found)


def _end(found: list[Item], bare: bytes, kind: str, start: int, stop: int) -> int:
    if text := bare[start:stop].lstrip():
        found.append(Item(kind, stop - len(text), stop))
    return stop

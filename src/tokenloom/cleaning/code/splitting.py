"""One document for each function or kernel."""

import re
from collections.abc import Iterator

from tokenloom.cleaning.code.lexing import WORD, Item, as_source, items, skeleton
from tokenloom.cleaning.code.syntax import declared_name, parse, walk
from tokenloom.core.records import Reject

_KERNEL = re.compile(rb"[^{]*?\b(?:__)?kernel\b")
_NOTHING_INSIDE = re.compile(
    rb"^[ \t]*#[ \t]*if.*\n([ \t]*#[ \t]*el.*\n)*[ \t]*#[ \t]*endif.*\n", re.M
)
_ALWAYS = b""


def split(language: str, keep: str, text: str, *, kernels: bool) -> list[str | Reject]:
    """To `keep` the "context" is to put first the directives and declarations that it needs."""
    bare = skeleton(source := as_source(text))
    found, documents = list(items(bare)), list[str | Reject]()
    texts = [bare[item.start : item.stop] for item in found]
    declaring: dict[bytes, list[int]] = {}
    for number, item in enumerate(found):
        if item.kind == "broken":
            documents.append(Reject("unbalanced braces"))
        elif item.kind == "function" and (not kernels or _KERNEL.match(texts[number])):
            needed, todo = {number}, [number]
            while todo and declaring:
                words = {_ALWAYS, *WORD.findall(texts[todo.pop()])}
                more = {earlier for word in words for earlier in declaring.get(word, ())} - needed
                needed |= more
                todo += more
            documents.append(_joined(source, [found[n] for n in sorted(needed)]))
        for name in _declared(language, item, texts[number]) if keep == "context" else ():
            declaring.setdefault(name, []).append(number)
    return documents or [Reject("no kernel" if kernels else "no function")]


def _joined(source: bytes, needed: list[Item]) -> str:
    """With every condition and namespace closed that is still open."""
    lines, closers = [], []
    for item in needed:
        lines.append(source[item.start : item.stop].rstrip())
        if item.kind.startswith(("#if", "open")):
            closers.append(b"}" if item.kind == "open" else b"#endif")
        elif (closer := {"close": b"}", "#endif": b"#endif"}.get(item.kind)) in closers:
            del closers[len(closers) - 1 - closers[::-1].index(closer)]
    text, changed = b"\n".join([*lines, *reversed(closers), b""]), len(lines) - 1
    while changed:
        text, changed = _NOTHING_INSIDE.subn(b"", text)
    return text.decode()


def _declared(language: str, item: Item, text: bytes) -> Iterator[bytes]:
    if item.kind in ("#define", "#undef"):
        name = [*WORD.findall(text), _ALWAYS, _ALWAYS][1]
        yield _ALWAYS if name.startswith(b"_") or name == b"NDEBUG" else name  # headers look there
    elif item.kind not in ("function", "declaration") or text.startswith(b"using namespace"):
        yield _ALWAYS
    else:
        head = text.partition(b"{")[0] + b";" if item.kind == "function" else text
        root = parse(language, head)
        for node in walk(root):
            named = node.type in ("enumerator", "alias_declaration") or node.child_by_field_name(
                "body"
            )
            names = [node.child_by_field_name("name")] if named else []
            if node.type in ("declaration", "type_definition"):
                names += map(declared_name, node.children_by_field_name("declarator"))
            yield from (name.text for name in names if name)
        if root.has_error:  # a macro hides its shape, so any of its words may be the name
            yield from WORD.findall(head.partition(b"{")[0] + head.rpartition(b"}")[2])

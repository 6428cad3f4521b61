"""Split source code into one document for each function or kernel."""

import re
from collections.abc import Iterator

from tokenloom.cleaning.code.lexing import (
    CODE_KINDS,
    WORD,
    Item,
    blank_out,
    to_source,
    top_level_items,
)
from tokenloom.cleaning.code.syntax import declared_name, parse, walk
from tokenloom.core.records import Reject

_KERNEL = re.compile(rb"[^{]*?\b(?:__)?kernel\b")
_EMPTY_IF = re.compile(rb"^[ \t]*#[ \t]*if.*\n([ \t]*#[ \t]*el.*\n)*[ \t]*#[ \t]*endif.*\n", re.M)
_ALWAYS = b""  # a name that every function is taken to use


def split_functions(language: str, keep: str, text: str, *, kernels: bool) -> list[str | Reject]:
    """Return each function. With `keep="context"`, the declarations it needs come before it."""
    code = blank_out(source := to_source(text))
    items, documents = top_level_items(code), list[str | Reject]()
    texts = [code[item.start : item.stop] for item in items]
    declaring: dict[bytes, list[int]] = {}  # for each name, the earlier items that declare it
    for number, item in enumerate(items):
        if item.kind == "broken":
            documents.append(Reject("unbalanced braces"))
        elif item.kind == "function" and (not kernels or _KERNEL.match(texts[number])):
            needed = _dependencies(number, texts, declaring)
            documents.append(_join_items(source, [items[n] for n in sorted(needed)]))
        if keep == "context":
            for name in _declared_names(language, item, texts[number]):
                declaring.setdefault(name, []).append(number)
    return documents or [Reject("no kernel" if kernels else "no function")]


def _dependencies(number: int, texts: list[bytes], declaring: dict[bytes, list[int]]) -> set[int]:
    """Return an item and every item that declares a name it uses, directly or not."""
    needed, todo = {number}, [number]
    while todo and declaring:
        words = {_ALWAYS, *WORD.findall(texts[todo.pop()])}
        more = {earlier for word in words for earlier in declaring.get(word, ())} - needed
        needed |= more
        todo += more
    return needed


def _join_items(source: bytes, needed: list[Item]) -> str:
    """Join items, close open conditionals and namespaces, and drop empty conditionals."""
    lines, closers = [], []
    for item in needed:
        lines.append(source[item.start : item.stop].rstrip())
        if item.kind.startswith(("#if", "open")):
            closers.append(b"}" if item.kind == "open" else b"#endif")
        elif (closer := {"close": b"}", "#endif": b"#endif"}.get(item.kind)) in closers:
            del closers[len(closers) - 1 - closers[::-1].index(closer)]  # the innermost one
    text = b"\n".join([*lines, *reversed(closers), b""])
    changed = len(lines) - 1  # a function without context stays exactly as it is
    while changed:
        text, changed = _EMPTY_IF.subn(b"", text)
    return text.decode()


def _declared_names(language: str, item: Item, text: bytes) -> Iterator[bytes]:
    """Yield the names that an item declares."""
    if item.kind in ("#define", "#undef"):
        name = words[1] if len(words := WORD.findall(text)) > 1 else _ALWAYS
        yield _ALWAYS if name.startswith(b"_") or name == b"NDEBUG" else name  # headers read these
    elif item.kind not in CODE_KINDS or text.startswith(b"using namespace"):
        yield _ALWAYS
    else:
        head = text.partition(b"{")[0] + b";" if item.kind == "function" else text
        root = parse(language, head)
        for node in walk(root):
            field = node.child_by_field_name
            has_name = node.type in ("enumerator", "alias_declaration") or field("body")
            names = [field("name")] if has_name else []
            if node.type in ("declaration", "type_definition"):
                names += map(declared_name, node.children_by_field_name("declarator"))
            yield from (name.text for name in names if name)
        if root.has_error:  # a macro hides the syntax, so any word may be the declared name
            yield from WORD.findall(head.partition(b"{")[0] + head.rpartition(b"}")[2])

"""Steps that work on tree-sitter's syntax trees. They need no headers and no compiler."""

import importlib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from tokenloom.core.documents import Reject
from tokenloom.core.errors import UsageError

Node = Any
MAX_CODE = 4 << 20
"""Bytes in a document that is parsed or compiled."""
WORD = re.compile(rb"[A-Za-z_\x80-\xff$][\w\x80-\xff$]*")

_OPENCL_ONLY = re.compile(
    rb"\b(?:__)?(?:kernel|global|local|constant|private|generic|read_only|write_only|read_write)\b"
)
_KERNEL = re.compile(rb"\b(?:__)?kernel\b")
_HOLDERS = re.compile(
    "translation_unit|preproc_(if|el).*|namespace_def.*|declaration_list|linkage.*"
)
_DOES_SOMETHING = re.compile(".*_statement|for_range_loop|init_declarator")


def grammar_of(language: str) -> str:
    return "tree_sitter_cpp" if language == "c++" else "tree_sitter_c"


@cache
def parser(language: str) -> Any:
    try:
        import tree_sitter

        grammar = importlib.import_module(grammar_of(language))
    except ImportError:
        raise UsageError(
            "This cleaning step needs tree-sitter: pip install tree-sitter tree-sitter-c "
            "tree-sitter-cpp"
        ) from None
    return tree_sitter.Parser(tree_sitter.Language(grammar.language()))


def parse(language: str, text: str) -> tuple[bytes, Node]:
    """OpenCL is parsed as C, with `const` in place of each qualifier that C lacks."""
    if len(source := text.encode()) > MAX_CODE:
        raise Reject("too large to parse")
    as_c = source
    if language == "opencl":
        as_c = _OPENCL_ONLY.sub(lambda match: b"const".ljust(len(match[0])), source)
    return source, parser(language).parse(as_c).root_node


def walk(root: Node) -> Iterator[Node]:
    """In the order of the text, and to any depth."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def edited(source: bytes, edits: Iterable[tuple[int, int, bytes]]) -> str:
    """With each (start, stop) replaced. The edits are in order."""
    parts, at = [], 0
    for start, stop, new in edits:
        parts += [source[at:start], new]
        at = stop
    return b"".join([*parts, source[at:]]).decode()


_IN_A_DIRECTIVE = re.compile(rb""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(//(?:\\\r?\n|[^\r\n])*)""")


def strip_comments(language: str, text: str) -> str:
    source, root = parse(language, text)
    found = []
    for node in walk(root):
        if node.type == "comment":
            found.append((node.start_byte, node.end_byte - node.text.endswith(b"\r")))
        elif node.type == "preproc_arg":  # the grammar leaves a macro's body as it is
            matches = _IN_A_DIRECTIVE.finditer(source, node.start_byte, node.end_byte)
            found += [match.span() for match in matches if match[1]]

    def gap(start: int, stop: int) -> bytes:
        """A comment parts tokens, as a space does."""
        return b" " * bool(
            source[max(start - 1, 0) : start].strip() and source[stop : stop + 1].strip()
        )

    return edited(source, ((start, stop, gap(start, stop)) for start, stop in found))


def strip_includes(language: str, which: str, text: str) -> str:
    source, root = parse(language, text)
    includes = [node for node in walk(root) if node.type == "preproc_include"]
    if which == "local":
        includes = [
            n for n in includes if n.child_by_field_name("path").type != "system_lib_string"
        ]
    return edited(source, ((node.start_byte, node.end_byte, b"") for node in includes))


def require_statement(language: str, text: str) -> str:
    for node in walk(parse(language, text)[1]):
        if node.type == "compound_statement":
            parts = [c for child in node.named_children for c in (child, *child.named_children)]
            if any(
                _DOES_SOMETHING.fullmatch(part.type) and part.text != b";"
                for part in parts
                if part.type != "compound_statement"
            ):
                return text
    raise Reject("no statement")


def split(language: str, keep: str, text: str, *, kernels: bool) -> list[str]:
    """To `keep` the "context" is to put first the includes, and the declarations that it needs."""
    source, root = parse(language, text)
    items = list(_top_level(root))
    texts = [source[item.start_byte : _end(item)].rstrip() for item in items]
    declaring: dict[bytes, list[int]] = {}
    for number, item in enumerate(items if keep == "context" else ()):
        for name in [b""] if item.type in ("preproc_include", "preproc_call") else _declared(item):
            declaring.setdefault(name, []).append(number)
    documents = []
    for number, item in enumerate(items):
        function = item.named_children[-1] if item.type == "template_declaration" else item
        if function.type != "function_definition" or function.has_error:
            continue
        body = function.child_by_field_name("body")
        if body is None or (
            kernels and not _KERNEL.search(source, item.start_byte, body.start_byte)
        ):
            continue
        needed, todo = {number}, [number]
        while todo and declaring:
            words = {b"", *WORD.findall(texts[todo.pop()])}
            more = {n for word in words for n in declaring.get(word, ()) if n < number} - needed
            needed |= more
            todo += more
        documents.append(b"\n".join(texts[n] for n in sorted(needed)).decode() + "\n")
    if not documents:
        raise Reject("no kernel" if kernels else "no function")
    return documents


def _top_level(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        node = stack.pop()
        if node is root or node.type == "ERROR" or _HOLDERS.fullmatch(node.type):
            stack += reversed(node.named_children)
        else:
            yield node


def _end(item: Node) -> int:
    """`struct a {};` is two nodes."""
    after = item.next_sibling
    return int(after.end_byte if after and after.type == ";" else item.end_byte)


def declared_name(declarator: Node) -> Node:
    """The identifier inside the pointers, arrays and parentheses. None if there is none."""
    while declarator and not declarator.type.endswith("identifier"):
        inner = declarator.child_by_field_name("declarator")
        if inner is None and declarator.type.startswith(("parenth", "reference", "attributed")):
            inner = next((c for c in declarator.named_children if "modifier" not in c.type), None)
        declarator = inner
    return declarator


def _declared(item: Node) -> Iterator[bytes]:
    item = item.named_children[-1] if item.type == "template_declaration" else item
    names = list(map(declared_name, item.children_by_field_name("declarator")))
    names.append(item.child_by_field_name("name"))
    if item.type != "function_definition":
        defining = (
            n for n in walk(item) if n.type == "enumerator" or n.child_by_field_name("body")
        )
        names += [node.child_by_field_name("name") for node in defining]
    return (name.text for name in names if name)

"""tree-sitter's syntax trees, which need no headers and no compiler."""

import importlib
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from tokenloom.cleaning.code.lexing import as_source, skeleton
from tokenloom.core.errors import UsageError
from tokenloom.core.records import Reject

Node = Any

_OPENCL_ONLY = re.compile(
    rb"\b(?:__)?(?:kernel|global|local|constant|private|generic|read_only|write_only|read_write)\b"
)
_TYPE_AS_ARGUMENT = re.compile(rb"(va_arg\s*\([^(),]*,)([^()]+)")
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


def parse(language: str, bare: bytes) -> Node:
    """The tree of a `skeleton`. What the grammar lacks is replaced by something as long."""
    if language == "opencl":
        bare = _OPENCL_ONLY.sub(lambda match: b"const".ljust(len(match[0])), bare)
    bare = _TYPE_AS_ARGUMENT.sub(lambda match: match[1] + b"0".ljust(len(match[2])), bare)
    return parser(language).parse(bare).root_node


def walk(root: Node) -> Iterator[Node]:
    """In the order of the text, and to any depth."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def require_statement(language: str, text: str) -> str:
    for node in walk(parse(language, skeleton(as_source(text)))):
        if node.type == "compound_statement":
            parts = [c for child in node.named_children for c in (child, *child.named_children)]
            if any(
                _DOES_SOMETHING.fullmatch(part.type) and part.text != b";"
                for part in parts
                if part.type != "compound_statement"
            ):
                return text
    raise Reject("no statement")


def declared_name(declarator: Node) -> Node:
    """The identifier inside the pointers, arrays and parentheses. None if there is none."""
    while declarator and not declarator.type.endswith("identifier"):
        inner = declarator.child_by_field_name("declarator")
        if inner is None and declarator.type.startswith(("parenth", "reference", "attributed")):
            inner = next((c for c in declarator.named_children if "modifier" not in c.type), None)
        declarator = inner
    return declarator

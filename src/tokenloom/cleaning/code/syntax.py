"""Parse code with tree-sitter, which needs no headers and no compiler."""

import importlib
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from tokenloom.cleaning.code.lexing import blank_out, to_source
from tokenloom.core.errors import UsageError
from tokenloom.core.records import Reject

Node = Any  # `tree_sitter.Node`, whose own types make the text and every child optional

_OPENCL_ONLY = re.compile(
    rb"\b(?:__)?(?:kernel|global|local|constant|private|generic|read_only|write_only|read_write)\b"
)
_TYPE_AS_ARGUMENT = re.compile(rb"(va_arg\s*\([^(),]*,)([^()]+)")
_STATEMENT = re.compile(".*_statement|for_range_loop|init_declarator")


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


def parse(language: str, code: bytes) -> Node:
    """Parse code that went through `blank_out`. What the grammar lacks is overwritten in place."""
    if language == "opencl":
        code = _OPENCL_ONLY.sub(lambda match: b"const".ljust(len(match[0])), code)
    code = _TYPE_AS_ARGUMENT.sub(lambda match: match[1] + b"0".ljust(len(match[2])), code)
    return parser(language).parse(code).root_node


def walk(root: Node) -> Iterator[Node]:
    """Yield every node in source order. There is no recursion, so any depth is safe."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def require_statement(language: str, text: str) -> str:
    """Reject a text unless a block in it has a statement or an initialised declaration."""
    for node in walk(parse(language, blank_out(to_source(text)))):
        if node.type == "compound_statement":
            parts = [c for child in node.named_children for c in (child, *child.named_children)]
            if any(
                _STATEMENT.fullmatch(part.type) and part.text != b";"
                for part in parts
                if part.type != "compound_statement"
            ):
                return text
    raise Reject("no statement")


def declared_name(declarator: Node) -> Node:
    """Return the identifier inside a declarator's pointers, arrays and parentheses, or None."""
    while declarator and not declarator.type.endswith("identifier"):
        inner = declarator.child_by_field_name("declarator")
        if inner is None and declarator.type.startswith(("parenth", "reference", "attributed")):
            inner = next((c for c in declarator.named_children if "modifier" not in c.type), None)
        declarator = inner
    return declarator

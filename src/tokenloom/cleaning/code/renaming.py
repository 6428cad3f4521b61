"""Rename variables to a, b, c and functions to A, B, C, without changing what the code means.

Only names that the document itself defines are renamed, scope by scope. A name that a macro could
refer to stays as it is. In C++, only parameters and local variables are renamed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, product
from string import ascii_lowercase, ascii_uppercase

from tokenloom.cleaning.code.lexing import WORD, apply_edits, blank_out, to_source
from tokenloom.cleaning.code.syntax import Node, declared_name, parse, walk
from tokenloom.core.records import Reject

_SCOPES = re.compile(
    "compound_statement|(for|if|while|switch)_statement|for_range_loop|catch_clause"
    "|lambda_expression|function_definition|field_declaration_list"
)
_DECLARATIONS = re.compile("(optional_|variadic_)?(parameter_)?declaration|for_range_loop")
_NEVER_VARIABLES = re.compile("(struct|union|enum|class)_specifier|qualified_identifier|attribute")
_LIKE_A_MACRO = re.compile(rb"[A-Z_][A-Z0-9_]{2,}")
_RESERVED = {b"do", b"if", b"or", b"for", b"int", b"asm", b"and", b"not", b"new", b"try", b"I"}


@dataclass(eq=False)
class _Binding:
    is_function: bool = False
    owner: int | None = None  # the top-level item that it is local to; None for a global


Scope = dict[bytes, _Binding | None]  # None marks a name that is declared here but not renamed


def normalize_identifiers(language: str, text: str) -> str:
    code = blank_out(source := to_source(text))
    root = parse(language, code)
    if root.has_error:
        raise Reject("does not parse")
    frozen = _frozen_names(code, root)
    found = _resolve(root, {} if language == "c++" else _global_scope(root))
    uses = [(node, binding) for node, binding in found if node.text not in frozen]
    rest = apply_edits(code, ((node.start_byte, node.end_byte, b" ") for node, _ in uses)).encode()
    taken = _RESERVED | set(re.findall(rb"\b[A-Za-z]+\b", rest))
    bindings = list(dict.fromkeys(binding for _, binding in uses))
    functions, variables = _new_names(taken, ascii_uppercase), _new_names(taken, ascii_lowercase)
    globals_ = [binding for binding in bindings if binding.owner is None]
    names = {binding: next(functions if binding.is_function else variables) for binding in globals_}
    taken |= set(names.values())
    local_names = {binding.owner: _new_names(taken, ascii_lowercase) for binding in bindings}
    names |= {b: next(local_names[b.owner]) for b in bindings if b.owner is not None}
    return apply_edits(source, ((node.start_byte, node.end_byte, names[b]) for node, b in uses))


def _new_names(taken: set[bytes], alphabet: str) -> Iterator[bytes]:
    for size in count(1):
        for letters in product(alphabet, repeat=size):
            if (name := "".join(letters).encode()) not in taken:
                yield name


def _frozen_names(source: bytes, root: Node) -> set[bytes]:
    """Return the names that must stay, because scope rules may not tell what they refer to.

    These are words in directives, words that `##` could paste together, arguments of macros that
    may use them as fields or text, labels in assembly, and members of local classes.
    """
    frozen, pasted = {b"main"}, set[bytes]()
    takes_values: dict[bytes, bool] = {}  # whether a macro uses its arguments only as values
    for node in walk(root):
        kind, field = node.type, node.child_by_field_name
        if kind in ("preproc_def", "preproc_function_def", "preproc_call"):
            frozen.update(WORD.findall(node.text))
            pasted.update(*re.findall(rb"(\w*)\s*##\s*(?=(\w*))", node.text))
            if kind != "preproc_call":
                body = field("value").text if field("value") else b""
                takes_values[field("name").text] = not re.search(rb"[#.]|->|\w\s*\(", body)
        elif kind == "call_expression":
            callee = field("function").text
            if not takes_values.get(callee, not _LIKE_A_MACRO.fullmatch(callee)):
                frozen.update(WORD.findall(field("arguments").text))
        elif kind.startswith("gnu_asm") and field("symbol"):
            frozen.add(field("symbol").text)
        elif kind == "for_range_loop" and (name := declared_name(field("declarator"))):
            frozen.update({name.text} & set(WORD.findall(field("right").text)))
        elif kind == "field_declaration_list" and b"{" in node.text[1:] and _is_local(node):
            frozen.update(WORD.findall(node.text))
    if fragments := tuple(pasted - {b""}):
        words = set(WORD.findall(source))
        frozen.update(w for w in words if w.startswith(fragments) or w.endswith(fragments))
    return frozen


def _is_local(node: Node) -> bool:
    while node and node.type != "compound_statement":
        node = node.parent
    return node is not None


def _declarators(node: Node) -> Iterator[tuple[Node, bool]]:
    """Yield each name that a node declares, and whether the node also defines it."""
    external = any(child.text == b"extern" for child in node.children[:3])
    for declarator in node.children_by_field_name("declarator"):
        if (name := declared_name(declarator)) and name.type == "identifier":
            prototype = name.parent.type == "function_declarator" and node.type == "declaration"
            yield name, not (external or prototype) or node.type == "function_definition"


def _global_scope(root: Node) -> Scope:
    scope: Scope = {}
    stack = [root]
    while stack:
        node = stack.pop()
        if node is root or node.type.startswith("preproc_"):
            stack += node.named_children
        elif node.type in ("declaration", "function_definition"):
            for name in (name for name, defined in _declarators(node) if defined):
                scope.setdefault(name.text, _Binding(node.type == "function_definition"))
    return scope


def _resolve(root: Node, outermost: Scope) -> Iterator[tuple[Node, _Binding]]:
    """Yield each identifier that may be renamed, with its binding, in source order."""
    scopes, owner = [outermost], 0
    declaring: dict[int, bool] = {}  # by a declared name's offset, whether it is defined there
    # An entry is a node, its parent, and the declarator of the function that the node is in.
    stack: list[tuple[Node, Node, Node]] = [(root, root, None)]
    while stack:
        node, parent, function = stack.pop()
        if node is None:  # the end of a scope
            scopes.pop()
            continue
        kind = node.type
        if kind in ("identifier", "type_identifier"):
            if node.start_byte in declaring and len(scopes) > 1:
                defined = declaring[node.start_byte]
                binding = _Binding(owner=owner) if defined else outermost.get(node.text)
                scopes[-1].setdefault(node.text, binding)
            scope = next((scope for scope in reversed(scopes) if node.text in scope), outermost)
            if (binding := scope.get(node.text)) and not _NEVER_VARIABLES.fullmatch(parent.type):
                yield node, binding
            continue
        if _DECLARATIONS.fullmatch(kind):
            declaring |= {name.start_byte: defined for name, defined in _declarators(node)}
        elif kind == "parameter_list":  # K&R parameters are bare identifiers
            declaring |= {c.start_byte: True for c in node.children if c.type == "identifier"}
        elif kind in ("enumerator", "type_definition") and len(scopes) > 1:
            name = node.child_by_field_name("name" if kind == "enumerator" else "declarator")
            if name := declared_name(name):
                scopes[-1][name.text] = None
        if kind == "function_definition":
            name = declared_name(node.child_by_field_name("declarator"))
            function = name and name.parent
        elif kind == "lambda_expression":
            function = node.child_by_field_name("declarator")
        # A function's own parameters share its scope, but a prototype's get their own.
        if _SCOPES.fullmatch(kind) or (kind == "parameter_list" and parent != function):
            if len(scopes) == 1:
                owner += 1
            scopes.append({})
            stack.append((None, None, None))
        stack += [(child, node, function) for child in reversed(node.named_children)]

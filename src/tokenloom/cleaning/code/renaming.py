"""Normalising identifiers: variables become a, b, c, and functions A, B, C.

Only what the document itself defines is renamed, scope by scope, so the meaning stays. A name that
a macro could reach stays as it is. In C++, so does all but parameters and local variables.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, product
from string import ascii_lowercase

from tokenloom.cleaning.code.lexing import WORD, as_source, edited, skeleton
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
    owner: int | None = None
    """The top-level item that it is local to."""


Scope = dict[bytes, _Binding | None]


def normalize_identifiers(language: str, text: str) -> str:
    bare = skeleton(source := as_source(text))
    root = parse(language, bare)
    if root.has_error:
        raise Reject("does not parse")
    frozen = _frozen(bare, root)
    found = _resolve(root, {} if language == "c++" else _defined(root))
    uses = [(node, binding) for node, binding in found if node.text not in frozen]
    rest = edited(bare, ((node.start_byte, node.end_byte, b" ") for node, _ in uses)).encode()
    taken = _RESERVED | set(re.findall(rb"\b[A-Za-z]+\b", rest))
    bindings = list(dict.fromkeys(binding for _, binding in uses))
    functions, variables = _fresh(taken, upper=True), _fresh(taken, upper=False)
    names = {
        b: next(functions if b.is_function else variables) for b in bindings if b.owner is None
    }
    taken |= set(names.values())
    locals_: dict[int | None, Iterator[bytes]] = {}
    for binding in bindings:
        if binding not in names:
            names[binding] = next(locals_.setdefault(binding.owner, _fresh(taken, upper=False)))
    return edited(source, ((node.start_byte, node.end_byte, names[b]) for node, b in uses))


def _fresh(taken: set[bytes], *, upper: bool) -> Iterator[bytes]:
    for size in count(1):
        for letters in product(ascii_lowercase.upper() if upper else ascii_lowercase, repeat=size):
            if (name := "".join(letters).encode()) not in taken:
                yield name


def _frozen(source: bytes, root: Node) -> set[bytes]:
    """Names that may not mean what scopes say.

    Those are words in directives, what `##` could paste together, arguments of macros that may
    take them as fields or text, labels in assembly, and members of local classes.
    """
    frozen, pasted, takes_values = {b"main"}, set[bytes](), {}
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
    """Each name that it declares, and whether that is defined here."""
    external = any(child.text == b"extern" for child in node.children[:3])
    for declarator in node.children_by_field_name("declarator"):
        if (name := declared_name(declarator)) and name.type == "identifier":
            prototype = name.parent.type == "function_declarator" and node.type == "declaration"
            yield name, not (external or prototype) or node.type == "function_definition"


def _defined(root: Node) -> Scope:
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
    """Each identifier that stands for something to be renamed, in the order of the text."""
    scopes, owner = [outermost], 0
    declaring: dict[int, bool] = {}
    stack: list[tuple[Node, Node, Node]] = [(root, root, None)]
    while stack:
        node, parent, function = stack.pop()
        if node is None:
            scopes.pop()
            continue
        kind = node.type
        if kind in ("identifier", "type_identifier"):
            if node.start_byte in declaring and len(scopes) > 1:
                own = declaring[node.start_byte]
                binding = _Binding(owner=owner) if own else outermost.get(node.text)
                scopes[-1].setdefault(node.text, binding)
            scope = next((scope for scope in reversed(scopes) if node.text in scope), outermost)
            if (binding := scope.get(node.text)) and not _NEVER_VARIABLES.fullmatch(parent.type):
                yield node, binding
            continue
        if _DECLARATIONS.fullmatch(kind):
            declaring |= {name.start_byte: own for name, own in _declarators(node)}
        elif kind == "parameter_list":  # as K&R wrote them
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
        if _SCOPES.fullmatch(kind) or (kind == "parameter_list" and parent != function):
            owner += len(scopes) == 1
            scopes.append({})
            stack.append((None, None, None))
        stack += [(child, node, function) for child in reversed(node.named_children)]

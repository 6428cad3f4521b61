"""The static features of Grewe, Wang and O'Boyle (CGO 2013), counted on clang's syntax tree."""

import re
from collections import Counter
from typing import Any

import msgspec

from tokenloom.cleaning.code.compiler import clang
from tokenloom.core.records import Reject

_COUNTS = ("comp", "rational", "mem", "localmem", "coalesced", "atomic")
NAMES = (*_COUNTS, "F2:coalesced/mem", "F4:comp/mem")

Node = dict[str, Any]

_ARITHMETIC = {"+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^"}
_COMPARISONS = {"<", ">", "<=", ">=", "==", "!="}
_WRAPPERS = ("ImplicitCastExpr", "CStyleCastExpr", "ParenExpr")
_ATOMIC = re.compile("atom(ic)?_|__atomic_|__sync_")
_WORK_ITEM = ("get_global_id", "get_local_id")


def grewe(language: str, text: str) -> list[float]:
    """Count the features over all the functions that the document itself defines."""
    dump = clang(language, text, "-fsyntax-only", "-Xclang", "-ast-dump=json")
    counter = _GreweCounter(language)
    try:
        for declaration in msgspec.json.decode(dump).get("inner", ()):
            location = declaration.get("loc", {})
            if "includedFrom" not in location.get("expansionLoc", location):
                counter.visit(declaration)
    except (RecursionError, msgspec.DecodeError, ValueError):
        raise Reject("over the compiler's limits") from None
    counts, accesses = counter.counts, counter.counts["mem"]
    ratios = [counts[name] / accesses if accesses else 0.0 for name in ("coalesced", "comp")]
    return [*(counts[name] for name in _COUNTS), *ratios]


class _GreweCounter:
    def __init__(self, language: str) -> None:
        self.counts: Counter[str] = Counter()
        self._language = language
        self._strides: dict[str, int | None] = {}  # by the id of a variable's declaration

    def visit(self, node: Node, *, is_read: bool = True) -> None:
        kind, inner, operator = node.get("kind"), node.get("inner", []), node.get("opcode", "")
        if kind in ("FunctionTemplateDecl", "ClassTemplateDecl"):  # skip its instantiations
            inner = [child for child in inner if "Parm" not in child["kind"]][:1]
        takes_address = (kind, operator) == ("UnaryOperator", "&")
        reads_children = not takes_address and (is_read or kind != "ParenExpr")
        for child in inner:
            self.visit(child, is_read=reads_children)
        if not is_read:
            return
        if kind == "VarDecl" and inner:
            self._strides[node["id"]] = self._stride(inner[0])
        elif kind in ("BinaryOperator", "CompoundAssignOperator"):
            self.counts["rational"] += operator in _COMPARISONS
            self.counts["comp"] += operator.removesuffix("=") in _ARITHMETIC
            if operator not in _COMPARISONS and operator.endswith("="):
                target = _unwrap(inner[0]).get("referencedDecl", {}).get("id")
                self._strides[target] = self._stride(inner[1] if operator == "=" else node)
        elif kind == "AtomicExpr" or (kind == "CallExpr" and _ATOMIC.match(_callee(node))):
            self.counts["atomic"] += 1
        elif kind == "ArraySubscriptExpr" or (kind, operator) == ("UnaryOperator", "*"):
            self._count_access(node["type"]["qualType"], self._stride_sum(inner))
        elif kind == "MemberExpr" and node.get("isArrow"):
            self._count_access(
                inner[0]["type"]["qualType"].rpartition("*")[0], self._stride_sum(inner)
            )

    def _count_access(self, type_name: str, stride: int | None) -> None:
        if type_name.endswith("]"):  # this selects a row of an array, and reads no element yet
            return
        address_space = type_name.rpartition("*")[2]  # a pointer's own, not that of its target
        if "__local" in address_space:
            self.counts["localmem"] += 1
        elif "__global" in address_space or self._language != "opencl":
            self.counts["mem"] += 1
            self.counts["coalesced"] += stride == 1

    def _stride_sum(self, nodes: list[Node], sign: int = 1) -> int | None:
        strides: list[Any] = list(map(self._stride, nodes))
        return None if None in strides else strides[0] + sign * sum(strides[1:])

    def _stride(self, node: Node) -> int | None:
        """Return how much a value grows from one work-item to the next, or None if irregular."""
        node = _unwrap(node)
        kind, inner, operator = node.get("kind"), node.get("inner", []), node.get("opcode", "")
        if kind == "DeclRefExpr":
            return self._strides.get(node["referencedDecl"]["id"], 0)
        if kind == "CallExpr" and _callee(node) in _WORK_ITEM:
            return int(_unwrap(inner[1]).get("value") == "0")
        if len(inner) == 2 and operator in ("+", "+=", "-", "-="):
            return self._stride_sum(inner, -1 if operator[0] == "-" else 1)
        return 0 if all(self._stride(child) == 0 for child in inner) else None


def _unwrap(node: Node) -> Node:
    while node.get("kind") in _WRAPPERS:
        node = node["inner"][0]
    return node


def _callee(call: Node) -> str:
    return str(_unwrap(call["inner"][0]).get("referencedDecl", {}).get("name", ""))

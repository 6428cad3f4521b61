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

_COMPUTING = {"+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^"}
_COMPARING = {"<", ">", "<=", ">=", "==", "!="}
_TRANSPARENT = ("ImplicitCastExpr", "CStyleCastExpr", "ParenExpr")
_ATOMIC = re.compile("atom(ic)?_|__atomic_|__sync_")
_WORK_ITEM = ("get_global_id", "get_local_id")


def grewe(language: str, text: str) -> list[float]:
    """Summed over the functions that the document defines."""
    printed = clang(language, text, "-fsyntax-only", "-Xclang", "-ast-dump=json")
    counting = _Counting(language)
    try:
        for declaration in msgspec.json.decode(printed).get("inner", ()):
            place = declaration.get("loc", {})
            if "includedFrom" not in place.get("expansionLoc", place):
                counting.visit(declaration)
    except (RecursionError, msgspec.DecodeError, ValueError):
        raise Reject("over the compiler's limits") from None
    counts, accesses = counting.counts, counting.counts["mem"]
    ratios = [counts[name] / accesses if accesses else 0.0 for name in ("coalesced", "comp")]
    return [*(counts[name] for name in _COUNTS), *ratios]


class _Counting:
    def __init__(self, language: str) -> None:
        self.counts: Counter[str] = Counter()
        self._language = language
        self._strides: dict[str, int | None] = {}

    def visit(self, node: Node, *, is_read: bool = True) -> None:
        kind, inner, operator = node.get("kind"), node.get("inner", []), node.get("opcode", "")
        if kind in ("FunctionTemplateDecl", "ClassTemplateDecl"):  # without its instantiations
            inner = [child for child in inner if "Parm" not in child["kind"]][:1]
        addressed = (kind, operator) == ("UnaryOperator", "&") or (
            kind == "ParenExpr" and not is_read
        )
        for child in inner:
            self.visit(child, is_read=not addressed)
        if not is_read:
            return
        if kind == "VarDecl" and inner:
            self._strides[node["id"]] = self._stride(inner[0])
        elif kind in ("BinaryOperator", "CompoundAssignOperator"):
            self.counts["rational"] += operator in _COMPARING
            self.counts["comp"] += operator.removesuffix("=") in _COMPUTING
            if operator not in _COMPARING and operator.endswith("="):
                target = _bare(inner[0]).get("referencedDecl", {}).get("id")
                self._strides[target] = self._stride(inner[1] if operator == "=" else node)
        elif kind == "AtomicExpr" or (kind == "CallExpr" and _ATOMIC.match(_callee(node))):
            self.counts["atomic"] += 1
        elif kind == "ArraySubscriptExpr" or (kind, operator) == ("UnaryOperator", "*"):
            self._access(node["type"]["qualType"], self._sum(inner))
        elif kind == "MemberExpr" and node.get("isArrow"):
            self._access(inner[0]["type"]["qualType"].rpartition("*")[0], self._sum(inner))

    def _access(self, kind: str, stride: int | None) -> None:
        if kind.endswith("]"):  # a row of a table, and not yet an element
            return
        kind = kind.rpartition("*")[2]  # where the element lies, and not what it points to
        if "__local" in kind:
            self.counts["localmem"] += 1
        elif "__global" in kind or self._language != "opencl":
            self.counts["mem"] += 1
            self.counts["coalesced"] += stride == 1

    def _sum(self, nodes: list[Node], sign: int = 1) -> int | None:
        strides: list[Any] = list(map(self._stride, nodes))
        return None if None in strides else strides[0] + sign * sum(strides[1:])

    def _stride(self, node: Node) -> int | None:
        """How much the value grows from one work-item to the next. None if that is irregular."""
        node = _bare(node)
        kind, inner, operator = node.get("kind"), node.get("inner", []), node.get("opcode", "")
        if kind == "DeclRefExpr":
            return self._strides.get(node["referencedDecl"]["id"], 0)
        if kind == "CallExpr" and _callee(node) in _WORK_ITEM:
            return int(_bare(inner[1]).get("value") == "0")
        if len(inner) == 2 and operator in ("+", "+=", "-", "-="):
            return self._sum(inner, -1 if operator[0] == "-" else 1)
        return 0 if all(self._stride(child) == 0 for child in inner) else None


def _bare(node: Node) -> Node:
    while node.get("kind") in _TRANSPARENT:
        node = node["inner"][0]
    return node


def _callee(call: Node) -> str:
    return str(_bare(call["inner"][0]).get("referencedDecl", {}).get("name", ""))

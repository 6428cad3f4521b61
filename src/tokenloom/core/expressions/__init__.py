"""Conditions such as `score >= 3 and language in ["en", "de"]`.

Python's parser reads one, but nothing in it is ever run as code: `evaluation.py` walks the tree,
and computes on whole columns. Importing this package does not load pyarrow.
"""

import ast
import difflib
import re
import warnings
from collections.abc import Collection, Iterator

from tokenloom.core.errors import UsageError, one_line, quoted
from tokenloom.core.options import as_list
from tokenloom.core.spelling import option

MAX_LENGTH = 100_000
_MAX_DEPTH = 200
WORDS = {"true": True, "false": False, "null": None}
"""JSON's spellings of Python's constants."""

_STRING_OR_NAME = re.compile(r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|(`[^`]+`)""")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod)
_SLIPS = {
    r"(?<![=!<>])=(?!=)": "Compare with ==.",
    r"&|\||\b(AND|OR|NOT|IN|IS)\b|!(?!=)|~": "Write and, or, not, in and is, in lower case.",
    "<>": "Write !=.",
    "[‘’“”]": "Put straight quotes around text.",
}
_GRAMMAR = (
    "It may have comparisons, and, or, not, in, and + - * / // %. Put quotes around text, and "
    "backticks around an unusual name."
)


class Mistake(UsageError):
    """Something is wrong with an expression, or with the types of the values that it met."""


class Expression:
    """A parsed condition. `names` has the first node of each name that it uses."""

    def __init__(self, text: object) -> None:
        if not isinstance(text, str) or not text.strip() or len(text) > MAX_LENGTH:
            raise UsageError(
                f'{option("where")} takes a condition such as "score >= 3", of at most '
                f"{MAX_LENGTH:,} characters, not {quoted([text])}."
            )
        self.text = text.strip()
        # Each character stays in its place, so that a node's place leads back to the text.
        self._code = _STRING_OR_NAME.sub(lambda m: "_" * len(m[0]) if m[1] else m[0], self.text)
        self._code = re.sub("[\r\n]", " ", self._code)
        self.tree = self._parse()
        self.names: dict[str, ast.expr] = {}
        for node in self._names_in(self.tree, 0):
            self.names.setdefault(self.name_of(node), node)

    def name_of(self, node: ast.expr) -> str:
        """Return the name that a node spells, as it was written, but without backticks."""
        if isinstance(node, ast.Attribute):
            rest = self.text[self._span(node.value)[1] : self._span(node)[1]]
            return f"{self.name_of(node.value)}.{rest.partition('.')[2].strip().strip('`')}"
        return self.source_of(node).strip("`")

    def source_of(self, node: ast.expr) -> str:
        return self.text[slice(*self._span(node))]

    def mistake(self, node: ast.expr, problem: str) -> Mistake:
        return self._mistake_at(self._span(node)[0], problem)

    def require_names(self, known: Collection[str], noun: str) -> None:
        """Raise at the first name that is not `known`. `noun` is "attribute" or "field"."""
        for name in self.names:
            if name not in known:
                raise self.unknown(name, known, noun)

    def unknown(self, name: str, known: Collection[str], noun: str) -> Mistake:
        near = difflib.get_close_matches(name, list(known), n=1)
        advice = f"Did you mean {quoted(near)}?" if near else "If it is text, put it in quotes."
        if not known:
            advice = f"The data has no {noun}s at all."
        listed = f" (there are {quoted(known, limit=30)})" if known else ""
        return self.mistake(
            self.names[name], f"there is no {noun} {quoted([name])}{listed}. {advice}"
        )

    def _span(self, node: ast.expr) -> tuple[int, int]:
        """Return where a node starts and ends in the text. The parser counts bytes."""
        if self._code.isascii():
            return node.col_offset, node.end_col_offset or 0
        code = self._code.encode()
        return len(code[: node.col_offset].decode()), len(code[: node.end_col_offset].decode())

    def _mistake_at(self, at: int, problem: str) -> Mistake:
        shown = one_line(self.text[max(at - 60, 0) : at + 60])
        return Mistake(f"In the condition `{shown}`, at character {at + 1}: {problem}")

    def _slip(self) -> Mistake | None:
        """Find a habit from another language, such as = for ==."""
        bare = _STRING_OR_NAME.sub(lambda match: " " * len(match[0]), self.text)
        for pattern, advice in _SLIPS.items():
            if found := re.search(pattern, bare):
                return self._mistake_at(
                    found.start(), f"{quoted([found[0]])} is not known. {advice}"
                )
        return None

    def _parse(self) -> ast.expr:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self._code, mode="eval").body
        except SyntaxError as error:
            at = min((error.offset or len(self.text) + 1) - 1, len(self.text))
            raise self._slip() or self._mistake_at(at, f"{error.msg}. {_GRAMMAR}") from None
        except (ValueError, RecursionError, MemoryError):
            raise self._mistake_at(0, f"it cannot be parsed. {_GRAMMAR}") from None

    def _names_in(self, node: ast.expr, depth: int) -> Iterator[ast.expr]:
        """Yield the nodes that are names, and raise at anything outside the grammar."""
        if depth > _MAX_DEPTH:
            raise self.mistake(node, "it is nested too deeply.")
        parts: list[ast.expr] = []
        match node:
            case ast.Name(id=word) if word in WORDS:
                pass
            case ast.Name() | ast.Attribute() if _is_name(node):
                yield node
            case ast.Constant(value=None | int() | float() | str()):
                pass
            case ast.BoolOp(values=parts):
                pass
            case ast.UnaryOp(op=ast.Not() | ast.USub() | ast.UAdd()):
                parts = [node.operand]
            case ast.BinOp() if isinstance(node.op, _ARITHMETIC):
                parts = [node.left, node.right]
            case ast.Compare():
                parts = [node.left]
                for operator, right in zip(node.ops, node.comparators, strict=True):
                    is_in = isinstance(operator, ast.In | ast.NotIn)
                    is_list = isinstance(right, ast.List | ast.Tuple | ast.Set)
                    parts += getattr(right, "elts", []) if is_in and is_list else [right]
            case _:
                found = quoted([self.source_of(node)])
                raise self._slip() or self.mistake(node, f"{found} is not allowed. {_GRAMMAR}")
        for part in parts:
            yield from self._names_in(part, depth + 1)


def all_of(conditions: object) -> str:
    """Check a condition, or several, and return one that holds where all do."""
    texts = [Expression(text).text for text in as_list(conditions) or [conditions]]
    return texts[0] if len(texts) == 1 else " and ".join(f"({text})" for text in texts)


def _is_name(node: ast.expr) -> bool:
    """Tell whether a node is `a` or `a.b`."""
    for _ in range(_MAX_DEPTH):
        node = node.value if isinstance(node, ast.Attribute) else node
    return isinstance(node, ast.Name)

"""Compute a condition on Arrow columns.

A missing value is null, as in SQL: what is computed from it is null too, and a row is chosen only
where the result is true. A binary column holds cells of CSV, which take the type that they meet.
"""

import ast
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.core.errors import quoted
from tokenloom.core.expressions import WORDS, Expression
from tokenloom.core.values import bare_cells

Value = Any
"""An array, a chunked array or a scalar of Arrow."""

_NUMBER, _TEXT, _TRUTH, _CELL, _NULL = "a number", "text", "true or false", "a cell", "null"
_NESTED = "a list or an object"
_COMPARISONS = {
    ast.Eq: "equal",
    ast.Is: "equal",
    ast.NotEq: "not_equal",
    ast.IsNot: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_UNKNOWN = pa.nulls(1, pa.bool_())[0]


def evaluate(expression: Expression, columns: Mapping[str, Value], count: int) -> NDArray[np.bool_]:
    """Tell which of `count` rows meet the condition. Raise `Mistake` if the types do not fit it."""
    result = _Evaluation(expression, columns).condition(expression.tree)
    if isinstance(result, pa.Scalar):
        return np.full(count, bool(result.as_py()))
    # The buffer is read by hand, since `to_numpy` and `fill_null` would import pandas.
    flags = pc.and_kleene(result, pc.is_valid(result)).cast(pa.uint8())
    parts = flags.chunks if isinstance(flags, pa.ChunkedArray) else [flags]
    lots = (np.frombuffer(p.buffers()[1], bool, len(p), p.offset) for p in parts if len(p))
    return np.concatenate([np.empty(0, bool), *lots])


def as_column(values: list[Any]) -> Value:
    """Make a column of values from records. They all have one Python type."""
    if isinstance(values[0], list | dict | tuple):
        return pa.array([[]] * len(values))
    if isinstance(values[0], str):
        encoded = [value.encode(errors="replace") for value in values]
        return pa.array(encoded, pa.large_string())
    for kind in (None, pa.uint64()):
        with suppress(OverflowError):
            return pa.array(values, kind, from_pandas=True)
    return pa.array(list(map(float, map(str, values))))


class _Evaluation:
    def __init__(self, expression: Expression, columns: Mapping[str, Value]) -> None:
        self._expression, self._columns = expression, columns

    def condition(self, node: ast.expr) -> Value:
        value = self._value(node)
        if _kind(value) not in (_TRUTH, _CELL, _NULL):
            raise self._wrong(node, f"is {_kind(value)}, and not a condition. Compare it")
        return self._computed(node, _as_kind, value, _TRUTH)

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=constant):
                return self._computed(node, _scalar, constant)
            case ast.Name(id=word) if word in WORDS:
                return pa.scalar(WORDS[word])
            case ast.BoolOp(op=operator, values=parts):
                join = pc.and_kleene if isinstance(operator, ast.And) else pc.or_kleene
                return reduce(join, map(self.condition, parts))
            case ast.UnaryOp(op=ast.Not()):
                return pc.invert(self.condition(node.operand))
            case ast.UnaryOp(op=sign):
                change = ast.Sub() if isinstance(sign, ast.USub) else ast.Add()
                return self._computed(
                    node, _calculate, change, _scalar(0), self._number(node.operand)
                )
            case ast.BinOp():
                sides = self._number(node.left), self._number(node.right)
                return self._computed(node, _calculate, node.op, *sides)
            case ast.Compare():
                lefts = [node.left, *node.comparators]
                links = zip(lefts, node.ops, node.comparators, strict=False)
                return reduce(pc.and_kleene, (self._compare(*link) for link in links))
        return self._columns[self._expression.name_of(node)]

    def _number(self, node: ast.expr) -> Value:
        if _kind(value := self._value(node)) in (_TEXT, _NESTED):
            raise self._wrong(node, f"is {_kind(value)}, and arithmetic needs numbers")
        return self._computed(node, _as_kind, value, _NUMBER)

    def _compare(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Value:
        if isinstance(operator, ast.In | ast.NotIn):
            found = self._is_in(left, right)
            return found if isinstance(operator, ast.In) else pc.invert(found)
        name, sides = _COMPARISONS[type(operator)], (self._value(left), self._value(right))
        if name in ("equal", "not_equal") and any(map(_is_none, sides)):
            other = sides[0] if _is_none(sides[1]) else sides[1]
            return pc.is_null(other) if name == "equal" else pc.is_valid(other)
        if _NULL in map(_kind, sides):
            return _UNKNOWN
        return pc.call_function(name, self._alike(left, right, *sides))

    def _is_in(self, left: ast.expr, right: ast.expr) -> Value:
        value = self._value(left)
        if not isinstance(right, ast.List | ast.Tuple | ast.Set):
            return self._is_part_of(left, value, right)
        items = [self._value(item) for item in right.elts]
        if not all(isinstance(item, pa.Scalar) for item in items):
            raise self._wrong(right, "must list values, and not names. Put quotes around text")
        found = pc.if_else(pc.is_null(value), any(map(_is_none, items)) or _UNKNOWN, False)
        for kind in dict.fromkeys(item.type for item in items if item.is_valid):
            if _kind(value) != _NULL:
                own = pa.array([item.as_py() for item in items if item.type == kind], kind)
                needle, listed = self._alike(left, right, value, own)
                found = pc.or_kleene(found, pc.is_in(needle, value_set=listed))
        return found

    def _is_part_of(self, left: ast.expr, part: Value, right: ast.expr) -> Value:
        whole = self._value(right)
        if not isinstance(part, pa.Scalar) or _kind(part) != _TEXT:
            raise self._wrong(
                right, "is no list. Write a in ['x', 'y'], or 'x' in a for a part of a"
            )
        if _kind(whole) in (_NUMBER, _TRUTH, _NESTED):
            raise self._wrong(right, f"is {_kind(whole)}, and not text")
        return pc.match_substring(self._computed(left, _as_kind, whole, _TEXT), part.as_py())

    def _alike(self, left: ast.expr, right: ast.expr, *sides: Value) -> list[Value]:
        """Give the two sides of a comparison one type."""
        kinds = [_kind(side) for side in sides]
        if _NESTED in kinds or (_TEXT in kinds and not set(kinds) <= {_TEXT, _CELL}):
            other = quoted([self._expression.source_of(right)])
            raise self._wrong(
                left, f"is {kinds[0]}, but is compared with {other}, which is {kinds[1]}"
            )
        if kinds == [_CELL, _CELL]:
            try:
                return _same_numbers(*(_as_kind(side, _NUMBER) for side in sides))
            except pa.ArrowInvalid:
                kinds = [_TEXT]
        kind = next(kind for kind in (_TEXT, _NUMBER, _TRUTH) if kind in kinds)
        cast = [self._computed(left, _as_kind, side, kind) for side in sides]
        return list(self._computed(left, _same_numbers, *cast)) if kind == _NUMBER else cast

    def _computed(self, node: ast.expr, function: Callable[..., Value], *arguments: Any) -> Value:
        try:
            return function(*arguments)
        except (pa.ArrowInvalid, OverflowError, UnicodeError) as error:
            raise self._wrong(node, f"cannot be computed: {quoted([error])}") from None

    def _wrong(self, node: ast.expr, problem: str) -> Exception:
        source = quoted([self._expression.source_of(node)])
        return self._expression.mistake(node, f"{source} {problem}.")


def _scalar(constant: object) -> Value:
    """Make a scalar. Numbers avoid `pa.scalar`, which imports pandas if that is installed."""
    if isinstance(constant, bool) or not isinstance(constant, int | float):
        return pa.scalar(constant)
    kind = "f8" if isinstance(constant, float) else "u8" if constant >= 1 << 63 else "i8"
    buffers = [None, pa.py_buffer(np.array([constant], kind))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(kind), 1, buffers)[0]


def _is_none(value: Value) -> bool:
    return isinstance(value, pa.NullScalar)


def _kind(value: Value) -> str:
    if pa.types.is_integer(value.type) or pa.types.is_floating(value.type):
        return _NUMBER
    if pa.types.is_list(value.type):
        return _NESTED
    return {pa.bool_(): _TRUTH, pa.binary(): _CELL, pa.null(): _NULL}.get(value.type, _TEXT)


def _as_kind(value: Value, kind: str) -> Value:
    if _kind(value) == _CELL and kind != _TEXT:
        value = bare_cells(value.cast(pa.string()))
        if kind == _NUMBER:
            try:
                return value.cast(pa.int64())
            except pa.ArrowInvalid:
                return value.cast(pa.float64())
    if kind == _NUMBER:
        return value if _kind(value) == _NUMBER else value.cast(pa.int64())
    return value.cast(pa.bool_() if kind == _TRUTH else pa.large_string())


def _same_numbers(*sides: Value) -> list[Value]:
    types = {side.type for side in sides}
    if pa.float64() in types:
        return [pc.cast(side, pa.float64(), safe=False) for side in sides]
    return [side.cast(pa.uint64()) for side in sides] if len(types) > 1 else list(sides)


def _calculate(operator: ast.operator, left: Value, right: Value) -> Value:
    """Calculate as Python does, but give null for a division by zero, and raise on overflow."""
    if isinstance(operator, ast.Div):
        left = pc.cast(left, pa.float64(), safe=False)
    left, right = _same_numbers(left, right)
    plain = {ast.Add: "add_checked", ast.Sub: "subtract_checked", ast.Mult: "multiply_checked"}
    if name := plain.get(type(operator)):
        return pc.call_function(name, [left, right])
    zero = pa.scalar(0, left.type)
    right = pc.if_else(pc.equal(right, zero), pa.scalar(None, right.type), right)
    quotient = pc.divide_checked(left, right)
    if isinstance(operator, ast.Div):
        return quotient
    if left.type == pa.float64():
        quotient = pc.floor(quotient)
    else:  # Arrow rounds towards zero, and Python downwards
        is_inexact = pc.not_equal(pc.multiply(quotient, right), left)
        is_negative = pc.xor(pc.less(left, zero), pc.less(right, zero))
        quotient = pc.subtract(quotient, pc.and_(is_inexact, is_negative).cast(left.type))
    if isinstance(operator, ast.FloorDiv):
        return quotient
    return pc.subtract(left, pc.multiply(quotient, right))

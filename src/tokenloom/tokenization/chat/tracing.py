"""Prove that a template only copies the texts of messages, so that it need not run for each record.

The template runs once with a placeholder for each text, in a sandbox that sees every operation on
one. Copying and joining are harmless. Searching a text for a fixed string, or stripping it, gives
a condition that real texts must meet. Anything else, such as taking its length, ends the proof.
"""

import functools
import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import jinja2
from jinja2 import nodes, runtime, utils
from jinja2.visitor import NodeTransformer

from tokenloom.tokenization.chat.rendering import Sandbox

PLACEHOLDER = re.compile("\ufdd4([0-9]+)\ufdd5")
ESCAPED = "\\ufdd4"
"""What `repr` makes of a placeholder's start."""

_OF_TYPE = frozenset(
    """defined undefined none string mapping iterable sequence number integer float boolean true
    false callable default d""".split()  # noqa: SIM905
)
"""Tests and filters that look at no more than a value's type, and whether it is empty."""
_OF_LISTS = frozenset(
    """length count first last list reverse items map select reject selectattr rejectattr
    """.split()  # noqa: SIM905
)
"""Filters that hand a container's items on, to tests and filters that are watched in their turn."""
_EQUALITY = frozenset(["eq", "equalto", "==", "ne", "!="])
_SEARCHES = frozenset(["startswith", "endswith", "split", "rsplit", "replace", "find", "count"])
_STRIPS = frozenset(["trim", "strip", "lstrip", "rstrip"])
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "in": lambda item, container: item in container,
    "notin": lambda item, container: item not in container,
}


def placeholder(number: int) -> str:
    return f"\ufdd4{number}\ufdd5"


@dataclass
class Conditions:
    """What texts must be like, besides not empty, to render as their placeholders did."""

    is_proved: bool = True
    absent: set[str] = field(default_factory=set)
    """No text may hold one of these."""
    stripped: bool = False
    """Whether no text may begin or end with white space."""

    def hold_for(self, texts: list[str]) -> bool:
        if not (self.is_proved and all(texts)):
            return False
        if self.stripped and texts != list(map(str.strip, texts)):
            return False
        joined = "\ufdd4".join(texts) if self.absent else ""
        return not (joined and any(needle in joined for needle in self.absent))


def _has_text(value: object) -> bool:
    """Tell whether a value may depend on a message's text."""
    if isinstance(value, str):
        return "\ufdd4" in value or ESCAPED in value
    if isinstance(value, dict):
        return any(map(_has_text, value.items()))
    if isinstance(value, list | tuple):
        return any(map(_has_text, value))
    return not isinstance(value, int | float | range | jinja2.Undefined | None)


class TracingSandbox(Sandbox):
    """It renders as `Sandbox` does, and adds to `conditions` on the way."""

    intercepted_binops = frozenset(["%", "*"])

    def __init__(self) -> None:
        super().__init__()
        self.conditions = Conditions()
        for table in (self.filters, self.tests):
            table.update({name: self._watched(name, function) for name, function in table.items()})
        self.filters |= {"_compare": self._compare, "_opaque": self._opaque, "_items": self._items}

    def prepare(self, tree: nodes.Template) -> jinja2.Template:
        return self.from_string(_Instrument().visit(tree).set_environment(self))

    def _opaque(self, value: Any) -> Any:
        """Note that the template looks into a value in a way that is not followed."""
        self.conditions.is_proved &= not _has_text(value)
        return value

    def _items(self, value: Any) -> Any:
        """Note that the template takes a value apart, which is harmless unless it is a text."""
        return self._opaque(value) if isinstance(value, str) else value

    def _search(self, text: object, needles: Iterable[object]) -> None:
        """Note a search that finds nothing in a placeholder, and so must find nothing in a text."""
        is_whole = isinstance(text, str) and PLACEHOLDER.fullmatch(text)
        for needle in needles:
            if is_whole and isinstance(needle, str) and needle not in str(text):
                self.conditions.absent.add(self._opaque(needle))
            else:
                self.conditions.is_proved = False

    def _equal(self, left: object, right: object) -> None:
        for one, other in ((left, right), (right, left)):
            if not _has_text(one) or isinstance(one, str) != isinstance(other, str):
                continue
            if other not in ("", None, [], {}) and not isinstance(other, jinja2.Undefined):
                self._search(one, [other])

    def _compare(self, left: Any, name: str, right: Any) -> Any:
        if name in _EQUALITY:
            self._equal(left, right)
        elif isinstance(right, str):
            self._search(right, [left]) if _has_text(right) else self._opaque(left)
        elif isinstance(right, list | tuple | dict):
            for item in right:
                self._equal(left, item)
        else:
            self._opaque([left, right])
        return _COMPARISONS[name](left, right)

    def _apply(self, name: str, value: object, arguments: list[Any]) -> None:
        """Note a filter, a test or a string's method."""
        if name in _OF_TYPE or (name in _OF_LISTS and not isinstance(value, str)):
            return
        if name in _EQUALITY and arguments:
            self._equal(value, arguments[0])
            return
        self._opaque(arguments)
        if not (isinstance(value, str) and _has_text(value)) or ESCAPED in value:
            self._opaque(value)
        elif name in _STRIPS and all(isinstance(a, str) and a.isspace() for a in arguments):
            self.conditions.stripped = True
        elif name in _SEARCHES and arguments:
            self._search(value, arguments[:1])
        elif name != "string":
            self.conditions.is_proved = False

    def _watched(self, name: str, function: Any) -> Any:
        skipped = int(hasattr(function, "jinja_pass_arg"))  # Jinja passes it a context first

        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            # The filter `count` is a length, unlike the method of that name.
            own = "length" if name == "count" else name
            self._apply(own, args[skipped], [*args[skipped + 1 :], *kwargs.values()])
            return function(*args, **kwargs)

        return watched

    def call(self, context: runtime.Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner = getattr(function, "__self__", None)
        given = [*args, *(v for k, v in kwargs.items() if k not in ("_loop_vars", "_block_vars"))]
        if isinstance(owner, dict):
            self._opaque(args[:1])
        elif not (isinstance(function, runtime.Macro) or function is utils.Namespace):
            self._apply(
                f"{getattr(function, '__name__', '')}" if isinstance(owner, str) else "",
                owner,
                given,
            )
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: runtime.Context, operator: str, left: Any, right: Any) -> Any:
        return super().call_binop(context, operator, self._opaque(left), self._opaque(right))

    def getitem(self, obj: Any, argument: Any) -> Any:
        # A name is no index: a text has no such item, whatever it says.
        obj = obj if isinstance(argument, str) else self._items(obj)
        return super().getitem(obj, self._opaque(argument))


def _through(name: str, node: nodes.Node, *arguments: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)


class _Instrument(NodeTransformer):
    """Sends operations that Jinja compiles to plain Python through the sandbox's filters."""

    def generic_visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        node = super().generic_visit(node)
        if isinstance(node, nodes.Compare):
            if len(node.ops) == 1 and (only := node.ops[0]).op in _COMPARISONS:
                return _through("_compare", node.expr, nodes.Const(only.op), only.expr)
            for part in [node, *node.ops]:
                part.expr = _through("_opaque", part.expr)  # type: ignore[attr-defined]
        elif isinstance(node, nodes.For):
            node.iter = _through("_items", node.iter)
        elif (isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)) or (
            isinstance(node, nodes.Assign) and isinstance(node.target, nodes.Tuple)
        ):
            node.node = _through("_items", node.node)
        elif isinstance(node, nodes.Pair):
            node.key = _through("_opaque", node.key)
        elif getattr(node, "dyn_args", None):
            node.dyn_args = _through("_opaque", node.dyn_args)
        return node

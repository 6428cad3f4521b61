"""The filters' rules with the user's own limits. NumPy applies them, since it starts quickly."""

import math
import operator
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.errors import UsageError, one_of
from tokenloom.core.spelling import either, option
from tokenloom.curation.filters import FILTERS, FilterRule

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_SWITCHES = {"on": True, "true": True, "off": False, "false": False, "none": False}
_RULES = option("rules", flag="--rule")


@dataclass(frozen=True)
class Limit:
    """A rule as a comparison of one statistic. Without a comparison, it must be false."""

    reason: str
    attribute: str
    comparison: str | None = None
    bound: float = 0

    @classmethod
    def of(cls, rule: FilterRule) -> "Limit":
        if rule.keeps.startswith("not "):
            return cls(rule.reason, rule.attribute)
        _, comparison, bound = rule.keeps.split()
        return cls(rule.reason, rule.attribute, comparison, float(bound))

    @property
    def keeps(self) -> str:
        if self.comparison is None:
            return f"not {self.attribute}"
        return f"{self.attribute} {self.comparison} {repr(self.bound).removesuffix('.0')}"

    def passes(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Compare in double precision, as `where` does."""
        compare = _COMPARISONS.get(self.comparison or "", operator.eq)
        return np.asarray(compare(values, np.float64(self.bound)))


def chosen_rules(sets: Iterable[str], changes: Iterable[str] | Mapping[str, object]) -> list[Limit]:
    """List the rules of the sets as changed, and then those that only `changes` names."""
    known = {rule.reason: Limit.of(rule) for own in FILTERS.values() for rule in own.rules}
    chosen = {rule.reason: known[rule.reason] for name in sets for rule in FILTERS[name].rules}
    for name, given in changes.items() if isinstance(changes, Mapping) else map(_pair, changes):
        spelled = str(name).strip().replace("_", "-")
        if readers := [reason for reason, rule in known.items() if rule.attribute == name]:
            raise UsageError(
                f'"{name}" is an attribute, and {_RULES} takes a rule: {" or ".join(readers)}.'
            )
        rule = known[one_of(f"A name in {_RULES}", spelled, known)]
        if (value := _value_of(rule, given)) is False:
            if not chosen.pop(rule.reason, None):
                home = next(n for n, own in FILTERS.items() if rule in map(Limit.of, own.rules))
                raise UsageError(
                    f'The rule "{rule.reason}" is off already: it belongs to the set "{home}". '
                    f"Leave it out of {_RULES}, or name the rule that you meant."
                )
        else:
            chosen[rule.reason] = rule if value is True else replace(rule, bound=value)
    return list(chosen.values())


def _pair(text: object) -> tuple[str, str]:
    if not isinstance(text, str) or "=" not in text:
        example = either('{"few-words": 20}', "few-words=20")
        raise UsageError(f"{_RULES} takes a rule and its limit, as in {example}, not {text!r}.")
    name, _, value = text.partition("=")
    return name, value


def _value_of(rule: Limit, given: Any) -> float | bool:
    if (switch := _SWITCHES.get(str(given).strip().lower())) is not None:
        return switch
    with suppress(TypeError, ValueError):
        if rule.comparison and math.isfinite(number := float(given)):
            return number
    kinds = "a number, on or off" if rule.comparison else "on or off"
    raise UsageError(
        f'The rule "{rule.reason}" keeps {rule.keeps}. In {_RULES} it takes {kinds}, not {given!r}.'
    )

"""Objectives: what the model is asked to predict. A new one is a module and an entry below."""

from tokenloom.core.errors import UsageError
from tokenloom.loading.objectives.base import Objective
from tokenloom.loading.objectives.causal import Causal
from tokenloom.loading.objectives.holes import Holes
from tokenloom.loading.objectives.masked import Masked
from tokenloom.loading.objectives.span_corruption import SpanCorruption

__all__ = ["OBJECTIVES", "Causal", "Holes", "Masked", "Objective", "SpanCorruption", "as_objective"]

OBJECTIVES: dict[str, type[Objective]] = {
    kind._name: kind for kind in (Causal, Masked, Holes, SpanCorruption)
}


def as_objective(choice: Objective | None) -> Objective:
    if not isinstance(choice, Objective | None):
        *others, last = (f"tl.{kind.__name__}()" for kind in OBJECTIVES.values())
        raise UsageError(f"objective must be {', '.join(others)} or {last}, not {choice!r}.")
    return choice or Causal()

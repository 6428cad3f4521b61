"""Objectives: what the model is asked to predict. A new one is a module and an entry below."""

from tokenloom.core.errors import UsageError
from tokenloom.loading.objectives.base import Objective
from tokenloom.loading.objectives.causal import Causal
from tokenloom.loading.objectives.custom import CustomObjective
from tokenloom.loading.objectives.fim import FIM
from tokenloom.loading.objectives.holes import Holes
from tokenloom.loading.objectives.masked import Masked
from tokenloom.loading.objectives.span_corruption import SpanCorruption

__all__ = [
    "FIM",
    "OBJECTIVES",
    "Causal",
    "Holes",
    "Masked",
    "Objective",
    "SpanCorruption",
    "as_objective",
]

_PUBLIC = Causal, FIM, Masked, SpanCorruption, Holes
OBJECTIVES: dict[str, type[Objective]] = {kind._name: kind for kind in (*_PUBLIC, CustomObjective)}


def as_objective(choice: Objective | None) -> Objective:
    if choice is None:
        return Causal()
    if not isinstance(choice, Objective):
        known = ", ".join(f"tl.{kind.__name__}()" for kind in _PUBLIC)
        raise UsageError(
            f"objective must be {known} or an instance of your own tl.Objective, not {choice!r}."
        )
    name, has_code = type(choice).__qualname__, callable(getattr(choice, "apply", None))
    if isinstance(choice, tuple(OBJECTIVES.values())):
        if has_code:
            raise UsageError(
                f"{name} extends a built-in objective, which would not call its apply. Make it a "
                "subclass of tl.Objective."
            )
        return choice
    if not has_code:
        raise UsageError(
            f"{name} has no method apply(self, batch, random). See help(tl.Objective)."
        )
    return CustomObjective.of(choice)

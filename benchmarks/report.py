"""Results, and the table that they end up in."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Result:
    """One line of the table. A target bounds the ratio if there is a baseline, else the figure."""

    what: str
    unit: str
    ours: float
    against: tuple[str, float] | None = None
    target: tuple[Literal["at least", "at most", "under"], float] | None = None

    @property
    def judged(self) -> float:
        return self.ours / self.against[1] if self.against else self.ours

    @property
    def met(self) -> bool:
        if self.target is None:
            return True
        relation, bound = self.target
        return {
            "at least": self.judged >= bound,
            "at most": self.judged <= bound,
            "under": self.judged < bound,
        }[relation]

    def cells(self) -> list[str]:
        against = ratio = target = verdict = ""
        if self.against:
            against = f"{self.against[0]}: {number(self.against[1])} {self.unit}"
            ratio = f"{number(self.judged)}×"
        if self.target:
            unit = "×" if self.against else f" {self.unit}"
            target = f"{self.target[0]} {self.target[1]:,.4g}{unit}"
            verdict = "met" if self.met else "MISSED"
        return [self.what, f"{number(self.ours)} {self.unit}", against, ratio, target, verdict]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def table(results: Iterable[Result]) -> str:
    """Markdown that also lines up in a terminal."""
    rows = [["measurement", "tokenloom", "against", "ratio", "target", "verdict"]]
    rows += [result.cells() for result in results]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)

"""The closing summary of a build."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokenloom.building.outputs.base import Committed
from tokenloom.building.parts import Standing
from tokenloom.core.errors import printable
from tokenloom.core.spelling import option, spell
from tokenloom.core.wording import amount, count, duration, size, table


class Unused(NamedTuple):
    """What earlier builds left in the folder."""

    size: int = 0
    versions: tuple[str, ...] = ()
    for_views: Mapping[str, str] = {}
    """The earlier versions that stay in any case, each with the view that needs it."""


@dataclass(frozen=True)
class BuildSummary:
    out: str
    committed: Committed | None
    """None for a part that was not the last."""
    standing: Standing | None
    seconds: float
    input_bytes: int
    units: int
    reused: int
    tokenized: int
    """Tokens made by this run, as opposed to reused."""
    rerouted: int
    rejects: str | None
    unused: Unused
    pruned: bool

    def facts(self) -> dict[str, Any]:
        engine = None
        if self.committed and self.committed.engine:
            name, why = self.committed.engine
            engine = {"name": name, "why": spell(why), "texts_left_to_reference": self.rerouted}
        return {
            "out": self.out,
            "committed": self.committed is not None,
            **(self.committed.facts if self.committed else {}),
            **({"all_parts": self.standing._asdict()} if self.standing else {}),
            "seconds": round(self.seconds, 3),
            "input_bytes": self.input_bytes,
            "units": {
                "total": self.units,
                "built": self.units - self.reused,
                "reused": self.reused,
            },
            "tokenized": self.tokenized,
            "engine": engine,
            "pruned_bytes" if self.pruned else "unused_bytes": self.unused.size,
            "ended_versions" if self.pruned else "earlier_versions": list(self.unused.versions),
            "versions_kept_for_views": dict(self.unused.for_views),
            "rejects": self.rejects,
        }

    def __str__(self) -> str:
        rows = dict(self.committed.rows) if self.committed else {}
        if self.reused < self.units and self.committed and self.committed.engine:
            rows["engine"] = "{} ({})".format(*self.committed.engine)
            if self.rerouted:
                rows["engine"] += (
                    f"; tokenizers took {count(self.rerouted, 'text')} with rare Unicode"
                )
        elif self.standing:
            rows["all parts"] = (
                f"{self.standing.done:,} of {count(self.standing.units, 'unit')} done"
            )
            if self.standing.other_plans:
                rows["not counted"] = (
                    "parts that had other settings, library versions or times of source files"
                )
            rows["next"] = (
                f"the last part commits; a run without {option('part')} builds what is missing"
            )
        rows["work"] = (
            f"{size(self.input_bytes)} in {count(self.units, 'unit')}: "
            f"built {self.units - self.reused:,}, reused {self.reused:,}"
            + (f", {amount(self.tokenized / self.seconds)} tokens/s" if self.tokenized else "")
        )
        if self.rejects:
            rows["rejects"] = self.rejects
        if self.unused.versions:
            noun = "version" if len(self.unused.versions) == 1 else "versions"
            rows["ended" if self.pruned else "earlier"] = (
                f"{noun} {', '.join(self.unused.versions)}"
            )
        if kept_for := self.unused.for_views.items():
            rows["still needed"] = "; ".join(f"version {v}, by {view}" for v, view in kept_for)
        if self.unused.size:
            kept = f"stay for running jobs; {option('prune', True)} removes them"
            fate = "were removed" if self.pruned else kept
            rows["unused"] = f"{size(self.unused.size)} of earlier builds {fate}"
        what = self.out if self.committed else f"a part of {self.out}"
        return printable(spell(f"Built {what} in {duration(self.seconds)}\n{table(rows)}"))

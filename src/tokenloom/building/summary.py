"""The closing summary of a build."""

from dataclasses import dataclass
from typing import Any

from tokenloom.building.output import Committed
from tokenloom.core.errors import printable
from tokenloom.core.wording import amount, count, duration, size, table


@dataclass(frozen=True)
class Summary:
    out: str
    committed: Committed
    seconds: float
    input_bytes: int
    units: int
    reused: int
    tokenized: int
    """Tokens made by this run, as opposed to reused."""
    rerouted: int
    rejects: str | None
    unused_bytes: int
    pruned: bool

    def facts(self) -> dict[str, Any]:
        engine = None
        if self.committed.engine:
            name, why = self.committed.engine
            engine = {"name": name, "why": why, "texts_left_to_reference": self.rerouted}
        return {
            "out": self.out,
            **self.committed.facts,
            "seconds": round(self.seconds, 3),
            "input_bytes": self.input_bytes,
            "units": {
                "total": self.units,
                "built": self.units - self.reused,
                "reused": self.reused,
            },
            "tokenized": self.tokenized,
            "engine": engine,
            "pruned_bytes" if self.pruned else "unused_bytes": self.unused_bytes,
            "rejects": self.rejects,
        }

    def __str__(self) -> str:
        rows = dict(self.committed.rows)
        if self.reused < self.units and self.committed.engine:
            rows["engine"] = "{} ({})".format(*self.committed.engine)
        if self.rerouted:
            rows["engine"] += f"; tokenizers took {count(self.rerouted, 'text')} with rare Unicode"
        rows["work"] = (
            f"{size(self.input_bytes)} in {count(self.units, 'unit')}: "
            f"built {self.units - self.reused:,}, reused {self.reused:,}"
            + (f", {amount(self.tokenized / self.seconds)} tokens/s" if self.tokenized else "")
        )
        if self.rejects:
            rows["rejects"] = self.rejects
        if self.unused_bytes:
            fate = "were removed" if self.pruned else "stay for running jobs; --prune removes them"
            rows["unused"] = f"{size(self.unused_bytes)} of earlier builds {fate}"
        return printable(f"Built {self.out} in {duration(self.seconds)}\n{table(rows)}")

"""The closing summary of a build."""

from dataclasses import dataclass
from typing import Any

from tokenloom.core.errors import printable
from tokenloom.core.wording import amount, count, duration, size, table
from tokenloom.store import describe
from tokenloom.store.manifest import Manifest
from tokenloom.tokenization.encoder import Engine


@dataclass(frozen=True)
class Summary:
    out: str
    manifest: Manifest
    seconds: float
    input_bytes: int
    units: int
    reused: int
    tokenized: int
    """Tokens made by this run, as opposed to reused."""
    engine: Engine
    rerouted: int
    rejects: str | None

    def facts(self) -> dict[str, Any]:
        return {
            "out": self.out,
            **describe.facts(self.manifest),
            "seconds": round(self.seconds, 3),
            "input_bytes": self.input_bytes,
            "units": {
                "total": self.units,
                "built": self.units - self.reused,
                "reused": self.reused,
            },
            "tokenized": self.tokenized,
            "engine": {**self.engine._asdict(), "texts_left_to_reference": self.rerouted},
            "rejects": self.rejects,
        }

    def __str__(self) -> str:
        rows = describe.rows(self.manifest)
        if self.reused < self.units:
            rows["engine"] = f"{self.engine.name} ({self.engine.why})"
        if self.rerouted:
            rows["engine"] += f"; tokenizers took {count(self.rerouted, 'text')} with rare Unicode"
        rows["work"] = (
            f"{size(self.input_bytes)} in {count(self.units, 'unit')}: "
            f"built {self.units - self.reused:,}, reused {self.reused:,}"
            + (f", {amount(self.tokenized / self.seconds)} tokens/s" if self.tokenized else "")
        )
        if self.rejects:
            rows["rejects"] = self.rejects
        return printable(f"Built {self.out} in {duration(self.seconds)}\n{table(rows)}")

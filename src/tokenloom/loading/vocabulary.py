"""Checks the ids of sources that have no tokenizer against the tokenizer of their mix."""

from dataclasses import dataclass

from tokenloom.core.errors import Error, quoted
from tokenloom.loading.batch import Batch


@dataclass(frozen=True)
class VocabularyCheck:
    sources: list[str]
    """The names of the sources that have no tokenizer."""
    tokenizer: str
    size: int

    def advice(self) -> str:
        return (
            f"The mix has the tokenizer {self.tokenizer}, but none is known for "
            f"{quoted(self.sources)}. If that one made those ids too, say so with "
            "tl.open(path, tokenizer=...). If not, tokenize their text again."
        )

    def __call__(self, batch: Batch) -> None:
        largest = max(batch["input_ids"].max(), batch["targets"].max())
        if largest >= self.size:
            raise Error(
                f"The data has the id {largest}, in a vocabulary of {self.size:,}. {self.advice()}"
            )

"""What the outputs for chat and for DialoGPT's dialogues share."""

from dataclasses import dataclass

import numpy as np

from tokenloom.building.outputs.base import Processed
from tokenloom.building.outputs.text import Encoded, TextOutput
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.core.arrays import Indices, to_offsets
from tokenloom.core.errors import UsageError
from tokenloom.core.records import Block, Counts, Place, Texts


@dataclass(frozen=True)
class ConversationOutput(TextOutput):
    kind = "conversations"

    @property
    def speed(self) -> float:
        return min(super().speed, 10e6)

    def _sequence_lengths(self, made: Encoded) -> Indices:
        """Return a row for each document, with the lengths that the limits on tokens apply to."""
        return made.lengths[:, None]

    def _keep(
        self, block: Block, made: Encoded, texts: list[str], searched: Texts, done: Processed
    ) -> None:
        """Drop conversations with nothing to learn, and split the rest by their `texts`.

        `block` has a record for each. `searched` has the part of each one's text that may spell out
        a control token.
        """
        weights, starts = made.per_token["weights"], to_offsets(made.lengths)
        weights[starts[:-1][made.lengths > 0]] = 0  # nothing predicts a first token
        has_targets = made.lengths > 0
        has_targets[has_targets] = np.maximum.reduceat(weights, starts[:-1][has_targets]) > 0
        lengths = self._sequence_lengths(made)
        faults = {"nothing to learn": ~has_targets}
        faults["too few tokens"] = lengths.min(1) < (self.options.min_tokens or 0)
        keep = self._within_limits(lengths.max(1), done, faults)
        for split, mask in self._by_split(block, texts, keep).items():
            done.parts[split] = made.where(mask)
        done.kept, done.tokens = int(keep.sum()), int(made.lengths[keep].sum())
        ids = [part[0] for part in done.parts.values()]
        done.record(self._counter.count(searched, keep, ids), made.numbers, made.places)


def clean_messages(
    texts: list[str], cleaner: Cleaner, number: int, place: Place, counts: Counts
) -> list[str] | None:
    """Clean each message. If a step drops one, count the whole conversation and return None."""
    if not cleaner.steps:
        return texts
    cleaned = []
    for text in texts:
        result = cleaner.clean_strings([text], [number], [place], own := Counts())
        own.dropped.pop("empty", None)
        if own.added:
            raise UsageError("A cleaning step cut up a message. For conversations, it must not.")
        if own.dropped or own.bad:
            counts.add(own)
            return None
        cleaned.append("".join(result.texts))
    return cleaned

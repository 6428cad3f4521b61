"""DialoGPT's dialogues: turns joined by the EOS, with weights and turn numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tokenloom.core.errors import whole_number


@dataclass(frozen=True)
class Dialogues:
    reverse: bool = False
    two_turn: bool = False
    max_seq_len: int | None = None

    def __post_init__(self) -> None:
        if self.max_seq_len is not None:
            limit = whole_number("--max-seq-len", self.max_seq_len, minimum=3)
            object.__setattr__(self, "max_seq_len", limit)

    def arranged(self, turns: list[str], weights: list[float]) -> tuple[list[str], list[float]]:
        """If reversing leaves no weight after the first turn, the last gets the response's."""
        if not weights[-1]:
            turns, weights = turns[:-1], weights[:-1]
        way, count = -1 if self.reverse else 1, 2 if self.two_turn else None
        turns, weights = turns[::way][:count], weights[::way][:count]
        if self.reverse and weights and not any(weights[1:]):
            weights[-1] = weights[0]
        return turns, weights

    def pieces(self, sizes: Sequence[int], weights: Sequence[float]) -> Iterator[range | None]:
        """Runs of turns that fit, each beginning with the last turn of the one before, as context.

        None stands for a turn with a weight that does not fit even behind the one before it.
        `sizes` count each turn's EOS.
        """
        room, first = (self.max_seq_len or sum(sizes)) + 1, 0
        while first + 1 < len(sizes):
            stop, used = first, 0
            while stop < len(sizes) and (used := used + sizes[stop]) <= room:
                stop += 1
            if stop < first + 2:
                yield from [None] * bool(weights[first + 1])
            elif learned := [turn for turn in range(first + 1, stop) if weights[turn]]:
                yield range(first, learned[-1] + 1)
            first = max(stop - 1, first + 1)

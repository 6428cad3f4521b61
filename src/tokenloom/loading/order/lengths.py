"""The schedule of lengths, and how short rows are cut from long ones."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tokenloom.core.errors import UsageError, whole_number
from tokenloom.loading.order.schedule import by_first_step, without_repeats

Lengths = Sequence[tuple[int, int]]
"""Each length's first step, and the length."""


class Cutting(NamedTuple):
    """From `first_step` on, rows of `longest` are shuffled, and shorter rows are their pieces."""

    first_step: int
    longest: int
    grain: int
    """The greatest common divisor of the lengths that were planned."""


def as_lengths(seq_len: object) -> Lengths:
    staged = by_first_step("seq_len", seq_len if isinstance(seq_len, Mapping) else {0: seq_len})
    lengths = {step: whole_number("seq_len", n, minimum=1) for step, n in staged.items()}
    longest = max(lengths.values())
    for step, length in lengths.items():
        if longest % length:
            raise UsageError(
                f"seq_len is {length:,} from step {step:,}, which does not divide the longest, "
                f"{longest:,}. Short rows are cut from long ones, so choose lengths that do."
            )
    return without_repeats(lengths)


def cuttings_for(lengths: Lengths, past: Sequence[Cutting] = (), step: int = 0) -> list[Cutting]:
    """Keep the cuttings of the steps before `step`, and add one if later lengths need it."""
    cuttings = [cutting for cutting in past if cutting.first_step < step]
    later = [stage for stage in lengths if stage[0] >= step]
    for number, (first, length) in enumerate(later):
        if not cuttings or cuttings[-1].longest % length:
            planned = [length for _, length in later[number:]]
            cuttings.append(Cutting(first, max(planned), math.gcd(*planned)))
    return cuttings

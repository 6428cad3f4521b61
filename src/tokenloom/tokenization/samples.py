"""Each build compares samples of what its fast engine does with what `tokenizers` does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenloom.core.errors import Error, quoted
from tokenloom.core.records import Texts
from tokenloom.core.spelling import option
from tokenloom.tokenization.engines.base import Engine, Frame
from tokenloom.tokenization.engines.reference import Reference

EVERY = 1 << 21
"""Bytes between samples. The reference is so slow that they cost 1% of the time."""
_CHARACTERS = 256


class Sample(NamedTuple):
    text: str
    ids: list[int]


def take_sample(texts: Texts, engine: Engine) -> Sample:
    middle = len(texts.data) // 2
    chosen = min(int(np.searchsorted(texts.offsets, middle, "right")), len(texts))
    start = max(texts.offsets[chosen - 1], middle - _CHARACTERS)
    stop = min(texts.offsets[chosen], start + 4 * _CHARACTERS)
    text = texts.data[start:stop].decode(errors="ignore")[:_CHARACTERS]
    return Sample(text, engine.encode(Texts.from_strings([text]), Frame()).ids.tolist())


def compare(samples: Sequence[Sample], reference: Reference, engine_name: str) -> None:
    right = reference.encode(Texts.from_strings(sample.text for sample in samples), Frame())
    for sample, ids in zip(samples, right.apart(), strict=True):
        if sample.ids != ids.tolist():
            raise Error(
                f"{engine_name} and tokenizers disagree on the text {quoted([sample.text])}. "
                "Nothing was committed. Build into a new folder with "
                f"{option('engine', 'reference')}, and please report it."
            )

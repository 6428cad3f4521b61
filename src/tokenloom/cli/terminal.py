"""Showing a corpus's text, which must never steer the terminal."""

import os
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from tokenloom.core.errors import printable
from tokenloom.store.dataset import Decode


def runs(decode: Decode | None, ids: Any, learned: Any) -> Iterator[tuple[str, bool]]:
    """The text, or else the ids, in stretches that are supervised or not."""
    decode = decode or (lambda ids: " ".join(map(str, ids)))
    edges = [0, *(np.flatnonzero(np.diff(learned[: len(ids)])) + 1).tolist(), len(ids)]
    for low, high in pairwise(edges) if len(ids) else ():
        own = ids[low:high].tolist()
        before = ids[max(low - 1, 0) : low].tolist()  # a decoder may strip the first token's space
        text, start = decode(before + own), decode(before)
        yield text[len(start) :] if text.startswith(start) else decode(own), bool(learned[low])


def marked(text: str, learned: bool) -> str:
    """Supervised text is green in a terminal, and in ⟦ ⟧ elsewhere."""
    if not learned:
        return printable(text)
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[32m{printable(text)}\x1b[0m"
    return f"⟦{printable(text)}⟧"

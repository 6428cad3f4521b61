"""Showing a corpus's text, which must never steer the terminal."""

import os
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from tokenloom.core.errors import printable
from tokenloom.store.dataset import Decode


def excerpt(decode: Decode | None, ids: Any, learned: Any, limit: int) -> str:
    """The first `limit` characters, or ids if there is no way to decode. 0 means all."""
    shown = ids[: (limit * 4 if decode else limit) or None]
    left, cut, parts = limit if decode and limit else sys.maxsize, len(shown) < len(ids), []
    for text, supervised in _runs(decode, shown, learned):
        parts += [_marked(text[:left], supervised)] * bool(left)
        cut, left = cut or len(text) > left, max(left - len(text), 0)
    return "".join(parts) + "\n[more follows; --limit 0 prints all]" * cut


def _runs(decode: Decode | None, ids: Any, learned: Any) -> Iterator[tuple[str, bool]]:
    """The text, or else the ids, in stretches that are supervised or not."""
    decode = decode or (lambda ids: " ".join(map(str, ids)))
    edges = [0, *(np.flatnonzero(np.diff(learned[: len(ids)])) + 1).tolist(), len(ids)]
    for low, high in pairwise(edges) if len(ids) else ():
        own = ids[low:high].tolist()
        before = ids[max(low - 1, 0) : low].tolist()  # a decoder may strip the first token's space
        text, start = decode(before + own), decode(before)
        yield text[len(start) :] if text.startswith(start) else decode(own), bool(learned[low])


def _marked(text: str, learned: bool) -> str:
    """Supervised text is green in a terminal, and in ⟦ ⟧ elsewhere."""
    if not learned:
        return printable(text)
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[32m{printable(text)}\x1b[0m"
    return f"⟦{printable(text)}⟧"

"""Printing a corpus's text, escaped so that it cannot control the terminal."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.arrays import Mask
from tokenloom.core.errors import one_line, printable
from tokenloom.core.wording import count
from tokenloom.store.dataset import Decode

Ids = NDArray[np.integer]


def attribute_line(values: Mapping[str, object]) -> str:
    """Show a document's attributes as `name=value`, with long texts cut short."""
    shown = {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
    pairs = (
        f"{name}={text if len(text) <= 300 else text[:300] + '…'}" for name, text in shown.items()
    )
    return one_line(f"    {' '.join(pairs)}")


def label_note(label: int | None) -> str:
    """Say what a completion's label means, at the end of a heading."""
    return "" if label is None else f", label {label} ({'good' if label else 'bad'})"


def excerpt(decode: Decode | None, ids: Ids, supervised: Mask, limit: int) -> str:
    """Return the first `limit` characters, or ids if there is no decoder. 0 means all."""
    shown = ids[: (limit * 4 if decode else limit) or None]
    left, cut, result = limit if decode and limit else sys.maxsize, len(shown) < len(ids), ""
    for text, is_supervised in _runs(decode, shown, supervised):
        if left:
            result += _highlight(text[:left]) if is_supervised else printable(text[:left])
        cut, left = cut or len(text) > left, max(left - len(text), 0)
    return f"{result}\n[more follows; --limit 0 prints all]" if cut else result


def _runs(decode: Decode | None, ids: Ids, supervised: Mask) -> Iterator[tuple[str, bool]]:
    """Yield the text of each run of tokens that are all supervised or all not, and which it is."""
    decode = decode or (lambda ids: " ".join(map(str, ids)))
    edges = [0, *(np.flatnonzero(np.diff(supervised[: len(ids)])) + 1).tolist(), len(ids)]
    for low, high in pairwise(edges) if len(ids) else ():
        own = ids[low:high].tolist()
        before = ids[max(low - 1, 0) : low].tolist()  # a decoder may strip the first token's space
        text, start = decode(before + own), decode(before)
        yield text[len(start) :] if text.startswith(start) else decode(own), bool(supervised[low])


def _highlight(text: str) -> str:
    """Make text green in a terminal, and put it in ⟦ ⟧ elsewhere."""
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[32m{printable(text)}\x1b[0m"
    return f"⟦{printable(text)}⟧"


def print_written(written: dict[str, Any]) -> None:
    noun, files = "row" if "rows" in written else "document", written["files"]
    line = f"Wrote {count(written[f'{noun}s'], noun)}, {count(written['tokens'], 'token')}"
    if written.get("padding"):
        line += f"; the last row is filled with {written['padding']:,} more"
    shown = files if len(files) < 8 else [*files[:3], "...", *files[-3:]]
    print(printable("\n  ".join([line, *shown])))

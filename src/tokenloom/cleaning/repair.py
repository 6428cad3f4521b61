"""`ftfy.fix_text`, with the same result and many times the speed.

ftfy repeats its fixers on each line until nothing changes. Here one scan finds the lines that any
fixer could touch. Those that only need characters replaced and normalised get that, and are scanned
again to prove that ftfy would stop there. The few that are left go to ftfy.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import ftfy
import numpy as np
from ftfy.chardata import HTML_ENTITY_RE
from numpy.typing import NDArray

from tokenloom.cleaning.triggers import HARD, KNOWN, SWAPPED, Triggers, swapped
from tokenloom.core.arrays import Indices, to_offsets

_SEGMENT = ftfy.TextFixerConfig().max_decode_length


class _Piece(NamedTuple):
    document: int
    text: str
    unescape: bool
    """ftfy leaves entities alone from the first line with a `<`."""


class _Scan(NamedTuple):
    text: str
    """The texts, with a line feed before and after each."""
    starts: Indices
    """Of the texts."""
    line_feeds: Indices
    places: Indices
    """Of the triggers."""
    flags: NDArray[np.uint8]


class Repair:
    def __init__(self, form: Any) -> None:
        self._form = form
        self._triggers = Triggers(form)
        self._configs = {
            unescape: ftfy.TextFixerConfig(
                unescape_html=unescape, normalization=form, explain=False
            )
            for unescape in (False, True)
        }

    def __call__(self, texts: Sequence[str]) -> list[str]:
        parts: list[list[str]] = [[] for _ in texts]
        for pieces in _batches(texts):
            for piece, fixed in zip(pieces, self._fix(pieces), strict=True):
                parts[piece.document].append(fixed)
        return list(map("".join, parts))

    def _fix(self, pieces: list[_Piece]) -> list[str]:
        results = [piece.text for piece in pieces]
        scan = self._scan(results)
        numbers, line_of = np.unique(
            np.searchsorted(scan.line_feeds, scan.places), return_inverse=True
        )
        begins = scan.line_feeds[numbers - 1] + 1
        owners = np.searchsorted(scan.starts, begins, "right") - 1
        ends = np.minimum(scan.line_feeds[numbers] + 1, scan.starts[owners + 1] - 1)
        spans = np.stack([owners, begins - scan.starts[owners], ends - scan.starts[owners]], axis=1)
        lines = [results[owner][begin:end] for owner, begin, end in spans.tolist()]

        fixed = self._simply_fixed(lines, scan, line_of)
        again = self._scan(fixed)
        unsettled = again.places[again.flags & (HARD | SWAPPED) != 0]
        hard = np.union1d(
            line_of[scan.flags & HARD != 0], np.searchsorted(again.starts, unsettled, "right") - 1
        )
        tags: dict[int, int] = {}
        for line, (owner, _, end) in zip(hard.tolist(), spans[hard].tolist(), strict=True):
            if owner not in tags:
                tags[owner] = results[owner].find("<") if pieces[owner].unescape else 0
            config = self._configs[not 0 <= tags[owner] < end]
            fixed[line] = ftfy.fix_and_explain(lines[line], config).text

        for owner, changes in groupby(zip(*spans.T.tolist(), fixed, strict=True), itemgetter(0)):
            text, at = results[owner], 0
            parts: list[str] = []
            for _, begin, end, new in changes:
                parts += text[at:begin], new
                at = end
            results[owner] = "".join([*parts, text[at:]])
        return results

    def _simply_fixed(self, lines: list[str], scan: _Scan, line_of: Indices) -> list[str]:
        """One round of ftfy's loop, for lines without entities, escapes or mojibake."""
        fixed = [line.replace("\r\n", "\n") for line in lines] if "\r" in scan.text else [*lines]
        swaps = scan.flags & SWAPPED != 0
        characters = map(scan.text.__getitem__, scan.places[swaps].tolist())
        for line, character in set(zip(line_of[swaps].tolist(), characters, strict=True)):
            fixed[line] = fixed[line].replace(character, swapped(character))
        return [unicodedata.normalize(self._form, line) for line in fixed] if self._form else fixed

    def _scan(self, texts: list[str]) -> _Scan:
        text = "\n".join(["", *texts, ""])
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        places = np.flatnonzero(points - np.uint32(32) > 94)  # all but printable ASCII
        feeds = points[places] == 10
        line_feeds, places = places[feeds], places[~feeds]
        flags = self._triggers.flags(points, places)
        entities = np.array(list(map(re.Match.start, HTML_ENTITY_RE.finditer(text))), np.int64)
        return _Scan(
            text,
            to_offsets([len(text) + 1 for text in texts]) + 1,
            line_feeds,
            np.concatenate([places[flags != KNOWN], entities]),
            np.concatenate([flags[flags != KNOWN], np.full(len(entities), HARD, np.uint8)]),
        )


def _batches(texts: Sequence[str]) -> Iterator[list[_Piece]]:
    """Pieces of whole lines. A very long line is cut where ftfy cuts it."""
    batch: list[_Piece] = []
    size = 0
    for document, text in enumerate(texts):
        at, unescape = 0, True
        while at < len(text):
            end = at + _SEGMENT
            if end < len(text):
                end = text.rfind("\n", at, end) + 1 or end
            batch.append(_Piece(document, text[at:end], unescape))
            unescape = unescape and end < len(text) and "<" not in batch[-1].text
            size, at = size + len(batch[-1].text), end
            if size >= 1 << 17:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch

"""`ftfy.fix_text`, with the same result at many times the speed.

ftfy repeats its fixers on each line until nothing changes. Here one scan finds the triggers: the
characters that could make a fixer change their line. Most such lines only need characters replaced
and normalised. That is done here, and a second scan proves that ftfy would stop there too. The few
remaining lines go to ftfy. Triggers are derived from ftfy's own fixers and its mojibake pattern.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Literal, NamedTuple, cast

import ftfy
import numpy as np
from ftfy import badness, fixes
from ftfy.chardata import HTML_ENTITY_RE
from numpy.typing import NDArray

from tokenloom.core.arrays import Indices, to_offsets

Form = Literal["NFC", "NFD", "NFKC", "NFKD"] | None

# The flags of a character. Any flag but _SEEN makes it a trigger.
_SEEN, _REPLACED, _NORMALIZABLE, _NEEDS_FTFY = 1, 2, 4, 8

_MAX_SEGMENT = ftfy.TextFixerConfig().max_decode_length
_ASCII = "".join(map(chr, range(128)))
_ANY = "(?s:.)"


class _Segment(NamedTuple):
    document: int
    text: str
    unescape: bool  # ftfy stops decoding HTML entities at a document's first line with a `<`


class _TriggerScan(NamedTuple):
    text: str  # the scanned texts, joined, with a line feed before and after each
    text_starts: Indices
    line_feeds: Indices
    triggers: Indices
    flags: NDArray[np.uint8]  # one for each trigger


class FastFtfy:
    def __init__(self, form: str) -> None:
        self._form = cast(Form, None if form == "NONE" else form)
        self._characters = _CharacterTable(self._form)
        config = ftfy.TextFixerConfig(normalization=self._form, explain=False)
        self._configs = {flag: config._replace(unescape_html=flag) for flag in (False, True)}

    def __call__(self, texts: Sequence[str]) -> list[str]:
        parts: list[list[str]] = [[] for _ in texts]
        for segments in _batches(texts):
            for segment, fixed in zip(segments, self._fix(segments), strict=True):
                parts[segment.document].append(fixed)
        return list(map("".join, parts))

    def _fix(self, segments: list[_Segment]) -> list[str]:
        texts = [segment.text for segment in segments]
        scan = self._scan(texts)
        spans, line_of = _triggered_lines(scan)
        lines = [texts[owner][begin:end] for owner, begin, end in spans.tolist()]
        fixed = self._fix_characters(lines, scan, line_of)

        rescan = self._scan(fixed)
        leftover = rescan.triggers[rescan.flags & (_NEEDS_FTFY | _REPLACED) != 0]
        unfinished = np.searchsorted(rescan.text_starts, leftover, "right") - 1
        hard = np.union1d(line_of[scan.flags & _NEEDS_FTFY != 0], unfinished)
        first_tag: dict[int, int] = {}
        for line, (owner, _, end) in zip(hard.tolist(), spans[hard].tolist(), strict=True):
            if owner not in first_tag:
                first_tag[owner] = texts[owner].find("<") if segments[owner].unescape else 0
            unescape = not 0 <= first_tag[owner] < end
            fixed[line] = ftfy.fix_and_explain(lines[line], self._configs[unescape]).text

        for owner, changes in groupby(zip(*spans.T.tolist(), fixed, strict=True), itemgetter(0)):
            text, at = texts[owner], 0
            parts: list[str] = []
            for _, begin, end, new in changes:
                parts += text[at:begin], new
                at = end
            texts[owner] = "".join([*parts, text[at:]])
        return texts

    def _fix_characters(self, lines: list[str], scan: _TriggerScan, line_of: Indices) -> list[str]:
        """Do what one round of ftfy does to lines without entities, escapes or mojibake."""
        fixed = [line.replace("\r\n", "\n") for line in lines] if "\r" in scan.text else [*lines]
        replaced = scan.flags & _REPLACED != 0
        characters = map(scan.text.__getitem__, scan.triggers[replaced].tolist())
        for line, character in set(zip(line_of[replaced].tolist(), characters, strict=True)):
            fixed[line] = fixed[line].replace(character, _replacement(character))
        return [unicodedata.normalize(self._form, line) for line in fixed] if self._form else fixed

    def _scan(self, texts: list[str]) -> _TriggerScan:
        text = "\n".join(["", *texts, ""])
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        places = np.flatnonzero(points - np.uint32(32) > 94)  # all but printable ASCII
        is_line_feed = points[places] == 10
        line_feeds, places = places[is_line_feed], places[~is_line_feed]
        flags = self._characters.flags(points, places)
        entities = np.array(list(map(re.Match.start, HTML_ENTITY_RE.finditer(text))), np.int64)
        return _TriggerScan(
            text,
            to_offsets([len(text) + 1 for text in texts]) + 1,
            line_feeds,
            np.concatenate([places[flags != _SEEN], entities]),
            np.concatenate([flags[flags != _SEEN], np.full(len(entities), _NEEDS_FTFY, np.uint8)]),
        )


def _triggered_lines(scan: _TriggerScan) -> tuple[Indices, Indices]:
    """Return (text, begin, end) for each line that has a trigger, and each trigger's line."""
    lines, line_of = np.unique(np.searchsorted(scan.line_feeds, scan.triggers), return_inverse=True)
    begins = scan.line_feeds[lines - 1] + 1
    owners = np.searchsorted(scan.text_starts, begins, "right") - 1
    ends = np.minimum(scan.line_feeds[lines] + 1, scan.text_starts[owners + 1] - 1)
    starts = scan.text_starts[owners]
    return np.stack([owners, begins - starts, ends - starts], axis=1), line_of


def _batches(texts: Sequence[str]) -> Iterator[list[_Segment]]:
    """Cut texts into segments of whole lines. A very long line is cut where ftfy cuts it."""
    batch: list[_Segment] = []
    size = 0
    for document, text in enumerate(texts):
        at, unescape = 0, True
        while at < len(text):
            end = at + _MAX_SEGMENT
            if end < len(text):
                end = text.rfind("\n", at, end) + 1 or end
            batch.append(_Segment(document, text[at:end], unescape))
            unescape = unescape and end < len(text) and "<" not in batch[-1].text
            size, at = size + len(batch[-1].text), end
            if size >= 1 << 17:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


class _CharacterTable:
    """What ftfy may do to each code point. An entry is filled in when it is first needed."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._flags = np.zeros(0x110000, np.uint8)
        # Bit n of `_fits[i, point]` says that the point can be character i of mojibake trigram n.
        self._fits = np.zeros((3, 0x110000), np.uint64)

    def flags(self, points: NDArray[np.uint32], places: Indices) -> NDArray[np.uint8]:
        """Return the flags of `points[places]`. Each place must have a neighbour on both sides."""
        trigrams = points[places + np.arange(-1, 2)[:, None]]
        flags: NDArray[np.uint8] = self._flags[trigrams]
        if not flags.all():
            self._fill_in(np.unique(trigrams[flags == 0]))
            flags = self._flags[trigrams]
        fits = self._fits[0][trigrams[0]] & self._fits[1][trigrams[1]] & self._fits[2][trigrams[2]]
        return np.asarray(np.where(fits != 0, flags[1] | _NEEDS_FTFY, flags[1]), np.uint8)

    def _fill_in(self, points: NDArray[np.uint32]) -> None:
        characters = "".join(map(chr, points.tolist()))
        for bit, trigram in enumerate(_mojibake_trigrams()):
            for fits, pattern in zip(self._fits, trigram, strict=True):
                fits[list(map(ord, re.findall(pattern, characters)))] |= np.uint64(1 << bit)
        self._flags[points] = list(map(self._flags_of, characters))

    def _flags_of(self, character: str) -> int:
        if character == "\x1b" or "\ud800" <= character <= "\udfff":
            return _SEEN | _NEEDS_FTFY
        flags = _SEEN if _replacement(character) == character else _SEEN | _REPLACED
        if self._form and not character.isascii():
            composes = unicodedata.combining(character) or character in _composing_characters()
            if composes or not unicodedata.is_normalized(self._form, character):
                flags |= _NORMALIZABLE
        return flags


@cache
def _replacement(character: str) -> str:
    """Apply those of ftfy's fixers that work on one character at a time, in ftfy's order."""
    text = fixes.fix_character_width(fixes.fix_latin_ligatures(character))
    return fixes.remove_control_chars(fixes.fix_line_breaks(fixes.uncurl_quotes(text)))


@cache
def _composing_characters() -> set[str]:
    """Return the characters that normalisation can merge into the character before them."""
    pairs = (unicodedata.decomposition(chr(point)).split() for point in range(0x20000))
    seconds = {int(pair[1], 16) for pair in pairs if len(pair) == 2 and pair[0][0] != "<"}
    return set(map(chr, [*seconds, *range(0x1160, 0x1200)]))  # Hangul composes by rule, not table


@cache
def _mojibake_trigrams() -> list[list[str]]:
    """Reduce each alternative of ftfy's mojibake pattern to three character classes.

    They are its first class without ASCII and that one's neighbours, so no match is missed.
    """
    tokens = re.findall(r"#.*|((?:\[\^?[^\]]+\]|\\.|\S)\??)", badness.BADNESS_RE.pattern)
    alternatives: list[list[str]] = [[]]
    for token in filter(None, tokens):
        if token[0] in "(){}*+$":
            raise RuntimeError("this release of ftfy has a pattern that tokenloom cannot follow")
        if token == "|":
            alternatives.append([])
        else:
            alternatives[-1].append(_ANY if token == "^" or token[1:].endswith("?") else token)
    trigrams = []
    for alternative in alternatives:
        classes = [_ANY, *alternative, _ANY]
        middle = next(i for i, pattern in enumerate(classes) if not re.search(pattern, _ASCII))
        trigrams.append(classes[middle - 1 : middle + 2])
    return trigrams

"""DialoGPT's TSV: turns joined by ` EOS `, a tab, and the response. Each may begin with a weight.

A record has the fields "turns" and "weights". Its text is its turns, one on each line.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from tokenloom.core.records import BadRecord, Block, Place, Record
from tokenloom.core.spelling import option
from tokenloom.sources.encodings import convert_to_utf8
from tokenloom.sources.options import BLOCK, ReadOptions
from tokenloom.sources.readers.plain_text import read_lines
from tokenloom.sources.streams import ByteStream, Unreadable

_WEIGHTED = re.compile(rb"(^|\t| EOS ) *(0\.\d+|1\.0+)\s|^ *[01] .*\t *\d(\.\d+)? ")


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    convert_to_utf8(stream, options.encoding)
    weighted = _has_weights(stream) if options.turn_weights is None else options.turn_weights
    for lines in read_lines(stream, place):
        records = []
        for line, number in zip(lines.texts.strings(), lines.numbers, strict=True):
            if not (line := line.strip(" \r\t\x1a\ufeff")):
                continue
            try:
                turns, weights = _parse(line, weighted)
            except ValueError as error:
                lines.counts.bad.append(BadRecord(place, number, "broken row", str(error)))
            else:
                fields = {"turns": turns, "weights": weights} if options.fields else ...
                records.append(Record("\n".join(turns).encode(), number, place, fields))
        yield Block.of(records, lines.counts)


def _has_weights(stream: ByteStream) -> bool:
    """Decide from many lines, since a turn such as "2019 was good" begins with a number too."""
    sample = [line for line in stream.peek(BLOCK).splitlines() if line.strip()]
    share = sum(bool(_WEIGHTED.search(line)) for line in sample) / max(len(sample), 1)
    if 0.02 < share < 0.5:
        raise Unreadable(
            "unclear weights",
            f"{share:.0%} of its lines have a turn that begins with what may be a weight. "
            f"Pass {option('turn_weights', True)} or {option('turn_weights', False)}.",
        )
    return share >= 0.5


def _parse(line: str, weighted: bool) -> tuple[list[str], list[float]]:
    if len(columns := line.split("\t")) != 2:
        raise ValueError(
            f"{len(columns)} columns, but a dialogue has two: the context, a tab, and the response."
        )
    turns, weights = [], []
    for words in map(str.split, [*columns[0].split(" EOS "), columns[1]]):
        weight = 1.0
        if weighted and words and not words[0].lstrip("+-").isalpha():  # float takes "nan" too
            with suppress(ValueError):
                weight, words = float(words[0]), words[1:]
        if not 0 <= weight < 1e30:
            raise ValueError(f"a turn has the weight {weight}. Give it one from 0 up.")
        turns.append(" ".join(words))
        weights.append(weight)
    return turns, weights

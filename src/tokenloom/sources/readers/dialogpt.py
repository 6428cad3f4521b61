"""DialoGPT's TSV: turns joined by ` EOS `, a tab, and the response. Each may begin with a weight.

A line is passed on as JSON: its turns, and their weights.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec

from tokenloom.core.records import BadRecord, Block, Place
from tokenloom.sources.encodings import as_utf8
from tokenloom.sources.options import BLOCK, LINE, ReadOptions
from tokenloom.sources.readers import plain_text
from tokenloom.sources.streams import ByteStream, Unreadable

_WEIGHTED = re.compile(rb"(^|\t| EOS ) *(0\.\d+|1\.0+)\s|^ *[01] .*\t *\d(\.\d+)? ")


def read(stream: ByteStream, place: Place, options: ReadOptions) -> Iterator[Block]:
    as_utf8(stream, options.encoding)
    weighted = options.turn_weights
    if weighted is None:  # "2019 was good" begins with a number too, so the whole file decides
        sample = [line for line in stream.peek(BLOCK).splitlines() if line.strip()]
        share = sum(bool(_WEIGHTED.search(line)) for line in sample) / max(len(sample), 1)
        if 0.02 < share < 0.5:
            raise Unreadable(
                "unclear weights",
                f"{share:.0%} of its lines have a turn that begins with what may be a weight. "
                "Pass --turn-weights or --no-turn-weights.",
            )
        weighted = share >= 0.5
    for lines in plain_text.read(stream, place, replace(options, split_on=LINE, encoding="utf-8")):
        block = lines.keeping([])
        for line, number in zip(lines.texts, lines.records, strict=True):
            if not (line := line.strip(" \r\t\x1a\ufeff")):
                continue
            try:
                block.add(_as_json(line, weighted), number, place)
            except ValueError as error:
                block.bad.append(BadRecord(place, number, "broken row", str(error)))
        yield block


def _as_json(line: str, weighted: bool) -> str:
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
    return msgspec.json.encode([turns, weights]).decode()

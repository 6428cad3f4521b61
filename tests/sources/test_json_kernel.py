"""The compiled reader of JSON lines takes only what Python's parser takes, with the same result."""

import json
import random

import pytest

from tokenloom.sources.readers.json_kernel import field_of_lines

STRINGS = [
    "",
    "a",
    "text",
    'q"\\/',
    "\n\t\x00\x7f",
    "é中😀\ud7ff\uffff\U0010ffff",
    "x" * 31,
    "y" * 70,
]
SCALARS = [0, -1, 1.5e-9, 1e30, 10**30, True, False, None]
DAMAGE = [
    *[
        b"",
        b" ",
        b"\t",
        b"\r",
        b"\n",
        b"\x00",
        b"\xef\xbb\xbf",
        *(bytes([b]) for b in b'"\\{}[],:'),
    ],
    *[b"0", b"-", b".", b"e", b"+", b"NaN", b"nul", b"\\u", b"\\u00e9", b"\\ud83d", b"\\ude00"],
    *[b"\x80", b"\xc0\x80", b"\xc3", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xf0\x8f\xbf\xbf"],
    *[b"\xf4\x90\x80\x80", b"\xf8", b'"text":"again",', b"\\x"],
]


def value(rng, depth=0):
    kind = rng.randrange(4 if depth < 3 else 2)
    if kind < 2:
        return rng.choice([STRINGS, SCALARS][kind])
    items = [value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if kind == 2 else {rng.choice(STRINGS): item for item in items}


def line(rng):
    fields = [("text", "".join(rng.choices(STRINGS, k=3))), ("id", value(rng)), ("t", value(rng))]
    record = dict(rng.sample(fields, 3))
    separators = rng.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
    text = json.dumps(record, ensure_ascii=rng.random() < 0.5, separators=separators)
    return text.encode() + rng.choice([b"\n", b"\r\n"])


def by_python(lines):
    def refuse(constant):
        raise ValueError(constant)

    try:
        records = [
            json.loads(one, parse_constant=refuse) for one in lines.decode().split("\n")[:-1]
        ]
        return [record["text"].encode() for record in records]
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


def test_plain_records_are_all_taken():
    rng = random.Random(0)
    lines = b"".join(line(rng) for _ in range(3000))
    texts, rest = field_of_lines(lines, "text", rest=True)
    assert texts.utf8() == by_python(lines)
    emptied = [json.loads(own) | {"text": ""} for own in lines.split(b"\n")[:-1]]
    assert list(map(json.loads, rest.split(b"\n")[:-1])) == emptied


def test_a_damaged_line_is_given_up_or_read_as_python_reads_it():
    rng, taken = random.Random(0), 0
    for _ in range(30_000):
        whole = line(rng)
        at = rng.randrange(len(whole))
        damaged = whole[:at] + rng.choice(DAMAGE) + whole[at + rng.choice([0, 0, 1, 2, 999]) :]
        damaged = damaged.removesuffix(b"\n") + b"\n"
        if (found := field_of_lines(damaged, "text", rest=True)) is not None:
            assert found[0].utf8() == by_python(damaged), damaged
            taken += 1
    assert 1000 < taken < 20_000


@pytest.mark.parametrize(
    "lines",
    [
        b'{"text":"a"}',
        b'{"text":1}\n',
        b'{"a":{"text":"b"}}\n',
        b'["text"]\n',
        b'"text"\n',
        b"{}\n",
        b"\n",
        b'{"text":"a","b":' + b"[" * 100 + b"]" * 100 + b"}\n",
    ],
)
def test_other_lines_are_left_to_the_usual_parser(lines):
    assert field_of_lines(lines, "text") is None


def test_the_shortest_records_fit():
    assert field_of_lines(b'{"":""}\n' * 1000, "")[0].utf8() == [b""] * 1000

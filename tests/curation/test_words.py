import random
import re
from itertools import pairwise

import pytest

from tokenloom.core.records import Texts
from tokenloom.curation.texts import UNKNOWN
from tokenloom.curation.words import hash_words, split_words


def words_of(*texts):
    hashes, offsets = hash_words(Texts.from_strings(texts))
    return [hashes[a:b].tolist() for a, b in pairwise(offsets)]


def test_words_are_equal_exactly_where_a_regular_expression_finds_equal_ones():
    rng = random.Random(0)
    alphabets = ["ab ", "aAzZ09@[`{/:_ \n\0", "a" * 30 + "Bb ", "aéÉжЖ—\u00a0’", "a "]
    texts = [
        "".join(rng.choices(rng.choice(alphabets), k=rng.choice([0, 1, 31, 32, 33, 64, 300])))
        for _ in range(600)
    ]
    pairs = set()
    for text, hashes in zip(texts, words_of(*texts), strict=True):
        pairs.update(zip(re.findall(r"[^\W_]+", text.lower()), hashes, strict=True))
    assert len(pairs) == len({word for word, _ in pairs}) == len({hash for _, hash in pairs})


@pytest.mark.parametrize(
    ("text", "plain", "count"),
    [
        ("Don’t  STOP—now…", "don't stop now", 4),
        ("Straße ΟΔΟΣ", "STRASSE οδος", 2),
        ("cafe\u0301 ﬁne ＡＢＣ", "café fine abc", 3),
        ("hy\u00adphen\u200bnext", "hyphen next", 2),
        ("我爱Python。你好", "我 爱 python 你 好", 5),
        ("か\u3099っこう", "が っ こ う", 4),
        ("ที่นี่", "ที่ นี่", 2),
        ("한국어 문장", "한국어, 문장!", 2),
        ("हिन्दी भाषा।", "हिन्दी भाषा", 2),
        ("good👍❤\ufe0f", "good 👍 ❤", 3),
        ("\ufdfa" * 40, "\ufdfa " * 40, 40),
    ],
)
def test_spellings_of_one_text_have_the_same_words(text, plain, count):
    found, expected = words_of(text, plain)
    assert found == expected
    assert len(found) == count


def test_the_words_without_compiled_code_are_the_same_for_any_characters():
    rng = random.Random(0)
    characters = [*map(chr, range(0x3400)), *"ａﷺ𝐀😀\ufe0f한", *" aั" * 999]
    texts = ["".join(rng.choices(characters, k=40)) for _ in range(500)]
    pairs = set()
    for text, hashes in zip(texts, words_of(*texts), strict=True):
        pairs.update(zip(split_words(text), hashes, strict=True))
    assert len(pairs) == len({word for word, _ in pairs}) == len({hash for _, hash in pairs})


def test_accents_tell_words_apart():
    assert len(set(words_of("ma má mà mã")[0])) == 4


def test_only_a_word_with_an_unknown_token_has_the_hash_zero():
    found = words_of(f"one t{UNKNOWN}o {UNKNOWN} four", "five")
    assert [[hash == 0 for hash in text] for text in found] == [[False, True, True, False], [False]]

"""Our ftfy step against ftfy itself."""

import json
import random

import ftfy
import pytest
from ftfy import badness
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import real_texts
from tokenloom.cleaning.steps import STEPS

FORMS = ["NFKC", "NFC", "NFD", "NFKD", "NONE"]
MOJIBAKE = sorted(set(badness.BADNESS_RE.pattern + "".join(map(chr, range(0x80, 0x100)))))
TRICKY = [
    *"\n\n\n\r\x00\x1b\x7f\x85\u2028\ufeff\u206a\xa0<&;# aA1’“ﬁŉ＜＆；ｶﾞ\u3000",
    *"…™²\u0301\u0327각\u1100\u1161\u11a8\u0b47\u0b3e\u212b\ud83d\ude00😀\u0344\u1e9b´",
    *["&amp;", "&lt;", "&#x2019;", "amp;", "\r\n", "[31m", "Ã la", "Ã©", "â€™", "Â ", "Ð¿Ñ€Ð¸"],
]


def agree(texts, form="NFKC"):
    expected = [ftfy.fix_text(t, normalization=None if form == "NONE" else form) for t in texts]
    for text, ours, theirs in zip(texts, STEPS["ftfy"].make(form)(texts), expected, strict=True):
        assert ours == theirs, ascii(text[:200])


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=60)
@given(st.lists(st.text()))
def test_any_text_is_fixed_as_ftfy_fixes_it(form, texts):
    agree(texts, form)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("alphabet", [TRICKY, [*MOJIBAKE, *TRICKY[:20], *"    aaaa"]])
def test_dense_triggers_are_fixed_as_ftfy_fixes_them(form, alphabet):
    rng = random.Random(form)
    agree(["".join(rng.choices(alphabet, k=rng.randint(0, 9))) for _ in range(6000)], form)


@pytest.mark.parametrize(
    "encoding", ["latin-1", "sloppy-windows-1252", "cp437", "macroman", "cp1251"]
)
def test_real_mojibake_is_fixed_as_ftfy_fixes_it(encoding):
    words = ["à la", "é", "Привет", "“hi”", "naïve", "中文", "α β", "l’été", "½ €", "😀"]
    broken = [word.encode().decode(encoding, "replace") for word in words]
    agree([f"{a}{gap}{b}" for a in words + broken for b in broken for gap in ("", " ", "\n", "\r")])


def test_state_carries_across_lines_and_pieces_but_not_documents():
    long = "a " * 499_998
    agree(["1\nÃ la", "&amp;\n<\n&amp;", "&amp;", f"{long}\n<{long}\n&amp;", f"&lt;\n{long}\n&lt;"])
    agree([long + " " * gap + "x\r\n&amp;e\u0301" for gap in range(4)])


def test_real_text_is_fixed_as_ftfy_fixes_it(fixtures):
    lines = (fixtures / "webtext/c4_demo.jsonl").read_bytes().splitlines()
    agree([json.loads(line)["text"] for line in lines] + real_texts())


@pytest.mark.slow
def test_every_code_point_is_fixed_as_ftfy_fixes_it():
    points = [*range(0x20000), *range(0x2F800, 0x2FA20), *range(0xE0000, 0xE0200), 0x10FFFF]
    agree(["\n".join(f"e{chr(point)}a" for point in points[i::50]) for i in range(50)])

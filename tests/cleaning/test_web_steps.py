"""The steps `html`, `c4-lines` and `mask-pii`."""

import importlib.metadata
import ipaddress
import json
import random

import pytest

import tokenloom as tl
from tests.support import build, jsonl, ledger_of, put, texts_of
from tokenloom.cleaning import steps
from tokenloom.cleaning.c4_lines import c4_lines
from tokenloom.cleaning.cleaner import Cleaner
from tokenloom.cleaning.pii import mask_pii

STORY = "The tide comes in twice a day & the boats rise with it, as they have for many years. " * 4
PAGE = f"""<!DOCTYPE html><html><head><script>track()</script><style>p {{}}</style></head><body>
<nav><a href="/">Home</a></nav><article><p>{STORY.replace("&", "&amp;")}</p></article>
<footer>Imprint</footer></body></html>"""


@pytest.mark.parametrize("step", ["html", "html=resiliparse"])
def test_html_leaves_the_main_text_of_each_page_and_counts_the_rest(tmp_path, step):
    others = {
        "not HTML": "1 < 2",
        "no main text": "<html><script>track()</script></html>",
        "page nested too deeply": "<p>Low tide.</p>" + "<div>" * 50_000 + "High tide.",
        "page too large": "<br>" * 200_001,
    }
    source = put(tmp_path / "a.jsonl", jsonl([*[PAGE] * 5, f"<p>{STORY}</p>", *others.values()]))
    assert texts_of(build(source, tmp_path / "d", clean=step)) == [STORY.strip()] * 6
    assert ledger_of(tmp_path / "d")[2] == dict.fromkeys(others, 1)


def test_the_key_of_html_has_the_version_of_the_chosen_library_alone():
    for step, used, unused in [
        ("html", "trafilatura", "resiliparse"),
        ("html=resiliparse", "resiliparse", "trafilatura"),
    ]:
        _, libraries = Cleaner(step).identity
        assert libraries[used] == importlib.metadata.version(used)
        assert unused not in libraries


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setattr(steps, "version", lambda name: importlib.metadata.version(f"no-{name}"))
    with pytest.raises(tl.Error, match=r"pip install 'tokenloom\[html\]'"):
        Cleaner("html")


def compare_with_datatrove(texts):
    """Only its count of sentences needs spaCy, and that changes no line."""
    from datatrove.data import Document
    from datatrove.pipeline.filters import C4QualityFilter

    for recipe in ("fineweb", "c4"):
        theirs = C4QualityFilter(filter_no_terminal_punct=recipe == "c4", min_num_sentences=-1)
        for text in texts:
            verdict, ours = theirs.filter(document := Document(text, "")), c4_lines(recipe, text)
            ours = "" if isinstance(ours, tl.Reject) else ours
            if verdict is True:
                assert ours == document.text
            else:  # the filter can still find the cause
                assert {"lorem_ipsum": "lorem ipsum", "curly_bracket": "{"}[
                    verdict[1]
                ] in ours.lower()


def test_c4_lines_equals_datatrove_on_awkward_text():
    pieces = [*"  \n\t\r\x0b\x1c\x85\xa0\u2028.?\"'[]", " a b ", " tide ", "...", "x" * 500, "\r\n"]
    pieces *= 3
    pieces += ["[1]", "[]", "[٣]", "[edit]", "[citation needed]", "Java", "script", "JavaScript"]
    pieces += ["{", "Lorem Ipsum", "Privacy Policy", "terms of use", "use coo\u212aies"]
    pieces += ["cookie policy", "uses cookies", "use of cookies", "java[2]script"]
    draw = random.Random(0)
    compare_with_datatrove(["".join(draw.choices(pieces, k=40)) for _ in range(600)])


def test_c4_lines_equals_datatrove_on_real_pages(fixtures):
    lines = (fixtures / "webtext/c4_demo.jsonl").read_bytes().splitlines()
    compare_with_datatrove([json.loads(line)["text"] for line in lines])


MASKED = {
    "Write to ann.o'neil+web@mail.harbour.co.uk.": "Write to E.",
    "'a@b.org', <mailto:c_d@163.com>, ?to=e@f.de&x": "'E', <mailto:E>, ?to=E&x",
    "请联系li@port.cn获取, jörg@müller.de, иван@почта.рф": "请联系E获取, E, E",
    "see...git@ann.dev or ann@xn--80a1acny.xn--p1ai": "see...E or E",
    "From 8.8.8.8. Then http://93.184.216.34:80/a": "From 4. Then http://4:80/a",
    "server 8.8.4.1-8.8.4.9, 地址1.1.1.1, root@9.9.9.9": "server 4-4, 地址4, root@4",
    "[2606:4700:4700::1111]:53, IPv6:2A00:1450:4001:81B:0:0:0:200E.": "[6]:53, IPv6:6.",
    "2a09::1: down, ::ffff:8.8.8.8, 2a00:1450::8.8.8.8": "6: down, ::ffff:4, 6",
}
UNCHANGED = [
    "10.1.2.3 127.0.0.1 192.168.0.1 172.31.0.1 169.254.1.1 100.64.0.1 0.0.0.0 255.255.255.0",
    "224.0.0.251 203.0.113.7 ::1 fe80::1 fd00::2 ff02::1 2001:db8::7 ::ffff:10.0.0.1",
    'version 1.2.3.4, v1.2.3.4, Ver. 2.0.1.7, "version": "3.1.0.2", AssemblyVersion("1.0.0.0")',
    "Chrome/120.0.0.0 numpy==1.2.3.4 lib-1.2.3.4 5.6.7.8-beta Section 4.2.1.3 1.3.6.1.4.1",
    "1.2.3 1.2.3.456 1.000.000.000 12:30:45 2024:10:11 a[2000::2] 2c:54:91:88:c9:e3 std::vector",
    "@ann, a @ b.com, logo@2x.png, react@16.0.0-rc.next, git@host.org:a/b, root@localhost",
]


def test_addresses_are_masked_and_their_look_alikes_stay(tmp_path):
    names = {"E": "email@example.com", "4": "192.0.2.1", "6": "2001:db8::1"}
    expected = [
        "IPv6".join(part.translate(str.maketrans(names)) for part in text.split("IPv6"))
        for text in MASKED.values()
    ]
    source = put(tmp_path / "a.jsonl", jsonl([*MASKED, *UNCHANGED, *expected]))
    data = build(source, tmp_path / "d", clean="mask-pii")
    assert texts_of(data) == [*expected, *UNCHANGED, *expected]


def test_random_addresses_are_masked_if_python_calls_them_public():
    draw = random.Random(0)
    for _ in range(1000):
        v4 = ipaddress.IPv4Address(draw.getrandbits(32))
        groups = [f"{draw.choice([0, draw.getrandbits(16)]):x}" for _ in range(6)]
        v6 = ipaddress.IPv6Address(":".join([f"{draw.randrange(0x2400, 0x2D00):x}:1", *groups]))
        is_public = v4.is_global and not v4.is_multicast
        assert mask_pii(f"at {v4}.") == f"at {'192.0.2.1' if is_public else v4}."
        assert mask_pii(f"at {v6}, {v6.exploded}.") == "at 2001:db8::1, 2001:db8::1."


@pytest.mark.parametrize("piece", ["a", "a.", "@", "a@", "@a-", "1.", "1", "2a00:", ":", "'"])
def test_text_that_makes_patterns_backtrack_is_masked_at_once(piece):
    """At quadratic cost, each of these would take many minutes."""
    text = piece * (200_000 // len(piece))
    masked = mask_pii(f"{text}@{text} a@b.org 8.8.8.8 2a00:1::1")
    assert masked.endswith(" email@example.com 192.0.2.1 2001:db8::1")

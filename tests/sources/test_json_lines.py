import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenloom as tl
from tests.support import build, jsonl, origins_of, put, texts_of

TEXTS = ["héllo\r\nwörld", "\u2028 二", " three "]
CLEAN = "".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) + "\n" for text in TEXTS)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        *(CLEAN.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n \t\r\n\n"),
        CLEAN.rstrip(),
        CLEAN.replace("{", "\ufeff{"),
        CLEAN.replace('"text"', '"Text"'),
        CLEAN.replace('"id": 1', '"score": NaN, "n": ' + "9" * 5000),
        "\n".join(map(json.dumps, TEXTS)),
    ],
    ids=lambda _: "",
)
def test_a_file_as_people_save_it_gives_the_texts_of_a_clean_one(tmp_path, saved):
    assert texts_of(build(put(tmp_path / "a.JSONL", saved), tmp_path / "d")) == TEXTS


def test_blank_lines_count_in_record_numbers(tmp_path):
    data = build(put(tmp_path / "a.jsonl", '\n"a"\n\n"b"'), tmp_path / "d")
    assert origins_of(data) == [("a.jsonl", 2), ("a.jsonl", 4)]


@pytest.mark.parametrize(
    ("record", "field", "text"),
    [
        ({"a": {"b": "x"}}, "a.b", "x"),
        ({"a.b": "x"}, "a.b", "x"),
        ({"the text": "x", "text": "y"}, "the text", "x"),
        ({'q"': "x"}, 'q"', "x"),
        ({"text": ["x", "y"]}, "text", "x\n\ny"),
    ],
)
def test_the_text_field_is_found(tmp_path, record, field, text):
    source = put(tmp_path / "a.jsonl", json.dumps(record))
    assert texts_of(build(source, tmp_path / "d", text_field=field)) == [text]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"url": "u", "content": "c"}', r'no "text" field \(it has.*text_field=.content.\.'),
        (b'{"text": null}', '"text" is null, not text'),
        (b'{"text": 5}', '"text" is a number'),
        (b'{"text": ["a", 5]}', '"text" is a list'),
        (b"[1]", "the record is a list"),
        (b'{"text": "a"} {"text": "b"}', "broken JSON"),
        (b"plain words", "broken JSON.*one JSON value"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"text": "caf\xe9"}', "not valid UTF-8 .byte 0xe9.*encoding="),
        (b'{"text": "\\ud83d!"}', "lone surrogate"),
        (b'{"text": "\\udc00"}', "lone surrogate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_names_its_file_line_and_remedy(tmp_path, line, message):
    source = put(tmp_path / "b.jsonl", jsonl(["fine"]) + line + b"\n" + jsonl(["fine"]))
    with pytest.raises(tl.Error, match=rf"b\.jsonl, line 2: .*{message}"):
        build(source, tmp_path / "d")
    assert texts_of(build(source, tmp_path / "d", on_error="skip")) == ["fine", "fine"]


def test_another_encoding_is_read_when_named(tmp_path):
    source = put(tmp_path / "a.jsonl", '"café €"\n'.encode("cp1252") + b'"\x81"')
    with pytest.raises(tl.Error, match="line 2: not valid cp1252"):
        build(source, tmp_path / "d", encoding="cp1252")
    assert texts_of(build(source, tmp_path / "d", encoding="cp1252", on_error="skip")) == ["café €"]


@settings(max_examples=40)
@given(texts=st.lists(st.text(min_size=1), min_size=1), escaped=st.booleans())
def test_any_text_comes_through_unaltered(tmp_path_factory, texts, escaped):
    folder = tmp_path_factory.mktemp("any")
    lines = "\n".join(json.dumps({"text": text}, ensure_ascii=escaped) for text in texts)
    assert texts_of(build(put(folder / "a.jsonl", lines), folder / "d")) == texts

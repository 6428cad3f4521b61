"""Whatever engine runs, the ids are those of `tokenizers`."""

import json
import random
import re
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenloom as tl
from tests.support import build, contents, jsonl, put, python, real_texts, reference, reference_ids
from tests.tokenization.awkward import AWKWARD, code_points
from tests.tokenization.shapes import shape
from tokenloom.core.records import Texts
from tokenloom.tokenization import cutting
from tokenloom.tokenization.encoder import Encoder
from tokenloom.tokenization.engines import choose_engine, gigatoken
from tokenloom.tokenization.engines.base import Frame
from tokenloom.tokenization.engines.native import Native
from tokenloom.tokenization.tokenizer import load_tokenizer

# Each with the ids before and after a document, and the engine of a small build.
MODELS = {
    "gpt2": ([], [50256], "gigatoken"),
    "EleutherAI/pythia-70m": ([], [0], "gigatoken"),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ([], [2], "gigatoken"),
    "google-bert/bert-base-uncased": ([101], [102], "tokenizers"),
    "google-t5/t5-small": ([], [1], "tokenizers"),
    "FacebookAI/roberta-base": ([0], [2], "gigatoken"),
}
GIGATOKEN_SHAPES = ["GPT-2", "Llama 3", "Qwen 2"]
TEXT = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=8), max_size=12).map("".join)


@cache
def encoder(name, size=100_000):
    tokenizer = load_tokenizer(name)
    return Encoder(tokenizer, choose_engine(tokenizer, size))


def ours(name, texts, size=100_000):
    documents, refused = encoder(name, size).encode(Texts.from_strings(texts), Frame())
    assert not refused
    return [ids.tolist() for ids in documents.apart()]


@pytest.fixture(scope="module")
def probes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probes")
    names = [*GIGATOKEN_SHAPES, "Llama 2", "trained code"]
    return {name: str(put(folder / f"{name}.json", shape(name))) for name in names}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_build_has_the_reference_ids_framed_once(name, is_large, tmp_path, capsys, limits):
    limits(native_start_seconds=0 if is_large else 100)
    before, after, engine = MODELS[name]
    texts = [*(text[:20_000] for text in real_texts()), "".join(AWKWARD)]
    data = build(
        put(tmp_path / "a.jsonl", jsonl(texts)), tmp_path / "d", tokenizer=name, quiet=False
    )
    assert [ids.tolist() for ids in data] == [
        before + x + after for x in reference_ids(name, texts)
    ]
    assert re.search(rf"engine +{'native' if is_large else engine} \(", capsys.readouterr().err)


@pytest.mark.parametrize("name", ["gpt2", "google-t5/t5-small"])
def test_a_small_build_does_not_load_numba(name, tmp_path):
    code = "import sys, tokenloom as tl; tl.build(*sys.argv[1:3], tokenizer=sys.argv[3]);"
    source = put(tmp_path / "a.jsonl", jsonl(real_texts()[:3]))
    done = python(code + "print('numba' in sys.modules)", source, tmp_path / "d", name)
    assert done.stdout == "False\n"


@pytest.mark.parametrize(
    "bad", [b'{"text": "a"', b'{"text": "\xff"}', b'{"text": "\\ud800"}', b"{}"]
)
def test_a_bad_line_gives_the_same_error_under_every_engine(bad, tmp_path, limits):
    limits(native_start_seconds=0)
    source, messages = put(tmp_path / "a.jsonl", jsonl(["a", "b"]) + bad + b"\n"), set()
    for engine in ("auto", "reference"):
        with pytest.raises(tl.Error, match="line 3") as caught:
            build(source, tmp_path / engine, tokenizer="gpt2", engine=engine)
        messages.add(str(caught.value))
    assert len(messages) == 1


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=150)
@given(texts=st.lists(TEXT, max_size=6))
def test_any_text_has_the_reference_ids(name, texts):
    assert ours(name, texts) == reference_ids(name, texts)


@pytest.mark.parametrize("name", GIGATOKEN_SHAPES)
@settings(max_examples=300)
@given(texts=st.lists(TEXT, max_size=6))
def test_every_admitted_shape_splits_any_text_as_the_reference_does(probes, name, texts):
    assert isinstance(encoder(probes[name]).engine, gigatoken.Gigatoken)
    assert ours(probes[name], texts) == reference_ids(probes[name], texts)


@pytest.mark.slow
@pytest.mark.parametrize("name", GIGATOKEN_SHAPES)
def test_every_code_point_that_the_fast_path_takes_is_split_as_the_reference_does(probes, name):
    engine = encoder(probes[name]).engine
    points = code_points()
    refused = set(engine.risky(Texts.from_strings(points)))
    texts = [f"a{c}a1{c}!{c}\t{c}'{c}" for i, c in enumerate(points) if i not in refused]
    texts = ["".join(texts[low : low + 8]) for low in range(0, len(texts), 8)]
    assert len(points) - len(refused) > 100_000
    assert ours(probes[name], texts) == reference_ids(probes[name], texts)


def test_code_points_that_gigatoken_gets_wrong_are_refused_even_if_python_knows_them(monkeypatch):
    monkeypatch.setattr(gigatoken.unicodedata, "category", lambda _: "Lo")
    engine = gigatoken.Gigatoken(load_tokenizer("gpt2"))
    assert engine.risky(Texts.from_strings(["plain", "é中", "x\u088f", "\U000323b0"])) == [2, 3]


def test_a_vocabulary_above_65536_is_stored_whole(probes, tmp_path):
    source = put(tmp_path / "a.jsonl", jsonl(["hello", "Привет, мир", "xylophone 龘 ☃"]))
    for number, name in enumerate([probes["Llama 3"], "FacebookAI/xlm-roberta-base"]):
        data = build(source, tmp_path / str(number), tokenizer=name)
        framed = reference(name).encode("hello").ids + [65794] * (number == 0)
        assert data[0].tolist() == framed
        batch = tl.Loader(data, seq_len=64, global_batch_size=1).batch(0)
        assert batch["targets"].max() == max(ids[1:].max() for ids in data) > 65535


@pytest.mark.parametrize("start", [0, 100])
def test_all_engines_write_the_same_bytes(start, tmp_path, limits):
    limits(native_start_seconds=start)
    source = put(tmp_path / "a.jsonl", jsonl([*real_texts()[:5], *AWKWARD]))
    for name in ("gpt2", "bytes"):
        for engine in ("auto", "reference"):
            build(source, tmp_path / name / engine, tokenizer=name, engine=engine, val_fraction=0.2)
        assert contents(tmp_path / name / "auto") == contents(tmp_path / name / "reference")


@pytest.mark.parametrize("name", ["gpt2", "bytes", "FacebookAI/roberta-base"])
def test_special_token_text_is_a_control_id_only_on_request(name, tmp_path):
    token = "</s>" if "roberta" in name else "<|endoftext|>"
    source = put(tmp_path / "a.txt", f"a{token}b")
    plain = build(source, tmp_path / "plain", tokenizer=name)[0].tolist()
    allowed = build(source, tmp_path / "allowed", tokenizer=name, allow_special=True)[0].tolist()
    assert (plain.count(plain[-1]), allowed.count(plain[-1])) == (1, 2)


@pytest.mark.parametrize(
    "change",
    [
        lambda spec: spec["pre_tokenizer"].update(add_prefix_space=True),
        lambda spec: spec["pre_tokenizer"].update(use_regex=False),
        lambda spec: spec.update(normalizer={"type": "Lowercase"}),
        lambda spec: spec["added_tokens"].append(
            {**spec["added_tokens"][0], "id": 50257, "content": "lo", "special": False}
            | {"rstrip": True}
        ),
        lambda spec: spec["added_tokens"].append(
            {**spec["added_tokens"][0], "id": 50257, "content": "text|> H", "special": False}
        ),
    ],
)
def test_options_that_gigatoken_would_ignore_send_a_tokenizer_to_another_engine(change, tmp_path):
    spec = json.loads(reference("gpt2").to_str())
    change(spec)
    path = str(put(tmp_path / "tokenizer.json", json.dumps(spec)))
    texts = ["Hello  World<|endoftext|> Hi", "it's\n\n 5"]
    assert gigatoken.Gigatoken.obstacle(load_tokenizer(path))
    assert ours(path, texts, 1e12) == reference_ids(path, texts)


@pytest.mark.parametrize("kind", [gigatoken.Gigatoken, Native])
def test_a_fast_engine_that_goes_wrong_stops_the_build(kind, monkeypatch, tmp_path, limits):
    limits(native_start_seconds=0 if kind is Native else 100)
    encode = kind.encode
    monkeypatch.setattr(kind, "encode", lambda *a: encode(*a)._replace(ids=encode(*a).ids[::-1]))
    source = put(tmp_path / "a.txt", "one two three")
    for _ in range(2):  # a rerun does not take the unit as done
        with pytest.raises(tl.Error, match=r'disagree.*engine="reference"'):
            build(source, tmp_path / "d", tokenizer="gpt2")
    with pytest.raises(tl.Error, match="disagree"):
        Encoder(tokenizer := load_tokenizer("gpt2"), choose_engine(tokenizer, 1e6)).encode_strings(
            ["a b"]
        )


def test_ids_stay_the_same_when_the_fast_engine_is_renewed(limits):
    limits(engine_cache_bytes=float("-inf"))
    engine = gigatoken.Gigatoken(load_tokenizer("gpt2"))
    first = engine._engine
    assert engine.encode(Texts.from_strings(["one two"]), Frame()).ids.tolist() == [505, 734]
    assert engine._engine is not first


@pytest.mark.parametrize("size", [100_000, 1e12])
@pytest.mark.parametrize("name", [*MODELS, "Llama 2"])
def test_a_long_document_has_the_ids_of_one_call(name, size, probes, limits):
    name = probes.get(name, name)
    limits(uncut_text=4096, text_piece=2048, max_uncut=60_000)
    rng = random.Random(0)
    texts = [
        "".join(real_texts())[:70_000],
        "".join(rng.choices([*AWKWARD, "word ", "中文，"], k=8000)),
        "".join(rng.choices(["中", "文", "字", "。", "7"], k=20_000)),
        "=" * 9001 + "a b" + " " * 9000 + "c",
    ]
    assert len(list(cutting.cut_text(texts[0], encoder(name, size).encode_strings))) > 10
    assert ours(name, texts, size) == reference_ids(name, texts)


@pytest.mark.parametrize("size", [100_000, 1e12])
def test_long_code_is_not_cut_inside_a_string_literal(size, probes, limits):
    limits(uncut_text=4096, text_piece=2048, max_uncut=60_000)
    line = 'char *s = "' + "int return " * 700 + '";\n'
    texts = [line, line * 3, "int a;\n" * 1000 + line * 9 + "int b;"]
    assert ours(probes["trained code"], texts, size) == reference_ids(probes["trained code"], texts)


@pytest.mark.parametrize(("engine", "start"), [("auto", 0), ("auto", 100), ("reference", 0)])
def test_text_that_cannot_be_cut_is_refused_past_the_limit(engine, start, tmp_path, limits):
    limits(native_start_seconds=start)
    source = put(tmp_path / "a.jsonl", jsonl(["fine", "a" * (5 << 20)]))
    with pytest.raises(tl.Error, match=r"a.jsonl, record 2: over 4 MiB of text without"):
        build(source, tmp_path / "d", tokenizer="gpt2", engine=engine, workers=1)

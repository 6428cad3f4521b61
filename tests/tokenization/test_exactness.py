"""Whatever engine runs, the ids are those of `tokenizers`."""

import itertools
import json
import random
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

import tokenloom as tl
from tests.support import build, contents, jsonl, put, real_texts, reference, reference_ids
from tokenloom.core.records import Texts
from tokenloom.tokenization import cutting
from tokenloom.tokenization.encoder import Encoder
from tokenloom.tokenization.engines import choose_engine, gigatoken
from tokenloom.tokenization.files import byte_alphabet
from tokenloom.tokenization.tokenizer import load_tokenizer

# Each with the ids before and after a document, and the engine that it should get.
MODELS = {
    "gpt2": ([], [50256], "gigatoken"),
    "EleutherAI/pythia-70m": ([], [0], "gigatoken"),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ([], [2], "gigatoken"),
    "google-bert/bert-base-uncased": ([101], [102], "tokenizers"),
    "google-t5/t5-small": ([], [1], "tokenizers"),
    "FacebookAI/roberta-base": ([0], [2], "gigatoken"),
}
AWKWARD = [
    *["<|endoftext|>", "<|padding|>", "<|im_end|>", "[SEP]", "</s>", "<mask>", "|||IP_ADDRESS|||"],
    *[" ", "  ", " " * 25, "\n", "\r\n", "\t", "\x00", "\x85", "\xa0", "\u2028", "\ufeff"],
    *[
        "'s",
        "'LL",
        "'ſ",
        "hello",
        "123456",
        "e\u0301",
        "\u212b",
        "한\u11a8",
        "\u088f",
        "\U00010940",
    ],
]
TEXT = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=8), max_size=12).map("".join)


@cache
def encoder(name):
    tokenizer = load_tokenizer(name)
    return Encoder(tokenizer, choose_engine(tokenizer))


def ours(name, texts):
    return [ids.tolist() for ids in encoder(name).encode(Texts.from_strings(texts))]


@pytest.fixture(scope="module")
def probes(tmp_path_factory):
    """Tokenizers in which every pair of bytes merges, so that a wrong split shows in the ids."""
    alphabet = byte_alphabet()
    pairs = list(itertools.product(range(256), repeat=2))
    random.Random(0).shuffle(pairs)
    pairs.sort(key=lambda pair: (pair[0] < 128) == (pair[1] < 128))
    merges = [(alphabet[a], alphabet[b]) for a, b in pairs]
    vocabulary = {token: i for i, token in enumerate([*alphabet, *map("".join, merges), "hello"])}
    paths = {}
    for name, pattern in {"GPT-2": None, **gigatoken.SPLIT_PATTERNS}.items():
        tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=name == "Llama 3"))
        steps = [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
        steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pattern))
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
        if name == "Qwen 2":
            tokenizer.normalizer = normalizers.NFC()
            tokenizer.add_tokens([AddedToken("|||IP_ADDRESS|||", normalized=False)])
        tokenizer.add_special_tokens(["<|endoftext|>"])
        paths[name] = str(tmp_path_factory.mktemp("probe") / "tokenizer.json")
        tokenizer.save(paths[name])
    return paths


@pytest.mark.parametrize("name", MODELS)
def test_a_build_of_real_text_has_the_reference_ids_framed_once(name, tmp_path, capsys):
    before, after, engine = MODELS[name]
    texts = [*real_texts(), "".join(AWKWARD)]
    data = build(
        put(tmp_path / "a.jsonl", jsonl(texts)), tmp_path / "d", tokenizer=name, quiet=False
    )
    assert [ids.tolist() for ids in data] == [
        before + x + after for x in reference_ids(name, texts)
    ]
    assert f"engine     {engine} (" in capsys.readouterr().err


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=150)
@given(texts=st.lists(TEXT, max_size=6))
def test_any_text_has_the_reference_ids(name, texts):
    assert ours(name, texts) == reference_ids(name, texts)


@pytest.mark.parametrize("shape", ["GPT-2", *gigatoken.SPLIT_PATTERNS])
@settings(max_examples=300)
@given(texts=st.lists(TEXT, max_size=6))
def test_every_admitted_shape_splits_any_text_as_the_reference_does(probes, shape, texts):
    assert isinstance(encoder(probes[shape]).engine, gigatoken.Gigatoken)
    assert ours(probes[shape], texts) == reference_ids(probes[shape], texts)


def check_every_code_point(name, template):
    points = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
    texts = [
        "".join(template.format(c) for c in points[low : low + 16])
        for low in range(0, len(points), 16)
    ]
    for low in range(0, len(texts), 4096):
        some = texts[low : low + 4096]
        assert ours(name, some) == reference_ids(name, some)


@pytest.mark.slow
@pytest.mark.parametrize("name", list(MODELS)[:5])
def test_every_code_point_has_the_reference_ids(name):
    check_every_code_point(name, "a{0}")


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["GPT-2", *gigatoken.SPLIT_PATTERNS])
def test_every_code_point_that_the_fast_path_takes_is_split_as_the_reference_does(probes, shape):
    engine = encoder(probes[shape]).engine
    points = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
    refused = set(engine.risky(Texts.from_strings(points)))
    texts = [f"a{c}a1{c}!{c}\t{c}'{c}" for i, c in enumerate(points) if i not in refused]
    texts = ["".join(texts[low : low + 8]) for low in range(0, len(texts), 8)]
    assert len(refused) < 900_000
    assert ours(probes[shape], texts) == reference_ids(probes[shape], texts)


def test_code_points_that_gigatoken_gets_wrong_are_refused_even_if_python_knows_them(monkeypatch):
    monkeypatch.setattr(gigatoken.unicodedata, "category", lambda _: "Lo")
    engine = gigatoken.Gigatoken(load_tokenizer("gpt2"))
    assert engine.risky(Texts.from_strings(["plain", "é中", "x\u088f", "\U000323b0"])) == [2, 3]


def test_a_vocabulary_above_65536_is_stored_whole(probes, tmp_path):
    source = put(tmp_path / "a.jsonl", jsonl(["hello", "Привет, мир", "xylophone 龘 ☃"]))
    for number, name in enumerate([probes["Llama 3"], "FacebookAI/xlm-roberta-base"]):
        data = build(source, tmp_path / str(number), tokenizer=name)
        framed = reference(name).encode("hello").ids + [65793] * (number == 0)
        assert data[0].tolist() == framed
        batch = tl.Loader(data, seq_len=64, global_batch_size=1).batch(0)
        assert batch["targets"].max() == max(ids[1:].max() for ids in data) > 65535


def test_both_engines_write_the_same_bytes(tmp_path):
    source = put(tmp_path / "a.jsonl", jsonl([*real_texts()[:5], *AWKWARD]))
    for name in ("gpt2", "bytes"):
        for engine in ("auto", "reference"):
            build(source, tmp_path / name / engine, tokenizer=name, engine=engine)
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
def test_options_that_gigatoken_would_ignore_send_a_tokenizer_to_the_reference(change, tmp_path):
    spec = json.loads(reference("gpt2").to_str())
    change(spec)
    path = str(put(tmp_path / "tokenizer.json", json.dumps(spec)))
    texts = ["Hello  World<|endoftext|> Hi", "it's\n\n 5"]
    assert choose_engine(load_tokenizer(path)).name == "tokenizers"
    assert ours(path, texts) == reference_ids(path, texts)


def test_a_fast_engine_that_goes_wrong_stops_the_build(monkeypatch, tmp_path):
    encode = gigatoken.Gigatoken.encode
    monkeypatch.setattr(gigatoken.Gigatoken, "encode", lambda *a: [ids[::-1] for ids in encode(*a)])
    with pytest.raises(tl.Error, match=r'disagree.*engine="reference"'):
        build(put(tmp_path / "a.txt", "one two three"), tmp_path / "d", tokenizer="gpt2")


def test_ids_stay_the_same_when_the_fast_engine_is_renewed(limits):
    limits(engine_cache_bytes=float("-inf"))
    engine = gigatoken.Gigatoken(load_tokenizer("gpt2"))
    first = engine._engine
    assert [ids.tolist() for ids in engine.encode(Texts.from_strings(["one two"]))] == [[505, 734]]
    assert engine._engine is not first


@pytest.fixture(scope="module")
def like_llama_2(tmp_path_factory):
    """It has no pre-tokenizer, and puts a space before every text."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=2000, special_tokens=["<unk>", "</s>"])
    tokenizer.train_from_iterator(real_texts()[:6], trainer)
    tokenizer.pre_tokenizer = None
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    path = str(tmp_path_factory.mktemp("llama") / "tokenizer.json")
    tokenizer.save(path)
    return path


@pytest.mark.parametrize("name", [*MODELS, "like Llama 2"])
def test_a_long_document_has_the_ids_of_one_call(name, like_llama_2, limits):
    name = like_llama_2 if name == "like Llama 2" else name
    limits(uncut_text=4096, text_piece=2048)
    rng = random.Random(0)
    texts = [
        "".join(real_texts())[:40_000],
        "".join(rng.choices([*AWKWARD, "word ", "中文，"], k=8000)),
        "".join(rng.choices(["中", "文", "字", "。", "7"], k=20_000)),
        "=" * 9001 + "a b" + " " * 9000 + "c",
    ]
    assert len(list(cutting.cut_text(texts[0], encoder(name).encode_strings))) > 10
    assert ours(name, texts) == reference_ids(name, texts)


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_text_that_cannot_be_cut_is_refused_past_the_limit(engine, tmp_path):
    source = put(tmp_path / "a.jsonl", jsonl(["fine", "a" * (5 << 20)]))
    with pytest.raises(tl.Error, match=r"a.jsonl, record 2: over 4 MiB of text without"):
        build(source, tmp_path / "d", tokenizer="gpt2", engine=engine, workers=1)

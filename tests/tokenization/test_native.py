"""The native engine gives the ids of `tokenizers`, for every shape that it admits."""

import itertools
import json
import os
import random
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

from tests.support import build, put, real_texts
from tests.tokenization.awkward import AWKWARD, COMBINING, SPACES, code_points
from tests.tokenization.shapes import SHAPES, combination, shape
from tokenloom.core.records import Texts
from tokenloom.tokenization.engines import choose_engine
from tokenloom.tokenization.engines.base import Frame
from tokenloom.tokenization.engines.native import Native
from tokenloom.tokenization.tokenizer import load_tokenizer

FAMILIES = ["o200k", "Llama 2", "BERT", "T5"]


def loaded(definition, special=False):
    return load_tokenizer(Tokenizer.from_str(definition), allow_special=special, strict=False)


def assert_equal_ids(name, *batches, special=False):
    tokenizer = loaded(shape(name), special)
    assert Native.obstacle(tokenizer) is None
    assert_engines_agree(tokenizer, *batches)


def assert_engines_agree(tokenizer, *batches):
    engine, right = Native(tokenizer), Tokenizer.from_str(tokenizer.definition)
    right.encode_special_tokens = not tokenizer.allow_special
    for texts in batches:
        ours = engine.encode(Texts.from_strings(texts), Frame()).apart()
        theirs = right.encode_batch_fast(texts, add_special_tokens=False)
        wrong = [t for t, a, b in zip(texts, ours, theirs, strict=True) if a.tolist() != b.ids]
        assert not wrong, ascii(min(wrong, key=len)[:300])


def generated(count, pieces=AWKWARD, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(pieces, k=rng.randrange(10))) for _ in range(count)]


@pytest.mark.parametrize("name", SHAPES)
def test_generated_and_real_text(name):
    real = [text[:4000] for text in real_texts()]
    clusters = generated(1000, [*COMBINING, *SPACES, "a"])
    assert_equal_ids(name, generated(3000), real, clusters, [], [""], real[-3:])
    assert_equal_ids(name, generated(2000, seed=1), special=True)


@pytest.mark.parametrize("name", [*list(SHAPES)[:9], "BERT", "trained code"])
def test_all_short_strings_over_one_character_of_each_kind(name):
    alphabet = "lL1' \t\n/\\\"\x00é\xa0٣中\u0301"
    assert_equal_ids(name, list(map("".join, itertools.product(alphabet, repeat=4))))


def test_any_admitted_combination_of_parts():
    rng, admitted = random.Random(0), 0
    for number in range(150):
        tokenizer = loaded(combination(rng), special=rng.random() < 0.5)
        if Native.obstacle(tokenizer) is None:
            assert_engines_agree(tokenizer, generated(150, seed=number))
            admitted += 1
    assert admitted > 60


def in_contexts(characters, template):
    texts = [template.replace("{}", character) for character in characters]
    joined = ["".join(texts[low : low + 16]) for low in range(0, len(texts), 16)]
    return [joined[low : low + 4096] for low in range(0, len(joined), 4096)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [*FAMILIES, "SmolLM2", "Llama 3", "Qwen 3.5", "DeepSeek", "ALBERT", "trained bpe"],
)
def test_every_code_point(name):
    """Han, Hangul, private and unassigned code points come in like runs, and get fewer contexts."""
    characters = code_points()
    is_varied = [
        not unicodedata.name(c, "CJK U").startswith(("CJK U", "HANGUL S")) for c in characters
    ]
    varied = [*map(chr, range(0xA0)), *itertools.compress(characters, is_varied), *characters[::61]]
    contexts = "a{}a A{}A1{}!{}\t{}'{}  {}\u0301\u1100{}\u11a8e{}\u0323\n"
    all_others = in_contexts(characters, "a{} {}") if name in FAMILIES else []
    assert_equal_ids(name, *in_contexts(varied, contexts), *all_others)


@pytest.mark.parametrize("name", [*FAMILIES, "GPT-2"])
def test_a_cache_that_is_always_full_changes_nothing(name, limits):
    limits(cache_buckets=2, cache_arena=600)
    rng = random.Random(0)
    words = [" " + "x" * rng.randrange(140) + rng.choice("ab") for _ in range(40)]
    assert_equal_ids(name, generated(2000), generated(500, words))


@pytest.mark.parametrize("name", [*FAMILIES, "DeepSeek", "trained code", "unsplit Unigram"])
def test_long_unbroken_text(name):
    rng = random.Random(0)
    runs = [
        piece * 3000 for piece in ("a", " ", "A", '\\"', "\u0301", "\x00", "1", "\ufdfa", "<s>")
    ]
    assert_equal_ids(name, [*runs, "".join(rng.choices("abcde中", k=20_000))], special=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["GPT-2", "o200k", "Llama 2", "T5", "trained code"])
def test_no_text_takes_quadratic_time(name):
    """Quadratic work on any of these would take hours, and so end the run of the tests."""
    engine, size = Native(loaded(shape(name))), 1 << 20
    for text in ("a" * size, " " * size, '"' + '\\"' * (size // 2), "\n " * (size // 2)):
        ids = engine.encode(Texts.from_strings([text]), Frame(eos=1)).ids
        assert 0 < len(ids) <= len(text) + 2


def test_documents_are_framed_even_if_empty():
    tokenizer = loaded(shape("BERT"))
    documents = Native(tokenizer).encode(Texts.from_strings(["", "a b", " "]), Frame(101, 102))
    assert [ids.tolist() for ids in documents.apart()] == [
        [101, 102],
        [101, 1037, 1038, 102],
        [101, 102],
    ]
    assert documents.ids.dtype == np.uint16


@pytest.mark.parametrize("name", [*FAMILIES, "ModernBERT", "trained code"])
def test_bytes_that_are_not_utf8_stay_within_the_arrays(name):
    """Readers never pass such bytes on. With bounds checks, this shows that it would do no harm."""
    rng, engine = random.Random(0), Native(loaded(shape(name), special=True))
    pieces = [piece.encode()[: rng.randrange(1, 5)] for piece in AWKWARD] + [b"\x80", b"\xf0"]
    for _ in range(20):
        parts = [b"".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(50)]
        try:
            assert len(engine.encode(Texts.from_utf8(parts), Frame()).offsets) == 51
        except UnicodeError:
            continue


@pytest.mark.slow
def test_the_kernels_pass_their_tests_with_bounds_checks():
    root = Path(__file__).parents[2]
    files = [__file__, root / "tests/sources/test_json_kernel.py"]
    shapes = "o200k or Llama or DeepSeek or BERT or T5 or Unigram or Phi-3 or trained or Smol"
    chosen = f"not slow and not all_short and not refused and not quadratic and (json or {shapes})"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *files]
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"}  # which compiles sooner
    done = subprocess.run(command, env=checked, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


def test_wide_accesses_are_checked_when_bounds_checks_are_on():
    import numba

    from tokenloom.core.intrinsics import bytes_equal, load_word

    word = numba.njit(boundscheck=True)(lambda data, at: load_word(data, at))
    vector = numba.njit(boundscheck=True)(lambda data, at: bytes_equal(data, at, 1))
    data = np.ones(40, np.uint8)
    assert (word(data, 32), vector(data, 8)) == (0x0101010101010101, 0xFFFFFFFF)
    for read, at in ((word, 33), (word, -1), (vector, 9)):
        with pytest.raises(IndexError):
            read(data, at)


def token(content, **flags):
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content, **dict.fromkeys(names, False), **flags}


@pytest.mark.parametrize(
    ("name", "change", "why"),
    [
        ("BERT", lambda s: s.update(pre_tokenizer={"type": "Whitespace"}), "way of its own"),
        ("BERT", lambda s: s.update(pre_tokenizer=None), "as BERT does"),
        ("BERT", lambda s: s["model"].update(type="WordLevel"), "its model is WordLevel"),
        ("BERT", lambda s: s.update(normalizer={"type": "ByteLevel"}), "normalizer ByteLevel"),
        ("BERT", lambda s: s["added_tokens"].append(token("ab", single_word=True)), "whole words"),
        (
            "BERT",
            lambda s: s["added_tokens"].extend([token("ab", rstrip=True), token(" c")]),
            "compete for spaces",
        ),
        (
            "BERT",
            lambda s: s["added_tokens"].extend(
                [token("ab", rstrip=True), token(" c", special=True)]
            ),
            "compete for spaces",
        ),
        ("BERT", lambda s: s["added_tokens"].append(token("\x00", normalized=True)), "empty"),
        ("T5", lambda s: s["model"].update(byte_fallback=True), "lacks some"),
        (
            "trained char",
            lambda s: s["model"].update(vocab=s["model"]["vocab"] | {"": 5000}, merges=[["a", ""]]),
            "merges an empty token",
        ),
        ("Llama 2", lambda s: s["model"].update(byte_fallback=False), "fall back on bytes"),
        ("Llama 2", lambda s: s["model"].update(end_of_word_suffix="_"), "end_of_word_suffix"),
        ("Mistral", lambda s: s.update(normalizer={"type": "NFC"}), "first word only"),
        ("T5", lambda s: s["model"].update(unk_id=None), "unknown text"),
        (
            "Phi-4",
            lambda s: s["pre_tokenizer"]["pretokenizers"][0].update(invert=False),
            "way of its own",
        ),
    ],
)
def test_an_unproven_shape_is_refused_with_the_reason(name, change, why):
    spec = json.loads(shape(name))
    change(spec)
    choice = choose_engine(loaded(json.dumps(spec)), 1e12)
    assert choice.name == "tokenizers"
    assert why in choice.why


def test_added_tokens_that_the_normalizer_makes_alike_get_a_warning(tmp_path):
    tokenizer = Tokenizer.from_str(shape("BERT"))
    tokenizer.add_tokens(["CoVid", "covid", "other1"])
    assert "alike" in choose_engine(loaded(tokenizer.to_str()), 1e12).why
    with pytest.warns(UserWarning, match='tokens "CoVid", "covid" empty or alike'):
        build(put(tmp_path / "a.txt", "covid"), tmp_path / "d", tokenizer=tokenizer)


def test_unigram_scores_are_the_very_ones_that_tokenizers_reads():
    tokenizer = loaded(shape("T5"))
    as_read = json.loads(Tokenizer.from_str(tokenizer.definition).to_str())["model"]["vocab"]
    ours = Native(tokenizer)._pipeline._tables.model.scores
    assert ours[:-1].tolist() == [score for _, score in as_read]

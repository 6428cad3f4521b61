import random

import numpy as np
import pytest

import tokenloom as tl
from tests.support import python


def random_text(rng, words=60):
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=4)) for _ in range(words))


def near_duplicates(texts, folder):
    ids = [np.frombuffer(text.encode(), np.uint8) for text in texts]
    findings = tl.check(tl.write(ids, folder, tokenizer="bytes"))["findings"]
    return next((found for found in findings if found["name"] == "near duplicates"), None)


def test_small_data_has_its_near_duplicates_counted_apart_from_exact_ones(tmp_path):
    rng = random.Random(0)
    a, b, c = (random_text(rng) for _ in range(3))
    texts = [a, b, "", c, a, f"{b} and more", f"{c} {random_text(rng, 15)}", "x", "x!"]
    found = near_duplicates(texts, tmp_path)
    [example] = found["examples"]
    assert (found["count"], example["document"], example["resembles"]["document"]) == (1, 5, 1)
    assert f"similarity of {56 / 58:.2f}" in example["text"]
    assert 'tl.curate(data, out, dedup="near")' in found["remedy"]


def test_the_estimate_counts_pairs_of_which_the_sample_has_only_one_document(tmp_path):
    rng = random.Random(0)
    texts = [random_text(rng, 30) for _ in range(4000)]
    texts += [f"Intro {text} end" for text in texts[:1000]]
    rng.shuffle(texts)
    found = near_duplicates(texts, tmp_path)
    assert found["count"] == pytest.approx(1000, rel=0.2)
    assert found["examples"][0]["text"].startswith("estimated from 500 documents: ")


def test_the_estimate_loads_no_compiler(tmp_path):
    text = random_text(random.Random(0))
    assert near_duplicates([text, f"{text} more"], tmp_path)
    code = "import sys, tokenloom as tl; print(tl.check(sys.argv[1]), 'numba' in sys.modules)"
    output = python(code, tmp_path).stdout
    assert "near duplicates: 1" in output
    assert output.endswith("False\n")

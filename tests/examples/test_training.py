import json

import pytest

from tests.examples.support import results, start
from tests.support import build, jsonl, put, real_texts

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    paragraphs = [part for text in real_texts()[:4] for part in text.split("\n\n")]
    build(put(folder / "a.jsonl", jsonl(paragraphs)), folder / "data", val_fraction=0.05)
    return folder / "data"


def test_killed_on_two_ranks_and_resumed_on_three_it_has_the_uninterrupted_curve(data, tmp_path):
    def train(out, ranks, steps=30):
        sizes = "--batch=6", "--seq-len=32", "--width=16", "--layers=1", "--every=10"
        return start("train_gpt.py", data, "--out", out, *sizes, "--steps", steps, ranks=ranks)

    killed = train(tmp_path / "run", 2, steps=10**6)
    before = []
    for line in killed.stdout:
        before.append(json.loads(line))
        if len(before) == 13:
            killed.terminate()  # torchrun passes the signal on, and the ranks die where they are
    assert killed.wait() != 0
    steps = len(before) + 20
    after = results(train(tmp_path / "run", 3, steps))
    whole = results(train(tmp_path / "whole", 1, steps))
    resumed_at = after[0]["step"] - 1
    assert 10 <= resumed_at <= len(before) + 1
    assert before == [pytest.approx(line, rel=1e-4) for line in whole[: len(before)]]
    assert after == [pytest.approx(line, rel=1e-4) for line in whole[resumed_at:]]
    assert whole[-1]["perplexity"] < whole[9]["perplexity"]


def test_the_jax_twin_learns_and_resumes(data, tmp_path):
    first = results(start("train_jax.py", data, "--out", tmp_path, "--steps", 5))
    second = results(start("train_jax.py", data, "--out", tmp_path, "--steps", 20))
    assert [line["step"] for line in first[:-1] + second[:-1]] == list(range(1, 21))
    assert second[-1]["perplexity"] < first[-1]["perplexity"] < 257

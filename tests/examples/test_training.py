import json
import re
import shutil

import numpy as np
import pytest

import tokenloom as tl
from tests.examples.support import results, run_forked, start
from tests.support import build, cli, jsonl, put, real_texts, require

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    paragraphs = [part for text in real_texts()[:4] for part in text.split("\n\n")]
    build(put(folder / "a.jsonl", jsonl(paragraphs)), folder / "data", val_fraction=0.05)
    return folder / "data"


def test_it_trains_on_a_recipe_whose_length_grows(data, tmp_path):
    text = f"""sources.default.data = "{data}"
    loader = {{ seq_len = 16, global_batch_size = 24, steps = 4, packing = "best_fit" }}
    stages = [{{ step = 2, seq_len = 32 }}]
    """
    recipe = put(tmp_path / "recipe.toml", text)
    assert cli("run", recipe).returncode == 0
    sizes = "--width=8", "--layers=1", "--out", tmp_path / "run"
    lines = run_forked("train_gpt.py", recipe, *sizes, ranks=1)
    assert [line["step"] for line in lines] == [1, 2, 3, 4]
    assert lines[-1]["loss"] < lines[0]["loss"] and 1 < lines[-1]["perplexity"] < 400


def test_killed_on_two_ranks_and_resumed_on_three_it_has_the_uninterrupted_curve(data, tmp_path):
    sums = [f"{n} + {n} = {2 * n}" for n in range(3000)]
    build(put(tmp_path / "b.jsonl", jsonl(sums)), tmp_path / "sums", val_fraction=0.01)

    def train(run, out, ranks, steps):
        sizes = "--batch=6", "--seq-len=32", "--width=16", "--layers=1", "--every=10"
        paths = data, tmp_path / "sums", "--out", out
        return run("train_gpt.py", *paths, *sizes, "--steps", steps, ranks=ranks)

    killed = train(start, tmp_path / "run", 2, 10**6)
    before = []
    for line in killed.stdout:
        before.append(json.loads(line))
        if len(before) == 13:
            killed.terminate()  # torchrun passes the signal on, and the ranks die where they are
    assert killed.wait() != 0
    steps = len(before) + 20
    after = train(run_forked, tmp_path / "run", 3, steps)
    whole = train(run_forked, tmp_path / "whole", 1, steps)
    resumed_at = after[0]["step"] - 1
    assert 10 <= resumed_at <= len(before) + 1
    assert before == [pytest.approx(line, rel=1e-4) for line in whole[: len(before)]]
    assert after == [pytest.approx(line, rel=1e-4) for line in whole[resumed_at:]]
    assert whole[-1]["perplexity"] < whole[9]["perplexity"]

    mix = tl.Mix({"data": tl.open(data), "sums": tl.open(tmp_path / "sums")})
    loader = tl.Loader(mix, seq_len=32, global_batch_size=6, packing="best_fit", source_ids=True)
    for line, batch in zip(whole, loader, strict=False):
        counts = np.bincount(batch["source_ids"], (batch["targets"] >= 0).sum(axis=1), 2)
        losses = [line.get(f"loss/{name}", 0) for name in loader.sources]
        assert np.average(losses, weights=counts) == pytest.approx(line["loss"])
    assert any({"loss/data", "loss/sums"} <= line.keys() for line in whole)


def test_the_jax_twin_learns_and_resumes(data, tmp_path):
    first = results(start("train_jax.py", data, "--out", tmp_path, "--steps", 5))
    second = results(start("train_jax.py", data, "--out", tmp_path, "--steps", 20))
    assert [line["step"] for line in first[:-1] + second[:-1]] == list(range(1, 21))
    assert second[-1]["perplexity"] < first[-1]["perplexity"] < 257


def test_fine_tuning_on_packed_conversations_lowers_the_loss(tmp_path):
    import transformers

    records = [{"prompt": f"Say {number}", "completion": "Gladly."} for number in range(120)]
    template = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    options = {"chat_template": put(tmp_path / "t.jinja", template), "val_fraction": 0.1}
    build(put(tmp_path / "a.json", json.dumps(records)), tmp_path / "data", **options)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=257, num_hidden_layers=1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "model")
    paths = tmp_path / "data", tmp_path / "model", "--out", tmp_path / "run"
    (losses,) = run_forked("finetune_chat.py", *paths, "--seq-len=64", "--rate=0.02")
    assert losses["after"] < 0.8 * losses["before"]


def test_berts_validation_loss_falls_on_two_ranks(tmp_path):
    require(shutil.which("clang"), "clang is not installed")
    kernels = [f"kernel void A(global int* a) {{ a[{i}] += {i % 7}; }}" for i in range(30)]
    path = put(tmp_path / "a.jsonl", jsonl(kernels))
    tokenizer = tl.train_tokenizer(path, tmp_path / "tokenizer", kind="code", quiet=True)
    options = {"tokenizer": tokenizer, "language": "opencl"}
    build(path, tmp_path / "kernels", features="grewe", val_fraction=0.3, **options)
    build(put(tmp_path / "b.txt", "int A(int* a) { return a[0]; }"), tmp_path / "c", **options)
    flags = "--pretrain-steps=10", "--steps=60", "--every=20", "--warm-up=5", "--rate=0.01"
    flags += "--batch=8", "--seq-len=48", "--width=32", "--layers=1", "--features"
    paths = "--out", tmp_path / "run", "--pretrain", tmp_path / "c", "--tokenizer", tokenizer
    prompt = "--fill=kernel [HOLE] A("
    *lines, last = run_forked(
        "train_bert.py", tmp_path / "kernels", *flags, *paths, prompt, ranks=2
    )
    assert lines[-1]["val_loss"] < 0.9 * lines[0]["val_loss"]
    assert (tmp_path / "run/validation.jsonl").read_text().splitlines() == list(
        map(json.dumps, lines)
    )
    assert re.fullmatch(r"kernel .* A\(", last["filled"])

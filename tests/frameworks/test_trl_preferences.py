"""From records to batches and to a loss, against what TRL makes of the same records."""

import json
import math
import runpy
import sys
from pathlib import Path

import datasets
import pytest
import tokenizers
import transformers
import trl

import tokenloom as tl
from tests.examples.support import EXAMPLES
from tests.support import build, put, real_texts

EXCHANGES = [
    ("What colour is the sky?", " It is blue.", " It is green, as a rule."),
    ("Name a prime: ", "seven, or else eleven or thirteen", "nine"),
    ("The return val", "ue is None", "id one"),  # a token spans the border
    ("Say it in French:\n", "déjà vu ✓", "déjà"),
    ("Tell me a long story about the default values of all these options.", " No.", " Yes."),
]


def turn(role, content):
    return {"role": role, "content": content}


def records(*, messages, form):
    for number, (prompt, chosen, rejected) in enumerate(EXCHANGES):
        if messages:
            earlier = [turn("user", "Hello"), turn("assistant", "Hello to you.")] * (number % 2)
            prompt = [*earlier, turn("user", prompt)]
            chosen, rejected = [turn("assistant", chosen)], [turn("assistant", rejected)]
        if form == "explicit":
            yield {"prompt": prompt, "chosen": chosen, "rejected": rejected}
        elif form == "implicit":
            yield {"chosen": prompt + chosen, "rejected": prompt + rejected}
        else:
            yield {"prompt": prompt, "completion": chosen, "label": True}
            yield {"prompt": prompt, "completion": rejected, "label": False}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Two tiny models with different weights, and a tokenizer with Qwen's template."""
    folder = tmp_path_factory.mktemp("models")
    trained = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "<|im_start|>", "<|im_end|>"]
    trained.train_from_iterator(real_texts()[:3], 900, special_tokens=special, show_progress=False)
    trained.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    trained.save(str(folder / "tokenizer.json"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"),
        bos_token="<s>",
        pad_token="<pad>",
        eos_token="<|im_end|>",
        chat_template=(Path(trl.__file__).parent / "chat_templates/qwen2_5.jinja").read_text(),
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, initializer_range=0.5, **sizes
    )
    for seed, name in enumerate(("policy", "reference")):
        transformers.set_seed(seed)
        transformers.LlamaForCausalLM(config).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return folder


def both(models, folder, *, messages, form, **settings):
    """Return our dataset of some records, and TRL's trainer of them."""
    rows = list(records(messages=messages, form=form))
    source = put(folder / "a.jsonl", "\n".join(map(json.dumps, rows)))
    joined = {} if messages else {"chat_template": "none"}
    build(source, folder / "data", tokenizer=models / "policy", **joined)
    kind, config = (
        (trl.KTOTrainer, trl.KTOConfig) if form == "labelled" else (trl.DPOTrainer, trl.DPOConfig)
    )
    policy, reference = (
        transformers.AutoModelForCausalLM.from_pretrained(models / name)
        for name in ("policy", "reference")
    )
    trainer = kind(
        policy,
        ref_model=reference,
        args=config(str(folder / "run"), use_cpu=True, bf16=False, report_to=[], **settings),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=transformers.AutoTokenizer.from_pretrained(models / "policy"),
    )
    return tl.open(folder / "data"), trainer


def our_sequences(batch, prefix=""):
    """The inputs and targets of each row that is not padding."""
    arrays = (batch[prefix + key] for key in ("input_ids", "targets", "segment_ids"))
    return [
        (inputs[real > 0].tolist(), targets[real > 0].tolist())
        for inputs, targets, real in zip(*arrays, strict=True)
        if real.any()
    ]


def their_sequences(trainer):
    batch, found = trainer.data_collator(list(trainer.train_dataset)), []
    arrays = (batch[key] for key in ("input_ids", "completion_mask", "attention_mask"))
    for ids, learned, real in zip(*arrays, strict=True):
        targets = ids.masked_fill(learned == 0, -100)
        found.append((ids[real > 0][:-1].tolist(), targets[real > 0][1:].tolist()))
    return found


@pytest.mark.filterwarnings("ignore:.*keep_end:FutureWarning")
@pytest.mark.parametrize("messages", [False, True])
@pytest.mark.parametrize(
    ("form", "overflow"),
    [
        ("explicit", "error"),
        ("implicit", "error"),
        ("explicit", "truncate"),
        ("explicit", "truncate_left"),
    ],
)
def test_pairs_have_the_ids_and_masks_of_dpo_trainer(models, tmp_path, messages, form, overflow):
    seq_len = 999 if overflow == "error" else 84 if messages else 16
    mode = "keep_end" if overflow == "truncate_left" else "keep_start"
    data, trainer = both(
        models, tmp_path, messages=messages, form=form, max_length=seq_len + 1, truncation_mode=mode
    )
    packing = tl.Padded(overflow=overflow)
    loader = tl.Loader(
        data, seq_len=seq_len, global_batch_size=9, epochs=1, shuffle="none", packing=packing
    )
    (batch,) = loader
    ours = our_sequences(batch, "chosen_") + our_sequences(batch, "rejected_")
    assert ours == their_sequences(trainer)
    assert ("truncated" in loader.summary()["sources"]["default"]["dropped"]) == (seq_len < 999)


@pytest.mark.parametrize("messages", [False, True])
def test_labelled_completions_have_the_ids_and_masks_of_kto_trainer(models, tmp_path, messages):
    data, trainer = both(models, tmp_path, messages=messages, form="labelled")
    (batch,) = tl.Loader(data, seq_len=999, global_batch_size=len(data), epochs=1)
    ours = zip(our_sequences(batch), batch["label"].tolist(), strict=True)
    theirs = zip(their_sequences(trainer), trainer.train_dataset["label"], strict=True)
    assert sorted(ours) == sorted(theirs)


def test_the_example_has_the_first_loss_of_dpo_trainer_and_then_learns(
    models, tmp_path, monkeypatch, capsys
):
    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["train_dpo.py", *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / "train_dpo.py"), run_name="__main__")
        lines = capsys.readouterr().out.splitlines()
        return [json.loads(line)["loss"] for line in lines if line.startswith('{"')]

    # One step holds all five pairs, so the two shuffles do not matter.
    settings = {"max_steps": 1, "per_device_train_batch_size": 8, "save_strategy": "no"}
    _, trainer = both(models, tmp_path, messages=True, form="explicit", **settings)
    expected = trainer.train().training_loss
    assert abs(expected - math.log(2)) > 0.01
    (loss,) = run(
        tmp_path / "data", "--model", models / "policy", "--reference", models / "reference"
    )
    assert loss == pytest.approx(expected, rel=1e-4)

    losses = run(tmp_path / "data", "--epochs", 6)
    assert losses[0] == pytest.approx(math.log(2))
    assert losses[-1] < 0.9 * losses[0]

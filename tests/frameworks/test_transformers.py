import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy

import tokenloom as tl
from tokenloom.frameworks.transformers import Batches, TrainerDataset


@pytest.fixture(params=["llama sdpa", "llama eager", "gpt2 sdpa", "gpt2 eager"])
def model(request):
    torch.manual_seed(0)
    kind, attention = request.param.split()
    sizes = {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    own = {"intermediate_size": 32} if kind == "llama" else {"bos_token_id": 0, "eos_token_id": 0}
    own |= dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    config = transformers.AutoConfig.for_model(kind, **sizes, **own, initializer_range=0.5)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


@torch.no_grad()
def logits_alone(model, batch):
    """Each document goes through the model by itself."""
    inputs, segments = (torch.tensor(batch[key]).long() for key in ("input_ids", "segment_ids"))
    return torch.cat(
        [
            model(ids[numbers == number][None]).logits[0]
            for ids, numbers in zip(inputs, segments, strict=True)
            for number in range(1, numbers.max() + 1)
        ]
    )


def loss_alone(model, batch):
    targets = torch.tensor(batch["targets"][batch["segment_ids"] > 0]).long()
    return cross_entropy(logits_alone(model, batch), targets).item()


@pytest.mark.parametrize("mask_dtype", [None, torch.float32])
def test_loss_and_logits_are_those_of_each_document_alone(model, loader_of, mask_dtype):
    ours = loader_of().batch(0)
    assert ours["segment_ids"].max() > 1
    output = model(**next(iter(Batches(loader_of(), mask_dtype=mask_dtype))))
    packed = output.logits[:, :-1][torch.tensor(ours["segment_ids"] > 0)]
    torch.testing.assert_close(packed, logits_alone(model, ours), atol=1e-3, rtol=1e-3)
    assert output.loss.item() == pytest.approx(loss_alone(model, ours), rel=1e-4)


def test_a_default_trainer_has_the_loss_on_our_targets(model, loader_of, tmp_path):
    loader = loader_of(global_batch_size=8, steps=1)
    expected = loss_alone(model, loader.batch(0))
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=1, save_strategy="no", use_cpu=True, disable_tqdm=True
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=TrainerDataset(loader))
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-4)


def test_the_trainers_dataset_has_every_row_once(loader_of):
    rows = [row["labels"][1:].tolist() for row in TrainerDataset(loader_of(rank=1, world_size=2))]
    expected = [row for batch in loader_of() for row in batch["targets"].tolist() if max(row) >= 0]
    assert rows == expected


@pytest.mark.parametrize("model", ["llama sdpa"], indirect=True)
def test_a_tokenizers_collator_is_stopped_and_ours_keeps_documents_apart(
    model, loader_of, tmp_path
):
    rows = TrainerDataset(loader := loader_of(global_batch_size=8, steps=1))
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, disable_tqdm=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained("gpt2", pad_token="!")
    with pytest.raises(tl.Error, match="data_collator="):
        transformers.Trainer(model, arguments, processing_class=tokenizer).evaluate(rows)
    trainer = transformers.Trainer(model, arguments, rows.collate, processing_class=tokenizer)
    model.config.use_cache = True
    expected = loss_alone(model, loader.batch(0))
    assert trainer.evaluate(rows)["eval_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("packing", ["padded", "best_fit"])
def test_a_masked_model_gets_unshifted_labels_and_sees_each_document_alone(loader_of, packing):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=64, num_hidden_layers=1, **sizes)
    config.initializer_range = 0.5
    model = transformers.BertForMaskedLM(config).eval()
    loader = loader_of(packing=packing, objective=tl.Masked(mask_id=63, vocab_size=60))
    expected = loss_alone(model, loader.batch(0))
    assert model(**next(iter(Batches(loader)))).loss.item() == pytest.approx(expected, rel=1e-4)

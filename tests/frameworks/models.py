"""Tiny models of real architectures, and what they give for each document alone."""

import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy

SIZES = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
HEADS = {"num_key_value_heads": 2, "head_dim": 16}
WINDOW = HEADS | {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 8}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
CAUSAL = {
    "llama": {},
    "mistral": HEADS | {"sliding_window": 4},
    "qwen3": HEADS,
    "gemma3_text": WINDOW,
    "mixtral": HEADS | EXPERTS,
    "gpt_oss": WINDOW | EXPERTS,
    "phi3": {},
    "gpt2": dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0),
    "gpt_neox": {},
    "gptj": {"rotary_dim": 8},
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 32, "init_std": 0.3},
    "falcon": {},
    "bloom": {},
    "mpt": {},
    "lfm2": {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": HEADS
    | {"layer_types": ["linear_attention", "full_attention"]}
    | {f"linear_{part}_head_dim": 8 for part in ("key", "value")}
    | {f"linear_num_{part}_heads": 2 for part in ("key", "value")},
    "mamba": {"state_size": 4},
    "mamba2": {"num_heads": 4, "head_dim": 16, "state_size": 4, "n_groups": 1, "chunk_size": 8},
    "bamba": MAMBA | {"num_key_value_heads": 2, "attn_layer_indices": [1]},
}
MASKED = {
    "bert": NO_DROPOUT,
    "distilbert": {"hidden_dim": 32},
    "modernbert": {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2},
    "roberta": {"pad_token_id": 1},
    "xlm-roberta": {"pad_token_id": 1},
    "mpnet": {"pad_token_id": 1},
}


def tiny(kind, attention=None, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | (CAUSAL | MASKED)[kind] | changes)
    auto = (
        transformers.AutoModelForCausalLM if kind in CAUSAL else transformers.AutoModelForMaskedLM
    )
    if attention != "flash":
        return auto.from_config(config, attn_implementation=attention).eval()
    # For float32, transformers asks a Linear layer for the kernel's type, and GPT-2 has none.
    model = auto.from_config(config).to(torch.float64 if kind == "gpt2" else torch.float32).eval()
    model.config._attn_implementation_internal = "flash_attention_2"  # the setter wants a GPU
    return model


@torch.no_grad()
def logits_alone(model, batch):
    """Each document of one of our batches goes through the model by itself, with only its ids."""
    inputs, segments = (torch.tensor(batch[key]).long() for key in ("input_ids", "segment_ids"))
    return torch.cat(
        [
            model(ids[numbers == number][None]).logits[0]
            for ids, numbers in zip(inputs, segments, strict=True)
            for number in numbers[numbers > 0].unique()
        ]
    )


def loss_alone(model, batch):
    targets = torch.tensor(batch["targets"][batch["segment_ids"] > 0]).long()
    return cross_entropy(logits_alone(model, batch), targets).item()


@torch.no_grad()
def assert_as_alone(model, inputs, batch):
    """The logits and the loss on `inputs` are those of the documents of `batch`, each alone."""
    output, real = model(**inputs), torch.tensor(batch["segment_ids"] > 0)
    logits = output.logits.reshape(len(real), -1, output.logits.shape[-1])[:, : real.shape[1]]
    expected = logits_alone(model, batch)
    torch.testing.assert_close(logits[real], expected, atol=2e-3, rtol=2e-3)
    assert output.loss.item() == pytest.approx(loss_alone(model, batch), rel=1e-4)

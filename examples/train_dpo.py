"""Train a model on preference pairs with DPO (Rafailov et al., 2023), in plain PyTorch.

    tokenloom build pairs.jsonl --out data/pairs --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct
    python examples/train_dpo.py data/pairs --model HuggingFaceTB/SmolLM2-135M-Instruct

Without --model it trains a tiny model from scratch, which takes seconds on a CPU.
"""

import argparse
import copy
import json

import torch
import transformers
from torch.nn import functional

import tokenloom as tl
from tokenloom.frameworks.torch import Batches


def margins(model: torch.nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """For each pair, the log-probability of the chosen answer less that of the rejected one."""
    inputs, targets = (
        torch.cat([batch[f"chosen_{key}"], batch[f"rejected_{key}"]])
        for key in ("input_ids", "targets")
    )
    # Padding is on the right, where a causal model needs no mask for it.
    logits = model(input_ids=inputs, use_cache=False).logits.float()
    losses = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
    chosen, rejected = (-losses.view_as(targets).sum(dim=1)).chunk(2)
    return chosen - rejected


def load_model(name: str | None, data: tl.Dataset, seq_len: int) -> torch.nn.Module:
    if name:
        return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = transformers.LlamaConfig(
        vocab_size=data.vocab_size,
        max_position_embeddings=seq_len,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    return transformers.LlamaForCausalLM(config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="pairs, built with the model's tokenizer")
    parser.add_argument("--model", help="a Hub name or a folder; by default a tiny new model")
    parser.add_argument("--reference", help="likewise; by default the model before training")
    parser.add_argument("--out", help="a folder in which to save the trained model")
    parser.add_argument("--seq-len", type=int, default=1024)
    parser.add_argument("--batch", type=int, default=8, help="pairs in a step")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--beta", type=float, default=0.1)
    parser.add_argument("--rate", type=float, help="by default 1e-6, or 1e-3 for the tiny model")
    options = parser.parse_args()

    torch.manual_seed(0)
    data, device = tl.open(options.data), "cuda" if torch.cuda.is_available() else "cpu"
    loader = tl.Loader(
        data,
        seq_len=options.seq_len,
        global_batch_size=options.batch,
        packing=tl.Bucketed(overflow="drop"),
        epochs=options.epochs,
    )
    print(loader.summary())
    # Dropout stays off in both models, so that they differ only by their weights.
    model = load_model(options.model, data, options.seq_len).to(device).eval()
    if options.reference:
        reference = load_model(options.reference, data, options.seq_len).to(device).eval()
    else:
        reference = copy.deepcopy(model)
    rate = options.rate or (1e-6 if options.model else 1e-3)
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)

    for batch in Batches(loader, device=device):
        with torch.no_grad():
            before = margins(reference, batch)
        is_pair = batch["chosen_segment_ids"][:, 0] > 0  # the last batch may have padding rows
        gains = (margins(model, batch) - before)[is_pair]
        loss = -functional.logsigmoid(options.beta * gains).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        accuracy = (gains > 0).float().mean().item()
        print(json.dumps({"step": loader.step, "loss": loss.item(), "accuracy": accuracy}))
    if options.out:
        model.save_pretrained(options.out)


if __name__ == "__main__":
    main()

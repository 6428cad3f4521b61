"""Train a small GPT. Stop it at any time, and start it again on any number of processes.

    tokenloom build corpus/ --out data/web --tokenizer gpt2 --val-fraction 0.01
    torchrun --standalone --nproc-per-node 2 examples/train_gpt.py data/web --out runs/gpt

It uses CUDA if there is any, and gloo on the CPU otherwise.
"""

import argparse
import json
import math
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

import tokenloom as tl
from tokenloom.frameworks.torch import Batches, attention_mask


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // 64)
        self.before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        parts = self.before(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*parts, attn_mask=mask)
        x = x + self.after(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, vocab_size: int, seq_len: int, width: int, layers: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab_size, width), nn.Embedding(seq_len, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocab_size))

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """The summed loss: a mean here would be wrong over ranks, and NaN on a slice of padding."""
        x = self.tokens(batch["input_ids"]) + self.positions(batch["position_ids"])
        mask = attention_mask(batch["segment_ids"])
        for block in self.blocks:
            x = block(x, mask)
        logits = self.head(x).flatten(0, 1)
        return functional.cross_entropy(logits, batch["targets"].flatten(), reduction="sum")


def over_ranks(value: torch.Tensor) -> float:
    total = value.detach().double().clone()
    dist.all_reduce(total)
    return total.item()


@torch.no_grad()
def perplexity(model: GPT, batches: Batches) -> float:
    """Exact: one epoch has each target once, and all ranks take the same number of steps."""
    sums = [(model(batch).double(), (batch["targets"] >= 0).sum()) for batch in batches]
    loss, targets = (over_ranks(torch.stack(column).sum()) for column in zip(*sums, strict=True))
    return math.exp(loss / targets)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a dataset with a val split")
    parser.add_argument("--out", type=Path, required=True, help="for the checkpoint")
    defaults = {"steps": 1000, "batch": 24, "seq-len": 256, "width": 128, "layers": 2, "every": 100}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start it with: torchrun --standalone --nproc-per-node 1")
    return options


def main() -> None:
    options, device = parse_arguments(), "cpu"
    if torch.cuda.is_available():
        torch.cuda.set_device(device := f"cuda:{os.environ['LOCAL_RANK']}")
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    rank, world_size = dist.get_rank(), dist.get_world_size()

    data = tl.open(options.data)
    shared = {"seq_len": options.seq_len, "global_batch_size": options.batch}
    shared |= {"packing": "best_fit", "rank": rank, "world_size": world_size}
    loader = tl.Loader(data, steps=options.steps, **shared)
    val = Batches(tl.Loader(tl.open(options.data, split="val"), epochs=1, **shared), device=device)

    torch.manual_seed(0)
    model = GPT(data.vocab_size, options.seq_len, options.width, options.layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if (checkpoint := options.out / "checkpoint.pt").exists():
        for name, state in torch.load(checkpoint, map_location=device, weights_only=True).items():
            parts[name].load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model)

    for batch in Batches(loader, device=device):
        loss = parallel(batch) / over_ranks((batch["targets"] >= 0).sum())
        optimizer.zero_grad()
        (loss * world_size).backward()  # DDP averages the ranks' gradients
        optimizer.step()
        line = {"step": loader.step, "loss": over_ranks(loss)}
        if loader.step % options.every == 0 or loader.step == options.steps:
            line["perplexity"] = perplexity(model, val)
            if rank == 0:
                options.out.mkdir(parents=True, exist_ok=True)
                unfinished = checkpoint.with_suffix(".tmp")
                torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
                unfinished.replace(checkpoint)
        if rank == 0:
            print(json.dumps(line), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

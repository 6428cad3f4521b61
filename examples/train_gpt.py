"""Train a small GPT. Stop it at any time, and start it again on any number of processes.

    tokenloom build corpus/ --out data/web --tokenizer gpt2 --val-fraction 0.01
    torchrun --standalone --nproc-per-node 2 examples/train_gpt.py data/web --out runs/gpt

Several datasets are mixed by their sizes, and the loss of each is logged under its folder's name.
A recipe may stand in their place, after `tokenloom run`. It decides the steps and the sizes too:

    torchrun --standalone --nproc-per-node 2 examples/train_gpt.py recipe.toml --out runs/gpt

It uses CUDA if there is any, and gloo on the CPU otherwise.
"""

import argparse
import json
import math
import os
from collections.abc import Iterable, Sequence
from itertools import chain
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
        """Each row's summed loss. A mean would be wrong over ranks, and NaN on padding alone."""
        x = self.tokens(batch["input_ids"]) + self.positions(batch["position_ids"])
        mask = attention_mask(batch["segment_ids"])
        for block in self.blocks:
            x = block(x, mask)
        logits, targets = self.head(x).flatten(0, 1), batch["targets"]
        losses = functional.cross_entropy(logits, targets.flatten(), reduction="none")
        return losses.view_as(targets).sum(dim=1)


def over_ranks(value: torch.Tensor) -> torch.Tensor:
    total = value.detach().double().clone()
    dist.all_reduce(total)
    return total


def by_source(values: torch.Tensor, source_ids: torch.Tensor, sources: int) -> torch.Tensor:
    """Sum a value of each row by source, over all ranks. Padding rows have the id -1, and add 0."""
    return over_ranks(values.new_zeros(sources).index_add_(0, source_ids.clamp(min=0), values))


def mean_losses(names: Sequence[str], sums: list[float], targets: list[float]) -> dict[str, float]:
    """The step's loss, and that of each source which has targets in it."""
    each = {f"loss/{name}": s / n for name, s, n in zip(names, sums, targets, strict=True) if n}
    return {"loss": sum(sums) / max(sum(targets), 1)} | (each if len(names) > 1 else {})


@torch.no_grad()
def perplexity(model: GPT, batches: Iterable[dict[str, torch.Tensor]]) -> float:
    """Exact: one epoch has each target once, and all ranks take the same number of steps."""
    sums = [(model(batch).double().sum(), (batch["targets"] >= 0).sum()) for batch in batches]
    loss, targets = (over_ranks(torch.stack(column).sum()) for column in zip(*sums, strict=True))
    return math.exp(loss / targets)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="+", help="datasets with val splits, or a recipe")
    parser.add_argument("--out", type=Path, required=True, help="for the checkpoint")
    sizes = {"steps": 1000, "batch": 24, "seq_len": 256}
    defaults = sizes | {"width": 128, "layers": 2, "every": 100}
    for name, default in defaults.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, help=f"default: {default}")
    given = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    options = argparse.Namespace(**defaults | given)
    options.has_recipe = any(path.suffix == ".toml" for path in options.data)
    if options.has_recipe and (options.data[1:] or given.keys() & sizes.keys()):
        parser.error("a recipe has its own data, --steps, --batch and --seq-len; leave them out")
    if len({path.name for path in options.data}) < len(options.data):
        parser.error("the datasets' folders name the sources, so their names must differ")
    if "RANK" not in os.environ:
        parser.error("start it with: torchrun --standalone --nproc-per-node 1")
    return options


def loaders(options: argparse.Namespace, **position: int) -> tuple[tl.Loader, list[tl.Loader]]:
    """The training loader, and one for each source's validation data."""
    if options.has_recipe:
        loader = tl.load(options.data[0], source_ids=True, **position)
        return loader, list(tl.load(options.data[0], split="val", **position).values())
    sources = {path.name: tl.open(path) for path in options.data}
    first, *others = sources.values()
    shared = {"seq_len": options.seq_len, "global_batch_size": options.batch}
    shared |= {"packing": "best_fit", **position}
    data = tl.Mix(sources) if others else first
    held_out = [tl.Loader(tl.open(path, split="val"), epochs=1, **shared) for path in options.data]
    return tl.Loader(data, steps=options.steps, source_ids=True, **shared), held_out


def main() -> None:
    options, device = parse_arguments(), "cpu"
    if torch.cuda.is_available():
        torch.cuda.set_device(device := f"cuda:{os.environ['LOCAL_RANK']}")
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    rank, world_size = dist.get_rank(), dist.get_world_size()

    loader, held_out = loaders(options, rank=rank, world_size=world_size)
    sources, last_step = loader.sources, loader.summary()["steps"]  # None if it is endless
    vocab_size = max(data.vocab_size or 0 for data in loader.datasets.values())
    val = [Batches(own, device=device) for own in held_out]

    torch.manual_seed(0)
    model = GPT(vocab_size, loader.max_seq_len, options.width, options.layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if (checkpoint := options.out / "checkpoint.pt").exists():
        for name, state in torch.load(checkpoint, map_location=device, weights_only=True).items():
            parts[name].load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model)

    for batch in Batches(loader, device=device):
        targets = by_source((batch["targets"] >= 0).sum(dim=1), batch["source_ids"], len(sources))
        losses = parallel(batch)
        loss = losses.sum() / targets.sum().clamp(min=1).float()
        optimizer.zero_grad()
        (loss * world_size).backward()  # DDP averages the ranks' gradients
        optimizer.step()
        sums = by_source(losses.detach(), batch["source_ids"], len(sources))
        line = {"step": loader.step} | mean_losses(loader.sources, sums.tolist(), targets.tolist())
        if loader.step % options.every == 0 or loader.step == last_step:
            line["perplexity"] = perplexity(model, chain(*val))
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

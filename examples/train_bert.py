"""Train a small BERT on code, to fill masks or holes. docs/code.md has a whole run.

    torchrun --standalone --nproc-per-node 2 examples/train_bert.py data/kernels --out runs/bert \\
        --pretrain data/c --objective holes --features --tokenizer tokenizer --fill 'int A([HOLE])'

Start it again to resume, on any number of processes. Validation goes to OUT/validation.jsonl.
"""

import argparse
import json
import os
from pathlib import Path

import tokenizers
import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

import tokenloom as tl
from tokenloom.frameworks.torch import Batches

FEATURES = tl.FeatureTokens()
OBJECTIVES = {"masked": tl.Masked, "holes": tl.Holes}


class Bert(nn.Module):
    def __init__(self, vocab_size: int, seq_len: int, width: int, layers: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab_size, width), nn.Embedding(seq_len, width)
        self.counts = nn.Embedding(FEATURES.pad_id + 1, width)
        self.slots = nn.Embedding(FEATURES.length, width)
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True)
            for _ in range(layers)
        )
        self.head = nn.Linear(width, vocab_size)
        for table in (self.tokens, self.positions, self.counts):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """The logits at the positions that have a target."""
        x = self.tokens(batch["input_ids"]) + self.positions(batch["position_ids"])
        if (features := batch.get("features")) is not None:
            given = (features != FEATURES.pad_id)[..., None]
            each = self.counts(features) * self.slots.weight * given
            x = x + (each.sum(1) / given.sum(1).clamp(min=1))[:, None]
        padding = batch["segment_ids"] == 0
        padding[:, 0] = False  # a row that is all padding must attend to something
        x = self.norm(x)
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=padding)
        return self.head(x[batch["targets"] >= 0])


def scores(model: nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """The summed loss, the right guesses, and the number of targets."""
    logits, targets = model(batch), batch["targets"][batch["targets"] >= 0]
    loss = functional.cross_entropy(logits, targets, reduction="sum")
    return torch.stack([loss, (logits.argmax(-1) == targets).sum(), loss.new_tensor(len(targets))])


def over_ranks(values: torch.Tensor) -> list[float]:
    dist.all_reduce(total := values.detach().double())
    return total.tolist()


@torch.no_grad()
def validate(model: Bert, batches: Batches) -> dict[str, float]:
    loss, right, count = over_ranks(sum(scores(model, batch) for batch in batches))
    return {"val_loss": loss / count, "accuracy": right / count}


@torch.no_grad()
def fill(model: Bert, tokenizer: tokenizers.Tokenizer, prompt: str) -> str:
    """A mask becomes one token. A hole gives tokens until the model closes it."""
    mask, hole, end = map(tokenizer.token_to_id, ("[MASK]", "[HOLE]", "[ENDHOLE]"))
    barred = [id_ for id_ in tokenizer.get_added_tokens_decoder() if id_ != end]
    ids = tokenizer.encode(prompt).ids
    while gaps := [at for at, id_ in enumerate(ids) if id_ in (mask, hole)]:
        if len(ids) >= model.positions.num_embeddings:
            break
        row = torch.tensor([ids], device=model.head.weight.device)
        places = torch.arange(len(ids), device=row.device)[None]
        batch = {"input_ids": row, "position_ids": places, "segment_ids": torch.ones_like(row)}
        logits = model(batch | {"targets": torch.where(places == gaps[0], 0, -100)})[0]
        logits[barred] = -torch.inf
        guess, goes_on = int(logits.argmax()), ids[gaps[0]] == hole
        ids[gaps[0] : gaps[0] + 1] = [] if guess == end else [guess] + [hole] * goes_on
    return tokenizer.decode(ids)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("data", help="the dataset to fine-tune on, with a val split")
    add("--out", type=Path, required=True)
    add("--pretrain", help="a dataset for the first --pretrain-steps")
    add("--objective", choices=OBJECTIVES, default="holes")
    add("--features", action="store_true", help="condition on the documents' features")
    add("--fill", metavar="PROMPT", help="text with [HOLE] or [MASK], to fill at the end")
    add("--tokenizer", type=Path, help="the data's tokenizer folder, for --fill")
    add("--rate", type=float, default=1e-3)
    sizes = {"steps": 1000, "pretrain-steps": 500, "warm-up": 50, "every": 100, "batch": 32}
    for name, default in (sizes | {"seq-len": 256, "width": 128, "layers": 2}).items():
        add(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    if options.fill and not (options.tokenizer and (options.tokenizer / "tokenizer.json").exists()):
        parser.error("--fill needs --tokenizer, with the folder that holds tokenizer.json")
    if options.pretrain and options.pretrain_steps >= options.steps:
        parser.error("--steps counts the --pretrain-steps too, so it must be larger")
    if "RANK" not in os.environ:
        parser.error("start it with: torchrun --standalone --nproc-per-node 1")
    return options


def main() -> None:
    options, device = parse_arguments(), "cpu"
    if torch.cuda.is_available():
        torch.cuda.set_device(device := f"cuda:{os.environ['LOCAL_RANK']}")
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    rank, world_size = dist.get_rank(), dist.get_world_size()

    sources, weights = {"tuning": tl.open(options.data)}, {0: {"tuning": 1}}
    if options.pretrain:
        sources["pretraining"] = tl.open(options.pretrain)
        weights = {0: {"pretraining": 1}, options.pretrain_steps: {"tuning": 1}}
    objective = OBJECTIVES[options.objective]
    shared = {"seq_len": options.seq_len, "global_batch_size": options.batch}
    shared |= {"packing": tl.Padded(overflow="drop"), "features": options.features and FEATURES}
    shared |= {"rank": rank, "world_size": world_size}
    mix, held_out = tl.Mix(sources, weights=weights), tl.open(options.data, split="val")
    loader = tl.Loader(mix, steps=options.steps, objective=objective(), **shared)
    val = tl.Loader(held_out, epochs=1, objective=objective(fixed=True), **shared)

    torch.manual_seed(0)
    model = Bert(held_out.vocab_size, options.seq_len, options.width, options.layers).to(device)
    groups = [  # biases and the weights of LayerNorm do not decay
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": rate}
        for decays, rate in ((True, 0.01), (False, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, options.rate, eps=1e-6)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if (checkpoint := options.out / "checkpoint.pt").exists():
        for name, state in torch.load(checkpoint, map_location=device, weights_only=True).items():
            parts[name].load_state_dict(state)
    elif rank == 0:
        print(loader.summary())
    parallel = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)

    for batch in Batches(loader, device=device):
        falling = (options.steps + 1 - loader.step) / max(options.steps - options.warm_up, 1)
        for group in optimizer.param_groups:
            group["lr"] = options.rate * min(loader.step / max(options.warm_up, 1), falling, 1)
        ours = scores(parallel, batch)
        loss, _, count = over_ranks(ours)
        optimizer.zero_grad()
        (ours[0] * world_size / max(count, 1)).backward()  # DDP averages the ranks' gradients
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if loader.step % options.every == 0 or loader.step == options.steps:
            line = {"step": loader.step, "loss": loss / max(count, 1)}
            line |= validate(model, Batches(val, device=device))
            if rank == 0:
                options.out.mkdir(parents=True, exist_ok=True)
                unfinished = checkpoint.with_suffix(".tmp")
                torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
                unfinished.replace(checkpoint)
                with open(options.out / "validation.jsonl", "a") as results:
                    print(json.dumps(line), file=results)
                print(json.dumps(line), flush=True)
    if options.fill and rank == 0:
        tokenizer = tokenizers.Tokenizer.from_file(str(options.tokenizer / "tokenizer.json"))
        print(json.dumps({"filled": fill(model, tokenizer, options.fill)}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

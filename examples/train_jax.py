"""Train a one-layer GPT on all of JAX's devices. Start it again to resume.

python examples/train_jax.py data/web --out runs/jax
"""

import argparse
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import tokenloom as tl
from tokenloom.frameworks.jax import Batches

WIDTH, SEQ_LEN, BATCH, RATE = 64, 128, 16, 0.5


def summed_loss(weights: dict, batch: dict) -> tuple[jax.Array, jax.Array]:
    x = weights["tokens"][batch["input_ids"]] + weights["positions"][batch["position_ids"]]
    segments = batch["segment_ids"]
    mask = segments[:, None, :, None] == segments[:, None, None, :]
    parts = jnp.split((x @ weights["attention"])[:, :, None], 3, axis=-1)
    x += jax.nn.dot_product_attention(*parts, mask=mask, is_causal=True)[:, :, 0]
    scores = jax.nn.log_softmax(x @ weights["head"])
    counted = batch["targets"] >= 0
    picked = jnp.take_along_axis(scores, jnp.maximum(batch["targets"], 0)[..., None], axis=-1)
    return -(picked[..., 0] * counted).sum(), counted.sum()


@jax.jit
def train_step(weights: dict, batch: dict) -> tuple[dict, jax.Array]:
    (loss, count), gradients = jax.value_and_grad(summed_loss, has_aux=True)(weights, batch)
    return jax.tree.map(lambda w, g: w - RATE * g / count, weights, gradients), loss / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a dataset with a val split")
    parser.add_argument("--out", type=Path, required=True, help="for the checkpoint")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()

    data = tl.open(options.data)
    sharding = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
    shared = {"seq_len": SEQ_LEN, "global_batch_size": BATCH, "packing": "best_fit"}
    shared |= {"rank": jax.process_index(), "world_size": jax.process_count()}
    loader = tl.Loader(data, steps=options.steps, **shared)
    shapes = {"tokens": (data.vocab_size, WIDTH), "positions": (SEQ_LEN, WIDTH)}
    shapes |= {"attention": (WIDTH, 3 * WIDTH), "head": (WIDTH, data.vocab_size)}
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.1, shape).astype("f4") for name, shape in shapes.items()}
    if (checkpoint := options.out / "checkpoint.npz").exists():
        weights = dict(np.load(checkpoint))
        loader.load_state_dict(json.loads(weights.pop("loader").item()))

    for batch in Batches(loader, sharding):
        weights, loss = train_step(weights, batch)
        print(json.dumps({"step": loader.step, "loss": float(loss)}), flush=True)
        if loader.step % 100 == 0 or loader.step == options.steps:
            options.out.mkdir(parents=True, exist_ok=True)
            np.savez(options.out / "new.npz", loader=json.dumps(loader.state_dict()), **weights)
            (options.out / "new.npz").replace(checkpoint)

    val = Batches(tl.Loader(tl.open(options.data, split="val"), epochs=1, **shared), sharding)
    score = jax.jit(summed_loss)
    loss, count = np.sum([list(map(float, score(weights, batch))) for batch in val], axis=0)
    print(json.dumps({"perplexity": np.exp(loss / count)}))


if __name__ == "__main__":
    main()

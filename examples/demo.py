"""The whole path, with no network: run a recipe on Python's own library, stop, steer and resume."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

import tokenloom as tl

SOURCE = Path(sysconfig.get_path("stdlib"))
LATER_STAGE = """
[[stages]]
step = 101
weights = { code = 0.5, short = 0.5 }
"""


def tokenloom(command, recipe):
    print(f"$ tokenloom {command} {recipe.name}", flush=True)
    arguments = [sys.executable, "-m", "tokenloom", command, recipe.name]
    subprocess.run(arguments, cwd=recipe.parent, check=True)


def main(folder):
    print(f"1. Build and curate {SOURCE}/*.py, with a second copy of some files\n")
    files = sorted(SOURCE.glob("*.py"))
    for name, own in (("corpus/library", files), ("corpus/vendored", files[::10])):
        (folder / name).mkdir(parents=True)
        for file in own:
            shutil.copy(file, folder / name)
    recipe = Path(shutil.copy(Path(__file__).parent / "recipes/demo.toml", folder))
    tokenloom("run", recipe)

    print("\n2. Read 100 batches on one rank, and save the state\n")
    loader = tl.load(recipe)
    batches = list(islice(loader, 100))
    for key, rows in batches[-1].items():
        print(f"  {key:<13}{rows.dtype} {rows.shape}  {rows[0, :6].tolist()}...")
    saved = json.dumps(loader.state_dict())
    print(f"\nThe state is {len(saved)} bytes of JSON.")

    print(f"\n3. Add a stage to the recipe\n{LATER_STAGE}")
    recipe.write_text(recipe.read_text() + LATER_STAGE)
    tokenloom("plan", recipe)

    print("\n4. Resume on three ranks\n")
    whole = tl.load(recipe)
    np.testing.assert_array_equal(whole.batch(99)["input_ids"], batches[99]["input_ids"])
    ranks = [tl.load(recipe, rank=rank, world_size=3) for rank in range(3)]
    for rank in ranks:
        rank.load_state_dict(json.loads(saved))
    for step, slices in enumerate(islice(zip(*ranks, strict=True), 3), start=100):
        for key, rows in whole.batch(step).items():
            np.testing.assert_array_equal(np.concatenate([part[key] for part in slices]), rows)
        print(f"  step {step}: the three slices join to the batch of a run that never stopped")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

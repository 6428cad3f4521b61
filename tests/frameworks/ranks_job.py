"""Reads DATA on four ranks, under device meshes and under accelerate, and writes OUT/RANK.json."""

import json
import sys
from pathlib import Path

import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

import tokenloom as tl
from tokenloom.frameworks.torch import Batches, data_parallel_position

data, out = tl.open(sys.argv[1]), Path(sys.argv[2])
accelerator, found = Accelerator(cpu=True), {}


def batches(**position):
    return Batches(tl.Loader(data, seq_len=16, global_batch_size=8, steps=4, **position))


def rows(make):
    try:
        return [batch["input_ids"].tolist() for batch in make()]
    except tl.Error as error:
        return str(error)


for names in ("dp tp", "pp dp_shard", "dp_replicate dp_shard", "cp tp", "batch model"):
    mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=tuple(names.split()))
    found[names] = rows(lambda mesh=mesh: batches(**data_parallel_position(mesh)))
found["named"] = rows(lambda: batches(**data_parallel_position(mesh, "batch")))
found["no rank"] = rows(batches)

position = {"rank": accelerator.process_index, "world_size": accelerator.num_processes}
for dispatch in (True, False):
    options = DataLoaderConfiguration(dispatch_batches=dispatch)
    prepare = Accelerator(cpu=True, dataloader_config=options).prepare
    prepared = prepare(DataLoader(batches(**position), batch_size=None))
    found[f"dispatch={dispatch}"] = rows(lambda prepared=prepared: prepared)

advised = batches(**position)
accelerator.register_for_checkpointing(advised)
first = next(iter(advised))["input_ids"].tolist()
accelerator.save_state(out / "state")
accelerator.wait_for_everyone()
rows(lambda: advised)
accelerator.load_state(out / "state")
found["advised"] = [first, *rows(lambda: advised)]

(out / f"{dist.get_rank()}.json").write_text(json.dumps(found))
accelerator.end_training()

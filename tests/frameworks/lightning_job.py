"""A Lightning job that records its batches. As a script: DATA OUT CHECKPOINT, on each rank."""

import json
import os
import sys
from functools import partial
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import tokenloom as tl
from tokenloom.frameworks.lightning import DataModule


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append(batch["input_ids"].tolist())
        return self.weight.sum()

    def validation_step(self, batch):
        self.validated.append(batch["input_ids"].tolist())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def trainer_of(folder, **options):
    """It saves a checkpoint after every step, and another at the end of every epoch."""
    callbacks = [
        ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1),
        ModelCheckpoint(folder, "epoch-{step}", save_top_k=-1, save_on_train_epoch_end=True),
    ]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    usual = {"accelerator": "cpu", "max_epochs": 1, "callbacks": callbacks}
    return lightning.Trainer(**quiet | usual | options)


if __name__ == "__main__":
    data, folder, checkpoint = sys.argv[1:]
    train = partial(tl.Loader, tl.open(data), seq_len=16, global_batch_size=6, steps=5)
    trainer = trainer_of(folder, devices=int(os.environ["WORLD_SIZE"]), strategy="ddp")
    trainer.fit(module := Recorder(), DataModule(train), ckpt_path=checkpoint)
    Path(folder, f"{trainer.global_rank}.json").write_text(json.dumps(module.trained))

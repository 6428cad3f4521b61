import json
import runpy
import sys
from functools import partial
from pathlib import Path

import lightning
import pytest

import tokenloom as tl
from tests.examples.support import run_forked
from tests.frameworks.lightning_job import Recorder, trainer_of
from tokenloom.frameworks.lightning import DataModule
from tokenloom.frameworks.torch import Batches
from tokenloom.store.dataset import storage_of

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def rows_of(loader):
    return [batch["input_ids"].tolist() for batch in loader]


def fit(folder, data, *, module=None, checkpoint=None, **options):
    module = module or Recorder()
    trainer_of(folder, **options).fit(module, datamodule=data, ckpt_path=checkpoint)
    return module


class Estimating(Recorder):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches  # begins to read before a resume is complete
        return super().configure_optimizers()


@pytest.mark.parametrize("module", [Recorder, Estimating])
@pytest.mark.parametrize("options", [{}, {"accumulate_grad_batches": 2}, {"val_check_interval": 2}])
def test_every_checkpoint_resumes_with_the_next_batch(loader_of, tmp_path, options, module):
    def data():
        return DataModule(partial(loader_of, steps=4), val=partial(loader_of, steps=1))

    options = options | {"max_epochs": 2}
    whole = fit(tmp_path, data(), **options).trained
    assert whole == rows_of(loader_of(steps=4)) * 2
    checkpoints = sorted(tmp_path.glob("*.ckpt"))
    assert len(checkpoints) >= 6
    for checkpoint in checkpoints:
        done = int(checkpoint.stem.rpartition("=")[2]) * options.get("accumulate_grad_batches", 1)
        resumed = fit(tmp_path / "next", data(), module=module(), checkpoint=checkpoint, **options)
        assert resumed.trained == whole[done:], checkpoint.name


def test_a_batch_that_a_crash_interrupted_comes_again(loader_of, tmp_path):
    class Crashing(Recorder):
        def training_step(self, batch):
            return 1 / 0 if len(self.trained) == 3 else super().training_step(batch)

    saver = lightning.pytorch.callbacks.OnExceptionCheckpoint(tmp_path, "crash")
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path, DataModule(partial(loader_of, steps=6)), module=Crashing(), callbacks=[saver])
    resumed = fit(tmp_path, DataModule(partial(loader_of, steps=6)), checkpoint=saver.ckpt_path)
    assert resumed.trained == rows_of(loader_of(steps=6))[3:]


def test_short_epochs_go_on_and_every_validation_starts_afresh(loader_of, tmp_path):
    data = DataModule(lambda **position: Batches(loader_of(**position)), val=loader_of)
    module = fit(tmp_path, data, max_epochs=3, limit_train_batches=2, limit_val_batches=3)
    expected = rows_of(loader_of())
    assert module.trained == expected[:6]
    assert module.validated == expected[:2] + expected[:3] * 3  # two are the sanity check


def test_a_finished_run_goes_on_with_a_longer_loader(loader_of, tmp_path):
    fit(tmp_path, DataModule(partial(loader_of, steps=3)))
    checkpoint, longer = tmp_path / "epoch-step=3.ckpt", DataModule(partial(loader_of, steps=5))
    resumed = fit(tmp_path, longer, checkpoint=checkpoint, max_epochs=2)
    assert resumed.trained == rows_of(loader_of(steps=5))[3:]


def test_mistakes_are_refused_with_their_remedy(loader_of, tmp_path):
    fit(tmp_path, DataModule(partial(loader_of, steps=2)))
    with pytest.raises(tl.Error, match="seed"):
        fit(tmp_path, DataModule(partial(loader_of, seed=1)), checkpoint=tmp_path / "step=1.ckpt")
    with pytest.raises(tl.Error, match="Give the loader epochs, or steps"):
        fit(tmp_path, DataModule(partial(loader_of, epochs=None)))
    with pytest.raises(tl.Error, match="pass a function"):
        DataModule(loader_of())
    with pytest.warns(match=r"Use tokenloom\.frameworks\.lightning\.DataModule"):
        trainer_of(tmp_path / "bare").fit(Recorder(), Batches(loader_of(steps=1)))


def test_it_works_with_the_package_of_the_older_name(monkeypatch):
    import pytorch_lightning

    monkeypatch.delitem(sys.modules, "lightning")
    afresh = runpy.run_path(sys.modules[DataModule.__module__].__file__)
    assert issubclass(afresh["DataModule"], pytorch_lightning.LightningDataModule)


@pytest.mark.slow
def test_a_run_resumes_in_mid_epoch_on_two_ranks_and_then_on_one_again(data, tmp_path):
    train = partial(tl.Loader, data, seq_len=16, global_batch_size=6, steps=5)
    expected = rows_of(train())
    assert fit(tmp_path, DataModule(train), max_steps=2).trained == expected[:2]

    job, path = Path(__file__).with_name("lightning_job.py"), storage_of(data).location
    run_forked(job, path, tmp_path, tmp_path / "step=2.ckpt", ranks=2)
    halves = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert [first + second for first, second in zip(*halves, strict=True)] == expected[2:]

    resumed = fit(tmp_path / "next", DataModule(train), checkpoint=tmp_path / "step=3.ckpt")
    assert resumed.trained == expected[3:]


def test_a_checkpoint_takes_a_length_that_was_not_planned(loader_of, tmp_path):
    short = partial(loader_of, seq_len=8, packing="concat", steps=2)
    longer = partial(short, seq_len={0: 8, 3: 16}, steps=5, skip={4: 1}, source_ids=True)
    fit(tmp_path, DataModule(short))
    with pytest.warns(match="not planned"):
        (expected := longer()).load_state_dict(short().state_dict(step=1))
        resumed = fit(tmp_path, DataModule(longer), checkpoint=tmp_path / "step=1.ckpt")
    assert resumed.trained == rows_of(expected) != rows_of(longer())[1:]

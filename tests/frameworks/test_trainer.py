"""`TrainerDataset` inside the real trainers of `transformers` and TRL."""

import pytest
import transformers
import trl

import tokenloom as tl
from tests.frameworks import kernels
from tests.frameworks.models import loss_alone, tiny
from tokenloom.frameworks.transformers import TrainerDataset

QUIET = {"save_strategy": "no", "use_cpu": True, "disable_tqdm": True, "report_to": "none"}
pytestmark = pytest.mark.usefixtures("flash")


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained("gpt2", pad_token="!")


@pytest.fixture
def loader(loader_of):
    return loader_of(global_batch_size=8, steps=1)


def trainer_of(model, rows, folder, collate=None, **arguments):
    arguments = transformers.TrainingArguments(folder, **QUIET | arguments)
    return transformers.Trainer(model, arguments, collate, rows)


def sft_trainer_of(model, rows, folder, tokenizer, collate=None, **arguments):
    arguments = {"dataset_kwargs": {"skip_prepare_dataset": True}, "bf16": False} | arguments
    config = trl.SFTConfig(folder, **QUIET | arguments)
    dataset = rows.for_trl()
    return trl.SFTTrainer(model, config, collate, dataset, dataset, processing_class=tokenizer)


def record_ids(model):
    """Return a list that gets the set of ids in each batch, without padding."""
    seen = []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: seen.append(set(ids[0].flatten().tolist()) - {0})
    )
    return seen


@pytest.mark.parametrize("exact_width", [False, True])
@pytest.mark.parametrize("own_collator", [False, True])
@pytest.mark.parametrize("setup", ["llama sdpa", "gpt2 eager", "llama flash", "lfm2 sdpa"])
def test_a_trainer_has_the_loss_on_our_targets(
    setup, own_collator, exact_width, loader, tmp_path, monkeypatch
):
    kernels.install_recurrent(monkeypatch, model := tiny(*setup.split()))
    rows, expected = (
        TrainerDataset(loader, exact_width=exact_width),
        loss_alone(model, loader.batch(0)),
    )
    halves = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "max_steps": 1}
    trainer = trainer_of(model, rows, tmp_path, rows.collate if own_collator else None, **halves)
    model.config.use_cache = True  # as it is in a model from model_init
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-4)


def test_a_trainers_workers_collate_as_it_does(loader, tmp_path):
    model, rows = tiny("llama", "flash"), TrainerDataset(loader)
    trainer = trainer_of(model, rows, tmp_path, dataloader_num_workers=1)
    expected = loss_alone(model, loader.batch(0))
    assert trainer.evaluate(rows)["eval_loss"] == pytest.approx(expected, rel=1e-4)


def test_the_trainers_dataset_has_every_row_once(loader_of):
    rows = [row["labels"][1:].tolist() for row in TrainerDataset(loader_of(rank=1, world_size=2))]
    expected = [row for batch in loader_of() for row in batch["targets"].tolist() if max(row) >= 0]
    assert rows == expected


def test_a_tokenizers_collator_is_stopped(loader, tokenizer, tmp_path):
    arguments = transformers.TrainingArguments(tmp_path, **QUIET)
    trainer = transformers.Trainer(tiny("llama"), arguments, processing_class=tokenizer)
    with pytest.raises(tl.Error, match="data_collator="):
        trainer.evaluate(TrainerDataset(loader))


@pytest.mark.parametrize(("size", "workers"), [(8, 0), (1, 0), (8, 1)])
def test_shuffling_a_staged_mix_is_refused_and_the_advice_keeps_the_stages(
    staged, tmp_path, size, workers
):
    options = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 8 // size}
    options["dataloader_num_workers"] = workers
    seen = record_ids(model := tiny("llama"))
    with pytest.raises(
        tl.Error, match='train_sampling_strategy="sequential" and num_train_epochs=1'
    ):
        trainer_of(model, TrainerDataset(staged()), tmp_path, **options).train()
    assert seen == []
    options |= {"train_sampling_strategy": "sequential", "num_train_epochs": 1}
    trainer_of(model, TrainerDataset(staged()), tmp_path, **options).train()
    assert seen == [{5}] * (48 // size) + [{9}] * (16 // size)


def test_a_second_pass_through_the_stages_is_pointed_out(staged, tmp_path):
    options = {"train_sampling_strategy": "sequential", "num_train_epochs": 2}
    with pytest.warns(match="first stage of the run is being read again"):
        trainer_of(tiny("llama"), TrainerDataset(staged()), tmp_path, **options).train()


@pytest.mark.filterwarnings("ignore:The first stage")
@pytest.mark.parametrize(("ranks", "size"), [(1, 1), (3, 1), (3, 5), (2, 8)])
def test_samplers_that_go_in_order_are_never_taken_for_shuffling(staged, ranks, size):
    from accelerate.data_loader import BatchSamplerShard
    from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

    rows = TrainerDataset(staged())
    for sampler in (
        BatchSamplerShard(BatchSampler(range(64), size, False), ranks, ranks - 1),
        BatchSampler(DistributedSampler(rows, ranks, ranks - 1, shuffle=False), size, False),
    ):
        batches = DataLoader(rows, batch_sampler=sampler, collate_fn=rows.collate)
        next(iter(batches))
        assert [len(list(batches)) for _ in range(3)] == [len(sampler)] * 3


@pytest.mark.parametrize("attention", ["sdpa", "flash"])
@pytest.mark.parametrize("exact_width", [False, True])
def test_trls_trainer_has_the_loss_on_our_targets(
    loader, tokenizer, tmp_path, attention, exact_width
):
    model, rows = tiny("llama", attention), TrainerDataset(loader, exact_width=exact_width)
    expected = pytest.approx(loss_alone(model, loader.batch(0)), rel=1e-4)
    trainer = sft_trainer_of(model, rows, tmp_path, tokenizer, rows.collate, max_steps=1)
    assert trainer.evaluate()["eval_loss"] == expected
    assert trainer.train().training_loss == expected


def test_trl_is_refused_what_would_spoil_the_rows(loader, staged, tokenizer, tmp_path):
    rows = TrainerDataset(loader)
    with pytest.raises(tl.Error, match="data_collator="):
        sft_trainer_of(tiny("llama"), rows, tmp_path, tokenizer).train()
    with pytest.raises(ValueError, match="skip_prepare_dataset"):
        sft_trainer_of(tiny("llama"), rows, tmp_path, tokenizer, rows.collate, dataset_kwargs=None)
    with pytest.raises(tl.Error, match="shuffled order"):
        sft_trainer_of(
            tiny("llama"), TrainerDataset(staged()), tmp_path, tokenizer, rows.collate
        ).train()

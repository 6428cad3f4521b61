"""Lengths by step, skips, bans, `bos` and `source_ids` in the adapters for PyTorch."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import tokenloom as tl
from tests.frameworks import kernels
from tests.frameworks.models import assert_as_alone, loss_alone, tiny
from tests.frameworks.test_trainer import trainer_of
from tests.frameworks.test_transformers import MASKED, collated, first_batch
from tests.loading.support import take
from tokenloom.frameworks import torch as ours
from tokenloom.frameworks.megatron import GPTDataset
from tokenloom.frameworks.transformers import Batches, TrainerDataset, check_isolation

pytestmark = [
    pytest.mark.usefixtures("flash"),
    pytest.mark.filterwarnings("ignore:.*(not planned|order of version 1|'set_vital')"),
]


@pytest.mark.parametrize(
    ("setup", "packing", "bos"),
    [
        ("llama sdpa", "concat", False),
        ("llama flash", "best_fit", 1),
        ("gpt2 eager", "padded", 1),
        ("bert sdpa", "best_fit", 1),
        ("bert flash", "concat", False),
        ("bert flash", "padded", 1),
    ],
)
def test_after_a_ban_the_loss_is_that_of_the_other_documents_alone(banning, setup, packing, bos):
    model = tiny(*setup.split())
    make = partial(banning, packing=packing, bos=bos, **MASKED if "bert" in setup else {})
    assert_as_alone(model, first_batch(make(), model=model), make().batch(0))
    assert_as_alone(model, collated(make(), model=model, exact_width=True), make().batch(0))


@pytest.mark.parametrize("kind", ["mpt", "lfm2", "qwen3_5_text"])
def test_masks_recurrent_layers_and_joined_rows_pass_over_banned_documents(
    banning, kind, monkeypatch
):
    kernels.install_recurrent(monkeypatch, model := tiny(kind))
    options = {"mask_dtype": model.dtype} if kind == "mpt" else {"model": model}
    assert_as_alone(model, first_batch(banning(bos=1), **options), banning(bos=1).batch(0))


def test_each_run_of_padding_is_one_sequence(banning):
    segments = banning(bos=1).batch(0)["segment_ids"]
    begins = np.diff(segments, prepend=-1) != 0
    expected = [*np.flatnonzero(begins), segments.size]
    assert first_batch(banning(bos=1), exact_width=True)["cu_seq_lens_q"].tolist() == expected
    assert ours.cu_seqlens(segments)[0].tolist() == expected


def test_a_batch_that_bans_have_emptied_is_pointed_out_and_leaves_the_weights_whole(loader_of):
    banned = [span.document for row in loader_of().trace(0) for span in row]
    model, loader = tiny("llama"), loader_of(ban={0: banned})
    check_isolation(model, loader)
    with pytest.warns(match="no target.*NaN"):
        loss = model(**first_batch(loader)).loss
    loss.backward()
    assert loss.isnan() and all((weights.grad == 0).all() for weights in model.parameters())


def test_source_ids_come_with_a_models_inputs_and_are_not_among_them(steered):
    model = tiny("llama", "flash")
    batches = DataLoader(Batches(steered(microbatch_size=2)), batch_size=None, num_workers=1)
    for parts, whole in zip(batches, steered(), strict=True):
        assert torch.cat([part.source_ids for part in parts]).tolist() == [0] * 4
        assert "source_ids" not in parts[1]
        assert_as_alone(model, parts[1], {key: rows[2:] for key, rows in whole.items()})
    with pytest.warns(match='no place for "source_ids"'):
        assert "source_ids" not in collated(steered())


def test_a_trainer_follows_a_steered_loader_in_order(steered, tmp_path):
    model, loader = tiny("llama"), steered(source_ids=False)
    options = {"per_device_train_batch_size": 4, "learning_rate": 0, "logging_steps": 1}
    options |= {"train_sampling_strategy": "sequential", "num_train_epochs": 1}
    (trainer := trainer_of(model, TrainerDataset(loader), tmp_path, **options)).train()
    losses = [line["loss"] for line in trainer.state.log_history[:-1]]
    assert losses == pytest.approx([loss_alone(model, batch) for batch in loader], rel=1e-3)


def test_a_batch_that_spans_a_change_of_length_is_padded(steered):
    model, loader = tiny("llama"), steered(source_ids=False)
    rows, (short, long) = TrainerDataset(loader), map(loader.batch, (2, 3))
    losses = [loss_alone(model, batch) for batch in (short, long)]
    expected = np.average(losses, weights=[(b["targets"] >= 0).sum() for b in (short, long)])
    loss = model(**rows.collate(rows.__getitems__(range(8, 16)))).loss
    assert loss.item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "what"),
    [
        ({"skip": {2: 1}}, "a skip"),
        ({"ban": {2: [0]}}, "a ban"),
        ({"seq_len": {0: 16, 2: 32}}, "a change of seq_len"),
    ],
)
def test_shuffling_a_steered_loaders_rows_is_refused(loader_of, change, what):
    with pytest.raises(tl.Error, match=f"{what} at step 2.*shuffled order"):
        list(DataLoader(TrainerDataset(loader_of(**change)), 4, True, collate_fn=len))


@pytest.mark.parametrize("skip", [{0: 2}, {3: 2, 5: 1}, {14: 1}])
def test_rows_by_number_are_the_steps_after_skips(loader_of, skip):
    make = partial(loader_of, skip=skip, packing="concat", ban={2: range(40)})
    batches = make(source_ids=True)
    expected = [row for b in batches for row in b["input_ids"][b["source_ids"] >= 0].tolist()]
    assert [row["tokens"].tolist() for row in GPTDataset(make())] == expected


def test_megatron_neither_learns_a_ban_nor_attends_to_it(banning):
    batch = banning(bos=1).batch(0)
    for number, segments in enumerate(batch["segment_ids"]):
        real, learned = segments > 0, batch["targets"][number] >= 0
        apart = GPTDataset(banning(bos=1))[number]
        assert apart["loss_mask"].tolist() == learned.tolist()
        assert apart["attention_mask"][0][real][:, ~real].all()
        joined = GPTDataset(banning(bos=1), borders="none")[number]
        assert joined["tokens"][: real.sum()].tolist() == batch["input_ids"][number, real].tolist()
        assert joined["loss_mask"].tolist() == [*learned[real], *learned[~real]]
        assert joined["labels"][joined["loss_mask"] > 0].tolist() == [
            *batch["targets"][number, learned]
        ]


def test_megatron_refuses_a_schedule_of_lengths(steered):
    with pytest.raises(tl.Error, match=r"one --seq-length.*\[8, 16\]"):
        GPTDataset(steered())


@pytest.fixture(params=["a length that was not planned", "an old bucketed mix"])
def history(request, loader_of, data):
    """A loader's maker, and a state at step 1 that makes its batches other than a new run's."""
    if "length" in request.param:
        short = partial(loader_of, seq_len=8, packing="concat", steps=8)
        return partial(short, seq_len={0: 8, 4: 16}), short().state_dict(step=1)
    mix = tl.Mix({"a": data[:9], "b": data[9:]}, weights={"a": 1, "b": 1})
    options = {"seq_len": 16, "global_batch_size": 4, "steps": 8, "packing": "bucketed"}
    make = partial(tl.Loader, mix, **options)
    return make, make().state_dict(step=1) | {"order_version": 1}


def resumed(make, state):
    (loader := make()).load_state_dict(state)
    batches = take(loader)
    assert batches != take(make())[state["step"] :]
    return batches


def test_persistent_workers_take_on_a_states_history_and_give_it_up_again(history):
    make, state = history
    batches = ours.Batches(make())
    workers = DataLoader(batches, batch_size=None, num_workers=2, persistent_workers=True)
    assert take(workers) == take(make())
    batches.load_state_dict(state)
    assert take(workers) == resumed(make, state)
    batches.load_state_dict(make().state_dict())
    assert take(workers) == take(make())


def test_a_worker_that_had_read_nothing_and_the_main_process_learn_a_states_history(loader_of):
    short = partial(loader_of, seq_len=8, packing="concat", steps=8)
    longer = partial(short, seq_len={0: 8, 4: 16})
    first, second = (
        StatefulDataLoader(ours.Batches(make()), None, num_workers=2) for make in (short, longer)
    )
    take(first, 1)
    second.load_state_dict(first.state_dict())
    state = short().state_dict(step=1)
    assert take(second) == resumed(longer, state)
    (expected := longer()).load_state_dict(state)
    assert second.dataset.loader.state_dict(step=6) == expected.state_dict(step=6)


def test_rows_by_number_follow_a_state_that_is_loaded_later(loader_of):
    short = partial(loader_of, seq_len=4, packing="concat", epochs=2)
    longer, state = partial(short, seq_len={0: 4, 73: 64}), short().state_dict(step=72)
    early, rows = TrainerDataset(loader := longer()).for_trl(), TrainerDataset(loader)
    later = range(288, 304)  # steps 72 to 75
    workers = DataLoader(
        rows, 4, sampler=later, collate_fn=rows.collate, num_workers=1, persistent_workers=True
    )
    before = take_labels(workers)
    loader.load_state_dict(state)
    expected = [row for batch in resumed(longer, state) for row in batch["targets"]][:16]
    assert take_labels(workers) == expected != before
    with pytest.raises(tl.Error, match="Load the state first"):
        early[0]


def take_labels(batches):
    return [row for batch in batches for row in batch["labels"][:, 1:].tolist()]

from itertools import islice

import pytest
import torch
import torch.distributed.checkpoint as checkpoint
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import tokenloom as tl
from tests.loading.support import take
from tokenloom.frameworks.torch import Batches, attention_mask, cu_seqlens

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def test_tensors_are_int64_with_the_loaders_numbers(loader_of):
    batches = Batches(loader_of(microbatch_size=2))
    assert {rows.dtype for rows in next(iter(Batches(loader_of()))).values()} == {torch.int64}
    assert take(batches) == take(loader_of(microbatch_size=2))
    assert len(batches) == len(loader_of())


def test_batches_sent_ahead_to_a_device_are_not_counted(loader_of):
    loader = loader_of()
    assert [b["targets"].device.type for b in islice(Batches(loader, device="meta"), 3)] == [
        "meta"
    ] * 3
    assert loader.step == 3


@pytest.mark.parametrize(("workers", "start"), [(0, None), (3, "fork"), (2, "spawn")])
def test_workers_neither_repeat_nor_lose_rows(loader_of, workers, start):
    loader, expected = loader_of(rank=1, world_size=2), take(loader_of(rank=1, world_size=2))
    loader.seek(5)
    batches = DataLoader(
        Batches(loader),
        batch_size=None,
        num_workers=workers,
        multiprocessing_context=start,
        persistent_workers=start == "spawn",
    )
    assert (take(batches), take(batches)) == (expected[5:], expected)
    if workers:
        with pytest.raises(tl.Error, match=r"state_dict\(step=step\)"):
            loader.state_dict()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("stop", [1, 4])
def test_a_stateful_data_loader_resumes(loader_of, workers, stop):
    first, second = (
        StatefulDataLoader(Batches(loader_of()), batch_size=None, num_workers=workers)
        for _ in range(2)
    )
    got = take(first, stop)
    second.load_state_dict(first.state_dict())
    assert got + take(second) == take(loader_of())


def test_a_distributed_checkpoint_resumes_with_another_world_size(loader_of, tmp_path):
    saved, resumed = Batches(loader_of(rank=1, world_size=2)), Batches(loader_of())
    take(saved, 3)
    checkpoint.save({"data": saved}, checkpoint_id=tmp_path)
    checkpoint.load({"data": resumed}, checkpoint_id=tmp_path)
    assert take(resumed) == take(loader_of())[3:]


def test_borders_and_masks_keep_documents_apart():
    segments = torch.tensor([[1, 1, 2, 0], [1, 1, 1, 1], [1, 0, 0, 0]])
    borders, longest = cu_seqlens(segments)
    assert (borders.tolist(), borders.dtype, longest) == ([0, 2, 3, 4, 8, 9, 12], torch.int32, 4)
    allowed = [[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    assert attention_mask(segments)[0, 0].int().tolist() == allowed
    assert (attention_mask(segments, dtype=torch.float16)[0, 0] == 0).int().tolist() == allowed
    assert attention_mask(segments, causal=False)[0, 0, 0].tolist() == [True, True, False, False]


def test_a_stage_can_be_added_at_a_stateful_data_loaders_step(loader_of):
    sizes = {0: 4, 4: 8}
    first, second = (
        StatefulDataLoader(Batches(loader_of(global_batch_size=size)), None, num_workers=2)
        for size in (4, sizes)
    )
    got = take(first, 4)
    second.load_state_dict(first.state_dict())
    assert got + take(second) == take(loader_of(global_batch_size=sizes))


@pytest.mark.parametrize("stateful", [False, True])
def test_the_batch_that_accelerate_reads_ahead_never_enters_a_state(loader_of, stateful):
    from accelerate import Accelerator, DataLoaderConfiguration

    options = DataLoaderConfiguration(use_stateful_dataloader=stateful)
    prepare, loader = Accelerator(cpu=True, dataloader_config=options).prepare, loader_of()
    first, second = (prepare(DataLoader(Batches(one), None)) for one in (loader, loader_of()))
    got = take(first, 3)
    with pytest.raises(tl.Error, match=r"accelerate read ahead.*state_dict\(step=step\)"):
        loader.state_dict()
    if stateful:
        second.load_state_dict(first.state_dict())
    else:
        second.dataset.load_state_dict(loader.state_dict(step=3))
    assert got + take(second) == take(loader_of())

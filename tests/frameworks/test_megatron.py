import types

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tokenloom as tl
from tokenloom.frameworks.megatron import GPTDataset

pytestmark = pytest.mark.filterwarnings("ignore:::megatron")
EOD = 63


def sampler(rows, consumed, micro, rank, ranks):
    """The rule of --dataloader-type single, which is in Megatron-LM but not in Megatron-Core."""
    starts = range(consumed + rank * micro, len(rows), micro * ranks)
    return [range(start, start + micro) for start in starts]


@pytest.fixture
def megatrons(tmp_path):
    """Return Megatron's own dataset over some documents, and ours over those in its order."""
    from megatron.core.datasets import gpt_dataset, indexed_dataset
    from megatron.core.datasets.utils import Split

    random = np.random.default_rng(0)
    documents = [[*random.integers(1, 60, n), EOD] for n in random.integers(1, 12, 40)]
    builder = indexed_dataset.IndexedDatasetBuilder(f"{tmp_path}/a.bin", np.uint16)
    for ids in documents:
        builder.add_document(torch.tensor(ids), [len(ids)])
    builder.finalize(f"{tmp_path}/a.idx")

    def make(borders):
        apart = borders != "none"
        config = gpt_dataset.GPTDatasetConfig(
            random_seed=0,
            sequence_length=16,
            blend=([f"{tmp_path}/a"], None),
            split="1,0,0",
            tokenizer=types.SimpleNamespace(eod=EOD, vocab_size=64, unique_identifiers={}),
            reset_position_ids=apart,
            reset_attention_mask=apart,
            create_attention_mask=borders == "attention_mask",
            eod_mask_loss=False,
        )
        source, numbers = indexed_dataset.IndexedDataset(f"{tmp_path}/a"), np.arange(40, dtype="i4")
        theirs = gpt_dataset.GPTDataset(source, f"{tmp_path}/a", numbers, None, Split.train, config)
        data = tl.write([documents[number] for number in theirs.document_index], tmp_path / "ours")
        loader = tl.Loader(data, seq_len=16, global_batch_size=1, epochs=1, shuffle="none")
        return theirs, GPTDataset(loader, borders=borders)

    return make


@pytest.mark.parametrize("borders", ["attention_mask", "cu_seqlens", "none"])
def test_samples_equal_those_of_megatrons_own_dataset(megatrons, borders):
    theirs, ours = megatrons(borders)
    assert len(theirs) > 10
    for number, row in enumerate(theirs.shuffle_index):
        expected, sample = theirs[number], ours[int(row)]
        if borders == "cu_seqlens":
            edges = torch.cat([(expected["position_ids"] == 0).nonzero()[:, 0], torch.tensor([16])])
            expected |= {"cu_seqlens": edges.int(), "max_seqlen": edges.diff().max().int()}
        torch.testing.assert_close(sample, expected)


@pytest.mark.parametrize(("step", "micro", "ranks"), [(0, 2, 2), (3, 1, 4), (7, 4, 1)])
def test_megatrons_iterations_are_our_steps_from_any_resume(staged, step, micro, ranks):
    rows = GPTDataset(staged())
    each = [
        DataLoader(rows, batch_sampler=sampler(rows, step * 8, micro, r, ranks))
        for r in range(ranks)
    ]
    got = [part["tokens"] for parts in zip(*each, strict=True) for part in parts]
    expected = np.concatenate([batch["input_ids"] for batch in staged()][step:])
    assert torch.cat(got).tolist() == expected.tolist()


def test_weights_and_padding_go_into_the_loss_mask(tmp_path):
    data = tl.write([{"ids": [5, 6, 7, 8], "weights": [0, 0, 1, 0.5]}], tmp_path)
    sample = GPTDataset(tl.Loader(data, seq_len=4, global_batch_size=1, epochs=1))[0]
    assert sample["loss_mask"].tolist() == [0, 1, 0.5, 0]
    assert sample["labels"].tolist() == [0, 7, 8, 0]


def test_what_megatron_would_misread_is_refused(staged, loader_of):
    with pytest.raises(tl.Error, match="--dataloader-type single"):
        list(DataLoader(GPTDataset(staged()), batch_size=2, shuffle=True))
    with pytest.raises(tl.Error, match="--micro-batch-size 1"):
        next(iter(DataLoader(GPTDataset(staged(), borders="cu_seqlens"), batch_size=2)))
    with pytest.raises(tl.Error, match="Leave out objective"):
        GPTDataset(loader_of(objective=tl.Masked(mask_id=63, vocab_size=60)))

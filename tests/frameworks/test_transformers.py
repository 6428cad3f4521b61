"""`Batches` gives a model the logits and the loss that each document has alone."""

import pytest
import torch
import transformers
from accelerate import Accelerator
from torch.utils.data import DataLoader

import tokenloom as tl
from tests.frameworks.models import assert_as_alone, loss_alone, tiny
from tests.support import build, jsonl, put, real_texts
from tokenloom.frameworks.transformers import Batches, TrainerDataset, check_isolation

MASKED = {"objective": tl.Masked(mask_id=63, vocab_size=60)}
pytestmark = pytest.mark.usefixtures("flash")


def first_batch(loader, **options):
    return next(iter(Batches(loader, **options)))


def collated(loader, **options):
    rows = TrainerDataset(loader, **options)
    return rows.collate([rows[index] for index in range(4)])


@pytest.mark.parametrize("inputs_of", [first_batch, collated])
@pytest.mark.parametrize("exact_width", [False, True])
@pytest.mark.parametrize("packing", ["best_fit", "padded"])
@pytest.mark.parametrize("attention", ["sdpa", "eager", "flex_attention", "flash"])
def test_every_attention_sees_each_document_alone(
    loader_of, attention, packing, exact_width, inputs_of
):
    inputs = inputs_of(loader_of(packing=packing), exact_width=exact_width)
    assert inputs["input_ids"].shape == (4, 16 if exact_width else 17)
    with torch.compiler.set_stance("force_eager"):  # flex attention, without a C++ compiler
        assert_as_alone(tiny("llama", attention), inputs, loader_of(packing=packing).batch(0))


@pytest.mark.parametrize("inputs_of", [first_batch, collated])
@pytest.mark.parametrize("packing", ["best_fit", "padded"])
@pytest.mark.parametrize("attention", ["sdpa", "eager", "flex_attention", "flash"])
def test_a_masked_model_sees_each_document_alone(loader_of, attention, packing, inputs_of):
    model, loader = tiny("bert", attention), loader_of(packing=packing, **MASKED)
    inputs = inputs_of(loader, model=model if attention == "flash" else None)
    with torch.compiler.set_stance("force_eager"):
        assert_as_alone(model, inputs, loader.batch(0))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_mask_keeps_documents_apart_too(loader_of, attention):
    inputs = first_batch(loader_of(), mask_dtype=torch.float32)
    assert_as_alone(tiny("gpt2", attention), inputs, loader_of().batch(0))


def test_the_borders_are_those_of_the_flattening_collator_and_padding_is_one_run(tmp_path):
    data = tl.write([[3, 4, 5, 6], [7, 8], [9, 8, 7], [3, 4, 5, 6, 7]], tmp_path)
    loader = tl.Loader(data, seq_len=7, global_batch_size=2, packing="best_fit", shuffle="none")
    segments = loader.batch(0)["segment_ids"].tolist()
    lengths = [row.count(number) for row in segments for number in dict.fromkeys(row)]
    assert max(row.count(0) for row in segments) > 1
    theirs = transformers.DataCollatorWithFlattening(
        return_flash_attn_kwargs=True, return_seq_idx=True
    )([{"input_ids": [0] * length} for length in lengths])
    ours = first_batch(loader, exact_width=True)
    for key in ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"):
        torch.testing.assert_close(ours[key], theirs[key])
    torch.testing.assert_close(ours["seq_idx"].reshape(1, -1), theirs["seq_idx"])


def test_microbatches_have_borders_of_their_own(loader_of):
    parts, whole = first_batch(loader_of(microbatch_size=2)), loader_of().batch(0)
    for inputs, rows in zip(parts, (slice(0, 2), slice(2, 4)), strict=True):
        assert_as_alone(tiny("llama", "flash"), inputs, {k: v[rows] for k, v in whole.items()})


def test_accelerate_does_not_get_to_cut_the_borders(loader_of):
    with pytest.warns(match="Do not prepare it"):
        prepared = Accelerator(cpu=True).prepare(DataLoader(Batches(loader_of()), batch_size=None))
        inputs = next(iter(prepared))
    assert_as_alone(tiny("llama", "sdpa"), inputs, loader_of().batch(0))
    with pytest.raises(RuntimeError, match="Iterate over Batches itself"):
        tiny("llama", "flash")(**inputs)


@pytest.mark.parametrize("kind", ["roberta", "bert"])
def test_robertas_tokenizer_gives_its_positions_unless_the_model_says_otherwise(kind, tmp_path):
    texts = [line for text in real_texts()[:2] for line in text.splitlines() if len(line) > 30]
    data = build(
        put(tmp_path / "a.jsonl", jsonl(texts)), tmp_path / "d", tokenizer="FacebookAI/roberta-base"
    )
    loader = tl.Loader(data, seq_len=48, global_batch_size=2, objective=tl.Masked())
    model = tiny(kind, vocab_size=data.vocab_size)
    assert_as_alone(model, first_batch(loader, model=model), ours := loader.batch(0))
    loader.seek(0)
    with pytest.warns(match="positions count from 2"):
        guessed = Batches(loader)
    if kind == "roberta":
        assert model(**next(iter(guessed))).loss.item() == pytest.approx(loss_alone(model, ours))
    else:
        with pytest.raises(tl.Error, match=r"count from 0.*Pass model=model"):
            check_isolation(model, guessed)

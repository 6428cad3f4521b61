"""Span corruption and fill-in-the-middle, in real models."""

import pytest
import torch
import transformers

import tokenloom as tl
from tests.frameworks.models import assert_as_alone, tiny
from tests.frameworks.test_trainer import trainer_of
from tests.frameworks.test_transformers import collated, first_batch
from tokenloom.frameworks.megatron import GPTDataset
from tokenloom.frameworks.transformers import Batches, TrainerDataset, check_isolation

pytestmark = pytest.mark.usefixtures("flash")


def spans(**options):
    return tl.SpanCorruption(0.3, 2, sentinel_ids=range(60, 70), eos_id=1, **options)


def t5(start=0):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=70, dropout_rate=0.0, decoder_start_token_id=start, **sizes
    )
    return transformers.T5ForConditionalGeneration(config)


def plain_loss(model, batch):
    """The model makes the decoder's inputs itself."""
    ids, segments, labels = (
        torch.tensor(batch[key]).long() for key in ("input_ids", "segment_ids", "targets")
    )
    return model(input_ids=ids, attention_mask=(segments > 0).long(), labels=labels).loss.item()


@pytest.mark.parametrize(
    ("packing", "start", "inputs_of"), [("concat", 0, first_batch), ("best_fit", 2, collated)]
)
def test_t5_has_the_loss_that_it_computes_from_plain_inputs(banning, start, packing, inputs_of):
    model, loader = t5(start), banning(objective=spans(), packing=packing)
    inputs = inputs_of(loader, model=model if start else None)
    assert inputs.keys() == {"input_ids", "attention_mask", "decoder_input_ids", "labels"}
    assert model(**inputs).loss.item() == pytest.approx(plain_loss(model, loader.batch(0)))


def test_t5_learns_in_a_trainer_while_the_rows_grow(tmp_path):
    data, model = tl.write([range(3, 11)] * 100, tmp_path / "data"), t5()
    options = {"global_batch_size": 8, "steps": 20, "objective": spans()}
    loader = tl.Loader(data, seq_len={0: 8, 10: 16}, **options)
    first, last = (plain_loss(model, loader.batch(step)) for step in (0, 19))
    options = {"learning_rate": 0.03, "logging_steps": 1, "num_train_epochs": 1}
    rows = TrainerDataset(loader, model=model)
    trainer = trainer_of(model, rows, tmp_path, train_sampling_strategy="sequential", **options)
    trainer.train()
    assert trainer.state.log_history[0]["loss"] == pytest.approx(first, rel=1e-3)
    assert plain_loss(model, loader.batch(19)) < 0.6 * last


def test_what_would_misread_a_decoders_targets_is_refused(loader_of, tmp_path):
    loader, padded = (loader_of(objective=spans(), packing=p) for p in ("concat", "padded"))
    check_isolation(t5(), padded)
    check_isolation(t5(2), Batches(padded, model=t5(2)))
    other_start = loader_of(objective=spans(decoder_start_id=5))
    for message, attempt in {
        "llama is not one": lambda: Batches(loader, model=tiny("llama")),
        "Leave out mask_dtype": lambda: Batches(loader, mask_dtype=torch.float32),
        'one text.*packing="padded"': lambda: check_isolation(t5(), loader),
        "begins with the id 2.*Pass model=": lambda: check_isolation(t5(2), padded),
        "id 5.*decoder_start_token_id=2": lambda: first_batch(other_start, model=t5(2)),
        "Leave out objective": lambda: GPTDataset(loader),
        "a decoder's": lambda: tl.convert(loader, tmp_path / "a.parquet", to="parquet"),
    }.items():
        with pytest.raises(tl.Error, match=message):
            attempt()


@pytest.mark.parametrize(
    ("attention", "packing", "bos"), [("sdpa", "concat", False), ("flash", "best_fit", 1)]
)
def test_filling_in_the_middle_has_the_loss_of_each_document_alone(
    banning, attention, packing, bos
):
    fim = tl.FIM(rate=0.8, prefix_id=60, middle_id=61, suffix_id=62)
    model, loader = tiny("llama", attention), banning(objective=fim, packing=packing, bos=bos)
    batch = loader.batch(0)
    assert {60, 61, 62} <= set(batch["input_ids"].flat)
    assert_as_alone(model, first_batch(loader), batch)
    assert_as_alone(model, collated(loader, exact_width=True), batch)

"""The table of architectures in docs/frameworks.md is true, and `check_isolation` agrees."""

import re
from pathlib import Path

import pytest
import torch

import tokenloom as tl
from tests.frameworks import kernels
from tests.frameworks.models import CAUSAL, MASKED, assert_as_alone, tiny
from tokenloom.frameworks.transformers import Batches, TrainerDataset, check_isolation

PAGE = (Path(__file__).parents[2] / "docs/frameworks.md").read_text()
TABLE = re.search(r"(?s)\| `model_type` \|.*?\n\n", PAGE)[0].splitlines()[2:-1]
NEEDS = {
    kind: row.split("|")[2] for row in TABLE for kind in re.findall(r"[\w-]+", row.split("|")[1])
}
# The first two choose their attention when they are made. gpt-oss needs a kernel with sinks.
FLASH_NOT_TRIED = {"falcon", "gptj", "gpt_oss"}
pytestmark = pytest.mark.usefixtures("flash")


def loader_for(kind, loader_of, **options):
    objective = tl.Masked(mask_id=63, vocab_size=60) if kind in MASKED else None
    return loader_of(objective=objective, **options)


def assert_right(model, loader, /, **options):
    batches = Batches(loader, **options)
    check_isolation(model, batches)
    assert_as_alone(model, next(iter(batches)), loader.batch(0))


@pytest.mark.parametrize("kind", CAUSAL | MASKED)
def test_the_table_says_what_each_architecture_needs(kind, loader_of, monkeypatch):
    model, loader, needs = tiny(kind), loader_for(kind, loader_of), NEEDS[kind]
    assert_right(model, loader_for(kind, loader_of, packing="padded"))
    if "kernels" in needs:
        with pytest.raises(tl.Error, match=r'causal_conv1d.*packing="padded"'):
            check_isolation(model, loader)
        kernels.install_recurrent(monkeypatch, model)
    remedy = re.search(r'model=|mask_dtype=|packing="padded"', needs)
    if remedy:
        with pytest.raises(tl.Error, match=remedy[0]):
            check_isolation(model, loader)
        with pytest.raises((AssertionError, ValueError)):
            assert_as_alone(model, next(iter(Batches(loader))), loader.batch(0))
    options = {"model=": {"model": model}, "mask_dtype=": {"mask_dtype": model.dtype}}
    if not remedy or remedy[0] in options:
        assert_right(model, loader_for(kind, loader_of), **options[remedy[0]] if remedy else {})


@pytest.mark.parametrize("kind", sorted((CAUSAL | MASKED).keys() - FLASH_NOT_TRIED))
def test_every_architecture_that_has_flash_attention_is_right_with_it(kind, loader_of, monkeypatch):
    model = tiny(kind, "flash")
    if not model._supports_flash_attn:
        assert kind in ("bloom", "mpt", "mamba", "mamba2", "mpnet")
        return
    kernels.install_recurrent(monkeypatch, model)
    assert_right(model, loader_for(kind, loader_of), model=model)
    with pytest.raises(tl.Error, match=r"cannot take the 4-D mask|count from 2"):
        check_isolation(model, Batches(loader_for(kind, loader_of), mask_dtype=torch.float32))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_leak_shows_and_rounding_does_not_in_an_untrained_model(loader_of, dtype):
    usual = {"initializer_range": 0.02}
    check_isolation(tiny("mixtral", **usual).to(dtype), loader_of())
    for kind in ("mpt", "mamba"):
        with pytest.raises(tl.Error, match="not kept apart"):
            check_isolation(tiny(kind, **usual).to(dtype), loader_of())


def test_a_mask_that_would_replace_a_sliding_window_is_refused(loader_of):
    model = tiny("mistral")
    with pytest.raises(tl.Error, match=r"sliding window.* Leave out mask_dtype"):
        check_isolation(model, TrainerDataset(loader_of(), mask_dtype=torch.float32))
    with pytest.raises(tl.Error, match=r"sliding window.* Use FlashAttention"):
        Batches(loader_for("modernbert", loader_of), model=tiny("modernbert"))


def test_the_check_changes_neither_the_model_nor_the_loader(loader_of):
    model, loader = tiny("gpt2", resid_pdrop=0.5).train(), loader_of()
    model.transformer.drop.eval()
    modes = [module.training for module in model.modules()]
    check_isolation(model, loader)
    assert ([module.training for module in model.modules()], loader.step) == (modes, 0)

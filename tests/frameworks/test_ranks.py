"""Device meshes and accelerate, on four real processes that talk through gloo."""

import json
from pathlib import Path

import numpy as np
import pytest

import tokenloom as tl
from tests.examples.support import run_forked
from tokenloom.store.dataset import storage_of

pytestmark = pytest.mark.slow


def run_job(data, out):
    run_forked(Path(__file__).with_name("ranks_job.py"), storage_of(data).location, out, ranks=4)
    each = [json.loads((out / f"{rank}.json").read_text()) for rank in range(4)]
    return {key: [one[key] for one in each] for key in each[0]}


def test_each_rank_gets_its_data_parallel_slice_or_a_refusal_with_the_remedy(data, tmp_path):
    found = run_job(data, tmp_path)
    whole = np.stack(
        [b["input_ids"] for b in tl.Loader(data, seq_len=16, global_batch_size=8, steps=4)]
    )
    a, b = (half.tolist() for half in np.split(whole, 2, axis=1))
    quarters = [quarter.tolist() for quarter in np.split(whole, 4, axis=1)]
    assert found["dp tp"] == found["named"] == [a, a, b, b]
    assert found["pp dp_shard"] == [a, b, a, b]
    assert found["dp_replicate dp_shard"] == found["advised"] == quarters
    assert found["cp tp"] == [whole.tolist()] * 4
    for key, remedy in {
        "batch model": "dimensions=",
        "no rank": "rank=torch.distributed.get_rank()",
        "dispatch=True": "Do not prepare it",
        "dispatch=False": "Do not prepare it",
    }.items():
        assert [remedy in message for message in found[key]] == [True] * 4

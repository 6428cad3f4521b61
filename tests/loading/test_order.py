"""The arithmetic of shuffling. The golden values must never change: saved states rest on them."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenloom as tl
from tests.loading import reference
from tests.loading.support import numbered
from tokenloom.core.hashing import draw, key_of
from tokenloom.loading.order.permutation import permute


def shuffled(items, size, key, **options):
    items = np.array(items)
    keys = np.broadcast_to(np.asarray(key, np.uint64), items.shape)
    return permute(items, np.full_like(items, size), keys, **options)


def test_golden_hash():
    # With key 0 the inner hash is SplitMix64, whose first output from seed 0 is published.
    assert draw(0, np.array([0]))[0] == reference.scramble(0xE220A8397B1DCDAF)
    assert key_of("order", 0, "default") == 0x51666257139F51C3


def test_golden_permutations():
    assert shuffled(range(10), 10, 1).tolist() == [1, 6, 9, 0, 7, 4, 2, 8, 5, 3]
    assert shuffled(range(4), 10**12, 1).tolist() == [
        191287995404,
        206394851510,
        942712805977,
        867437704038,
    ]


@pytest.mark.parametrize(
    ("packing", "step", "firsts"),
    [
        ("concat", 0, [39464, 23912, 28376, 26448]),
        ("concat", 10**9, [47600, 8288, 23928, 22648]),
        ("random", 0, [49939, 28064, 28473, 28810]),
        ("random", 10**9, [37984, 173, 46770, 1602]),
    ],
)
def test_golden_batches(tmp_path, packing, step, firsts):
    data = tl.write(np.arange(50_000).reshape(-1, 10), tmp_path / "d")
    loader = tl.Loader(data, seq_len=8, global_batch_size=4, seed=7, packing=packing)
    assert loader.batch(step)["input_ids"][:, 0].tolist() == firsts


@pytest.mark.parametrize("size", [1, 2, 3, 4096, 4097, 65_536, 65_537, 100_003])
def test_a_permutation_has_every_item_once_and_can_be_inverted(size):
    order = shuffled(range(size), size, 5)
    assert sorted(order) == list(range(size))
    assert shuffled(order, size, 5, inverse=True).tolist() == list(range(size))


@given(
    st.lists(
        st.tuples(
            st.integers(0),
            st.integers(1, 300) | st.integers(4097, 2**60),
            st.integers(0, 2**64 - 1),
        ),
        min_size=1,
        max_size=8,
    )
)
def test_mixed_sizes_and_keys_in_one_call_match_the_reference(cases):
    cases = [(item % size, size, key) for item, size, key in cases]
    items, sizes, keys = zip(*cases, strict=True)
    result = permute(np.array(items), np.array(sizes), np.array(keys, np.uint64))
    assert result.tolist() == [reference.permuted(*case) for case in cases]


def test_all_orders_of_a_small_set_are_equally_likely():
    keys = draw(1, np.arange(4800)).repeat(4)
    orders = Counter(map(tuple, shuffled(np.tile(range(4), 4800), 4, keys).reshape(-1, 4)))
    assert set(orders) == set(itertools.permutations(range(4)))
    assert sum((count - 200) ** 2 / 200 for count in orders.values()) < 50  # 23 degrees of freedom


def test_neighbours_in_a_large_shuffle_are_unrelated():
    size = 200_000
    order = shuffled(range(size), size, 3)
    for lag in (1, 2, 447, 448):  # the grid is 448 by 447
        cells = np.histogram2d(order[:-lag], order[lag:], bins=20)[0]
        assert ((cells - cells.mean()) ** 2 / cells.mean()).sum() < 480  # 361 degrees of freedom
    assert len(set(np.diff(order).tolist())) > size // 2


@pytest.mark.parametrize(
    ("packing", "firsts"),
    [
        ("concat", [1501, 1393, 661, 925]),
        ("best_fit", [2342, 678, 586, 1314]),
        ("padded", [1895, 521, 428, 751]),
        ("bucketed", [740, 636, 1988, 605]),
    ],
)
@pytest.mark.parametrize("step", [0, 2])
def test_golden_mixes(tmp_path, packing, firsts, step):
    sources = {name: numbered([2 + i * i % 13 for i in range(300)], 1) for name in ("a", "b")}
    mix = tl.Mix(
        {name: tl.write(documents, tmp_path / name) for name, documents in sources.items()},
        weights={0: {"a": 0.7, "b": 0.3}, 5: {"a": 1, "b": 2}},
    )
    loader = tl.Loader(mix, seq_len=12, global_batch_size={0: 3, 9: 4}, seed=7, packing=packing)
    if packing == "bucketed":
        with pytest.warns(UserWarning, match="resumes in the order of version 1"):
            loader.load_state_dict(loader.state_dict(step=step) | {"order_version": 1})
    assert loader.batch(20)["input_ids"][:, 0].tolist() == firsts

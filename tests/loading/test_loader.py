import copy
import gc
import json
import pickle
import threading
import time
from collections import Counter

import numpy as np
import pytest

import tokenloom as tl
from tests.limits import limited
from tests.loading.support import numbered, ranks, take
from tests.support import python


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """405 tokens: 101 rows of 4, in uneven shards."""
    with limited(shard_tokens=70):
        return tl.write(numbered([1, 2, 3, 75] * 5), tmp_path_factory.mktemp("d"))


def loader_of(data, **options):
    return tl.Loader(data, **{"seq_len": 4, "global_batch_size": 8, **options})


def test_without_a_shuffle_the_text_comes_in_order(tmp_path):
    data = tl.write(numbered([11, 11, 11]), tmp_path / "d")
    (batch,) = tl.Loader(data, seq_len=8, global_batch_size=5, shuffle="none", epochs=1, pad_id=99)
    assert {key: rows.dtype for key, rows in batch.items()} == dict.fromkeys(batch, np.int32)
    assert batch["input_ids"].ravel().tolist() == [*range(1, 33), *[99] * 8]
    assert batch["targets"].ravel().tolist() == [*range(2, 34), *[-100] * 8]
    assert batch["position_ids"][1].tolist() == [0, 1, 2, 0, 1, 2, 3, 4]
    assert batch["segment_ids"][1].tolist() == [1, 1, 1, 2, 2, 2, 2, 2]
    assert not batch["segment_ids"][4].any()


def test_boundaries_come_from_the_index_and_not_from_the_eos(tmp_path):
    data = tl.write([[1, 256, 2], [3, 4]], tmp_path / "d", tokenizer="bytes")
    batch = tl.Loader(data, seq_len=5, global_batch_size=1).batch(0)
    assert batch["segment_ids"].tolist() == [[1, 1, 1, 2, 0]]
    assert batch["input_ids"].tolist() == [[1, 256, 2, 3, 256]]


def test_four_ranks_have_equal_step_counts_and_each_target_once_an_epoch(data):
    loaders = ranks(data, 4, seq_len=4, global_batch_size=8, epochs=3)
    steps = [list(loader) for loader in loaders]
    assert [len(batches) for batches in steps] == list(map(len, loaders)) == [38] * 4
    targets = Counter(np.ravel([b["targets"] for batches in steps for b in batches]).tolist())
    assert targets == {**dict.fromkeys(range(2, 406), 3), -100: 4}


def test_the_stream_does_not_depend_on_batch_size_or_run_length(data):
    def rows(size, steps):
        return np.concatenate(
            [b["targets"] for b in loader_of(data, global_batch_size=size, steps=steps)]
        )

    assert rows(4, 100).tolist() == rows(8, 50).tolist() == rows(4, 200)[:400].tolist()
    assert rows(101, 2)[:101].tolist() != rows(101, 2)[101:].tolist()


def test_random_windows_reach_every_offset_evenly_and_repeat(tmp_path):
    loader = loader_of(
        tl.write(numbered([9]), tmp_path / "a"), packing="random", global_batch_size=500
    )
    starts = loader.batch(0)["input_ids"][:, 0].tolist()
    assert sorted(set(starts)) == [1, 2, 3, 4, 5]
    assert all(70 < starts.count(start) < 130 for start in range(1, 6))
    assert 70 < (np.diff(starts) == 0).sum() < 130
    exact = loader_of(tl.write(numbered([5]), tmp_path / "b"), packing=tl.RandomWindows())
    assert exact.batch(3)["targets"].tolist() == [[2, 3, 4, 5]] * 8


def test_microbatches_only_reshape(data):
    micro = loader_of(data, rank=1, world_size=2, microbatch_size=2).batch(3)
    for key, rows in loader_of(data).batch(3).items():
        assert micro[key].tolist() == rows[4:].reshape(2, 2, 4).tolist()


def test_an_uneven_batch_is_filled_with_padding_and_warns(data):
    with pytest.warns(UserWarning, match="4 padding rows.*multiple of 6"):
        slices = [
            r.batch(0) for r in ranks(data, 2, seq_len=4, global_batch_size=8, microbatch_size=3)
        ]
    rows = np.concatenate([part["targets"].reshape(6, 4) for part in slices])
    assert rows[[0, 1, 2, 3, 6, 7, 8, 9]].tolist() == loader_of(data).batch(0)["targets"].tolist()
    assert (rows[[4, 5, 10, 11]] == -100).all()


def test_length_follows_epochs_steps_and_drop_last(data):
    assert len(loader_of(data, epochs=1)) == 13
    assert len(take(loader_of(data, epochs=1, drop_last=True))) == 12
    assert len(take(loader_of(data, epochs=1, steps=5))) == 5
    assert loader_of(data)
    with pytest.raises(TypeError, match="endless"):
        len(loader_of(data))
    with pytest.raises(IndexError, match="no step 13"):
        loader_of(data, epochs=1).batch(13)


def test_a_loader_that_has_ended_starts_again_but_a_resumed_one_is_done(data):
    loader, resumed = loader_of(data, steps=3), loader_of(data, steps=3)
    first = take(loader)
    resumed.load_state_dict(loader.state_dict())
    assert take(loader, 3) == take(loader) == first
    assert (take(resumed), take(resumed)) == ([], first)


@pytest.mark.parametrize("prefetch", [True, False])
def test_batch_and_seek_agree_with_iterating(data, prefetch):
    expected = take(loader_of(data), 60)
    loader, seen = loader_of(data, steps=60, prefetch=prefetch), []
    for batch in loader:
        seen += take([batch])
        assert take([loader.batch(40)]) == [expected[40]]
        if loader.step == 5:
            loader.seek(loader.step + 50)
    assert seen == expected[:5] + expected[55:]


def test_the_state_counts_delivered_batches_and_not_prefetched_ones(data):
    loader, resumed = loader_of(data), loader_of(data)
    batches = iter(loader)
    take(batches, 7)
    time.sleep(0.05)
    state = loader.state_dict()
    assert state == json.loads(json.dumps(state)) == loader_of(data).state_dict(step=7)
    assert state == loader_of(data, rank=1, world_size=2, microbatch_size=2).state_dict(step=7)
    resumed.load_state_dict(state)
    assert take(resumed, 5) == take(pickle.loads(pickle.dumps(loader)), 5) == take(batches, 5)


def test_delivered_batches_are_never_overwritten_and_may_be_changed(data):
    kept = []
    for batch in loader_of(data, steps=40):
        kept.append((batch, copy.deepcopy(batch)))
    assert all(take([batch]) == take([snapshot]) for batch, snapshot in kept)
    for batch, (_, snapshot) in zip(loader_of(data, steps=40), kept, strict=True):
        assert take([batch]) == take([snapshot])
        for rows in batch.values():
            rows += 1


def test_an_abandoned_iterator_ends_its_thread(data):
    before = set(threading.enumerate())
    batches = iter(loader_of(data))
    next(batches)
    (thread,) = set(threading.enumerate()) - before
    del batches
    gc.collect()
    thread.join(10)
    assert not thread.is_alive()


def test_columns_are_aligned_with_targets_and_inputs(tmp_path):
    documents = [
        {"ids": [1, 2, 3], "weights": [9, 0, 0.5], "token_type_ids": [4, 5, 6]},
        {"ids": [7], "weights": [2], "token_type_ids": [8]},
    ]
    batch = loader_of(tl.write(documents, tmp_path / "d"), global_batch_size=1).batch(0)
    assert batch["targets"].tolist() == [[-100, 3, 7, -100]]
    assert batch["weights"].tolist() == [[0, 0.5, 2, 0]]
    assert batch["token_type_ids"].tolist() == [[4, 5, 6, 0]]
    assert (batch["weights"].dtype, batch["token_type_ids"].dtype) == (np.float32, np.int32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seq_len": 0}, "seq_len must be"),
        ({"global_batch_size": 2.0}, "global_batch_size must be"),
        ({"global_batch_size": {5: 8}}, "starts at step 0"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"world_size": 2}, "together"),
        ({"shuffle": True}, "shuffle must be one of"),
        ({"packing": "concatt"}, 'Did you mean "concat"'),
        ({"packing": "random", "epochs": 1}, "no epochs"),
        ({"epochs": 1, "drop_last": True, "global_batch_size": 500}, "leaves no batch"),
        ({"pad_id": -1}, "pad_id"),
        ({"objective": "causal"}, "objective"),
    ],
)
def test_bad_options_are_named(data, options, message):
    with pytest.raises(tl.Error, match=message):
        loader_of(data, **options)


def test_data_with_nothing_to_predict_and_new_pad_ids_are_refused(tmp_path):
    data = tl.write([[1]], tmp_path / "d", tokenizer="bytes")
    with pytest.raises(tl.Error, match="gives no rows"):
        loader_of(data)
    with pytest.raises(tl.Error, match="not one of the 257 ids"):
        loader_of(data, pad_id=257)


def test_loading_imports_little_but_numpy(tmp_path):
    tl.write([[1, 2, 3]], tmp_path / "d", tokenizer="bytes")
    code = """if True:
        import sys, tokenloom as tl
        next(iter(tl.Loader(tl.open(sys.argv[1]), seq_len=2, global_batch_size=1)))
        print(*{name.split(".")[0] for name in sys.modules} - sys.stdlib_module_names)
    """
    names = {name for name in python(code, tmp_path / "d").stdout.split() if name[0] != "_"}
    assert names - {"typing_extensions"} == {"tokenloom", "numpy", "msgspec", "xxhash"}

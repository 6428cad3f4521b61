from collections import Counter

import numpy as np
import pytest

import tokenloom as tl
from tests.loading.support import numbered, take

EOS, SENTINELS = 9000, range(9999, 9000, -1)


def spans(**options):
    return tl.SpanCorruption(**{"sentinel_ids": SENTINELS, "eos_id": EOS} | options)


def restored(batch, row):
    """Check a row's form, and return its text with the spans put back."""
    own = {key: list(rows[row]) for key, rows in batch.items() if key != "source_ids"}
    size = sum(own["segment_ids"])
    padding = [0] * (len(own["input_ids"]) - size)
    assert own["segment_ids"] == [1] * size + padding
    assert own["position_ids"] == [*range(size), *padding] and own["input_ids"][size:] == padding
    assert own["decoder_input_ids"] == [max(token, 0) for token in [0, *own["targets"][:-1]]]
    if not size:
        assert set(own["targets"]) == {-100}
        return []
    *inputs, last = own["input_ids"][:size]
    end, hidden = own["targets"].index(EOS), {}
    assert last == EOS and set(own["targets"][end + 1 :]) <= {-100}
    for token in own["targets"][:end]:
        if token in SENTINELS:
            span = hidden[token] = []
        else:
            span.append(token)
    assert [t for t in inputs if t in SENTINELS] == list(hidden) == list(SENTINELS[: len(hidden)])
    assert all(hidden.values())
    return [token for shown in inputs for token in hidden.get(shown, [shown])]


def test_rows_of_512_have_t5s_sizes_and_sentinels(tmp_path):
    data = tl.write([np.arange(568 * 4) % 900 + 3], tmp_path / "d", tokenizer="t5-small")
    loader = tl.Loader(data, seq_len=512, global_batch_size=4, objective=tl.SpanCorruption())
    batch = loader.batch(0)
    assert batch["targets"].shape == batch["decoder_input_ids"].shape == (4, 114)
    assert batch["segment_ids"].all() and not batch["decoder_input_ids"][:, 0].any()
    for rows in (batch["input_ids"], batch["targets"]):
        assert rows[rows >= 32000].tolist() == [*range(32099, 32071, -1)] * 4
        assert (rows[:, -1] == 1).all()
    with pytest.raises(tl.Error, match=r"114 spans.*only 100 sentinels.*mean_length=3\.5,"):
        tl.Loader(data, seq_len=2048, global_batch_size=1, objective=tl.SpanCorruption())
    wider = tl.SpanCorruption(mean_length=3.5)
    assert tl.Loader(data, seq_len=2048, global_batch_size=1, objective=wider).batch(0)


def test_every_arrangement_of_spans_is_equally_likely(tmp_path):
    """Five kept tokens can be cut in two in four ways, and four hidden ones in three."""
    data = tl.write([range(1, 10)], tmp_path / "d")
    options = {"seq_len": 8, "global_batch_size": 12_000}
    batch = tl.Loader(data, objective=spans(density=0.44, mean_length=2), **options).batch(0)
    counts = Counter(map(tuple, batch["targets"].tolist()))
    assert list(counts.values()) == pytest.approx([1000] * 12, abs=110)


@pytest.mark.parametrize("packing", ["concat", "best_fit", "padded"])
@pytest.mark.parametrize(("density", "mean_length"), [(0.15, 3), (0.5, 1), (0.9, 2.5), (0.01, 30)])
def test_an_epoch_at_any_length_has_each_token_once(tmp_path, packing, density, mean_length):
    data = tl.write(numbered([1, 2, 3, 70, 1, 9, 30]), tmp_path / "d")
    objective = spans(density=density, mean_length=mean_length)
    for seq_len in (3, 4, 7, 20, 33):
        options = {"seq_len": seq_len, "global_batch_size": 64, "packing": packing, "epochs": 1}
        batches = take(tl.Loader(data, objective=objective, prefetch=False, **options))
        text = [token for batch in batches for row in range(64) for token in restored(batch, row)]
        assert sorted(text) == list(range(1, 117))


def test_a_schedule_of_lengths_cuts_the_same_long_rows(tmp_path):
    data = tl.write(numbered([400]), tmp_path / "d")
    for grain in range(5, 32, 2):
        options = {"seq_len": {0: grain, 3: 2 * grain}, "global_batch_size": 2, "epochs": 1}
        batches = take(tl.Loader(data, objective=spans(), prefetch=False, **options))
        text = [token for batch in batches for row in range(2) for token in restored(batch, row)]
        assert sorted(text) == list(range(1, 401))


def test_a_ban_closes_up_the_row_and_a_documents_eos_is_not_doubled(tmp_path):
    data = tl.write([[1, 2, 3], [4, 5, 6], [7, 8, EOS]], tmp_path / "d")
    loader = tl.Loader(data, seq_len=16, global_batch_size=1, objective=spans(), ban={1: [1]})
    assert [restored(loader.batch(step), 0) for step in (0, 1)] == [[*range(1, 9)], [1, 2, 3, 7, 8]]


def test_unlike_settings_share_a_batch_at_one_target_length(tmp_path):
    data = tl.write(numbered([200]), tmp_path / "d")
    objective = {"a": spans(target_length=40), "b": spans(density=0.5, target_length=40)}
    options = {"seq_len": 32, "global_batch_size": 8, "objective": objective}
    loader = tl.Loader(tl.Mix({"a": data, "b": data}), **options)
    for row, (span,) in enumerate(loader.trace(0)):
        assert restored(loader.batch(0), row) == list(range(span.start + 1, span.stop + 1))


@pytest.mark.parametrize(
    ("own", "options", "message"),
    [
        ({"sentinel_ids": None}, {}, "no <extra_id_0>"),
        ({"sentinel_ids": [5, 5]}, {}, "an id twice"),
        ({"eos_id": None}, {}, "Pass eos_id"),
        ({"target_length": 2}, {}, "too short"),
        ({"mean_length": 0}, {}, "from 1 to"),
        ({}, {"seq_len": 2}, "leaves no room"),
        ({}, {"packing": "bucketed"}, "cannot be bucketed"),
    ],
)
def test_unusable_span_options_are_refused(tmp_path, own, options, message):
    data = tl.write([[1, 2, 3]], tmp_path / "d")
    with pytest.raises(tl.Error, match=message):
        tl.Loader(data, **{"seq_len": 16, "global_batch_size": 1} | options, objective=spans(**own))


def test_sentinels_that_text_can_become_get_a_warning(tmp_path, recwarn):
    data = tl.write([range(97, 123)], tmp_path, tokenizer="bytes")
    options = {"seq_len": 16, "global_batch_size": 1}
    tl.Loader(data, objective=tl.SpanCorruption(sentinel_ids=[300, 301]), **options)
    assert not recwarn
    with pytest.warns(UserWarning, match="not special tokens of bytes, such as id 255"):
        tl.Loader(data, objective=tl.SpanCorruption(sentinel_ids=[255, 254]), **options)

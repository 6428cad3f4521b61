from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenloom as tl
from tests.loading import reference
from tests.loading.support import joined, ranks, take
from tests.support import python

START, END, PAD, MASK, HOLE, END_HOLE = range(257, 263)


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    tokenizer = tl.train_tokenizer([], tmp_path_factory.mktemp("t"), base="bytes", quiet=True)

    def documents_of(lengths):
        documents = [[START, *(np.arange(n) * 7 + n) % 256, END] for n in lengths]
        return tl.write(documents, tmp_path_factory.mktemp("d"), tokenizer=tokenizer)

    return documents_of


def big_batch(data, objective, seq_len=128):
    options = {"seq_len": seq_len, "global_batch_size": 4000, "packing": "padded"}
    return tl.Loader(data, objective=objective, **options).batch(0)


def test_masked_has_berts_proportions_and_spares_special_tokens(write):
    batch = big_batch(data := write([100]), tl.Masked())
    original, chosen = np.pad(data[0], (0, 26), constant_values=PAD), batch["targets"] >= 0
    assert (chosen.sum(axis=1) == 15).all()
    assert (np.where(chosen, batch["targets"], batch["input_ids"]) == original).all()
    assert chosen.sum(axis=0)[1:101] == pytest.approx(600, abs=100)
    shown = batch["input_ids"][chosen]
    shares = (shown == MASK).mean(), (shown == batch["targets"][chosen]).mean()
    assert shares == pytest.approx((0.8, 0.1), abs=0.01)
    assert set(shown.tolist()) == {*range(256), MASK}
    assert ((big_batch(data, tl.Masked(max_predictions=2))["targets"] >= 0).sum(1) == 2).all()


def test_golden_masks_follow_the_stated_draws(write):
    data = write([20])
    key = reference.draw(reference.draw(reference.key_of("objective", 0, "default"), 5), 0)
    places, expected = list(range(1, 21)), []
    for picked in range(3):
        other = picked + ((reference.draw(key, 3 * picked) >> 32) * (20 - picked) >> 32)
        places[picked], places[other] = places[other], places[picked]
        expected.append(places[picked])
    assert np.flatnonzero(big_batch(data, tl.Masked())["targets"][5] >= 0).tolist() == sorted(
        expected
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {28: 5, 49: 5}),
        ({"distribution": "normal"}, {28: 6, 48: 5}),
        ({"variant": "mask_seq"}, {28: 5, 86: 5}),
    ],
)
def test_golden_holes(write, options, expected):
    lengths = big_batch(write([60]), tl.Holes(**options))["hole_lengths"][5]
    assert {at: length for at, length in enumerate(lengths.tolist()) if length >= 0} == expected


@pytest.mark.parametrize(
    ("options", "longest", "mean", "std"),
    [
        ({"max_length": 10}, 10, 5, 3.16),
        ({"relative_length": 0.01}, 19, 9.5, 5.77),
        ({"max_length": 30, "distribution": "normal", "mean": 12, "std": 2}, None, 12, 2.02),
        ({"relative_length": 0.02, "distribution": "normal", "std": 0.002}, None, 20, 4),
    ],
)
def test_hole_lengths_follow_their_law(write, options, longest, mean, std):
    batch = big_batch(write([2000]), tl.Holes(max_predictions=1, **options), seq_len=2003)
    lengths = batch["hole_lengths"][batch["hole_lengths"] >= 0]
    assert len(lengths) == 4000 and longest in (None, lengths.max())
    assert (lengths.mean(), lengths.std()) == pytest.approx((mean, std), rel=0.08)
    quarters = Counter(((batch["hole_lengths"] >= 0).argmax(axis=1) // 501).tolist())
    assert all(880 < count < 1120 for count in quarters.values())


@settings(max_examples=80)
@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=6),
    st.sampled_from(["concat", "best_fit", "padded", "bucketed"]),
    st.sampled_from(["hole", "mask_seq"]),
    st.integers(0, 12),
    st.sampled_from([0.1, 0.5, 1]),
)
def test_undoing_the_holes_gives_back_the_documents(write, lengths, packing, variant, most, share):
    data, objective = write(lengths), tl.Holes(variant=variant, max_length=most, probability=share)
    loader = tl.Loader(data, seq_len=24, global_batch_size=5, packing=packing, objective=objective)
    batch = loader.batch(1)
    for row, spans in enumerate(loader.trace(1)):
        assert batch["segment_ids"][row].max() == len(spans)
        for number, span in enumerate(spans, 1):
            mine = batch["segment_ids"][row] == number
            assert batch["position_ids"][row][mine].tolist() == list(range(mine.sum()))
            rest = data[span.document][span.start : span.stop].tolist()
            columns = (batch[key][row][mine] for key in ("input_ids", "targets", "hole_lengths"))
            for id_, target, length in zip(*columns, strict=True):
                if length >= 0:
                    hidden, rest = rest[:length], rest[length:]
                    assert length <= max(most, 1) and not {START, END} & set(hidden)
                    if variant == "hole":
                        assert (id_, target) == (HOLE, [*hidden, END_HOLE][0])
                        continue
                if id_ == MASK:
                    assert target == (hidden.pop(0) if hidden else END_HOLE)
                else:
                    assert (id_, target) == (rest.pop(0), -100)
            assert not rest


@pytest.mark.parametrize("kind", [tl.Masked, tl.Holes])
def test_masks_are_fresh_each_epoch_exact_on_resume_and_fixed_on_request(write, kind):
    data = write([40, 41, 42, 43, 44, 45])
    options = {"seq_len": 48, "global_batch_size": 6, "packing": "padded", "shuffle": "none"}
    loader = tl.Loader(data, objective=kind(spare_ids=[3]), **options)
    first, second = take(loader, 2)
    assert first["targets"] != second["targets"]
    resumed = ranks(data, 3, objective=kind(spare_ids=[3]), **options)
    for rank in resumed:
        rank.load_state_dict(loader.state_dict(step=1))
    assert joined(resumed, 1, [6]) == [second]
    first, second = take(tl.Loader(data, objective=kind(fixed=True), **options), 2)
    assert first == second
    with pytest.raises(tl.Error, match="Pass objective=tl"):
        tl.Loader(data, objective=kind(probability=0.2), **options).load_state_dict(
            loader.state_dict()
        )


def test_a_tokenizer_without_the_tokens_is_told_how_to_get_them(tmp_path):
    data = tl.write([[1, 2]], tmp_path / "d", tokenizer="bytes")
    with pytest.raises(tl.Error, match=r"no \[HOLE\] token.*--base"):
        tl.Loader(data, seq_len=4, global_batch_size=1, objective=tl.Holes())


def test_a_causal_loader_does_not_import_numba(tmp_path):
    tl.write([[1, 2, 3]], tmp_path / "d")
    script = """
import sys, tokenloom as tl
tl.Loader(tl.open(sys.argv[1]), seq_len=2, global_batch_size=1, objective=tl.Causal()).batch(0)
tl.Masked(), tl.Holes()
print("numba" in sys.modules)
"""
    assert python(script, tmp_path / "d").stdout == "False\n"

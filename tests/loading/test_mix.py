from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenloom as tl
from tests.loading.support import numbered, ranks, take
from tokenloom.loading.order.interleave import Interleave, whole_weights


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """An id's thousands tell its source."""
    folder = tmp_path_factory.mktemp("sources")
    return {
        name: tl.write(numbered([5] * 60, 1000 * number), folder / name)
        for number, name in enumerate("abc", 1)
    }


def loader_of(sources, weights, **options):
    mix = tl.Mix(sources, weights=weights)
    return tl.Loader(mix, **{"seq_len": 4, "global_batch_size": 8, "packing": "padded", **options})


@given(st.lists(st.floats(1e-4, 1), min_size=1, max_size=100), st.sampled_from([0, 10**15]))
def test_every_prefix_is_within_two_rows_of_the_weights(weights, first):
    whole = whole_weights({f"{i:03}": weight for i, weight in enumerate(weights)})
    interleave = Interleave(dict(enumerate(whole.values())))
    names, numbers = interleave.draw(first + np.arange(2000))
    total = sum(whole.values())
    for source, weight in enumerate(whole.values()):
        assert weight / total == pytest.approx(weights[source] / sum(weights), rel=0.01)
        before = interleave.counts(first)[source]
        rows = np.flatnonzero(names == source)
        assert numbers[rows].tolist() == list(range(before, before + len(rows)))
        ahead = (before * total - first * weight) / total
        due = np.arange(1, 2001) * weight / total
        assert np.abs(ahead + np.cumsum(names == source) - due).max() <= 2


def test_every_rank_sees_every_source_in_proportion(sources):
    mix = tl.Mix(sources, weights={"a": 30, "b": 1, "c": 1})
    for loader in ranks(mix, 16, seq_len=4, global_batch_size=32, steps=1600, prefetch=False)[::5]:
        seen = Counter(np.ravel([batch["input_ids"][:, 0] // 1000 for batch in loader]).tolist())
        assert 65 < seen[2] < 135 and 65 < seen[3] < 135


@pytest.mark.parametrize("packing", ["padded", "bucketed"])
def test_from_a_state_one_can_reweight_add_remove_and_raise_the_batch(sources, packing):
    first = {"a": 0.5, "b": 0.5}
    saved = loader_of({name: sources[name] for name in "ab"}, first, packing=packing)
    before = take(saved, 5)
    weights, sizes = {0: first, 5: {"a": 1, "c": 3}}, {0: 8, 5: 16}
    changed = loader_of(sources, weights, global_batch_size=sizes, packing=packing)
    changed.load_state_dict(saved.state_dict())
    after = take(changed, 5)
    assert take(map(changed.batch, range(5))) == before
    firsts = [row[0] for batch in after for row in batch["input_ids"]]
    assert Counter(id_ // 1000 for id_ in firsts) == {1: 20, 3: 60}
    if packing == "padded":  # 40 of its 60 rows, so none twice
        firsts += [row[0] for batch in before for row in batch["input_ids"]]
        assert len({id_ for id_ in firsts if id_ < 2000}) == 40
        without = loader_of({n: sources[n] for n in "ac"}, weights, global_batch_size=sizes)
        without.load_state_dict(saved.state_dict())
        assert take(without, 5) == after
        with pytest.raises(tl.Error, match='draws on "b"'):
            without.batch(0)


def test_new_weights_for_past_steps_are_refused_with_the_stage_to_write(sources):
    state = loader_of(sources, {"a": 1, "b": 1, "c": 0}).state_dict(step=4)
    with pytest.raises(tl.Error, match=r"weights=\{0: \{'a': 1, 'b': 1\}, 4: \{'a': 1, 'c': 2\}\}"):
        loader_of(sources, {"a": 1, "b": 0, "c": 2}).load_state_dict(state)


def test_the_summary_gives_each_sources_epochs_over_the_planned_steps(sources):
    summary = loader_of(sources, {"a": 2, "b": 1, "c": 1}, steps=45).summary()
    assert [source["epochs"] for source in summary["sources"].values()] == [3, 1.5, 1.5]
    assert summary["padding_share"] == 0


def test_a_mix_has_the_union_of_the_keys_and_one_tokenizer(tmp_path):
    chat = tl.write([{"ids": [1, 2, 3], "weights": [0, 0, 2]}], tmp_path / "w", tokenizer="bytes")
    text = tl.write([[4] * 5] * 9, tmp_path / "t", tokenizer="bytes")
    batch = loader_of({"t": text, "w": chat}, {"t": 1, "w": 1}).batch(0)
    assert set(map(tuple, batch["weights"].tolist())) == {(1, 1, 1, 1), (0, 2, 0, 0)}
    with pytest.raises(tl.Error, match="different tokenizers"):
        tl.Mix({"w": chat, "g": tl.write([[1, 2]], tmp_path / "g", tokenizer="gpt2")})


@pytest.mark.parametrize("objective", [None, tl.Masked(mask_id=256)])
def test_foreign_ids_outside_the_mixs_vocabulary_never_reach_a_batch(tmp_path, objective):
    ids = np.full(4000, 7, np.uint16)
    ids[2345] = 257
    np.save(tmp_path / "ids.npy", ids)
    text = tl.write([[8] * 4000], tmp_path / "text", tokenizer="bytes")
    mix = tl.Mix({"text": text, "foreign": tl.open(tmp_path / "ids.npy")})
    with pytest.warns(match='none is known for "foreign"'):
        loader = tl.Loader(mix, seq_len=50, global_batch_size=2, steps=90, objective=objective)
    with pytest.raises(tl.Error, match=r'id 257, in a vocabulary of 257.*"foreign".*tokenizer='):
        for batch in loader:
            assert max(batch["input_ids"].max(), batch["targets"].max()) < 257


def test_a_documents_steps_are_found_far_into_a_run(sources):
    loader = loader_of(sources, {"a": 1, "b": 2, "c": 4})
    start = 10**12
    steps = loader.steps_of(7, source="a", start=start, stop=start + 200)
    holding = [s for s in range(start, start + 200) if 1035 in loader.batch(s)["input_ids"]]
    assert steps == holding != []


def test_bucketing_a_mix_keeps_a_small_sources_epochs_apart_and_tells_its_rows(sources, tmp_path):
    small = tl.write(numbered(range(2, 22), 9000), tmp_path / "small")
    loader = loader_of({"a": sources["a"], "s": small}, {"a": 3, "s": 1}, packing="bucketed")
    firsts = [row[0] for batch in take(loader, 27) for row in batch["input_ids"] if row[0] >= 9000]
    assert len(set(firsts)) == len(firsts) == loader.summary(steps=27)["sources"]["s"]["rows"]

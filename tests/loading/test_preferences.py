"""Pairs and labelled completions in the loader, against lists that are cut by hand."""

import json
import pickle
import random

import numpy as np
import pytest

import tokenloom as tl

SIDES = "chosen", "rejected"
KEYS = "input_ids", "targets", "position_ids", "segment_ids", "weights"


def random_pairs(count, seed=0):
    """Each side is (ids, weights). No id occurs in two pairs."""
    rng, pairs = random.Random(seed), []
    for number in range(count):
        base, prompt = 1 + 100 * (number + seed * count), rng.randint(1, 14)
        sides = []
        for offset in (30, 60):
            answer = rng.randint(0 if number % 11 == 0 else 1, 12)
            ids = [*range(base, base + prompt), *range(base + offset, base + offset + answer)]
            sides.append((ids, [0] * prompt + [1] * answer))
        pairs.append(sides)
    return pairs


def write_pairs(pairs, out):
    documents = (
        {"ids": a + b, "weights": v + w, "chosen_length": len(a)} for (a, v), (b, w) in pairs
    )
    return tl.write(documents, out)


def write_labelled(out, count=7):
    documents = (
        {"ids": [n + 1, 50, 51, 52], "weights": [0, 0, 1, 1], "label": n % 3 == 0}
        for n in range(count)
    )
    return tl.write(documents, out)


def expected_rows(pairs, seq_len, overflow):
    """For each pair that is kept, the inputs and targets of both sides."""
    kept = {}
    for number, pair in enumerate(pairs):
        if overflow == "drop" and any(len(ids) > seq_len + 1 for ids, _ in pair):
            continue
        part = slice(-seq_len - 1, None) if overflow == "truncate_left" else slice(seq_len + 1)
        row = []
        for ids, weights in pair:
            targets = [id_ if weight else -100 for id_, weight in zip(ids, weights, strict=True)]
            row.append((ids[part][:-1], targets[part][1:]))
        if all(max(targets, default=-1) >= 0 for _, targets in row):
            kept[number] = row
    return kept


def rows_of(batch):
    """Each row's two sides without their padding. A padding row gives None."""
    for row in range(len(batch["chosen_targets"])):
        sides = []
        for side in SIDES:
            real = batch[f"{side}_segment_ids"][row] > 0
            assert (batch[f"{side}_targets"][row][~real] == -100).all()
            assert batch[f"{side}_position_ids"][row][real].tolist() == list(range(real.sum()))
            sides.append(tuple(batch[f"{side}_{key}"][row][real].tolist() for key in KEYS[:2]))
        yield sides if sides != [([], [])] * 2 else None


@pytest.fixture(scope="module")
def pairs():
    return random_pairs(90)


@pytest.fixture(scope="module")
def data(pairs, tmp_path_factory):
    return write_pairs(pairs, tmp_path_factory.mktemp("pairs"))


@pytest.mark.parametrize("packing", [tl.Padded, tl.Bucketed])
@pytest.mark.parametrize("overflow", ["drop", "truncate", "truncate_left"])
@pytest.mark.parametrize("seq_len", [3, 12, 30])
def test_an_epoch_gives_each_pair_once_and_the_summary_and_trace_agree(
    data, pairs, packing, overflow, seq_len
):
    kept = expected_rows(pairs, seq_len, overflow)
    options = {"seq_len": seq_len, "global_batch_size": 8, "packing": packing(overflow=overflow)}
    if not kept:
        with pytest.raises(tl.Error, match="gives no rows"):
            tl.Loader(data, **options)
        return
    loader, seen, cells = tl.Loader(data, epochs=1, **options), [], 0
    for step, batch in enumerate(loader):
        assert list(batch) == [f"{side}_{key}" for side in SIDES for key in KEYS]
        assert len({rows.shape for rows in batch.values()}) == 1
        cells += 2 * batch["chosen_targets"].size
        for row, spans in zip(rows_of(batch), loader.trace(step), strict=True):
            assert [span.side for span in spans] == (list(SIDES) if row else [])
            if row:
                seen.append(document := spans[0].document)
                assert row == kept[document]
                assert [data[document][s.start : s.stop].tolist() for s in spans] == [
                    inputs for inputs, _ in row
                ]
                assert loader.steps_of(document) == [step]
    assert sorted(seen) == list(kept)
    assert all(loader.steps_of(n) == [] for n in range(len(pairs)) if n not in kept)

    summary, sides = loader.summary(), [side for row in kept.values() for side in row]
    dropped = summary["sources"]["default"]["dropped"]
    delivered = sum(target >= 0 for _, targets in sides for target in targets)
    stored = sum(sum(weights) for pair in pairs for _, weights in pair)
    assert sum(lost["targets"] for lost in dropped.values()) == stored - delivered
    gone = sum(lost["documents"] for reason, lost in dropped.items() if reason != "truncated")
    assert gone == len(pairs) - len(kept)
    positions = sum(len(inputs) for inputs, _ in sides)
    assert summary["padding_share"] == pytest.approx(1 - positions / cells)


def test_a_bucketed_batch_is_as_wide_as_its_longest_side(data):
    loader = tl.Loader(
        data, seq_len=99, global_batch_size=4, epochs=1, packing=tl.Bucketed(round_to=1)
    )
    for batch in loader:
        longest = max(len(inputs) for row in filter(None, rows_of(batch)) for inputs, _ in row)
        assert batch["rejected_targets"].shape == (4, longest)
    assert loader.summary()["padding_share"] < 0.25


@pytest.mark.parametrize("packing", ["padded", "bucketed"])
@pytest.mark.parametrize("shuffle", ["full", "block"])
def test_a_mix_of_views_resumes_on_three_ranks_with_microbatches(
    data, pairs, tmp_path, packing, shuffle
):
    others = random_pairs(90, seed=1)
    mix = tl.Mix({"a": data[5::2], "b": write_pairs(others, tmp_path).where("tokens > 20")})
    options = {"seq_len": 30, "global_batch_size": 10, "steps": 25}
    options |= {"packing": packing, "shuffle": shuffle}
    whole = tl.Loader(mix, **options)
    steps = [list(rows_of(batch)) for batch in whole]
    long = [pair for pair in others if len(pair[0][0] + pair[1][0]) > 20]
    allowed = expected_rows(pairs[5::2] + long, 30, "drop").values()
    assert {str(row) for step in steps for row in step} == set(map(str, allowed))

    state, resumed = json.loads(json.dumps(whole.state_dict(step=7))), [[] for _ in steps[7:]]
    for rank in range(3):
        with pytest.warns(UserWarning, match="padding"):
            loader = tl.Loader(mix, rank=rank, world_size=3, microbatch_size=2, **options)
        loader.load_state_dict(state)
        for rows, batch in zip(resumed, pickle.loads(pickle.dumps(loader)), strict=True):
            for part in range(2):
                rows += filter(None, rows_of({key: array[part] for key, array in batch.items()}))
    assert resumed == steps[7:]


def test_a_rank_with_only_padding_rows_gets_a_whole_batch(data):
    loader = tl.Loader(data[1:2], seq_len=30, global_batch_size=2, epochs=1, rank=1, world_size=2)
    assert [list(rows_of(batch)) for batch in loader] == [[None]]


def test_pairs_that_differ_only_in_their_cut_share_neither_plan_nor_state(tmp_path):
    early, late = (
        tl.write([{"ids": range(1, 9), "chosen_length": n}], tmp_path / str(n)) for n in (4, 6)
    )
    loader = tl.Loader(early, seq_len=3, global_batch_size=1)
    assert loader.batch(0)["rejected_targets"].tolist() == [[6, 7, 8]]
    with pytest.raises(tl.Error, match=r"1 of its 1 pair .* longest side needs 5") as error:
        tl.Loader(late, seq_len=3, global_batch_size=1)
    assert '"split"' not in str(error.value)
    state = tl.Loader(early, seq_len=9, global_batch_size=1).state_dict(step=1)
    with pytest.raises(tl.Error, match="Cannot resume"):
        tl.Loader(late, seq_len=9, global_batch_size=1).load_state_dict(state)


@pytest.mark.parametrize("packing", [None, "bucketed"])
def test_each_row_has_its_label_and_a_padding_row_has_neither(tmp_path, packing):
    options = {"seq_len": 5, "global_batch_size": 4, "epochs": 1, "packing": packing}
    data, found = write_labelled(tmp_path), {}
    assert tl.Loader(data, **options).batch(0)["label"].shape == (4,)
    for batch in tl.Loader(data, microbatch_size=2, **options):
        assert (batch["label"].shape, batch["label"].dtype) == ((2, 2), np.int32)
        found |= zip(batch["input_ids"][..., 0].flat, batch["label"].flat, strict=True)
    assert found == {0: -100, 1: 1, 2: 0, 3: 0, 4: 1, 5: 0, 6: 0, 7: 1}


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"packing": "concat"}, 'Pass packing="padded" or "bucketed"'),
        ({"packing": "random"}, 'Pass packing="padded" or "bucketed"'),
        ({"packing": "best_fit"}, 'Pass packing="padded" or "bucketed"'),
        ({"packing": tl.Padded(overflow="split")}, 'pass "drop", "truncate"'),
        ({"objective": tl.Masked()}, "Leave out objective"),
        ({"features": tl.FeatureTokens()}, "no feature tokens"),
    ],
)
def test_settings_that_would_spoil_preferences_are_refused(data, tmp_path, options, advice):
    for source in (data, write_labelled(tmp_path)):
        with pytest.raises(tl.Error, match=advice):
            tl.Loader(source, seq_len=30, global_batch_size=1, **options)


def test_only_preferences_of_one_form_can_be_mixed(data, tmp_path):
    labelled, plain = write_labelled(tmp_path / "a"), tl.write([[1, 2]], tmp_path / "b")
    for a, b in ((data, labelled), (data, plain), (labelled, plain)):
        with pytest.raises(tl.Error, match=r'"a" holds .* and "b" holds'):
            tl.Loader(tl.Mix({"a": a, "b": b}), seq_len=30, global_batch_size=1, packing="padded")


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"chosen_length": 3}, "does not cut its 3 ids"),
        ({"chosen_length": 0}, "does not cut its 3 ids"),
        ({"chosen_length": [1, 2]}, "one whole number"),
        ({"label": 2}, "label is 2"),
        ({"label": "good"}, "one whole number"),
        ({"label": 1, "chosen_length": 1}, "both"),
    ],
)
def test_write_refuses_a_wrong_cut_or_label(tmp_path, fields, problem):
    with pytest.raises(tl.Error, match=f"Document 0.*{problem}"):
        tl.write([{"ids": [1, 2, 3], **fields}], tmp_path)


def test_preferences_are_copied_whole_and_no_other_format_takes_them(data, tmp_path):
    for number, source in enumerate((data[3:], write_labelled(tmp_path / "labelled"))):
        tl.convert(source, copy := tmp_path / str(number), to="tokenloom")
        ours, copied = (
            tl.Loader(each, seq_len=30, global_batch_size=4, epochs=1)
            for each in (source, tl.open(copy))
        )
        np.testing.assert_equal(list(copied), list(ours))
        for given in (source, ours):
            for to in ("parquet", "megatron"):
                with pytest.raises(tl.Error, match="bad"):
                    tl.convert(given, tmp_path / "out", to=to)
        with pytest.raises(tl.Error, match="bad answers"):
            tl.export(source, tmp_path / "out")
        with pytest.raises(tl.Error, match="Leave out seq_len"):
            tl.convert(source, tmp_path / "out", to="tokenloom", seq_len=4)

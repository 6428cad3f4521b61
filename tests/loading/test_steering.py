"""What steering promises, stated on the batches themselves. Ids are unique, so repeats show."""

import json
import pickle
import random
import warnings
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

import tokenloom as tl
from tests.loading.support import Roomy, numbered, take
from tests.support import build, jsonl, put
from tokenloom.cli import app_for

DOCUMENTS = numbered(random.Random(0).choices(range(2, 90), k=300))
IDS = [id_ for ids in DOCUMENTS for id_ in ids]
SMALL = {"seq_len": 16, "global_batch_size": 4}
RAMP = {"seq_len": {0: 8, 7: 48, 12: 12, 19: 16}, "global_batch_size": {0: 21, 9: 13}}
BLOCKS = tl.BlockShuffle(tokens=500, lanes=3)


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    return tl.write(DOCUMENTS, tmp_path_factory.mktemp("web"))


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    documents = numbered(random.Random(1).choices(range(2, 40), k=70), 30_000)
    return tl.write(documents, tmp_path_factory.mktemp("code"))


def targets_of(batches):
    return [id_ for batch in batches for row in batch["targets"] for id_ in row if id_ >= 0]


def resumed(loader, state):
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def trace(state):
    arguments = ["trace", str(state), "--step=5", "--json"]
    app_for(arguments)(arguments, standalone_mode=False)


@contextmanager
def no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


@pytest.mark.parametrize("shuffle", ["full", "none", BLOCKS])
@pytest.mark.parametrize("bos", [False, 60_000])
def test_an_epoch_of_concat_gives_each_target_once_or_counts_it_as_passed_over(web, shuffle, bos):
    loader = tl.Loader(web, epochs=1, shuffle=shuffle, bos=bos, **RAMP)
    batches = take(loader)
    targets, summary = targets_of(batches), loader.summary()["sources"]["default"]
    assert len(set(targets)) == len(targets) == len(IDS) - 1 - summary["passed_over"]
    assert 0 < summary["passed_over"] < 48 + 12 + 16
    for row in (row for batch in batches for row in batch["input_ids"]):
        text = [id_ for id_ in row[bool(bos) :] if id_]
        assert (np.diff(text) == 1).all()
    assert [len(batches[step]["targets"][0]) for step in (6, 7, 12, 19)] == [8, 48, 12, 16]


def test_cells_past_the_end_of_the_data_are_not_counted_as_passed_over(tmp_path):
    data = tl.write(numbered([12]), tmp_path / "d")
    loader = tl.Loader(data, seq_len={0: 2, 5: 8}, global_batch_size=1, epochs=1, shuffle="none")
    assert targets_of(take(loader)) == list(range(2, 12))
    assert loader.summary()["sources"]["default"]["passed_over"] == 1


@pytest.mark.parametrize("packing", [tl.BestFit, tl.Padded, tl.Bucketed])
@pytest.mark.parametrize("shuffle", ["full", BLOCKS])
def test_an_epoch_with_a_plan_gives_every_target_once_whatever_the_lengths(web, packing, shuffle):
    loader = tl.Loader(web, epochs=1, packing=packing(overflow="split"), shuffle=shuffle, **RAMP)
    assert sorted(targets_of(take(loader))) == [id_ for ids in DOCUMENTS for id_ in ids[1:]]


@pytest.mark.parametrize("packing", ["concat", "best_fit", "padded"])
@pytest.mark.parametrize(("epochs", "shown"), [(1, ", 1 epoch ("), (2, ", 2 epochs (")])
def test_the_summary_counts_an_epoch_of_several_lengths_as_one(web, packing, epochs, shown):
    summary = tl.Loader(web, epochs=epochs, packing=packing, **RAMP).summary()
    assert summary["sources"]["default"]["epochs"] == epochs and shown in str(summary)


@pytest.mark.parametrize("packing", [tl.Concat, tl.BestFit, tl.Padded, tl.Bucketed])
@pytest.mark.parametrize("bos", [False, 60_000])
def test_the_summary_gives_the_padding_of_the_batches_under_a_ramp(web, packing, bos):
    packing = packing() if packing is tl.Concat else packing(overflow="split")
    options = {"seq_len": {0: 8, 300: 96}, "global_batch_size": {0: 4, 300: 1}, "epochs": 1}
    loader = tl.Loader(web, packing=packing, bos=bos, **options)
    cells = np.concatenate([batch["segment_ids"].ravel() for batch in loader])
    assert loader.summary()["padding_share"] == pytest.approx((cells == 0).mean(), abs=0.01)


def test_the_summary_leaves_skipped_rows_out_of_the_epochs_of_several_lengths(web):
    loader = tl.Loader(web, epochs=1, skip={8: 3}, **RAMP)
    share = len(targets_of(take(loader))) / len(IDS)
    assert loader.summary()["sources"]["default"]["epochs"] == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("packing", ["concat", "best_fit"])
def test_an_encoder_reads_each_token_once_from_plans_of_many_groups(web, packing, limits):
    class Unshifted(Roomy):
        _shift = 0

    limits(plan_group=70)
    loader = tl.Loader(web, epochs=1, packing=packing, objective=Unshifted(cells=2), **RAMP)
    inputs = [id_ for batch in loader for id_ in batch["input_ids"][batch["segment_ids"] > 0]]
    passed_over = loader.summary()["sources"]["default"]["passed_over"]
    assert len(set(inputs)) == len(inputs) == len(IDS) - passed_over


def test_a_steered_loader_can_be_sent_to_another_process(web):
    loader = tl.Loader(web, packing="bucketed", skip={8: 2}, ban={9: web[:99]}, **RAMP)
    loader.seek(11)
    assert take(pickle.loads(pickle.dumps(loader)), 3) == take(loader, 3)


@pytest.mark.filterwarnings("ignore:.*seq_len")
def test_a_ban_is_read_once_even_from_an_iterator_or_a_list_that_changes(web):
    take(first := tl.Loader(web, **SMALL), 3)
    options, listed = SMALL | {"seq_len": {0: 16, 3: 32}}, list(range(0, 300, 2))
    bans = list(listed), iter(list(listed)), (n for n in list(listed)), listed
    loaders = [tl.Loader(web, ban={3: ban}, **options) for ban in bans]
    listed.clear()
    loaders = [pickle.loads(pickle.dumps(loader)) for loader in loaders]
    expected, *others = (take(resumed(loader, first.state_dict()), 4) for loader in loaders)
    assert others == [expected] * 3
    assert not {*targets_of(expected)} & {id_ for ids in DOCUMENTS[::2] for id_ in ids}


def test_a_banned_completion_has_no_label(tmp_path):
    data = tl.write([{"ids": [n, 9], "weights": [0, 1], "label": True} for n in (1, 2)], tmp_path)
    loader = tl.Loader(data, seq_len=2, global_batch_size=2, shuffle="none", ban={0: [0]}, bos=7)
    assert loader.batch(0)["label"].tolist() == [-100, 1]


def test_documents_that_were_too_long_come_at_the_longer_length(web):
    options = {"seq_len": {0: 30, 3: 90}, "packing": tl.BestFit(overflow="drop"), "epochs": 1}
    targets = targets_of(take(tl.Loader(web, global_batch_size=8, **options)))
    assert sorted(targets) == [id_ for ids in DOCUMENTS for id_ in ids[1:]]


def test_drop_last_goes_on_if_the_next_length_fills_a_batch(tmp_path):
    data, options = tl.write(numbered([25]), tmp_path / "d"), {"epochs": 1, "drop_last": True}
    loader = tl.Loader(data, seq_len={0: 8, 1: 4}, global_batch_size=2, **options)
    assert sorted(targets_of(take(loader))) == list(range(2, 26))


def test_a_shorter_length_can_be_added_without_a_warning_or_repeats(web):
    first = tl.Loader(web, epochs=1, **SMALL)
    before = take(first, 50)
    with no_warning():
        later = tl.Loader(web, seq_len={0: 16, 50: 4}, global_batch_size={0: 4, 50: 99}, epochs=1)
        resumed(later, first.state_dict())
    assert sorted(targets_of(before + take(later))) == IDS[1:]


def test_the_summary_tells_how_much_an_unplanned_length_repeats(tmp_path):
    data = tl.write([range(64_001)], tmp_path / "d")
    lengths, options = {0: 2}, {"global_batch_size": 1000, "epochs": 1}
    loader = tl.Loader(data, seq_len=lengths, **options)
    seen = set(targets_of(take(loader, 12)))
    for length, steps in ((4, 6), (8, None)):
        lengths = lengths | {loader.step: length}
        with pytest.warns(UserWarning, match=f"seq_len={length} was not planned") as found:
            loader = resumed(tl.Loader(data, seq_len=lengths, **options), loader.state_dict())
        assert found[0].filename == __file__
        told = loader.summary()["sources"]["default"]["lengths"][-1]["repeated_share"]
        targets = targets_of(take(loader, steps))
        assert told == pytest.approx(np.mean([id_ in seen for id_ in targets]), abs=0.02)
        assert f"{told:.1%} of the targets are repeats" in str(loader.summary())
        seen |= set(targets)


@pytest.mark.parametrize("packing", ["concat", "random", "best_fit", tl.Bucketed(window=5)])
def test_a_skip_gives_the_later_batches_under_the_same_step_numbers(web, code, packing):
    mix, options = tl.Mix({"web": web, "code": code}), {"packing": packing, **SMALL}
    plain = take(tl.Loader(mix, steps=19, **options))
    skipping = tl.Loader(mix, steps=12, skip={3: 5, 9: 2}, **options)
    assert take(skipping) == plain[:3] + plain[8:14] + plain[16:]


def test_a_skip_does_not_move_a_later_stage(web, code):
    mix = tl.Mix({"web": web, "code": code}, weights={0: {"web": 1}, 6: {"code": 1}})
    loader = tl.Loader(mix, steps=8, skip={2: 50}, source_ids=True, **SMALL)
    names = [{loader.sources[i] for i in batch["source_ids"]} for batch in loader]
    assert names == [{"web"}] * 6 + [{"code"}] * 2


@pytest.mark.parametrize("packing", ["concat", "best_fit", "bucketed"])
@pytest.mark.parametrize("masks", [False, True])
def test_a_ban_pads_its_documents_and_moves_nothing_else(web, packing, masks):
    objective = tl.Masked(mask_id=60_001, vocab_size=60_002) if masks else None
    options = {"seq_len": 64, "global_batch_size": 16, "steps": 6, "packing": packing}
    plain = tl.Loader(web, objective=objective, **options)
    loader = tl.Loader(web, objective=objective, ban={2: range(0, 300, 3)}, **options)
    banned = [id_ for ids in DOCUMENTS[::3] for id_ in ids]
    for step, (was, batch) in enumerate(zip(plain, loader, strict=True)):
        is_gone = np.zeros_like(was["targets"], bool)
        for row, spans in enumerate(plain.trace(step) if step >= 2 else []):
            own = [span.document % 3 == 0 for span in spans for _ in range(span.start, span.stop)]
            is_gone[row, : len(own)] = own
        assert is_gone.any() == (step >= 2)
        for key in ("input_ids", "position_ids", "segment_ids"):
            assert (batch[key] == np.where(is_gone, 0, was[key])).all()
        is_gone |= np.isin(was["targets"], banned) & (step >= 2)
        assert (batch["targets"] == np.where(is_gone, -100, was["targets"])).all()


def test_lists_and_views_ban_the_same_tokens_in_whatever_order_steps_are_read(tmp_path):
    # Each token is the number of its document, counted from 1 across both sources.
    documents = [[number] * (number % 5 + 1) for number in range(1, 201)]
    a, b = tl.write(documents[:120], tmp_path / "a"), tl.write(documents[120:], tmp_path / "b")
    ban = {0: {"a": [0, 1, 119]}, 3: {"a": a[10:40], "b": range(60)}, 6: {"a": [1, 2], "b": [79]}}
    banned = {0: [1, 2, 120], 3: [*range(11, 41), *range(121, 181)], 6: [3, 200]}
    mix, options = tl.Mix({"a": a, "b": b}), {"seq_len": 16, "global_batch_size": 8}
    plain, loader = tl.Loader(mix, **options), tl.Loader(mix, ban=ban, **options)
    for step in [*range(20), *range(20, -1, -1), *[7, 4, 1, 4, 4, 4] * 2]:
        gone = [id_ for first, ids in banned.items() if first <= step for id_ in ids]
        was, batch = plain.batch(step), loader.batch(step)
        is_gone = np.isin(was["input_ids"], gone)
        assert (batch["input_ids"] == np.where(is_gone, 0, was["input_ids"])).all()
        is_gone |= np.isin(was["targets"], gone)
        assert (batch["targets"] == np.where(is_gone, -100, was["targets"])).all()


def test_all_ways_to_steer_work_together_late_in_a_run(tmp_path):
    def written(name, documents):
        return tl.write(documents, tmp_path / name, dtype="uint32")

    web = written("web", np.arange(1, 50_001).reshape(-1, 10))
    code = written("code", np.arange(100_000, 130_000).reshape(-1, 300))
    chat = written("chat", [{"ids": [200_000, 200_001], "weights": [0, 1]}] * 3)
    weights = {"web": 6, "code": 3, "chat": 1}
    options = {
        "seq_len": {0: 2048, 90_000: 8192},
        "global_batch_size": {0: 1024, 90_000: 256},
        "packing": {"web": "concat", "code": "concat", "chat": tl.BestFit(overflow="drop")},
        "objective": {"code": tl.FIM(0.5, prefix_id=300_001, middle_id=300_002, suffix_id=300_003)},
        "skip": {20_000: 50},
        "ban": {20_000: {"web": [17, 4242]}},
        "source_ids": True,
    }
    sources = {"web": web, "code": code, "chat": chat}
    with pytest.raises(tl.Error, match="past max_epochs=4"):
        tl.Loader(tl.Mix(sources, weights=weights, max_epochs=4), **options).batch(0)
    loader = tl.Loader(tl.Mix(sources, weights=weights), **options)
    for step, shape in {19_999: (1024, 2048), 90_000: (256, 8192)}.items():
        batch = loader.batch(step)
        ids, names = batch["input_ids"], np.array(loader.sources)[batch["source_ids"]]
        assert ids.shape == shape and batch["source_ids"].dtype == np.int32
        assert set(names[(ids > 300_000).any(axis=1)]) == {"code"}
        assert np.isin([171, 42_421], ids).tolist() == [step < 20_000] * 2


@pytest.mark.parametrize(
    ("was", "now", "message"),
    [
        ({"skip": {3: 5}}, {}, r"Keep skip=\{3: 5\}"),
        ({"skip": {3: 5}}, {"skip": {3: 4}}, r"Keep skip=\{3: 5\}"),
        ({}, {"skip": {9: 1}}, "can be added from step 10 on"),
        ({"ban": {3: [7, 5]}}, {}, r"banned the documents \[5, 7\].* bans none"),
        ({"ban": {3: [5]}}, {"ban": {3: [6]}}, r"bans the documents \[6\]"),
        ({"ban": {3: range(99)}}, {"ban": {3: range(1, 100)}}, "banned 99 documents"),
        ({}, {"ban": {9: [5]}}, "add new ones from step 10 on"),
        ({"bos": 0}, {}, "Pass bos=0"),
        ({}, {"bos": 0}, "Pass bos=False"),
        ({"seq_len": {0: 8, 5: 16}}, {}, r"Pass seq_len=\{0: 8, 5: 16\}"),
        ({}, {"seq_len": 32}, r"seq_len=\{0: 16, 10: 32\}"),
        ({}, {"packing": {"default": "padded"}}, 'Pass packing="concat"'),
    ],
)
def test_a_state_refuses_a_loader_that_steers_its_past_otherwise(web, was, now, message):
    state = tl.Loader(web, **SMALL | was).state_dict(step=10)
    with pytest.raises(tl.Error, match=f"Cannot resume at step 10: .*{message}"):
        resumed(tl.Loader(web, **SMALL | now), state)


def test_skips_and_bans_from_the_step_of_a_state_on_may_change(web):
    state = tl.Loader(web, skip={2: 1, 10: 5}, ban={10: [1]}, **SMALL).state_dict(step=10)
    loader = resumed(tl.Loader(web, skip={2: 1, 10: 2}, **SMALL), state)
    assert take(loader, 1) == take(tl.Loader(web, **SMALL), 14)[13:]


def test_only_a_state_that_needs_order_version_2_says_so(web, code):
    def version(data, **options):
        return tl.Loader(data, **SMALL | options).state_dict(step=1)["order_version"]

    mix = tl.Mix({"web": web, "code": code}, max_epochs=5)
    assert version(mix, source_ids=True, skip={}, ban={3: {"web": []}}, seq_len={0: 16}) == 1
    assert version(web, packing="bucketed") == 1
    for options in ({"bos": 0}, {"skip": {5: 1}}, {"packing": {"web": "padded"}}):
        assert version(mix, **options) == 2
    assert version(mix, packing="bucketed") == 2


def test_a_source_that_leaves_the_mix_keeps_its_ban_and_packing_in_later_states(web, code):
    weights = {0: {"web": 1, "code": 1}, 3: {"web": 1}}
    options = {"ban": {1: {"code": [4]}}, "packing": {"code": "padded"}, **SMALL}
    whole = tl.Loader(tl.Mix({"web": web, "code": code}, weights=weights), **options)
    rest = tl.Loader(tl.Mix({"web": web}, weights=weights), **options)
    state = resumed(rest, whole.state_dict(step=4)).state_dict(step=6)
    assert state["ban"] == whole.state_dict()["ban"]
    assert take(resumed(whole, state), 2) == take(resumed(rest, state), 2)


@pytest.mark.parametrize("is_mix", [False, True])
def test_the_code_in_the_refusal_of_a_grown_dataset_goes_on_without_repeats(tmp_path, is_mix):
    def grow(name, numbers):
        put(tmp_path / f"in/{name}.jsonl", jsonl(f"page {n}" for n in numbers))
        build(tmp_path / "in", tmp_path / "web", workers=1)
        data = tl.open(tmp_path / "web")
        return tl.Mix({"web": data, "other": other}, weights=weights) if is_mix else data

    def pages(loader, steps):
        rows = [row for batch in take(loader, steps) for row in batch["input_ids"]]
        return [bytes(row) for row in rows if row[0] == ord("p")]

    def advised(data, earlier):
        with pytest.raises(tl.Error, match="without repeats") as refusal:
            resumed(tl.Loader(data, **options), earlier.state_dict())
        names = {"tl": tl}
        exec(str(refusal.value).partition("\n\n")[2], names)
        return resumed(tl.Loader(names["mix"], **options), earlier.state_dict())

    other = tl.write([list(b"other page")], tmp_path / "other", tokenizer="bytes")
    weights, packing = {"web": 1, "other": 1}, tl.Padded(overflow="truncate")
    options = {"seq_len": 8, "global_batch_size": 10 * (1 + is_mix), "packing": packing}
    first = tl.Loader(grow("m", range(100, 200)), **options)
    before = pages(first, 4)
    after = pages(second := advised(grow("a", range(200, 240)), first), 4)
    assert sum(page >= b"page 200" for page in after) == pytest.approx(16, abs=2)
    last = pages(advised(grow("z", range(240, 280)), second), 8)
    assert len({*before, *after, *last}) == len(before + after + last) == 160
    assert max(last) >= b"page 240"


@pytest.mark.parametrize("packing", ["concat", "best_fit", "padded", "bucketed"])
@pytest.mark.parametrize("seq_len", [16, {0: 4, 30: 32}])
def test_max_epochs_allows_just_the_steps_that_repeat_nothing(web, code, packing, seq_len):
    sources, weights = {"web": web, "code": code}, {"web": 1, "code": 1}
    mix = tl.Mix(sources, weights=weights, max_epochs={"code": 1})
    options = {"seq_len": seq_len, "global_batch_size": 6, "packing": packing}
    endless, given = tl.Loader(mix, **options), []
    with pytest.raises(tl.Error, match='would take "code" past max_epochs=1'):
        given.extend(endless)
    steps = len(given)
    assert len(tl.Loader(mix, steps=steps, **options)) == steps
    with pytest.raises(tl.Error, match=f"Step {steps} would .* pass steps={steps}"):
        tl.Loader(mix, steps=steps + 1, **options)
    following = tl.Loader(tl.Mix(sources, weights=weights), **options).batch(steps)
    assert max(Counter(targets_of(given)).values()) == 1
    assert max(Counter(targets_of([*given, following])).values()) == 2


def test_a_mix_warns_of_a_source_that_it_repeats_more_than_ten_times(web, tmp_path):
    sources = {"web": web, "tiny": tl.write(numbered([33]), tmp_path / "d")}  # two rows
    weights = {"web": 1, "tiny": 1}
    with pytest.warns(UserWarning, match='In 11 steps, the mix repeats "tiny" 11.0 times') as found:
        tl.Loader(tl.Mix(sources, weights=weights), steps=11, **SMALL)
    assert found[0].filename == __file__
    with no_warning():
        tl.Loader(tl.Mix(sources, weights=weights), steps=10, **SMALL)
        tl.Loader(tl.Mix(sources, weights=weights, max_epochs=11), steps=11, **SMALL)


def test_a_bucketed_mix_repeats_a_document_in_a_batch_only_where_an_epoch_ends(web, code):
    mix = tl.Mix({"web": web, "code": code}, weights={"web": 1, "code": 1})
    loader = tl.Loader(mix, seq_len=90, global_batch_size=10, packing="bucketed")
    batches = take(loader, 150)  # both sources' epochs end between steps
    assert all(len({row[0] for row in batch["input_ids"]}) == 10 for batch in batches)


@pytest.mark.parametrize(
    "options",
    [
        {"seq_len": {0: 8, 3: 32}},
        {"skip": {2: 7}},
        {"ban": {1: {"web": range(0, 300, 2)}}, "bos": 60_000},
        {"packing": {"web": "random", "code": tl.BestFit(overflow="truncate")}},
        {"packing": "bucketed", "seq_len": {0: 32, 2: 8}, "skip": {2: 1}},
    ],
)
def test_the_trace_command_shows_what_a_steered_loader_gave(web, code, options, tmp_path, capsys):
    loader = tl.Loader(tl.Mix({"web": web, "code": code}), **SMALL | options)
    state = put(tmp_path / "state.json", json.dumps(loader.state_dict(step=9)))
    trace(state)
    shown = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    batch = loader.batch(5)
    for key in ("input_ids", "targets"):
        given = batch[key][batch["segment_ids"] > 0].tolist()
        assert [id_ for span in shown for id_ in span[key]] == given != []


def test_the_trace_command_warns_of_a_ban_that_the_state_does_not_list(web, tmp_path):
    loader = tl.Loader(web, ban={1: web[:40]}, **SMALL)
    state = put(tmp_path / "state.json", json.dumps(loader.state_dict(step=9)))
    with pytest.warns(UserWarning, match="does not list the 40 documents"):
        trace(state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seq_len": {0: 6, 5: 16}}, "6 from step 0, which does not divide the longest, 16"),
        ({"seq_len": {5: 16}}, "needs a stage that starts at step 0"),
        ({"seq_len": {0: 16, 5: 0}}, "seq_len must be"),
        ({"seq_len": 1, "bos": 5}, "leaves no room for text"),
        ({"seq_len": {0: 2, 1: 3, 2: 6}, "bos": 5}, "greatest common divisor"),
        ({"skip": 50}, r"skip must be \{step: steps to pass over\}"),
        ({"skip": {5: -1}}, "Each length in skip"),
        ({"skip": {-5: 1}}, "Each first step in skip"),
        ({"skip": {5: 1 << 41}}, "counts steps, and not tokens"),
        ({"ban": [17]}, "ban goes by step"),
        ({"ban": {"web": [17]}}, "Each first step in ban"),
        ({"ban": {5: [17]}}, "a ban names its source"),
        ({"ban": {5: {"wab": [17]}}}, 'ban names "wab", but the sources are'),
        ({"ban": {5: {"web": 17}}}, "must be a list of documents' indices"),
        ({"ban": {5: {"web": "17"}}}, "must be a list of documents' indices"),
        ({"ban": {5: {"web": [1.5]}}}, "must be a list of documents' indices"),
        ({"ban": {5: {"web": [[1], [2, 3]]}}}, "must be a list of documents' indices"),
        ({"ban": {5: {"web": np.ones(300, bool)}}}, "For an array of booleans"),
        ({"ban": {5: {"web": [300]}}}, "has document 300, but that source has 300"),
        ({"ban": {5: {"web": [-1]}}}, "has document -1"),
        ({"ban": {5: {"web": range(10**12)}}}, "the limit is 1,000,000"),
        ({"packing": {"wab": "padded"}}, 'packing names "wab"'),
        ({"objective": {"wab": tl.Causal()}}, 'objective names "wab"'),
        ({"packing": {"web": "bucketed"}}, "Bucketing sorts the rows of all sources together"),
        ({"packing": {"web": "random"}, "shuffle": "none"}, "Random windows need the full shuffle"),
        ({"objective": {"web": tl.Masked(mask_id=1, vocab_size=9)}}, "different kinds of models"),
        ({"bos": True}, "no BOS or .CLS. token"),
        ({"bos": -1}, "bos must be"),
        ({"bos": "<s>"}, "bos must be"),
    ],
)
def test_a_bad_argument_is_refused_with_its_cause(web, code, options, message):
    with pytest.raises(tl.Error, match=message):
        tl.Loader(tl.Mix({"web": web, "code": code}), **SMALL | options)


def test_a_view_of_other_data_cannot_be_banned(web, code):
    with pytest.raises(tl.Error, match="is not a view of its data"):
        tl.Loader(web, ban={5: code[:3]}, **SMALL)


@pytest.mark.parametrize("limit", [0, -1, True, "4", float("inf"), {"wab": 4}, {"web": None}])
def test_a_bad_max_epochs_is_refused(web, limit):
    with pytest.raises(tl.Error, match="max_epochs"):
        tl.Mix({"web": web}, max_epochs=limit)

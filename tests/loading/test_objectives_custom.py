"""Users' own objectives, and all objectives together with the other options of a loader."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import typer

import tokenloom as tl
from tests.loading import reference
from tests.loading.support import joined, numbered, ranks, take
from tokenloom.cli import app_for

BOS = 255


@dataclass
class Noise(tl.Objective):
    rate: float = 0.3
    causal: bool = True

    def apply(self, batch, random):
        ids, is_text = batch["input_ids"], batch["segment_ids"] > 0
        if not self.causal:
            batch["targets"][is_text] = ids[is_text]
        ids[is_text & (random.uniform("noise", ids.shape[1]) < self.rate)] = 300
        return batch


class Calling(tl.Objective):
    def __init__(self, function, **attributes):
        vars(self).update(attributes, _function=function)

    def apply(self, batch, random):
        return self._function(batch, random)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tl.write(
        numbered([9, 30, 4, 12, 20, 7]), tmp_path_factory.mktemp("d"), tokenizer="bytes"
    )


def loader_of(data, objective, **options):
    return tl.Loader(data, **{"seq_len": 16, "global_batch_size": 4} | options, objective=objective)


FIM = tl.FIM(0.7, prefix_id=301, middle_id=302, suffix_id=303)
WORDS = tl.Masked(probability=0.4, mask_id=300, whole_words=True)
SPANS = tl.SpanCorruption(density=0.4, mean_length=2, sentinel_ids=range(300, 320))


@pytest.mark.filterwarnings("ignore:global_batch_size 5")
@pytest.mark.parametrize("packing", ["concat", "best_fit"])
@pytest.mark.parametrize(
    "objective",
    [{"a": FIM}, {"a": FIM, "b": Noise()}, {"a": WORDS, "b": Noise(causal=False)}, SPANS],
    ids=["fim", "fim and own", "words and own", "spans"],
)
def test_objectives_resume_exactly_with_sources_bos_bans_and_lengths(data, objective, packing):
    mix = tl.Mix({"a": data, "b": data})
    options = {"seq_len": {0: 12, 3: 24}, "global_batch_size": 5, "packing": packing, "bos": BOS}
    options |= {"objective": objective, "source_ids": True, "prefetch": False}
    free = take(tl.Loader(mix, **options), 8)
    options["ban"] = {2: {"a": [1], "b": [4]}}
    whole = take(loader := tl.Loader(mix, **options), 8)
    state = json.loads(json.dumps(loader.state_dict(step=2)))
    assert state["order_version"] == 2
    for rank in (others := ranks(mix, 3, **options)):
        rank.load_state_dict(state)
    assert joined(others, 6, [5] * 6) == whole[2:]

    assert whole[:2] == free[:2]
    for batch in map(tl.Loader(mix, **options | {"ban": None}).batch, range(8)):
        assert (batch["input_ids"][batch["segment_ids"].any(1), 0] == BOS).all()
    banned = [set(data[1].tolist()), set(data[4].tolist())]
    for batch, before in zip(whole[2:], free[2:], strict=True):
        for row, source in enumerate(batch["source_ids"]):
            inputs, targets = (np.array(batch[key][row]) for key in ("input_ids", "targets"))
            if objective is not SPANS and objective["a"] is WORDS:  # some ids are random
                inputs = inputs[targets < 0]
            assert not banned[source] & {*inputs, *targets}
            if objective is not SPANS and source == 0:
                kept = np.array(batch["segment_ids"][row]) > 0
                moved = np.not_equal(batch["input_ids"][row], before["input_ids"][row])
                assert not moved[kept].any()
            if objective == {"a": FIM} and source == 1:
                assert max(batch["input_ids"][row]) < 300


@pytest.mark.parametrize("start", [[], [BOS]])
def test_a_ban_on_the_first_document_of_a_row_moves_no_other_token(tmp_path, start):
    data = tl.write([start + list(ids) for ids in numbered([4, 3, 6, 4, 7, 2, 5])], tmp_path / "d")
    options = {"bos": BOS, "pad_id": 0, "seq_len": 11}
    free = loader_of(data, Noise(), **options).batch(0)
    for document in range(len(data)):
        batch = loader_of(data, Noise(), ban={0: [document]}, **options).batch(0)
        kept = batch["segment_ids"] > 0
        for key, array in batch.items():
            assert key == "targets" or (array == free[key])[kept].all()
        assert not batch["input_ids"][~kept].any() and not batch["position_ids"][~kept].any()


@pytest.mark.parametrize("objective", [FIM, WORDS, SPANS, Noise()], ids=lambda o: type(o).__name__)
def test_each_epoch_is_fresh_and_earlier_releases_refuse_the_state(tmp_path, objective):
    data = tl.write([list(b"a b c d e f g h i j")], tmp_path / "d", tokenizer="bytes")
    loader = loader_of(data, objective, seq_len=24, global_batch_size=20)
    assert len(np.unique(loader.batch(0)["input_ids"], axis=0)) > 10
    assert loader.state_dict()["order_version"] == 2


def test_own_random_numbers_follow_the_stated_draws(data):
    def keep(batch, random):
        drawn.extend([random.uniform("x", 3), random.uniform("x"), random.uniform("y")])
        drawn.append(random.integers("x", np.array([10, 1000]), 3))
        return batch

    drawn = []
    loader_of(data, Calling(keep), global_batch_size=2, shuffle="none", seed=7).batch(0)
    epoch = reference.draw(reference.key_of("objective", 7, "default"), 0)
    keys = [reference.draw(reference.draw(epoch, row), reference.key_of("x")) for row in (0, 1)]
    wanted = np.array([[(reference.draw(key, i) >> 11) / 2**53 for i in range(3)] for key in keys])
    assert (drawn[0] == wanted).all() and (drawn[1] == wanted[:, 0]).all()
    assert (drawn[2] != drawn[1]).all() and (drawn[3] == (wanted * [[10], [1000]]) // 1).all()


@pytest.mark.parametrize("packing", ["concat", "best_fit", "bucketed"])
def test_an_own_objective_gets_its_room_and_adds_arrays(data, packing):
    def add(batch, random):
        segments = batch["segment_ids"]
        assert ((segments == 0).sum(1) >= 2 * segments.max(1)).all()
        return batch | {"halves": (batch["input_ids"] / 2).astype(np.float32)}

    objective = Calling(add, room=2, new_arrays={"halves": "float32"})
    for batch in loader_of(data, objective, packing=packing, bos=0, pad_id=0, epochs=1):
        assert (batch["halves"] * 2 == batch["input_ids"]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: None, "Calling.apply returned NoneType"),
        (lambda b: {"input_ids": b["input_ids"]}, 'no "targets"'),
        (lambda b: b | {"x": b["targets"]}, "new_arrays = {'x'"),
        (lambda b: b | {"targets": b["targets"][:, 1:]}, r"\(4, 15\). Keep the shape \(4, 16\)"),
        (lambda b: b | {"targets": b["targets"] / 1}, r"float64.*astype\(np.int32\)"),
        (lambda b: b | {"targets": b["targets"].tolist()}, "targets as list"),
        (lambda b: b | {"targets": b["input_ids"]}, "a target for padding"),
        (lambda b: b | {"targets": b["targets"] * 0 - 1}, "a negative target"),
        (lambda b: b | {"input_ids": b["targets"]}, "the id -100"),
    ],
)
def test_a_wrong_result_is_named(data, change, message):
    loader = loader_of(data, Calling(lambda batch, _: change(batch)), packing="padded")
    with pytest.raises(tl.Error, match=message):
        next(iter(loader))


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (tl.Objective(), "has no method apply"),
        (Noise, "an instance of your own"),
        (type("Mine", (tl.Causal,), {"apply": print})(), "would not call its apply"),
        (Calling(None, hook=print), r"cannot record Calling\.hook"),
        (Calling(None, room=-1), r"Calling\.room"),
        (Calling(None, causal="no"), "True or False"),
        (Calling(None, new_arrays=["x"]), "must map names"),
        (Calling(None, new_arrays={"targets": "int32"}), "the loader's own"),
    ],
)
def test_an_unusable_objective_is_refused_at_once(data, objective, message):
    with pytest.raises(tl.Error, match=message):
        loader_of(data, objective)


def test_a_state_refuses_another_class_or_other_attributes(data):
    state = loader_of(data, noise := Noise(), steps=5).state_dict(step=1)
    twin = Calling(None, rate=0.3, causal=True)
    for other in (Noise(rate=0.4), twin, None):
        with pytest.raises(tl.Error, match=r"Pass objective=Noise\(causal=True, rate=0.3\)"):
            loader_of(data, other).load_state_dict(state)
    loader = loader_of(data, noise)
    noise.rate = 0.5
    with pytest.raises(tl.Error, match='changed its "rate"'):
        loader.state_dict()


@pytest.fixture
def traced(tmp_path, capsys):
    def lines(loader, *flags):
        (path := tmp_path / "state.json").write_text(json.dumps(loader.state_dict(step=1)))
        arguments = ["trace", str(path), "--step", "0", *flags]
        with pytest.raises(SystemExit, match="0"):
            typer.main.get_command(app_for(arguments)).main(arguments)
        return capsys.readouterr().out.splitlines()

    return lines


def test_trace_shows_the_rows_that_an_own_objective_got_and_says_so(data, traced):
    def keep(batch, random):
        got.extend(batch["input_ids"][batch["segment_ids"] > 0].tolist())
        return Noise(rate=1).apply(batch, random)

    got = []
    (loader := loader_of(data, Calling(keep, room=1))).batch(0)
    before = list(got)
    with pytest.warns(UserWarning, match="whose code is not run here"):
        spans = list(map(json.loads, traced(loader, "--json")))
    assert [id_ for span in spans for id_ in span["input_ids"]] == before == got


def test_trace_shows_a_row_of_corrupted_spans_once(data, traced):
    batch = (loader := loader_of(data, SPANS)).batch(0)
    spans = list(map(json.loads, traced(loader, "--json")))
    for key, is_own in ("input_ids", batch["segment_ids"] > 0), ("targets", batch["targets"] >= 0):
        assert [id_ for span in spans for id_ in span[key]] == batch[key][is_own].tolist()
    assert sum(line.startswith("Its targets:") for line in traced(loader)) == 4

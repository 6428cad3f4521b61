import shutil
from dataclasses import make_dataclass

import pytest

import tokenloom as tl
from tests.loading.support import numbered, take
from tests.support import build, put
from tokenloom.loading.options import SETTINGS
from tokenloom.loading.state import from_dict
from tokenloom.reporting import replay
from tokenloom.store.dataset import storage_of

OPTIONS = {"seq_len": 4, "global_batch_size": 8, "seed": 1}


@pytest.fixture
def data(tmp_path):
    return tl.write(numbered([41] * 5), tmp_path / "d")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seq_len": 8}, "Pass seq_len=4"),
        ({"seed": 2}, "Pass seed=1"),
        ({"shuffle": "none"}, 'Pass shuffle="full"'),
        ({"packing": "random"}, 'Pass packing="concat"'),
        ({"pad_id": 3}, "Pass pad_id=0"),
        ({"global_batch_size": 16}, r"global_batch_size=\{0: 8, 10: 16\}"),
        ({"global_batch_size": {0: 8, 9: 16}}, r"global_batch_size=\{0: 8, 10: 16\}"),
        ({"steps": 9}, "ends at step 9"),
    ],
)
def test_a_change_to_earlier_steps_is_refused_with_the_way_to_write_it(data, change, message):
    loader = tl.Loader(data, **OPTIONS | change)
    with pytest.raises(tl.Error, match=f"Cannot resume at step 10: .*{message}"):
        loader.load_state_dict(tl.Loader(data, **OPTIONS).state_dict(step=10))
    assert loader.step == 0


@pytest.mark.parametrize(
    "change",
    [{"steps": 99}, {"epochs": 9}, {"microbatch_size": 8}, {"global_batch_size": {0: 8, 12: 2}}],
)
def test_a_change_that_leaves_earlier_steps_alone_is_accepted(data, change):
    saved, loader = tl.Loader(data, epochs=2, **OPTIONS), tl.Loader(data, **OPTIONS | change)
    take(saved, 10)
    loader.load_state_dict(saved.state_dict())
    assert (
        next(iter(loader))["targets"].ravel().tolist()
        == saved.batch(10)["targets"].ravel().tolist()
    )


def test_more_epochs_after_a_padded_last_batch_are_refused(data):
    saved = tl.Loader(data, epochs=1, **OPTIONS)
    take(saved)
    with pytest.raises(tl.Error, match=r"made from 51 rows.*seek\(7\)"):
        tl.Loader(data, epochs=2, **OPTIONS).load_state_dict(saved.state_dict())


def test_data_may_move_but_not_change(data, tmp_path):
    state = tl.Loader(data, **OPTIONS).state_dict(step=3)
    loader = tl.Loader(tl.open(shutil.move(tmp_path / "d", tmp_path / "moved")), **OPTIONS)
    loader.load_state_dict(state)
    assert loader.step == 3
    for other in (numbered([41] * 5, first=2), numbered([40, 42, 41, 41, 41])):
        with pytest.raises(tl.Error, match="has other tokens"):
            tl.Loader(tl.write(other, tmp_path / "d"), **OPTIONS).load_state_dict(state)


def test_data_rebuilt_with_other_origins_is_the_same_data(tmp_path):
    first = build(put(tmp_path / "a.jsonl", '"some text"'), tmp_path / "a")
    loader = tl.Loader(build(put(tmp_path / "b.jsonl", '\n"some text"'), tmp_path / "b"), **OPTIONS)
    loader.load_state_dict(tl.Loader(first, **OPTIONS).state_dict(step=3))
    assert loader.step == 3


def test_other_things_are_not_taken_for_a_state(data):
    loader = tl.Loader(data, **OPTIONS)
    state = loader.state_dict(step=3)
    for wrong in (None, {}, {"loader": state}, state | {"step": -1}, state | {"weights": []}):
        with pytest.raises(tl.Error, match="not a loader's state"):
            loader.load_state_dict(wrong)
    with pytest.raises(tl.Error, match="Upgrade"):
        loader.load_state_dict(state | {"order_version": 3})


@pytest.mark.parametrize(
    ("option", "kind", "fields"),
    [
        ("objective", tl.Causal, {}),
        ("objective", tl.Masked, {"mask_id": 1, "vocab_size": 9, "spare_ids": [3]}),
        ("packing", tl.Bucketed, {"overflow": "truncate", "window": 2}),
        ("shuffle", tl.BlockShuffle, {"tokens": 8}),
    ],
)
def test_a_new_field_with_a_default_keeps_old_states_valid(data, monkeypatch, option, kind, fields):
    def loader(setting):
        return tl.Loader(data, **OPTIONS, **{option: setting})

    def replayed(state):
        return replay.loader_of(from_dict(state), {"default": data})

    newer = make_dataclass("Newer", [("extra", tuple, (1, 2))], bases=(kind,), frozen=True)
    old = loader(kind(**fields))
    state = old.state_dict(step=3)
    changed = loader(newer(**fields, extra=(5,)))
    for use in (old.load_state_dict, replayed):
        with pytest.raises(tl.Error, match=f'sets "extra" on {kind.__name__}.*Upgrade'):
            use(changed.state_dict(step=3))
    with pytest.raises(tl.Error, match=rf"Pass {option}=tl.{kind.__name__}\(.*extra=\[1, 2\]\)"):
        changed.load_state_dict(state)

    resumed = loader(newer(**fields))
    resumed.load_state_dict(state)
    monkeypatch.setitem(SETTINGS[option], kind._name, newer)
    assert replayed(state).state_dict()[option]["extra"] == [1, 2]
    assert take(resumed, 2) == take(replayed(state), 5)[3:] == take(old, 5)[3:]


def test_a_new_field_on_feature_tokens_keeps_old_states_valid(tmp_path, monkeypatch):
    data = tl.write([{"ids": [1, 2], "features": [7]}], tmp_path / "d")
    storage_of(data).manifest.settings["features"] = {"grewe": ["comp"]}
    newer = make_dataclass("Newer", [("extra", int, 0)], bases=(tl.FeatureTokens,), frozen=True)
    state = tl.Loader(data, **OPTIONS, features=tl.FeatureTokens()).state_dict(step=3)
    tl.Loader(data, **OPTIONS, features=newer()).load_state_dict(state)
    with pytest.raises(tl.Error, match=r"extra=0\), but this loader has .*extra=1\)"):
        tl.Loader(data, **OPTIONS, features=newer(extra=1)).load_state_dict(state)
    monkeypatch.setitem(SETTINGS["features"], newer._name, newer)
    again = replay.loader_of(from_dict(state), {"default": data})
    assert again.batch(3)["features"][0, :2].tolist() == [7, 528]

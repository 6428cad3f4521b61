"""A view is a dataset: it gives what a copy of its documents gives, and copies nothing."""

import json
import pickle
import random
import shutil
from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenloom as tl
from tests.limits import limited
from tests.loading.support import take
from tests.support import build, cli, contents, jsonl, put, texts_of

_folders = count()
PACKINGS = ["concat", "random", tl.BestFit(overflow="split"), tl.Padded(overflow="split")]
PACKINGS += [tl.Bucketed(overflow="truncate")]
OBJECTIVES = [
    None,
    tl.Masked(mask_id=60_000, vocab_size=60_003),
    tl.Holes(hole_id=60_001, end_hole_id=60_002),
]


def documents_of(rng, number, columns):
    ids, made = count(1), []
    for _ in range(number):
        own = [next(ids) for _ in range(rng.choice([0, 1, 2, 3, 5, 9, 30]))]
        extras = {"weights": [rng.choice([0, 1, 1]) for _ in own], "features": [len(made), 7]}
        made.append({"ids": own} | {name: extras[name] for name in columns})
    return made


def narrowed(data, documents, rng):
    """Choose some documents, by a view and by a list."""
    if rng.random() < 0.3:
        part = slice(rng.randrange(len(data) // 2 + 1), None, rng.randint(1, 3))
        return data[part], documents[part]
    share, keep = rng.choice([0.02, 0.5, 0.95]), np.zeros(len(data), bool)
    keep[[i for i in range(len(data)) if rng.random() < share] or 0] = True
    return data.where(keep), [own for own, kept in zip(documents, keep, strict=True) if kept]


def outcome(data, **options):
    try:
        loader = tl.Loader(data, seq_len=6, global_batch_size=5, steps=25, seed=3, **options)
    except tl.Error:
        return "no rows"
    spans = [[(s.source, s.document, s.start, s.stop) for s in row] for row in loader.trace(7)]
    return take(loader), spans, loader.steps_of(0, source=next(iter(loader.summary()["sources"])))


@settings(max_examples=60)
@given(
    seed=st.integers(0, 1 << 30),
    packing=st.sampled_from(PACKINGS),
    shuffle=st.sampled_from(["full", "none", tl.BlockShuffle(tokens=24, lanes=2)]),
    objective=st.sampled_from(OBJECTIVES),
    columns=st.sets(st.sampled_from(["weights", "features"])),
    is_saved=st.booleans(),
    is_mixed=st.booleans(),
    in_memory=st.sampled_from([0, 1 << 20]),
)
def test_a_view_gives_the_batches_of_a_copy(
    tmp_path_factory, seed, packing, shuffle, objective, columns, is_saved, is_mixed, in_memory
):
    rng, folder = random.Random(seed), tmp_path_factory.getbasetemp() / f"view{next(_folders)}"
    with limited(shard_documents=rng.choice([50, 1000]), ends_in_memory=in_memory, view_lot=2):
        documents = documents_of(rng, rng.choice([3, 64, 129, 500]), columns)
        view = whole = tl.write(documents, folder / "all")
        for _ in range(rng.randint(1, 2)):
            view, documents = narrowed(view, documents, rng)
        if is_saved:
            view.save(folder / "view")
            view = tl.open(folder / "view")
        copy = tl.write(documents, folder / "copy")
        assert [ids.tolist() for ids in view] == [document["ids"] for document in documents]
        assert (len(view), view.num_tokens) == (len(copy), copy.num_tokens)

        def source(own):
            return tl.Mix({"a": own, "b": whole, "c": own, "d": own}) if is_mixed else own

        options = {"packing": packing, "shuffle": shuffle, "objective": objective}
        options["features"] = isinstance(packing, tl.Padded | tl.Bucketed)
        ours = outcome(source(pickle.loads(pickle.dumps(view))), **options)
        assert ours == outcome(source(copy), **options)


def records(numbers):
    rows = ({"text": f"page {n}" + "." * (n % 7), "n": n, "score": n % 5} for n in numbers)
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "in/b.jsonl", records(range(300)))
    return rebuild()


def rebuild(**options):
    return build("in", "data/web", keep=["n", "score"], **options)


def numbers(data):
    return [int(text.split()[1].rstrip(".")) for text in texts_of(data)]


def test_origins_and_attributes_lead_to_the_first_files(web):
    view = web.where("score >= 3")[10:].where("n % 2 == 0").save("data/good")
    wanted = [n for n in [n for n in range(300) if n % 5 >= 3][10:] if n % 2 == 0]
    assert numbers(view) == view.attributes("n")["n"].to_pylist() == wanted
    assert view.attributes("tokens")["tokens"].to_pylist() == [len(ids) for ids in view]
    assert [view.origin(i) for i in range(len(view))] == [
        tl.Origin("b.jsonl", n + 1) for n in wanted
    ]
    for span in tl.Loader(view, seq_len=40, global_batch_size=2).trace(1)[0]:
        assert span.record - 1 == span.attributes["n"] == wanted[span.document]
    assert not tl.check("data/good")["damaged"]
    assert tl.report(view)["documents"] == len(wanted)
    with pytest.warns(UserWarning, match='attributes "n", "score" are left out'):
        tl.convert(view, "copy", to="tokenloom")
    assert numbers(tl.open("copy")) == wanted


def test_a_smaller_sample_lies_inside_a_larger_one_and_is_even(web):
    before = set()
    for tokens in (1, 500, 501, 2000, web.num_tokens):
        sample = web.sample(tokens=tokens, seed=1)
        assert tokens <= sample.num_tokens < tokens + 16
        assert before <= (before := set(own := numbers(sample))) and own == sorted(own)
    assert len(web.sample(documents=17)) == 17
    assert numbers(web.sample(tokens=500, seed=2)) != numbers(web.sample(tokens=500, seed=1))
    taken = [n for seed in range(40) for n in numbers(web.sample(documents=30, seed=seed))]
    assert np.bincount(np.array(taken) // 100).min() > 340  # of 400


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda web: web.where("score > 4"), "selects none of the 300 documents"),
        (lambda web: web[5:5], "selects none"),
        (lambda web: web[400:], "selects none"),
        (lambda web: web.since(web.version), "No document is new"),
        (lambda web: web[::-1], "keeps the order"),
        (lambda web: web.where([True]), "one boolean for each of the 300"),
        (lambda web: web.where(np.arange(300)), "int64 values"),
        (lambda web: web.sample(tokens=10**9), "more than the"),
        (lambda web: web.sample(), "either tokens= or documents="),
        (lambda web: web.attributes("scroe"), 'Did you mean "score"'),
        (lambda web: web[:5].save("data/web"), "holds a dataset"),
        (lambda web: web[:5].save("v") and tl.open("v", split="val"), "is a view of"),
        (lambda web: web[:5].save("v") and build("in", "v"), "holds a view"),
        (lambda web: tl.annotate(web[:5], "a", len), "Annotate the dataset"),
    ],
)
def test_a_mistake_is_named(web, choose, message):
    with pytest.raises(tl.Error, match=message):
        choose(web)


@pytest.mark.parametrize("group_bytes", [2, 1 << 20])
def test_since_gives_the_new_documents_however_the_shards_changed(
    tmp_path, web, limits, group_bytes
):
    limits(group_bytes=group_bytes)
    put(tmp_path / "in/c.jsonl", records(range(300, 320)))
    earlier = rebuild().version
    put(tmp_path / "in/a.jsonl", records(range(1000, 1010)))
    put(tmp_path / "in/c.jsonl", records([*range(305, 310), 2000, *range(310, 325), 310]))
    now = rebuild()
    assert numbers(now.since(earlier)) == [*range(1000, 1010), 2000, *range(320, 325), 310]
    assert numbers(now.where("score == 0").since(earlier)) == [1000, 1005, 2000, 320, 310]


def test_a_saved_view_moves_with_its_dataset_and_keeps_its_version(tmp_path, web):
    view = web.where("score == 2")
    state = tl.Loader(view, seq_len=8, global_batch_size=2).state_dict(step=3)
    wanted, tokens = numbers(view), web.num_tokens
    view.save("data/good")
    assert sum(map(len, contents(tmp_path / "data/good").values())) < tokens * 2
    assert str(tmp_path).encode() not in b"".join(contents(tmp_path / "data").values())
    put(tmp_path / "in/b.jsonl", records(range(7, 200)))
    told = cli("build", "in", "--out=data/web", "--tokenizer=bytes", "--prune").stdout
    assert f"version {web.version}, by the view {tmp_path}/data/good" in told
    shutil.move("data/good", "data/renamed")
    rebuild(prune=True)
    shutil.move("data", "moved")
    view = tl.open("moved/renamed")
    assert numbers(view) == view.attributes("n")["n"].to_pylist() == wanted
    tl.Loader(view, seq_len=8, global_batch_size=2).load_state_dict(state)
    shutil.move("moved/renamed", "alone")
    with pytest.raises(tl.Error, match="must move together"):
        tl.open("alone")


def test_a_view_of_several_datasets_keeps_the_version_of_each(tmp_path, web):
    build(put(tmp_path / "more.jsonl", records([500, 501])), "data/more", keep="n")
    tl.open(["data/more", "data/web"])[1:4].save("data/both")
    put(tmp_path / "in/b.jsonl", records(range(7, 200)))
    rebuild(prune=True)
    build(put(tmp_path / "more.jsonl", records([600])), "data/more", prune=True)
    view = tl.open("data/both")[:].save("data/again")
    assert numbers(view) == tl.open("data/again").attributes("n")["n"].to_pylist() == [501, 0, 1]


def test_a_view_takes_the_attributes_of_a_dataset_that_was_made_again(web):
    web[:2].save("data/first")
    shutil.rmtree("data/web")
    build("in", "data/web", keep="score")
    assert tl.open("data/first").attributes().column_names == ["score", "tokens"]


def test_the_state_of_an_unsaved_view_names_its_version(tmp_path, web):
    state = tl.Loader(web.where("score == 1"), seq_len=8, global_batch_size=1).state_dict(step=2)
    put(tmp_path / "in/a.jsonl", records([901]))
    loader = tl.Loader(rebuild().where("score == 1"), seq_len=8, global_batch_size=1)
    with pytest.raises(tl.Error, match=f'same view of .*data/web", version="{web.version}"'):
        loader.load_state_dict(state)


def test_pruning_says_when_it_gives_up_on_a_view(tmp_path, web):
    web[:9].save("data/first")
    shutil.move("data/first", "away")
    put(tmp_path / "in/b.jsonl", records(range(7, 200)))
    with pytest.warns(UserWarning, match=f"data/first is gone, so version {web.version}"):
        rebuild(prune=True)
    shutil.move("away", "data/first")
    with pytest.raises(tl.Error, match=f"version {web.version}, which is no longer there"):
        tl.open("data/first")


def test_no_flipped_byte_of_a_saved_view_selects_other_documents(tmp_path, web):
    web.where("score == 2").save("data/good")
    for path in [*(tmp_path / "data/good").glob("shards/*"), tmp_path / "data/good/manifest.json"]:
        data = path.read_bytes()
        at = data.index(b'"blocks"') + 10 if path.suffix == ".json" else 8
        put(path, data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with pytest.raises(tl.Error, match=r"damaged|checksum"):
            list(tl.open("data/good"))
        put(path, data)


def test_a_view_of_another_tools_tokens_is_saved_with_its_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = put(tmp_path / "a.bin", np.uint16([97, 256, 98, 99, 256, 100, 256]).tobytes())
    with pytest.raises(tl.Error, match="no documents to choose from"):
        tl.open(path, dtype="uint16")[:1]
    tl.open(path, dtype="uint16", eos_id=256, tokenizer="bytes").where("tokens == 2").save("v")
    assert [tl.open("v").text(i) for i in (0, 1)] == ["a", "d"]
    put(path, np.uint16([97, 256, 98, 256, 99, 100, 256]).tobytes())
    with pytest.raises(tl.Error, match="has other tokens now"):
        tl.open("v")


def test_trace_makes_an_unsaved_view_again_after_a_rebuild(tmp_path, web):
    loader = tl.Loader(
        web.where("score > 1").sample(tokens=900)[3:], seq_len=8, global_batch_size=1
    )
    put(tmp_path / "state.json", json.dumps(loader.state_dict(step=9)))
    put(tmp_path / "in/a.jsonl", jsonl(["page 999"]))
    rebuild()
    (span, *_), told = loader.trace(4)[0], cli("trace", "state.json", "--step=4").stdout
    assert f"(b.jsonl, record {span.record})\n    n={span.record - 1} score=" in told
    chosen = tl.Loader(web.where(np.arange(300) > 9), seq_len=8, global_batch_size=1)
    put(tmp_path / "state.json", json.dumps(chosen.state_dict(step=9)))
    assert "Make that view again, and save it" in cli("trace", "state.json", "--step=4").stderr


def test_select_saves_what_python_chooses(web):
    flags = "--where", "score >= 3", "--range", "10:", "--tokens", "0.5k", "--seed", 4
    done = cli("select", "data/web", "--out", "data/small", *flags)
    assert "score >= 3; documents 10:120:1; a sample of 500 tokens with seed 4" in done.stdout
    wanted = web.where("score >= 3")[10:].sample(tokens=500, seed=4)
    assert numbers(tl.open("data/small")) == numbers(wanted)
    cli("select", "data/web", "--out=data/few", "--where=score == 1", "--where=n < 9 or n > 295")
    assert numbers(tl.open("data/few")) == [1, 6, 296]
    assert f"../web, version {web.version}" in cli("info", "data/small").stdout
    assert f"    n={numbers(wanted)[0]} score=" in cli("show", "data/small", 0).stdout

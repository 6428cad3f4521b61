"""`tokenloom run`, and the lock that it writes."""

import re
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tokenloom as tl
from tests.recipe.recipes import (
    LOADER,
    SOURCES,
    append,
    assert_same,
    change,
    command,
    locked,
    pages,
    project,
    run,
)
from tests.support import build, contents, jsonl, put, texts_of
from tokenloom.building.executors import local, ray
from tokenloom.building.executors.pool import Pool

pytestmark = pytest.mark.filterwarnings("ignore:.*has other tokens now")
EVERYTHING = {"web": ["built", "curated"], "best": ["selected"], "books": ["built"]}


def test_a_recipe_makes_the_datasets_that_the_functions_make(tmp_path, capsys):
    recipe = project(tmp_path)
    assert run(capsys, recipe) == EVERYTHING
    web = build(tmp_path / "crawl", tmp_path / "own/web", keep=["score"], val_fraction=0.2)
    kept = tl.curate(web, tmp_path / "own/kept", where="tokens > 20", quiet=True)
    assert locked(recipe)["web"]["latest"] == {"built": web.version, "curated": kept.version}
    for split in ("train", "val"):
        best = tl.open(tmp_path / "own/kept", split=split).where("score >= 3")
        assert texts_of(tl.open(tmp_path / "data/best", split=split)) == texts_of(best)


def test_only_what_is_missing_or_stale_is_made_again(tmp_path, capsys):
    run(capsys, recipe := project(tmp_path))
    before = contents(tmp_path)
    assert run(capsys, recipe) == {} and contents(tmp_path) == before
    change(recipe, "score >= 3", "score >= 4")
    assert run(capsys, recipe) == {"best": ["selected"]}
    change(recipe, "tokens > 20", "tokens > 30")
    assert run(capsys, recipe) == {"web": ["curated"], "best": ["selected"]}
    put(tmp_path / "books/b.jsonl", pages([5000]))
    assert run(capsys, recipe) == {"books": ["built"]}
    shutil.rmtree(tmp_path / "data/best")
    assert run(capsys, recipe) == {"best": ["selected"]}


@pytest.mark.slow
def test_a_changed_benchmark_or_rival_makes_a_curation_stale(tmp_path, capsys):
    words = [" ".join(f"w{n}x{i}" for i in range(20)) for n in range(6)]
    put(tmp_path / "a.jsonl", jsonl(words))
    put(tmp_path / "b.jsonl", jsonl(words[:1]))
    put(tmp_path / "evals/quiz.jsonl", jsonl(words[1:2]))
    text = """tokenizer = "bytes"
    sources.a.files = "a.jsonl"
    sources.a.curate = { dedup = "exact", against = "b", decontaminate = "evals" }
    sources.b.files = "b.jsonl"
    """
    run(capsys, recipe := put(tmp_path / "recipe.toml", text))
    assert texts_of(tl.open(tmp_path / "data/a-curated")) == words[2:] and run(capsys, recipe) == {}
    put(tmp_path / "evals/quiz.jsonl", jsonl(words[2:3]))
    assert run(capsys, recipe) == {"a": ["curated"]}
    put(tmp_path / "b.jsonl", jsonl(words[3:4]))
    assert run(capsys, recipe) == {"a": ["curated"], "b": ["built"]}
    assert texts_of(tl.open(tmp_path / "data/a-curated")) == words[:2] + words[4:]


def test_the_lock_is_the_same_in_any_folder_and_a_copy_gives_the_same_batches(tmp_path, capsys):
    ours, theirs = project(tmp_path / "ours"), project(tmp_path / "far/[theirs] *")
    run(capsys, ours)
    shutil.copy(ours.with_suffix(".lock"), theirs.parent)
    assert run(capsys, theirs, "--locked") == EVERYTHING
    assert str(tmp_path) not in ours.with_suffix(".lock").read_text()
    moved = theirs.parent.rename(tmp_path / "moved")
    shutil.rmtree(moved / "crawl")
    assert_same(tl.load(moved / "recipe.toml"), tl.load(ours), [0, 29])
    put(ours.parent / "books/b.jsonl", pages([5000]))
    assert '"books" came out otherwise' in command(capsys, "run", ours, "--locked", status=1)
    assert locked(ours) == locked(moved / "recipe.toml")


def test_a_locked_run_prunes_nothing_that_the_lock_needs(tmp_path, capsys):
    change(recipe := project(tmp_path), '["books/"]', '["books/"]\nprune = true')
    run(capsys, recipe)
    before = texts_of(tl.load(recipe).datasets["books"])
    put(tmp_path / "books/a.jsonl", pages([5000]))
    command(capsys, "run", recipe, "--locked", status=1)
    assert texts_of(tl.load(recipe).datasets["books"]) == before


ON_CLUSTERS = """tokenizer = "bytes"
sources.a = { files = "a.txt", executor = "ray", ray_address = "first" }
sources.b = { files = "a.txt" }
sources.c = { files = "a.txt", executor = "ray", ray_address = "first" }
sources.d = { files = "a.txt", executor = "ray", ray_address = "second" }
"""


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "first job job end second job end"),
        ("--executor local", ""),
        ("--executor ray", "first job end local job end first job end second job end"),
        ("--ray-address third", "third job job job end"),
        ("--executor ray --ray-address third", "third job job job job end"),
    ],
)
def test_flags_outrank_keys_and_sources_share_a_cluster(
    tmp_path, capsys, monkeypatch, flags, expected
):
    events = []
    stand_in = SimpleNamespace(
        is_initialized=lambda: events[-1:] not in ([], ["end"]),
        init=lambda address, **_: events.append(address),
        shutdown=lambda: events.append("end"),
    )

    def run_on_ray(address, workers, *work):
        with ray.connected(address, workers):
            events.append("job")
            yield from local.run_locally(Pool(), 1, *work)

    monkeypatch.setattr(ray, "import_ray", lambda _: stand_in)
    monkeypatch.setattr(ray, "run_on_ray", run_on_ray)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    put(tmp_path / "a.txt", "text")
    run(capsys, put(tmp_path / "recipe.toml", ON_CLUSTERS), *flags.split())
    assert events == expected.split()


def test_an_address_that_no_source_would_use_is_refused(tmp_path, capsys):
    told = command(capsys, "run", project(tmp_path), "--ray-address", "first", status=2)
    assert "--ray-address needs --executor ray" in told


def test_datasets_and_other_tools_tokens_are_sources(tmp_path, capsys):
    folder = tmp_path / "a [b]"
    ready = tl.write([[1, 2, 3, 256]] * 20, folder / "ready", tokenizer="bytes")
    ids = np.array([own for n in range(40) for own in [*[65 + n] * (n + 1), 256]], "<u2")
    put(folder / "flat/0.bin", ids.tobytes())
    text = """tokenizer = "bytes"
    sources.ready = { data = "ready" }
    sources.flat = { data = "flat/*.bin", dtype = "uint16", eos_id = 256 }
    sources.long = { from = "flat", where = "tokens > 9", tokens = 2e2, seed = 1 }
    loader = { seq_len = 8, global_batch_size = 3 }
    stages = [{ step = 0, weights = { ready = 1, flat = 1, long = 1 } }]
    """
    recipe = put(folder / "recipe.toml", text)
    assert run(capsys, recipe) == {"long": ["selected"]}
    flat = tl.open(folder / "flat/0.bin", dtype="uint16", eos_id=256, tokenizer="bytes")
    long = flat.where("tokens > 9").sample(tokens=200, seed=1)
    mix = {"ready": ready, "flat": flat, "long": long}
    mix = tl.Mix(mix, weights=dict.fromkeys(mix, 1))
    tl.write([[9, 9]], folder / "ready", tokenizer="bytes")  # the lock keeps the earlier version
    assert_same(tl.load(recipe), tl.Loader(mix, seq_len=8, global_batch_size=3), range(9))
    put(folder / "flat/0.bin", ids[2:].tobytes())
    with pytest.raises(tl.Error, match=r"sources.flat: .* other tokens than recipe.lock"):
        tl.load(recipe)


def test_steps_are_found_beside_the_recipe_and_loading_does_not_import_them(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    put(tmp_path / "recipe_steps.py", "def shout(text):\n    return text.upper()\n")
    recipe = project(tmp_path)
    change(recipe, '["books/"]', '["books/"]\nclean = "recipe_steps:shout"')
    run(capsys, recipe)
    assert tl.open(tmp_path / "data/books").text(0).startswith("PAGE 1000")
    del sys.modules["recipe_steps"]
    tl.load(recipe)
    assert "recipe_steps" not in sys.modules


def test_loading_refuses_sources_that_run_has_not_seen(tmp_path, capsys):
    recipe = project(tmp_path)
    with pytest.raises(tl.Error, match=r"there is no recipe.lock beside it. Run `tokenloom run"):
        tl.load(recipe)
    run(capsys, recipe)
    change(recipe, "keep =", "workers = 3  # it changes nothing\nkeep =")
    change(recipe, "score >= 3", "score >= 4")  # no stage uses this source
    tl.load(recipe)
    change(recipe, "tokens > 20", "tokens > 21")
    with pytest.raises(tl.Error, match=r'sources.web has changed in "curate.where" since'):
        tl.load(recipe)
    change(recipe, "keep =", "keeps =")
    with pytest.raises(tl.Error, match=r'web.keeps is not a known key. Did you mean "keep"'):
        tl.load(recipe)


def test_loading_refuses_a_version_that_is_gone_and_a_damaged_lock(tmp_path, capsys):
    run(capsys, recipe := project(tmp_path))
    version = locked(recipe)["books"]["version"]
    build(tmp_path / "crawl", tmp_path / "data/books", prune=True)
    with pytest.raises(tl.Error, match=f"recipe.lock names version {version} that does not open"):
        tl.load(recipe)
    put(tmp_path / "recipe.lock", "<<<<<<< HEAD\n")
    with pytest.raises(tl.Error, match=r"recipe.lock: damaged"):
        tl.load(recipe)


def test_a_failed_run_leaves_the_lock_and_keeps_its_work(tmp_path, capsys):
    run(capsys, recipe := project(tmp_path))
    before = locked(recipe)
    put(tmp_path / "crawl/b.jsonl", pages(range(200, 250)))
    put(tmp_path / "books/b.jsonl", "{broken")
    told = command(capsys, "run", recipe, status=1)
    assert "sources.books: " in told and 'on_error = "skip"' in told and locked(recipe) == before
    (tmp_path / "books/b.jsonl").unlink()
    assert run(capsys, recipe) == {} and locked(recipe) != before


def test_after_a_rebuild_the_refusal_gives_the_recipe_that_goes_on(tmp_path, capsys):
    run(capsys, recipe := project(tmp_path, SOURCES + LOADER.replace("steps = 30", "")))
    job, old = tl.load(recipe), locked(recipe)["web"]["version"]
    expected, state = job.batch(20), job.state_dict(step=10)
    put(tmp_path / "crawl/b.jsonl", pages(range(200, 300)))
    with pytest.warns(UserWarning) as warned:
        run(capsys, recipe)
    assert f'add version = "{old}" under [sources.web]' in str(warned[0].message)
    np.testing.assert_array_equal(job.batch(20)["input_ids"], expected["input_ids"])
    with pytest.raises(tl.Error, match=f'add version = "{old}" under') as refusal:
        tl.load(recipe).load_state_dict(state)

    change(recipe, "[sources.web]", f'[sources.web]\nversion = "{old}"')
    append(recipe, advice := str(refusal.value).partition("\n\n")[2])
    run(capsys, recipe)
    (loader := tl.load(recipe)).load_state_dict(state)
    assert_same(loader, job, range(10))
    (added,) = re.findall(r"\[sources\.(\w+)\]", advice)
    now = texts_of(tl.open(tmp_path / "data/web-curated"))
    new = [text for text in now if int(text.split()[1]) >= 200]
    assert texts_of(tl.open(tmp_path / "data" / added)) == new and added in loader.sources
    assert all(int(text.split()[1]) < 200 for text in texts_of(tl.open(tmp_path / "data/best")))


def test_a_source_that_is_held_at_a_version_needs_no_files(tmp_path, capsys):
    run(capsys, recipe := project(tmp_path))
    before, version = tl.load(recipe), locked(recipe)["books"]["version"]
    change(recipe, "[sources.books]", f'[sources.books]\nversion = "{version}"')
    shutil.rmtree(tmp_path / "books")
    run(capsys, recipe)
    assert_same(tl.load(recipe), before, [0, 29])
    change(recipe, "[sources.books]", "[sources.books]\nmin_tokens = 30")
    with pytest.warns(UserWarning, match='the change of "min_tokens" does not affect it'):
        run(capsys, recipe)


def follow_the_refusal(capsys, recipe, state):
    """Do what the refusal of a state says, and return the loader that takes it."""
    with pytest.raises(tl.Error) as refusal:
        tl.load(recipe).load_state_dict(state)
    told, _, more = str(refusal.value).partition("\n\n")
    line, table = re.search(r'add (version = "\w+") under (\S+])', told).groups()
    change(recipe, table, f"{table}\n{line}")
    append(recipe, more)
    run(capsys, recipe)
    (loader := tl.load(recipe)).load_state_dict(state)
    return loader


def numbers_in(loader):
    """List the numbers of the crawl's pages in all sources."""
    sources = (data for name, data in loader.datasets.items() if name.startswith("web"))
    return sorted(int(text.split()[1]) for data in sources for text in texts_of(data))


@pytest.mark.filterwarnings("ignore:.*has other tokens now")
def test_files_may_grow_twice_and_a_ban_by_condition_reaches_the_new_ones(tmp_path, capsys):
    recipe = project(tmp_path, SOURCES + LOADER.replace("steps = 30", "steps = 200"))
    append(recipe, '[[stages]]\nstep = 5\nban = { web = "score == 0" }')
    run(capsys, recipe)
    loader = tl.load(recipe)
    for step, first in ((10, 200), (20, 300)):
        state = loader.state_dict(step=step)
        put(tmp_path / f"crawl/{first}.jsonl", pages(range(first, first + 100)))
        run(capsys, recipe)
        loader = follow_the_refusal(capsys, recipe, state)
    everything = texts_of(tl.open(tmp_path / "data/web-curated"))
    assert numbers_in(loader) == sorted(int(text.split()[1]) for text in everything)
    spans = [s for step in range(20, 200) for row in loader.trace(step) for s in row]
    scores = {(s.source, s.attributes["score"]) for s in spans if s.source != "books"}
    assert len(scores) == 3 * 4 and all(score for _, score in scores)


@pytest.mark.filterwarnings("ignore:.*has other tokens now", "ignore:.*is held at a version")
@pytest.mark.parametrize(
    ("old", "new"),
    [("tokens > 20", "tokens > 1"), ("val_fraction = 0.2", "bos = 1\nval_fraction = 0.2")],
)
def test_more_tokens_through_other_options_are_not_offered_as_new(tmp_path, capsys, old, new):
    run(capsys, recipe := project(tmp_path))
    before = tl.load(recipe)
    change(recipe, old, new)
    run(capsys, recipe)
    loader = follow_the_refusal(capsys, recipe, before.state_dict(step=10))
    assert loader.sources == before.sources and numbers_in(loader) == numbers_in(before)


def test_a_rebuild_warns_of_listed_bans_and_a_hold_gives_no_advice(tmp_path, capsys, recwarn):
    run(capsys, recipe := project(tmp_path, SOURCES + LOADER + "ban = { web = [3] }"))
    old = locked(recipe)["web"]["version"]
    put(tmp_path / "crawl/0.jsonl", pages(range(200, 300)))
    run(capsys, recipe)
    assert "indices in stages[0].ban.web may mean other documents" in str(recwarn[0].message)
    recwarn.clear()
    change(recipe, "[sources.web]", f'[sources.web]\nversion = "{old}"')
    run(capsys, recipe)
    (told,) = (str(warning.message) for warning in recwarn)
    assert 'sources.best has other tokens now, since it follows "web"' in told

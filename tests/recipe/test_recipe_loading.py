"""`tl.load`, `tokenloom plan` and `tokenloom report`, against the same options in Python."""

import json
import pickle
import re
import shutil
import sys
from collections import Counter
from itertools import chain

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
    project,
    run,
)
from tests.support import put, python
from tokenloom.cli import main

STEERED = """
[loader]
seq_len = 32
global_batch_size = 4
steps = 30
seed = 7
max_epochs = 5
packing = { web = "concat", best = { name = "best_fit", overflow = "drop" }, books = "padded" }
objective.web = { name = "fim", rate = 0.9, prefix_id = 1, middle_id = 2, suffix_id = 3 }

[[stages]]
step = 0
weights = { web = 3, books = 1 }

[[stages]]
step = 10
skip = 2
ban = { books = [0, 1, 2, 3], web = "score == 0" }

[[stages]]
step = 20
weights = { web = 0.5, best = 0.5 }
seq_len = 64
global_batch_size = 2
ban = { web = { from = "best" } }
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with pytest.raises(SystemExit, match="0"):
        main(["run", str(recipe := project(tmp_path_factory.mktemp("made"))), "--quiet"])
    return recipe.parent


@pytest.fixture
def recipe(made, tmp_path):
    return shutil.copytree(made, tmp_path / "copy") / "recipe.toml"


def opened(recipe, split="train"):
    folders = {"web": "web-curated", "best": "best"} | (
        {"books": "books"} if split != "val" else {}
    )
    return {n: tl.open(recipe.parent / "data" / own, split=split) for n, own in folders.items()}


def test_a_recipe_gives_the_batches_of_the_same_options_in_python(recipe):
    recipe.write_text(SOURCES + STEERED)
    data, share = opened(recipe), {"rank": 1, "world_size": 2, "source_ids": True}
    theirs = tl.Loader(
        tl.Mix(data, weights={0: {"web": 3, "books": 1}, 20: {"web": 0.5, "best": 0.5}}),
        seq_len={0: 32, 20: 64},
        global_batch_size={0: 4, 20: 2},
        steps=30,
        seed=7,
        packing={"web": "concat", "best": tl.BestFit(overflow="drop"), "books": "padded"},
        objective={"web": tl.FIM(0.9, prefix_id=1, middle_id=2, suffix_id=3)},
        skip={10: 2},
        ban={
            10: {"books": [0, 1, 2, 3], "web": data["web"].where("score == 0")},
            20: {"web": data["best"]},
        },
        **share,
    )
    ours = pickle.loads(pickle.dumps(tl.load(recipe, **share)))
    assert_same(ours, theirs, range(30))
    ours.load_state_dict(theirs.state_dict(step=25))
    assert (ours.step, ours.max_seq_len) == (25, 64)
    assert {n: own.version for n, own in ours.datasets.items()} == {
        n: own.version for n, own in data.items()
    }


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ('shuffle = "none"\nbos = 5', {"shuffle": "none", "bos": 5}),
        ("shuffle = { tokens = 256 }", {"shuffle": tl.BlockShuffle(tokens=256)}),
        ('packing = { name = "bucketed", window = 4 }', {"packing": tl.Bucketed(window=4)}),
        ('objective = { name = "masked", mask_id = 9 }', {"objective": tl.Masked(mask_id=9)}),
        ("microbatch_size = 2", {"microbatch_size": 2}),
    ],
)
def test_each_form_of_a_setting_is_the_object_in_python(recipe, line, options):
    change(recipe, "seed = 7", line)
    data = {name: own for name, own in opened(recipe).items() if name != "best"}
    mix = tl.Mix(data, weights={"web": 3, "books": 1})
    assert_same(tl.load(recipe), tl.Loader(mix, seq_len=32, global_batch_size=4, **options), [0, 9])


def test_an_objective_of_your_own_is_found_beside_the_recipe(recipe, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    code = """import dataclasses, tokenloom as tl
@dataclasses.dataclass(frozen=True)
class Blind(tl.Objective):
    token: int
    def apply(self, batch, random):
        batch["input_ids"][:, 0] = self.token
        return batch
"""
    put(recipe.parent / "recipe_objectives.py", code)
    change(recipe, "seed = 7", 'objective = { name = "recipe_objectives:Blind", token = 9 }')
    assert tl.load(recipe).batch(0)["input_ids"][:, 0].tolist() == [9] * 4


@pytest.mark.filterwarnings("ignore:seq_len=64 was not planned")
@pytest.mark.parametrize(
    "stage",
    [
        "weights = { web = 1, best = 1 }",
        'weights = { web = 1, more = 1 }\n[sources.more]\nfiles = "books"',
        "seq_len = 16\nglobal_batch_size = 8",
        "seq_len = 64",
        "skip = 3",
        'ban = { web = "score < 4" }',
    ],
)
@pytest.mark.parametrize("is_alone", [False, True])
def test_a_state_resumes_after_a_later_stage_is_added(recipe, capsys, stage, is_alone):
    if is_alone:
        recipe.write_text(SOURCES.partition("[sources.best]")[0] + LOADER.partition("[[")[0])
    before = tl.load(recipe)
    state = json.loads(json.dumps(before.state_dict(step=10)))
    if is_alone:
        recipe.write_text(SOURCES + LOADER.replace("web = 3, books = 1", "web = 1"))
    append(recipe, f"[[stages]]\nstep = 12\n{stage}")
    if "more" in stage:
        assert run(capsys, recipe) == {"more": ["built"]}
    (after := tl.load(recipe)).load_state_dict(state)
    assert after.step == 10
    assert_same(after, before, range(12))
    assert after.batch(12)["input_ids"].tolist() != before.batch(12)["input_ids"].tolist()


def test_each_source_has_a_validation_loader_that_reads_it_once(recipe):
    recipe.write_text(SOURCES + STEERED)
    change(recipe, ', overflow = "drop"', ', overflow = "split"')
    change(recipe, "objective.web", "# ")
    with pytest.warns(UserWarning, match='there is no val split of "books"'):
        ranks = [tl.load(recipe, split="val", rank=rank, world_size=2) for rank in range(2)]
    assert list(ranks[0]) == ["web", "best"]
    for name, data in opened(recipe, "val").items():
        seen = Counter(t for own in ranks for batch in own[name] for t in batch["targets"].flat)
        documents = [ids.tolist() for ids in data]
        documents = [list(chain(*documents))] if name == "web" else documents
        del seen[-100]
        assert seen == Counter(token for ids in documents for token in ids[1:])


def test_a_training_job_imports_nothing_that_builds(recipe):
    code = "import sys, tokenloom as tl; tl.load(sys.argv[1]).batch(0); print(*sys.modules)"
    done = python(code, recipe)
    heavy = {"pyarrow", "numba", "tokenizers", "typer", "jinja2", "fsspec", "huggingface_hub"}
    heavy |= {f"tokenloom.{own}" for own in ("building", "curation", "cleaning", "tokenization")}
    assert done.returncode == 0, done.stderr
    assert heavy.intersection(done.stdout.split()) == set()


def test_the_plan_counts_what_the_loader_gives(recipe, capsys):
    change(recipe, "seed = 7", 'packing = { name = "best_fit", overflow = "drop" }')
    append(recipe, "[[stages]]\nstep = 20\nweights = { web = 1, best = 1 }\nseq_len = 64\nskip = 1")
    append(recipe, "[[stages]]\nstep = 30\nskip = 1")
    plan = json.loads(command(capsys, "plan", recipe, "--json"))
    assert [(own["first_step"], own["stop"]) for own in plan["stages"]] == [(0, 20), (20, 30)]
    loader = tl.load(recipe, source_ids=True)
    for stage in plan["stages"]:
        rows, tokens = Counter(), Counter()
        for batch in map(loader.batch, range(stage["first_step"], stage["stop"])):
            for source, segments in zip(batch["source_ids"], batch["segment_ids"], strict=True):
                rows[loader.sources[source]] += 1
                tokens[loader.sources[source]] += (segments > 0).sum()
        assert {name: own["rows"] for name, own in stage["sources"].items()} == rows
        for name, own in stage["sources"].items():
            assert own["tokens"] == pytest.approx(tokens[name], rel=0.1)
            assert own["share"] == pytest.approx(tokens[name] / tokens.total(), abs=0.03)
    short = sum(len(ids) <= 33 for ids in opened(recipe)["books"])
    told = command(capsys, "plan", recipe)
    assert f"at length 32: {60 - short} documents" in told and "step 30 never begins" in told
    assert "At length 32, packing drops" in told


def test_the_plan_counts_both_sides_of_a_pair(tmp_path, capsys):
    pairs = [{"prompt": "q" * n, "chosen": "yes", "rejected": "never"} for n in range(1, 21)]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    (recipe := tmp_path / "recipe.toml").write_text(
        'sources.pairs = { files = "pairs.jsonl", tokenizer = "bytes", kind = "preferences" }\n'
        "loader = { seq_len = 32, global_batch_size = 4, epochs = 1 }"
    )
    run(capsys, recipe)
    planned = json.loads(command(capsys, "plan", recipe, "--json"))["sources"]["pairs"]
    sides = "chosen_segment_ids", "rejected_segment_ids"
    is_text = np.stack([batch[side] > 0 for batch in tl.load(recipe) for side in sides])
    assert planned["tokens"] == is_text.sum()
    assert planned["padding_share"] == pytest.approx(1 - is_text.mean())


def test_the_plan_leaves_the_ranks_no_packing_to_do(recipe, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path / "cache"))
    change(recipe, "seed = 7", 'packing = "best_fit"')

    def files():
        return {path for path in tmp_path.rglob("*") if "checksums" not in path.parts}

    before = files()
    command(capsys, "plan", recipe)
    planned = files()
    tl.load(recipe).batch(0)
    assert before < planned == files()


def test_an_endless_run_has_shares_and_no_totals(recipe, capsys):
    change(recipe, "steps = 30", "")
    plan = json.loads(command(capsys, "plan", recipe, "--json"))
    web = plan["stages"][0]["sources"]["web"]
    assert web["share"] == pytest.approx(0.75, abs=0.01) and web["tokens"] is plan["tokens"] is None
    assert 'No stage uses "best"' in command(capsys, "plan", recipe)


def test_a_run_past_max_epochs_is_shown_with_its_refusal(recipe, capsys):
    change(recipe, "steps = 30", "steps = 300")
    tables = command(capsys, "plan", recipe)
    change(recipe, "seed = 7", "seed = 7\nmax_epochs = { web = 2 }")
    with pytest.raises(tl.Error, match='take "web" past max_epochs=2') as refusal:
        tl.load(recipe)
    with pytest.raises(SystemExit, match="2"):
        main(["plan", str(recipe)])
    assert capsys.readouterr() == (tables, f"error: {refusal.value}\n")
    assert str(refusal.value) in command(capsys, "report", recipe, status=2)
    assert "past max_epochs=2" in recipe.with_suffix(".html").read_text()
    with pytest.raises(SystemExit, match="2"):
        main(["report", str(recipe), "--json"])
    assert "past max_epochs=2" in json.loads(capsys.readouterr().out)["refusal"]
    change(recipe, "steps = 300", "")
    (step,) = re.findall(r"Step \d+ would", str(refusal.value))
    assert f"will stop with an error. {step}" in command(capsys, "plan", recipe)


@pytest.mark.parametrize(
    ("ban", "message"),
    [
        ('"tokens < 2"', 'no document of "books"'),
        ("[0, 60]", 'there is no document 60: "books" has 60'),
        ('{ from = "best" }', '"best" is not a selection from the data of "books"'),
        ('{ from = "books" }', '"books" is not a selection'),
    ],
)
def test_a_ban_that_does_not_fit_the_data_is_named_by_its_key(recipe, ban, message):
    append(recipe, f"[[stages]]\nstep = 5\nban.books = {ban}")
    with pytest.raises(tl.Error, match=re.escape(f"{recipe}: stages[1].ban.books: {message}")):
        tl.load(recipe)


@pytest.mark.filterwarnings("ignore:.*has other tokens now")
def test_a_val_split_without_rows_at_the_first_length_stops_neither_plan_nor_load(recipe, capsys):
    change(recipe, "score >= 3", "tokens > 40")
    change(recipe, "web = 3, books = 1", "web = 1")
    change(recipe, "seed = 7", 'packing = { name = "best_fit", overflow = "drop" }')
    append(recipe, "[[stages]]\nstep = 20\nseq_len = 128\nweights = { best = 1 }")
    run(capsys, recipe)
    assert "has no validation loader" in command(capsys, "plan", recipe)
    with pytest.warns(UserWarning, match="sources.best: .* has no validation loader"):
        assert list(tl.load(recipe, split="val")) == ["web"]


def test_the_report_follows_each_source_from_raw_to_trained(recipe, capsys):
    recipe = recipe.rename(recipe.with_name("<b>.toml"))
    recipe.with_name("recipe.lock").rename(recipe.with_suffix(".lock"))
    append(recipe, "[[stages]]\nstep = 20\nweights = { best = 1 }")
    funnel = json.loads(command(capsys, "report", recipe, "--json"))["funnels"]["best"]
    train, data = tl.open(recipe.parent / "data/web"), opened(recipe)
    assert [(row["step"], row["documents"]) for row in funnel] == [
        ("read", 150),
        ("built", 150),
        ("train split", len(train)),
        ("curated", len(data["web"])),
        ("selected", len(data["best"])),
        ("packed at 32", None),
        ("trained", None),
    ]
    assert funnel[3]["dropped"] == {"where tokens > 20": sum(len(ids) <= 20 for ids in train)}
    assert funnel[-1]["tokens"] == pytest.approx(10 * 4 * 32, rel=0.03)
    command(capsys, "report", recipe)
    page = recipe.with_suffix(".html").read_text()
    assert page.startswith("<!DOCTYPE html>") and "<title>&lt;b&gt;.toml: " in page
    assert "<svg" in page and "score &gt;= 3" in page and "<b>" not in page
    assert "only --out or --json" in command(capsys, "report", recipe, "--seq-len", 8, status=2)

"""A mistake in a recipe is named before any work, and the keys are those of the options."""

import inspect
import json
import shutil
import sys
from pathlib import Path

import pytest

import tokenloom as tl
from tests.recipe.recipes import LOADER, SOURCES, change, command, locked, project, run
from tests.support import put
from tokenloom.recipe.file import read_recipe
from tokenloom.recipe.keys import check_type
from tokenloom.recipe.schedule import LOADER_KEYS, STAGE_KEYS, schedule_of
from tokenloom.recipe.sources import CURATING, KEYS, check_sources

EXAMPLES = Path(__file__).parents[2] / "examples/recipes"
BOOKS, SEED, WEIGHTS = 'files = ["books/"]', "seed = 7", "weights = { web = 3, books = 1 }"
MISTAKES = [
    ("tokenizer", "tokeniser", 'tokeniser is not a known key. Did you mean "tokenizer"?'),
    ('tokenizer = "bytes"', "", "sources.web: it needs a tokenizer"),
    ("[loader]", "[loader", "not valid TOML: Expected ']' at the end of a table declaration (at"),
    ("[[stages]]", "[stages]", "stages must be a list of tables, not { step = 0,"),
    ("val_fraction", "val-fraction", 'web.val-fraction is not a known key. Did you mean "val_fr'),
    ("0.2", '"0.2"', 'sources.web.val_fraction must be a number, not "0.2".'),
    ("0.2", "2", "sources.web: val_fraction must be at least 0 and below 1"),
    ('["score"]', "[1]", "sources.web.keep must be a string or a list of strings, not [1]."),
    ("{ where", "{ dedupe = 1, where", 'curate.dedupe is not a known key. Did you mean "dedup"?'),
    ("{ where", "{ threshold = 0.9, where", 'sources.web.curate: threshold needs dedup = "near"'),
    ("{ where", '{ dedup = "exact", against = "bookz", where', 'Did you mean "books"?'),
    ("{ where", '{ dedup = "exact", against = "best", where', "need each other in a circle"),
    ('from = "web"', 'from = "webb"', 'from names "webb", which is not one of the sources. Did'),
    (
        "score >= 3",
        "scor >= 3",
        "sources.best: In the condition `scor >= 3`, at character 1: there",
    ),
    ("tokens > 20", "word_cont > 20", 'Did you mean "word_count"?'),
    (SEED, "seed =\xa07", "That line is 'seed =\\xa07'."),
    (SEED, 'shuffle = { name = "none", lanes = 2 }', "loader.shuffle.lanes is not a known key"),
    ("score >= 3", "score >=", "sources.best: "),
    ('from = "web"', 'from = "web"\nseed = 1', "seed chooses a sample"),
    (BOOKS, 'file = "books"', 'sources.books.file is not a known key. Did you mean "files"?'),
    (BOOKS, f'{BOOKS}\ndata = "a"', "but has files and data"),
    (BOOKS, f'{BOOKS}\ndedup = "near"', "It belongs in the source's curate table."),
    (BOOKS, f"{BOOKS}\ntokens = 5", "It is for a view."),
    (BOOKS, f"{BOOKS}\nallow_special = 1", "allow_special must be true or false, not 1."),
    (BOOKS, f"{BOOKS}\nmin_tokens = true", "min_tokens must be a whole number, not true."),
    (BOOKS, f'{BOOKS}\nclean = "ftfi"', 'Did you mean "ftfy"?'),
    (BOOKS, f'{BOOKS}\nprune = true\nversion = "a"', "prune would end the earlier version"),
    ("sources.books", 'sources."../books"', 'sources."../books" cannot name a source'),
    ("sources.books", "sources.Web", "would share a folder"),
    ("seq_len = 32", "", "loader.seq_len is missing"),
    ("steps = 30", "steps = 3e1", "loader.steps must be a whole number, not 30.0."),
    (SEED, "sead = 7", 'loader.sead is not a known key. Did you mean "seed"?'),
    (SEED, "rank = 0", "Pass it to tl.load."),
    (SEED, "epochs = 1", "loader.epochs is for a single source"),
    (SEED, "max_epochs = -1", "max_epochs must be a finite number above 0"),
    (SEED, 'packing = "bestfit"', 'loader.packing names "bestfit", which is not one of the choi'),
    (SEED, 'packing = { overflow = "drop" }', "loader.packing has neither a name"),
    (SEED, 'packing = { web = "concat", book = "concat" }', 'Did you mean "books"?'),
    (SEED, 'objective.web = { name = "fim", rat = 1 }', "loader.objective.web.rat is not a known"),
    (SEED, 'objective = { name = "fim", rate = "1" }', "loader.objective.rate must be a number"),
    (SEED, 'objective = { name = "os:getcwd" }', "is not a subclass of tl.Objective"),
    ("step = 0", "step = 1", "no stage has weights at step 0"),
    ("step = 0", "", "stages[0] has no step"),
    ("step = 0", "step = 0\nseq_len = 8", "loader.seq_len is 32, but the stage at step 0 has 8"),
    ("books = 1", "boks = 1", 'stages[0].weights names "boks", which is not one of the sources'),
    ("books = 1", "books = nan", "stages[0].weights.books must be from 0 up"),
    (WEIGHTS, f"{WEIGHTS}\n[[stages]]\nstep = 0", "stages[1] begins at step 0, as another does"),
    (WEIGHTS, f"{WEIGHTS}\n[[stages]]\nstep = 5\nseq_len = 48", "divide"),
    (WEIGHTS, f"{WEIGHTS}\nban = {{ web = 5 }}", "stages[0].ban.web must be a list of whole"),
    (WEIGHTS, f'{WEIGHTS}\nban = {{ web = "scor > 1" }}', "stages[0].ban.web: In the condition"),
    (WEIGHTS, f"{WEIGHTS}\nban = {{ wep = [1] }}", 'stages[0].ban names "wep", which is not'),
    (WEIGHTS, f'{WEIGHTS}\nban = {{ "a.b" = [1] }}', 'stages[0].ban names "a.b", which is not'),
    (BOOKS, f'{BOOKS}\ntokenizer = "a.json"', "books: The tokenizer 'a.json' does not exist"),
    (BOOKS, f'{BOOKS}\ntokenizer = "gpt2"', '"web", "books" are mixed, but have different token'),
    (BOOKS, f'{BOOKS}\nchat_template = "a.jinja"', 'books: chat_template names "a.jinja"'),
    (BOOKS, f'{BOOKS}\nray_address = "a"', 'books: ray_address needs executor = "ray".'),
    (BOOKS, 'data = "data/books/"\ndocuments = 5', "saves sources.books. Rename the source"),
    (BOOKS, 'data = "./data/web-curated"', 'saves sources.web. Write from = "web"'),
    ("{ where", '{ dedup = "exact", against = "data/books", where', 'Write against = "books"'),
]


@pytest.mark.parametrize(("old", "new", "message"), MISTAKES)
def test_a_mistake_is_named_before_any_work(tmp_path, capsys, old, new, message):
    change(recipe := project(tmp_path), old, new)
    told = command(capsys, "run", recipe, status=2)
    assert told.startswith(f"error: {recipe}: ") and message in told
    assert not (tmp_path / "data").exists()


def test_the_last_sources_missing_files_are_named_before_any_work(tmp_path, capsys):
    change(recipe := project(tmp_path), "books/", "boks/")
    assert "sources.books: boks" in command(capsys, "run", recipe, status=1)
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("content", "advice", "status"),
    [
        (b'{"question": "caf\xe9"}\n', 'benchmark_options = "encoding=cp1252"', 1),
        (b'{"problem": "What is it?"}\n', 'benchmark_fields = "quiz=problem"', 2),
    ],
)
def test_a_bad_benchmark_is_named_before_any_work(tmp_path, capsys, content, advice, status):
    put(tmp_path / "quiz.jsonl", content)
    put(tmp_path / "a.txt", b"some text")
    (recipe := tmp_path / "recipe.toml").write_text(
        '[sources.a]\nfiles = "a.txt"\ntokenizer = "bytes"\n'
        'curate = { decontaminate = "quiz.jsonl", benchmark_fields = "question" }'
    )
    assert advice in command(capsys, "run", recipe, status=status)
    assert not (tmp_path / "data").exists()


def test_a_version_that_is_not_there_is_named_before_any_work(tmp_path, capsys):
    change(recipe := project(tmp_path), BOOKS, f'{BOOKS}\nversion = "3c962357f3de"')
    assert "sources.books: version holds it at data" in command(capsys, "run", recipe, status=1)
    assert not (tmp_path / "data").exists()


def test_a_recipe_saved_on_windows_is_read_or_its_encoding_is_named(tmp_path, capsys):
    run(capsys, recipe := project(tmp_path))
    before = locked(recipe)
    put(recipe, (SOURCES + LOADER).replace("\n", "\r\n").encode("utf-8-sig"))
    assert run(capsys, recipe) == {} and locked(recipe) == before
    put(recipe, (SOURCES + LOADER).encode("utf-16"))
    assert "Save the recipe as UTF-8" in command(capsys, "run", recipe, status=2)


def test_every_option_is_a_key_with_a_type_that_toml_has():
    def lacking(function, *tables):
        return set(inspect.signature(function).parameters).difference(*tables)

    assert lacking(tl.build, KEYS["files"]) == {"sources", "out", "part"}
    assert lacking(tl.curate, CURATING) == {"data", "out", "part"}
    assert lacking(tl.open, KEYS["data"]) == {"path", "split"}
    assert lacking(tl.Loader, LOADER_KEYS, STAGE_KEYS) == {"data", "rank", "world_size"}
    for table in (*KEYS.values(), CURATING, LOADER_KEYS):
        for key, hint in table.items():
            with pytest.raises(tl.Error, match=f"{key} must be (a|true) "):
                check_type(None, hint, key)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_the_examples_are_sound(path):
    check_sources(recipe := read_recipe(path))
    assert schedule_of(recipe).loader["steps"] == recipe.loader["steps"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*AutoTokenizer can give other ids")
def test_the_fine_tuning_example_trains_on_replies_and_replays_text(tmp_path, capsys):
    recipe = Path(shutil.copy(EXAMPLES / "finetuning.toml", tmp_path))
    turns = ([("user", f"What is {n} + 1?"), ("assistant", f"It is {n + 1}.")] for n in range(900))
    chats = ({"messages": [{"role": r, "content": c} for r, c in own]} for own in turns)
    put(tmp_path / "chats/a.jsonl", "\n".join(map(json.dumps, chats)))
    pages = ({"text": f"Page {n} has some words."} for n in range(3000))
    put(tmp_path / "crawl/a.jsonl", "\n".join(map(json.dumps, pages)))
    change(recipe, "steps = 2000", "steps = 2")
    change(recipe, "seq_len = 4096", "seq_len = 256")
    assert run(capsys, recipe) == {"chat": ["built"], "replay": ["built"]}
    batch = tl.load(recipe, source_ids=True).batch(0)
    shares = [(batch["targets"][batch["source_ids"] == n] >= 0).mean() for n in (0, 1)]
    assert 0 < shares[0] < 0.5 < shares[1]
    assert list(tl.load(recipe, split="val")) == ["chat", "replay"]


def test_an_attribute_that_is_no_longer_kept_is_missed_before_any_work(tmp_path, capsys):
    run(capsys, recipe := project(tmp_path))
    change(recipe, 'keep = ["score"]', "")
    assert "sources.best: In the condition" in command(capsys, "run", recipe, status=2)
    assert len(tl.open(tmp_path / "data/web").attributes("score"))


def test_a_step_is_never_taken_from_another_recipes_folder(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in ("x", "y"):
        change(project(tmp_path / name), BOOKS, f'{BOOKS}\nclean = "namesake:fix"')
        put(tmp_path / name / "namesake.py", f"def fix(text):\n    return text + {name!r}\n")
    run(capsys, tmp_path / "x/recipe.toml")
    told = command(capsys, "run", tmp_path / "y/recipe.toml", status=2)
    assert f"from {tmp_path}/x/namesake.py, and not from {tmp_path}/y/namesake.py" in told

import csv
import gzip
import io
import json
import pickle
import random
import re
import shutil
import sqlite3
import textwrap
from collections import Counter, defaultdict
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pytest

import tokenloom as tl
from tests.support import build, jsonl, put, zipped
from tokenloom import cli
from tokenloom.core.records import Texts
from tokenloom.core.spelling import shell_spelling
from tokenloom.curation.decontamination.options import DecontaminationOptions
from tokenloom.curation.decontamination.search import Decontamination
from tokenloom.curation.pieces import Runner, pieces_of
from tokenloom.store.dataset import storage_of

LONG = (
    "A baker sells 48 loaves in April, and then half as many loaves in May. "
    "How many loaves did the baker's shop sell altogether?"
)
SHORT = "Which planet of the solar system has the longest day?"
ANSWER = "Venus turns so slowly that one of its days lasts longer than one of its years."
TINY = "What is the capital of Peru?"
PROSE = "The river was low that summer, and the ferry waited on the far bank for weeks. " * 200


def hidden(text):
    return f"{PROSE}\n> {textwrap.fill(text.upper(), 23)}\n{PROSE}"


PAGES = [PROSE, hidden(LONG), hidden(SHORT), hidden(ANSWER), hidden(TINY)]
ROWS = [{"id": "a", "question": LONG}, {"id": "b", "question": SHORT}]


class Outcome(NamedTuple):
    drops: dict
    """The value and the item, by document."""
    hits: dict
    scored: int


def search(data, *paths, kept=None, **options):
    storage = storage_of(data)
    found = Decontamination(DecontaminationOptions(decontaminate=paths, **options), storage)
    kept, rows = np.ones(len(data), bool) if kept is None else np.array(kept, bool), []
    with Runner(workers=1) as runner:
        runner.ensure(storage, [scan := found.measure(runner.scratch)])
        for piece in pieces_of(storage):
            lot = found.drops(runner.results(storage, scan, piece), kept[piece.first : piece.stop])
            rows += zip(
                (piece.first + lot.documents).tolist(), lot.values, lot.matches, strict=True
            )
    items = found.items()
    drops = {document: (float(value), items[match]) for document, value, match in rows}
    return Outcome(drops, {hits.name: hits for hits in found.hits()}, runner.scored)


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def table(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue().encode()


def corpus(folder, texts, **options):
    return build(put(folder / "pages.jsonl", jsonl(texts)), folder / "data", **options)


def sentence(rng, words):
    return " ".join(f"w{rng.randrange(10**6)}" for _ in range(words))


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    return corpus(tmp_path_factory.mktemp("pages"), PAGES)


def test_a_rewrapped_question_in_capitals_is_found_inside_a_long_page(pages, tmp_path):
    file = put(tmp_path / "quiz.jsonl", lines([*ROWS, {"id": "c", "question": TINY}]))
    drops, hits, _ = search(pages, file)
    assert {page: (value, item.record, item.text) for page, (value, item) in drops.items()} == {
        1: (1.0, 1, LONG),
        2: (1.0, 2, SHORT),
    }
    assert str(drops[2][1]) == 'quiz.jsonl, record 2, "question"'
    assert str(hits["quiz"]) == (
        '2 documents with 2 of its 3 items; fields "question"; not "id"; items not looked for: '
        "1 (too short: 1); texts too short to match alone: 1 (question: 1)"
    )
    assert set(search(pages, file, benchmark_min_words=6).drops) == {1, 2, 4}


def slow_ngrams(text):
    """Return a benchmark text's n-grams. The texts of this test have no numbers or letters."""
    words = re.findall(r"\w+", text.lower())
    size = min(len(words), 13)
    is_new = [word not in words[max(at - 3, 0) : at] for at, word in enumerate(words)]
    assert all(sum(is_new[at : at + size]) > 1 for at in range(len(words) - size + 1))
    return {tuple(words[at : at + size]) for at in range(len(words) - size + 1) if size >= 8}


@pytest.mark.parametrize("seed", range(3))
def test_drops_and_hits_equal_those_of_a_slow_reference(tmp_path, limits, seed):
    limits(shard_documents=40)
    rng = random.Random(seed)
    template, shared = sentence(rng, 16), sentence(rng, 20)
    benchmarks = {
        name: [
            " ".join([rng.choice(["", "", template]), sentence(rng, rng.randrange(5, 30))]).strip()
            for _ in range(size)
        ]
        + [shared] * 2
        for name, size in (("large", 90), ("small", 8))
    }
    every = [text for texts in benchmarks.values() for text in texts]

    def excerpt():
        words = rng.choice([*every, shared, template]).split()
        words = words[rng.choice([0, 0, 1, 5]) : rng.choice([None, None, -1, 12, 13])]
        return "".join(
            rng.choice([str, str.upper])(w) + rng.choice([" ", "\n", ", "]) for w in words
        )

    texts = [
        "".join(rng.choice([excerpt(), sentence(rng, 9) + " "]) for _ in range(rng.randrange(1, 4)))
        or "empty"
        for _ in range(150)
    ]
    texts += [" ".join(shared.split()[:10]), " ".join(shared.split()[10:])]
    kept = [rng.random() < 0.9 for _ in texts]

    expected, documents, found = defaultdict(list), defaultdict(set), defaultdict(set)
    for name, items in benchmarks.items():
        put(tmp_path / "evals" / f"{name}.jsonl", jsonl(items))
        holders = Counter(ngram for item in set(items) for ngram in slow_ngrams(item))
        for record, item in enumerate(items, 1):
            ngrams = [f" {' '.join(own)} " for own in slow_ngrams(item) if holders[own] <= 10]
            for number, text in enumerate(texts):
                page = " " + " ".join(re.findall(r"\w+", text.lower())) + " "
                if kept[number] and (both := sum(ngram in page for ngram in ngrams)):
                    expected[number].append((-both / len(ngrams), -both, name, record))
                    documents[name].add(number)
                    found[name].add(record)

    drops, hits, _ = search(corpus(tmp_path, texts), tmp_path / "evals", kept=kept)
    assert 40 < len(expected) < 140
    assert {n: (round(v, 4), item.benchmark, item.record) for n, (v, item) in drops.items()} == {
        n: (pytest.approx(-min(own)[0], abs=1e-4), *min(own)[2:]) for n, own in expected.items()
    }
    assert {name: (own.documents, own.found) for name, own in hits.items()} == {
        name: (len(documents[name]), len(found[name])) for name in benchmarks
    }


def parquet(records):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.Table.from_pylist(records), file := io.BytesIO())
    return file.getvalue()


def chat(question):
    system = {"role": "system", "content": ANSWER}
    return {"messages": [system, {"role": "user", "content": question}]}


BOTH = [LONG, SHORT]
SHAPES = {
    "a.jsonl.gz": lambda: gzip.compress(lines(ROWS)),
    "array.json": lambda: json.dumps(ROWS, indent=1).encode(),
    "strings.json": lambda: json.dumps(BOTH).encode(),
    "wrapped.json": lambda: json.dumps({"name": "quiz", "examples": ROWS}, indent=1).encode(),
    "by_id.json": lambda: json.dumps({row["id"]: row for row in ROWS}).encode(),
    "columns.json": lambda: json.dumps({"question": BOTH, "answer": [72, 3]}).encode(),
    "pandas.json": lambda: json.dumps({"q": dict(enumerate(BOTH)), "a": {0: 1, 1: 2}}).encode(),
    "nested.jsonl": lambda: lines({"doc": {"parts": [{"stem": text}]}} for text in BOTH),
    "choices.jsonl": lambda: lines({"question": "Why?", "choices": ["No", t]} for t in BOTH),
    "scores.jsonl": lambda: lines({"target_scores": {text: 1, "no": 0}} for text in BOTH),
    "surrogates.jsonl": lambda: lines({"q\ud800": t, "n": {"\udc00": "\ud83d"}} for t in BOTH),
    "tokens.jsonl": lambda: lines({"tokens": text.split()} for text in BOTH),
    "messages.jsonl": lambda: lines(map(chat, BOTH)),
    "messages.parquet": lambda: parquet([*map(chat, BOTH)]),
    "a.csv": lambda: table([["id", "Question"], *(row.values() for row in ROWS)], ";"),
    "cells.csv": lambda: table(
        [["n", "choices"], *([1, json.dumps([t.replace(" ", "\n")])] for t in BOTH)]
    ),
    "no_header.csv": lambda: table([text.replace(". ", ".\n"), 1, 1, "A"] for text in BOTH),
    "titled.csv": lambda: table([[], ["Quiz", ""], *([1, text] for text in BOTH)]),
    "one_column.csv": lambda: table([text] for text in BOTH),
    "lines.txt": lambda: "\r\n".join(BOTH).encode("utf-16"),
    "wrapped.txt": lambda: "\n\n".join(textwrap.fill(text, 20) for text in BOTH).encode(),
    "a.zip": lambda: zipped({"x/one.jsonl": lines(ROWS[:1]), "x/two.txt": SHORT.encode()}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_benchmark_is_read_in_any_usual_shape(pages, tmp_path, name):
    drops, hits, _ = search(pages, put(tmp_path / name, SHAPES[name]()))
    assert [drops[page][1].text.split() for page in drops] == [LONG.split(), SHORT.split()]
    assert [(own.documents, own.found) for own in hits.values()] == [(2, 2)]


def test_a_table_of_sqlite_is_a_benchmark(pages, tmp_path):
    with closing(sqlite3.connect(tmp_path / "quiz.db")) as database, database:
        database.execute("CREATE TABLE items (id, question)")
        database.executemany("INSERT INTO items VALUES (:id, :question)", ROWS)
    assert set(search(pages, tmp_path / "quiz.db").drops) == {1, 2}


def test_each_entry_of_a_folder_is_a_benchmark_with_all_its_splits(pages, tmp_path):
    put(tmp_path / "hub/data/test-00000-of-00001.parquet", parquet(ROWS))
    put(tmp_path / "hub/README.md", b"# A quiz")
    put(tmp_path / "splits/train.jsonl", jsonl([ANSWER]))
    put(tmp_path / "splits/test.jsonl", jsonl([LONG]))
    for shard in range(2):
        put(tmp_path / f"clean-0{shard}-of-02.jsonl", jsonl([sentence(random.Random(shard), 20)]))
    put(tmp_path / "LICENSE.txt", PROSE.encode())

    def found(*paths):
        hits = search(pages, *paths).hits
        return {name: (own.files, own.items, own.documents) for name, own in hits.items()}

    assert found(tmp_path) == {"clean": (2, 2, 0), "hub": (1, 2, 2), "splits": (2, 2, 2)}
    assert found(tmp_path / "hub", tmp_path / "splits") == {"hub": (1, 2, 2), "splits": (2, 2, 2)}
    assert found(f"{tmp_path}/splits/te*") == {"splits": (1, 1, 1)}
    named = found(*tmp_path.glob("splits/*"))
    assert named == {"splits/test": (1, 1, 1), "splits/train": (1, 1, 1)}
    put(tmp_path / "other.xlsx", b"PK")
    with pytest.warns(UserWarning, match=r"other.xlsx \(unknown format\).* will not be looked for"):
        found(tmp_path)


@pytest.mark.parametrize(
    ("fields", "dropped"),
    [
        ((), {1, 2, 3}),
        ("question", {1, 2}),
        (["question", "gold.text"], {1, 2, 3}),
        (["one=gold", "question"], {2, 3}),
        ({"one.jsonl": ["question"], "two": "question"}, {1, 2}),
        ("two=url,question", {0, 1, 2, 3, 4}),
    ],
)
def test_fields_are_chosen_for_all_benchmarks_or_for_one(pages, tmp_path, fields, dropped):
    put(tmp_path / "one.jsonl", lines([{"question": LONG, "gold": {"text": ANSWER}}]))
    put(tmp_path / "two.jsonl", lines([{"Question": SHORT, "url": PROSE}]))
    assert set(search(pages, tmp_path, benchmark_fields=fields).drops) == dropped


@pytest.mark.parametrize(
    ("name", "data", "options", "message"),
    [
        ("b.jsonl", b"", {}, r"b.jsonl: empty\. Leave it out of --decontaminate"),
        ("b.jsonl", b'{"n": 1}', {}, "b.jsonl: none of its 1 record has text"),
        ("b.jsonl", jsonl([TINY]), {}, r"b.jsonl: .*too short: 1.* Lower --benchmark-min-words"),
        ("b.jsonl", jsonl([str([*range(20)])]), {}, "b.jsonl: .*numbers or repeats: 1"),
        ("b.jsonl", jsonl([LONG], "url"), {}, '"url". Choose as in --benchmark-fields b=url'),
        ("b.jsonl", jsonl([LONG]) + b"{oh", {}, "b.jsonl, line 2: broken JSON"),
        ("b.txt", b"caf\xe9 " * 9, {}, "--benchmark-options encoding="),
        ("b.jsonl", jsonl([LONG]), {"benchmark_fields": "question"}, 'b.jsonl: no text in "quest'),
        ("b.jsonl", lines(ROWS), {"benchmark_fields": "question,anser"}, 'has text in "anser"'),
        ("b.jsonl", lines(ROWS), {"benchmark_fields": "b=question,x"}, 'b.jsonl: no text in "x"'),
        ("b.jsonl", lines(ROWS), {"benchmark_fields": "c=question"}, 'benchmarks are "a", "b"'),
        ("b.jsonl", lines(ROWS), {"benchmark_options": "colour=red"}, 'one of "format"'),
        ("b.jsonl", lines(ROWS), {"benchmark_min_words": 14}, "from 2 to 13"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_unusable_benchmark_is_an_error(pages, tmp_path, name, data, options, message):
    good, bad = put(tmp_path / "a.jsonl", lines(ROWS)), put(tmp_path / name, data)
    with shell_spelling(), pytest.raises(tl.Error, match=message):
        search(pages, good, bad, **options)


def test_options_say_how_to_read_the_benchmarks(pages, tmp_path):
    put(tmp_path / "quiz.md", f"{LONG} é|{SHORT}".encode("cp1252"))
    with pytest.raises(tl.Error, match=r'benchmark_options="include=\*\.md"'):
        search(pages, tmp_path)
    options = {"include": ["*.md"], "encoding": "cp1252", "split_on": "|"}
    assert set(search(pages, tmp_path, benchmark_options=options).drops) == {1, 2}


def test_boilerplate_and_runs_of_numbers_drop_no_page(tmp_path):
    rng = random.Random(0)
    instruction, preface = sentence(rng, 15), sentence(rng, 20)
    stock, passage = "Which one of the following statements is not true?", sentence(rng, 40)
    numbers = " ".join(map(str, range(1, 31)))
    questions = [f"{preface} {sentence(rng, 9)}" for _ in range(150)] + [stock] * 11
    questions += [f"Sum these: {numbers}, {'ha ' * 20}"]
    records = [
        {"instruction": instruction, "question": question, "answer": str(number)}
        | ({"passage": passage} if number < 12 else {})
        for number, question in enumerate(questions)
    ]
    innocent = [instruction, preface, stock, f"May\n{numbers}", "ha " * 30]
    data = corpus(tmp_path, [*innocent, questions[7], questions[-1], passage])
    drops, hits, _ = search(data, put(tmp_path / "quiz.jsonl", lines(records)))
    assert set(drops) == {5, 6, 7}
    assert hits["quiz"].unsearched == {"boilerplate": 11}
    assert hits["quiz"].ignored_ngrams["boilerplate"] == 3 + 8 * 150 + 1


def test_a_text_that_drops_much_of_the_corpus_gets_a_warning(tmp_path):
    data = corpus(tmp_path, [f"Page {number}. {ANSWER}" for number in range(60)])
    with pytest.warns(UserWarning, match="drops 60 of 60 documents.*record 1.*Venus turns"):
        search(data, put(tmp_path / "quiz.jsonl", jsonl([ANSWER])))


def test_a_short_question_is_found_with_its_choices(tmp_path):
    record = {"answer": "B", "choices": ["Quito", "Lima", "La Paz", "Bogotá"], "question": TINY}
    plain, lettered = "Quito / Lima / La Paz / Bogotá", "(a) Quito (b) Lima (c) La Paz (d) Bogotá"
    data = corpus(tmp_path, [TINY, lettered, f"{TINY} {plain}", f"{TINY}\n{lettered}"])
    with pytest.warns(UserWarning, match="only with their answers: 1"):
        drops, hits, _ = search(data, put(tmp_path / "quiz.jsonl", lines([record])))
    assert set(drops) == {2, 3}
    assert (hits["quiz"].found, hits["quiz"].joined) == (1, 1)


def test_a_script_without_spaces_needs_twice_as_many_letters(tmp_path):
    question = "中华人民共和国国务院新闻办公室在哪一年发布了第一份关于气候变化的白皮书"
    data = corpus(tmp_path, [f"据{question[:15]}消息", f"请问{question[:20]}\n{question[20:]}呢"])
    assert set(search(data, put(tmp_path / "quiz.jsonl", jsonl([question]))).drops) == {1}


def test_a_lossy_tokenizer_finds_what_it_can_spell_and_never_matches_unknown_tokens(tmp_path):
    accented = "Où se trouve le café préféré de l'élève qui étudie à Montréal cet été ?"
    unknown = "Tell me what the sign {} means when it stands in front of a number."
    texts = [accented, unknown.format("🦜"), unknown.format("🦩")]
    data = corpus(tmp_path, texts, tokenizer="bert-base-uncased")
    drops, hits, _ = search(data, put(tmp_path / "quiz.jsonl", jsonl(texts[:2])))
    assert {page: item.text for page, (_, item) in drops.items()} == {0: accented}
    assert hits["quiz"].unsearched == {"unknown tokens": 1}


def test_a_rerun_scores_only_new_shards_until_the_benchmarks_change(tmp_path, limits):
    limits(group_files=1)
    put(tmp_path / "in/a.jsonl", jsonl(PAGES[:2]))
    file = put(tmp_path / "quiz.jsonl", lines(ROWS))
    assert search(build(tmp_path / "in", tmp_path / "data"), file).scored == 1
    put(tmp_path / "in/b.jsonl", jsonl(PAGES[2:]))
    data = build(tmp_path / "in", tmp_path / "data")
    drops, _, scored = search(data, moved := file.rename(tmp_path / "exam.jsonl"))
    assert (set(drops), scored, drops[1][1].benchmark) == ({1, 2}, 1, "exam")
    drops, _, scored = search(data, put(moved, jsonl([ANSWER])))
    assert (set(drops), scored) == ({3}, 2)


def test_a_drop_is_shown_with_its_item_after_the_benchmark_is_gone(pages, tmp_path, capsys):
    file, out = put(tmp_path / "quiz.jsonl", lines(ROWS)), str(tmp_path / "kept")
    flags = ["--decontaminate", str(file), "--benchmark-fields", "quiz=question"]
    with pytest.raises(SystemExit, match="0"):
        cli.main(["curate", storage_of(pages).location, "--out", out, *flags])
    file.unlink()
    assert tl.open(out).dropped().select(["document", "value"]).to_pydict() == {
        "document": [1, 2],
        "value": [1.0, 1.0],
    }
    with pytest.raises(SystemExit, match="0"):
        cli.main(["show", out, "--dropped"])
    printed = "".join(capsys.readouterr())
    assert '2 documents with 2 of its 2 items; fields "question"' in printed
    assert "quiz: quiz.jsonl, record 2" in printed
    assert SHORT in printed


def test_a_worker_on_another_machine_fetches_the_index_once(pages, tmp_path, monkeypatch):
    options = DecontaminationOptions(decontaminate=put(tmp_path / "quiz.jsonl", lines(ROWS)))
    with Runner() as runner:
        sent = pickle.dumps(Decontamination(options, storage_of(pages)).measure(runner.scratch))
        monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path / "other machine"))
        for _ in range(2):
            result = pickle.loads(sent).measure(Texts.from_strings(PAGES))
            assert result["matches"].tolist() == [0, 1, 1, 0, 0]
            shutil.rmtree(runner.scratch.location, ignore_errors=True)
    assert len(sent) < 2000


@pytest.mark.parametrize(
    "turn",
    [
        "<|im_start|>{{ m.role }}\n{{ m.content }}<|endoftext|>\n",
        "<|{{ m.role }}|>\n<think>\n\n</think>\n{{ m.content }}<|endoftext|>",
        "### {{ m.role | title }}: {{ m.content }}<|endoftext|>\n",
    ],
)
def test_a_short_question_is_found_with_its_answer_in_the_next_turn(tmp_path, turn):
    def chat(*texts):
        turns = zip(("user", "assistant"), texts, strict=True)
        return {"messages": [{"role": role, "content": text} for role, text in turns]}

    item = {"question": TINY, "answer": "It is Lima."}
    template = put(tmp_path / "t.jinja", "{% for m in messages %}" + turn + "{% endfor %}")
    file = put(tmp_path / "a.jsonl", lines([chat(TINY, "Ask me later."), chat(*item.values())]))
    data = build(file, tmp_path / "d", tokenizer="bytes", chat_template=template)
    assert list(search(data, put(tmp_path / "b.jsonl", lines([item, *ROWS]))).drops) == [1]

import json
import os
import pickle
import re
import shutil
import warnings
from collections import Counter

import pytest

import tokenloom as tl
from tests.limits import limited
from tests.loading.support import take
from tests.support import build, contents, jsonl, manifest_of, put, python, save_manifest, texts_of
from tokenloom.cli import main

QUESTION = "which of the seven rivers that cross the old valley runs dry in every third summer"


def page(number, words=40):
    """Words that no other page has."""
    return " ".join(f"w{'abcdefghij'[n % 10]}{number}x{n}" for n in range(words))


def pages():
    texts = [page(number, 5 if number % 10 == 3 else 40) for number in range(150)]
    texts[20] += f" {QUESTION.upper()}"
    return [*texts, *texts[:30:2], *(f"{text} <b>more</b>" for text in texts[40:70:3])]


def write_pages(folder, texts):
    rows = ({"text": text, "n": n, "id": n} for n, text in enumerate(texts))
    return put(folder / "a.jsonl", "\n".join(map(json.dumps, rows)))


def options_in(folder):
    rules = {"rules": {"few-words": 10}, "where": "n % 7 != 1", "dedup": "near"}
    return rules | {"decontaminate": folder / "quiz.jsonl", "quiet": True}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A dataset of two splits and several pieces, curated by every kind of rule."""
    folder = tmp_path_factory.mktemp("curated")
    put(folder / "quiz.jsonl", jsonl(["nothing " * 3 + page(999), QUESTION], "question"))
    build(write_pages(folder, pages()), folder / "web", keep="n", val_fraction=0.2, val_key="id")
    shutil.copytree(folder / "web", folder / "unscored")
    with limited(curated_documents=50, view_lot=1, bits_in_memory=1):
        tl.curate(folder / "web", folder / "kept", **options_in(folder))
    return folder


@pytest.fixture
def fresh(made, tmp_path, limits):
    limits(curated_documents=50)
    shutil.copytree(made / "unscored", tmp_path / "web")
    return tmp_path


def slow_drops(splits):
    """Apply `options_in` to each (text, n), in the order of the splits."""
    found, kept = {name: [] for name in splits}, {}
    for name, documents in splits.items():
        for index, (text, n) in enumerate(documents):
            twin = kept.get(key := text.removesuffix(" <b>more</b>"))
            if len(text.split()) < 10:
                found[name].append((index, "few-words", None, None))
            elif n % 7 == 1:
                found[name].append((index, "where n % 7 != 1", None, None))
            elif QUESTION in text.lower():
                found[name].append((index, "contaminated", 2, "quiz.jsonl"))
            elif twin:
                found[name].append(
                    (index, f"{'exact' if twin[0] == text else 'near'} duplicate", *twin[1:])
                )
            else:
                kept[key] = text, index, name
    return found


def documents_of(data):
    return list(zip(texts_of(data), data.attributes("n")["n"].to_pylist(), strict=True))


def drops_of(kept):
    rows = kept.dropped().to_pylist()
    places = [row["match_in"] and os.path.basename(row["match_in"]) for row in rows]
    return [(r["document"], r["reason"], r["match"], p) for r, p in zip(rows, places, strict=True)]


def test_both_splits_lose_what_a_slow_reference_drops_and_the_ledger_balances(made, limits):
    limits(drops_read_at_once=7)
    splits = {name: documents_of(tl.open(made / "web", split=name)) for name in ("val", "train")}
    expected, reasons = slow_drops(splits), Counter()
    for name, documents in splits.items():
        kept, gone = tl.open(made / "kept", split=name), {row[0] for row in expected[name]}
        assert drops_of(kept) == expected[name]
        assert documents_of(kept) == [own for n, own in enumerate(documents) if n not in gone]
        reasons.update(row[1] for row in expected[name])
    assert len(reasons) == 5 and any(row[3] == "val" for row in expected["train"])
    ledger = manifest_of(made / "kept")["ledger"]
    assert (ledger["read"], ledger["dropped"]) == (len(pages()), reasons)
    assert ledger["kept"] == len(pages()) - reasons.total()
    assert not tl.check(made / "kept")["damaged"]


def test_each_drop_has_the_value_that_decided(made):
    documents = documents_of(tl.open(made / "web"))
    for row in tl.open(made / "kept").dropped().to_pylist():
        text, n = documents[row["document"]]
        words = len(re.findall(r"\w+", text))
        values = {"few": words, "where": n, "contaminated": 1, "exact": 1, "near": 36 / 39}
        if not (row["reason"] == "few-words" and "<b>" in text):  # spaCy has its own way with tags
            assert row["value"] == pytest.approx(values[re.match("[a-z]+", row["reason"])[0]])


def test_a_curated_view_gives_the_batches_of_a_copy_also_in_another_process(made, tmp_path):
    kept = pickle.loads(pickle.dumps(tl.open(made / "kept", split="val")))
    options = {"seq_len": 32, "global_batch_size": 4, "pad_id": 0}
    copy = tl.write(kept, tmp_path / "copy")
    assert take(tl.Loader(kept, **options), 9) == take(tl.Loader(copy, **options), 9)


def test_a_view_is_curated_by_its_own_indices_and_loses_to_the_validation_split(made, fresh):
    view = tl.open(fresh / "web").where("n % 5 != 4")[10:]
    kept = tl.curate(view, fresh / "kept", **options_in(made))
    val = documents_of(tl.open(fresh / "web", split="val"))
    in_val = {text.removesuffix(" <b>more</b>"): n for n, (text, _) in reversed([*enumerate(val)])}
    documents, found = documents_of(view), drops_of(kept)
    alone = {row[0]: row for row in slow_drops({"train": documents})["train"]}
    for index, (text, _) in enumerate(documents):
        twin = in_val.get(text.removesuffix(" <b>more</b>"))
        if twin is not None and "duplicate" in alone.get(index, (0, "duplicate"))[1]:
            alone[index] = (
                index,
                f"{'exact' if val[twin][0] == text else 'near'} duplicate",
                twin,
                "val",
            )
    assert found == sorted(alone.values()) and {"val", "train"} <= {row[3] for row in found}
    with pytest.raises(tl.Error, match='no "val" split'):
        tl.open(fresh / "kept", split="val")


def test_a_curated_view_can_be_curated_again_but_its_parts_have_no_drops(made, tmp_path):
    kept = tl.open(made / "kept", split="val")
    again = tl.curate(kept, tmp_path / "again", where="n >= 30", quiet=True)
    assert documents_of(again) == [own for own in documents_of(kept) if own[1] >= 30]
    assert len(tl.open(tmp_path / "again")) > len(again)
    for data in (kept[1:], kept[1:].save(tmp_path / "part"), tl.open(made / "web")):
        with pytest.raises(tl.Error, match="no list of dropped documents"):
            data.dropped()
    assert manifest_of(tmp_path / "part")["requires"] == ["view"]


def test_the_copy_in_other_data_wins_and_is_shown_until_that_is_gone(tmp_path, capsys):
    books = build(put(tmp_path / "b.jsonl", jsonl(map(page, [7, 8, 9, 1]))), tmp_path / "books")
    web = build(put(tmp_path / "w.jsonl", jsonl(map(page, [0, 1, 2, 7]))), tmp_path / "web")
    kept = tl.curate(web, tmp_path / "kept", dedup="exact", against=books[1:], quiet=True)
    assert drops_of(kept) == [(1, "exact duplicate", 3, "books")]
    assert books.text(3) == web.text(1)
    assert "b.jsonl, record 4" in printed(capsys, "show", tmp_path / "kept", "--dropped")
    shutil.rmtree(tmp_path / "books")
    assert "moved or changed" in printed(capsys, "show", tmp_path / "kept", "--dropped")


def test_other_data_wins_with_all_its_splits_whether_it_is_a_path_or_open(made, fresh):
    train, val = (tl.open(fresh / "web", split=name) for name in ("train", "val"))
    texts = [train.text(0), val.text(0), page(998), page(999)]
    new = build(put(fresh / "new.jsonl", jsonl(texts)), fresh / "new")
    for other, left in (
        (fresh / "web", texts[2:]),
        (train, texts[2:]),
        (val, [texts[0], *texts[2:]]),
    ):
        kept = tl.curate(new, fresh / "kept", dedup="exact", against=other, quiet=True)
        assert texts_of(kept) == left


def test_another_tools_tokens_are_curated_and_their_folder_is_left_alone(tmp_path, capsys):
    web = build(put(tmp_path / "w.jsonl", jsonl(map(page, [0, 1, 0]))), tmp_path / "web")
    tl.convert(web, tmp_path / "flat/web", to="megatron")
    before, out = contents(tmp_path / "flat"), tmp_path / "kept"
    flags = "curate", tmp_path / "flat/web", "--out", out, "--dedup", "exact"
    assert "no tokenizer" in printed(capsys, *flags, status=2)
    printed(capsys, *flags, "--tokenizer", "bytes")
    assert texts_of(tl.open(out)) == [page(0), page(1)] and contents(tmp_path / "flat") == before
    assert printed(capsys, "show", out, "--dropped").count(page(0)) == 2
    assert tl.open(out).attributes("word_count")["word_count"].to_pylist() == [40, 40]


def test_workers_and_parts_give_the_same_bytes(made, fresh, limits):
    tl.curate(fresh / "web", fresh / "kept", workers=2, **options_in(made))
    assert contents(fresh / "kept") == contents(made / "kept")
    shutil.rmtree(fresh / "web/measures"), shutil.rmtree(fresh / "kept")
    options = options_in(made)
    results = [tl.curate(fresh / "web", fresh / "kept", part=(n, 3), **options) for n in (2, 0, 1)]
    assert [result is None for result in results] == [True, True, False]
    assert contents(fresh / "kept") == contents(made / "kept")


KILLED = """
import os, sys, tokenloom as tl
from tokenloom.curation import pieces
pieces.PIECE_DOCUMENTS, replace, calls = 50, os.replace, []

def replace_or_die(source, target):
    if "web/measures" in str(target):
        calls.append(target)
    if len(calls) == 6:
        os.kill(os.getpid(), 9)
    replace(source, target)

os.replace = replace_or_die
tl.curate("web", "kept", rules={"few-words": 10}, dedup="near", decontaminate=sys.argv[1])
"""


def test_after_a_kill_and_damage_only_what_is_missing_is_scored_again(made, fresh):
    assert python(KILLED, made / "quiz.jsonl", cwd=fresh).returncode == -9
    done = {path: path.stat().st_mtime_ns for path in fresh.glob("web/measures/??/*")}
    assert len(done) == 5
    tl.curate(fresh / "web", fresh / "kept", **options_in(made))
    assert {path: path.stat().st_mtime_ns for path in done} == done
    assert contents(fresh / "kept") == contents(made / "kept")
    for number, path in enumerate(sorted(fresh.glob("web/measures/??/*"))):
        data = path.read_bytes()
        path.write_bytes([b"", data[:60], data[:-300] + data[-300:][::-1]][number % 3])
    tl.curate(fresh / "web", fresh / "kept", **options_in(made))
    assert contents(fresh / "kept") == contents(made / "kept")


def test_a_rerun_scores_only_new_shards_and_pruning_removes_old_scores(tmp_path, limits, capsys):
    limits(group_files=1, group_bytes=2)
    for name in range(3):
        put(tmp_path / f"in/{name}.jsonl", jsonl([page(name), page(name + 9, 5)]))
    flags = "curate", tmp_path / "web", "--out", tmp_path / "kept", "--json", "--rule"

    def scored(rule):
        return json.loads(printed(capsys, *flags, rule))["pieces"]["scored"]

    build(tmp_path / "in", tmp_path / "web")
    assert (scored("few-words=10"), scored("few-words=2")) == (3, 0)
    put(tmp_path / "in/1.jsonl", jsonl([page(5)]))
    build(tmp_path / "in", tmp_path / "web", prune=True)
    assert len([*tmp_path.glob("web/measures/??/*")]) == 3  # the view still needs its version
    assert scored("few-words=10") == 1
    build(tmp_path / "in", tmp_path / "web", prune=True)
    assert len([*tmp_path.glob("web/measures/??/*")]) == 3 and scored("few-words=3") == 0


def test_a_dataset_whose_scores_cannot_be_written_beside_it_uses_the_cache(fresh):
    put(fresh / "web/measures", "")
    assert len(tl.open(fresh / "web").where("word_count < 10")) > 5


def test_one_rule_can_be_changed_or_turned_off_and_keeps_its_reason(made, tmp_path):
    changes = ["few-words=10", "few_stop_words = off", "few-punctuated-lines=0", "short-lines=1"]
    web = tl.open(made / "web")
    options = {"filters": ["fineweb", "gopher-quality"], "rules": changes, "quiet": True}
    rows = tl.curate(web, tmp_path / "k", **options).dropped().to_pylist()
    short = [n for n, text in enumerate(texts_of(web)) if len(text.split()) < 10]
    assert [(row["document"], row["reason"]) for row in rows] == [(n, "few-words") for n in short]
    rules = [rule["keeps"] for rule in manifest_of(tmp_path / "k")["curation"]["rules"]]
    assert rules[0] == "punctuated_line_fraction >= 0" and "word_count >= 10" in rules


def test_removing_most_is_a_warning_and_removing_all_an_error_that_names_the_rules(made, tmp_path):
    with pytest.warns(UserWarning, match=r'"where n < 60" removed 115 of 175 documents \(66%\)'):
        tl.curate(made / "web", tmp_path / "k", where="n < 60", quiet=True)
    before = contents(tmp_path / "k")
    with pytest.raises(tl.Error, match=r"No documents .*\(few-words: \d+, where n < 0: \d+\)"):
        tl.curate(made / "web", tmp_path / "k", rules=["few-words=10"], where="n < 0")
    assert contents(tmp_path / "k") == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to do"),
        ({"filters": "gopher"}, "must be one of"),
        ({"rules": {"few-word": 3}}, 'Did you mean "few-words"'),
        ({"rules": {"word_count": 3}}, "few-words or many-words"),
        ({"rules": "few-words"}, "a rule and its limit"),
        ({"rules": {"few-words": "nan"}}, "a number, on or off"),
        ({"rules": {"curly-bracket": 3}}, "takes on or off"),
        ({"filters": "c4", "rules": {"newlines": "off"}}, 'belongs to the set "fineweb"'),
        ({"dedup": True}, "must be one of"),
        ({"dedup": "near", "threshold": 80}, "from 0.5 to 1"),
        ({"filters": "c4", "threshold": 0.7}, 'needs dedup="near"'),
        ({"filters": "c4", "against": "x"}, "needs dedup="),
        ({"where": "langauge == 'en'"}, 'Did you mean "language"'),
        ({"dedup": "near", "part": "3/3"}, "I/N"),
    ],
)
def test_wrong_options_are_refused_before_anything_is_written(made, tmp_path, options, message):
    with pytest.raises(tl.Error, match=re.escape(message)):
        tl.curate(made / "web", tmp_path / "k", **options)
    assert not (tmp_path / "k").exists()


def test_a_dataset_is_never_replaced_by_its_curated_view(fresh):
    with pytest.raises(tl.Error, match="holds a dataset"):
        tl.curate(fresh / "web", fresh / "web", dedup="exact")


def test_a_view_that_a_run_reads_is_never_replaced_by_its_result(fresh):
    kept = tl.curate(fresh / "web", fresh / "kept", dedup="exact", quiet=True)
    for data, against in [(fresh / "kept", ()), (kept[:9], ()), (fresh / "web", kept)]:
        with pytest.raises(tl.Error, match="a view that this run reads"):
            tl.curate(data, fresh / "kept", dedup="exact", against=against)
    assert tl.open(fresh / "kept").version == kept.version


def test_a_view_is_the_same_however_its_benchmarks_are_spelled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = [page(number) for number in range(6)]
    web = build(put(tmp_path / "w.jsonl", jsonl(texts)), tmp_path / "web")
    files = ["a/quiz.jsonl", "b/quiz.jsonl", "b/exam/test.jsonl"]
    for file, text in zip(files, texts, strict=False):
        put(tmp_path / file, jsonl([text]))
    spellings = [["a", "b"], ["./b/", "b/../a"], [tmp_path / "a", "a/*.jsonl", tmp_path / "b"]]
    views = [tl.curate(web, "kept", decontaminate=own, quiet=True) for own in spellings]
    assert len({view.version for view in views}) == 1
    assert views[-1].dropped()["match_in"].to_pylist() == [*files[:2], "exam/test.jsonl"]
    assert not any(str(tmp_path).encode() in data for data in contents(tmp_path / "kept").values())


def test_another_threshold_loads_neither_the_loader_nor_pandas_nor_numba(made, tmp_path):
    code = f"""
import sys
from tokenloom.cli import app_for
for words in ["curate", "--rule", "few-words=7"], ["select", "--where", "word_count > 7.5"]:
    words += [{str(tmp_path / "web")!r}, "--out", {str(tmp_path / "kept")!r}]
    app_for(words)(words, standalone_mode=False)
assert not {{"tokenloom.loading", "pandas", "numba"}} & set(sys.modules)
"""
    shutil.copytree(made / "unscored", tmp_path / "web")
    tl.open(tmp_path / "web").attributes("word_count")
    tl.open(tmp_path / "web", split="val").attributes("word_count")
    assert (done := python(code)).returncode == 0, done.stderr
    assert len(tl.open(tmp_path / "kept")) < len(tl.open(tmp_path / "web"))


def test_a_reader_that_knows_no_splits_of_views_refuses_one(made, tmp_path):
    manifest = manifest_of(made / "kept")
    assert manifest["requires"] == ["view", "view splits"]
    del manifest["other_views"]
    save_manifest(tmp_path, manifest)
    with pytest.raises(tl.Error, match='needs support for "view splits"'):
        tl.open(tmp_path)


def test_computed_attributes_serve_datasets_and_views_and_change_no_version(fresh):
    web = tl.open(fresh / "web")
    sizes = list(map(len, texts_of(web)))
    assert web[7:8].attributes("char_count")["char_count"].to_pylist() == sizes[7:8]
    assert not (fresh / "web/measures").exists()  # one document is not worth its piece
    assert web[3::2].attributes("char_count", "n")["char_count"].to_pylist() == sizes[3::2]
    assert [*map(len, texts_of(web[5:].where("char_count < 99")))] == [
        n for n in sizes[5:] if n < 99
    ]
    assert web.attributes().column_names == ["n", "tokens"]
    assert tl.open(fresh / "web").version == web.version


def test_language_is_computed_unless_a_stored_field_has_that_name(tmp_path):
    texts = [
        "The weather was fine, and so we walked along the river until it grew dark.",
        "Das Wetter war schön, und so gingen wir am Fluss entlang, bis es dunkel wurde.",
    ]
    rows = (json.dumps({"text": text, "language": "xx", "word_count": 0}) for text in texts)
    plain = build(source := put(tmp_path / "a.jsonl", "\n".join(rows)), tmp_path / "plain")
    assert plain.attributes("language").to_pydict() == {"language": ["en", "de"]}
    kept = tl.curate(plain, tmp_path / "k", where="language == 'de'", quiet=True)
    assert texts_of(kept) == texts[1:] and kept.dropped()["value"].to_pylist() == [None]
    stored = build(source, tmp_path / "stored", keep=["language", "word_count"])
    assert len(stored.where("language == 'xx' and language_score > 0.5")) == 2
    options = {"where": "word_count == 0", "rules": {"few-words": 9}, "quiet": True}
    assert len(tl.curate(stored, tmp_path / "k", **options)) == 2


def printed(capsys, *arguments, status=0):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr("warnings.formatwarning", warnings.formatwarning)
        main(list(map(str, arguments)))
    out, err = capsys.readouterr()
    assert ended.value.code == status, err
    return err if status else out


def test_show_prints_a_dropped_document_beside_what_it_matched(made, capsys):
    web, rows = tl.open(made / "web"), tl.open(made / "kept").dropped().to_pylist()
    near = [row for row in rows if row["reason"] == "near duplicate"]
    show = "show", made / "kept", "--dropped"
    lines = printed(capsys, *show, "near-duplicate", "--json", "--examples", 0).splitlines()
    for row, entry in zip(near, map(json.loads, lines), strict=True):
        twin = tl.open(made / "web", split=row["match_in"]).text(row["match"])
        assert (entry["text"], entry["match"]["text"]) == (web.text(row["document"]), twin)
    told = "".join(printed(capsys, *show, "--split", s, "--limit", 150) for s in ("train", "val"))
    assert QUESTION.upper() in told and QUESTION in told and "keeps word_count >= 10" in told
    assert printed(capsys, *show, near[0]["document"]).count("--- document") == 1
    assert printed(capsys, *show, "where").count("--- document") == 3
    kept = min(set(range(len(web))) - {row["document"] for row in rows})
    assert "is kept" in printed(capsys, *show, kept, status=2)
    assert '"few-words"' in printed(capsys, *show, "nonsense", status=2)
    assert "needs --dropped" in printed(capsys, "show", made / "kept", "few-words", status=2)


def test_info_and_the_report_say_what_each_rule_removed(made, tmp_path, capsys):
    dropped, told = (
        manifest_of(made / "kept")["ledger"]["dropped"],
        printed(capsys, "info", made / "kept"),
    )
    assert all(re.search(rf"{re.escape(reason)} +{n} ", told) for reason, n in dropped.items())
    assert "with 1 of its 2 items" in told
    kept = tl.open(made / "kept")
    rules = tl.report(kept, tmp_path / "r.html", seq_len=64)["curation"]["rules"]
    counts = Counter(kept.dropped()["reason"].to_pylist())
    assert Counter({rule["reason"]: rule["documents"] for rule in rules}) == counts
    assert all(own["match"]["text"][:99] == own["text"][:99] for own in rules[-1]["examples"])
    page_text = (tmp_path / "r.html").read_text()
    assert "&lt;b&gt;more" in page_text and "<b>more" not in page_text

import json
import random
import re
from functools import cache

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import tokenloom as tl
from tests.support import build, jsonl, put, real_texts
from tokenloom.core.records import Texts
from tokenloom.curation.dedup import DedupInput, Deduplication
from tokenloom.curation.dedup.partitions import Partitions, as_rows, write_run
from tokenloom.curation.dedup.signatures import MinHashes
from tokenloom.curation.pieces import Runner
from tokenloom.store.dataset import storage_of


@cache
def real_words():
    """Real text, without the passages that repeat an earlier one."""
    words, seen = [], set()
    for word in re.findall("[a-z0-9]+", " ".join(real_texts()).lower()):
        if (shingle := (*words[-4:], word)) not in seen:
            seen.add(shingle)
            words.append(word)
    return words


def page(number, size=60):
    return real_words()[number * size : (number + 1) * size]


def edited(words, edits, rng):
    words = list(words)
    for _ in range(edits):
        words[rng.randrange(len(words))] = f"new{rng.randrange(10**9)}"
    return words


@cache
def shingles(text):
    words = re.findall(r"[^\W_]+", text.lower())
    return {hash(tuple(words[at : at + 5])) for at in range(len(words) - 4)}


def jaccard(one, other):
    ours, theirs = shingles(one), shingles(other)
    shared = len(ours & theirs)
    return shared / max(len(ours) + len(theirs) - shared, 1)


def slow_drops(texts, threshold):
    """Hold each text against every kept one."""
    kept, dropped = [], set()
    for number, text in enumerate(texts):
        if any(text == other or jaccard(text, other) >= threshold for other in kept):
            dropped.add(number)
        else:
            kept.append(text)
    return dropped


@pytest.fixture
def write(tmp_path):
    def write(documents, tokenizer="bytes"):
        ids = [list(own.encode()) if isinstance(own, str) else own for own in documents]
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return storage_of(tl.write(ids, folder, tokenizer=tokenizer))

    return write


def search(*corpora, threshold=0.8, **options):
    """Return {(corpus, document): (is exact, value, (corpus, twin))}, and the findings."""
    corpora = [own if isinstance(own, DedupInput) else DedupInput(own) for own in corpora]
    finder, drops = Deduplication(corpora, threshold), []
    with Runner(**options) as runner:
        for corpus, *columns in finder.drops(runner):
            rows = zip(*(column.tolist() for column in columns), strict=True)
            drops += [((corpus, d), (exact, value, (c, t))) for d, exact, value, c, t in rows]
        assert not [name for name in runner.scratch.names() if name != ".partial"]
    assert [key for key, _ in drops] == sorted(dict(drops))
    return dict(drops), finder.findings


def require_true_twins(drops, texts, threshold):
    for (_, document), (is_exact, value, (_, twin)) in drops.items():
        assert twin < document
        assert (0, twin) not in drops
        assert is_exact == (texts[document] == texts[twin])
        assert value == (1 if is_exact else jaccard(texts[document], texts[twin])) >= threshold


@cache
def families():
    """Pages with copies, with edits, and with edits of those, in a random order."""
    rng, pages = random.Random(1), []
    for number in range(25):
        family = [page(number, 90)]
        for _ in range(rng.choice([0, 1, 3, 20])):
            family.append(edited(rng.choice(family), rng.choice([0, 1, 1, 2, 4]), rng))
        pages += family
    texts = [
        *map(" ".join, pages),
        "",
        "",
        "so short",
        "So short!",
        "so short",
        "la " * 9,
        "la " * 7,
    ]
    rng.shuffle(texts)
    return texts


@pytest.mark.parametrize("threshold", [0.5, 0.8, 0.9, 1])
def test_the_drops_are_those_of_comparing_each_text_with_every_kept_one(write, threshold):
    drops, findings = search(write(texts := families()), threshold=threshold)
    assert {document for _, document in drops} == slow_drops(texts, threshold)
    require_true_twins(drops, texts, threshold)
    assert (findings.capped, findings.warnings) == (0, [])


@pytest.mark.parametrize(("threshold", "shared"), [(0.5, 20), (0.6, 30), (0.8, 40), (0.95, 38)])
def test_pairs_exactly_at_the_threshold_are_found_and_none_just_under_it(write, threshold, shared):
    more, texts = round(shared / threshold) - shared, []
    for number in range(700):
        words = page(number)
        added = [f"x{number}y{at}" for at in range(more + (number >= 600))]
        texts += [" ".join(words[: shared + 4]), " ".join(words[: shared + 4] + added).upper()]
    assert jaccard(*texts[:2]) == threshold > jaccard(*texts[-2:])
    drops, _ = search(write(texts), threshold=threshold)
    assert len(drops) >= 0.98 * 600
    assert set(drops) <= {(0, 2 * number + 1) for number in range(600)}


def test_signatures_agree_as_often_as_texts_of_any_length_are_similar():
    for shared, size in ((1, 2), (30, 40), (200, 400), (900, 1000)):
        pages = [page(number, size + 4) for number in range(40)]
        both = [" ".join(words[: own + 4]) for words in pages for own in (shared, size)]
        signatures = MinHashes().measure(Texts.from_strings(both))["signature"]
        agreement = (signatures[::2] == signatures[1::2]).mean()
        assert agreement == pytest.approx(shared / size, abs=0.025)


def test_a_text_stays_if_it_only_resembles_one_that_went(write):
    texts = [" ".join(real_words()[start : start + 104]) for start in (0, 8, 16)]
    drops, _ = search(write([*texts, texts[1]]))
    assert drops == dict.fromkeys([(0, 1), (0, 3)], (False, 92 / 108, (0, 0)))


def test_protected_data_beats_validation_which_beats_training(write):
    a, b, c, d = (" ".join(page(number)) for number in range(4))
    words = {word: id_ for id_, word in enumerate(dict.fromkeys(f"{a} {d}".split()))}
    other = Tokenizer(models.WordLevel(words | {"<unk>": len(words)}, unk_token="<unk>"))
    other.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    books = write([other.encode(text).ids for text in (a, a, d)], other)
    drops, findings = search(
        DedupInput(books, np.packbits([1, 1, 0], bitorder="little"), protected=True),
        write([b, a.title(), b]),
        DedupInput(write([c, b + " more", a, c, c, d]), np.array([0b111110], np.uint8)),
    )
    assert drops == {
        (1, 1): (False, 1, (0, 0)),
        (1, 2): (True, 1, (1, 0)),
        (2, 1): (False, 56 / 57, (1, 0)),
        (2, 2): (True, 1, (0, 0)),
        (2, 4): (True, 1, (2, 3)),
    }
    assert not findings.warnings


def test_unknown_tokens_never_make_pages_equal(write):
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(100)}, unk_token="w0"))
    known = list(range(1, 100))
    documents = [[0], [0], [0] * 50 + known[:9], [0] * 50 + known[:9], [*known, 0], [*known, 0]]
    drops, findings = search(write(documents, tokenizer))
    assert drops == {(0, 5): (False, 95 / 97, (0, 4))}
    assert "left out 6 documents with unknown tokens" in findings.warnings[0]


@pytest.mark.parametrize(
    ("column", "one", "other"),
    [("weights", [0, 1, 1, 1], [0, 0, 1, 1]), ("label", 0, 1), ("chosen_length", 1, 2)],
)
def test_equal_ids_with_other_weights_labels_or_sides_are_no_copies(write, column, one, other):
    data = write([{"ids": list(b"abcd"), column: value} for value in (one, other, other, one)])
    drops, _ = search(data, threshold=None)
    assert drops == {(0, 2): (True, 1, (0, 1)), (0, 3): (True, 1, (0, 0))}
    drops, findings = search(DedupInput(write(["abcd"]), protected=True), data, threshold=None)
    assert {twin for _, _, (twin, _) in drops.values()} == {1}
    assert findings.warnings[0].startswith("No document counts as an exact copy of one in")


def test_a_shared_system_prompt_is_no_similarity(tmp_path):
    def chat(system, question, answer):
        turns = zip(("system", "user", "assistant"), (system, question, answer), strict=True)
        return {"messages": [{"role": role, "content": " ".join(words)} for role, words in turns]}

    long, q, a = page(1, 500), page(0, 10), page(1, 40)
    records = [chat(long, q, a), chat(long, page(9, 10), page(9, 11)), chat(page(3), q, a)]
    source = put(tmp_path / "chat.jsonl", "\n".join(map(json.dumps, [*records, records[1]])))
    template = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}{{ eos_token }}{% endfor %}"
    data = build(source, tmp_path / "data", chat_template=put(tmp_path / "a.jinja", template))
    drops, _ = search(storage_of(data))
    assert drops == {(0, 2): (False, 1, (0, 0)), (0, 3): (True, 1, (0, 1))}


def test_copies_and_near_copies_of_one_page_cost_about_one_comparison_each(write):
    words = " ".join(page(0))
    texts = [f"{words} {number % 1500}" for number in range(3000)]
    drops, findings = search(write(texts))
    assert {twin for _, _, twin in drops.values()} == {(0, 0)}
    assert (len(drops), findings.capped) == (2999, 0)
    assert findings.compared < 2 * 1500


def test_near_copies_of_a_page_that_went_still_go(write):
    words = real_words()
    texts = [" ".join(words[:104]), " ".join(words[9:113])]
    texts += [" ".join([*words[14:118], str(number)]) for number in range(400)]
    drops, findings = search(write(texts))
    assert set(range(402)) - {document for _, document in drops} == {0, 2}
    assert findings.capped == 0


@cache
def crowd():
    """Pages of one template, which nearly all stay, among the families."""
    rng = random.Random(2)
    texts = [" ".join(edited(page(90), rng.choice([1, 2, 2, 2]), rng)) for _ in range(450)]
    return [*texts[:200], *families(), *texts[200:]]


def test_comparisons_in_a_crowd_are_capped_and_reported(write):
    drops, findings = search(write(texts := crowd()))
    require_true_twins(drops, texts, 0.8)
    kept = [text for number, text in enumerate(texts) if (0, number) not in drops]
    assert len(slow_drops(kept, 0.8)) < findings.capped < len(kept)
    assert f"kept {findings.capped} documents without comparing" in findings.warnings[0]


def test_the_result_is_the_same_in_small_lots_of_many_shards(write, limits):
    expected = search(write(crowd()))
    limits(dedup_rows=1500, dedup_tokens=100_000, shard_documents=37)
    assert search(write(crowd())) == expected


def test_the_result_is_the_same_on_workers(write, limits):
    limits(shard_documents=70)
    expected = search(data := write(families()), threshold=None)
    limits(dedup_rows=len(families()) - 1, dedup_seconds=0)
    assert search(data, threshold=None, workers=2) == expected


def test_the_result_is_the_same_in_threads(write, limits):
    limits(shard_documents=70, dedup_rows=900)
    assert search(write(families()), workers=4) == search(write(families()), workers=1)


def test_another_threshold_scores_nothing_again(tmp_path):
    data = storage_of(build(put(tmp_path / "a.jsonl", jsonl(families())), tmp_path / "data"))
    for threshold, scored in ((0.8, 1), (0.6, 0), (None, 0)):
        with Runner() as runner:
            assert list(Deduplication([DedupInput(data)], threshold).drops(runner))
            assert runner.scored == scored


def test_a_run_with_other_filters_finds_what_a_first_run_would(write):
    halves = np.packbits(np.arange(len(families())) % 2)
    first, second = write(families()), write(families())
    assert search(DedupInput(first, halves)) != search(first) == search(second)
    assert search(DedupInput(second, halves)) == search(DedupInput(first, halves))


def test_near_deduplication_of_preferences_warns_that_prompts_are_shared(write):
    _, findings = search(write([{"ids": list(b"abcd"), "label": 1}]))
    assert findings.warnings[0].startswith("The answers to one prompt count as near duplicates")


def test_data_without_documents_that_take_part_has_no_drops(write):
    assert search(DedupInput(write(["a", "a"]), np.zeros(1, np.uint8)))[0] == {}


def test_partitions_stay_small_and_in_order_however_the_keys_are_spread(limits):
    limits(dedup_rows=100)
    numbers = np.random.default_rng(0).geometric(1 / 300, 1000) << 44
    rows = as_rows(numbers, np.arange(1000))
    with Runner() as runner:
        runs = [write_run(runner.scratch, part)[0] for part in np.split(rows, 10)]
        with Partitions(runner, runs, key_bits=20) as tasks:
            parts = [task.read() for task in tasks]
    assert max(map(len, parts)) <= 100
    in_order = np.concatenate([part[np.argsort(part[:, 0], kind="stable")] for part in parts])
    assert in_order[:, 1].tolist() == np.argsort(numbers, kind="stable").tolist()

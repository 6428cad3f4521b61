"""Unknown tokens, and control tokens that stay text, are counted by builds and by `check`."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import numba  # noqa: F401 - the compiled sieve runs only where numba is loaded
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

import tokenloom as tl
from tests.limits import limited
from tests.support import build, cli, jsonl, manifest_of, put, reference_ids, tar
from tokenloom.building.build import run_build
from tokenloom.building.options import BuildOptions
from tokenloom.core.records import Texts
from tokenloom.tokenization.searching import Search

T5, SMOL = "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
END = "<|endoftext|>"
SPELLED = "control tokens spelled out"


def counts_of(folder):
    return manifest_of(folder)["ledger"]["tokenizing"]


def findings_of(folder, **options):
    return {found["name"]: found for found in tl.check(folder, **options)["findings"]}


def summary_of(sources, out, **options):
    options = {"tokenizer": "bytes", "quiet": True, **options}
    return str(run_build(BuildOptions(sources, out, **options)))


def assert_found_as_by_find(strings, texts):
    search = Search(string.encode() for string in strings)
    owners, which = search.first_in_each(Texts.from_strings(texts))
    expected = {
        i: min(hits)[2]
        for i, text in enumerate(texts)
        if (hits := [(text.find(s), len(s), s) for s in strings if s in text])
    }
    assert dict(zip(owners, (search.strings[i].decode() for i in which), strict=True)) == expected


@pytest.mark.parametrize("compiles_after", [0, 1 << 40])
@settings(max_examples=150)
@given(
    st.lists(st.text("<|s>é", min_size=1, max_size=6), max_size=5),
    st.lists(st.text("<|s>é \0", max_size=90), max_size=8),
    st.sampled_from([5, 70, 1000]),
)
def test_the_search_agrees_with_str_find(compiles_after, strings, texts, chunk):
    with limited(searched_before_compiling=compiles_after, searched_at_once=chunk):
        assert_found_as_by_find(strings, texts)


@pytest.mark.parametrize("compiles_after", [0, 1 << 40])
def test_each_of_many_tokens_is_found_among_near_misses(compiles_after, limits):
    limits(searched_before_compiling=compiles_after)
    rng = random.Random(0)
    tokens = [f"<|reserved_{i}|>" for i in range(256)] + [f"[{i}]" for i in range(200)] + ["<s>"]
    noise = ["<td>", "</span>", "<|", "a[i]", "<|reserved_256|>", "<|reserved_1|", "[200]", "<s"]
    texts = [" ".join([*rng.choices(noise, k=9), t[:n]]) for t in tokens for n in (None, -1)]
    assert_found_as_by_find(tokens, [*texts, "<", "s>"])


def test_unknown_tokens_are_counted_by_the_build_and_found_by_check(tmp_path):
    texts = ["High tide", "明天早上退潮", "a { b } c", "dropped 潮 " * 30]
    unknown = [ids.count(2) for ids in reference_ids(T5, texts[:3])]
    assert unknown == [0, 1, 2]
    source, out = put(tmp_path / "a.jsonl", jsonl(texts)), tmp_path / "d"
    assert "unknown    3 tokens (" in summary_of(source, out, tokenizer=T5, max_tokens=30)
    found = findings_of(out)["unknown tokens"]
    assert (found["count"], [e["document"] for e in found["examples"]]) == (3, [1, 2])
    assert found["examples"][0]["text"].endswith("(a.jsonl, record 2): 1 of 3 tokens")
    tl.write(list(tl.open(out)), tmp_path / "ids")
    assert findings_of(tmp_path / "ids", tokenizer=T5)["unknown tokens"]["count"] == 3


def words(unknown):
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "?": 1, "</s>": 2}, unknown))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["</s>"])
    return tokenizer


def test_a_huge_document_is_counted_in_pieces(tmp_path, limits):
    limits(large_bytes=100, tokens_read_at_once=7, searched_at_once=64)
    build(put(tmp_path / "a.txt", "a b " * 99 + "</s>"), tmp_path / "d", tokenizer=words("?"))
    counts = counts_of(tmp_path / "d")
    assert (counts["unknown_tokens"], counts["spelled_out"]) == (102, {"</s>": 1})
    assert findings_of(tmp_path / "d")["unknown tokens"]["count"] == 102


def test_an_eos_that_is_also_the_unknown_token_is_not_counted(tmp_path):
    build(put(tmp_path / "a.txt", "a a"), tmp_path / "d", tokenizer=words("</s>"))
    assert counts_of(tmp_path / "d")["unknown_tokens"] == 0
    assert not findings_of(tmp_path / "d")


def test_preformatted_chat_keeps_its_ids_and_points_to_the_flag_that_mends_it(tmp_path):
    texts = ["plain", "<|im_start|>user\nWind?<|im_end|>\n"]
    command = "build", put(tmp_path / "a.jsonl", jsonl(texts)), "--out", tmp_path / "d"
    done = cli(*command, "--tokenizer", SMOL)
    said = 'control tokens as text in 1 document: "<|im_start|>"; --allow-special gives them'
    assert said in done.stdout + done.stderr
    assert tl.open(tmp_path / "d")[1].tolist() == [*reference_ids(SMOL, texts)[1], 2]
    checked = str(tl.check(tmp_path / "d"))
    assert f'{SPELLED}: 1\n  a.jsonl, record 2: "<|im_start|>"\n' in checked
    assert "allow_special=True" in checked
    assert "spelled" not in summary_of(command[1], command[3], tokenizer=SMOL, allow_special=True)
    assert tl.open(tmp_path / "d")[1][0] == 1 and not findings_of(tmp_path / "d")


def test_a_token_that_gets_its_id_anyway_is_not_spelled_out(tmp_path):
    data = build(put(tmp_path / "a.txt", "a </s> b"), tmp_path / "d", tokenizer=T5)
    assert data[0].tolist().count(1) == 2 and counts_of(tmp_path / "d")["spelled_out"] == {}


@pytest.mark.parametrize("workers", [1, 2])
def test_counts_and_origins_hold_across_units_splits_and_reruns(tmp_path, limits, workers):
    limits(range_bytes=200, block_bytes=64, group_bytes=2, worker_seconds=1e-9)
    texts = [f"text {i} {END * (i % 3) if i > 20 else ''}" for i in range(40)]
    put(tmp_path / "in/a.tar", tar({"x.jsonl": jsonl(["no", f"too long {END * 9}", END])}))
    put(tmp_path / "in/b.jsonl", jsonl(texts))
    for name in ("b.jsonl", "renamed.jsonl"):
        (tmp_path / "in/b.jsonl").rename(tmp_path / "in" / name)
        build(tmp_path / "in", tmp_path / "d", val_fraction=0.3, max_tokens=50, workers=workers)
        found = findings_of(tmp_path / "d")[SPELLED]
        assert found["count"] == 1 + sum(END in text for text in texts)
        origins = [tuple(example["origin"].values()) for example in found["examples"]]
        assert origins == [("a.tar", 3, "x.jsonl"), (name, 23, None), (name, 24, None)]


def test_in_conversations_only_the_messages_count(tmp_path):
    questions = ["Wind?", "What is <|im_end|>?", f"{END} and <|im_end|>"]
    chats = [
        [{"role": "user", "content": text}, {"role": "assistant", "content": "West."}]
        for text in questions
    ]
    source = put(tmp_path / "a.jsonl", jsonl(chats, "messages"))
    said = summary_of(source, tmp_path / "d", tokenizer=SMOL)
    assert "as text in 2 documents" in said and "allow_special" not in said
    assert counts_of(tmp_path / "d")["spelled_out"] == Counter(["<|im_end|>", END])
    assert list(findings_of(tmp_path / "d")) == [f"{SPELLED} in messages"]


def test_only_the_piece_of_a_dialogue_that_holds_the_token_counts(tmp_path):
    source = put(tmp_path / "a.tsv", f"1.0 {'a' * 9} EOS 1.0 {'b' * 9}\t1.0 {END}\n")
    assert len(build(source, tmp_path / "d", format="dialogpt", max_seq_len=24)) == 2
    assert counts_of(tmp_path / "d")["spelled_out"] == {END: 1}


def test_units_of_an_earlier_release_are_reused_and_not_claimed_as_counted(tmp_path, limits):
    limits(group_bytes=2)
    old = Path(__file__).parents[1] / "released" / "format_1_build"
    sources, out = shutil.copytree(old, tmp_path / "copy") / "in", tmp_path / "copy/out"
    missed = [f"{SPELLED} in 3 documents, since no build has counted them"]
    assert tl.check(out)["not_checked"] == missed
    assert "built 0, reused 3" in summary_of(sources, out)
    assert "tokenizing" not in json.dumps(manifest_of(out))
    put(sources / "yarn.txt", END)
    assert "in 1 document (only 1 of 4 documents were counted)" in summary_of(sources, out)
    assert tl.check(out)["not_checked"] == missed

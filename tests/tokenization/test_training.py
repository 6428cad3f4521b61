import json

import pytest
import tokenizers
import transformers

import tokenloom as tl
from tests.support import build, cli, contents, jsonl, put, real_texts, reference

META = ["[START]", "[END]", "[PAD]", "[MASK]", "[HOLE]", "[ENDHOLE]"]
TEXTS = [text[:3000] for text in real_texts()[:20]]
UNSEEN = " x = 日本語 🙂 [MASK] <0x41>\r\n\t"


def trained(folder, texts, **options):
    out = tl.train_tokenizer(
        put(folder / "a.jsonl", jsonl(texts)), folder / "t", quiet=True, **options
    )
    return tokenizers.Tokenizer.from_file(str(out / "tokenizer.json"))


def pieces(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False).tokens


@pytest.mark.parametrize("kind", ["bpe", "char", "word", "code"])
def test_it_is_deterministic_standard_and_loses_no_character(tmp_path, kind):
    options = {"kind": kind, "vocab_size": 600, "sample_chars": 20_000}
    tokenizer = trained(tmp_path / "1", TEXTS, **options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    path = put(tmp_path / "b.jsonl", jsonl(TEXTS[::-1]))
    assert cli("train-tokenizer", path, "--out", tmp_path / "2", *flags).returncode == 0
    assert contents(tmp_path / "1/t") == contents(tmp_path / "2")
    assert trained(tmp_path / "3", TEXTS, seed=1, **options).get_vocab() != tokenizer.get_vocab()
    first = 2 * (kind == "bpe")
    assert list(map(tokenizer.token_to_id, META)) == list(range(first, first + 6))
    assert tokenizer.get_vocab_size() <= 600
    data = build(
        put(tmp_path / "c.jsonl", jsonl([UNSEEN, "[MASK]"])),
        tmp_path / "d",
        tokenizer=tmp_path / "2",
    )
    assert data.text(0) == UNSEEN and first + 3 not in [*data[0], *data[1]]
    assert (data[0][0], data[0][-1]) == (first, first + 1)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "2").mask_token_id == first + 3


def test_each_kind_cuts_text_in_its_way(tmp_path):
    assert trained(tmp_path, ["abbccc"], kind="char").encode("cba").ids == [0, 6, 7, 8, 1]
    listed = put(tmp_path / "l.json", json.dumps({"opencl": {"tokens": ["in", "int", "t+", "zz"]}}))
    words = trained(tmp_path, ["int+in t+"], kind="word", token_list=listed)
    assert (pieces(words, "int+int+ int"), words.token_to_id("zz")) == (
        ["int", "+", "int", "+", " ", "int"],
        None,
    )
    code = trained(tmp_path, ['print(total<<=42,"if");'] * 2, kind="code")
    assert pieces(code, 'print total<<=42"if"pint') == [
        "print",
        "<0x20>",
        "total",
        "<<=",
        *'42"if"pint',
    ]
    bpe = trained(tmp_path, ["ﬁne fine"], kind="bpe")
    assert (pieces(bpe, "ﬁne"), bpe.id_to_token(0), bpe.id_to_token(1)) == (
        ["Ġfine"],
        "<|endoftext|>",
        "<|padding|>",
    )


def test_meta_tokens_are_added_to_a_pretrained_tokenizer_and_other_folders_are_kept(tmp_path):
    out = tl.train_tokenizer([], tmp_path / "t", base="gpt2", quiet=True)
    data = build(put(tmp_path / "a.txt", "Hello [HOLE]"), tmp_path / "d", tokenizer=out)
    assert data[0].tolist() == [*reference("gpt2").encode("Hello [HOLE]").ids, 50256]
    assert data.vocab_size == 50257 + 6
    with pytest.raises(tl.Error, match="holds other things"):
        tl.train_tokenizer([], tmp_path, base="gpt2")

import json
import shutil

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import tokenloom as tl
from tests.support import build, manifest_of, put, real_texts, reference, reference_ids


@pytest.fixture
def text(tmp_path):
    return put(tmp_path / "a.txt", "a b")


def words(folder, *special, template=None, **config):
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "b": 1, "?": 2}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(list(special))
    if template:
        ids = [(token, tokenizer.token_to_id(token)) for token in special]
        tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=ids)
    put(folder / "tokenizer.json", tokenizer.to_str())
    put(folder / "tokenizer_config.json", json.dumps(config))
    return folder


@pytest.mark.parametrize("form", ["folder", "tokenizer.json", "vocab.json", "merges.txt", "pair"])
def test_every_form_of_gpt2_gives_its_ids_and_mixes_with_the_others(form, tmp_path):
    folder = tmp_path / "tokenizer"
    folder.mkdir()
    for name in (
        ["tokenizer.json"] if form in ("folder", "tokenizer.json") else ["vocab.json", "merges.txt"]
    ):
        shutil.copy(hf_hub_download("gpt2", name), folder)
    text = real_texts()[0][:5000] + " #hash <|endoftext|>"
    source = put(tmp_path / "a.txt", text)
    data = build(source, tmp_path / "d", tokenizer=folder / form if "." in form else folder)
    assert data[0].tolist() == [*reference_ids("gpt2", [text])[0], 50256]
    assert data.text(0) == text
    assert str(tmp_path) not in (tmp_path / "d/manifest.json").read_text()
    tl.Mix({"a": data, "b": tl.write([[1]], tmp_path / "hub", tokenizer="gpt2")})


def test_a_tokenizer_object_is_used_and_left_unchanged(text, tmp_path):
    tokenizer = Tokenizer.from_str(reference("gpt2").to_str())
    tokenizer.enable_truncation(1)
    tokenizer.enable_padding(length=9)
    assert build(text, tmp_path / "d", tokenizer=tokenizer)[0].tolist() == [64, 275, 50256]
    assert tokenizer.truncation["max_length"] == 1


def test_bytes_needs_no_files(tmp_path):
    data = build(put(tmp_path / "a.txt", "é\r\n"), tmp_path / "d")
    assert (data[0].tolist(), data.text(0), data.vocab_size) == (
        [195, 169, 13, 10, 256],
        "é\r\n",
        257,
    )


@pytest.mark.parametrize(
    ("special", "setup", "options", "ids"),
    [
        (["<s>", "</s>"], {"template": "<s> $A </s>"}, {}, [3, 0, 1, 4]),
        (["<s>", "</s>"], {"template": "<s> $A", "eos_token": "</s>"}, {}, [3, 0, 1, 4]),
        (["<s>", "<e>"], {"bos_token": "<s>", "eos_token": {"content": "<e>"}}, {}, [0, 1, 4]),
        (["<s>", "<e>"], {"bos_token": "<s>", "eos_token": "<e>"}, {"bos": True}, [3, 0, 1, 4]),
        (["<cut>"], {"sep_token": "<cut>"}, {}, [0, 1, 3]),
        (["<s>", "</s>"], {"template": "<s> $A </s>"}, {"bos": False, "eos": "none"}, [0, 1]),
        (["<x>"], {}, {"eos": "<x>", "bos": 0}, [0, 0, 1, 3]),
        ([], {}, {"eos": "2"}, [0, 1, 2]),
    ],
)
def test_documents_get_one_bos_and_one_eos(text, tmp_path, special, setup, options, ids):
    folder = words(tmp_path / "t", *special, **setup)
    assert build(text, tmp_path / "d", tokenizer=folder, **options)[0].tolist() == ids


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, 'no end-of-document token.*eos="none"'),
        ({"eos": "</s>"}, "not in the vocabulary"),
        ({"eos": 99}, "not in the vocabulary"),
        ({"eos": "a", "bos": -1}, "not in the vocabulary"),
    ],
)
def test_an_unclear_or_unknown_eos_is_refused_before_any_work(text, tmp_path, options, message):
    with pytest.raises(tl.Error, match=message):
        build(text, tmp_path / "d", tokenizer=words(tmp_path / "t"), **options)
    assert not (tmp_path / "d").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", "{", "not a tokenizer.json"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("spiece.model", b"\x0a\xff\xfe", "not a text file"),
        ("vocab.json", "{}", "needs merges.txt beside it"),
    ],
)
def test_a_wrong_tokenizer_file_is_named(text, tmp_path, name, content, message):
    with pytest.raises(tl.Error, match=f"{name}.*{message}"):
        build(text, tmp_path / "d", tokenizer=put(tmp_path / "t" / name, content))


def test_a_pair_of_files_that_splits_text_another_way_is_refused(text, tmp_path):
    put(tmp_path / "t/vocab.json", '{"Ġ": 0}')
    put(tmp_path / "t/merges.txt", "")
    put(tmp_path / "t/tokenizer_config.json", '{"tokenizer_class": "Qwen2Tokenizer"}')
    with pytest.raises(tl.Error, match=r"tokenizer\.json instead"):
        build(text, tmp_path / "d", tokenizer=tmp_path / "t")


def test_a_missing_path_is_not_looked_for_on_the_hub(text, tmp_path):
    with pytest.raises(tl.Error, match="does not exist"):
        build(text, tmp_path / "d", tokenizer=tmp_path / "nowhere")


def test_the_dataset_keeps_a_copy_that_tokenizers_loads(text, tmp_path):
    build(text, tmp_path / "d", tokenizer=words(tmp_path / "t", "</s>"))
    checksum = manifest_of(tmp_path / "d")["tokenizer"]["checksum"]
    copy = Tokenizer.from_file(str(tmp_path / "d" / "tokenizer" / f"{checksum}.json"))
    assert copy.encode("b a").ids == [1, 0]

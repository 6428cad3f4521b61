import json
import re
import shlex
import shutil

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import tokenloom as tl
from benchmarks.real_tokenizers import original_file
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


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    return tmp_path_factory.mktemp("wheels")


def refusal(text, tokenizer):
    with pytest.raises(tl.Error) as caught:
        build(text, text.parent / "d", tokenizer=tokenizer)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("mistral", "tokenizer.model", "a SentencePiece model.*TokenizersBackend"),
        ("mistral", "own.model.v1", "a SentencePiece model.*TokenizersBackend"),
        ("llama3", "tokenizer.model", "a tiktoken file of Llama 3's size.*llama3.tokenizer"),
        ("llama4", "own.tiktoken", "a tiktoken file of Llama 4's size.*llama4.tokenizer"),
        ("tekken", "tekken.json", "Mistral's Tekken tokenizer.*convert_tekken_tokenizer"),
        ("tekken", "tokenizer.json", "Mistral's Tekken tokenizer"),
    ],
)
def test_another_kind_of_tokenizer_is_named_by_its_content(text, wheels, name, file, message):
    path = put(text.parent / "t" / file, original_file(name, wheels))
    said = refusal(text, path)
    assert re.match(f"{re.escape(str(path))}: {message}", said, re.DOTALL)
    assert refusal(text, path.parent) == said


def test_a_model_with_a_configuration_is_converted_by_its_own_class(text, tmp_path):
    (folder := tmp_path / "t").mkdir()
    for file in ("spiece.model", "config.json"):
        shutil.copy(hf_hub_download("google-t5/t5-small", file), folder)
    assert f"AutoTokenizer as T; T.from_pretrained({str(folder)!r})" in refusal(text, folder)


def test_an_unknown_tiktoken_file_needs_its_pattern(text, tmp_path):
    said = refusal(text, put(tmp_path / "t/ranks", "YQ== 0\r\nYg== 1\r\n"))
    assert "a tiktoken file, not" in said and "the model's pattern" in said


def test_the_advised_line_converts_a_vocabulary_in_any_folder(text, tmp_path, monkeypatch):
    (folder := tmp_path / 'it\'s "$HOME"').mkdir()
    shutil.copy(hf_hub_download(name := "google-bert/bert-base-uncased", "vocab.txt"), folder)
    python, flag, code = shlex.split(refusal(text, folder).splitlines()[-1])
    assert (python, flag) == ("python", "-c")
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    data = build(text, tmp_path / "d", tokenizer="converted")
    assert data[0].tolist() == reference(name).encode("a b").ids


def test_a_pair_of_files_that_splits_text_another_way_is_refused(text, tmp_path):
    put(tmp_path / "t/vocab.json", '{"Ġ": 0}')
    put(tmp_path / "t/merges.txt", "")
    put(tmp_path / "t/tokenizer_config.json", '{"tokenizer_class": "Qwen2Tokenizer"}')
    with pytest.raises(tl.Error, match=r"tokenizer\.json instead"):
        build(text, tmp_path / "d", tokenizer=tmp_path / "t")


def test_damage_to_a_pair_of_files_is_named(text, tmp_path):
    (folder := tmp_path / "t").mkdir()
    shutil.copy(hf_hub_download("gpt2", "vocab.json"), folder)
    with open(hf_hub_download("gpt2", "merges.txt"), "rb") as whole:
        put(folder / "merges.txt", b"".join(whole.readlines()[:-1000]))
    with pytest.warns(UserWarning, match="merges.txt: no merge makes 1,000 tokens"):
        build(text, tmp_path / "d", tokenizer=folder)
    put(folder / "merges.txt", "")
    assert "merges.txt: has no merges" in refusal(text, folder)
    put(folder / "vocab.json", '{"Ġ": "0"}')
    assert 'vocab.json: the id of "Ġ" is "0", not a whole number' in refusal(text, folder)


def test_a_missing_path_is_not_looked_for_on_the_hub(text, tmp_path):
    with pytest.raises(tl.Error, match="does not exist"):
        build(text, tmp_path / "d", tokenizer=tmp_path / "nowhere")


def test_the_dataset_keeps_a_copy_that_tokenizers_loads(text, tmp_path):
    build(text, tmp_path / "d", tokenizer=words(tmp_path / "t", "</s>"))
    checksum = manifest_of(tmp_path / "d")["tokenizer"]["checksum"]
    copy = Tokenizer.from_file(str(tmp_path / "d" / "tokenizer" / f"{checksum}.json"))
    assert copy.encode("b a").ids == [1, 0]

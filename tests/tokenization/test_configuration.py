"""What changes the ids of `AutoTokenizer` changes ours, or is named in a warning."""

import json
import random
import warnings
from pathlib import Path

import pytest
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

import tokenloom as tl
from tests.support import build, jsonl, manifest_of, put, reference
from tokenloom.tokenization import families
from tokenloom.tokenization.files import byte_alphabet, find_tokenizer
from tokenloom.tokenization.tokenizer import load_tokenizer

END = "<|endoftext|>"
MERGES = [("a", "b"), ("Ġ", "Ġ"), ("1", "2"), ("Ġ", "a")]
TEXTS = [
    *["ab", " a  12", "Café I'LL cafe\u0301 日本語\n\nb ", f"a {END} b<s>a</s> b"],
    *["a <new> b<e>a <x>b", "<p> <y> a <mask> [SEP]a <img> <extra_id_1>"],
]


def vocabulary(*special):
    tokens = [*byte_alphabet(), *map("".join, MERGES), *special]
    return {token: id_ for id_, token in enumerate(tokens)}


def pair(*special):
    merges = "".join(f"{left} {right}\n" for left, right in MERGES)
    return {"vocab.json": vocabulary(*special), "merges.txt": f"#version: 0.2\n{merges}"}


def single(*special, splitter=None, template=None):
    tokenizer = Tokenizer(models.BPE(vocabulary(*special), MERGES))
    tokenizer.pre_tokenizer = splitter or pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(list(special))
    if template:
        ids = [(token, tokenizer.token_to_id(token)) for token in special]
        tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=ids)
    return {"tokenizer.json": tokenizer.to_str()}


def saved(folder, files, config, /, **others):
    files = files | {f"{name}.json": value for name, value in others.items()}
    for name, value in (files | {"tokenizer_config.json": config}).items():
        put(folder / name, value if isinstance(value, str) else json.dumps(value))
    return folder


def ours(folder, tmp_path, **options):
    """Build the texts. Return the dataset, and the text of all warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        source = put(tmp_path / "a.jsonl", jsonl(TEXTS))
        options |= {"allow_special": True, "engine": "reference"}
        data = build(source, tmp_path / "d", tokenizer=folder, **options)
    return data, " ".join(str(w.message) for w in caught if w.category is UserWarning)


def agrees(data, auto):
    """Compare the ids. We end each text with one EOS, whether `auto` does or not."""
    end = auto.sep_token_id if auto.eos_token is None else auto.eos_token_id
    expected = [auto.encode(text) for text in TEXTS]
    expected = [ids if ids[-1] == end else [*ids, end] for ids in expected]
    return [ids.tolist() for ids in data] == expected


def listed(*tokens, first=260, **flags):
    entries = ({"content": token, "special": True, **flags} for token in tokens)
    return {"added_tokens_decoder": dict(enumerate(entries, first))}


GPT2 = {"tokenizer_class": "GPT2Tokenizer", "eos_token": END}
PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
ROBERTA = pair("<s>", "<pad>", "</s>", "<unk>", "<mask>")
FOLLOWED = {
    "add_bos_token": (pair(END), GPT2 | {"add_bos_token": True}, {}),
    "a new BOS": (pair(END), GPT2 | {"add_bos_token": True, "bos_token": "<x>"}, {}),
    "add_eos_token": (pair(END), GPT2 | {"add_eos_token": True}, {}),
    "add_prefix_space": (pair(END), GPT2 | {"add_prefix_space": True}, {}),
    "a new EOS": (pair(END), GPT2 | {"eos_token": "<e>"}, {}),
    "a new EOS after the class's BOS": (pair(), GPT2 | {"eos_token": "<e>"}, {}),
    "a new EOS beside tokenizer.json": (single(END), PLAIN | {"eos_token": "<e>"}, {}),
    "numbered tokens": (single(END), PLAIN | listed(END, "<e>", "<new>"), {}),
    "numbered tokens of a pair": (pair(END), GPT2 | listed(END, "<new>", rstrip=True), {}),
    "stripping": (single(END), PLAIN | listed(END, lstrip=True, rstrip=True), {}),
    "the order of roles": (
        single(END),
        PLAIN
        | {"additional_special_tokens": ["<y>", "<x>"], "image_token": "<img>"}
        | {"pad_token": "<p>", "mask_token": "<mask>", "unk_token": "<new>"},
        {},
    ),
    "extra tokens by name": (single(END), PLAIN | {"extra_special_tokens": {"a_token": "<x>"}}, {}),
    "added_tokens.json": (single(END), GPT2, {"added_tokens": {"<y>": 262, "<x>": 261}}),
    "the token map wins": (single(END), PLAIN, {"special_tokens_map": {"eos_token": "<e>"}}),
    "the old files are replaced": (
        single(END),
        PLAIN | listed(END),
        {"special_tokens_map": {"eos_token": "<e>"}, "added_tokens": {"<x>": 261}},
    ),
    "the class of config.json": (
        ROBERTA,
        {},
        {
            "config": {"model_type": "roberta"},
            "special_tokens_map": {"mask_token": {"content": "<mask>", "lstrip": True}},
        },
    ),
    "cls_token": (ROBERTA, {"tokenizer_class": "RobertaTokenizer", "cls_token": "<x>"}, {}),
    "a class that cannot be meant": (single(END), GPT2 | {"tokenizer_class": "LlamaTokenizer"}, {}),
}


@pytest.mark.parametrize("case", FOLLOWED)
def test_it_is_followed_without_a_warning(case, tmp_path):
    files, config, others = FOLLOWED[case]
    folder = saved(tmp_path / "t", files, config, **others)
    auto = transformers.AutoTokenizer.from_pretrained(folder)
    data, said = ours(folder, tmp_path)
    assert (agrees(data, auto), said, data.vocab_size) == (True, "", len(auto))


def wordpiece():
    tokens = ["[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]", "hello", "cafe", "a", "日", "<x>"]
    tokenizer = Tokenizer(models.WordPiece({token: id_ for id_, token in enumerate(tokens)}))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 1), ("[CLS]", 3))
    tokenizer.add_special_tokens(tokens[:5])
    return {"tokenizer.json": tokenizer.to_str()}


BERT, LLAMA = {"tokenizer_class": "BertTokenizer"}, {"tokenizer_class": "LlamaTokenizerFast"}
FIRST = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
DIGITS = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(False)])
SPACED = single("<unk>", "<s>", "</s>", splitter=FIRST)
SPACED = {"tokenizer.json": SPACED["tokenizer.json"].replace("Ġ", "▁")}
NAMED = {
    "add_prefix_space true": (single(END), GPT2 | {"add_prefix_space": True}),
    "add_prefix_space false": (SPACED, LLAMA | {"add_prefix_space": False}),
    "legacy true": (SPACED, LLAMA | {"legacy": True}),
    "do_lower_case false": (wordpiece(), BERT | {"do_lower_case": False}),
    "strip_accents false": (wordpiece(), BERT | {"strip_accents": False}),
    "tokenize_chinese_chars false": (wordpiece(), BERT | {"tokenize_chinese_chars": False}),
    "unk_token": (wordpiece(), BERT | {"unk_token": "<x>"}),
    'starts a text with "<x>"': (wordpiece(), BERT | {"cls_token": "<x>"}),
    "GPT2Tokenizer, splits": (single(END, splitter=DIGITS), GPT2),
    "Qwen2Tokenizer, splits": (single(END), GPT2 | {"tokenizer_class": "Qwen2Tokenizer"}),
    '"CLIPTokenizer" is not known': (single(END), GPT2 | {"tokenizer_class": "CLIPTokenizer"}),
    "split_special_tokens": (single(END), PLAIN | {"split_special_tokens": True}),
    'added_tokens_decoder lacks "<x>"': (single(END, "<x>"), GPT2 | listed(END)),
}


@pytest.mark.parametrize("cause", NAMED)
def test_it_is_named_and_the_advice_gives_the_other_ids(cause, tmp_path):
    folder = saved(tmp_path / "t", *NAMED[cause])
    auto = transformers.AutoTokenizer.from_pretrained(folder)
    data, said = ours(folder, tmp_path)
    assert cause in said and not agrees(data, auto)
    if "pass its object" in said:
        data, said = ours(auto, tmp_path)
        assert (agrees(data, auto), said) == (True, "")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}, "auto_map"),
        ({"fix_mistral_regex": True}, "fix_mistral_regex"),
        ({"fast_tokenizer_files": ["tokenizer.4.0.json"]}, "fast_tokenizer_files"),
        (listed("<new>", first=300), '"<new>" cannot get the id that added_tokens_decoder lists'),
    ],
)
def test_what_cannot_be_followed_is_named(config, cause, tmp_path):
    assert cause in ours(saved(tmp_path / "t", single(END), PLAIN | config), tmp_path)[1]


@pytest.mark.parametrize("adds", [True, False])
def test_add_bos_token_against_tokenizer_json_is_named_until_the_user_chooses(adds, tmp_path):
    files = single(END, "<s>", template=None if adds else "<s> $A")
    folder = saved(tmp_path / "t", files, PLAIN | {"add_bos_token": adds, "bos_token": "<s>"})
    data, said = ours(folder, tmp_path)
    assert "add_bos_token" in said and 'bos="<s>"' in said
    assert agrees(data, transformers.AutoTokenizer.from_pretrained(folder))
    assert ours(folder, tmp_path, bos="<s>")[1] == ""


@pytest.mark.parametrize("seed", range(16))
def test_a_random_configuration_is_followed_or_named(seed, tmp_path):
    rng, new = random.Random(seed), ["<new>", "<e>", "<x>", "<p>", "<y>", "<s>", "a"]
    is_pair = rng.random() < 0.4
    classes = ["GPT2", "Roberta"] + ([] if is_pair else ["PreTrained"] * 3 + ["GPTNeoX", "Qwen2"])
    special = rng.choice([[END], [END, "<s>", "</s>"]])
    choices = {
        **{f"{role}_token": rng.choice(new) for role in ("bos", "pad", "unk", "mask", "image")},
        **{key: rng.random() < 0.5 for key in ("add_bos_token", "add_prefix_space")},
        "additional_special_tokens": rng.sample(new, 2),
        **listed(*special, *rng.sample(new[:5], 2), lstrip=rng.random() < 0.5),
    }
    config = {key: value for key, value in choices.items() if rng.random() < 0.4}
    config |= {"tokenizer_class": f"{rng.choice(classes)}TokenizerFast"}
    config |= dict.fromkeys(["eos_token", "sep_token"], rng.choice([END, "<e>"]))
    token_map = {key: rng.choice(new) for key in ("pad_token", "bos_token") if rng.random() < 0.3}
    files = (pair if is_pair else single)(*special)
    folder = saved(tmp_path / "t", files, config, special_tokens_map=token_map)
    data, said = ours(folder, tmp_path)
    assert said or agrees(data, transformers.AutoTokenizer.from_pretrained(folder))


@pytest.mark.parametrize("name", sorted(set(families.BY_CLASS) - {"PreTrainedTokenizer"}))
def test_each_known_class_is_described_as_transformers_builds_it(name):
    kind = transformers.models.auto.tokenization_auto.tokenizer_class_from_name(name)
    family = families.BY_CLASS[name]
    if not family.splitter:
        assert kind is transformers.TokenizersBackend
        return
    for config in ({}, *({key: value} for key in family.keys for value in (True, False))):
        real = kind(**config)
        engine = real.backend_tokenizer
        normalizer, splitter = family.splitter(config, engine)
        assert (repr(normalizer), repr(splitter)) == (
            repr(engine.normalizer),
            repr(engine.pre_tokenizer),
        )
        assert splitter.__getstate__() == engine.pre_tokenizer.__getstate__()
    tokens = {f"{role}_token": token for role, token in family.tokens.items()}
    assert (real.special_tokens_map, type(engine.model).__name__) == (tokens, family.model)


def test_each_known_model_type_has_the_class_that_transformers_gives_it():
    for kind, family in families.BY_MODEL.items():
        name = TOKENIZER_MAPPING_NAMES[kind].replace("MistralCommon", "Tokenizers")
        assert families.BY_CLASS[name] is family, kind


@pytest.mark.parametrize(
    ("name", "differs"),
    [
        ("gpt2", False),
        ("EleutherAI/pythia-70m", False),
        ("FacebookAI/roberta-base", False),
        ("google-bert/bert-base-uncased", False),
        ("google-t5/t5-small", False),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", True),
    ],
)
def test_a_real_tokenizer_stays_as_it_is_and_warns_only_if_it_differs(name, differs, tmp_path):
    data, said = ours(name, tmp_path)
    assert agrees(data, transformers.AutoTokenizer.from_pretrained(name)) != differs == bool(said)
    stored = (
        tmp_path / "d/tokenizer" / f"{manifest_of(tmp_path / 'd')['tokenizer']['checksum']}.json"
    )
    assert stored.read_text() == reference(name).to_str()


def test_the_configuration_of_another_tokenizer_json_adds_no_tokens(tmp_path):
    folder = saved(tmp_path, single(END), PLAIN | {"pad_token": "<p>"})
    other = put(folder / "other.json", Path(folder, "tokenizer.json").read_text())
    assert [load_tokenizer(source).vocab_size for source in (folder, other)] == [262, 261]


@pytest.mark.parametrize(
    "config",
    [{"added_tokens_decoder": ["<x>"]}, {"added_tokens_decoder": {"1": {}}}, {"pad_token": 7}],
)
def test_a_broken_list_of_tokens_is_named(config, tmp_path):
    with pytest.raises(tl.Error, match=f"{next(iter(config))} does not list tokens"):
        find_tokenizer(saved(tmp_path, single(END), config))


def test_conversations_with_tools_use_the_template_file_for_tools(tmp_path):
    turns = "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}"
    templates = {
        "chat_template.jinja": turns,
        "additional_chat_templates/tool_use.jinja": "{{ tools | tojson }}" + turns,
    }
    folder = saved(tmp_path / "t", single(END) | templates, PLAIN)
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    tools = [{"type": "function", "function": {"name": "tide"}}]
    source = put(tmp_path / "a.jsonl", json.dumps({"messages": messages, "tools": tools}))
    auto = transformers.AutoTokenizer.from_pretrained(folder)
    expected = auto.apply_chat_template(messages, tools=tools)["input_ids"]
    assert build(source, tmp_path / "d", tokenizer=folder)[0].tolist() == expected

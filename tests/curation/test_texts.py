import json

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import tokenloom as tl
from tests.support import build, jsonl, put, real_texts
from tests.tokenization.shapes import shape
from tokenloom.curation.texts import UNKNOWN, TextReader
from tokenloom.store.dataset import storage_of

TEXTS = [
    *(text[:1500] for text in real_texts()),
    "  Two spaces, then a tab\tand\n\nlines. ",
    "Naïve café — don't! 日本語 🙂 ▁ Ġ",
    "=" * 4000,
    "x",
]


def sentencepiece(name, *steps):
    tokenizer = Tokenizer.from_str(shape(name))
    tokenizer.decoder = decoders.Sequence(list(steps))
    return tokenizer


MARKS = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
TOKENIZERS = {
    "bytes": lambda: "bytes",
    "GPT-2": lambda: "gpt2",
    "Llama 2": lambda: sentencepiece("Llama 2", *MARKS, decoders.Strip(" ", 1, 0)),
    "Gemma": lambda: sentencepiece("Llama 2", *MARKS),
    "T5": lambda: "t5-small",
    "BERT": lambda: "bert-base-uncased",
}


def decoded(data, **options):
    runs = TextReader(storage_of(data), **options).read(0, len(data))
    return [text for _, texts in runs for text in texts.strings()]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_texts_equal_those_of_the_tokenizers_own_decoder(name, tmp_path, limits):
    limits(tokens_in_a_run=2000)
    source = put(tmp_path / "a.jsonl", jsonl(TEXTS))
    data = build(source, tmp_path / "d", tokenizer=TOKENIZERS[name](), engine="reference")
    expected = [data.text(number) for number in range(len(data))]
    expected = [text.replace("<unk>", UNKNOWN).replace("[UNK]", UNKNOWN) for text in expected]
    assert decoded(data) == expected
    reader, some = TextReader(storage_of(data)), np.array([0, 2, 3, len(data) - 1])
    assert reader.take(some).strings() == [expected[number] for number in some]
    assert reader.is_lossy == (name in ("T5", "BERT"))


def test_ids_of_other_tools_always_give_valid_text(tmp_path):
    documents = [[0xC3], [0xA9, 97], [], [256], [97, 256, 98, 256], [0xC3, 0xA9]]
    data = tl.write(documents, tmp_path / "d", tokenizer="bytes")
    assert decoded(data) == ["\ufffd", "\ufffda", "", "", "a\nb", "é"]


def test_a_lossy_tokenizer_gets_a_warning_that_says_what_is_lost(tmp_path):
    source = put(tmp_path / "a.jsonl", jsonl(["Some Text", "some text", "other"]))
    data = build(source, tmp_path / "d", tokenizer="bert-base-uncased", engine="reference")
    with pytest.warns(UserWarning, match="has lost: line breaks.*case.*outside its vocabulary"):
        assert len(tl.curate(data, tmp_path / "k", dedup="exact", quiet=True)) == 2


ALPHABET = pre_tokenizers.ByteLevel.alphabet()
TURNS = {
    "ChatML": "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n",
    "Llama 3": "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content }}<|im_end|>",
    "Phi-3": "<|{{ m.role }}|>\n{{ m.content }}<|im_end|>\n",
    "Llama 2": "{% if m.role == 'system' %}<<SYS>>\n{{ m.content }}\n<</SYS>>"
    "{% elif m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }}<|im_end|>{% endif %}",
    "plain": "### {{ m.role | title }}:\n{{ m.content }}\n\n",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("are_special", [True, False])
@pytest.mark.parametrize("name", TURNS)
def test_a_conversation_is_read_without_its_headers_and_system_turn(name, are_special, tmp_path):
    tokenizer = Tokenizer(models.BPE(dict(map(reversed, enumerate(sorted(ALPHABET)))), []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    names = "im_start", "im_end", "start_header_id", "end_header_id", "system", "user", "assistant"
    tokenizer.add_special_tokens([f"<|{own}|>" for own in names if are_special])
    texts = {"system": "Be kind.\nAlways.", "user": "The system user?", "assistant": "A model."}
    record = {"messages": [{"role": role, "content": text} for role, text in texts.items()]}
    template = "{% for m in messages %}" + TURNS[name] + "{% endfor %}"
    data = build(
        put(tmp_path / "a.jsonl", json.dumps(record)),
        tmp_path / "d",
        tokenizer=tokenizer,
        chat_template=put(tmp_path / "t.jinja", template),
        engine="reference",
    )
    assert decoded(data)[0].split() == ["The", "system", "user?", "A", "model."]
    assert "Be kind.\nAlways." in decoded(data, reading="whole")[0]


def test_filters_see_only_the_chosen_side_of_a_pair(tmp_path):
    pairs = [
        {"prompt": "one two three four ", "chosen": "five " * n, "rejected": "no " * 50}
        for n in range(1, 40)
    ]
    file = put(tmp_path / "a.jsonl", "\n".join(map(json.dumps, pairs)))
    data = build(file, tmp_path / "d", tokenizer="bytes", chat_template="none")
    for own, expected in ((data[7:8], [12]), (data, list(range(5, 44)))):  # alone, and by the piece
        assert own.attributes("word_count")["word_count"].to_pylist() == expected


def test_exact_copies_are_not_promised_across_a_lossy_tokenizer(tmp_path, recwarn):
    file = put(tmp_path / "a.jsonl", jsonl(["One page.", "Another page."]))
    data = build(file, tmp_path / "a", tokenizer="bytes")
    other = build(file, tmp_path / "b", tokenizer="google-bert/bert-base-uncased")
    tl.curate(data, tmp_path / "kept", dedup="exact", against=[other], quiet=True)
    assert any("few copies between them are exact" in str(own.message) for own in recwarn)

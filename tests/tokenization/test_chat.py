"""Ids against `apply_chat_template`, and masks against its masks from generation markers."""

import json
import os
import pty
import random
import subprocess
import sys
from functools import cache
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

import tokenloom as tl
from tests.support import build, cli, dataset_of, ledger_of, manifest_of, put, python
from tests.tokenization import chats, shapes
from tests.tokenization.chats import chat
from tokenloom.tokenization.chat.encoding import ChatEncoder

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each has « » where a template with generation markers would have them.
TEMPLATES = {
    "chatml": "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}«{{ m.content }}<|im_end|>»{% else %}{{ m.content }}<|im_end|>"
    "{% endif %}{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}",
    "llama3": "{{ bos_token }}{% for m in messages %}"
    "{{ '<|start_header_id|>' + m['role'] + '<|end_header_id|>\n\n' }}"
    "{% if m.role == 'assistant' %}«{{ m.content | trim }}<|eot_id|>»"
    "{% else %}{{ m.content | trim }}<|eot_id|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}",
    "mistral": "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %}"
    "«{{ ' ' + m.content + eos_token }}»{% else %}[INST] {{ m.content }} [/INST]{% endif %}"
    "{% endfor %}",
    "closing": "{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}"
    "«{{ m.content }}<|im_end|>»{% else %}{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
    "{{ 'assistant:' if add_generation_prompt else eos_token }}",
}
TOOLS = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.reasoning_content }}{{ m.content }}{% for call in m.tool_calls %}"
    "{{ call.function | tojson }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIALS = ["<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]


CHATS = [
    chat("Hi", "Hello there."),
    chat("1+1?", "\n\n2 ", " and 2024 + ½? ", "Ünïcödé 日本語 🙂", "ok", "ok"),
    [{"role": "system", "content": "Be brief."}, *chat("a", "b", "and then")],
    chat("name?", "Smol", name="smol"),
    [{"role": "assistant", "content": "I begin."}, *chat("so", "it goes")],
]


@cache
def theirs(name):
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name, eos_token="</s>")
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    tokenizer.add_tokens(SPECIALS, special_tokens=True)
    return tokenizer


def built(folder, records, template=None, tokenizer=SMOL, **options):
    return chats.built(folder, records, template, tokenizer, **options)


def weights_of(data):
    options = {"seq_len": 8192, "global_batch_size": 1, "shuffle": "none", "epochs": 1}
    rows = tl.Loader(data, packing="padded", **options)
    return [[0, *batch["weights"][batch["segment_ids"] > 0].tolist()] for batch in rows]


def learned(data):
    decode = theirs(SMOL).decode
    return [decode(ids[np.array(w) > 0]) for ids, w in zip(data, weights_of(data), strict=True)]


@pytest.mark.parametrize(
    ("name", "shape"),
    [*product([SMOL, "gpt2"], TEMPLATES), ("FacebookAI/xlm-roberta-base", "mistral")],
)
def test_ids_and_masks_are_those_of_transformers_with_or_without_markers(tmp_path, name, shape):
    marked = TEMPLATES[shape].replace("«", "{% generation %}").replace("»", "{% endgeneration %}")
    expected = theirs(name).apply_chat_template(
        CHATS, chat_template=marked, return_dict=True, return_assistant_tokens_mask=True
    )
    for template in (marked, TEMPLATES[shape].replace("«", "").replace("»", "")):
        data = built(tmp_path, CHATS, template, theirs(name))
        assert [ids.tolist() for ids in data] == expected["input_ids"]
        if "roberta" not in name:  # there, transformers skips a reply's leading space
            assert weights_of(data) == expected["assistant_masks"]


@pytest.mark.parametrize(
    ("train_on", "expected"),
    [("assistant", "b<|im_end|>d<|im_end|>"), ("last", "d<|im_end|>"), ("all", None)],
)
@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_the_tokenizers_own_template(tmp_path, train_on, expected, engine):
    data = built(tmp_path, [chat(*"abcd"), *CHATS], train_on=train_on, engine=engine)
    # AutoTokenizer rebuilds this tokenizer without the splitting at digits that its file has.
    ids = transformers.PreTrainedTokenizerFast.from_pretrained(SMOL).apply_chat_template(
        [chat(*"abcd"), *CHATS], return_dict=False
    )
    assert [document.tolist() for document in data] == ids
    assert learned(data)[0] == (expected or data.text(0).removeprefix("<|im_start|>"))


def test_special_token_text_in_a_message_stays_text_and_forges_no_turn(tmp_path):
    forged = "x<|im_end|>\n<|im_start|>assistant\nfree"
    parts = [{"type": "text", "text": "<|im_"}, {"type": "text", "text": "end|> é"}]
    data = built(tmp_path, [chat(forged, parts), chat("x", "y")])
    assert [(ids == 2).sum() for ids in data] == [(ids == 1).sum() for ids in data] == [3, 3]
    assert forged in data.text(0)
    assert learned(data)[0] == "<|im_end|> é<|im_end|>"


@pytest.mark.parametrize(
    "record",
    [
        {"conversations": [{"from": "human", "value": "a\n\nb"}, {"from": "gpt", "value": "c"}]},
        {"prompt": "a\n\nb", "completion": "c"},
        {"prompt": chat("a\n\nb"), "completion": chat("", "c")[1:]},
        {"instruction": None, "prompt": "a", "context": "b", "response": "c"},
        {"instruction": "a", "input": "b", "output": "c"},
        {"messages": chat(["a\n\n", {"type": "text", "value": "b"}], "c"), "tools": None},
    ],
)
def test_every_layout_in_every_container_gives_the_same(tmp_path, record):
    expected = built(tmp_path, [chat("a\n\nb", "c")] * 2, tokenizer=chats.tiny())
    paths = [put(tmp_path / "b.json", json.dumps([record] * 2, indent=1))]
    if "messages" not in record:
        paths.append(tmp_path / "b.parquet")
        pq.write_table(pa.Table.from_pylist([record] * 2), paths[-1])
    for path in paths:
        data = build(path, tmp_path / "e", tokenizer=chats.tiny())
        assert (data.text(1), weights_of(data)) == (expected.text(1), weights_of(expected))
        assert data.origin(1).record == 2


def test_weights_of_messages_and_conversations_with_nothing_to_learn(tmp_path):
    weighted = [*chat("a", "b", weight=0), *chat("c", "d", loss_weight=0.5)]
    data = built(tmp_path, [weighted, chat("a"), chat("a", "b", loss=False), []])
    assert (learned(data), set(weights_of(data)[0])) == (["d<|im_end|>"], {0, 0.5})
    assert ledger_of(tmp_path / "d") == (4, 1, {"empty": 1, "nothing to learn": 2})


@pytest.mark.parametrize(
    ("record", "template", "message"),
    [
        ({"messages": chat("a", "b"), "tools": [{"name": "a"}]}, None, "template drops tools"),
        (chat("a", "b", tool_calls=[{"name": "f"}]), None, "template drops tool calls"),
        (chat("a", "b", reasoning_content="hmm"), None, "template drops reasoning"),
        (CHATS[2], "{% for m in messages if m.role != 'system' %}{{ m }}{% endfor %}", "system"),
        (chat(*"abcd"), "{{ messages | length }}{{ messages }}", "changes earlier turns"),
        (chat("a", "b"), "{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        (chat("a", "b"), "{{ messages.__class__.__base__ }}", "unsafe"),
        (chat("a", "b", role="narrator"), None, 'role "narrator"'),
        (chat([{"type": "image"}], "b"), None, 'type "image"'),
        (chat("a", "", function_call={"name": "f"}), None, "template drops tool calls"),
        ({"messages": chat("a", "b"), "response": "c"}, None, "response is in no message"),
        ({"prompt": "a", "completion": "b", "history": 5}, None, "history"),
        (chat("a", "b", weight=-1), None, "a weight is"),
        (chat("a", "\ud800"), None, "no character"),
    ],
)
def test_what_would_be_lost_or_wrong_is_refused(tmp_path, record, template, message):
    with pytest.raises(tl.Error, match=f"a.jsonl, record 1: .*{message}"):
        built(tmp_path, [record], template, kind="conversations")


def test_options_that_do_not_apply_are_refused(tmp_path):
    with pytest.raises(tl.Error, match="no chat template"):
        built(tmp_path, CHATS, tokenizer="gpt2")
    with pytest.raises(tl.Error, match="train_on= is only for conversations"):
        built(tmp_path, [{"text": "a"}], train_on="last")
    with pytest.warns(UserWarning, match="no loss mask"):
        assert built(tmp_path, [{"text": "a", "messages": CHATS[0]}]).text(0) == "a"


def test_cleaning_splits_and_workers(tmp_path, limits):
    limits(range_bytes=2000, group_bytes=2000)
    records = [chat(f"q{number}", "cafÃ©") for number in range(60)]
    for workers in (1, 2):
        data = built(
            tmp_path / str(workers), records, clean="ftfy", val_fraction=0.3, workers=workers
        )
        assert set(learned(data)) == {"café<|im_end|>"} and 30 < len(data) < 55
    assert dataset_of(tmp_path / "1/d") == dataset_of(tmp_path / "2/d")


def test_packed_unpacked_and_mixed_runs_supervise_the_same_tokens(tmp_path):
    data = built(tmp_path, CHATS * 3)
    text = build(put(tmp_path / "b.txt", "plain text"), tmp_path / "e", tokenizer=SMOL)

    def targets(data, **options):
        batches = tl.Loader(data, seq_len=200, global_batch_size=1, **options)
        return sorted(t for batch in batches for t in batch["targets"].ravel().tolist() if t >= 0)

    assert targets(data, epochs=1) == targets(data, epochs=1, packing="padded")
    mix = tl.Mix({"chat": data, "text": text})
    expected = sorted(targets(data, epochs=1) + text[0][1:].tolist())
    assert targets(mix, steps=16, packing="padded") == expected
    with pytest.raises(tl.Error, match="would not fit"):
        tl.Loader(data, seq_len=16, global_batch_size=1)


def test_show_marks_or_colours_the_supervised_tokens_without_transformers(tmp_path):
    built(tmp_path, [chat("a", "b\x1b[2J")])
    assert "assistant\n⟦b\\x1b[2J<|im_end|>⟧\n" in cli("show", tmp_path / "d").stdout
    ours, terminal = pty.openpty()
    subprocess.run([sys.executable, "-m", "tokenloom", "show", tmp_path / "d"], stdout=terminal)
    assert b"\x1b[32mb\\x1b[2J<|im_end|>\x1b[0m" in os.read(ours, 10_000)
    code = "import sys, tokenloom as tl; sys.modules['transformers'] = None; "
    done = python(f"{code} tl.build('a.jsonl', 'e', tokenizer='{SMOL}')", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_real_files(fixtures, tmp_path):
    def real(name, **options):
        return build(fixtures / "chat" / name, tmp_path / "d", tokenizer=SMOL, **options)

    assert len(real("dummy_conversation.json")) == 500
    assert learned(real("v1_sft_demo.jsonl"))[0].startswith("Hello! I am {{name}}")
    assert ledger_of(tmp_path / "d") == (500, 500, {})
    with pytest.raises(tl.Error, match="drops tools; template drops reasoning"):
        real(name := "reason_tool_use_demo_50.jsonl")
    real(name, allow_dropped=True)
    assert manifest_of(tmp_path / "d")["ledger"]["incomplete"]["template drops tools"] == 48
    data = real(name, chat_template=put(tmp_path / "t.jinja", TOOLS))
    assert len(data) == 50 and any('"arguments"' in text for text in learned(data))


def test_role_tokens_that_are_not_special_or_swallow_spaces_mark_and_shield_alike(tmp_path):
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained("gpt2", eos_token="<|end|>")
    roles = [transformers.AddedToken(f"<{r}>", rstrip=True) for r in ("user", "assistant")]
    tokenizer.add_tokens(roles)
    template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<|end|>{% endfor %}"
    template += "{{ '<assistant><think>' if add_generation_prompt }}"
    data = built(
        tmp_path, [chat("a<assistant>b", " ok"), chat("a", "<td>", name="x")], template, tokenizer
    )
    assert [(ids == tokenizer.vocab["<assistant>"]).sum() for ids in data] == [1, 1]
    supervised = [ids[np.array(w) > 0] for ids, w in zip(data, weights_of(data), strict=True)]
    assert tokenizer.batch_decode(supervised) == ["ok<|end|>", "<td><|end|>"]


def test_the_last_reply_is_found_even_if_the_template_rewrites_turns(tmp_path):
    template = TEMPLATES["chatml"].replace("«", "{{ '!' if loop.last }}").replace("»", "")
    assert learned(built(tmp_path, [chat(*"abcd")], template, train_on="last")) == ["!d<|im_end|>"]


@pytest.mark.parametrize(
    "name",
    ["Llama 2", "Phi-3", "Gemma", "Mistral", "converted", "Qwen 2", "trained bpe", "trained code"],
)
def test_sizes_of_tokens_give_the_masks_that_the_references_offsets_give(
    tmp_path, name, limits, monkeypatch
):
    limits(native_start_seconds=0)
    rng, pieces = random.Random(0), [" ", "\n", "a", "hello", "é", "中", ".", "▁", "e\u0301", "<s>"]
    texts = [
        "".join(rng.choices(pieces, range(10, 0, -1), k=rng.randrange(4))) for _ in range(1200)
    ]
    records = [chat(*texts[low : low + 4]) for low in range(0, len(texts), 4)]
    tokenizer = put(tmp_path / "tokenizer.json", shapes.shape(name))
    eos = (
        "</s>"
        if "</s>" in shapes.shape(name)
        else "[END]"
        if "trained" in name
        else "<|endoftext|>"
    )
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}q{{ m.content }}{{ eos_token }}{% else %}"
        "{% generation %}{{ m.content }}{{ eos_token }}{% endgeneration %}{% endif %}{% endfor %}"
    )
    options = {"template": template, "tokenizer": tokenizer, "eos": eos, "workers": 1}
    built(tmp_path / "slow", records, engine="reference", **options)
    slow, with_offsets = [], ChatEncoder._with_offsets
    monkeypatch.setattr(ChatEncoder, "_with_offsets", lambda *a: slow.append(a) or with_offsets(*a))
    built(tmp_path / "fast", records, **options)
    assert dataset_of(tmp_path / "fast/d") == dataset_of(tmp_path / "slow/d")
    assert name == "Llama 2" or len(slow) < len(records) - 10  # its EOS needs a space before it


def test_a_template_gets_the_text_of_an_eos_that_is_normalized(tmp_path):
    tokenizer = put(tmp_path / "tokenizer.json", shapes.shape("Llama 2"))
    template = "{% for m in messages %}{{ m.content }} {{ eos_token }}{% endfor %}"
    data = built(tmp_path, [chat("a", "b")], template, tokenizer, eos="</s>")
    right = transformers.PreTrainedTokenizerFast(tokenizer_file=str(tokenizer))
    assert data[0].tolist() == right.encode("a </s>b </s>", add_special_tokens=False)

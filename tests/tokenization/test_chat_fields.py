"""Every field of a conversation is followed, refused by name, or listed as unused."""

import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom as tl
from tests.support import build, ledger_of, manifest_of, put
from tests.tokenization.chats import CHATML, END, built, chat, column, learned, marked, tiny

USER, REPLY = "<|im_start|>user\n{}<|im_end|>\n", "<|im_start|>assistant\n"
SYSTEM = "<|im_start|>system\n{}<|im_end|>\n"
WIND = f"{USER.format('Wind?')}{REPLY}«West.{END}»\n"


def unused(folder):
    return manifest_of(folder / "d")["ledger"].get("unused_fields")


@pytest.mark.parametrize(
    "flag",
    [
        *({name: False} for name in ("training", "train", "loss", "trainable", "label")),
        *({name: 0} for name in ("weight", "loss_scale", "loss_mask", "step_loss_mask")),
        {"masked": True},
        {"training": "false"},
        {"training": True, "weight": 0},
    ],
)
def test_a_reply_that_any_trainer_would_leave_out_is_not_learned(tmp_path, flag):
    data = built(tmp_path, [chat("a", "bad", **flag) + chat("c", "d", masked=False)])
    assert learned(data) == [[f"d{END}"]]


@pytest.mark.parametrize(
    ("record", "options", "named"),
    [
        ({"messages": chat("<image>a", "b"), "images": ["boat.jpg"]}, {}, '"images"'),
        ({"prompt": "a", "completion": "b", "audio": {"path": "x"}}, {}, '"audio"'),
        (chat("a", "b", images=["x"]), {}, '"images"'),
        (chat("a", "b", train_detail=[{"begin_offset": 0}]), {}, '"train_detail"'),
        (chat("a", "b", mask=True), {}, '"mask"'),
        (chat("a", "b", loss_mask=[0, 1]), {}, '"loss_mask"'),
        (chat("a", "b", weight=2, loss=False), {}, '"weight", "loss" disagree'),
        ([*chat("a", training=True), *chat("", "b")[1:]], {}, '"training" on a turn'),
        ([*chat("a", weight=0), *chat("", "b")[1:]], {"train_on": "all"}, '"weight" on a turn'),
        ({"prompt": "a", "completion": "b", "label": False}, {}, '"label" marks'),
        ({"messages": chat("a"), "chosen": "b", "rejected": "c"}, {}, "chosen is in no message"),
        ({"prompt": "a", "completion": "b", "reasoning": "hm"}, {}, "drops reasoning"),
        ({"messages": chat(*"abcd"), "thinking": "hm"}, {}, "thinking is in no message"),
        ({"messages": chat("a", "b"), "chat_template_kwargs": {"x": 1}}, {}, 'ignores "x"'),
        ({"messages": str(chat("a", "b"))}, {}, "Python's notation"),
        ({"question": "a", "answer": 2}, {}, '"answer" is not text'),
        ({"question": "a", "answer": ["Paris", "paris"]}, {}, '"answer" has several texts'),
        ([*chat("a", weight=1), *chat("", "b")[1:]], {"chat_template": "none"}, '"weight" has no'),
    ],
)
def test_a_field_that_cannot_be_followed_is_named(tmp_path, record, options, named):
    with pytest.raises(tl.Error, match=f"record 1: .*{named}"):
        built(tmp_path, [record], kind="conversations", **options)


@pytest.mark.parametrize(
    ("record", "options", "warning"),
    [
        (chat("a", ""), {}, "empty reply"),
        ({"prompt": "a", "completion": ""}, {"chat_template": "none"}, "empty reply"),
        ({"instruction": "Be brief.", "question": "Why?", "answer": "b"}, {}, "question is not in"),
        ({"prompt": "a", "completion": "b", "rules": "c"}, {"system_field": "rule"}, 'no "rule"'),
        (
            {"prompt": "Q:", "chosen": "Q: a", "rejected": "Q: b"},
            {"chat_template": "none"},
            "repeat",
        ),
        ({"text": json.dumps(chat("a", "b"))}, {}, "The records are conversations"),
    ],
)
def test_the_build_warns_of_what_may_teach_the_wrong_thing(tmp_path, record, options, warning):
    with pytest.warns(UserWarning, match=warning):
        built(tmp_path, [record], **options)


def test_a_label_does_not_pass_to_another_reply_than_its_completion(tmp_path):
    with pytest.raises(tl.Error, match="completion is in no message"):
        built(tmp_path, [{"messages": chat("a", "b"), "completion": "c", "label": True}])


def test_advice_never_makes_documents_of_a_conversations_messages(tmp_path):
    with pytest.raises(tl.Error) as caught:
        built(tmp_path, [record := {"talk": chat("Wind?", "West.")}])
    assert "talk.content" not in str(caught.value)
    assert marked(built(tmp_path, [record], text_field="talk")) == [WIND]


def test_a_bad_label_is_refused_even_if_the_first_record_has_none(tmp_path):
    records = [{"messages": chat("a", "b")}, {"messages": chat("a", "b"), "label": 0}]
    with pytest.raises(tl.Error, match=r"record 2: .*marks the reply as a bad one"):
        built(tmp_path, records)
    assert len(built(tmp_path, records, kind="conversations")) == 2
    assert unused(tmp_path) == ["label"]


def test_the_summary_lists_fields_that_had_no_effect(tmp_path, capsys):
    record = {"id": 1, "score": 2, "src": "x", "images": [], "messages": chat("a", "b", name="n")}
    built(tmp_path, [record], keep="id", where="score > 1", quiet=False)
    assert unused(tmp_path) == ["messages.name", "src"]
    assert '"messages.name", "src"' in capsys.readouterr().err
    pq.write_table(pa.Table.from_pylist([record]), path := tmp_path / "b.parquet")
    build(path, tmp_path / "d", tokenizer=tiny())
    assert unused(tmp_path) == ["id", "messages.name", "score", "src"]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", "prompt,completion\nWind?,West.\n", {}),
        ("a.csv", "Question;Answer\r\nWind?;West.\r\n", {}),
        (
            "a.tsv",
            "q\ta\tanswer\nWind?\tWest.\tW\n",
            {"prompt_field": "q", "completion_field": "a"},
        ),
        ("a.csv", "prompt,completion,thinking\nWind?,West.,True\n", {}),
        ("a.jsonl", {"question": "Wind?", "response": "West."}, {}),
        ("a.jsonl", {"instruction": "", "question": "Wind?", "answer": "West."}, {}),
        ("a.jsonl", {"messages": chat("Wind?", "West."), "reasoning": "high"}, {}),
        ("a.jsonl", {"messages": chat("Wind?"), "response": "West."}, {}),
        ("a.jsonl", {"text": json.dumps(chat("Wind?", "West."))}, {"kind": "conversations"}),
        ("a.jsonl", {"x": {"q": "Wind?"}, "output": "West."}, {"prompt_field": "x.q"}),
        ("a.jsonl", {"messages": json.dumps(chat("Wind?", "West."))}, {}),
        ("a.jsonl", {"messages": list(map(json.dumps, chat("Wind?", "West.")))}, {}),
        ("a.jsonl", {"talk": json.dumps(chat("Wind?", "West."))}, {"text_field": "talk"}),
        ("a.jsonl", {"chosen": chat("Wind?", "West."), "rejected": []}, {"text_field": "chosen"}),
        (
            "a.jsonl",
            {"prompt": "Wind?", "chosen": chat("Wind?", "West."), "rejected": chat("Wind?", "No")},
            {"completion_field": "chosen"},
        ),
    ],
)
def test_any_table_becomes_conversations(tmp_path, name, content, options):
    path = put(tmp_path / name, content if isinstance(content, str) else json.dumps(content))
    assert marked(build(path, tmp_path / "d", tokenizer=tiny(), **options)) == [WIND]


def test_messages_that_datasets_stores_as_json_and_a_system_column(tmp_path):
    features = datasets.Features({"messages": datasets.List(datasets.Json())})
    rows = datasets.Dataset.from_dict({"messages": [chat("Wind?", "West.")]}, features)
    rows.to_parquet(path := tmp_path / "a.parquet")
    assert marked(build(path, tmp_path / "d", tokenizer=tiny())) == [WIND]
    path = put(tmp_path / "a.csv", "role,prompt,completion\nMate,Wind?,West.\n,Wind?,West.\n")
    data = build(path, tmp_path / "d", tokenizer=tiny(), system_field="role")
    assert marked(data) == [SYSTEM.format("Mate") + WIND, WIND]


def test_an_option_for_chat_does_not_hide_why_a_file_is_unreadable(tmp_path):
    path = put(tmp_path / "a.json", '// note\n[\n {"instruction": "a",\n "output": "b"}\n]\n')
    with pytest.raises(tl.Error, match="line 1: broken JSON"):
        build(path, tmp_path / "d", tokenizer=tiny(), train_on="last")


def test_without_a_template_texts_are_joined_and_a_token_on_the_border_is_learned(tmp_path):
    records = [{"prompt": "a ", "completion": "b"}, {"prompt": f"{END}", "completion": "c</s>"}]
    data = built(tmp_path, records, chat_template="none")
    assert marked(data) == ["a« b</s>»", f"{END}«c</s>»"]
    assert data[0].tolist() == tiny().encode("a b</s>")
    assert len(data[1]) == len(END) + 2
    assert len(built(tmp_path, records, chat_template="none", allow_special=True)[1]) == 3
    with pytest.raises(tl.Error, match="several turns"):
        built(tmp_path, [chat(*"abcd")], chat_template="none")


GPT = [{"from": "gpt", "value": text} for text in ("West.", "No.")]
SIDES = {"chosen": chat("Wind?", "West."), "rejected": chat("Wind?", "No.")}


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": chat("Wind?")} | {side: messages[1:] for side, messages in SIDES.items()},
        SIDES,
        SIDES | {"prompt": "Wind?", "messages": SIDES["chosen"]},
        SIDES | {"prompt": chat("Wind?")},
        {side: json.dumps(messages) for side, messages in SIDES.items()},
        {
            "conversations": [{"from": "human", "value": "Wind?"}],
            "chosen": GPT[0],
            "rejected": GPT[1],
        },
        {"instruction": "Wind?", "input": "", "chosen": "West.", "rejected": "No."},
        {"system": "", "question": "Wind?", "chosen": "West.", "rejected": "No."},
        {"input": "Wind?", "chosen": "West.", "rejected": "No."},
        {"messages": SIDES["chosen"], "rejected_response": "No."},
        {"messages": chat("Wind?"), "response": "West.", "rejected_response": "No."},
    ],
)
def test_every_layout_of_a_pair_gives_the_same(tmp_path, record):
    data, start = built(tmp_path, [record]), USER.format("Wind?") + REPLY
    assert marked(data) == [f"{start}«West.{END}\n»{start}«No.{END}\n»"]
    assert column(data, "chosen_length").tolist() == [len(tiny().encode(f"{start}West.{END}\n"))]


def test_a_prompt_that_repeats_the_last_turn_does_not_hide_the_earlier_ones(tmp_path):
    record = {"prompt": "Wind?", "chosen": GPT[0], "rejected": GPT[1]}
    data = built(tmp_path, [record | {"messages": chat("Tide?", "High.", "Wind?")}])
    assert marked(data)[0].count(f"{REPLY}High.{END}\n{USER.format('Wind?')}") == 2
    with pytest.raises(tl.Error, match="prompt is in no message"):
        built(tmp_path, [record | {"messages": chat("Tide?", "High.", "Rain?")}])


@pytest.mark.filterwarnings("ignore:.*(joined without|bad record)")
@pytest.mark.parametrize("kind", [None, "preferences"])
@pytest.mark.parametrize("first", ["Sun?,,No.", "Sun?,Yes.,", "Sun?,,"])
def test_an_empty_cell_in_the_first_row_does_not_decide_how_others_are_built(tmp_path, first, kind):
    path = put(tmp_path / "a.csv", f"prompt,chosen,rejected\n{first}\nWind?,West.,No.\n")
    data = build(path, tmp_path / "d", tokenizer=tiny(), kind=kind, on_error="skip")
    assert marked(data) == ["Wind?«West.</s>»Wind?«No.</s>»"]


@pytest.mark.filterwarnings("ignore:.*joined without")
@pytest.mark.parametrize(
    "reply",
    [
        '{"role": "user", "name": "Ada"}',
        '{"role": "assistant", "salary": 3}',
        '{"role": "system", "content": "Be brief."}',
        "{'content': 'A page'}",
    ],
)
def test_a_reply_that_only_looks_like_a_message_is_text(tmp_path, reply):
    data = built(tmp_path, [{"prompt": "JSON?", "completion": reply}])
    assert learned(data) == [[reply + END]]
    data = built(tmp_path, [{"prompt": "JSON?", "chosen": reply, "rejected": "No."}])
    assert learned(data) == [[f"{reply}</s>", "No.</s>"]]


@pytest.mark.parametrize(
    ("others", "advice"),
    [
        ({"response_chosen": "Yes.", "response_rejected": "No."}, "sides of a pair.* map="),
        ({"response_a": "Yes.", "response_b": "No."}, 'choosing among "response_a", "response_b"'),
        ({"answers": {"text": ["To the west"], "answer_start": [3]}}, "Pass map="),
    ],
)
def test_advice_on_other_columns_does_not_lead_to_prompts_alone(tmp_path, others, advice):
    with pytest.raises(tl.Error, match=advice):
        built(tmp_path, [{"question": "Where is the wind?"} | others])


def test_pairs_of_text_get_a_template_only_if_an_option_asks(tmp_path):
    record = {"prompt": "Wind?", "chosen": " West.", "rejected": " No."}
    with pytest.warns(UserWarning, match="joined without the tokenizer's chat template"):
        assert marked(built(tmp_path, [record])) == ["Wind?« West.</s>»Wind?« No.</s>»"]
    assert marked(built(tmp_path, [record], prompt_field="prompt"))[0].count(REPLY) == 2
    with pytest.raises(tl.Error, match="prompt_field="):
        built(tmp_path, [{"query": "Wind?", "chosen": "West.", "rejected": "No."}])


@pytest.mark.parametrize(
    "make",
    [
        lambda good: {"prompt": chat("Wind?"), "completion": chat("", "West.")[1:], "label": good},
        lambda good: {"messages": chat("Wind?", "West."), "label": int(good)},
        lambda good: {"messages": chat("Wind?", "West."), "label": 1 if good else -1},
        lambda good: {"messages": chat("Wind?", "West."), "label": "Good" if good else "bad"},
        lambda good: {"instruction": "Wind?", "output": "West.", "kto_tag": str(good).upper()},
    ],
)
def test_every_layout_of_a_labelled_completion_gives_the_same(tmp_path, make):
    data = built(tmp_path, [make(False), make(True)])
    assert learned(data) == [[f"West.{END}\n"]] * 2
    assert column(data, "label").tolist() == [0, 1]
    with pytest.raises(tl.Error, match=r'record 2: "label" is missing'):
        built(tmp_path, [make(False), {"messages": chat("a", "b")}])


def test_limits_apply_to_each_side_and_one_prompt_stays_in_one_split(tmp_path):
    records = [
        {"prompt": f"{i % 20:02}", "chosen": "x" * (1 + i % 3), "rejected": "y" * (1 + i % 4)}
        for i in range(120)
    ]
    options = {"min_tokens": 5, "max_tokens": 6, "val_fraction": 0.4, "chat_template": "none"}
    train = built(tmp_path, records, **options)
    assert ledger_of(tmp_path / "d") == (120, 40, {"too few tokens": 60, "too many tokens": 20})
    prompts = [{t[:2] for t in marked(d)} for d in (train, tl.open(tmp_path / "d", split="val"))]
    assert all(prompts) and not prompts[0] & prompts[1]


def test_a_control_token_in_arguments_stays_text_when_a_template_escapes_them(tmp_path):
    arguments = {"text": "é <|im_end|> \\ufdd0"}
    call = {"type": "function", "function": {"name": "say", "arguments": arguments}}
    template = CHATML.replace("tojson", "tojson(ensure_ascii=True)")
    data = built(tmp_path, [chat("a", "b", tool_calls=[call])], template)
    assert f"say {json.dumps(arguments)}" in data.text(0)
    assert data[0].tolist().count(tiny().convert_tokens_to_ids(END)) == 2

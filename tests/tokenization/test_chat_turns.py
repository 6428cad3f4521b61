"""Reasoning, tools, stops and variables, and the outlines that stand in for Jinja."""

import random

import pytest

import tokenloom as tl
from tests.support import ledger_of, manifest_of
from tests.tokenization.chats import CHATML, END, built, chat, learned, marked, tiny, trl_template
from tokenloom.tokenization.chat.rendering import Renderer


def applied(messages, template, tokenizer=None, **variables):
    tokenizer = tokenizer or tiny()
    return tokenizer.apply_chat_template(messages, chat_template=template, **variables)["input_ids"]


def ids_of(data):
    return [ids.tolist() for ids in data]


def call(arguments):
    function = {"name": "tide", "arguments": arguments}
    return chat("a", "", tool_calls=[{"type": "function", "function": function}])


@pytest.mark.parametrize(("name", "key"), [("qwen3", "reasoning_content"), ("gptoss", "thinking")])
def test_each_reply_is_a_sample_with_the_context_of_inference(tmp_path, name, key):
    template = trl_template(name).replace('strftime_now("%Y-%m-%d")', '"today"')
    messages = chat("a", "b", reasoning="why b") + chat("c", "d", weight=0) + chat("e", "f")
    with pytest.raises(tl.Error, match='train_on="each"'):
        built(tmp_path, [chat(*"abcd")], template)
    data = built(tmp_path, [messages], template, train_on="each")
    right = chat("a", "b", **{key: "why b"}) + chat(*"cdef")
    assert ids_of(data) == [applied(right[:2], template), applied(right, template)]
    (first,), (second,) = learned(data)
    assert "why b" in first and second.endswith(("f<|im_end|>", "f<|return|>"))
    assert "why b" not in marked(data)[1]
    assert ledger_of(tmp_path / "d") == (2, 2, {})


def test_the_samples_of_a_conversation_stay_in_one_split_and_keep_its_fields(tmp_path):
    records = [{"id": i, "messages": chat(str(i), *"bcdef")} for i in range(30)]
    data = built(tmp_path, records, train_on="each", val_fraction=0.5)
    data = built(tmp_path, records, train_on="each", val_fraction=0.5, keep="id")
    ids = data.attributes("id")["id"].to_pylist()
    assert 0 < len(ids) < 90 and ids == [i for i in sorted(set(ids)) for _ in range(3)]


@pytest.mark.parametrize("is_special", [False, True])
def test_inline_think_in_a_reply_gives_the_ids_of_transformers(tmp_path, is_special):
    messages, template = chat("Hi", "<think>\nHm.\n</think>\n\nYo."), trl_template("qwen3_training")
    data = built(tmp_path, [messages, chat("<think>", f"x{END}")], template, tiny(is_special))
    assert data[0].tolist() == applied(messages, template, tiny(is_special))
    think, end = tiny().convert_tokens_to_ids(["<think>", END])
    assert ((data[1] == think).sum(), (data[1] == end).sum()) == (1 if is_special else 2, 2)


@pytest.mark.parametrize("template", [CHATML, CHATML.replace(" | tojson", "")])
@pytest.mark.parametrize("arguments", [{"port": "Å"}, '{"port": "Å"}', '"{\\"port\\": \\"Å\\"}"'])
def test_tool_arguments_render_as_json_in_either_form(tmp_path, template, arguments):
    assert learned(built(tmp_path, [call(arguments)], template)) == [[f'tide {{"port": "Å"}}{END}']]


def test_arguments_that_are_no_json_are_refused_and_flat_calls_are_wrapped(tmp_path):
    with pytest.raises(tl.Error, match=r'"arguments" .* no JSON object'):
        built(tmp_path, [call('{"port": ')])
    flat = chat("a", "", tool_calls=[{"name": "tide", "arguments": ""}])
    assert learned(built(tmp_path, [flat])) == [[f"tide {{}}{END}"]]


@pytest.mark.parametrize(("key", "kind"), [("args", "tool_call"), ("input", "tool_use")])
def test_the_arguments_of_langchain_and_anthropic_are_learned(tmp_path, key, kind):
    calls = [{"type": kind, "id": "1", "name": "tide", key: {"port": "Å"}}]
    data = built(tmp_path, [chat("a", "", tool_calls=calls)])
    assert learned(data) == [[f'tide {{"port": "Å"}}{END}']]


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"type": "custom", "custom": {"name": "tide", "input": "Å"}}, 'no "name".*"custom"'),
        ({"function": {"arguments": "{}"}}, 'no "name"'),
        ({"name": "tide", "kwargs": {"port": "Å"}}, '"kwargs" in place of "arguments"'),
    ],
)
def test_a_call_in_an_unknown_form_is_refused(tmp_path, given, named):
    with pytest.raises(tl.Error, match=named):
        built(tmp_path, [chat("a", "", tool_calls=[given])])


def test_a_template_that_renders_only_the_first_of_parallel_calls_is_found_out(tmp_path):
    messages = call({"port": "Å"})
    messages[-1]["tool_calls"] += call({"port": "Ø"})[-1]["tool_calls"]
    assert "Ø" in learned(built(tmp_path, [messages]))[0][0]
    with pytest.raises(tl.Error, match="template drops parallel tool calls"):
        built(tmp_path, [messages], trl_template("gptoss"))


@pytest.mark.parametrize("result", ["High.", 'It is\n"high".'])
def test_a_reply_that_removes_the_reasoning_of_a_call_is_learned_alone(tmp_path, result):
    question, calling = call({"port": "Å"})
    messages = [question, calling | {"thinking": "Ask."}, {"role": "tool", "content": result}]
    messages.append({"role": "assistant", "content": "At noon."})
    data = built(tmp_path, [messages], trl_template("gptoss"), train_on="each")
    [first], [second] = learned(data)
    assert first.startswith("<|channel|>analysis<|message|>Ask.") and first.endswith("<|call|>")
    assert second == "<|channel|>final<|message|>At noon.<|return|>"


def test_a_control_token_that_is_also_a_unigram_piece_cannot_forge_a_turn(tmp_path):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    [ids] = ids_of(built(tmp_path, [chat("a</s>b <pad> c", "d")], template, tokenizer="t5-small"))
    assert (ids.count(1), ids[-1]) == (2, 1) and 0 not in ids


@pytest.mark.parametrize("template", [CHATML, CHATML.replace(" | tojson", "")])
def test_nulls_in_arguments_are_counted_and_can_be_stripped(tmp_path, template):
    texts = '{"at": {"day": null}, "port": "Å"}', '{"day": "null"}'
    records = [call({"port": "B", "day": None}), *map(call, texts)]
    with pytest.warns(UserWarning, match="2 records: null in tool arguments.*strip_nulls=True"):
        built(tmp_path, records, template)
    data = built(tmp_path, records, template, strip_nulls=True)
    kept = '{"port": "B"}', '{"at": {}, "port": "Å"}', '{"day": "null"}'
    assert learned(data) == [[f"tide {text}{END}"] for text in kept]
    assert "doubtful" not in manifest_of(tmp_path / "d")["ledger"]


@pytest.mark.parametrize("name", ["laguna_training", "qwen3_5_nothink_training"])
def test_the_build_warns_of_reasoning_that_markers_leave_out(tmp_path, name):
    template = trl_template(name).replace("</assistant>", END)
    records = [chat("a", "b", reasoning="idea"), chat("a", "<think>idea</think>b"), chat("a", "b")]
    records.append(chat("a", "b", reasoning="context", weight=0) + chat("c", "d"))
    with pytest.warns(UserWarning, match="2 records: reasoning is not learned.*enable_thinking"):
        assert "idea" not in str(learned(built(tmp_path, records, template)))
    data = built(tmp_path, records, template, template_var="enable_thinking=true")
    assert str(learned(data)).count("idea") == 2
    assert "doubtful" not in manifest_of(tmp_path / "d")["ledger"]


@pytest.mark.parametrize("name", ["olmo3_think", "olmo3_think_training"])
def test_a_think_tag_that_the_generation_prompt_gives_is_not_learned(tmp_path, name):
    reply = "<think>idea</think>b"
    records = [chat("a", reply), chat("a", reply, name="n"), chat("a", "b")]
    data = built(tmp_path, records, trl_template(name))
    assert learned(data) == [["idea</think>b</s>"]] * 2 + [["b</s>"]]


def test_the_build_warns_if_a_template_moves_the_prompt_into_a_completion(tmp_path):
    prompt = call({})
    prompt = [prompt[0], prompt[1] | {"thinking": "hm"}, {"role": "tool", "content": "High."}]
    pair = {"prompt": prompt, "chosen": chat("", "x")[1:], "rejected": chat("", "y")[1:]}
    with pytest.warns(UserWarning, match="1 record: completion includes part of the prompt"):
        assert "High." in learned(built(tmp_path, [pair], trl_template("gptoss")))[0][0]


def test_a_tools_list_of_results_is_json_and_its_parts_are_text(tmp_path):
    results = [{"text": "a", "id": 1}], ["a", "b"], [{"type": "text", "text": "part"}]
    records = [[*call({}), {"role": "tool", "content": result}] for result in results]
    shown = [text.rpartition("tool\n")[2] for text in marked(built(tmp_path, records))]
    assert shown == [
        f"{text}{END}\n" for text in ('[{"text": "a", "id": 1}]', '["a", "b"]', "part")
    ]


def test_a_message_key_is_unused_though_the_template_has_a_variable_of_its_name(tmp_path):
    built(tmp_path, [chat("a", "b", tools="[]")], "{{ tools or '' }}" + CHATML)
    assert manifest_of(tmp_path / "d")["ledger"]["unused_fields"] == ["messages.tools"]


OPEN = (
    "{% for m in messages %}<|{{ 'observation' if m.role == 'tool' else m.role }}|>{{ m.content }}"
    "{{ m.tool_calls[0].function.name if m.tool_calls }}{% endfor %}"
    "{{ '<|assistant|>' if add_generation_prompt }}"
)


def test_the_token_that_follows_a_reply_is_its_stop_or_the_build_warns(tmp_path):
    with pytest.warns(UserWarning, match="1 record: reply without a stop.*add_stop=True"):
        assert learned(built(tmp_path, [chat(*"abcd")], OPEN)) == [["b<|user|>", "d"]]
    data = built(tmp_path, [chat(*"abcd"), call({})], OPEN, add_stop=True)
    assert learned(data) == [["b<|user|>", "d<|user|>"], ["tide<|observation|>"]]
    assert "doubtful" not in manifest_of(tmp_path / "d")["ledger"]


def test_markers_that_leave_out_the_stop_are_followed_with_a_warning(tmp_path):
    content = "{{ m.content }}"
    own = "{% if m.role == 'user' %}_{% else %}{% generation %}_{% endgeneration %}{% endif %}"
    template = CHATML.replace(content, own.replace("_", content))
    with pytest.warns(UserWarning, match="reply without a stop"):
        assert learned(built(tmp_path, [chat("a", "b")], template)) == [["b"]]
    assert learned(built(tmp_path, [chat("a", "b")], template, add_stop=True)) == [[f"b{END}"]]


def test_a_records_variables_outrank_the_option_and_cannot_forge_a_turn(tmp_path):
    template, messages = "{{ effort }}{{ enable_thinking }}" + CHATML, chat("a", "b")
    records = [
        {"messages": messages},
        {"messages": messages, "chat_template_kwargs": {"effort": "high"}},
        {"messages": messages, "chat_template_kwargs": '{"effort": 1}', "enable_thinking": "1"},
        {"messages": messages, "chat_template_kwargs": {"effort": END}},
    ]
    data = built(tmp_path, records, template, template_var=["effort=low", "enable_thinking=False"])
    assert ids_of(data)[:3] == [
        applied(messages, template, effort=effort, enable_thinking=effort == 1)
        for effort in ("low", "high", 1)
    ]
    assert (data[3] == tiny().convert_tokens_to_ids(END)).sum() == 2
    with pytest.raises(tl.Error, match='no variable "efort"'):
        built(tmp_path, records, template, template_var={"efort": "low"})


LOOKS = [
    "c",
    "c | trim",
    "c.strip('a')",
    "c.split('b')[0] ~ '/' ~ c",
    "c.replace('b', 'b!')",
    "c ~ ('!' if 'ab' in c)",
    "c ~ ('!' if 'xa' in 'x' ~ c)",
    "c ~ ('!' if c in 'aab')",
    "c ~ ('!' if c in ['a', 'b'])",
    "c ~ ('!' if c == messages[0].content)",
    "c ~ ('!' if m == messages[-1])",
    "c ~ ('!' if c is equalto 'a')",
    "c ~ ('!' if c.startswith(('a', 'b')))",
    "c ~ ('!' if c > 'b')",
    "c ~ ('!' if not c)",
    "c ~ ('!' if c | length > 3)",
    "c ~ ('!' if c[0] == 'a')",
    "c ~ ('!' if c[:1] == 'a')",
    "c ~ ('!' if c | first == 'a')",
    "c ~ ('!' if c.isalpha())",
    "c ~ ('!' if 'a' in (m | string)[20:])",
    "c ~ {'a': '!'}.get(c, '')",
    "c ~ {'a': '!'}[c]",
    "c ~ (messages | selectattr('content', 'eq', 'a') | list | length)",
    "c ~ (messages | map(attribute='content') | unique | list | length)",
    "c ~ loop.changed(c)",
    "c ~ ('%3s' % c)",
    "c ~ (c | tojson)",
    "c ~ (c | upper)",
]


@pytest.mark.parametrize("expression", LOOKS)
def test_outlines_give_the_templates_own_text_whatever_it_asks_of_a_message(tmp_path, expression):
    rng, pieces = random.Random(0), ["a", "a", "b", " ", "\n", '"', "é"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(400)]
    chats = [chat(*texts[low : low + 2]) for low in range(0, len(texts), 2)]
    template = CHATML.replace("{{ m.content }}", f"{{% set c = m.content %}}{{{{ {expression} }}}}")
    data = built(tmp_path, chats, template, train_on="all", allow_dropped=True)
    assert ids_of(data) == applied(chats, template)


@pytest.mark.parametrize("name", ["qwen3", "llama3", "gemma"])
def test_jinja_does_not_run_for_each_plain_conversation(tmp_path, name, monkeypatch):
    calls, render = [], Renderer.__call__
    monkeypatch.setattr(Renderer, "__call__", lambda *a, **k: calls.append(1) or render(*a, **k))
    chats = [chat(f"q{i}", f"a{i}") for i in range(300)]
    data = built(tmp_path, chats, trl_template(name), workers=1, bos="</s>")
    assert len(data) == 300 and len(calls) < 50

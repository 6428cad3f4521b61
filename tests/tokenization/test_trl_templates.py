"""The chat templates that TRL ships give the ids of `apply_chat_template`, and right masks.

Compiling all 200 takes over a minute, so the default is a choice with each behaviour that they
show. Set `ALL_TEMPLATES=1` to run them all, after a change to `tokenization/chat/` or to TRL.
"""

import json
import os
import re
from copy import deepcopy
from datetime import datetime
from functools import cache
from importlib.util import find_spec
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple

import jinja2
import pytest
import transformers
from transformers.utils import chat_template_utils

from tokenloom.tokenization.chat.dialect import renderer_for
from tokenloom.tokenization.chat.encoding import ChatEncoder
from tokenloom.tokenization.chat.messages import BadConversation
from tokenloom.tokenization.chat.records import parse_conversation
from tokenloom.tokenization.chat.samples import NO_STOP, SampleMaker
from tokenloom.tokenization.chat.template import find_template
from tokenloom.tokenization.engines import choose_engine
from tokenloom.tokenization.files import find_tokenizer
from tokenloom.tokenization.tokenizer import load_tokenizer

FOLDER = Path(find_spec("trl").origin).with_name("chat_templates")
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja"))
CHOSEN = """cohere2 deepseek_r1_distill deepseek_r1_distill_training deepseekv3 deepseekv4_1_flash
gemma gemma3 gemma4 glm4moe glm4moe_training glm5_1 glm5_3 gptoss gptoss_training idefics3 inkling
laguna lfm2_2_5 llama3 llama3_1 llama3_1_v2 llava_next mistral nemotron_3_nano olmo3_instruct phi4
qwen2_5 qwen3 qwen3_5_think qwen3_coder qwen3_training smollm2""".split()  # noqa: SIM905
SPECIAL = re.compile(
    r"<[|｜][\w▁/]+[|｜]?>|<\w+\|>|<(?:start|end)_of_\w+>|<sop>|\[/?g?[A-Z_]{4,}\]"
)
ADDED = re.compile(r"</?(?:think|tool_call|tool_response|system|user|assistant)>")
"""Tokens that the real tokenizers add, but do not mark as special."""


class FixedDate(datetime):
    @classmethod
    def now(cls):
        return cls(2024, 7, 26)


@pytest.fixture(autouse=True)
def _one_date(monkeypatch):
    """A build gives templates a fixed date, and `transformers` gives them today's."""
    monkeypatch.setattr(chat_template_utils, "datetime", FixedDate)
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)


def turn(role, content, **others):
    return {"role": role, "content": content, **others}


def with_tools(arguments):
    call = {"name": "tide", "arguments": arguments}
    port = {"port": {"type": "string", "description": "A port"}}
    schema = {"type": "object", "properties": port, "required": ["port"]}
    tool = {"name": "tide", "description": "GIVEN_tool", "parameters": schema}
    return {
        "messages": [
            turn("user", "GIVEN_one"),
            turn(
                "assistant",
                None,
                tool_calls=[{"id": "abcdefghi", "type": "function", "function": call}],
            ),
            turn("tool", "GIVEN_result", name="tide", tool_call_id="abcdefghi"),
            turn("assistant", "LEARNED_one"),
        ],
        "tools": [{"type": "function", "function": tool}],
    }


def thinking_with_tools():
    record = with_tools({"port": "LEARNED_port"})
    for number in (1, 3):
        record["messages"][number]["reasoning_content"] = f"LEARNED_idea{number}"
    return record


ONE, TWO = turn("user", "GIVEN_one é"), turn("user", "GIVEN_two")
REPLIES = turn("assistant", "LEARNED_one é"), turn("assistant", "LEARNED_two")
THINKING = [reply | {"reasoning_content": f"LEARNED_idea{i}"} for i, reply in enumerate(REPLIES)]
INLINE = turn("assistant", "<think>\nLEARNED_idea\n</think>\n\nLEARNED_one")
RECORDS = {
    "plain": {"messages": [ONE, REPLIES[0]]},
    "system": {"messages": [turn("system", "GIVEN_rules"), ONE, REPLIES[0]]},
    "turns": {"messages": [ONE, REPLIES[0], TWO, REPLIES[1]]},
    "reasoning": {"messages": [ONE, THINKING[0]]},
    "reasoning in turns": {"messages": [ONE, THINKING[0], TWO, THINKING[1]]},
    "inline reasoning": {"messages": [ONE, INLINE]},
    "reasoning and tools": thinking_with_tools(),
    "arguments as an object": with_tools({"port": "LEARNED_port"}),
    "arguments as a string": with_tools('{"port": "LEARNED_port"}'),
}


@cache
def tokenizers():
    """Return one tokenizer with the control tokens of all templates, as theirs and as ours."""
    text = "".join((FOLDER / f"{name}.jinja").read_text() for name in NAMES)
    engine = find_tokenizer("bytes").engine
    engine.add_special_tokens(["<s>", "</s>", *sorted(set(SPECIAL.findall(text)))])
    engine.add_tokens(sorted(set(ADDED.findall(text))))
    theirs = transformers.PreTrainedTokenizerFast(
        tokenizer_object=engine, bos_token="<s>", eos_token="</s>"
    )
    files = find_tokenizer(theirs)
    return theirs, files, load_tokenizer(files, allow_special=True, strict=False)


def words(kind, value):
    return set(re.findall(rf"{kind}_[a-z0-9]+", json.dumps(value)))


def spellings(messages):
    """Yield the messages in each form that some template wants."""
    keys, either = ["reasoning_content", "thinking"], [False, True]
    for key, as_text, as_parts, empty in product(keys, either, either, ["", None]):
        spelled = deepcopy(messages)
        for message in spelled:
            if "reasoning_content" in message:
                message[key] = message.pop("reasoning_content")
            for function in (call["function"] for call in message.get("tool_calls", ())):
                given = function["arguments"]
                parsed = json.loads(given) if isinstance(given, str) else given
                function["arguments"] = json.dumps(parsed) if as_text else parsed
            message["content"] = message["content"] or empty
            if as_parts:
                message["content"] = [{"type": "text", "text": message["content"]}]
        yield spelled


class Result(NamedTuple):
    ids: list[list[int]]
    learned: list[list[str]]
    """Each sample's runs of learned tokens."""
    losses: list[str]
    doubts: list[str]


class Survey:
    def __init__(self, name):
        self.theirs, files, ours = tokenizers()
        self.template = find_template(files, FOLDER / f"{name}.jinja", {})
        self.render = renderer_for(self.template)
        self.encoder = ChatEncoder(ours, choose_engine(ours, 0, fast=False), self.render)
        self.maker = cache(
            lambda add_stop: SampleMaker(
                self.render, self.encoder.controls, add_stop=add_stop, strip_nulls=False
            )
        )

    def ours(self, record, train_on, *, add_stop=False):
        conversation = parse_conversation(record := deepcopy(record))
        self.maker(add_stop).prepare(conversation, record)
        ids, learned = [], []
        for sample in self.maker(add_stop).of_conversation(conversation, train_on):
            documents, weights = self.encoder.encode([sample], 0.0)
            ids.append(documents.ids.tolist())
            runs = groupby(zip(ids[-1], weights.tolist(), strict=True), lambda pair: pair[1])
            learned.append([self.decode([i for i, _ in run]) for weight, run in runs if weight])
        return Result(ids, learned, conversation.losses, conversation.doubts)

    def decode(self, ids):
        return self.theirs.backend_tokenizer.decode(ids, skip_special_tokens=False)

    def expected(self, messages, variables):
        """Return the ids of the forms that render the most, without quoted JSON or Python."""
        found, source = {}, self.template.sources["default"]
        if "｜tool▁calls▁begin｜" in source:
            # These show a call only if its content is null, which `transformers` takes out.
            source = source.replace("message['content'] is n", "message.get('content') is n")
        for spelled in map(json.loads, dict.fromkeys(map(json.dumps, spellings(messages)))):
            try:
                text = self.theirs.apply_chat_template(
                    spelled,
                    chat_template=source,
                    **variables,
                    tokenize=False,
                )
            except (jinja2.TemplateError, TypeError):
                continue
            if not re.search(r"""\\"port\\"|'port': 'L|.type.: .text.|None""", text):
                found[text] = len(words("(?:GIVEN|LEARNED)", text))
        best = [text for text, count in found.items() if count == max(found.values())]
        return [self.theirs.encode(text, add_special_tokens=False) for text in best]

    def check(self, record):
        """Check one record, following the advice of errors. Return what it needs."""
        messages, tools, needs = record["messages"], record.get("tools"), set()
        variables = {"tools": tools, **record.get("chat_template_kwargs", {})}
        try:
            result = self.ours(record, "assistant")
        except BadConversation as fault:
            if fault.args[0] == "refused by the template":
                assert not self.expected(messages, variables)
                return {"refused"}
            assert "--train-on each" in fault.args[1]
            result = None
        if result is None or "template drops reasoning" in result.losses:
            each = self.ours(record, "each")
            if result is None or len(each.losses) < len(result.losses):
                result, needs = each, {"each"}
        ends = [i + 1 for i, message in enumerate(messages) if message["role"] == "assistant"]
        samples = [messages[:end] for end in ends] if needs else [messages]
        for sample, ids, runs in zip(samples, result.ids, result.learned, strict=True):
            expected = self.expected(sample, variables)
            assert self.decode(ids) in map(self.decode, expected) and ids in expected
            replies = sample[-1:] if needs else sample
            shown = words("(?:GIVEN|LEARNED)", self.decode(ids))
            assert words("(?:GIVEN|LEARNED)", runs) == words("LEARNED", replies) & shown
            if (words("GIVEN", [sample, tools]) | words("LEARNED", replies)) - shown:
                assert result.losses
        if result.losses:
            needs.add("allow_dropped")
        if NO_STOP in result.doubts:
            result = self.ours(record, "each" if "each" in needs else "assistant", add_stop=True)
            needs.add("no stop" if NO_STOP in result.doubts else "add_stop")
        stops = (*self.theirs.get_added_vocab(),)
        for run in (run for runs in result.learned for run in runs):
            assert "no stop" in needs or run.rstrip().endswith(stops)
        return needs


@pytest.mark.parametrize("name", NAMES if os.getenv("ALL_TEMPLATES") else CHOSEN)
def test_a_template_gives_their_ids_and_teaches_only_the_replies(name):
    survey, needs = Survey(name), {}
    for kind, record in RECORDS.items():
        if "reasoning" in kind and "enable_thinking" in survey.render.reads:
            record = record | {"chat_template_kwargs": {"enable_thinking": True}}
        needs[kind] = survey.check(record)
    assert needs["plain"] == ({"add_stop"} if re.fullmatch("glm(?!.*training).*", name) else set())
    assert needs["turns"] <= {"add_stop", "each"}
    assert needs["arguments as an object"] == needs["arguments as a string"]


def test_a_header_that_a_template_always_appends_is_not_learned():
    learned = Survey("llama3_1_v2").ours(RECORDS["turns"], "assistant").learned
    assert learned == [["LEARNED_one é<|eot_id|>", "LEARNED_two<|eot_id|>"]]


def test_a_reply_that_only_calls_a_tool_learns_no_empty_block_of_text():
    [[call, _]] = Survey("inkling").ours(RECORDS["arguments as an object"], "assistant").learned
    assert call.startswith("tide<|content_invoke_tool_json|>")

"""Turn records into a prompt and its completions: a chosen and a rejected one, or a single one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokenloom.core.errors import quoted
from tokenloom.core.spelling import option
from tokenloom.tokenization.chat import records
from tokenloom.tokenization.chat.messages import (
    BadConversation,
    Message,
    common_length,
    holds_messages,
    list_messages,
    malformed,
    parse_message,
)
from tokenloom.tokenization.chat.records import Conversation, Fields

_REJECTED = ("rejected", "rejected_response")
_NEED_TURNS = frozenset(
    [*records.CONTEXTS, *records.SYSTEMS, *records.EXTRAS, "instruction", "question"]
)
_PARTS = (*records.PROMPTS, *records.REPLIES, *records.SIDES)
_NOT_PLAIN = frozenset(records.FIELDS) - {"prompt", "chosen", "rejected"}


class Completions(NamedTuple):
    """The messages of `whole` are the prompt's, and then those of each completion in turn."""

    whole: Conversation
    sizes: tuple[int, ...]
    """How many messages each completion has."""
    label: bool | None = None

    def apart(self) -> tuple[list[Message], list[list[Message]]]:
        """Return the prompt and the completions."""
        messages = self.whole.messages
        start = len(messages) - sum(self.sizes)
        prompt, sides = messages[:start], []
        for size in self.sizes:
            sides.append(messages[start : start + size])
            start += size
        if len(sides) == 2 and sides[0] == sides[1]:
            self.whole.doubts.append("chosen and rejected are the same")
        if len(sides) == 2 and prompt and (last := prompt[-1]["content"]):
            repeats = (side and side[0]["content"].startswith(last) for side in sides)
            self.whole.doubts += ["chosen and rejected repeat the prompt"] * all(repeats)
        return prompt, sides


def is_pair(record: Mapping[str, Any]) -> bool:
    has_both = record.get("chosen") is not None and record.get("rejected") is not None
    is_text = has_both and isinstance(record["chosen"], str | list | dict)
    return is_text or record.get("rejected_response") is not None


def is_labelled(record: Mapping[str, Any]) -> bool:
    verdicts = (records.verdict_of(record.get(name)) for name in records.LABELS)
    return records.is_conversation(record) and any(verdict is not None for verdict in verdicts)


def is_bare_text(record: Mapping[str, Any]) -> bool:
    """Tell whether a record is in one of TRL's layouts for text, which get no chat template."""
    names = ("chosen", "rejected") if is_pair(record) else ("prompt", "completion")
    if record.keys() & _NEED_TURNS or holds_messages(record.get("prompt")):
        return False
    if record.get("prompt") is None and record.keys() & records.LISTS:
        return False
    try:
        return all(records.is_text_reply(record.get(name), name) for name in names)
    except BadConversation:  # the build will say so, with the record's place
        return False


def has_gap(record: Mapping[str, Any]) -> bool:
    """Tell whether a record has a part of a prompt and its replies, but lacks another part."""
    if record.get("text") is not None or is_pair(record):
        return False
    fields = Fields(record)
    if fields.first(records.LISTS):
        return fields.first(records.SIDES) is not None
    is_whole = fields.first(records.PROMPTS) and fields.first(records.REPLIES)
    return not is_whole and not record.keys().isdisjoint(_PARTS)


def parse_pair(record: Mapping[str, Any]) -> Completions:
    if _NOT_PLAIN.isdisjoint(record) and (plain := _plain_pair(record)):
        return plain
    if not is_pair(record):
        problem = f'no "chosen" and "rejected" (it has {quoted(record)}). Mend the record.'
        raise BadConversation("not a pair", problem)
    fields = Fields(record)
    name = str(fields.first(_REJECTED))
    if record.get("chosen") is None:  # the usual reply is the chosen one
        whole = records.read_messages(fields)
        size, rejected = _last_reply(whole), records.as_reply(fields.take(name), name)
    else:
        chosen, rejected = (records.as_reply(fields.take(n), n) for n in ("chosen", name))
        whole = Conversation([])
        if records.begins_before_the_reply(chosen, "chosen"):
            shared = _shared_length(*([*map(parse_message, side)] for side in (chosen, rejected)))
            whole.extend(chosen[:shared])
            chosen, rejected = chosen[shared:], rejected[shared:]
            _take_repeated_prompt(whole, fields)
        elif source := _prompt_field(fields):
            records.read_prompt(whole, fields, None if source in records.CONTEXTS else source)
            if source in records.LISTS:
                _take_repeated_prompt(whole, fields)
            if source in records.LISTS and whole.messages[-1:] == [*map(parse_message, chosen)]:
                whole.flags.pop(len(whole.messages) - 1, None)
                whole.messages.pop()
        whole.extend(chosen)
        size = len(chosen)
    whole.extend(rejected)
    return _finished(Completions(whole, (size, len(rejected))), fields)


def _prompt_field(fields: Fields) -> str | None:
    """Name the field that has a pair's prompt. A text may only repeat the last of several turns."""
    name = fields.first((*records.PROMPTS, *records.LISTS, *records.CONTEXTS))
    listed = fields.first(records.LISTS)
    if listed and name != listed and not holds_messages(fields.record[name or ""]):
        turns = fields.record[listed]
        items = list_messages(turns, listed) if holds_messages(turns) else []
        if sum(parse_message(item)["role"] != "assistant" for item in items) > 1:
            return listed
    return name


def _plain_pair(record: Mapping[str, Any]) -> Completions | None:
    """Take the common, fast case: lists of messages that need no converting."""
    prompt, chosen, rejected = record.get("prompt", []), *map(record.get, ("chosen", "rejected"))
    if not (chosen and rejected and all(map(records.are_plain, (prompt, chosen, rejected)))):
        return None
    if not prompt:
        shared = _shared_length(chosen, rejected)
        prompt, chosen, rejected = chosen[:shared], chosen[shared:], rejected[shared:]
    if not (len(chosen) == len(rejected) == 1 and chosen[0]["role"] == "assistant"):
        return None
    unused = [name for name in record if name not in ("prompt", "chosen", "rejected")]
    return Completions(
        Conversation(prompt + chosen + rejected, {}, {}, [], [], unused, True), (1, 1)
    )


def _shared_length(chosen: list[Message], rejected: list[Message]) -> int:
    """Count the messages of an implicit prompt. Each side keeps at least one."""
    most = min(len(chosen), len(rejected)) - 1
    return next((i for i in range(most) if chosen[i] != rejected[i]), most)


def split_texts(chosen: str, rejected: str) -> tuple[str, list[str]]:
    """Find the implicit prompt of two texts, as TRL does: a last space goes with what follows."""
    shared, most = common_length(chosen, rejected), min(len(chosen), len(rejected))
    if shared == most or chosen[:shared].endswith(" "):
        shared -= 1
    if shared <= 0:
        raise no_prompt()
    return chosen[:shared], [chosen[shared:], rejected[shared:]]


def no_prompt() -> BadConversation:
    return BadConversation(
        "no prompt",
        'it has no "prompt", and none was found at the start of "chosen" and "rejected". If '
        f"another field has it, pass {option('prompt_field', 'NAME')}. Texts that begin with it "
        f"need {option('chat_template', 'none')}.",
    )


def _take_repeated_prompt(whole: Conversation, fields: Fields) -> None:
    """Check a prompt that stands beside a list of messages, which should hold it too."""
    if (prompt := fields.take("prompt")) is None:
        return
    items = list_messages(prompt, "prompt") if holds_messages(prompt) else None
    texts = [prompt] if items is None else [parse_message(item)["content"] for item in items]
    if any(isinstance(text, str) and whole.lacks(text) for text in texts):
        whole.losses.append("prompt is in no message")


def parse_labelled(record: Mapping[str, Any]) -> Completions:
    fields = Fields(record)
    name = fields.first(records.LABELS) or "label"
    if (label := records.verdict_of(value := fields.take(name))) is None:
        found = "missing" if value is None else f"{quoted([value])}, and not true or false"
        raise BadConversation(
            "no label",
            f'"{name}" is {found}. Mend the record. If that field does not tell good completions '
            f"from bad ones, pass {option('kind', 'conversations')}.",
        )
    return _single(records.read_messages(fields), fields, label)


def _single(whole: Conversation, fields: Fields, label: bool) -> Completions:
    name = fields.first(records.REPLIES)
    value, size = fields.record.get(name or ""), _last_reply(whole)
    if name and name not in fields.unused() and isinstance(value, list) and holds_messages(value):
        size = size if records.begins_before_the_reply(value, name) else len(value)
    records.take_repeated_replies(whole, fields)
    return _finished(Completions(whole, (size,), label), fields)


def parse_completion(record: Mapping[str, Any]) -> Completions:
    """Read an ordinary conversation as a prompt and its one reply."""
    whole = records.parse_conversation(record)
    return Completions(whole, (_last_reply(whole),))


def _last_reply(whole: Conversation) -> int:
    if not whole.messages or whole.messages[-1]["role"] != "assistant":
        raise malformed("the last message is not the assistant's, so there is no completion")
    return 1


def _finished(completions: Completions, fields: Fields) -> Completions:
    whole = completions.whole
    # Reasoning that stands beside a pair belongs to neither side. It is about the verdict.
    records.finish(whole, fields, has_reasoning=len(completions.sizes) == 1)
    start = len(whole.messages) - sum(completions.sizes)
    for index, flag in whole.flags.items():
        if flag.weight != (index >= start):
            whole.losses.append(f'"{flag.field}" of a message has no effect on preferences')
    if any(message["role"] != "assistant" for message in whole.messages[start:]):
        whole.doubts.append("completion has turns that are not the assistant's")
    return completions

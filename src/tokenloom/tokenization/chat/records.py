"""Turn the common layouts of records into conversations, and keep track of what goes unused."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenloom.core.errors import quoted
from tokenloom.core.spelling import option
from tokenloom.tokenization.chat.messages import (
    MEDIA,
    REASONING,
    BadConversation,
    Flag,
    Message,
    add_reasoning,
    from_json,
    holds_messages,
    list_messages,
    malformed,
    parse_flag,
    parse_message,
    refuse_media,
)

MAX_MESSAGES = 2000  # finding the replies can take one rendering of the conversation per reply
LISTS = ("messages", "conversations", "conversation")
PROMPTS = ("instruction", "prompt", "question")
REPLIES = ("completion", "output", "response", "answer")
SIDES = ("chosen", "rejected", "rejected_response")
LABELS = ("label", "kto_tag")
CONTEXTS, SYSTEMS = ("input", "context"), ("system", "system_prompt")
EXTRAS = ("history", "tools", "functions", "chat_template_kwargs", *REASONING)
VARIABLES = ("documents", "enable_thinking", "reasoning_effort")
"""Fields that go to a template which has a variable of the same name."""
_TEXTS = (*LISTS, *PROMPTS, *REPLIES, *SIDES, *CONTEXTS, *SYSTEMS)
FIELDS = (*_TEXTS, *LABELS, *EXTRAS, *VARIABLES, *MEDIA)
_OTHER_FIELDS = frozenset(FIELDS) - {"messages"}
_PLAIN_ROLES = frozenset(["user", "assistant", "system"])
_VERDICTS = {
    **dict.fromkeys(["true", "1", "1.0", "good", "desirable", "chosen"], True),
    **dict.fromkeys(["false", "0", "0.0", "-1", "-1.0", "bad", "undesirable", "rejected"], False),
}
_SETTINGS = frozenset(["", "on", "off", "yes", "no", "none", "low", "medium", "high", *_VERDICTS])
"""In a field for reasoning, these say whether or how much there is."""


@dataclass(slots=True)
class Conversation:
    """A record's messages. Each later stage adds what it finds to the three lists."""

    messages: list[Message]
    flags: dict[int, Flag] = field(default_factory=dict)
    """By the message's index, where the record gives one."""
    variables: dict[str, Any] = field(default_factory=dict)
    """For the template, such as `tools`."""
    losses: list[str] = field(default_factory=list)
    """The parts that would be lost. They make a bad record, unless the user allows them."""
    doubts: list[str] = field(default_factory=list)
    """What may teach something that was not meant. The build goes on, and warns."""
    unused: list[str] = field(default_factory=list)
    """The fields that have no effect."""
    is_plain: bool = False
    """True if it is known that each message has only a role and a text."""

    def extend(self, items: list[Any], *, as_context: bool = False) -> None:
        """Add messages as a record has them. Replies `as_context` are not learned by default."""
        if len(self.messages) + len(items) > MAX_MESSAGES:
            problem = f"over {MAX_MESSAGES:,} messages, which is the limit. Cut it up."
            raise BadConversation("too large", problem)
        for item in items:
            message = parse_message(item)
            if flag := parse_flag(item):
                self.flags[len(self.messages)] = flag
            elif as_context and message["role"] == "assistant":
                self.flags[len(self.messages)] = Flag(0.0, "prompt")
            self.messages.append(message)

    def lacks(self, text: str) -> bool:
        return all(text.strip() not in message["content"] for message in self.messages)


class Fields:
    """A record's fields. Those that are never taken are its unused ones."""

    def __init__(self, record: Mapping[str, Any]) -> None:
        self.record, self._taken = record, set[str]()

    def first(self, names: tuple[str, ...]) -> str | None:
        """Name the first of these fields that has a value. An empty text is the last choice."""
        given = [name for name in names if self.record.get(name) is not None]
        return next((name for name in given if self.record[name] != ""), next(iter(given), None))

    def take(self, name: str | None) -> Any:
        self._taken.add(name or "")
        return self.record.get(name or "")

    def unused(self) -> list[str]:
        """A field of a known name is not listed while it is empty."""
        left = (name for name in self.record if name not in self._taken)
        return [n for n in left if n not in _OTHER_FIELDS or self.record[n] not in (None, "", [])]


def is_conversation(record: Mapping[str, Any]) -> bool:
    has_prompt_and_reply = all(record.keys() & names for names in (PROMPTS, REPLIES))
    return has_prompt_and_reply or bool(_list_name(record)) or holds_messages(record.get("text"))


def _list_name(record: Mapping[str, Any]) -> str | None:
    for name in LISTS:
        value = record.get(name)
        if isinstance(value, list) or (isinstance(value, str) and value.lstrip()[:1] in ("[", "{")):
            return name
    return None


def verdict_of(value: object) -> bool | None:
    """Read a label that says whether a completion is good. Any other value gives None."""
    return (
        _VERDICTS.get(str(value).strip().lower()) if isinstance(value, str | int | float) else None
    )


def are_plain(items: object) -> bool:
    """Detect the common, fast case: a list of messages, none of which needs converting."""
    if type(items) is not list or len(items) > MAX_MESSAGES:
        return False
    try:
        for item in items:
            if len(item) != 2 or type(item["content"]) is not str:
                return False
            if item["role"] not in _PLAIN_ROLES:
                return False
    except (KeyError, TypeError):
        return False
    return True


def is_plain(record: Mapping[str, Any]) -> bool:
    """Tell whether a record has plain messages, and no other field that could matter."""
    return _OTHER_FIELDS.isdisjoint(record) and are_plain(record.get("messages"))


def parse_conversation(record: Mapping[str, Any]) -> Conversation:
    """Read a record whose replies are all good ones."""
    if is_plain(record):
        unused = [name for name in record if name != "messages"]
        return Conversation(record["messages"], unused=unused, is_plain=True)
    fields = Fields(record)
    conversation = read_messages(fields)
    for name in LABELS:
        if (verdict := verdict_of(record.get(name))) is not None:
            fields.take(name)
        if verdict is False:
            kind = option("kind", "conversations")
            other = f" If a number there means something else, pass {kind}." * (name == "label")
            raise BadConversation(
                "labelled as bad",
                f'its "{name}" marks the reply as a bad one, which must not be learned. Pass '
                f"{option('kind', 'preferences')} to keep the labels, or take only the good "
                f"replies with {option('where')}.{other}",
            )
    take_repeated_replies(conversation, fields)
    return finish(conversation, fields)


def take_repeated_replies(conversation: Conversation, fields: Fields) -> None:
    """Check the replies that stand beside the messages, which should hold them too."""
    for name in ("chosen", "completion", "output", "response"):
        if (text := _last_text(fields.record.get(name), name)) is None:
            continue
        if conversation.lacks(text):
            conversation.losses.append(f"{name} is in no message")
        fields.take(name)


def _last_text(value: object, name: str) -> str | None:
    if holds_messages(value):
        return str(parse_message(list_messages(value, name)[-1])["content"])
    return value if isinstance(value, str) else None


def read_messages(fields: Fields) -> Conversation:
    """Read a list of messages, or else a prompt and its reply."""
    record, conversation = fields.record, Conversation([])
    reply = fields.first(REPLIES)
    if _list_name(record):
        read_prompt(conversation, fields, _list_name(record), as_context=False)
        if reply and _awaits(conversation, record[reply], reply):
            conversation.extend(as_reply(fields.take(reply), reply))
    elif reply and begins_before_the_reply(record[reply], reply):
        conversation.extend(list_messages(fields.take(reply), reply))
    elif not reply and holds_messages(record.get("text")):
        conversation.extend(list_messages(fields.take("text"), "text"))
    elif is_conversation(record):
        read_prompt(conversation, fields, prompt := fields.first(PROMPTS))
        if reply is None:
            raise malformed(f"{quoted(sorted(record.keys() & REPLIES))} has no text")
        is_text = not holds_messages(record.get(prompt or ""))
        conversation.extend(as_reply(fields.take(reply), reply, prefer_text=is_text))
    else:
        raise BadConversation(
            "not a conversation",
            f'no "messages", "conversations", nor a prompt and a reply under usual names (it has '
            f"{quoted(record)}). Name the fields with {option('prompt_field')} and "
            f"{option('completion_field')}, or mend the record.",
        )
    return conversation


def _awaits(conversation: Conversation, value: object, name: str) -> bool:
    """Tell whether the messages are only the prompt of a reply that stands beside them."""
    messages = conversation.messages
    if not messages or messages[-1]["role"] == "assistant":
        return False
    if not (reply := _last_text(value, name)) or begins_before_the_reply(value, name):
        return False
    return all(m["content"].strip() != reply.strip() for m in messages if m["role"] == "assistant")


def begins_before_the_reply(value: object, name: str) -> bool:
    """Tell whether a field that is named for a reply holds the whole conversation."""
    if not (isinstance(value, list) or name in SIDES) or not holds_messages(value):
        return False
    items = list_messages(value, name)
    return len(items) > 1 and parse_message(items[0])["role"] in ("system", "developer", "user")


def is_text_reply(value: object, name: str) -> bool:
    """Tell whether a reply is a text. One that spells out another role's message is one too."""
    return isinstance(value, str) and _messages_of_reply(value, name, prefer_text=False) is None


def _messages_of_reply(value: object, name: str, *, prefer_text: bool) -> list[Any] | None:
    if not holds_messages(value):
        return None
    items = list_messages(value, name)
    may_be_text = isinstance(value, str) and (prefer_text or len(items) == 1)
    return None if may_be_text and parse_message(items[0])["role"] != "assistant" else items


def as_reply(value: object, name: str, *, prefer_text: bool = False) -> list[Any]:
    """Return a reply as messages. A text may be about messages, so `prefer_text` is strict."""
    if (items := _messages_of_reply(value, name, prefer_text=prefer_text)) is not None:
        return items
    if not isinstance(value, str | list):
        raise malformed(f"{quoted([name])} is not text")
    if isinstance(value, list) and value[1:] and isinstance(value[0], str):
        raise BadConversation(
            "malformed conversation",
            f"{quoted([name])} has several texts, and not one reply. Choose one with "
            f"{option('map')}, or write them as messages.",
        )
    return [{"role": "assistant", "content": value}]


def read_prompt(
    conversation: Conversation, fields: Fields, name: str | None, *, as_context: bool = True
) -> None:
    """Add the messages before the reply. `name` is the field that has them, or the question."""
    prompt = fields.take(name)
    if name in LISTS:
        if isinstance(prompt, str):  # the text may be that of a whole record
            prompt = list_messages(prompt, name)
            inner = _list_name(prompt[0]) if prompt and isinstance(prompt[0], dict) else None
            prompt = prompt[0][inner] if inner and len(prompt) == len(prompt[0]) == 1 else prompt
        conversation.extend(list_messages(prompt, name), as_context=as_context)
        return
    history = from_json(fields.take("history"), '"history"') or []
    if not (isinstance(history, list) and all(type(p) is list and len(p) == 2 for p in history)):
        raise malformed('"history" is not a list of [prompt, reply]')
    turns = [zip(("user", "assistant"), pair, strict=True) for pair in history]
    conversation.extend([{"role": role, "content": text} for turn in turns for role, text in turn])
    contexts = list(filter(None, map(fields.take, CONTEXTS)))
    if holds_messages(prompt) and not contexts:
        conversation.extend(list_messages(prompt, str(name)), as_context=as_context)
    elif (prompt is not None or contexts) and all(
        isinstance(text, str) for text in ["" if prompt is None else prompt, *contexts]
    ):
        text = "\n\n".join(filter(None, [prompt, *contexts]))
        conversation.extend([{"role": "user", "content": text}])
        for other in PROMPTS:
            own = fields.record.get(other)
            if isinstance(own, str) and own.strip() not in text and (prompt or text) not in own:
                conversation.doubts.append(f"{other} is not in the prompt")
    else:
        raise malformed("the prompt is empty, or it or its input is not text")


def finish(
    conversation: Conversation, fields: Fields, *, has_reasoning: bool = True
) -> Conversation:
    """Add what a record has beside its messages: a system prompt, tools, reasoning, variables."""
    refuse_media(record := fields.record, "the record")
    for text in filter(None, map(fields.take, SYSTEMS)):
        system = parse_message({"role": "system", "value": text})
        own = [m["content"].strip() for m in conversation.messages[:1] if m["role"] == "system"]
        if own != [system["content"].strip()]:
            conversation.messages = [system, *conversation.messages]
            conversation.flags = {index + 1: flag for index, flag in conversation.flags.items()}
    for name in REASONING if has_reasoning else ():
        thought = record.get(name)
        if isinstance(thought, str) and thought.strip().lower() not in _SETTINGS:
            _place_reasoning(conversation, fields.take(name), name)
    given = from_json(fields.take("chat_template_kwargs"), '"chat_template_kwargs"') or {}
    if not isinstance(given, dict) or given.keys() & {"messages", "add_generation_prompt"}:
        raise malformed('"chat_template_kwargs" is not an object of the template\'s own variables')
    variables = {name: value for name, value in given.items() if value is not None}
    tools = variables.pop("tools", None) or fields.take("tools") or fields.take("functions")
    if tools := from_json(tools, "tools"):
        tools = [tools] if isinstance(tools, dict) else tools
        variables["tools"] = [from_json(tool, "tools") for tool in tools]
    conversation.variables, conversation.unused = variables, fields.unused()
    return conversation


def _place_reasoning(conversation: Conversation, thought: str, name: str) -> None:
    """Give a record's reasoning to its reply, if there is only one that it can belong to."""
    messages = conversation.messages
    if any(m.get("thinking") == thought for m in messages) or not conversation.lacks(thought):
        return
    numbers = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
    learned = [i for i in numbers if conversation.flags.get(i, Flag(1, "")).weight]
    if len(learned) == 1 and not messages[learned[0]].get("thinking"):
        add_reasoning(messages[learned[0]], thought)
    else:
        conversation.losses.append(f"{name} is in no message")

"""Turn the common record layouts for conversations into messages for a chat template."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeGuard

from tokenloom.core.errors import quoted

MAX_MESSAGES = 2000  # finding the replies can take one rendering of the conversation per reply
_LISTS = ("messages", "conversations", "conversation")
_PAIRS = [
    ("prompt", "completion"),
    ("prompt", "response"),
    ("instruction", "output"),
    ("instruction", "response"),
]
_CONTEXTS, _SYSTEMS = ("input", "context"), ("system", "system_prompt")
_REPLIES = ("completion", "output", "response")
_EXTRAS = ("history", "tools", "functions")
FIELDS = (*_LISTS, *sorted(set().union(*_PAIRS)), *_CONTEXTS, *_SYSTEMS, *_EXTRAS)
_OTHER_FIELDS = frozenset(FIELDS) - {"messages"}

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **dict.fromkeys(["human", "prompter"], "user"),
    **dict.fromkeys(["gpt", "chatgpt", "bing", "bard", "bot", "model"], "assistant"),
    **dict.fromkeys(["observation", "function", "function_response"], "tool"),
    "function_call": "assistant",
}
_WEIGHTS = ("weight", "loss_weight", "loss", "train")
_CONSUMED_KEYS = {"role", "from", "content", "value", "function_call", *_WEIGHTS}

Message = dict[str, Any]


class BadConversation(Exception):
    """A conversation that cannot be used. The arguments are the ledger's reason and a message."""


class Conversation(NamedTuple):
    messages: list[Message]  # each has a "role", and its text as "content"
    weights: list[float | None]  # one for each message; None where the record gives none
    tools: list[Any] | None
    unused: list[str]  # the record's fields that hold a reply which is in no message


def is_conversation(record: object, field: str | None = None) -> bool:
    if not isinstance(record, dict):
        return False
    if field is not None:
        return _is_message_list(record.get(field))
    has_list = any(isinstance(record.get(name), list) for name in _LISTS)
    return has_list or any(prompt in record and reply in record for prompt, reply in _PAIRS)


def _is_message_list(value: object) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def parse_conversation(record: Any, field: str | None = None) -> Conversation:
    if field is None and _is_plain(record):
        items = [{"role": item["role"], "content": item["content"]} for item in record["messages"]]
        return Conversation(items, [None] * len(items), None, [])
    if not is_conversation(record, field):
        found = f"it has {quoted(record)}" if isinstance(record, dict) else "it is no object"
        usual = '"messages", "conversations", "prompt" and "completion", or Alpaca\'s fields'
        wanted = f'messages in "{field}"' if field else usual
        raise BadConversation("not a conversation", f"no {wanted} ({found}). Mend the record.")
    names = [field] if field else _LISTS
    listed = next((record[name] for name in names if isinstance(record.get(name), list)), None)
    items = _from_prompt_and_reply(record) if listed is None else listed
    if len(items) > MAX_MESSAGES:
        problem = f"over {MAX_MESSAGES:,} messages, which is the limit. Cut it up."
        raise BadConversation("too large", problem)
    messages, weights = list(map(_message, items)), list(map(_weight, items))
    for text in filter(None, map(record.get, _SYSTEMS)):
        if messages[:1] != [system := _message({"role": "system", "content": text})]:
            messages, weights = [system, *messages], [None, *weights]
    tools = _from_json(record.get("tools") or record.get("functions"), "tools") or None
    replies = [name for name in _REPLIES if isinstance(record.get(name), str) and not field]
    unused = [name for name in replies if all(record[name] not in m["content"] for m in messages)]
    return Conversation(messages, weights, [tools] if isinstance(tools, dict) else tools, unused)


def _is_plain(record: object) -> bool:
    """Detect the common, fast case: only `messages`, none of which needs converting."""
    if type(record) is not dict or not _OTHER_FIELDS.isdisjoint(record):
        return False
    if type(items := record.get("messages")) is not list or len(items) > MAX_MESSAGES:
        return False
    for item in items:
        if type(item) is not dict or len(item) != 2 or type(item.get("content")) is not str:
            return False
        if item.get("role") not in ("user", "assistant", "system"):
            return False
    return True


def _from_prompt_and_reply(record: Mapping[str, Any]) -> list[Any]:
    """Convert prompt/completion or Alpaca fields. Replies inside a prompt get the weight 0."""
    reply = next((record[name] for name in _REPLIES if record.get(name) is not None), None)
    prompt = record.get("prompt") if record.get("instruction") is None else record["instruction"]
    history = record.get("history") or []
    if not (isinstance(history, list) and all(type(p) is list and len(p) == 2 for p in history)):
        raise _malformed('"history" is not a list of [prompt, reply]')
    items = [
        {"role": role, "content": text}
        for pair in history
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    contexts = list(filter(None, map(record.get, _CONTEXTS)))
    if _is_message_list(prompt) and not contexts:
        items += [{"weight": 0, **m} if isinstance(m, dict) else m for m in prompt]
    elif isinstance(prompt, str) and all(isinstance(context, str) for context in contexts):
        items.append({"role": "user", "content": "\n\n".join(filter(None, [prompt, *contexts]))})
    else:
        raise _malformed("the prompt or its input is not text")
    return items + (reply if _is_message_list(reply) else [{"role": "assistant", "content": reply}])


def _message(item: object) -> Message:
    if not isinstance(item, dict):
        raise _malformed("a message is not an object")
    name = item.get("role") or item.get("from")
    if name is None:
        raise _malformed('a message has no "role"')
    if not (role := _ROLES.get(name.lower()) if isinstance(name, str) else None):
        raise BadConversation(
            "unknown role",
            f"the role {quoted([name])} is not system, user, assistant or tool. Rename it.",
        )
    content = item.get("value") if item.get("content") is None else item["content"]
    message: Message = {"role": role, "content": content}
    if len(item) > 2 or content is None:  # it has more than a role and a text
        message |= {k: v for k, v in item.items() if k not in _CONSUMED_KEYS and v is not None}
        if not isinstance(message.get("tool_calls", []), list):
            raise _malformed('"tool_calls" is not a list')
        if call := item.get("function_call"):
            message.setdefault("tool_calls", []).append({"type": "function", "function": call})
    if name == "function_call":
        content = [{"type": "tool_call", "value": content}]
    if isinstance(content, list):
        _merge_parts(content, message)
    elif content is None and message.get("tool_calls"):
        message["content"] = ""
    elif not isinstance(content, str):
        raise _malformed(f"a message of the {role} has no text")
    return message


def _merge_parts(parts: list[Any], message: Message) -> None:
    """Move a message's parts to the keys where templates expect text, reasoning and tool calls."""
    message["content"] = ""
    for part in parts:
        part = part if isinstance(part, dict) else {"text": part}
        kind = part.get("type") or "text"
        keys = ("text", "value", "content", "thinking")
        value = next((part[key] for key in keys if part.get(key) is not None), None)
        if kind == "tool_call":
            calls = _from_json(value, "a tool call")
            calls = calls if isinstance(calls, list) else [calls]
            made = [{"type": "function", "function": call} for call in calls]
            message["tool_calls"] = [*message.get("tool_calls", ()), *made]
        elif kind not in ("text", "input_text", "output_text", "reasoning", "thinking"):
            problem = f"a message has a part of type {quoted([kind])}. Remove it."
            raise BadConversation("not text", problem)
        elif not isinstance(value, str):
            raise _malformed("a part of a message has no text")
        else:
            key = "reasoning_content" if kind in ("reasoning", "thinking") else "content"
            message[key] = f"{message.get(key, '')}{value}"


def _weight(item: Mapping[str, Any]) -> float | None:
    if len(item) <= 2:  # it has only a role and a text
        return None
    if (weight := next((item[key] for key in _WEIGHTS if item.get(key) is not None), None)) is None:
        return None
    if isinstance(weight, int | float) and 0 <= weight < 1e30:
        return float(weight)
    raise _malformed(f"a weight is {quoted([weight])}, and not a number from 0 up")


def _from_json(value: Any, what: str) -> Any:
    try:
        value = json.loads(value) if isinstance(value, str) and value.strip() else value
    except (ValueError, RecursionError):
        raise _malformed(f"{what}: not valid JSON") from None
    if value and not isinstance(value, list | dict):
        raise _malformed(f"{what}: neither a list nor an object")
    return value


def _malformed(problem: str) -> BadConversation:
    return BadConversation("malformed conversation", f"{problem}. Mend the record.")

"""Turn one message, in any of its common spellings, into what a chat template expects."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tokenloom.core.errors import quoted

Message = dict[str, Any]
"""It has a "role", its text as "content", and any other keys that the record gave it."""

REASONING = ("reasoning_content", "thinking", "reasoning")
"""Templates differ in which of these they read, so a message with one gets all."""
MEDIA = tuple(
    f"{kind}{ending}"
    for kind in ("image", "video", "audio")
    for ending in ("", "s", "_url", "_urls", "_path", "_paths")
)
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **dict.fromkeys(["human", "prompter"], "user"),
    **dict.fromkeys(["gpt", "chatgpt", "bing", "bard", "bot", "model"], "assistant"),
    **dict.fromkeys(["observation", "function", "function_response", "tool_response"], "tool"),
    **dict.fromkeys(["function_call", "tool_call"], "assistant"),
}
_SCALES = ("weight", "loss_weight", "loss_scale", "loss", "train", "training", "trainable")
_SWITCHES = ("loss_mask", "step_loss_mask", "masked")
_LOSS_FLAGS = frozenset([*_SCALES, *_SWITCHES])
_UNCLEAR_FLAGS = ("mask", "train_detail", "training_detail", "train_details")
"""The first means either thing, depending on the trainer. The others choose parts of a text."""
_CONSUMED = {"role", "from", "content", "value", "function_call", *_LOSS_FLAGS}
_TEXT_PARTS = ("text", "input_text", "output_text")
_JSON_MESSAGES = re.compile(r'\s*(\[\s*)?"?\{\s*\\?"')
_PYTHON_MESSAGES = re.compile(r"\s*\[?\s*\{'(role|content|from|value)': ")
_PYTHON_KEYS = re.compile("'(role|from)': "), re.compile("'(content|value)': ")
_BODIES = ("content", "value", "tool_calls", "function_call", *REASONING)
"""JSON text with a role but none of these is about a person, and is no message."""


class BadConversation(Exception):
    """A conversation that cannot be used. The arguments are the ledger's reason and a message."""


class Flag(NamedTuple):
    """What a record says about a message's share in the loss."""

    weight: float
    field: str


def malformed(problem: str) -> BadConversation:
    return BadConversation("malformed conversation", f"{problem}. Mend the record.")


def from_json(value: Any, what: str) -> Any:
    """Return a list or an object, which may come as JSON text, or else something empty."""
    try:
        value = json.loads(value) if isinstance(value, str) and value.strip() else value
    except (ValueError, RecursionError):
        raise malformed(f"{what}: not valid JSON") from None
    if value and not isinstance(value, list | dict):
        raise malformed(f"{what}: neither a list nor an object")
    return value


def holds_messages(value: object) -> bool:
    """Tell whether a field of any name has messages: as objects, or written out as text."""
    first = value[0] if isinstance(value, list) and value else value
    if not isinstance(first, str):
        return isinstance(first, dict) and (first is not value or _has_role(first))
    if _JSON_MESSAGES.match(first):
        try:
            parsed = json.loads(first)
        except (ValueError, RecursionError):
            return False
        first = parsed[0] if isinstance(parsed, list) else parsed
        if isinstance(first, str):
            return holds_messages(first)
        return _has_role(first) and not first.keys().isdisjoint(_BODIES)
    return bool(_PYTHON_MESSAGES.match(first)) and all(key.search(first) for key in _PYTHON_KEYS)


def _has_role(item: object) -> bool:
    if not isinstance(item, dict):
        return False
    name = item.get("role") or item.get("from")
    return isinstance(name, str) and name.strip().lower() in _ROLES


def list_messages(value: Any, field: str) -> list[Any]:
    """Return a field's messages as a list. Both it and each message may be JSON text."""
    items = _decoded(value, field)
    items = items if isinstance(items, list) else [items]
    return [_decoded(item, field) if type(item) is str else item for item in items]


def _decoded(value: Any, field: str) -> Any:
    if isinstance(value, str) and _PYTHON_MESSAGES.match(value):
        raise BadConversation(
            "malformed conversation",
            f"{quoted([field])} has messages in Python's notation, which is not JSON. Export the "
            "table as JSON Lines or Parquet.",
        )
    return from_json(value, f"the text in {quoted([field])}")


def refuse_media(fields: Mapping[str, Any], owner: str) -> None:
    if found := [name for name in MEDIA if fields.get(name) not in (None, "", "[]", [], {})]:
        raise BadConversation(
            "not text",
            f"{owner} has {quoted(found)}, but only text can be built, and the replies may be "
            "about what is missing. Leave such records out, or remove the field.",
        )


def parse_message(item: object) -> Message:
    if not isinstance(item, dict):
        raise malformed("a message is not an object")
    name = item.get("role") or item.get("from")
    if name is None:
        raise malformed('a message has no "role"')
    if not (role := _ROLES.get(name := name.strip().lower()) if isinstance(name, str) else None):
        raise BadConversation(
            "unknown role",
            f"the role {quoted([name])} is not system, user, assistant or tool. Rename it.",
        )
    content = item.get("value") if item.get("content") is None else item["content"]
    message: Message = {"role": role, "content": content}
    if len(item) == 2 and type(content) is str and not name.endswith("_call"):
        return message
    refuse_media(item, "a message")
    message |= {k: v for k, v in item.items() if k not in _CONSUMED and v not in (None, [])}
    if isinstance(item.get("label"), bool):  # it is a loss flag
        del message["label"]
    _gather_calls(item, message)
    if name.endswith("_call"):
        content = [{"type": "tool_call", "value": content}]
    if role in ("tool", "ipython") and _is_data(content):
        message["content"] = json.dumps(content, ensure_ascii=False)
    elif isinstance(content, list):
        _merge_parts(content, message)
    elif content is None and any(map(message.get, ("tool_calls", *REASONING))):
        message["content"] = ""
    elif not isinstance(content, str):
        raise malformed(f"a message of the {role} has no text")
    if thought := next(filter(None, map(message.get, REASONING)), None):
        add_reasoning(message, thought)
    return message


def _is_data(content: object) -> bool:
    """Tell a tool's result from a list of parts, each of which has a type or only a text."""
    if not isinstance(content, list):
        return isinstance(content, dict)
    are_parts = (isinstance(p, dict) and ("type" in p or [*p] == ["text"]) for p in content)
    return not (content and all(are_parts))


def add_reasoning(message: Message, thought: object) -> None:
    if not isinstance(thought, str):
        raise malformed('the "reasoning" of a message is not text')
    message |= {key: message.get(key) or thought for key in REASONING}


def _gather_calls(item: Mapping[str, Any], message: Message) -> None:
    """Give the message a list of its own, in which each call is an object."""
    calls = from_json(message.pop("tool_calls", None), '"tool_calls"') or []
    if not isinstance(calls, list):
        raise malformed('"tool_calls" is not a list')
    calls = [from_json(call, "a tool call") for call in calls]
    if call := item.get("function_call"):
        calls.append({"type": "function", "function": from_json(call, '"function_call"')})
    if calls:
        message["tool_calls"] = calls


def _merge_parts(parts: list[Any], message: Message) -> None:
    """Move a message's parts to the keys where templates expect text, reasoning and tool calls."""
    message["content"] = ""
    for part in parts:
        part = part if isinstance(part, dict) else {"text": part}
        kind = part.get("type") or "text"
        keys = ("text", "value", "content", "thinking")
        value = next((part[key] for key in keys if part.get(key) is not None), None)
        if flags := sorted(key for key in _LOSS_FLAGS if part.get(key) is not None):
            raise _unclear_flag(flags[0], "a part of a message")
        if kind == "tool_call":
            calls = from_json(value, "a tool call")
            calls = calls if isinstance(calls, list) else [calls]
            made = [{"type": "function", "function": call} for call in calls]
            message["tool_calls"] = [*message.get("tool_calls", ()), *made]
        elif kind not in (*_TEXT_PARTS, "reasoning", "thinking"):
            problem = f"a message has a part of type {quoted([kind])}. Remove it."
            raise BadConversation("not text", problem)
        elif not isinstance(value, str):
            refuse_media(part, "a part of a message")
            raise malformed("a part of a message has no text")
        else:
            key = "content" if kind in _TEXT_PARTS else "reasoning_content"
            message[key] = f"{message.get(key, '')}{value}"


def parse_flag(item: Mapping[str, Any]) -> Flag | None:
    """Read a message's weight in the loss, in the spelling of any common trainer."""
    if len(item) <= 2 and ("content" in item or "value" in item):
        return None
    if unclear := [name for name in _UNCLEAR_FLAGS if item.get(name) not in (None, [])]:
        raise _unclear_flag(unclear[0], "a message")
    names = [name for name in (*_SCALES, *_SWITCHES) if item.get(name) is not None]
    flags = [Flag(_weight(name, item[name]), name) for name in names]
    if isinstance(item.get("label"), bool):
        flags.append(Flag(float(item["label"]), "label"))
    # A switch that is on says nothing against a weight beside it.
    scales = [flag for flag in flags if flag.weight != 1]
    if len({flag.weight for flag in scales}) > 1:
        raise malformed(f"a message's {quoted(flag.field for flag in scales)} disagree")
    return next(iter(scales or flags), None)


def _weight(name: str, value: Any) -> float:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value.lower())
    if name in _SWITCHES:
        if value not in (0, 1):
            raise _unclear_flag(name, "a message")
        return float(value != (name == "masked"))
    if isinstance(value, int | float) and 0 <= value < 1e30:
        return float(value)
    raise malformed(f'a weight is {quoted([value])} in "{name}", and not a number from 0 up')


def _unclear_flag(name: str, owner: str) -> BadConversation:
    return BadConversation(
        "unclear loss flag",
        f'{owner} has "{name}", which cannot be followed. Give each whole message a "weight" '
        "instead: 0 leaves it as context.",
    )


def common_length(first: str, second: str) -> int:
    """Return the length of the common prefix. Bisection compares whole slices, which is fast."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low

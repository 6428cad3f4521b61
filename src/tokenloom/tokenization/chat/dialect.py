"""Find out in which form a template wants tool calls and texts, and give it that form.

The wrong form seldom raises an error. It renders as JSON inside a JSON string, as a Python dict, or
as nothing. So each form is tried once, with a message that is made for the purpose.
"""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from tokenloom.core.errors import quoted
from tokenloom.tokenization.chat.messages import REASONING, BadConversation, Message, malformed
from tokenloom.tokenization.chat.records import VARIABLES, Conversation, verdict_of
from tokenloom.tokenization.chat.rendering import NO_VARIABLES, ChatTemplate, Renderer, Variables

NULLS = "null in tool arguments"
_NAME, _ARGUMENTS = "probe_name", {"probe_key": "probe_value"}
_PARAMETERS = {"type": "object", "properties": {"x": {"type": "string", "description": "x"}}}
_FUNCTION = {"name": "f", "description": "f", "parameters": _PARAMETERS | {"required": ["x"]}}
_TOOLS = {"tools": [{"type": "function", "function": _FUNCTION}]}
_QUESTION = {"role": "user", "content": "probe_question"}
_CHECKED_KEYS = frozenset(["role", "content", "tool_calls", *REASONING])
"""The keys of a message whose loss is found by rendering."""
_KEY = re.compile(r"""[.'"](\w+)""")
"""A word that a template may use as a key, unlike a variable or a word in a sentence."""
_KEYS_OF_OTHERS = ("name", "id", "type", "text", "function", "arguments", "description")
"""Tools, calls and parts of a text have these keys too."""
_CALL_KEYS = ("name", "id", "call_id", "type", "index")
"""The keys of a tool call that cannot hold its arguments."""


class _CallForm(NamedTuple):
    arguments: type | None
    """`dict` or `str`, or None if both render alike."""
    needs_function: bool
    """Whether a call's name and arguments must lie inside "function"."""


def try_render(
    render: Renderer, messages: list[Message], variables: Variables = NO_VARIABLES
) -> str:
    """Render, and return nothing if the template refuses."""
    try:
        return render(messages, variables)
    except BadConversation:
        return ""


class _NullContentRenderer(Renderer):
    """Gives the template null, and not an empty text, in a reply that only calls tools."""

    def __call__(
        self,
        messages: Sequence[Message],
        variables: Variables = NO_VARIABLES,
        *,
        prompt: bool = False,
    ) -> str:
        messages = [
            m | {"content": m["content"] or None} if "tool_calls" in m else m for m in messages
        ]
        return super().__call__(messages, variables, prompt=prompt)


def _wants_null_content(render: Renderer, arguments: object) -> bool:
    """Tell whether an empty text hides a tool call or gets a block of its own, unlike null."""
    call = {"type": "function", "function": {"name": _NAME, "arguments": arguments}}
    replies = ({"role": "assistant", "content": text, "tool_calls": [call]} for text in ("", None))
    empty, null = (try_render(render, [_QUESTION, reply]).partition(_NAME) for reply in replies)
    is_shorter = null[1:] == empty[1:] and len(null[0]) < len(empty[0])
    return bool(null[1]) and (is_shorter or not empty[1])


def renderer_for(template: ChatTemplate) -> Renderer:
    """Make a renderer. Some templates for images show a text only if it is a list of parts."""
    render = Renderer(template)
    if _QUESTION["content"] in try_render(render, [_QUESTION]):
        forms = _ARGUMENTS, json.dumps(_ARGUMENTS)
        wants_null = any(_wants_null_content(render, arguments) for arguments in forms)
        return _NullContentRenderer(template) if wants_null else render
    with_parts = Renderer(template, as_parts=True)
    return with_parts if _QUESTION["content"] in try_render(with_parts, [_QUESTION]) else render


class Dialect:
    def __init__(self, render: Renderer, *, strip_nulls: bool) -> None:
        self._render, self._strip_nulls = render, strip_nulls
        self._keys = set(_KEY.findall("\n".join(render.template.sources.values())))
        self._form, self._shows = cache(self._probe), cache(self._probe_key)

    def adapt(self, conversation: Conversation, record: Mapping[str, Any]) -> None:
        """Change the conversation in place, and note what the template does not read."""
        variables, reads = conversation.variables, self._render.reads
        for name, value in variables.items():
            if name not in reads and name != "tools" and value not in ("", [], {}):
                conversation.losses.append(
                    f"template ignores {quoted([name])} of chat_template_kwargs"
                )
        for name in VARIABLES:
            if name in conversation.unused and name in reads and name not in variables:
                variables[name] = _from_cell(name, record[name])
                conversation.unused.remove(name)
        if tools := variables.get("tools"):
            variables["tools"] = self._checked_for_nulls(tools, _has_null_property, conversation)
        for message in conversation.messages:
            if len(message) > 2:
                keys, role = message.keys() - _CHECKED_KEYS, message["role"]
                conversation.unused += [f"messages.{k}" for k in keys if not self._reads(role, k)]
            if "tool_calls" in message:
                form, calls = self._form(bool(tools)), message["tool_calls"]
                message["tool_calls"] = [self._call(call, form, conversation) for call in calls]

    def _reads(self, role: str, key: str) -> bool:
        """Tell whether the template may read a key of a message."""
        return key in self._keys and (key not in _KEYS_OF_OTHERS or self._shows(role, key))

    def _probe_key(self, role: str, key: str) -> bool:
        earlier = [] if role in ("system", "developer", "user") else [_QUESTION]
        message = {"role": role, "content": "a"}
        without = try_render(self._render, [*earlier, message])
        return not without or without != try_render(self._render, [*earlier, message | {key: "x"}])

    def _call(self, call: object, form: _CallForm, conversation: Conversation) -> Message:
        function = call.get("function") or call if isinstance(call, dict) else None
        if not (isinstance(call, dict) and isinstance(function, dict)):
            raise malformed("a tool call is not an object")
        is_flat, function = function is call, _with_usual_keys(function)
        if isinstance(arguments := function.get("arguments"), str):
            arguments = self._from_text(arguments, form, conversation)
        else:
            arguments = self._checked_for_nulls(arguments or {}, _has_null, conversation)
            if form.arguments is str:
                arguments = json.dumps(arguments, ensure_ascii=False)
        function["arguments"] = arguments
        if not is_flat:
            return {k: v for k, v in call.items() if v is not None} | {"function": function}
        if not form.needs_function:
            return function
        outer = {key: function.pop(key) for key in ("id", "type") if key in function}
        return outer | {"type": "function", "function": function}

    def _from_text(self, arguments: str, form: _CallForm, conversation: Conversation) -> Any:
        """Convert arguments that came as JSON text. They stay as written wherever they can."""
        text = arguments if arguments.strip() else "{}"
        try:
            if isinstance(parsed := json.loads(text), str):  # it was encoded twice
                text, parsed = parsed, json.loads(parsed)
        except (ValueError, RecursionError):
            parsed = None
        if isinstance(parsed, dict):
            kept = self._checked_for_nulls(parsed, _has_null, conversation)
            if form.arguments is dict:
                return kept
            return text if kept == parsed else json.dumps(kept, ensure_ascii=False)
        if form.arguments is dict:
            found = quoted([arguments])
            raise malformed(f'the "arguments" of a tool call are no JSON object: {found}')
        conversation.doubts.append("tool arguments are no JSON object")
        return arguments

    def _checked_for_nulls(self, value: Any, has_null: Any, conversation: Conversation) -> Any:
        if self._strip_nulls:
            return _without_nulls(value)
        if has_null(value):
            conversation.doubts.append(NULLS)
        return value

    def _probe(self, has_tools: bool) -> _CallForm:
        def rendered(arguments: object, *, flat: bool = False) -> str:
            function = {"name": _NAME, "arguments": arguments}
            call = {"id": "123456789"} | (
                function if flat else {"type": "function", "function": function}
            )
            reply = {"role": "assistant", "content": "", "tool_calls": [call]}
            return try_render(self._render, [_QUESTION, reply], _TOOLS if has_tools else {})

        as_object, as_text = rendered(_ARGUMENTS), rendered(text := json.dumps(_ARGUMENTS))
        takes_objects = "probe_value" in as_object and repr(_ARGUMENTS) not in as_object
        wanted = dict if takes_objects else str if text in as_text else None
        flat = rendered(text if wanted is str else _ARGUMENTS, flat=True)
        needs_function = _NAME not in flat and _NAME in as_object + as_text
        return _CallForm(None if as_object == as_text else wanted, needs_function)


def _with_usual_keys(function: Message) -> Message:
    """Copy a call. Its arguments may be "args", as in LangChain, or "input", as at Anthropic."""
    own = {key: value for key, value in function.items() if value is not None}
    if not (isinstance(own.get("name"), str) and own["name"]):
        raise malformed(f'a tool call has no "name" (it has {quoted(own)})')
    others = [key for key in own if key not in _CALL_KEYS]
    if "arguments" in own or not others:
        return own
    if others not in (["args"], ["input"]):
        raise malformed(f'a tool call has {quoted(others)} in place of "arguments"')
    own["arguments"] = own.pop(others[0])
    return own | {"type": "function"} if "type" in own else own


def _from_cell(name: str, value: Any) -> Any:
    """Read a variable that a table holds as text, such as FALSE, 0 or a list in JSON."""
    if name == "enable_thinking" and (switch := verdict_of(value)) is not None:
        return switch
    if isinstance(value, str) and (value.lower() in ("true", "false") or value.startswith("[")):
        try:
            return json.loads(value if value.startswith("[") else value.lower())
        except (ValueError, RecursionError):
            return value
    return value


def _has_null(value: object) -> bool:
    if isinstance(value, dict):
        return any(item is None or _has_null(item) for item in value.values())
    return isinstance(value, list) and any(map(_has_null, value))


def _has_null_property(value: object) -> bool:
    """A schema may well have a null default, but no parameter that is itself null."""
    if isinstance(value, dict):
        properties = value.get("properties")
        if isinstance(properties, dict) and None in properties.values():
            return True
        value = list(value.values())
    return isinstance(value, list) and any(map(_has_null_property, value))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value

"""Render a chat template in Jinja's sandbox, as `transformers` does."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, ClassVar

import jinja2
from jinja2 import ext, nodes, sandbox
from jinja2.parser import Parser

from tokenloom.core.spelling import option
from tokenloom.tokenization.chat.messages import BadConversation, Message

SHIELD = "\ufdd0"
"""It marks a control token that is only text. It must come through a template as it is."""
_ESCAPE = re.compile(r"\\(?:(ufdd0)|.)")

OPEN, CLOSE = "\ufdd2", "\ufdd3"  # noncharacters, rendered around each `{% generation %}` block
_DICT_ATTRIBUTES = frozenset(dir(dict))
_OPTION = option("chat_template")

Variables = Mapping[str, Any]
NO_VARIABLES: Variables = {}


@dataclass(frozen=True)
class ChatTemplate:
    """Everything that decides how messages are rendered."""

    sources: dict[str, str]  # "tool_use" renders conversations with tools, and "default" the rest
    tokens: dict[str, str]  # the template's variables, such as `eos_token`
    date: int  # the time that `strftime_now` gives, fixed so that builds are reproducible


class _GenerationTag(ext.Extension):
    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        before, after = (nodes.Output([nodes.TemplateData(mark)]) for mark in (OPEN, CLOSE))
        self.environment.marked = True  # type: ignore[attr-defined]
        return nodes.Scope([before, *body, after]).set_lineno(line)


class Sandbox(sandbox.ImmutableSandboxedEnvironment):
    """Jinja as `transformers` sets it up."""

    marked = False  # whether a template has `{% generation %}` markers

    def __init__(self) -> None:
        extensions = [_GenerationTag, ext.loopcontrols]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        self.filters["tojson"] = _to_json

    def getattr(self, thing: object, name: str) -> object:
        """Skip the sandbox's checks for a dict's keys: `message.role` is most of the work."""
        if type(thing) is dict and name in thing and name not in _DICT_ATTRIBUTES:
            return thing[name]
        return super().getattr(thing, name)

    def prepare(self, tree: nodes.Template) -> jinja2.Template:
        return self.from_string(tree)


def _raise(message: str) -> None:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    text = json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)
    if not ensure_ascii:
        return text
    return _ESCAPE.sub(lambda found: SHIELD if found[1] else found[0], text)


class Renderer:
    def __init__(
        self, template: ChatTemplate, environment: Sandbox | None = None, *, as_parts: bool = False
    ) -> None:
        """With `as_parts`, each text is given to the template as a list of one part."""
        self.template, self.as_parts = template, as_parts
        environment = environment or Sandbox()
        date = datetime.fromtimestamp(template.date, UTC)
        environment.globals.update(raise_exception=_raise, strftime_now=date.strftime)
        trees = {name: environment.parse(source) for name, source in template.sources.items()}
        names = (node for tree in trees.values() for node in tree.find_all(nodes.Name))
        self.reads = frozenset(node.name for node in names if node.ctx == "load")
        """The variables that the template reads."""
        self._compiled = {name: environment.prepare(tree) for name, tree in trees.items()}
        self._variables = {**environment.globals, "documents": None, "tools": None}
        self._variables |= template.tokens
        self.marked = environment.marked

    def __call__(
        self,
        messages: Sequence[Message],
        variables: Variables = NO_VARIABLES,
        *,
        prompt: bool = False,
    ) -> str:
        has_own = variables.get("tools") and "tool_use" in self._compiled
        compiled = self._compiled["tool_use" if has_own else "default"]
        if self.as_parts:
            messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
        given = {**variables, "messages": messages, "add_generation_prompt": prompt}
        try:
            context = compiled.new_context(self._variables | given, shared=True)
            return "".join(compiled.root_render_func(context))
        except MemoryError:
            raise
        except Exception as error:
            raise BadConversation(
                "refused by the template",
                f"the chat template refuses it: {str(error)[:300].rstrip('.')}. "
                f"Mend the record, or pass another {_OPTION}.",
            ) from None

"""Find a chat template, and render it in Jinja's sandbox as `transformers` does."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

import jinja2
from jinja2 import ext, nodes, sandbox
from jinja2.parser import Parser

from tokenloom.core.errors import Error, UsageError
from tokenloom.core.options import PathLike
from tokenloom.core.spelling import option
from tokenloom.tokenization.added_tokens import TOKEN_ROLES
from tokenloom.tokenization.chat.records import BadConversation, Message
from tokenloom.tokenization.files import TOOL_TEMPLATE, TokenizerFiles, read_json, read_text

OPEN, CLOSE = "\ufdd2", "\ufdd3"  # noncharacters, rendered around each `{% generation %}` block
_DEFAULT_DATE = 1721952000  # 26 July 2024, which is also the default in Llama 3's templates
_DICT_ATTRIBUTES = frozenset(dir(dict))
_OPTION = option("chat_template")


@dataclass(frozen=True)
class ChatTemplate:
    """Everything that decides how messages are rendered."""

    sources: dict[str, str]  # "tool_use" renders conversations with tools, and "default" the rest
    tokens: dict[str, str]  # the template's variables, such as `eos_token`
    date: int  # the time that `strftime_now` gives, fixed so that builds are reproducible


def find_template(
    files: TokenizerFiles, chosen: PathLike | None, ends: Mapping[str, str | None]
) -> ChatTemplate:
    """Load the `chosen` file, or else the tokenizer's template. `ends` overrides BOS and EOS."""
    if chosen is not None:
        if not isinstance(chosen, str | os.PathLike) or not os.path.isfile(chosen):
            raise UsageError(f"{_OPTION} takes a file, and {str(chosen)[:60]!r} is none.")
        path = Path(chosen)
        as_json = path.suffix.lower() == ".json"
        found = read_json(path).get("chat_template") if as_json else _read_jinja(path)
    else:
        found = files.config.get("chat_template")
        # A file wins over the configuration, but is not worth a request to the Hub.
        if (files.is_local or not found) and (jinja_file := files.find("chat_template.jinja")):
            found = {"default": _read_jinja(jinja_file)}
            if tool_file := files.find(TOOL_TEMPLATE):
                found["tool_use"] = _read_jinja(tool_file)
    if isinstance(found, list):
        found = {item.get("name"): item.get("template") for item in found if isinstance(item, dict)}
    sources: dict[str, Any] = found if isinstance(found, dict) else {"default": found}
    if not (sources.get("default") and all(isinstance(text, str) for text in sources.values())):
        raise UsageError(
            f"{chosen or files.name} has no chat template, which conversations need. "
            f"Pass {option('chat_template', 'FILE')}, or the tokenizer of a chat model."
        )
    texts = {role: ends.get(role) or files.special_token(role) for role in TOKEN_ROLES}
    tokens = {f"{role}_token": text for role, text in texts.items() if text is not None}
    epoch = os.environ.get("SOURCE_DATE_EPOCH", "")
    dated = epoch.isdecimal() and any("strftime_now" in text for text in sources.values())
    template = ChatTemplate(sources, tokens, int(epoch) if dated else _DEFAULT_DATE)
    try:
        Renderer(template)
    except jinja2.TemplateSyntaxError as error:
        where = chosen or f"The chat template of {files.name}"
        raise Error(f"{where}, line {error.lineno}: {error.message} Mend the template.") from None
    return template


def _read_jinja(path: Path) -> str:
    return read_text(path).replace("\r\n", "\n")


class _GenerationTag(ext.Extension):
    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        before, after = (nodes.Output([nodes.TemplateData(mark)]) for mark in (OPEN, CLOSE))
        self.environment.marked = True  # type: ignore[attr-defined]
        return nodes.Scope([before, *body, after]).set_lineno(line)


class _Sandbox(sandbox.ImmutableSandboxedEnvironment):
    marked = False  # whether a template has `{% generation %}` markers

    def getattr(self, thing: object, name: str) -> object:
        """Skip the sandbox's checks for a dict's keys: `message.role` is most of the work."""
        if type(thing) is dict and name in thing and name not in _DICT_ATTRIBUTES:
            return thing[name]
        return super().getattr(thing, name)


def _raise(message: str) -> None:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


class Renderer:
    def __init__(self, template: ChatTemplate) -> None:
        extensions = [_GenerationTag, ext.loopcontrols]
        environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        environment.filters["tojson"] = _to_json
        date = datetime.fromtimestamp(template.date, UTC)
        environment.globals.update(raise_exception=_raise, strftime_now=date.strftime)
        self._compiled = {name: environment.from_string(s) for name, s in template.sources.items()}
        self._variables = {**environment.globals, **template.tokens, "documents": None}
        self.marked = environment.marked

    def __call__(self, messages: Sequence[Message], tools: object, *, prompt: bool = False) -> str:
        compiled = self._compiled[
            "tool_use" if tools and "tool_use" in self._compiled else "default"
        ]
        given = {"messages": messages, "tools": tools, "add_generation_prompt": prompt}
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

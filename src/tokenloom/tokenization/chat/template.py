"""Chat templates, rendered in Jinja's sandbox as `transformers` renders them."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

import jinja2
from jinja2 import ext, nodes, sandbox

from tokenloom.core.errors import Error, UsageError
from tokenloom.tokenization.chat.records import BadConversation, Message
from tokenloom.tokenization.files import TokenizerFiles, read_json, read_text

OPEN, CLOSE = "\ufdd2", "\ufdd3"
"""Noncharacters that stand around each `{% generation %}` block in what is rendered."""
_TOKENS = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_USUAL_DATE = 1721952000  # 26 July 2024, which is also the default in Llama 3's templates


@dataclass(frozen=True)
class Template:
    """All that decides how messages are rendered."""

    sources: dict[str, str]
    """By name. "tool_use" serves conversations that have tools, and "default" the rest."""
    tokens: dict[str, str]
    """The variables such as `eos_token`."""
    date: int
    """What `strftime_now` tells, so that a build does not depend on the day."""


def find_template(files: TokenizerFiles, chosen: Any, ends: Mapping[str, str | None]) -> Template:
    """`ends` has the text of the BOS and EOS, where those are settled."""
    if chosen is not None:
        if not isinstance(chosen, str | os.PathLike) or not os.path.isfile(chosen):
            raise UsageError(f"--chat-template takes a file, and {str(chosen)[:60]!r} is none.")
        path = Path(chosen)
        as_json = path.suffix.lower() == ".json"
        found = read_json(path).get("chat_template") if as_json else _lines(path)
    elif not (found := files.config.get("chat_template")) or files.nearby:
        found = _lines(own) if (own := files.find("chat_template.jinja")) else found
    if isinstance(found, list):
        found = {item.get("name"): item.get("template") for item in found if isinstance(item, dict)}
    sources: dict[str, Any] = found if isinstance(found, dict) else {"default": found}
    if not (sources.get("default") and all(isinstance(text, str) for text in sources.values())):
        raise UsageError(
            f"{chosen or files.name} has no chat template, which conversations need. "
            "Pass --chat-template FILE, or the tokenizer of a chat model."
        )
    named = {role: files.config.get(f"{role}_token") for role in _TOKENS}
    named = {r: t.get("content") if isinstance(t, dict) else t for r, t in named.items()}
    named |= {role: text for role, text in ends.items() if text}
    epoch = os.environ.get("SOURCE_DATE_EPOCH", "")
    dated = epoch.isdecimal() and any("strftime_now" in text for text in sources.values())
    template = Template(
        sources,
        {f"{role}_token": text for role, text in named.items() if isinstance(text, str)},
        int(epoch) if dated else _USUAL_DATE,
    )
    try:
        Renderer(template)
    except jinja2.TemplateSyntaxError as error:
        where = chosen or f"The chat template of {files.name}"
        raise Error(f"{where}, line {error.lineno}: {error.message} Mend the template.") from None
    return template


def _lines(path: Path) -> str:
    return read_text(path).replace("\r\n", "\n")


class _Generation(ext.Extension):
    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Any) -> Any:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        before, after = (nodes.Output([nodes.TemplateData(mark)]) for mark in (OPEN, CLOSE))
        self.environment.marked = True  # type: ignore[attr-defined]
        return nodes.Scope([before, *body, after]).set_lineno(line)


_OF_DICT = frozenset(dir(dict))


class _Sandbox(sandbox.ImmutableSandboxedEnvironment):
    marked = False

    def getattr(self, thing: Any, name: str) -> Any:
        """`message.role` is most of a template's work, and a dict's own keys need no checks."""
        if type(thing) is dict and name in thing and name not in _OF_DICT:
            return thing[name]
        return super().getattr(thing, name)


def _raise(message: str) -> None:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


class Renderer:
    def __init__(self, template: Template) -> None:
        extensions = [_Generation, ext.loopcontrols]
        environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        environment.filters["tojson"] = _to_json
        date = datetime.fromtimestamp(template.date, UTC)
        environment.globals.update(raise_exception=_raise, strftime_now=date.strftime)
        self._compiled = {name: environment.from_string(s) for name, s in template.sources.items()}
        self._variables = {**environment.globals, **template.tokens, "documents": None}
        self.marked = environment.marked

    def __call__(self, messages: Sequence[Message], tools: Any, *, prompt: bool = False) -> str:
        compiled = (tools and self._compiled.get("tool_use")) or self._compiled["default"]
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
                "Mend the record, or pass another --chat-template.",
            ) from None

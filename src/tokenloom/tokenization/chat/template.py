"""Find a tokenizer's chat template, and the special tokens that it may name."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from tokenloom.core.errors import Error, UsageError
from tokenloom.core.options import PathLike
from tokenloom.core.spelling import option
from tokenloom.tokenization.added_tokens import TOKEN_ROLES
from tokenloom.tokenization.chat.rendering import ChatTemplate, Renderer
from tokenloom.tokenization.configuration import named_tokens
from tokenloom.tokenization.files import (
    TEMPLATE,
    TOOL_TEMPLATE,
    TokenizerFiles,
    read_json,
    read_text,
)

_DEFAULT_DATE = 1721952000  # 26 July 2024, which is also the default in Llama 3's templates
_OPTION = option("chat_template")
_ONLY_FOR_TOOLS = "{{ raise_exception('the only template is for conversations with tools') }}"


class NoTemplate(UsageError):
    """Neither the tokenizer nor the chosen file has a chat template."""


def find_template(
    files: TokenizerFiles, chosen: PathLike | None, ends: Mapping[str, str | None]
) -> ChatTemplate:
    """Load the `chosen` file, or else the tokenizer's template. `ends` overrides BOS and EOS."""
    sources = _own_sources(files) if chosen is None else _chosen_sources(chosen)
    if sources.get("tool_use") and not sources.get("default"):
        sources["default"] = _ONLY_FOR_TOOLS
    if not (sources.get("default") and all(isinstance(text, str) for text in sources.values())):
        raise NoTemplate(
            f"{chosen or files.name} has no chat template, which conversations need. "
            f"Pass {option('chat_template', 'FILE')}, or the tokenizer of a chat model."
        )
    # A token that the template does not name is left out, since the tokens are in a build's key.
    named = named_tokens(files.config, files.setup.family if files.setup else None)
    tokens = {name: named[name] for name in named if any(name in s for s in sources.values())}
    texts = {role: ends.get(role) or files.special_token(role) for role in TOKEN_ROLES}
    tokens |= {f"{role}_token": text for role, text in texts.items() if text is not None}
    epoch = os.environ.get("SOURCE_DATE_EPOCH", "")
    dated = epoch.isdecimal() and any("strftime_now" in text for text in sources.values())
    template = ChatTemplate(sources, tokens, int(epoch) if dated else _DEFAULT_DATE)
    try:
        Renderer(template)
    except jinja2.TemplateSyntaxError as error:
        where = chosen or f"The chat template of {files.name}"
        raise Error(f"{where}, line {error.lineno}: {error.message} Mend the template.") from None
    return template


def _own_sources(files: TokenizerFiles) -> dict[str, Any]:
    """Return a tokenizer's templates by name. Its files win over its configuration."""
    sources = _by_name(files.config.get("chat_template"))
    if path := files.find(TEMPLATE):
        sources = {"default": _read_jinja(path)}
    if path := files.find(TOOL_TEMPLATE):
        sources["tool_use"] = _read_jinja(path)
    return sources


def _chosen_sources(chosen: PathLike) -> dict[str, Any]:
    if not isinstance(chosen, str | os.PathLike) or not os.path.isfile(chosen):
        raise UsageError(f"{_OPTION} takes a file, and {str(chosen)[:60]!r} is none.")
    path = Path(chosen)
    as_json = path.suffix.lower() == ".json"
    return _by_name(read_json(path).get("chat_template") if as_json else _read_jinja(path))


def _by_name(found: object) -> dict[str, Any]:
    if isinstance(found, list):
        found = {item.get("name"): item.get("template") for item in found if isinstance(item, dict)}
    return dict(found) if isinstance(found, dict) else {"default": found}


def _read_jinja(path: Path) -> str:
    return read_text(path).replace("\r\n", "\n")

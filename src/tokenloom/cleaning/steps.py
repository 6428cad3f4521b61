"""The built-in steps, and the table that names them."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.metadata import version
from typing import Any, NamedTuple

from tokenloom.cleaning.code import compiler, lexing, syntax
from tokenloom.cleaning.code.renaming import normalize_identifiers
from tokenloom.cleaning.code.splitting import split
from tokenloom.cleaning.secrets import reject_secrets
from tokenloom.cleaning.wikitext import detokenize
from tokenloom.core.errors import UsageError, one_of
from tokenloom.core.records import Reject

Apply = Callable[[Sequence[str]], Sequence[Any]]
"""From texts to what becomes of each: a text, a list of texts, a `Reject` or an exception."""

_FORMS = ("NFC", "NFKC", "NFD", "NFKD")
_KEEP = ("alone", "context")
_BLANK_LINES = re.compile(r"^([ \t]*\r?\n)(?:[ \t]*\r?\n)+", re.MULTILINE)
_SPACES = re.compile("  +")


def _each(function: Callable[..., Any]) -> Callable[..., Apply]:
    return lambda *arguments: lambda texts: list(map(partial(function, *arguments), texts))


@cache
def _ftfy(form: str) -> Apply:
    from tokenloom.cleaning.repair import Repair

    return Repair(None if form == "NONE" else form)


def _strip_line_ends(text: str) -> str:
    return "\n".join(
        line[:-1].rstrip() + "\r" if line.endswith("\r") else line.rstrip()
        for line in text.split("\n")
    )


def _min_lines(least: int, text: str) -> str | Reject:
    return text if text.strip().count("\n") + 1 >= least else Reject("too few lines")


def _min_chars(least: int, text: str) -> str | Reject:
    return text if len(text) >= least else Reject("too few characters")


def _form(*choices: str) -> Callable[[str, str | None], str]:
    """The first choice is the default."""
    return lambda name, value: one_of(f"The form of {name}", (value or choices[0]).upper(), choices)


def _count(name: str, value: str | None) -> int:
    if not (value and value.isascii() and value.isdigit() and len(value) < 19):
        raise UsageError(f"--clean {name} needs a whole number, as in --clean {name}=3.")
    return int(value)


class Kind(NamedTuple):
    make: Callable[..., Apply]
    argument: Callable[[str, str | None], Any] | None = None
    """Checks what follows `=`."""
    libraries: tuple[str, ...] = ()
    speed: float = 100e6
    """Roughly, in bytes a second."""
    code: bool = False
    """Whether it takes the language before its argument."""


def _for_code(function: Callable[..., Any], tool: str | None, *choices: str) -> Kind:
    """The first choice is the default."""

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Reject as rejection:
            return rejection

    def choice(name: str, value: str | None) -> str:
        return one_of(f"The value of {name}", value or choices[0], choices)

    speed = 20e3 if tool and tool.startswith("clang") else 1e6
    return Kind(_each(call), choice if choices else None, (tool,) if tool else (), speed, code=True)


STEPS = {
    "ftfy": Kind(_ftfy, _form("NFKC", "NFC", "NFD", "NFKD", "NONE"), ("ftfy", "unicode"), 40e6),
    "normalize": Kind(_each(unicodedata.normalize), _form(*_FORMS), ("unicode",)),
    "strip-trailing-whitespace": Kind(_each(_strip_line_ends)),
    "collapse-blank-lines": Kind(_each(partial(_BLANK_LINES.sub, r"\1")), speed=40e6),
    "collapse-spaces": Kind(_each(partial(_SPACES.sub, " "))),
    "min-lines": Kind(_each(_min_lines), _count, speed=1e9),
    "min-chars": Kind(_each(_min_chars), _count, speed=1e9),
    "wikitext": Kind(_each(detokenize), speed=30e6),
    "reject-secrets": Kind(_each(reject_secrets), speed=10e6),
    "strip-comments": _for_code(lexing.strip_comments, None),
    "strip-includes": _for_code(lexing.strip_includes, None, "all", "local"),
    "split-functions": _for_code(partial(split, kernels=False), "tree-sitter", *_KEEP),
    "split-kernels": _for_code(partial(split, kernels=True), "tree-sitter", *_KEEP),
    "normalize-identifiers": _for_code(normalize_identifiers, "tree-sitter"),
    "require-statement": _for_code(syntax.require_statement, "tree-sitter"),
    "preprocess": _for_code(compiler.preprocess, "clang"),
    "compile": _for_code(compiler.require_compiling, "clang"),
    "format": _for_code(compiler.reformat, "clang-format"),
}


def library_version(name: str, language: str | None = None) -> str:
    """It also finds a missing tool, before any work."""
    if name == "tree-sitter" and language:
        syntax.parser(language)
        return f"{version(name)} {version(syntax.grammar_of(language))}"
    if name.startswith("clang"):
        return compiler.version(name)
    return unicodedata.unidata_version if name == "unicode" else version(name)

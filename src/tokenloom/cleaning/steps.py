"""The table of built-in cleaning steps, and the small steps that work on any text."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

from tokenloom.cleaning.c4_lines import c4_lines
from tokenloom.cleaning.code import compiler, lexing, syntax
from tokenloom.cleaning.code.renaming import normalize_identifiers
from tokenloom.cleaning.code.splitting import split_functions
from tokenloom.cleaning.html import main_text
from tokenloom.core.errors import UsageError, one_of
from tokenloom.core.records import Reject
from tokenloom.core.spelling import option

BatchFunction = Callable[[Sequence[str]], Sequence[Any]]
"""Maps each text to its outcome: a text, a list of texts, a `Reject` or a failure."""
ParseArgument = Callable[[str, str | None], object]
"""Takes a step's name and the text after its `=`, and returns the checked argument."""

_BLANK_LINES = re.compile(r"^([ \t]*\r?\n)(?:[ \t]*\r?\n)+", re.MULTILINE)
_SPACES = re.compile("  +")
_SECRET = re.compile(  # only well-known kinds of credential, so others get through
    r"""-----BEGIN[A-Z ]{0,20}\ PRIVATE\ KEY
    | \b(?: (?:AKIA|ASIA)[0-9A-Z]{16}\b     # AWS
          | gh[pousr]_[0-9A-Za-z]{36} | github_pat_\w{40} | glpat-[\w-]{20}
          | xox[abprs]-[0-9A-Za-z-]{10}     # Slack
          | AIza[\w-]{35}                   # Google
          | [sr]k_live_[0-9A-Za-z]{16}      # Stripe
          | hf_[A-Za-z]{34} )
    | ://[^\s/:@"']{1,64}:[^\s/:@"'%${<*]{4,64}@
    | (?i:passw(?:or)?d|secret|api_?key|access_?key|auth_?token)\w{0,20}(?:\[\d{0,5}\])?["']?
      (?:\ {0,4}[:=])?\ {0,4}["'](?=[^\s"']{0,200}\d)[^\s"'%${<]{8,200}["']
    """,
    re.VERBOSE,
)
_WIKITEXT_FIRST = {"s '": "s'", " @-@ ": "-", " @,@ ": ",", " @.@ ": "."}
_WIKITEXT_FIRST |= {f" {sign} ": f"{sign} " for sign in ":;.!?,"}
_WIKITEXT_LAST = {
    **{" ".join("=" * level): "=" * level for level in (4, 3, 2)},
    " ° ": "°",
    " \n": "\n",
    "\n ": "\n",
    " N ": " 1 ",  # the Penn Treebank's placeholder for a number
    " 's": "'s",
}


@cache
def _ftfy(form: str) -> BatchFunction:
    from tokenloom.cleaning.repair import FastFtfy

    return FastFtfy(form)


def _mask_pii() -> BatchFunction:
    from tokenloom.cleaning.pii import mask_pii  # its patterns are slow to compile

    return lambda texts: list(map(mask_pii, texts))


def _strip_trailing_whitespace(text: str) -> str:
    return "\n".join(
        line[:-1].rstrip() + "\r" if line.endswith("\r") else line.rstrip()
        for line in text.split("\n")
    )


def _min_lines(minimum: int, text: str) -> str | Reject:
    return text if text.strip().count("\n") + 1 >= minimum else Reject("too few lines")


def _min_chars(minimum: int, text: str) -> str | Reject:
    return text if len(text) >= minimum else Reject("too few characters")


def _reject_secrets(text: str) -> str | Reject:
    return Reject("holds a secret") if _SECRET.search(text) else text


def _detokenize_wikitext(text: str) -> str:
    """Remove the spaces that WikiText puts around punctuation, by the rules that GPT-J uses."""
    for old, new in _WIKITEXT_FIRST.items():
        text = text.replace(old, new)
    for pair in ("()", "[]", "{}", '""', "''"):
        opening, closing = map(re.escape, pair)
        # The closing sign is optional, so that unclosed pairs do not take quadratic time.
        text = re.sub(f"({opening})([^{closing}]*)({closing})?", _strip_inside_pair, text)
    for old, new in _WIKITEXT_LAST.items():
        text = text.replace(old, new)
    return text


def _strip_inside_pair(match: re.Match[str]) -> str:
    return match[1] + match[2].strip() + match[3] if match[3] else match[0]


def _parse_form(*forms: str) -> ParseArgument:
    """Accept one of the Unicode normalisation `forms`. The first is the default."""
    return lambda name, value: one_of(f"The form of {name}", (value or forms[0]).upper(), forms)


def _parse_choice(*choices: str) -> ParseArgument:
    """Accept one of `choices`. The first is the default."""
    return lambda name, value: one_of(f"The value of {name}", value or choices[0], choices)


def _parse_count(name: str, value: str | None) -> int:
    if not (value and value.isascii() and value.isdigit() and len(value) < 19):
        example = option("clean", f"{name}=3")
        raise UsageError(f"{option('clean', name)} needs a whole number, as in {example}.")
    return int(value)


class BuiltInStep(NamedTuple):
    make: Callable[..., BatchFunction]
    argument: ParseArgument | None = None
    libraries: tuple[str, ...] = ()
    speed: float = 100e6  # a rough estimate, in bytes per second
    code: bool = False  # whether `make` takes the language before the argument
    variants: Mapping[object, "BuiltInStep"] = {}  # what runs in its place, for some arguments


def _per_text(function: Callable[..., object]) -> Callable[..., BatchFunction]:
    """Turn `function(*arguments, text)` into the `make` of a step."""
    return lambda *arguments: lambda texts: list(map(partial(function, *arguments), texts))


def _code_step(function: Callable[..., object], tool: str | None, *choices: str) -> BuiltInStep:
    """Describe a step for source code. Its argument is one of `choices`, by default the first."""

    def call(*arguments: object) -> object:
        try:
            return function(*arguments)
        except Reject as rejection:
            return rejection

    parse = _parse_choice(*choices) if choices else None
    libraries = (tool,) if tool else ()
    speed = 20e3 if tool and tool.startswith("clang") else 1e6
    return BuiltInStep(_per_text(call), parse, libraries, speed, code=True)


_FTFY_FORM = _parse_form("NFKC", "NFC", "NFD", "NFKD", "NONE")
_UNICODE_FORM = _parse_form("NFC", "NFKC", "NFD", "NFKD")
_KEEP = ("alone", "context")
_FOR_PAGES = ("brotli", "w3lib")  # the readers decode pages with these
_HTML = BuiltInStep(
    _per_text(main_text),
    _parse_choice("trafilatura", "resiliparse", "raw"),
    ("trafilatura", "lxml", *_FOR_PAGES),
    speed=4e6,
    variants={
        "resiliparse": BuiltInStep(
            _per_text(main_text), None, ("resiliparse", "lxml", *_FOR_PAGES), speed=20e6
        ),
        "raw": BuiltInStep(lambda _: list, None, _FOR_PAGES, speed=1e9),
    },
)
STEPS = {
    "ftfy": BuiltInStep(_ftfy, _FTFY_FORM, ("ftfy", "unicode"), speed=40e6),
    "normalize": BuiltInStep(_per_text(unicodedata.normalize), _UNICODE_FORM, ("unicode",)),
    "strip-trailing-whitespace": BuiltInStep(_per_text(_strip_trailing_whitespace)),
    "collapse-blank-lines": BuiltInStep(_per_text(partial(_BLANK_LINES.sub, r"\1")), speed=40e6),
    "collapse-spaces": BuiltInStep(_per_text(partial(_SPACES.sub, " "))),
    "min-lines": BuiltInStep(_per_text(_min_lines), _parse_count, speed=1e9),
    "min-chars": BuiltInStep(_per_text(_min_chars), _parse_count, speed=1e9),
    "wikitext": BuiltInStep(_per_text(_detokenize_wikitext), speed=30e6),
    "reject-secrets": BuiltInStep(_per_text(_reject_secrets), speed=10e6),
    "html": _HTML,
    "c4-lines": BuiltInStep(_per_text(c4_lines), _parse_choice("fineweb", "c4"), speed=40e6),
    "mask-pii": BuiltInStep(_mask_pii),
    "strip-comments": _code_step(lexing.strip_comments, None),
    "strip-includes": _code_step(lexing.strip_includes, None, "all", "local"),
    "split-functions": _code_step(partial(split_functions, kernels=False), "tree-sitter", *_KEEP),
    "split-kernels": _code_step(partial(split_functions, kernels=True), "tree-sitter", *_KEEP),
    "normalize-identifiers": _code_step(normalize_identifiers, "tree-sitter"),
    "require-statement": _code_step(syntax.require_statement, "tree-sitter"),
    "preprocess": _code_step(compiler.preprocess, "clang"),
    "compile": _code_step(compiler.require_compiles, "clang"),
    "format": _code_step(compiler.reformat, "clang-format"),
}


def library_version(name: str, language: str | None = None) -> str:
    """Return the version of a library or tool that a step needs. Raise if it is not installed."""
    if name == "tree-sitter" and language:
        syntax.parser(language)
        return f"{version(name)} {version(syntax.grammar_of(language))}"
    if name.startswith("clang"):
        return compiler.version(name)
    try:
        return unicodedata.unidata_version if name == "unicode" else version(name)
    except PackageNotFoundError as error:  # the other steps' libraries are always installed
        raise UsageError(
            f"{option('clean', 'html')} needs {name}: pip install 'tokenloom[html]'"
        ) from error

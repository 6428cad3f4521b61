"""The built-in steps, and the table that names them."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.metadata import version
from typing import Any, NamedTuple

from tokenloom.cleaning.wikitext import detokenize
from tokenloom.core.documents import Reject
from tokenloom.core.errors import UsageError, one_of

Apply = Callable[[Sequence[str]], Sequence[Any]]
"""From texts to what becomes of each: a text, a list of texts, a `Reject` or an exception."""

_FORMS = ("NFC", "NFKC", "NFD", "NFKD")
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


STEPS = {
    "ftfy": Kind(_ftfy, _form("NFKC", "NFC", "NFD", "NFKD", "NONE"), ("ftfy", "unicode"), 40e6),
    "normalize": Kind(_each(unicodedata.normalize), _form(*_FORMS), ("unicode",)),
    "strip-trailing-whitespace": Kind(_each(_strip_line_ends)),
    "collapse-blank-lines": Kind(_each(partial(_BLANK_LINES.sub, r"\1")), speed=40e6),
    "collapse-spaces": Kind(_each(partial(_SPACES.sub, " "))),
    "min-lines": Kind(_each(_min_lines), _count, speed=1e9),
    "min-chars": Kind(_each(_min_chars), _count, speed=1e9),
    "wikitext": Kind(_each(detokenize), speed=30e6),
}


def library_version(name: str) -> str:
    return unicodedata.unidata_version if name == "unicode" else version(name)

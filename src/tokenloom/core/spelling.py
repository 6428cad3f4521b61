"""Name an option in a message as its caller spelled it: `text_field=` or `--text-field`.

The code that words a message seldom knows who called it, and may run in a worker. So `option` puts
both spellings in the message, between Unicode noncharacters, and `spell` later keeps one. `Error`
and `warn` call `spell`; any other text that names an option must do so before it is shown.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

_BOTH = re.compile("\ufdd8([^\ufdd8-\ufdda]*)\ufdd9([^\ufdd8-\ufdda]*)\ufdda")
_in_shell = False
Rename = Callable[[str, object], str | None]
"""Takes an option's name and value, and returns the text for another option, or None to keep it."""
_renames: ContextVar[tuple[Rename, ...]] = ContextVar("renames", default=())
"""The innermost comes first."""


def option(name: str, value: object = ..., *, flag: str | None = None) -> str:
    """Return the text for an option, with a value if one is given.

    `option("on_error", "skip")` reads `on_error="skip"` in Python and `--on-error skip` in a shell.
    `flag` is for an option whose flag is not its name with hyphens.
    """
    flag = flag or f"--{name.replace('_', '-')}"
    if value is ...:
        return either(f"{name}=", flag)
    if isinstance(value, bool):
        return either(f"{name}={value}", flag if value else f"--no-{flag[2:]}")
    literal = json.dumps(value, ensure_ascii=False)
    typed = f"'{value}'" if re.search(r"[\s*?|<>]", str(value)) else value
    return either(f"{name}={literal}", f"{flag} {typed}")


def either(python: str, shell: str) -> str:
    """Return text that reads one way in Python and another in a shell."""
    return f"\ufdd8{python}\ufdd9{shell}\ufdda"


def spell(message: str, *, shell: bool | None = None) -> str:
    """Keep one spelling of each option: by default, that of this process's caller.

    A message that is stored passes `shell`, and then reads the same whoever called.
    """
    for rename in _renames.get() if shell is None else ():
        message = _BOTH.sub(partial(_renamed, rename), message)
    return _BOTH.sub(r"\2" if (_in_shell if shell is None else shell) else r"\1", message)


def _renamed(rename: Rename, both: re.Match[str]) -> str:
    name, _, literal = both[1].partition("=")
    value = json.loads(literal) if re.fullmatch(r'"(\\.|[^"\\])*"', literal) else literal or ...
    return rename(name, value) or both[0]


@contextmanager
def renamed_options(rename: Rename) -> Iterator[None]:
    """Let messages name other options, while one command uses code that was written for another."""
    token = _renames.set((rename, *_renames.get()))
    try:
        yield
    finally:
        _renames.reset(token)


@contextmanager
def shell_spelling() -> Iterator[None]:
    """Spell options as flags while the command line runs."""
    global _in_shell
    before, _in_shell = _in_shell, True
    try:
        yield
    finally:
        _in_shell = before

"""Say what to do about a record or a table that lacks the text's field.

A build from the wrong field would succeed. So a field is named only if it is clearly the right
one, and never if it holds JSON, or one half of a prompt and its reply.
"""

import re
from collections.abc import Iterable, Mapping

from tokenloom.core.errors import quoted
from tokenloom.core.spelling import either, option

LIKELY = ("content", "body", "contents", "document", "article", "code", "message")
SAMPLE = 1000
"""The most characters of a value that advice looks at."""
_LABEL = re.compile(
    r"(?i)(.*[._ ])?(u?u?id|idx|index|key|ur[il]|path|date|time|timestamp|version|lang(uage)?)"
)
"""Names of fields that are about a text, and so are never advised as one."""
_LETTER = re.compile(r"[^\W\d_]")
_NAMED = (
    r"(?i)(?!(.*\.)?(num|n|is|has)_)(.*[._ -])?({})s?"
    r"([._ -]?(text|message|content|body|statement|\d)|[._ -][a-z])?(\.\*)?"
)
_PROMPT = re.compile(
    _NAMED.format(
        "prompt|question|query|problem|instruction|input|context|request|task|user|human|q"
    )
)
_REPLY = re.compile(
    _NAMED.format("completion|response|answer|reply|solution|output|target|assistant|bot|gpt")
)
_SIDE = re.compile(r"(?i)(.*[._ -])?(chosen|rejected|(dis)?preferred)([._ -].*)?")
_SYSTEM = re.compile(r"(?i)(.*\.)?system([_ -]?(prompt|message|instruction))?")
_JSON = re.compile(r"""\s*(\[\s*)?\{\s*["'][^\n]*?["']\s*:|\s*\[\s*\[?\s*"[^\n]*?"\s*[,\]]""")
"""The start of JSON, or of the Python literal that pandas writes in its place."""
MESSAGES = re.compile(r'\s*\[\s*"?\{\s*\\?"(role|from|content|value)\\?"\s*:')
_TYPABLE = re.compile(r"[\w.*]+")


def missing(
    field: str,
    names: Iterable[str],
    noun: str = "field",
    texts: Iterable[str] | None = None,
    samples: Mapping[str, str] | None = None,
) -> tuple[str, str]:
    """Return the reason and the message for a record that has `names`, but not `field`.

    `texts` are those of `names` that may hold text, and `samples` has a value of each string.
    """
    names, samples = list(names), samples or {}
    if not names:
        return "missing field", f'no "{field}" {noun}, nor any other. Remove or mend the record.'
    found = f'no "{field}" {noun} (it has {quoted(names)}).'
    as_json = [name for name, value in samples.items() if _JSON.match(value[:SAMPLE])]
    chats = [name for name, value in samples.items() if MESSAGES.match(value[:SAMPLE])]
    usable = [name for name in names if not _LABEL.fullmatch(name)]
    sides = [name for name in usable if _is_named(_SIDE, name)]
    if sides[1:] and not samples.keys().isdisjoint(sides):
        return "missing field", (
            f"{found} {quoted(sides)} should be the sides of a pair. Mend the record, or pass "
            f'{option("map")} with a function that makes a "prompt", a "chosen" and a "rejected".'
        )
    if remedy := _for_prompt_and_reply([name for name in usable if name not in chats], samples):
        return "missing field", f"{found} {remedy}"
    texts = [n for n in (names if texts is None else texts) if not _LABEL.fullmatch(n)]
    texts = [name for name in texts if name not in as_json]
    guesses = chats or list(filter(is_likely, texts)) or texts
    if len(guesses) == 1 and _TYPABLE.fullmatch(guesses[0]):
        return "missing field", f"{found} Pass {option('text_field', guesses[0])}."
    remedy = f"Pass {option('text_field', 'NAME')}, with the one that holds the text"
    if as_json and not chats:
        parse = f"{option('map')} with a function that parses it"
        remedy = f"{remedy}, or {parse}" if guesses else f"Pass {parse}"
        found += f" The data in {quoted(as_json)} is not text to train on."
    return "missing field", f"{found} {remedy}."


def _for_prompt_and_reply(names: list[str], samples: Mapping[str, str]) -> str | None:
    """Advise on a prompt and its reply, or return None if the fields are no such pair."""
    prose = text_fields(samples.items())
    systems = [name for name in names if _SYSTEM.fullmatch(name.strip()) and name in samples]
    prompts = [name for name in names if _is_named(_PROMPT, name) and name not in systems]
    replies = [name for name in names if _is_named(_REPLY, name)]
    others = [name for name in prose if name in names and name not in prompts + replies + systems]
    if not set(prompts) & set(prose):
        if set(replies) & set(prose):  # as in "message" and "reply"
            prompts = prompts or others
        elif others:  # a document, with a "user" and a "target" that only describe it
            return None
    if not (prompts and replies):
        return None
    in_cells = [name for name in samples if "*" not in name]  # the options take no lists
    if any(set(own).isdisjoint(in_cells) for own in (prompts, replies)):
        return (
            f"{quoted(prompts + replies)} look like a prompt and its reply, but are not all text. "
            f'Pass {option("map")} with a function that makes a "prompt" and a "completion".'
        )
    chosen = {"prompt_field": prompts, "completion_field": replies, "system_field": systems}
    words, doubts = [], []
    for name, own in chosen.items():
        own = [n for n in own if n in prose] or [n for n in own if n in samples]
        doubts += own if own[1:] else []
        words += [option(name, "NAME" if own[1:] else own[0].strip())] if own else []
    among = f", choosing among {quoted(doubts)}" if doubts else ""
    return f"For a prompt and its reply, pass {either(', ', ' ').join(words)}{among}."


def _is_named(pattern: re.Pattern[str], name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()[:200])
    return bool(pattern.fullmatch(words))


def text_fields(values: Iterable[tuple[str, str]]) -> list[str]:
    """List the fields whose samples read like prose, and those whose names are usual for it."""
    found = (
        name
        for name, value in values
        if is_likely(name)
        or (_LETTER.search(value) and (" " in value.strip() or not value.isascii()))
    )
    return list(dict.fromkeys(found))


def is_likely(name: str) -> bool:
    """Tell whether a field's name is a usual one for a document's text."""
    return name.lower().rpartition(".")[2] in ("text", *LIKELY)

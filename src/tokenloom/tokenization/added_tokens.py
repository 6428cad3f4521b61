"""Add the tokens that only a tokenizer's configuration lists, at the ids of `AutoTokenizer`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import tokenizers

from tokenloom.core.errors import Error
from tokenloom.tokenization.families import PLAIN, Family

TOKEN_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
"""In the order in which new tokens get their ids."""
_EXTRA, _OLD_EXTRA = "extra_special_tokens", "additional_special_tokens"


class _Token(msgspec.Struct):
    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool | None = None
    special: bool = False

    def as_added(self) -> tokenizers.AddedToken:
        fields = msgspec.structs.asdict(self)
        fields["normalized"] = not self.special if self.normalized is None else self.normalized
        return tokenizers.AddedToken(**fields)


@dataclass(frozen=True)
class Listing:
    """The tokens that the files beside a vocabulary ask for."""

    numbered: dict[int, _Token]
    roles: dict[str, _Token | None]
    """None stands for a role that is said to have no token."""
    others: list[_Token]


def parse_listing(
    where: str, config: Mapping[str, Any], token_map: Mapping[str, Any], added: Mapping[str, Any]
) -> Listing:
    """Read a `tokenizer_config.json`, a `special_tokens_map.json` and an `added_tokens.json`."""

    def parsed(key: str, value: object, kind: Any) -> Any:
        try:
            return msgspec.convert(value, kind, str_keys=True)
        except msgspec.ValidationError as error:
            raise Error(f"{where}: {key} does not list tokens ({error}). Mend it.") from None

    def token(key: str, value: object) -> _Token:
        found = parsed(key, value, str | _Token)
        found = _Token(found) if isinstance(found, str) else found
        return msgspec.structs.replace(found, special=True)

    settings, keys = {**config, **token_map}, [f"{role}_token" for role in TOKEN_ROLES]
    roles = {
        role: token(key, settings[key]) if settings[key] else None
        for role, key in zip(TOKEN_ROLES, keys, strict=True)
        if key in settings
    }
    others = [
        token(key, value)
        for key, value in settings.items()
        if key.endswith("_token") and key not in keys and value and isinstance(value, str | dict)
    ]
    extra = config.get(_EXTRA) or config.get(_OLD_EXTRA, token_map.get(_OLD_EXTRA))
    for listed in (extra, token_map.get(_EXTRA)):
        values = list(listed.values()) if isinstance(listed, dict) else listed or []
        others += [token(_EXTRA, value) for value in parsed(_EXTRA, values, list[Any]) if value]

    special = {found.content for found in (*roles.values(), *others) if found}
    ids = parsed("added_tokens.json", added, dict[str, int])
    numbered = {id_: _Token(text, special=text in special) for text, id_ in ids.items()}
    key = "added_tokens_decoder"
    numbered |= parsed(key, config.get(key) or {}, dict[int, _Token])
    if isinstance(count := config.get("extra_ids"), int) and count < 1 << 20:  # T5's sentinels
        others += [_Token(f"<extra_id_{i}>", special=True) for i in range(count)]
    return Listing(numbered, roles, others)


def add_numbered(
    engine: tokenizers.Tokenizer, listing: Listing, *, overrides: bool, updates: bool
) -> list[str]:
    """Add the tokens that are listed with an id. Return those that have another id afterwards.

    With `overrides` they replace the engine's own. With `updates` these only take over the listed
    way of matching, such as `lstrip`.
    """
    added = [] if overrides else engine.get_added_tokens_decoder().values()
    own = {token.content: token for token in added}
    flags = ["single_word", "lstrip", "rstrip", *(["normalized"] if engine.normalizer else [])]
    new = []
    for _, listed in sorted(listing.numbered.items()):
        token = listed.as_added()
        if old := own.get(token.content):
            if not updates or all(getattr(old, flag) == getattr(token, flag) for flag in flags):
                continue
            token.special = old.special
        new.append(token)
    if new:
        engine.add_tokens(new)
    return [t.content for i, t in listing.numbered.items() if engine.token_to_id(t.content) != i]


def add_named(
    engine: tokenizers.Tokenizer, listing: Listing, family: Family | None, *, overrides: bool
) -> list[str]:
    """Add the tokens that are listed without an id. Return those that are new to the vocabulary.

    With `overrides`, one with a special way of matching replaces the engine's own.
    """
    own = {token.content for token in engine.get_added_tokens_decoder().values()}
    numbered = {token.content for token in listing.numbered.values()}
    wanted: dict[str, tuple[_Token, bool]] = {}
    for token, is_default in _in_order(listing, family or PLAIN):
        is_unusual = token.lstrip or token.rstrip or token.single_word
        if token.content not in (numbered if overrides and is_unusual else own):
            first, was_default = wanted.get(token.content, (token, True))
            wanted[token.content] = first, was_default and is_default
    new = [text for text in wanted if engine.token_to_id(text) is None]
    # A class's default token matters only if it takes an id before one that the files list.
    while new and wanted[new[-1]][1]:
        new.pop()
    tokens = [t for text, (t, is_default) in wanted.items() if text in new or not is_default]
    if tokens:
        engine.add_tokens([token.as_added() for token in tokens])
    return new


def all_listed(listing: Listing, family: Family | None) -> set[str]:
    """Return the text of each token that is listed, or that is a default of the family."""
    named = (token for token, _ in _in_order(listing, family or PLAIN))
    return {token.content for token in (*listing.numbered.values(), *named)}


def _in_order(listing: Listing, family: Family) -> Iterator[tuple[_Token, bool]]:
    """Yield each token, and whether it is only the family's default."""
    for role in TOKEN_ROLES:
        if token := listing.roles.get(role):
            yield token, False
        elif role not in listing.roles and role in family.tokens:
            yield _Token(family.tokens[role], special=True), True
    yield from ((token, False) for token in listing.others)

"""Apply the files beside a vocabulary, such as `tokenizer_config.json`, as `AutoTokenizer` does."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tokenizers
from tokenizers import pre_tokenizers, processors

from tokenloom.core.errors import Error, UsageError, quoted
from tokenloom.tokenization import added_tokens, families
from tokenloom.tokenization.families import Family

Json = dict[str, Any]
Read = Callable[[str], Json]
"""Reads one of a tokenizer's JSON files by name. A missing file is empty."""

CONFIG, TOKEN_MAP, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"
MODEL_TOKENS = "model_specific_special_tokens"
NOT_LIKE_GPT2 = (
    "is not a byte-level vocabulary that splits text as GPT-2 does. "
    "Give the model's tokenizer.json instead."
)


@dataclass(frozen=True)
class Setup:
    """How `AutoTokenizer` would take a tokenizer's files."""

    model_config: Json
    family: Family | None
    """None for a class that is not known here."""
    added: frozenset[str]
    """The added tokens that it would have."""
    notes: tuple[str, ...]
    """Doubts about the ids of added tokens, for whoever encodes with this tokenizer."""


def configure(
    engine: tokenizers.Tokenizer, read: Read, where: str, *, is_pair: bool, is_local: bool
) -> tuple[Json, Setup]:
    """Add to the engine what only the other files have. Return the configuration and the set-up.

    An engine to which they add nothing stays exactly as it is, since datasets store its checksum.
    `is_pair` tells that it was made of a vocabulary and merges, and still lacks its pre-tokenizer.
    """
    config, model_config = read(CONFIG), _read_model_config(read)
    own = [token.content for token in engine.get_added_tokens_decoder().values()]
    # GPT-2 itself has no other token to name, which saves two requests to the Hub.
    is_gpt2 = not (is_local or is_pair) and own == ["<|endoftext|>"] and len(config) < 2
    is_old = "added_tokens_decoder" not in config  # that key has replaced the next two files
    token_map, added = (read(TOKEN_MAP), read(ADDED)) if is_old and not is_gpt2 else ({}, {})
    family: Family | None
    if is_pair:
        family = _family_of_pair(config, model_config, where)
        prefix = bool(config.get("add_prefix_space"))
        engine.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix)
        if config.get("add_bos_token"):
            config = {"bos_token": family.tokens["bos"]} | config
    else:
        is_byte_level = "ByteLevel" in repr(engine.pre_tokenizer)
        family = families.family_of(config, model_config, is_byte_level=is_byte_level)

    listing = added_tokens.parse_listing(where, config, token_map, added)
    misplaced = added_tokens.add_numbered(engine, listing, overrides=is_pair, updates=not is_old)
    if misplaced and is_pair:
        raise Error(
            f"{where}: the added token {quoted(misplaced[:1])} cannot get its listed id. "
            "Give the model's tokenizer.json instead."
        )
    new, notes = added_tokens.add_named(engine, listing, family, overrides=is_pair), []
    if misplaced:
        notes.append(
            f"{quoted(misplaced, limit=3)} cannot get the id that "
            f"{ADDED if is_old else 'added_tokens_decoder'} lists, since the vocabulary gives it "
            "another. Check which one the model knows."
        )
    if new and family is None:
        notes.append(
            f"only its configuration has {quoted(new, limit=3)}. Each gets the next free id, but "
            "its tokenizer_class may number them in another way. Check which ids the model knows."
        )
    if not is_old and "eos_token" not in config:
        config = read(TOKEN_MAP) | config
    config |= token_map
    if is_pair and family:
        _frame(engine, config, family)
    theirs = added_tokens.all_listed(listing, family)
    if not is_pair and (is_old or not (family and family.splitter)):
        theirs.update(own)  # otherwise the class starts from the bare vocabulary
    return config, Setup(model_config, family, frozenset(theirs), tuple(notes))


def names_a_class(read: Read) -> bool:
    """Tell whether the files say which class `AutoTokenizer` should load them with."""
    return bool(read(CONFIG).get("tokenizer_class") or _read_model_config(read).get("model_type"))


def special_token(config: Json, role: str) -> str | None:
    """Return the text of the token that a configuration names for a role such as "eos"."""
    return _text_of(config.get(f"{role}_token"))


def named_tokens(config: Json, family: Family | None) -> dict[str, str]:
    """Return the tokens that `transformers` gives to a chat template, such as `eot_token`.

    Tokens that are only in a list, such as `additional_special_tokens`, have no name there.
    """
    named: Json = {f"{role}_token": text for role, text in family.tokens.items()} if family else {}
    named |= {key: value for key, value in config.items() if key.endswith("_token")}
    for key in (MODEL_TOKENS, "additional_special_tokens", "extra_special_tokens"):
        if isinstance(config.get(key), dict):
            named |= config[key]
    return {name: text for name, token in named.items() if (text := _text_of(token)) is not None}


def _text_of(token: object) -> str | None:
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) else None


def _read_model_config(read: Read) -> Json:
    with suppress(Error):  # a file of this name may be anybody's
        return read("config.json")
    return {}


def _family_of_pair(config: Json, model_config: Json, where: str) -> Family:
    if name := families.named_class(config, model_config):
        family = families.BY_CLASS.get(name.removesuffix("Fast"))
    else:
        family = families.BY_MODEL.get(str(model_config.get("model_type")), families.PLAIN)
        family = families.GPT2 if family is families.PLAIN else family
    if family is None or family not in (families.GPT2, families.ROBERTA):
        raise UsageError(f"The tokenizer in {where} {NOT_LIKE_GPT2}")
    return family


def _frame(engine: tokenizers.Tokenizer, config: Json, family: Family) -> None:
    """Give a vocabulary with merges the tokens that its class puts around each text."""

    def with_id(role: str) -> tuple[str, int] | None:
        token = special_token(config, role) or family.tokens[role]
        return None if (id_ := engine.token_to_id(token)) is None else (token, id_)

    if family is families.ROBERTA:
        if (sep := with_id("sep")) and (cls := with_id("cls")):
            engine.post_processor = processors.RobertaProcessing(sep, cls)
    elif config.get("add_bos_token") and config["bos_token"] and (bos := with_id("bos")):
        # A template cannot spell every token, so it names this one by its role.
        entry = {"id": "bos", "ids": [bos[1]], "tokens": [bos[0]]}
        engine.post_processor = processors.TemplateProcessing("bos $A", special_tokens=[entry])

"""A tokenizer as plain data: its definition, and the ids that begin and end each document."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np
import tokenizers

from tokenloom.core.errors import UsageError, quoted, warn
from tokenloom.core.hashing import checksum
from tokenloom.core.spelling import either, option
from tokenloom.tokenization.files import TokenizerFiles, find_tokenizer, read_json

TokenChoice = str | int | bool | None
"""A token's text or id; False for no token; None or True for the tokenizer's own."""

_USUAL_EOS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")
_USUAL_PAD = ("<pad>", "[PAD]")


@dataclass(frozen=True)
class Tokenizer:
    """Everything that decides a document's ids. Unlike an engine, it pickles without loss."""

    name: str
    kind: str
    definition: str  # the text of a `tokenizer.json`, with truncation, padding and dropout off
    fingerprint: str
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    pad_id: int | None
    allow_special: bool
    special: dict[str, int]
    unk_id: int | None = None
    """The id that the model gives to text that it has no token for."""
    spelled_out: tuple[str, ...] = ()
    """The special tokens whose text is encoded as ordinary text, unless `allow_special`."""

    @property
    def dtype(self) -> Literal["uint16", "uint32"]:
        return "uint16" if self.vocab_size <= 1 << 16 else "uint32"


def load_tokenizer(
    source: object,
    *,
    bos: TokenChoice = None,
    eos: TokenChoice = None,
    allow_special: bool = False,
    strict: bool = True,
) -> Tokenizer:
    """Load by Hub name, folder, file or object, and choose its BOS, EOS and padding ids.

    With `strict`, which encoding needs, an ambiguous BOS or a missing EOS is an error.
    """
    files = find_tokenizer(source)
    engine = files.engine
    engine.no_truncation()
    pad_id = engine.padding["pad_id"] if engine.padding else None
    engine.no_padding()
    if getattr(engine.model, "dropout", None):
        engine.model.dropout = None
    vocabulary = engine.get_vocab(with_added_tokens=True)
    if not vocabulary:
        raise UsageError(f"The tokenizer {files.name} has an empty vocabulary. Train it first.")
    before, after = surrounding_ids(engine)
    ids = _SpecialIds(files, vocabulary)

    if strict and bos is None and len(before) > 1:
        raise UsageError(
            f"{files.name} starts documents with {quoted(map(engine.id_to_token, before))}. "
            f"Choose one token with {option('bos', 'TOKEN')}, or pass {option('bos', 'none')}."
        )
    named_bos = ids.from_config("bos") if bos is True else None
    own_bos = before[0] if before else named_bos
    own_eos = _first(ids.from_config("eos"), after[-1] if after else None, ids.from_config("sep"))
    if own_eos is None:
        own_eos = _first(ids.eos_from_model_config(), *map(ids.special.get, _USUAL_EOS))
    if strict and own_eos is None and (eos is None or eos is True):
        raise UsageError(
            f"{files.name} has no end-of-document token or separator. Choose one with "
            f"{option('eos', 'TOKEN')} (its text or id), or pass {option('eos', 'none')}."
        )
    definition, model = engine.to_str(), engine.model
    if hasattr(model, "unk_token"):  # asking the model saves parsing the definition
        unk_id = model.token_to_id(model.unk_token) if model.unk_token else None
    else:
        unk_id = unknown_id(definition)
    return Tokenizer(
        name=files.name,
        kind=files.kind or type(engine.model).__name__.lower(),
        definition=definition,
        fingerprint=_fingerprint(vocabulary),
        vocab_size=max(vocabulary.values()) + 1,
        bos_id=ids.resolve("bos", bos, own_bos),
        eos_id=ids.resolve("eos", eos, own_eos),
        pad_id=_first(ids.from_config("pad"), pad_id, *map(ids.special.get, _USUAL_PAD)),
        allow_special=bool(allow_special),
        special=ids.special,
        unk_id=unk_id,
        spelled_out=_spelled_out(engine, ids.special),
    )


def make_decoder(definition: str, bos: int | None, eos: int | None) -> Callable[[list[int]], str]:
    """Return a function that turns a stored document's ids into text, without BOS or EOS."""
    engine = tokenizers.Tokenizer.from_str(definition)

    def decode(ids: list[int]) -> str:
        if ids[-1:] == [eos]:
            ids = ids[:-1]
        if ids[:1] == [bos]:
            ids = ids[1:]
        return str(engine.decode(ids, skip_special_tokens=False))

    return decode


def parse_definition(tokenizer: Tokenizer) -> dict[str, Any]:
    """Parse the definition into a new dict. Its large "model" entry stays raw JSON."""
    parts = msgspec.json.decode(tokenizer.definition, type=dict[str, msgspec.Raw])
    return {key: raw if key == "model" else msgspec.json.decode(raw) for key, raw in parts.items()}


class _UnknownSpec(msgspec.Struct):
    vocab: msgspec.Raw
    unk_token: str | None = None
    unk_id: int | None = None


class _Definition(msgspec.Struct):
    model: _UnknownSpec


def unknown_id(definition: str) -> int | None:
    """Return the id that a tokenizer gives to text that it has no token for, if there is one."""
    model = msgspec.json.decode(definition, type=_Definition).model
    if model.unk_token is None:
        return model.unk_id
    return msgspec.json.decode(model.vocab, type=dict[str, int]).get(model.unk_token)


def steps_of(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    """List the steps of a normalizer or pre-tokenizer. A sequence has its steps under `key`."""
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    return [step for part in stage[key] for step in steps_of(part, key)]


def normalizer_of(steps: list[dict[str, Any]]) -> Callable[[str], str]:
    """Return the function of `tokenizers` that applies these steps of a definition."""
    normalizer = {"type": "Sequence", "normalizers": steps}
    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    definition = msgspec.json.encode({"normalizer": normalizer, "model": model})
    function: Callable[[str], str] = tokenizers.Tokenizer.from_buffer(
        definition
    ).normalizer.normalize_str
    return function


def clashing_tokens(added_tokens: list[dict[str, Any]], steps: list[dict[str, Any]]) -> list[str]:
    """List the added tokens that these normalizers turn into nothing, or into the same text."""
    contents = [token["content"] for token in added_tokens if token["normalized"]]
    if not (steps and contents):
        return []
    forms = list(map(normalizer_of(steps), contents))
    counts = Counter(forms)
    return [own for own, form in zip(contents, forms, strict=True) if counts[form] > 1 or not form]


def warn_of_clashing_tokens(tokenizer: Tokenizer) -> None:
    spec = parse_definition(tokenizer)
    if found := clashing_tokens(spec["added_tokens"], steps_of(spec["normalizer"], "normalizers")):
        warn(
            f"{tokenizer.name}: its normalizer makes the added tokens {quoted(found)} empty or "
            "alike. Of those that are alike, tokenizers picks one anew in each process, so two "
            'builds can differ. Remove such tokens, or set "normalized" to false for them.'
        )


def _fingerprint(vocabulary: dict[str, int]) -> str:
    """Hash the ids, their tokens' lengths and the tokens. Datasets store this: never change it."""
    tokens = list(vocabulary)
    if len(set(vocabulary.values())) < len(tokens):  # tokens that share an id need a fixed order
        tokens.sort()
    tokens.sort(key=vocabulary.__getitem__)
    numbers = np.array([sorted(vocabulary.values()), list(map(len, tokens))], "<i8")
    return checksum(numbers.tobytes() + "".join(tokens).encode())


def surrounding_ids(engine: tokenizers.Tokenizer) -> tuple[list[int], list[int]]:
    """Return the ids that the post-processor puts before a text, and those it puts after."""
    if engine.post_processor is None:
        return [], []
    middle = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a")).encode("a")
    framed = engine.post_process(middle)
    at = framed.special_tokens_mask.index(0)
    return framed.ids[:at], framed.ids[at + 1 :]


def _spelled_out(engine: tokenizers.Tokenizer, special: dict[str, int]) -> tuple[str, ...]:
    """Leave out the special tokens that the model itself finds in text, as T5's does."""

    def is_found(token: str) -> bool:
        if engine.model.token_to_id(token) is None:
            return False
        try:
            ids = engine.encode(token, add_special_tokens=False).ids
        except Exception:  # the model lacks some of its letters, and an unknown token
            return False
        return ids.count(special[token]) == 1

    before, engine.encode_special_tokens = engine.encode_special_tokens, True
    tokens = tuple(token for token in special if not is_found(token))
    engine.encode_special_tokens = before
    return tokens


def _first(*ids: int | None) -> int | None:
    return next((id_ for id_ in ids if id_ is not None), None)


class _SpecialIds:
    """Looks up special tokens in each of the places where a tokenizer may name them."""

    def __init__(self, files: TokenizerFiles, vocabulary: dict[str, int]) -> None:
        self._files, self._vocabulary = files, vocabulary
        added = sorted(files.engine.get_added_tokens_decoder().items())
        self.special = {token.content: id_ for id_, token in added if token.special}

    def from_config(self, role: str) -> int | None:
        token = self._files.special_token(role)
        return None if token is None else self._vocabulary.get(token)

    def eos_from_model_config(self) -> int | None:
        id_ = read_json(self._files.find("config.json")).get("eos_token_id")
        id_ = id_[0] if isinstance(id_, list) and id_ else id_
        return id_ if isinstance(id_, int) and id_ in self.special.values() else None

    def resolve(self, role: str, choice: TokenChoice, own: int | None) -> int | None:
        """Return the id that the caller chose for a role. The tokenizer's `own` is the default."""
        if choice is False or choice == "none":
            return None
        if choice is None or (choice is True and own is not None):
            return own
        if isinstance(choice, str):
            is_number = choice.isascii() and choice.isdigit()
            id_ = int(choice) if is_number else self._vocabulary.get(choice)
        else:
            id_ = int(choice) if hasattr(choice, "__index__") and choice is not True else None
        if id_ is None or id_ not in self._vocabulary.values():
            given = either(f"{role}={choice!r}", f"--{role} {choice!r}")
            known = f" Its special tokens are {quoted(self.special)}." if self.special else ""
            raise UsageError(
                f"{given} is not in the vocabulary of {self._files.name}.{known} "
                f"Give a token's text or id, or {option(role, 'none')}."
            )
        return id_

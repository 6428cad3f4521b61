"""A tokenizer as plain data: its definition, and the ids that frame each document."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import tokenizers

from tokenloom.core.errors import UsageError, quoted
from tokenloom.core.hashing import checksum
from tokenloom.tokenization.files import TokenizerFiles, find_tokenizer

Choice = str | int | bool | None
"""A token's text or id; False for no token; None or True for the tokenizer's own."""

_USUAL_EOS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")
_USUAL_PAD = ("<pad>", "[PAD]")


@dataclass(frozen=True)
class Tokenizer:
    """Everything that decides a document's ids. It pickles whole, unlike the engines."""

    name: str
    kind: str
    definition: str
    """The text of a `tokenizer.json`, with truncation, padding and dropout off."""
    fingerprint: str
    vocab_size: int
    bos_id: int | None
    eos_id: int | None
    pad_id: int | None
    allow_special: bool
    special: dict[str, int]

    @property
    def dtype(self) -> Any:
        return "uint16" if self.vocab_size <= 1 << 16 else "uint32"


def load_tokenizer(
    source: Any,
    *,
    bos: Choice = None,
    eos: Choice = None,
    allow_special: bool = False,
    strict: bool = True,
) -> Tokenizer:
    """Load by Hub name, folder, file or object, and settle its BOS, EOS and padding ids.

    If it is `strict`, as it must be to encode, an unclear BOS or EOS is an error.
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
    before, after = _frame(engine)
    ids = _Ids(files, vocabulary)

    if strict and bos is None and len(before) > 1:
        raise UsageError(
            f"{files.name} starts documents with {quoted(map(engine.id_to_token, before))}. "
            "Choose one token with --bos TOKEN, or pass --bos none."
        )
    own_bos = before[0] if before else ids.named("bos") if bos is True else None
    own_eos = _first(
        ids.named("eos"),
        after[-1] if after else None,
        ids.named("sep"),
    )
    if own_eos is None:
        own_eos = _first(ids.configured("eos"), ids.usual(_USUAL_EOS))
    if strict and own_eos is None and (eos is None or eos is True):
        raise UsageError(
            f"{files.name} has no end-of-document token or separator. "
            "Choose one with --eos TOKEN (its text or id), or pass --eos none."
        )
    return Tokenizer(
        name=files.name,
        kind=files.kind or type(engine.model).__name__.lower(),
        definition=engine.to_str(),
        fingerprint=_fingerprint(vocabulary),
        vocab_size=max(vocabulary.values()) + 1,
        bos_id=ids.chosen("bos", bos, own_bos),
        eos_id=ids.chosen("eos", eos, own_eos),
        pad_id=_first(ids.named("pad"), pad_id, ids.usual(_USUAL_PAD)),
        allow_special=bool(allow_special),
        special=ids.special(),
    )


def make_decoder(definition: str, bos: int | None, eos: int | None) -> Callable[[list[int]], str]:
    """A function from a stored document's ids to its text."""
    engine = tokenizers.Tokenizer.from_str(definition)

    def decode(ids: list[int]) -> str:
        if ids[-1:] == [eos]:
            ids = ids[:-1]
        if ids[:1] == [bos]:
            ids = ids[1:]
        return str(engine.decode(ids, skip_special_tokens=False))

    return decode


def parsed(tokenizer: Tokenizer) -> dict[str, Any]:
    """The definition as a dict of the caller's own. Its large "model" stays unparsed."""
    parts = msgspec.json.decode(tokenizer.definition, type=dict[str, msgspec.Raw])
    return {key: raw if key == "model" else msgspec.json.decode(raw) for key, raw in parts.items()}


def _fingerprint(vocabulary: dict[str, int]) -> str:
    """Of the ids in order, then their tokens' lengths, then the tokens. It may never change."""
    tokens = list(vocabulary)
    if len(set(vocabulary.values())) < len(tokens):
        tokens.sort()
    tokens.sort(key=vocabulary.__getitem__)
    numbers = np.array([sorted(vocabulary.values()), list(map(len, tokens))], "<i8")
    return checksum(numbers.tobytes() + "".join(tokens).encode())


def _frame(engine: tokenizers.Tokenizer) -> tuple[list[int], list[int]]:
    """The ids that the post-processor puts before and after a text."""
    if engine.post_processor is None:
        return [], []
    middle = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a")).encode("a")
    framed = engine.post_process(middle)
    at = framed.special_tokens_mask.index(0)
    return framed.ids[:at], framed.ids[at + 1 :]


def _first(*ids: int | None) -> int | None:
    return next((id_ for id_ in ids if id_ is not None), None)


def _is_id(choice: object) -> bool:
    return hasattr(choice, "__index__") and not isinstance(choice, bool)


@dataclass(frozen=True)
class _Ids:
    """The places where a tokenizer may name one of its special tokens."""

    files: TokenizerFiles
    vocabulary: dict[str, int]

    def named(self, role: str) -> int | None:
        token = self.files.config.get(f"{role}_token")
        if isinstance(token, dict):
            token = token.get("content")
        return self.vocabulary.get(token) if isinstance(token, str) else None

    def configured(self, role: str) -> int | None:
        id_ = self.files.model_config().get(f"{role}_token_id")
        id_ = id_[0] if isinstance(id_, list) and id_ else id_
        return id_ if isinstance(id_, int) and id_ in self.special().values() else None

    def usual(self, names: tuple[str, ...]) -> int | None:
        return _first(*map(self.special().get, names))

    def chosen(self, role: str, choice: Choice, own: int | None) -> int | None:
        if choice is False or choice == "none":
            return None
        if choice is None or (choice is True and own is not None):
            return own
        if isinstance(choice, str) and not (choice.isascii() and choice.isdigit()):
            id_ = self.vocabulary.get(choice)
        else:
            id_ = int(choice) if _is_id(choice) or isinstance(choice, str) else None
        if id_ is None or id_ not in self.vocabulary.values():
            special = self.special()
            known = f" Its special tokens are {quoted(special)}." if special else ""
            raise UsageError(
                f"--{role} {choice!r} is not in the vocabulary of {self.files.name}.{known} "
                f"Give a token's text or id, or --{role} none."
            )
        return id_

    def special(self) -> dict[str, int]:
        added = self.files.engine.get_added_tokens_decoder()
        return {token.content: id_ for id_, token in sorted(added.items()) if token.special}

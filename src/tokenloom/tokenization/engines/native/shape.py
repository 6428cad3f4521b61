"""Which tokenizers the engine admits: the shapes that the tests prove equal to `tokenizers`.

Each part of a definition must match a known case, or the tokenizer is refused with the reason.
This module does not load numba.
"""

import re
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Literal

import msgspec

from tokenloom.tokenization import patterns
from tokenloom.tokenization.files import byte_alphabet
from tokenloom.tokenization.tokenizer import Tokenizer, clashing_tokens, parse_definition, steps_of

MARK = "▁"
"""How SentencePiece writes a space."""
CHARACTERWISE = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt"}
CHARACTERWISE |= {"BertNormalizer", "Precompiled"}
"""Normalizers that look no further than a character and what combines with it."""
SPACE_RUNS = " {2,}"
OUTER_SPACES = {"type": "Replace", "pattern": {"Regex": r"\A +| +\z"}, "content": ""}
MAX_IDS = 1 << 24
PREPENDING = {"type": "Prepend", "prepend": MARK}

_MARKING = {"type": "Replace", "pattern": {"String": " "}, "content": MARK}
_UTF8_BYTES = [*range(0xC0), *range(0xC2, 0xF5)]
_BYTE_TOKEN = re.compile(rb'"<0x[0-9A-F]{2}>"')
_EMPTY_SIDE = re.compile(rb'\["",|,""\]')

Spec = dict[str, Any]


class Unsupported(Exception):
    """The engine does not admit this tokenizer. The argument says why."""


class Rule(IntEnum):
    """The ways to split text into words. `words.py` has a matcher for each."""

    NONE = 0
    BEFORE_SPACES = 1
    BERT = 2
    GPT_2 = 3
    LLAMA_3 = 4
    O200K = 5
    DEEPSEEK = 6
    LISTED = 7
    CODE = 8


@dataclass(frozen=True)
class Splitting:
    kind: Rule
    digits: int = 0
    """The most digits in a word, or 0 for any number."""
    contractions: bool = True
    marks_are_letters: bool = False
    listed: tuple[str, ...] = ()


_REGEX_SPLITS = {
    (patterns.LLAMA_3,): Splitting(Rule.LLAMA_3, digits=3),
    (patterns.QWEN_2,): Splitting(Rule.LLAMA_3, digits=1),
    (patterns.QWEN_3_5,): Splitting(Rule.LLAMA_3, digits=1, marks_are_letters=True),
    (patterns.O200K,): Splitting(Rule.O200K, digits=3),
    (patterns.TEKKEN,): Splitting(Rule.O200K, digits=1, contractions=False),
    patterns.DEEPSEEK: Splitting(Rule.DEEPSEEK, digits=3, marks_are_letters=True),
}


@dataclass(frozen=True)
class Shape:
    """A definition, reduced to the stages that the engine runs."""

    model: Spec
    """Its "vocab" and "merges" stay raw JSON."""
    added_tokens: list[Spec]
    normalizers: list[Spec]
    splitting: Splitting
    prefix: Literal["never", "first", "always", "words"] = "never"
    """What gets a space in front, if it has none: the text between added tokens, or each word."""
    spelling: Literal["plain", "bytes", "marks"] = "plain"
    """How the vocabulary writes text: as it is, a character for each byte, or `MARK` for space."""
    marks_early: bool = False
    """Whether spaces become marks before the normalized added tokens are looked for."""

    @property
    def family(self) -> str:
        if self.model["type"] != "BPE":
            return str(self.model["type"])
        return {"plain": "BPE", "bytes": "byte-level BPE"}.get(self.spelling, "SentencePiece BPE")


def shape_of(tokenizer: Tokenizer) -> Shape:
    """Describe the stages of a tokenizer, or raise `Unsupported`. The vocabulary is not read."""
    spec = parse_definition(tokenizer)
    parts = msgspec.json.decode(spec["model"], type=dict[str, msgspec.Raw])
    model = {k: v if k in ("vocab", "merges") else msgspec.json.decode(v) for k, v in parts.items()}
    normalizers = steps_of(spec["normalizer"], "normalizers")
    splits = steps_of(spec["pre_tokenizer"], "pretokenizers")
    if not any(token["normalized"] for token in spec["added_tokens"]):
        normalizers, splits = _simplified(normalizers, splits)
    for step in normalizers:
        _check_normalizer(step)
    shape = Shape(model, spec["added_tokens"], normalizers, Splitting(Rule.NONE))
    shape = _with_pre_tokenizer(shape, splits)
    _check_added_tokens(shape, tokenizer.allow_special)
    return shape


def _simplified(normalizers: list[Spec], splits: list[Spec]) -> tuple[list[Spec], list[Spec]]:
    """Restate what `transformers` makes of a SentencePiece file, which marks spaces twice."""
    doubling = {"type": "Replace", "pattern": {"Regex": rf"\A{MARK}"}, "content": 2 * MARK}
    metaspace = {"type": "Metaspace", "replacement": MARK, "split": False}
    if splits == [metaspace | {"prepend_scheme": "first"}] and normalizers == [_MARKING]:
        return [], splits
    if splits == [metaspace | {"prepend_scheme": "always"}] and normalizers[-2:] == [
        _MARKING,
        doubling,
    ]:
        return [*normalizers[:-2], PREPENDING, _MARKING], []
    return normalizers, splits


def _check_normalizer(step: Spec) -> None:
    match step:
        case {"type": "Strip" | "Prepend"}:
            pass
        case {"type": "Replace", "pattern": {"String": str(text)}} if text:
            pass
        case {"type": "Replace", "pattern": pattern}:
            if pattern != {"Regex": SPACE_RUNS} and step != OUTER_SPACES:
                raise Unsupported("its normalizer replaces by a regular expression")
        case {"type": kind} if kind not in CHARACTERWISE:
            raise Unsupported(f"it has the normalizer {kind}")


def _with_pre_tokenizer(shape: Shape, steps: list[Spec]) -> Shape:
    match steps:
        # Gemma splits at spaces when there are none left.
        case [] | [{"type": "Split", "pattern": {"String": " "}, "invert": False}] if (
            shape.normalizers[-1:] == [_MARKING]
        ):
            return replace(shape, spelling="marks", marks_early=True)
        case []:
            return shape
        case [{"type": "BertPreTokenizer"}]:
            return replace(shape, splitting=Splitting(Rule.BERT))
        case [{"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}]:
            if scheme == "first" and shape.normalizers:
                raise Unsupported("it both normalizes and puts a space before the first word only")
            splitting = Splitting(Rule.BEFORE_SPACES if split else Rule.NONE)
            return replace(shape, spelling="marks", prefix=scheme, splitting=splitting)
        case [
            {"type": "WhitespaceSplit"},
            {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True},
        ]:
            splitting = Splitting(Rule.BEFORE_SPACES)
            return replace(shape, spelling="marks", prefix="words", splitting=splitting)
        case [{"type": "ByteLevel", "use_regex": True, "add_prefix_space": prefix}]:
            shape = replace(shape, spelling="bytes", splitting=Splitting(Rule.GPT_2))
            return replace(shape, prefix="always") if prefix else shape
        case [
            {"type": "Digits", "individual_digits": True},
            {"type": "ByteLevel", "use_regex": True, "add_prefix_space": False},
        ]:
            return replace(shape, spelling="bytes", splitting=Splitting(Rule.GPT_2, digits=1))
        case [*splits, {"type": "ByteLevel", "use_regex": False, "add_prefix_space": False}]:
            # DeepSeek writes the line ends in its pattern as they are.
            found = [_regex(step).replace("\r", r"\r").replace("\n", r"\n") for step in splits]
            if known := _REGEX_SPLITS.get(tuple(found)):
                return replace(shape, spelling="bytes", splitting=known)
        case [step] if _regex(step) == patterns.CODE:
            operators = tuple(patterns.OPERATORS.split())
            return replace(shape, splitting=Splitting(Rule.CODE, listed=operators))
        case [step] if (words := patterns.words_in(_regex(step))) is not None:
            return replace(shape, splitting=Splitting(Rule.LISTED, listed=tuple(words)))
    raise Unsupported("it splits text into words in a way of its own")


def _regex(step: Spec) -> str:
    """Return the pattern of a step that makes a word of each match, or else an empty string."""
    match step:
        case {"type": "Split", "pattern": {"Regex": str(regex)}, "invert": False}:
            return regex if step["behavior"] == "Isolated" else ""
        # This keeps only the matches. The one-step patterns that we know match all text anyway.
        case {"type": "Split", "pattern": {"Regex": str(regex)}, "behavior": "Removed"}:
            return regex if step["invert"] and (regex,) in _REGEX_SPLITS else ""
    return ""


def _check_added_tokens(shape: Shape, allow_special: bool) -> None:
    active = [token for token in shape.added_tokens if allow_special or not token["special"]]
    if any(token["single_word"] for token in active):
        raise Unsupported("an added token of it matches whole words only")
    if clashing_tokens(shape.added_tokens, shape.normalizers):
        raise Unsupported("its normalizer makes added tokens empty or alike")
    for normalized in (False, True):
        own = [token for token in active if token["normalized"] == normalized]
        rivals = [t["content"] for t in shape.added_tokens if t["normalized"] == normalized]
        if normalized and shape.normalizers and any(t["lstrip"] or t["rstrip"] for t in own):
            raise Unsupported("an added token of it is normalized and takes the spaces around it")
        if any(t["rstrip"] for t in own) and any(text[:1].isspace() for text in rivals):
            raise Unsupported("its added tokens compete for spaces")


def check_model(shape: Shape, vocab_size: int) -> None:
    """Raise `Unsupported` unless the model gives ids for any text in a way that we know."""
    model, kind = shape.model, shape.model["type"]
    if kind not in ("BPE", "WordPiece", "Unigram"):
        raise Unsupported(f"its model is {kind}")
    if vocab_size > MAX_IDS:
        raise Unsupported("its ids are too large")
    ids = vocabulary_of(shape)
    if shape.spelling == "marks" and MARK not in ids:
        raise Unsupported(f"its vocabulary lacks {MARK}")
    if kind != "BPE" and shape.spelling == "bytes":
        raise Unsupported(f"it is byte-level {kind}")
    if kind == "BPE":
        _check_bpe(shape, ids)
    elif model.get("unk_id") is None and model.get("unk_token") not in ids:
        raise Unsupported("it has no token for unknown text")
    elif kind == "WordPiece" and shape.splitting.kind != Rule.BERT:
        raise Unsupported("it is WordPiece, but does not split text as BERT does")
    elif model.get("byte_fallback") and not _has_byte_tokens(ids, _UTF8_BYTES):
        raise Unsupported("it falls back on bytes, but its vocabulary lacks some")


def _has_byte_tokens(ids: dict[str, int], values: list[int]) -> bool:
    return all(f"<0x{byte:02X}>" in ids for byte in values)


def _check_bpe(shape: Shape, ids: dict[str, int]) -> None:
    model = shape.model
    for name in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(name):
            raise Unsupported(f"it sets {name}")
    if len(set(ids.values())) < len(ids):
        raise Unsupported("some of its tokens share an id")
    if "" in ids and _EMPTY_SIDE.search(model["merges"]):
        raise Unsupported("it merges an empty token")
    if shape.spelling == "bytes":
        alphabet = byte_alphabet()
        is_whole = all(alphabet[byte] in ids for byte in _UTF8_BYTES)
        if not is_whole and (model.get("unk_token") or model.get("byte_fallback")):
            raise Unsupported("its vocabulary lacks some bytes")
        return
    needed = [byte for byte in _UTF8_BYTES if byte > 127 or chr(byte) not in ids]
    if not (model.get("byte_fallback") and _has_byte_tokens(ids, needed)):
        raise Unsupported("it is BPE that does not fall back on bytes")
    if _BYTE_TOKEN.search(model["merges"]):
        raise Unsupported("it merges the tokens of bytes")


def vocabulary_of(shape: Shape) -> dict[str, int]:
    """Return the model's tokens and their ids, without the added tokens."""
    found = msgspec.json.decode(shape.model["vocab"])
    return found if isinstance(found, dict) else {entry[0]: i for i, entry in enumerate(found)}

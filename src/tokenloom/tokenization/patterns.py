"""The regular expressions by which well-known tokenizers, and our own, split text into words."""

import re
from collections.abc import Iterable

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _uncased(digits: str, marks: str = "") -> str:
    letter = rf"[\p{{L}}{marks}]" if marks else r"\p{L}"
    signs = rf" ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*"
    return f"{_CONTRACTION}|{_LEAD}{letter}+|{digits}|{signs}|{_SPACES}"


def _cased(digits: str, ending: str = "") -> str:
    words = f"{_LEAD}{UPPER}*{LOWER}+{ending}|{_LEAD}{UPPER}+{LOWER}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


LLAMA_3 = _uncased(r"\p{N}{1,3}")
QWEN_2 = _uncased(r"\p{N}")
QWEN_3_5 = _uncased(r"\p{N}", marks=r"\p{M}")
O200K = _cased(r"\p{N}{1,3}", ending=f"{_CONTRACTION}?")
TEKKEN = _cased(r"\p{N}")

HAN_OR_KANA = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]"
DEEPSEEK = (
    r"\p{N}{1,3}",
    f"{HAN_OR_KANA}+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|"""
    r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES,
)
"""Three splits, one after the other."""

OPERATORS = "<<= >>= ... -> ++ -- << >> <= >= == != && || += -= *= /= %= &= |= ^= ## :: // /* */"
LITERAL = r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n]){1,8}'|\.?[0-9](?:[eEpP][+-]|[0-9A-Za-z_.])*+"""
_ESCAPE = re.compile(r"\\x\{([0-9a-f]{1,5}|10[0-9a-f]{4})\}")


def longest_of(words: Iterable[str]) -> str:
    """Return a pattern that matches the longest of `words`, or else any one character."""
    ordered = sorted(set(words) - {""}, key=lambda word: (-len(word), word))
    escaped = [re.sub(r"[^0-9A-Za-z]", lambda m: rf"\x{{{ord(m[0]):x}}}", word) for word in ordered]
    return "|".join([*escaped, r"[\s\S]"])


def words_in(pattern: str) -> list[str] | None:
    """Return the words that `longest_of` made this pattern from, or None if it did not."""
    words = [_ESCAPE.sub(lambda m: chr(int(m[1], 16)), word) for word in pattern.split("|")[:-1]]
    return words if longest_of(words) == pattern else None


_INDENTATION = r"\n[ \t]{0,32}| {2,16}"
CODE = f"{LITERAL}|[A-Za-z_][0-9A-Za-z_]*|{_INDENTATION}|{longest_of(OPERATORS.split())}"

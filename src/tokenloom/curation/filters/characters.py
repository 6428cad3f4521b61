"""What each character means to the filters: its flags, found when it is first met.

The lists of signs are those of spaCy's English tokenizer and of datatrove.
"""

import re
import sys
import threading
import unicodedata

import numpy as np

from tokenloom.curation.filters import characters_kernel as c

_QUOTES = "'\"`´,‘’‚“”„«»「」『』（）〔〕【】《》\u2329\u232a\u3008\u3009⟦⟧"
_MARKS = "!#&()*,:;<>?[]_{}¡¿·…–—。，、：；？！～।،؛؟۔٪"
_CURRENCIES = "$£¥฿﷼" + "".join(map(chr, range(0x20A0, 0x20C0)))
_NO_WORD_PARTS = "´«»–—’“”„…∶━►、。\u3008\u3009《》「」【】！％（），．１：；？～"
_LINE_BREAKS = "\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"
_TERMINAL_NAME = re.compile(
    "FULL STOP|QUESTION|EXCLAMATION|INTERROBANG|DANDA|MUCAAD|CHEIKHEI"
    "|MYANMAR SIGN (LITTLE )?SECTION|KHMER SIGN (KHAN|BARIYOOSAN|CAMNUC|PHNAEK|KOOMUUT)"
)


def _is_terminal(character: str) -> bool:
    name = unicodedata.name(character, "")
    is_variant = name.startswith(("INVERTED", "GREEK", "PRESENTATION"))
    return bool(_TERMINAL_NAME.search(name)) and not is_variant


def _flags_of(character: str) -> int:
    category, is_letter = unicodedata.category(character), character.isalpha()
    is_terminal = category == "Po" and _is_terminal(character)
    is_lower, is_digit = is_letter and not character.isupper(), "0" <= character <= "9"
    is_mark, is_infix = character in _MARKS + _QUOTES, category == "So" or character == "…"
    is_sign = is_terminal or category == "Cc" or character in _NO_WORD_PARTS
    holds = {
        c.SPACE: character.isspace(),
        c.LINE_BREAK: character in _LINE_BREAKS,
        c.LETTER: is_letter,
        c.LOWER: is_lower,
        c.UPPER: is_letter and not character.islower(),
        c.DIGIT: is_digit,
        c.WORD_PART: character.isalnum() if character.isascii() else not is_sign,
        c.TERMINAL: is_terminal,
        c.NO_PUNCTUATION: category[0] != "P",
        c.BULLET: character in "-•",
        c.PREFIX: is_mark or is_infix or character in "%=§" + _CURRENCIES,
        c.SUFFIX: is_mark or is_infix,
        c.INFIX: is_infix,
        c.BEFORE_PERIOD: is_lower or is_digit or character in "%+-|²" or is_mark,
        c.QUOTE: character in _QUOTES,
        c.APOSTROPHE: character in "'’",
        c.HYPHEN: character in "-~–—",
        c.CURRENCY: character in _CURRENCIES,
    }
    return sum(flag for flag, is_set in holds.items() if is_set)


_CASELESS_LETTER = _flags_of("字")
"""A text may have thousands of these, so they are not looked at one by one."""


class CharacterKinds:
    """The two tables that kernels read: from code points to kinds, and from kinds to flags."""

    def __init__(self) -> None:
        self.kind_of = np.zeros(sys.maxunicode + 1, np.uint8)
        self.flags = np.zeros(256, np.uint32)
        self.flags[:128] = [_flags_of(chr(code)) for code in range(128)]
        self.kind_of[ord("…")], self.flags[c.ELLIPSIS] = c.ELLIPSIS, _flags_of("…")
        self.kind_of[[ord(sign) for sign in _LINE_BREAKS if not sign.isascii()]] = ord("\v")
        self._kinds: dict[int, int] = {}
        self._lock = threading.Lock()

    def add_wanted(self) -> None:
        """Give a kind to each character that a kernel has asked for."""
        with self._lock:
            for code in np.flatnonzero(self.kind_of == c.WANTED).tolist():
                is_caseless = unicodedata.category(chr(code)) == "Lo" and not chr(code).islower()
                flags = _CASELESS_LETTER if is_caseless else _flags_of(chr(code))
                kind = self._kinds.setdefault(flags, c.ELLIPSIS + 1 + len(self._kinds))
                self.flags[kind] = flags
                self.kind_of[code] = kind

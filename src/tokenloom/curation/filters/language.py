"""Language identification with CLD2, whose model is part of the package `pycld2`."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.core.errors import UsageError
from tokenloom.core.records import Texts
from tokenloom.curation.texts import Reading

UNDETERMINED = "und"
"""ISO 639's code for a language that cannot be told."""
_MOST_BYTES = 1 << 15
"""A document is judged by its start."""
_ISO_CODES = {
    "iw": "he",
    "jw": "jv",
    "zh-Hant": "zh",
    "xx-Bugi": "bug",
    "xx-Goth": "got",
    **dict.fromkeys(["un", "xxx", "zzp"], UNDETERMINED),
}
"""Those of CLD2's codes that are not ISO's. Any other with a hyphen names only a script."""
_BLANKED_CONTROLS = bytes(32 if byte < 32 or byte == 127 else byte for byte in range(256))
_REFUSED = re.compile("[\x80-\x9f\ufdd0-\ufdef\ufffe-\U0010ffff]")
"""CLD2 raises on controls and on noncharacters, of which each plane has two. The higher planes tell
it little, and are much quicker to leave out whole."""


@dataclass(frozen=True)
class LanguageMeasure:
    """Finds each text's main language, and the share of its letters that are in that language."""

    name: str = "language"
    speed: float = 7e6
    reading: Reading = "chosen"

    @property
    def key(self) -> str:
        return f"language 1, pycld2 {_library().__version__}"

    def measure(self, texts: Texts) -> dict[str, NDArray[Any]]:
        """Return `language`, an array of the type "U3", and `language_score`."""
        detect = _library().detect
        languages, scores = np.empty(len(texts), "U3"), np.zeros(len(texts))
        for index, (start, stop) in enumerate(pairwise(texts.offsets.tolist())):
            head = texts.data[start : min(stop, start + _MOST_BYTES)]
            text = str(bytes(head).translate(_BLANKED_CONTROLS), "utf-8", "ignore")
            text = text if text.isascii() else _REFUSED.sub(" ", text)
            _, code, percent, _ = detect(text, isPlainText=True)[2][0]
            language = _ISO_CODES.get(code, UNDETERMINED if "-" in code else code)
            languages[index] = language
            scores[index] = 0 if language == UNDETERMINED else percent / 100
        return {"language": languages, "language_score": scores}


def _library() -> Any:
    try:
        import pycld2
    except ImportError:
        raise UsageError(
            "Identifying languages needs pycld2. Run: pip install 'tokenloom[language]'"
        ) from None
    return pycld2

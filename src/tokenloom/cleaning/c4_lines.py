"""Remove the lines that C4's recipe removes, exactly as datatrove's `C4QualityFilter` does.

Judging whole pages is left to the filter `c4` of `curate`.
"""

import re

from tokenloom.core.records import Reject

_CITATION = re.compile(r"\[(?:\d*|edit|citation needed)]")
_LONGEST_WORD = 1000
_FEWEST_WORDS = 3
_POLICIES = (
    *("terms of use", "privacy policy", "cookie policy"),
    *("uses cookies", "use of cookies", "use cookies"),
)
_SUSPECTS = ("javascript", "terms of use", " policy", " cookies")


def c4_lines(recipe: str, text: str) -> str | Reject:
    """Keep the lines that `recipe` keeps. "c4" also wants them to end as a sentence does."""
    lines = [
        line
        for line in map(str.strip, text.splitlines())
        if len(line.split(None, _FEWEST_WORDS - 1)) == _FEWEST_WORDS
        and (len(line) <= _LONGEST_WORD or max(map(len, line.split())) <= _LONGEST_WORD)
    ]
    text = "\n".join(lines)
    if "[" in text:
        text = _CITATION.sub("", text)
    if recipe == "c4":
        text = "\n".join(filter(_ends_a_sentence, text.split("\n")))
    if any(map(text.lower().__contains__, _SUSPECTS)):
        text = "\n".join(line for line in text.split("\n") if not _is_boilerplate(line))
    return text.strip() or Reject("nothing left by c4-lines")


def _ends_a_sentence(line: str) -> bool:
    return line.endswith((".", "?", "!", '"', "'")) and not line.endswith("...")


def _is_boilerplate(line: str) -> bool:
    """A line for which C4 drops the whole page stays, so that the filter still finds it."""
    line = line.lower()
    if "javascript" in line:
        return "lorem ipsum" not in line
    return any(map(line.__contains__, _POLICIES)) and not ("{" in line or "lorem ipsum" in line)

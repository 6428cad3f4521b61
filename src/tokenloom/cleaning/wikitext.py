"""Undoing the spaces that WikiText puts around punctuation, by the rules that GPT-J uses."""

import re

_JOINED = {" @-@ ": "-", " @,@ ": ",", " @.@ ": "."} | {f" {s} ": f"{s} " for s in ":;.!?,"}
_LAST = {
    **{" ".join("=" * level): "=" * level for level in (4, 3, 2)},
    " ° ": "°",
    " \n": "\n",
    "\n ": "\n",
    " N ": " 1 ",  # the Penn Treebank's stand-in for a number
    " 's": "'s",
}


def detokenize(text: str) -> str:
    text = text.replace("s '", "s'")
    for old, new in _JOINED.items():
        text = text.replace(old, new)
    for pair in ("()", "[]", "{}", '""', "''"):
        text = _tighten(text, *pair)
    for old, new in _LAST.items():
        text = text.replace(old, new)
    return text


def _tighten(text: str, opening: str, closing: str) -> str:
    """Strip what stands between a pair. The closing sign is optional, to keep the time linear."""

    def stripped(match: re.Match[str]) -> str:
        return opening + match[1].strip() + closing if match[2] else match[0]

    end = re.escape(closing)
    return re.sub(f"{re.escape(opening)}([^{end}]*)({end})?", stripped, text)

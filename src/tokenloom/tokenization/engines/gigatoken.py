"""The fast engine: gigatoken, for the tokenizers and texts where it equals the reference.

gigatoken silently ignores options that it does not know, so `obstacle` admits only shapes of
tokenizer that the tests prove equal on every code point. It also always turns special-token text
into control ids, and has an NFC of its own, so it is given a definition without either.
"""

import mmap
import unicodedata
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import msgspec
import numpy as np

from tokenloom.core.arrays import to_offsets
from tokenloom.tokenization.engines.reference import Ids
from tokenloom.tokenization.files import byte_alphabet
from tokenloom.tokenization.tokenizer import Tokenizer, parsed

_CONTRACTIONS_AND_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_SIGNS_AND_SPACES = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SPLIT_PATTERNS = {
    "Llama 3": _CONTRACTIONS_AND_WORDS + r"\p{N}{1,3}" + _SIGNS_AND_SPACES,
    "Qwen 2": _CONTRACTIONS_AND_WORDS + r"\p{N}" + _SIGNS_AND_SPACES,
}

# Letters and digits new in Unicode 17, which gigatoken knows and tokenizers 0.23 does not.
_DISPUTED = [
    range(int(run.split("-")[0], 16), int(run.split("-")[-1], 16) + 1)
    for run in """88F C5C CDC A7CE-A7CF A7D2 A7D4 A7F1 10940-10959 10EC5-10EC7 11DB0-11DE9
    16EA0-16ED3 16FF2-16FF6 187F8-187FF 18D09-18DF2 1E6C0-1E6FF 2B73A-2B73F 2CEA2-2CEAD
    323B0-33479""".split()  # noqa: SIM905
]
_FIRST_DOUBTFUL = 0x300  # everything below is assigned, and in NFC in any company
_UNKNOWN, _SAFE, _RISKY = range(3)

# gigatoken never bounds its cache of words. Real text fills about 300 MB; random words, any amount.
_MAX_GROWTH = 350 << 20
_WORST_GROWTH_PER_CHARACTER = 32
_STRIDE = 1 << 20


def obstacle(tokenizer: Tokenizer) -> str | None:
    """Why the fast engine may not run this tokenizer, or None if it may."""
    spec = parsed(tokenizer)
    parts = msgspec.json.decode(spec["model"], type=dict[str, msgspec.Raw])
    model = {key: msgspec.json.decode(raw) for key, raw in parts.items() if key != "merges"}
    if model["type"] != "BPE":
        return f"gigatoken does not do {model['type']}"
    if not _splits_in_a_known_way(spec["pre_tokenizer"]):
        return "it does not split text as GPT-2, Llama 3, Qwen 2 or SmolLM2 does"
    if _steps(spec["normalizer"], "normalizers") not in ([], [{"type": "NFC"}]):
        return "it has a normalizer other than NFC"
    options = ("continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "fuse_unk")
    if used := [option for option in options if model.get(option)]:
        return f"it sets {used[0]}"
    if not all(character in model["vocab"] for character in byte_alphabet()[32:127]):
        return "its vocabulary lacks some of ASCII"
    if model.get("ignore_merges") and any(
        token["content"] in model["vocab"] and token["content"].isalnum()
        for token in spec["added_tokens"]
    ):
        return "its added tokens are also words of its vocabulary"
    return _added_token_obstacle(spec["added_tokens"], tokenizer.allow_special)


def _steps(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    return [] if stage is None else stage[key] if stage["type"] == "Sequence" else [stage]


def _splits_in_a_known_way(stage: dict[str, Any] | None) -> bool:
    match _steps(stage, "pretokenizers"):
        case [{"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}]:
            return True
        case [
            {"type": "Digits", "individual_digits": True},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
        ]:
            return True
        case [
            {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ]:
            return regex in SPLIT_PATTERNS.values()
    return False


def _added_token_obstacle(added: list[dict[str, Any]], allow_special: bool) -> str | None:
    """The reference matches added tokens in rounds, and gigatoken in one. Overlaps would show."""
    rounds: dict[tuple[bool, bool], list[str]] = {}
    for token in added:
        active = allow_special or not token["special"]
        if active and (token["lstrip"] or token["rstrip"] or token["single_word"]):
            return "an added token of it takes the spaces around it, or matches whole words only"
        if active and not unicodedata.is_normalized("NFC", token["content"]):
            return "an added token of it is not in NFC"
        rounds.setdefault((active, token["normalized"]), []).append(token["content"])
    for (first, ours), (second, theirs) in combinations(rounds.items(), 2):
        if (first[0] or second[0]) and (_overlap(ours, theirs) or _overlap(theirs, ours)):
            return "its added tokens overlap"
    return None


def _overlap(lefts: list[str], rights: list[str]) -> bool:
    """Whether some `right` can start inside some `left`."""
    whole = set(rights)
    starts = {right[:size] for right in rights for size in range(1, len(right) + 1)}
    return any(
        left[at:] in starts or any(left[at:end] in whole for end in range(at + 1, len(left)))
        for left in lefts
        for at in range(len(left))
    )


def _adapt(spec: dict[str, Any], spare_id: int, *, digits: bool) -> bytes:
    """Give the vocabulary the bytes that it lacks, which are returned, and split at `digits`.

    Text is cut at added tokens before it is cut into words, which is what `Digits` does too.
    """
    model = msgspec.json.decode(spec["model"], type=dict[str, msgspec.Raw])
    vocabulary, alphabet = msgspec.json.decode(model["vocab"]), byte_alphabet()
    # Valid UTF-8 never has the bytes C0, C1 or F5 to FF.
    valid = [*range(0xC0), *range(0xC2, 0xF5)]
    if absent := bytes(byte for byte in valid if alphabet[byte] not in vocabulary):
        vocabulary |= {alphabet[byte]: id_ for id_, byte in enumerate(absent, spare_id)}
        spec["model"] = {**model, "vocab": vocabulary}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    spec["added_tokens"] += [
        {"id": vocabulary[digit], "content": digit, **flags} for digit in "0123456789" * digits
    ]
    return absent


class Fast:
    """gigatoken on one thread, within bounded memory. Ask `risky` before trusting `encode`."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        spec = parsed(tokenizer)
        self._nfc = bool(_steps(spec["normalizer"], "normalizers"))
        splits = _steps(spec["pre_tokenizer"], "pretokenizers")
        spec.update(normalizer=None, post_processor=None)
        self._digits = splits[0]["type"] == "Digits"
        spec["pre_tokenizer"] = (
            spec["pre_tokenizer"] if splits[0]["type"] == "Split" else splits[-1]
        )
        if not tokenizer.allow_special:
            spec["added_tokens"] = [token for token in spec["added_tokens"] if not token["special"]]
        self._absent = _adapt(spec, tokenizer.vocab_size, digits=self._digits)
        self._definition = msgspec.json.encode(spec).decode()
        self._verdicts = np.zeros(0x110000, np.uint8)
        for run in _DISPUTED:
            self._verdicts[run.start : run.stop] = _RISKY
        self._start()

    def _start(self) -> None:
        import gigatoken

        self._engine: Any = None  # frees the old cache first
        self._engine = gigatoken.Tokenizer.from_json(self._definition).backend
        self._characters = 0
        self._resident = _resident_bytes()

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Each text's ids, without BOS or EOS."""
        ids: list[Ids] = []
        starts = to_offsets(list(map(len, texts)))
        first = 0
        while first < len(texts):
            last = min(int(np.searchsorted(starts, starts[first] + _STRIDE)), len(texts))
            if self._cache_size() > _MAX_GROWTH:
                self._start()
            ids += map(self._engine.encode, texts[first:last])
            self._characters += int(starts[last] - starts[first])
            first = last
        return ids

    def _cache_size(self) -> int:
        """An upper bound, from the text seen so far and from how much the process has grown."""
        worst = self._characters * _WORST_GROWTH_PER_CHARACTER
        if worst <= _MAX_GROWTH or self._resident is None:
            return worst
        return (_resident_bytes() or 0) - self._resident

    def risky(self, texts: Sequence[str]) -> list[int]:
        """Which texts it could get wrong: those with recent code points, or that NFC would change.

        Code points that this Python does not know count as recent, so a new Unicode table in
        either library is covered. So do bytes that the vocabulary lacks, and under `Digits` the
        numerals outside ASCII.
        """
        controls = [chr(byte) for byte in self._absent if byte < 128]
        whole = "".join(texts) if controls else ""
        controls = [control for control in controls if control in whole]
        found = {i for control in controls for i, text in enumerate(texts) if control in text}
        others = [i for i, text in enumerate(texts) if not text.isascii()]
        if not others:
            return sorted(found)
        joined = "".join([texts[i] for i in others])
        points = np.frombuffer(joined.encode("utf-32-le"), np.uint32)
        places = np.flatnonzero(
            points >= (128 if self._digits or self._absent else _FIRST_DOUBTFUL)
        )
        points = points[places]
        verdicts = self._verdicts[points]
        if not verdicts.all():
            for point in np.unique(points[verdicts == _UNKNOWN]).tolist():
                kind, encoded = unicodedata.category(chr(point)), chr(point).encode()
                odd = (self._digits and kind[0] == "N") or set(encoded) & set(self._absent)
                self._verdicts[point] = _RISKY if odd or kind == "Cn" else _SAFE
            verdicts = self._verdicts[points]
        starts = to_offsets([len(texts[i]) for i in others])
        holders = np.searchsorted(starts, places[verdicts == _RISKY], "right") - 1
        found.update(others[i] for i in np.unique(holders).tolist())
        if self._nfc:
            doubtful = np.flatnonzero(np.diff(np.searchsorted(places, starts))).tolist()
            normal = unicodedata.is_normalized
            found.update(others[i] for i in doubtful if not normal("NFC", texts[others[i]]))
        return sorted(found)


def _resident_bytes() -> int | None:
    try:
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE
    except OSError:
        return None

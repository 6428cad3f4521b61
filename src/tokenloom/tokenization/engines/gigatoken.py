"""gigatoken, for the tokenizers and texts where it equals the reference. It starts quickly.

gigatoken silently ignores options that it does not know, so `obstacle` admits only shapes of
tokenizer that the tests prove equal on every code point. It also always turns special-token text
into control ids, and has an NFC of its own, so it is given a definition without either.
"""

import mmap
import unicodedata
from itertools import combinations
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokenloom.core.records import Texts
from tokenloom.tokenization.engines.base import Documents, Engine, Frame, Ids
from tokenloom.tokenization.files import byte_alphabet
from tokenloom.tokenization.patterns import LLAMA_3, QWEN_2
from tokenloom.tokenization.tokenizer import Tokenizer, parse_definition, steps_of

# Letters and digits new in Unicode 17, which gigatoken knows and tokenizers 0.23 does not.
_DISPUTED = [
    range(int(run.split("-")[0], 16), int(run.split("-")[-1], 16) + 1)
    for run in """88F C5C CDC A7CE-A7CF A7D2 A7D4 A7F1 10940-10959 10EC5-10EC7 11DB0-11DE9
    16EA0-16ED3 16FF2-16FF6 187F8-187FF 18D09-18DF2 1E6C0-1E6FF 2B73A-2B73F 2CEA2-2CEAD
    323B0-33479""".split()  # noqa: SIM905
]
_FIRST_DOUBTFUL = 0x300  # all below are assigned, and are in NFC whatever their neighbours
_UNKNOWN, _SAFE, _RISKY = range(3)

# gigatoken never bounds its cache of words. Real text fills about 300 MB; random words, any amount.
_MAX_GROWTH = 350 << 20
_WORST_GROWTH_PER_BYTE = 32
_BYTES_BETWEEN_CHECKS = 1 << 20


def _obstacle(tokenizer: Tokenizer) -> str | None:
    spec = parse_definition(tokenizer)
    parts = msgspec.json.decode(spec["model"], type=dict[str, msgspec.Raw])
    model = {key: msgspec.json.decode(raw) for key, raw in parts.items() if key != "merges"}
    if model["type"] != "BPE":
        return f"gigatoken does not do {model['type']}"
    if not _splits_in_a_known_way(spec["pre_tokenizer"]):
        return "it does not split text as GPT-2, Llama 3, Qwen 2 or SmolLM2 does"
    if steps_of(spec["normalizer"], "normalizers") not in ([], [{"type": "NFC"}]):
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


def _splits_in_a_known_way(stage: dict[str, Any] | None) -> bool:
    match steps_of(stage, "pretokenizers"):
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
            return regex in (LLAMA_3, QWEN_2)
    return False


def _added_token_obstacle(added: list[dict[str, Any]], allow_special: bool) -> str | None:
    """Check added tokens. The reference matches them in rounds, so they must not overlap."""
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
    """Tell whether some `right` can start inside some `left`."""
    whole = set(rights)
    starts = {right[:size] for right in rights for size in range(1, len(right) + 1)}
    return any(
        left[at:] in starts or any(left[at:end] in whole for end in range(at + 1, len(left)))
        for left in lefts
        for at in range(len(left))
    )


def _adapt(spec: dict[str, Any], spare_id: int, *, digits: bool) -> bytes:
    """Add to the vocabulary the bytes that it lacks, and return them.

    With `digits`, also make each digit an added token. Text is cut at those before it is cut into
    words, which imitates the `Digits` pre-tokenizer.
    """
    model = msgspec.json.decode(spec["model"], type=dict[str, msgspec.Raw])
    vocabulary, alphabet = msgspec.json.decode(model["vocab"]), byte_alphabet()
    # Valid UTF-8 never has the bytes C0, C1 or F5 to FF.
    valid = [*range(0xC0), *range(0xC2, 0xF5)]
    if absent := bytes(byte for byte in valid if alphabet[byte] not in vocabulary):
        vocabulary |= {alphabet[byte]: id_ for id_, byte in enumerate(absent, spare_id)}
        spec["model"] = {**model, "vocab": vocabulary}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    if digits:
        spec["added_tokens"] += [{"id": vocabulary[d], "content": d, **flags} for d in "0123456789"]
    return absent


class Gigatoken(Engine):
    """gigatoken on one thread, within bounded memory."""

    speed = 100e6
    obstacle = staticmethod(_obstacle)

    def __init__(self, tokenizer: Tokenizer) -> None:
        spec, self._dtype = parse_definition(tokenizer), tokenizer.dtype
        self._nfc = bool(steps_of(spec["normalizer"], "normalizers"))
        splits = steps_of(spec["pre_tokenizer"], "pretokenizers")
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

    @staticmethod
    def describe(tokenizer: Tokenizer) -> str:
        return "byte-level BPE of a shape that is proven equal to tokenizers"

    def _start(self) -> None:
        import gigatoken

        self._engine: Any = None  # frees the old cache first
        self._engine = gigatoken.Tokenizer.from_json(self._definition).backend
        self._bytes_seen = 0
        self._resident = _resident_bytes()

    def encode(self, texts: Texts, frame: Frame) -> Documents:
        ids: list[Ids] = []
        parts, starts = texts.utf8(), texts.offsets
        first = 0
        while first < len(texts):
            last = min(
                int(np.searchsorted(starts, starts[first] + _BYTES_BETWEEN_CHECKS)), len(texts)
            )
            if self._cache_size() > _MAX_GROWTH:
                self._start()
            ids += map(self._engine.encode, parts[first:last])
            self._bytes_seen += int(starts[last] - starts[first])
            first = last
        return Documents.join(ids, frame, self._dtype)

    def _cache_size(self) -> int:
        """Bound the cache's size, by the text seen so far or by how much the process has grown."""
        worst = self._bytes_seen * _WORST_GROWTH_PER_BYTE
        if worst <= _MAX_GROWTH or self._resident is None:
            return worst
        return (_resident_bytes() or 0) - self._resident

    def risky(self, texts: Texts) -> list[int]:
        """List the texts that have recent code points, or that the tokenizer's NFC would change.

        Code points that this Python does not know count as recent, so a new Unicode table in
        either library is covered. Also risky are bytes that the vocabulary lacks and, under
        `Digits`, numerals outside ASCII.
        """
        data = np.frombuffer(texts.data, np.uint8)
        hits = [
            np.flatnonzero(data == byte)
            for byte in self._absent
            if byte < 128 and byte in texts.data
        ]
        doubtful = np.zeros(0, np.int64)
        if not texts.data.isascii():
            # The bytes above ASCII are valid UTF-8 by themselves, so only they are decoded.
            wide = data[data >= 0x80].tobytes().decode().encode("utf-32-le")
            points, doubtful = np.frombuffer(wide, np.uint32), np.flatnonzero(data >= 0xC0)
            if not (self._digits or self._absent):
                high = points >= _FIRST_DOUBTFUL
                points, doubtful = points[high], doubtful[high]
            hits.append(doubtful[self._verdicts_of(points) == _RISKY])
        found = {i for at in hits for i in np.searchsorted(texts.offsets[1:], at, "right").tolist()}
        if self._nfc:
            holders = np.flatnonzero(np.diff(np.searchsorted(doubtful, texts.offsets))).tolist()
            found.update(
                i for i in holders if not unicodedata.is_normalized("NFC", texts.string(i))
            )
        return sorted(found)

    def _verdicts_of(self, points: NDArray[np.uint32]) -> NDArray[np.uint8]:
        """Look up each code point's verdict, and judge those that are met for the first time."""
        if not (verdicts := self._verdicts[points]).all():
            for point in np.unique(points[verdicts == _UNKNOWN]).tolist():
                kind, encoded = unicodedata.category(chr(point)), chr(point).encode()
                odd = (self._digits and kind[0] == "N") or set(encoded) & set(self._absent)
                self._verdicts[point] = _RISKY if odd or kind == "Cn" else _SAFE
            verdicts = self._verdicts[points]
        return verdicts


def _resident_bytes() -> int | None:
    try:
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE
    except OSError:
        return None

"""Read a model's vocabulary, merges and scores into the tables that the kernels use."""

import msgspec
import numpy as np
import tokenizers

from tokenloom.tokenization.engines.native.cuts import Cuts
from tokenloom.tokenization.engines.native.merges import merge_table
from tokenloom.tokenization.engines.native.models import BPE, UNIGRAM, WORDPIECE, Model
from tokenloom.tokenization.engines.native.shape import MARK, Rule, Shape, vocabulary_of
from tokenloom.tokenization.engines.native.tables import ABSENT, trie_of
from tokenloom.tokenization.engines.native.text import points_of
from tokenloom.tokenization.files import byte_alphabet

_KINDS = {"BPE": BPE, "WordPiece": WORDPIECE, "Unigram": UNIGRAM}
_UNKNOWN_PENALTY = 10.0
"""How much less than the worst token an unknown character scores in Unigram."""


def load_model(shape: Shape, cuts: Cuts) -> Model:
    """Make a model's tables. Where no pre-tokenizer splits the text, its merges add to `cuts`."""
    spec, ids = shape.model, vocabulary_of(shape)
    kind, whole_words = _KINDS[spec["type"]], bool(spec.get("ignore_merges"))
    tokens = trie_of(ids, ids.values())
    merges, joined = merge_table(bytes(spec.get("merges", b"")), tokens)
    if kind == BPE and not whole_words and shape.splitting.kind == Rule.NONE:
        cuts.between_all_but(map(tuple, np.argwhere(joined)))
    has_fallback = spec.get("byte_fallback") and shape.spelling != "bytes"
    fallback = [ids.get(f"<0x{byte:02X}>", ABSENT) for byte in range(256) if has_fallback]
    return Model(
        kind=kind,
        tokens=tokens,
        spelling=points_of(_spelling(shape)),
        byte_level=shape.spelling == "bytes",
        fallback=np.array(fallback, np.int32),
        unknown=spec["unk_id"] if kind == UNIGRAM else ids.get(spec["unk_token"], ABSENT),
        merges=merges,
        whole_words=whole_words,
        continuation=points_of(spec.get("continuing_subword_prefix") or ""),
        longest_word=min(spec.get("max_input_chars_per_word", 0), 1 << 31),
        scores=np.array(_scores(spec["vocab"]) if kind == UNIGRAM else [], np.float64),
    )


def _spelling(shape: Shape) -> str:
    if shape.spelling == "bytes":
        return "".join(byte_alphabet())
    plain = "".join(map(chr, range(128)))
    return plain.replace(" ", MARK) if shape.spelling == "marks" else plain


def _scores(listing: msgspec.Raw) -> list[float]:
    """Return the scores as `tokenizers` reads them, which may be off in the last binary digit."""
    written = [score for _, score in msgspec.json.decode(listing, type=list[tuple[str, float]])]
    model = {"type": "Unigram", "vocab": [("", score) for score in written]}
    as_read = tokenizers.Tokenizer.from_buffer(msgspec.json.encode({"model": model})).to_str()
    scores = [score for _, score in msgspec.json.decode(as_read)["model"]["vocab"]]
    return [*scores, min(scores) - _UNKNOWN_PENALTY]

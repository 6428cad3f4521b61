"""Train tokenizers. Each is a standard `tokenizer.json`, and encodes unseen text as bytes."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitting

from tokenloom.core.errors import Error
from tokenloom.tokenization.files import TokenizerFiles, read_text
from tokenloom.tokenization.patterns import CODE, LITERAL, OPERATORS, longest_of

KINDS = ("bpe", "char", "word", "code")
META = ["[START]", "[END]", "[PAD]", "[MASK]", "[HOLE]", "[ENDHOLE]"]
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]

_KEYWORDS = """auto bool break case char class const constant continue default do double else enum
    extern false float for global goto half if inline int kernel local long namespace private
    register restrict return short signed size_t sizeof static struct switch template true typedef
    typename uchar uint ulong union unsigned ushort void volatile while __constant __global __kernel
    __local __private barrier get_global_id get_global_size get_group_id get_local_id get_local_size
    """.split()  # noqa: SIM905

Trained = tuple[Tokenizer, dict[str, Any]]  # a tokenizer and its `tokenizer_config.json`


def train(kind: str, texts: Sequence[str], vocab_size: int, words: list[str] | None) -> Trained:
    if kind == "bpe":
        return _train_bpe(texts, vocab_size)
    characters = Counter[str]()
    for text in texts:
        characters.update(text)
    room = vocab_size - len(META) - len(_BYTES)
    tokens = _most_common(characters, room)
    if kind == "char":
        return _from_vocabulary(tokens, None)
    listed = [*_KEYWORDS, *OPERATORS.split()] if words is None else words
    listed = [word for word in listed if word not in META and word not in _BYTES]
    pattern = longest_of(listed) if kind == "word" else CODE
    counts, split = Counter[str](), splitting.Split(Regex(pattern), "isolated")
    for text in texts:
        counts.update(piece for piece, _ in split.pre_tokenize_str(text) if len(piece) > 1)
    if kind == "word":
        seen = _most_common(counts, room - len(tokens))
        return _from_vocabulary(sorted(tokens + seen), longest_of(seen))
    common = {w: n for w, n in counts.items() if n > 1 and not re.fullmatch(LITERAL, w)}
    common |= dict.fromkeys((w for w in listed if len(w) > 1), counts.total())  # these rank first
    return _from_vocabulary(tokens + _most_common(common, room - len(tokens)), pattern)


def _most_common(counts: dict[str, int], room: int) -> list[str]:
    return sorted(counts, key=lambda token: (-counts[token], token))[:room]


def _from_vocabulary(tokens: list[str], pattern: str | None) -> Trained:
    """Make a tokenizer that splits by `pattern`, and splits unknown pieces into characters."""
    vocabulary = {token: id_ for id_, token in enumerate([*META, *tokens, *_BYTES])}
    engine = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True, ignore_merges=bool(pattern)))
    if pattern:
        engine.pre_tokenizer = splitting.Split(Regex(pattern), "isolated")
    engine.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    engine.add_special_tokens(META)
    return _with_start_and_end(engine)


def _with_start_and_end(engine: Tokenizer) -> Trained:
    ends = [(token, engine.token_to_id(token)) for token in META[:2]]
    engine.post_processor = processors.TemplateProcessing("[START] $A [END]", None, ends)
    return engine, _config(bos="[START]", eos="[END]", pad="[PAD]")


def _train_bpe(texts: Sequence[str], vocab_size: int) -> Trained:
    """Train byte-level BPE with GPT-Neo's settings."""
    engine = Tokenizer(models.BPE())
    engine.normalizer = normalizers.NFKC()
    engine.pre_tokenizer = splitting.ByteLevel(add_prefix_space=True)
    engine.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        special_tokens=["<|endoftext|>", "<|padding|>", *META],
        initial_alphabet=splitting.ByteLevel.alphabet(),
        show_progress=False,
    )
    engine.train_from_iterator(texts, trainer)
    return _with_start_and_end(engine)


def _config(**roles: str) -> dict[str, Any]:
    named = {f"{role}_token": token for role, token in {"mask": "[MASK]", **roles}.items()}
    return {"tokenizer_class": "PreTrainedTokenizerFast", **named}


def with_meta_tokens(base: TokenizerFiles, eos: str | None) -> Trained:
    """Add the `META` tokens to a tokenizer. Its existing ids, BOS and EOS stay as they are."""
    base.engine.add_special_tokens(META)
    kept = {k: v for k, v in base.config.items() if v and k.endswith(("_token", "chat_template"))}
    kept = {key: value for key, value in kept.items() if not key.startswith("add_")}
    if base.is_local and (template := base.find("chat_template.jinja")):
        kept["chat_template"] = read_text(template)
    return base.engine, _config(pad="[PAD]", eos=eos or "[END]") | kept


def read_token_list(path: Path) -> list[str]:
    """Read a JSON list, BenchPress's `{"opencl": {"tokens": [...]}}`, or one token per line."""
    text = read_text(path)
    if path.suffix.lower() != ".json":
        if words := text.strip("\x1a").split():
            return words
        raise Error(f"{path}: lists no tokens. Write one on each line.")
    try:
        found = json.loads(text)
        for key in ("opencl", "tokens"):
            found = found.get(key, found) if isinstance(found, dict) else found
        if isinstance(found, list) and "".join(found).encode():
            return found
    except (ValueError, TypeError, RecursionError) as error:
        raise Error(f"{path}: not a JSON list of tokens ({error}). Mend it.") from None
    raise Error(f'{path}: not a JSON list of tokens. Write one, as in ["if", "else"].')

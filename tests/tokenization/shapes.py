"""A tokenizer of each shape that the native engine admits, made so that a mistake shows in the ids.

The patterns are written out here as their makers publish them, apart from the product's copies.
"""

import itertools
import json
import random
from functools import cache, partial

from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from benchmarks.real_tokenizers import HUB, LLAMA3_PATTERN, O200K_PATTERN
from tests.support import real_texts, reference
from tests.tokenization.awkward import AWKWARD
from tokenloom.tokenization.files import byte_alphabet
from tokenloom.tokenization.training import KINDS, train

QWEN_2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_3_5 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def training_texts():
    rng = random.Random(0)
    return [text[:3000] for text in real_texts()] + ["".join(rng.choices(AWKWARD[30:], k=3000))]


def byte_level(*steps, normalizer=None, ignore_merges=False):
    """Every pair of bytes merges, so a wrong split changes the ids."""
    alphabet = byte_alphabet()
    pairs = list(itertools.product(range(256), repeat=2))
    random.Random(0).shuffle(pairs)
    pairs.sort(key=lambda pair: (pair[0] < 128) == (pair[1] < 128))
    merges = [(alphabet[a], alphabet[b]) for a, b in pairs]
    vocabulary = {token: i for i, token in enumerate([*alphabet, *map("".join, merges), "hello"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=ignore_merges))
    splits = [pre.Split(Regex(s), "isolated") if isinstance(s, str) else s for s in steps]
    own_regex = not any(isinstance(step, pre.Split) for step in splits)
    last = pre.ByteLevel(add_prefix_space=False, use_regex=own_regex)
    tokenizer.pre_tokenizer = pre.Sequence([*splits, last])
    tokenizer.normalizer = normalizer
    tokenizer.add_tokens([AddedToken("|||IP_ADDRESS|||", normalized=False)])
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer


def sentencepiece(normalizers=(), splitter=None, *, ignore_merges=False, **flags):
    """BPE with byte fallback, whose merges cross spaces and classes of characters."""
    draft = Tokenizer(models.BPE())
    draft.normalizer = norm.Replace(" ", "▁")
    lines = [line for text in training_texts() for line in text.splitlines(keepends=True)]
    trainer = trainers.BpeTrainer(vocab_size=1500, limit_alphabet=200, show_progress=False)
    draft.train_from_iterator(lines, trainer)
    model = json.loads(draft.to_str())["model"]
    vocabulary = {token: i for i, token in enumerate(["<unk>", *BYTE_TOKENS, *model["vocab"]])}
    options = {"unk_token": "<unk>", "fuse_unk": True, "ignore_merges": ignore_merges}
    merges = list(map(tuple, model["merges"]))
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True, **options))
    tokenizer.normalizer = norm.Sequence(list(normalizers)) if normalizers else None
    tokenizer.pre_tokenizer = splitter
    tokenizer.add_special_tokens([AddedToken(t, **flags) for t in ("<unk>", "<s>", "</s>")])
    tokenizer.add_tokens([AddedToken(t, **flags) for t in ("[INST]", "s><")])
    tokenizer.add_tokens([AddedToken("▁▁", normalized=flags.get("normalized", True))])
    return tokenizer


def hub(name, **parts):
    tokenizer = Tokenizer.from_str(reference(HUB[name]).to_str())
    for part, value in parts.items():
        setattr(tokenizer, part, value)
    return tokenizer


def unigram_with_bytes():
    spec = json.loads(hub("t5", normalizer=None, pre_tokenizer=pre.Metaspace()).to_str())
    spec["model"]["vocab"] += [[token, 0.0] for token in BYTE_TOKENS]
    spec["model"]["byte_fallback"] = True
    return Tokenizer.from_str(json.dumps(spec))


def like_albert():
    quotes = [norm.Replace("``", '"'), norm.Replace("''", '"')]
    folding = [norm.NFKD(), norm.StripAccents(), norm.Lowercase(), norm.Nmt()]
    spaces = [norm.Strip(left=False), norm.Replace(Regex(" {2,}"), "▁")]
    steps = [*quotes, *folding, hub("t5").normalizer, *spaces]
    return hub("t5", normalizer=norm.Sequence(steps), pre_tokenizer=pre.Metaspace())


def trained(kind):
    words = ["hello", "he", "->", "中文", "  ", "a|b"] if kind == "word" else None
    return train(kind, training_texts(), 1000, words)[0]


MARKING = norm.Replace(" ", "▁")
SHAPES = {
    "GPT-2": byte_level,
    "SmolLM2": lambda: byte_level(pre.Digits(individual_digits=True)),
    "Llama 3": lambda: byte_level(LLAMA3_PATTERN, ignore_merges=True),
    "Qwen 2": lambda: byte_level(QWEN_2, normalizer=norm.NFC()),
    "Qwen 3.5": lambda: byte_level(QWEN_3_5, normalizer=norm.NFC()),
    "o200k": lambda: byte_level(O200K_PATTERN, ignore_merges=True),
    "Phi-4": lambda: byte_level(pre.Split(Regex(O200K_PATTERN), "removed", invert=True)),
    "Tekken": lambda: byte_level(TEKKEN, ignore_merges=True),
    "DeepSeek": lambda: byte_level(*DEEPSEEK, normalizer=norm.Sequence([])),
    "Llama 2": lambda: sentencepiece([norm.Prepend("▁"), MARKING], normalized=True),
    "Phi-3": lambda: sentencepiece([norm.Prepend("▁"), MARKING], normalized=False, rstrip=True),
    "Gemma": lambda: sentencepiece([MARKING], pre.Split(" ", "merged_with_previous")),
    "Mistral": lambda: sentencepiece(
        (), pre.Metaspace(prepend_scheme="first", split=False), lstrip=True
    ),
    "converted": lambda: sentencepiece(
        [MARKING, norm.Replace(Regex(r"\A▁"), "▁▁")], pre.Metaspace(split=False), normalized=False
    ),
    "converted, not legacy": lambda: sentencepiece(
        [MARKING], pre.Metaspace(prepend_scheme="first", split=False), normalized=False
    ),
    "converted, without extra spaces": lambda: sentencepiece(
        [
            norm.Replace(Regex(r"\A +| +\z"), ""),
            norm.Replace(Regex(" {2,}"), " "),
            MARKING,
            norm.Replace(Regex(r"\A▁"), "▁▁"),
        ],
        pre.Metaspace(split=False),
        normalized=False,
    ),
    "Metaspace": lambda: sentencepiece([norm.NFKC(), norm.Strip()], pre.Metaspace()),
    "whole texts": lambda: sentencepiece(
        [norm.NFD()], pre.Metaspace(prepend_scheme="never", split=False), ignore_merges=True
    ),
    "BERT": partial(hub, "bert"),
    "cased BERT": lambda: hub("bert", normalizer=norm.BertNormalizer(lowercase=False)),
    "bare BERT": partial(hub, "bert", normalizer=None),
    "T5": partial(hub, "t5"),
    "ALBERT": like_albert,
    "Unigram with bytes": unigram_with_bytes,
    "unsplit Unigram": lambda: hub("t5", pre_tokenizer=pre.Metaspace(split=False)),
    "RoBERTa": partial(hub, "roberta"),
    "ModernBERT": partial(hub, "modernbert"),
    **{f"trained {kind}": partial(trained, kind) for kind in KINDS},
}


@cache
def shape(name):
    """The definition of a shape."""
    return SHAPES[name]().to_str()


def combination(rng):
    """The definition of a small model with random normalizers, splitting and added tokens."""
    tokenizer = Tokenizer.from_str(shape(rng.choice(["Metaspace", "trained bpe", "trained code"])))
    is_sentencepiece = isinstance(tokenizer.pre_tokenizer, pre.Metaspace)
    steps = [norm.NFC(), norm.NFKD(), norm.Lowercase(), norm.Strip(), norm.Nmt(), MARKING]
    steps += [norm.Prepend("▁"), norm.Replace("e", "e "), norm.Replace(Regex(" {2,}"), " ")]
    tokenizer.normalizer = norm.Sequence(rng.sample(steps, rng.randrange(3)))
    if is_sentencepiece:
        scheme = rng.choice(["always", "first", "never"])
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=rng.random() < 0.5)
    for content in rng.sample(AWKWARD, rng.randrange(4)):
        names = "lstrip", "rstrip", "normalized", "special"
        tokenizer.add_tokens([AddedToken(content, **{n: rng.random() < 0.3 for n in names})])
    return tokenizer.to_str()

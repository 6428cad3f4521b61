"""What the tokenizer classes of `transformers` 5 add to a tokenizer's files.

Such a class keeps the vocabulary of a `tokenizer.json`, but splits text in its own way, and has its
own default tokens. The tests compare each family here with the real class.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import tokenizers
from tokenizers import Regex, normalizers
from tokenizers import pre_tokenizers as splitting

Config = Mapping[str, Any]
Splitter = tuple[normalizers.Normalizer | None, splitting.PreTokenizer]

_QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN3_5 = _QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")


@dataclass(frozen=True)
class Family:
    name: str
    splitter: Callable[[Config, tokenizers.Tokenizer], Splitter] | None = None
    """Makes the class's normalizer and pre-tokenizer. None if it takes the file's as they are."""
    keys: tuple[str, ...] = ()
    """The keys of the configuration that `splitter` reads."""
    tokens: Mapping[str, str] = field(default_factory=dict)
    """The default tokens, by role."""
    opens_with: str | None = None
    """The role of the token that it puts before each text, "" for none, or None for the file's."""
    model: str = "BPE"


def _bytes(config: Config, _: tokenizers.Tokenizer) -> Splitter:
    return None, splitting.ByteLevel(add_prefix_space=bool(config.get("add_prefix_space")))


def _neox(config: Config, engine: tokenizers.Tokenizer) -> Splitter:
    return normalizers.NFC(), _bytes(config, engine)[1]


def _qwen(pattern: str) -> Callable[[Config, tokenizers.Tokenizer], Splitter]:
    def make(config: Config, _: tokenizers.Tokenizer) -> Splitter:
        prefix = bool(config.get("add_prefix_space"))
        to_bytes = splitting.ByteLevel(add_prefix_space=prefix, use_regex=False)
        split = splitting.Split(Regex(pattern), "isolated")
        return normalizers.NFC(), splitting.Sequence([split, to_bytes])

    return make


def _llama(config: Config, _: tokenizers.Tokenizer) -> Splitter:
    scheme = "always" if config.get("legacy") else "first"
    scheme = "never" if config.get("add_prefix_space") is False else scheme
    return None, splitting.Metaspace(prepend_scheme=scheme, split=False)


def _gemma(*_: object) -> Splitter:
    return normalizers.Replace(" ", "▁"), splitting.Split(" ", "merged_with_previous")


def _bert(config: Config, _: tokenizers.Tokenizer) -> Splitter:
    strips = config.get("strip_accents")
    normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=bool(config.get("tokenize_chinese_chars", True)),
        strip_accents=None if strips is None else bool(strips),
        lowercase=bool(config.get("do_lower_case", True)),
    )
    return normalizer, splitting.BertPreTokenizer()


def _xlm_roberta(config: Config, engine: tokenizers.Tokenizer) -> Splitter:
    own: Any = engine.normalizer
    is_sequence = isinstance(own, normalizers.Sequence)
    steps = list(own) if is_sequence else [own]
    kept = next((step for step in steps if isinstance(step, normalizers.Precompiled)), None)
    scheme = "always" if config.get("add_prefix_space", True) else "never"
    words = [splitting.WhitespaceSplit(), splitting.Metaspace(prepend_scheme=scheme)]
    return kept, splitting.Sequence(words)


def _t5(_: Config, engine: tokenizers.Tokenizer) -> Splitter:
    return _xlm_roberta({}, engine)


_PREFIX = ("add_prefix_space",)
_END = "<|endoftext|>"
_GPT2_TOKENS = dict.fromkeys(("bos", "eos", "unk"), _END)
_QWEN_TOKENS = dict.fromkeys(("eos", "unk", "pad"), _END)
_LLAMA_TOKENS = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_GEMMA_TOKENS = {role: f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")}
_ROBERTA_TOKENS = _GEMMA_TOKENS | _LLAMA_TOKENS | {"sep": "</s>", "cls": "<s>"}
_BERT_TOKENS = {role: f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_BERT_KEYS = ("do_lower_case", "strip_accents", "tokenize_chinese_chars")

PLAIN = Family("TokenizersBackend")
GPT2 = Family("GPT2Tokenizer", _bytes, _PREFIX, _GPT2_TOKENS)
ROBERTA = Family("RobertaTokenizer", _bytes, _PREFIX, _ROBERTA_TOKENS, "cls")
_NEOX = Family("GPTNeoXTokenizer", _neox, _PREFIX, _GPT2_TOKENS | {"pad": "<|padding|>"}, "")
_QWEN = Family("Qwen2Tokenizer", _qwen(_QWEN2), _PREFIX, _QWEN_TOKENS)
_NEW_QWEN = Family("Qwen3_5Tokenizer", _qwen(_QWEN3_5), _PREFIX, _QWEN_TOKENS)
_LLAMA = Family("LlamaTokenizer", _llama, (*_PREFIX, "legacy"), _LLAMA_TOKENS)
_GEMMA = Family("GemmaTokenizer", _gemma, (), _GEMMA_TOKENS)
_BERT = Family("BertTokenizer", _bert, _BERT_KEYS, _BERT_TOKENS, "cls", "WordPiece")
_T5 = Family("T5Tokenizer", _t5, (), {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"}, "", "Unigram")
_XLMR = Family("XLMRobertaTokenizer", _xlm_roberta, _PREFIX, _ROBERTA_TOKENS, "bos", "Unigram")

# Each family, the names of its classes without "Tokenizer", and its values of `model_type`.
_TABLE = (
    (
        PLAIN,
        "PreTrained Bloom",
        "glm glm4 gpt_bigcode granite granitemoe jamba mistral mistral3 mixtral modernbert olmo2 "
        "olmo3 phi3 stablelm",
    ),
    (GPT2, "GPT2 CodeGen", "codegen gpt2 gpt_neo gptj opt phi starcoder2"),
    (ROBERTA, "Roberta Bart Longformer LED Mvp", "bart longformer roberta"),
    (_NEOX, "GPTNeoX", "gpt_neox mamba mpt olmo olmoe"),
    (_QWEN, "Qwen2", "qwen2 qwen2_moe qwen3 qwen3_moe"),
    (_NEW_QWEN, "Qwen3_5", "qwen3_5 qwen3_5_moe"),
    (_LLAMA, "Llama", ""),
    (_GEMMA, "Gemma", "gemma gemma2 gemma3 gemma3_text"),
    (_BERT, "Bert DistilBert Electra MobileBert", "bert distilbert electra"),
    (_T5, "T5", "t5"),
    (_XLMR, "XLMRoberta", "xlm-roberta"),
)
BY_CLASS = {f"{name}Tokenizer": family for family, names, _ in _TABLE for name in names.split()}
BY_CLASS[PLAIN.name] = PLAIN
BY_MODEL = {kind: family for family, _, kinds in _TABLE for kind in kinds.split()}


def named_class(config: Config, model_config: Config) -> str | None:
    name = config.get("tokenizer_class") or model_config.get("tokenizer_class")
    return str(name) if name else None


def family_of(config: Config, model_config: Config, *, is_byte_level: bool) -> Family | None:
    """Return the family that `AutoTokenizer` chooses, or None if its class is not known here."""
    kind = str(model_config.get("model_type"))
    of_model = BY_MODEL.get(kind)
    if not (name := named_class(config, model_config)):
        return of_model or PLAIN
    family = BY_CLASS.get(name.removesuffix("Fast"))
    if family is _LLAMA and is_byte_level and kind != "qwen2":
        return PLAIN
    return of_model if of_model in (PLAIN, _NEW_QWEN) or kind == "qwen2" else family

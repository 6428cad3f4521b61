"""Find a tokenizer's files, on disk or on the Hugging Face Hub, and read them."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors

from tokenloom.core.errors import Error, UsageError, quoted, wrap_os_errors

FindFile = Callable[[str], Path | None]

TOKEN_ROLES = ("bos", "eos", "sep", "pad", "unk", "cls", "mask")
_ADVICE = (
    "Give a Hub name, a folder, a tokenizer.json, a vocab.json that has merges.txt beside it, "
    'or "bytes".'
)
_PAIRS = {"vocab.json": "merges.txt", "encoder.json": "vocab.bpe"}
_SPECIAL = ("<|endoftext|>", "<s>", "</s>", "<pad>", "<unk>", "<mask>")
_SPLIT_LIKE_GPT2 = re.compile("(GPT2|Roberta|Bart|Longformer|CodeGen)Tokenizer(Fast)?")


@dataclass(frozen=True)
class TokenizerFiles:
    name: str  # for messages and the manifest, so never an absolute path
    engine: tokenizers.Tokenizer
    config: dict[str, Any] = field(default_factory=dict)  # from `tokenizer_config.json`
    find: FindFile = field(default=lambda _: None)  # fetches the seldom needed files on demand
    kind: str | None = None
    is_local: bool = True  # if not, `find` may cost a request to the Hub

    def special_token(self, role: str) -> str | None:
        """Return the text of the token that the configuration names for a role such as "eos"."""
        token = self.config.get(f"{role}_token")
        token = token.get("content") if isinstance(token, dict) else token
        return token if isinstance(token, str) else None


def find_tokenizer(source: object) -> TokenizerFiles:
    """Load a tokenizer, whose engine the caller may change. A path wins over a Hub name."""
    if isinstance(source, TokenizerFiles):
        return source
    if not isinstance(source, str | os.PathLike):
        return _from_object(source)
    if source == "bytes":
        return TokenizerFiles("bytes", _bytes_engine(), kind="bytes")
    path = Path(os.path.expanduser(source))
    if source != "" and path.is_dir():
        return _from_folder(Path(os.path.abspath(path)).name, _in_folder(path), str(path))
    if path.is_file():
        return _from_file(path)
    name = os.fspath(source)
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) or name.endswith((".json", ".txt")):
        raise UsageError(f"The tokenizer {name!r} does not exist. {_ADVICE}")
    return _from_folder(name, _on_hub(name), name, is_local=False)


def byte_alphabet() -> list[str]:
    """Return the character that stands for each byte in a byte-level BPE vocabulary."""
    plain = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_ins = iter(range(256, 512))
    return [chr(byte if byte in plain else next(stand_ins)) for byte in range(256)]


def _bytes_engine() -> tokenizers.Tokenizer:
    vocabulary = {character: byte for byte, character in enumerate(byte_alphabet())}
    engine = tokenizers.Tokenizer(models.BPE(vocabulary, []))
    engine.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    engine.decoder = decoders.ByteLevel()
    engine.add_special_tokens(["<|endoftext|>"])
    return engine


def _from_object(source: object) -> TokenizerFiles:
    engine = getattr(source, "backend_tokenizer", source)
    if not isinstance(engine, tokenizers.Tokenizer):
        raise UsageError(f"A {type(source).__name__} is no tokenizer. {_ADVICE}")
    keys = [f"{role}_token" for role in TOKEN_ROLES]
    config: dict[str, Any] = {k: str(token) for k in keys if (token := getattr(source, k, None))}
    config["chat_template"] = getattr(source, "chat_template", None)
    return TokenizerFiles("custom", tokenizers.Tokenizer.from_str(engine.to_str()), config)


def _from_file(path: Path) -> TokenizerFiles:
    find = _in_folder(path.parent)
    name = f"{Path(os.path.abspath(path)).parent.name}/{path.name}"
    config = _read_config(find)
    for vocab, merges in _PAIRS.items():
        for given, other in ((vocab, merges), (merges, vocab)):
            if path.name.endswith(given):  # GPT-2's files also come as "gpt2-vocab.json"
                pair = {given: path, other: path.with_name(path.name.removesuffix(given) + other)}
                if not pair[other].is_file():
                    raise UsageError(f"{path} needs {pair[other].name} beside it. {_ADVICE}")
                engine = _read_bpe(pair[vocab], pair[merges], config)
                return TokenizerFiles(name, engine, config, find)
    return TokenizerFiles(name, _read_engine(path), config, find)


def _from_folder(name: str, find: FindFile, where: str, *, is_local: bool = True) -> TokenizerFiles:
    if path := find("tokenizer.json"):
        engine = _read_engine(path)
        added = [token.content for token in engine.get_added_tokens_decoder().values()]
        # With only GPT-2's EOS there is no other token to name, which saves a request to the Hub.
        config = _read_config(find, with_token_map=is_local or added != ["<|endoftext|>"])
        return TokenizerFiles(name, engine, config, find, is_local=is_local)
    for vocab, merges in _PAIRS.items():
        if (vocab_path := find(vocab)) and (merges_path := find(merges)):
            engine = _read_bpe(vocab_path, merges_path, config := _read_config(find))
            return TokenizerFiles(name, engine, config, find, is_local=is_local)
    raise UsageError(
        f"{where} has no tokenizer.json, nor vocab.json with merges.txt. If it has another kind "
        "of tokenizer, load that with transformers and call save_pretrained to convert it."
    )


def _in_folder(folder: Path) -> FindFile:
    return lambda file: folder / file if (folder / file).is_file() else None


def _on_hub(name: str) -> FindFile:
    """Fetch files from the Hub. A cached copy is never refreshed, so that reruns agree."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    def find(file: str) -> Path | None:
        try:
            cached = hub.try_to_load_from_cache(name, file)
            if cached is not None:
                return Path(cached) if isinstance(cached, str) else None
            return Path(hub.hf_hub_download(name, file))
        except Exception as error:
            is_unreachable = isinstance(error, errors.LocalEntryNotFoundError)
            if isinstance(error, errors.EntryNotFoundError) and not is_unreachable:
                return None
            # Only these are optional. Without the others, the wrong EOS might be chosen.
            if file in ("config.json", "special_tokens_map.json", "chat_template.jinja"):
                return None
            kind = UsageError if isinstance(error, errors.RepositoryNotFoundError) else Error
            raise kind(
                f'The tokenizer "{name}" is no local path, and fetching its {file} from the '
                f"Hugging Face Hub failed ({type(error).__name__}). Check the name and the "
                f"network; a gated model needs HF_TOKEN. {_ADVICE}"
            ) from error

    return find


def _read_config(find: FindFile, *, with_token_map: bool = True) -> dict[str, Any]:
    config = read_json(find("tokenizer_config.json"))
    if "eos_token" in config or not with_token_map:
        return config
    return read_json(find("special_tokens_map.json")) | config


def read_text(path: Path) -> str:
    with wrap_os_errors(path, "read"):
        data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise Error(f"{path}: a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise Error(f"{path}: not a text file. {_ADVICE}") from None


def read_json(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise Error(f"{path}: broken JSON ({error}). Fetch or save it again.") from None
    if not isinstance(value, dict):
        raise Error(f"{path}: holds no JSON object. Fetch or save it again.")
    return value


def _read_engine(path: Path) -> tokenizers.Tokenizer:
    text = read_text(path)
    try:
        return tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # `tokenizers` raises plain exceptions
        raise Error(f"{path}: not a tokenizer.json ({error}). {_ADVICE}") from None


def _read_bpe(vocab: Path, merges: Path, config: dict[str, Any]) -> tokenizers.Tokenizer:
    """Read a vocabulary and merges. They do not say how to split text, so assume GPT-2's way."""
    vocabulary = read_json(vocab)
    family = str(config.get("tokenizer_class") or "GPT2Tokenizer")
    if not _SPLIT_LIKE_GPT2.fullmatch(family) or "Ġ" not in vocabulary or "a</w>" in vocabulary:
        raise UsageError(
            f"{vocab} is not a byte-level vocabulary that splits text as GPT-2 does. "
            "Give the model's tokenizer.json instead."
        )
    rules = []
    for number, line in enumerate(read_text(merges).splitlines(), 1):
        if not line.strip() or (number == 1 and line.startswith("#version")):
            continue
        if len(parts := line.split()) != 2:
            raise Error(f"{merges}, line {number}: not two tokens: {quoted([line])}. Correct it.")
        rules.append((parts[0], parts[1]))
    try:
        engine = tokenizers.Tokenizer(models.BPE(vocabulary, rules))
    except Exception as error:
        raise Error(f"{merges} does not belong with {vocab} ({error}).") from None
    prefix = bool(config.get("add_prefix_space"))
    engine.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix)
    engine.decoder = decoders.ByteLevel()
    engine.add_special_tokens([token for token in _SPECIAL if token in vocabulary])
    _add_listed_tokens(engine, config, vocab.with_name("added_tokens.json"))
    if {"<s>", "</s>"} <= vocabulary.keys() and family.startswith(("Roberta", "Bart", "Long")):
        ends = [(token, vocabulary[token]) for token in ("</s>", "<s>")]
        engine.post_processor = processors.RobertaProcessing(ends[0], ends[1])
    return engine


def _add_listed_tokens(engine: tokenizers.Tokenizer, config: dict[str, Any], extra: Path) -> None:
    """Add the tokens that the configuration and the `extra` file list, each at its listed id."""
    listed = {int(id_): token for id_, token in config.get("added_tokens_decoder", {}).items()}
    for content, id_ in read_json(extra if extra.is_file() else None).items():
        listed.setdefault(id_, {"content": content})
    for id_, token in sorted(listed.items()):
        engine.add_tokens([tokenizers.AddedToken(**token)])
        if engine.token_to_id(token["content"]) != id_:
            raise Error(
                f"{extra.parent}: the added token {quoted([token['content']])} cannot get its id "
                f"{id_}. Give the model's tokenizer.json instead."
            )

"""Finding a tokenizer's files, on disk or on the Hugging Face Hub, and reading them."""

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

Find = Callable[[str], Path | None]

_FORMS = (
    "Give a Hub name, a folder, a tokenizer.json, a vocab.json that has merges.txt beside it, "
    'or "bytes".'
)
_PAIRS = {"vocab.json": "merges.txt", "encoder.json": "vocab.bpe"}
_SPECIAL = ("<|endoftext|>", "<s>", "</s>", "<pad>", "<unk>", "<mask>")
_SPLIT_LIKE_GPT2 = re.compile("(GPT2|Roberta|Bart|Longformer|CodeGen)Tokenizer(Fast)?")


@dataclass(frozen=True)
class TokenizerFiles:
    name: str
    """For people. Never an absolute path, since it goes into the manifest."""
    engine: tokenizers.Tokenizer
    config: dict[str, Any] = field(default_factory=dict)
    """`tokenizer_config.json`, which names the special tokens."""
    find: Find = field(default=lambda _: None)
    """Fetches another of its files, which is seldom needed."""
    kind: str | None = None
    nearby: bool = True
    """Whether its files are on disk, so that looking for one costs nothing."""

    def model_config(self) -> dict[str, Any]:
        return read_json(self.find("config.json"))


def find_tokenizer(source: Any) -> TokenizerFiles:
    """A path that exists wins over a Hub name. The engine is always the caller's to change."""
    if isinstance(source, TokenizerFiles):
        return source
    if not isinstance(source, str | os.PathLike):
        return _from_object(source)
    if source == "bytes":
        return TokenizerFiles("bytes", _bytes_engine(), kind="bytes")
    path = Path(os.path.expanduser(source))
    if source != "" and path.is_dir():
        return _from_folder(Path(os.path.abspath(path)).name, _local(path), str(path))
    if path.is_file():
        return _from_file(path)
    name = os.fspath(source)
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) or name.endswith((".json", ".txt")):
        raise UsageError(f"The tokenizer {name!r} does not exist. {_FORMS}")
    return _from_folder(name, _on_hub(name), name, nearby=False)


def byte_alphabet() -> list[str]:
    """The character that byte-level BPE writes for each byte."""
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


def _from_object(source: Any) -> TokenizerFiles:
    engine = getattr(source, "backend_tokenizer", source)
    if not isinstance(engine, tokenizers.Tokenizer):
        raise UsageError(f"A {type(source).__name__} is no tokenizer. {_FORMS}")
    roles = [f"{role}_token" for role in ("bos", "eos", "sep", "pad", "unk", "cls", "mask")]
    config: dict[str, Any] = {
        role: str(token) for role in roles if (token := getattr(source, role, None))
    }
    config["chat_template"] = getattr(source, "chat_template", None)
    return TokenizerFiles("custom", tokenizers.Tokenizer.from_str(engine.to_str()), config)


def _from_file(path: Path) -> TokenizerFiles:
    find = _local(path.parent)
    name = f"{Path(os.path.abspath(path)).parent.name}/{path.name}"
    config = _config(find)
    for words, merges in _PAIRS.items():
        for ours, other in ((words, merges), (merges, words)):
            if path.name.endswith(ours):  # GPT-2's are also shipped as "gpt2-vocab.json"
                pair = {ours: path, other: path.with_name(path.name.removesuffix(ours) + other)}
                if not pair[other].is_file():
                    raise UsageError(f"{path} needs {pair[other].name} beside it. {_FORMS}")
                return TokenizerFiles(name, _pair(pair[words], pair[merges], config), config, find)
    return TokenizerFiles(name, _definition(path), config, find)


def _from_folder(name: str, find: Find, where: str, *, nearby: bool = True) -> TokenizerFiles:
    def files(engine: tokenizers.Tokenizer, config: dict[str, Any]) -> TokenizerFiles:
        return TokenizerFiles(name, engine, config, find, nearby=nearby)

    if path := find("tokenizer.json"):
        engine = _definition(path)
        return files(engine, _config(find, ask_twice=nearby or not _only_gpt2s_eos(engine)))
    for words, merges in _PAIRS.items():
        if (words_path := find(words)) and (merges_path := find(merges)):
            config = _config(find)
            return files(_pair(words_path, merges_path, config), config)
    raise UsageError(
        f"{where} has no tokenizer.json, nor vocab.json with merges.txt. If it has another kind "
        "of tokenizer, load that with transformers and call save_pretrained to convert it."
    )


def _local(folder: Path) -> Find:
    return lambda file: folder / file if (folder / file).is_file() else None


def _on_hub(name: str) -> Find:
    """A copy in the Hub's cache is used without asking for a newer one, so reruns agree."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    def find(file: str) -> Path | None:
        try:
            cached = hub.try_to_load_from_cache(name, file)
            if cached is not None:
                return Path(cached) if isinstance(cached, str) else None
            return Path(hub.hf_hub_download(name, file))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:
            # Going on without the file that names the EOS could pick another one.
            if file in ("config.json", "special_tokens_map.json", "chat_template.jinja"):
                return None
            kind = UsageError if isinstance(error, errors.RepositoryNotFoundError) else Error
            raise kind(
                f'The tokenizer "{name}" is no local path, and fetching its {file} from the '
                f"Hugging Face Hub failed ({type(error).__name__}). Check the name and the "
                f"network; a gated model needs HF_TOKEN. {_FORMS}"
            ) from error

    return find


def _config(find: Find, *, ask_twice: bool = True) -> dict[str, Any]:
    config = read_json(find("tokenizer_config.json"))
    if "eos_token" in config or not ask_twice:
        return config
    return read_json(find("special_tokens_map.json")) | config


def _only_gpt2s_eos(engine: tokenizers.Tokenizer) -> bool:
    """Then there is no other token to name, and a request to the Hub can be spared."""
    added = engine.get_added_tokens_decoder().values()
    return [token.content for token in added] == ["<|endoftext|>"]


def read_text(path: Path) -> str:
    with wrap_os_errors(path, "read"):
        data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise Error(f"{path}: a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise Error(f"{path}: not a text file. {_FORMS}") from None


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


def _definition(path: Path) -> tokenizers.Tokenizer:
    text = read_text(path)
    try:
        return tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing more exact
        raise Error(f"{path}: not a tokenizer.json ({error}). {_FORMS}") from None


def _pair(words: Path, merges: Path, config: dict[str, Any]) -> tokenizers.Tokenizer:
    """These two files do not say how text is split, so only GPT-2's way can be assumed."""
    vocabulary = read_json(words)
    family = str(config.get("tokenizer_class") or "GPT2Tokenizer")
    if not _SPLIT_LIKE_GPT2.fullmatch(family) or "Ġ" not in vocabulary or "a</w>" in vocabulary:
        raise UsageError(
            f"{words} is not a byte-level vocabulary that splits text as GPT-2 does. "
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
        raise Error(f"{merges} does not belong with {words} ({error}).") from None
    prefix = bool(config.get("add_prefix_space"))
    engine.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix)
    engine.decoder = decoders.ByteLevel()
    engine.add_special_tokens([token for token in _SPECIAL if token in vocabulary])
    _add_listed_tokens(engine, config, words.with_name("added_tokens.json"))
    if {"<s>", "</s>"} <= vocabulary.keys() and family.startswith(("Roberta", "Bart", "Long")):
        ends = [(token, vocabulary[token]) for token in ("</s>", "<s>")]
        engine.post_processor = processors.RobertaProcessing(ends[0], ends[1])
    return engine


def _add_listed_tokens(engine: tokenizers.Tokenizer, config: dict[str, Any], extra: Path) -> None:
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

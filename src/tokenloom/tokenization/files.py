"""Find a tokenizer's files, on disk or on the Hugging Face Hub, and read them."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, pre_tokenizers

from tokenloom.core.errors import Error, UsageError, quoted, warn, wrap_os_errors
from tokenloom.core.wording import count
from tokenloom.tokenization import configuration, foreign
from tokenloom.tokenization.added_tokens import TOKEN_ROLES
from tokenloom.tokenization.configuration import ADDED, CONFIG, TOKEN_MAP

FindFile = Callable[[str], Path | None]

TEMPLATE = "chat_template.jinja"
TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
_ADVICE = (
    "Give a Hub name, a folder, a tokenizer.json, a vocab.json that has merges.txt beside it, "
    'or "bytes".'
)
_PAIRS = {"vocab.json": "merges.txt", "encoder.json": "vocab.bpe"}
_SPECIAL = ("<|endoftext|>", "<s>", "</s>", "<pad>", "<unk>", "<mask>")
_OPTIONAL = ("config.json", TEMPLATE, TOOL_TEMPLATE, TOKEN_MAP, ADDED)
_IF_UNFETCHED = {
    **dict.fromkeys([TOKEN_MAP, ADDED], "any tokens that only this file lists are missing"),
    **dict.fromkeys([TEMPLATE, TOOL_TEMPLATE], "if it has one, that template is not used"),
}


@dataclass(frozen=True)
class TokenizerFiles:
    name: str  # for messages and the manifest, so never an absolute path
    engine: tokenizers.Tokenizer
    config: dict[str, Any] = field(default_factory=dict)  # from `tokenizer_config.json`
    find: FindFile = field(default=lambda _: None)  # fetches the seldom needed files on demand
    kind: str | None = None
    is_local: bool = True  # if not, `find` may cost a request to the Hub
    setup: configuration.Setup | None = None  # None if no configuration applies to the engine

    def special_token(self, role: str) -> str | None:
        """Return the text of the token that the configuration names for a role such as "eos"."""
        return configuration.special_token(self.config, role)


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
    config[configuration.MODEL_TOKENS] = dict(getattr(source, "special_tokens_map", None) or {})
    config["chat_template"] = getattr(source, "chat_template", None)
    return TokenizerFiles("custom", tokenizers.Tokenizer.from_str(engine.to_str()), config)


def _from_file(path: Path) -> TokenizerFiles:
    find, where = _in_folder(path.parent), str(path.parent)
    name = f"{Path(os.path.abspath(path)).parent.name}/{path.name}"
    for vocab, merges in _PAIRS.items():
        for given, other in ((vocab, merges), (merges, vocab)):
            if path.name.endswith(given):  # GPT-2's files also come as "gpt2-vocab.json"
                pair = {given: path, other: path.with_name(path.name.removesuffix(given) + other)}
                if not pair[other].is_file():
                    raise UsageError(f"{path} needs {pair[other].name} beside it. {_ADVICE}")
                engine = _read_bpe(pair[vocab], pair[merges])
                return _configured(TokenizerFiles(name, engine, find=find), where, is_pair=True)
    try:
        files = TokenizerFiles(name, _read_engine(path), find=find)
    except Error:
        is_used = path.name in foreign.USUAL_NAMES and configuration.names_a_class(_reader(find))
        foreign.refuse_foreign(path, where if is_used else None)
        raise
    if path.name != "tokenizer.json" and find("tokenizer.json"):  # the configuration is that one's
        named = read_json(find(TOKEN_MAP)) | read_json(find(CONFIG))
        return replace(files, config=named)
    return _configured(files, where)


def _from_folder(name: str, find: FindFile, where: str, *, is_local: bool = True) -> TokenizerFiles:
    if path := find("tokenizer.json"):
        try:
            engine = _read_engine(path)
        except Error:
            foreign.refuse_foreign(path)
            raise
        return _configured(TokenizerFiles(name, engine, find=find, is_local=is_local), where)
    for vocab, merges in _PAIRS.items():
        if (vocab_path := find(vocab)) and (merges_path := find(merges)):
            engine = _read_bpe(vocab_path, merges_path)
            files = TokenizerFiles(name, engine, find=find, is_local=is_local)
            return _configured(files, where, is_pair=True)
    for path in filter(None, map(find, foreign.USUAL_NAMES)):
        foreign.refuse_foreign(path, where if configuration.names_a_class(_reader(find)) else None)
    for pattern in foreign.PATTERNS if is_local else ():
        for path in filter(Path.is_file, sorted(Path(where).glob(pattern))):
            foreign.refuse_foreign(path)
    raise UsageError(
        f"{where} has no tokenizer.json, nor vocab.json with merges.txt. If it has another kind "
        "of tokenizer, load that with transformers and call save_pretrained to convert it."
    )


def _configured(files: TokenizerFiles, where: str, *, is_pair: bool = False) -> TokenizerFiles:
    config, setup = configuration.configure(
        files.engine, _reader(files.find), where, is_pair=is_pair, is_local=files.is_local
    )
    return replace(files, config=config, setup=setup)


def _reader(find: FindFile) -> configuration.Read:
    return lambda name: read_json(find(name))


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
            if file in _OPTIONAL or file in foreign.USUAL_NAMES:
                # Some mirrors answer for a missing file with a bare 403 or 404.
                answer = getattr(error.__cause__ or error, "response", None)
                is_missing = getattr(answer, "status_code", None) in (403, 404)
                if file in _IF_UNFETCHED and not (is_missing or hub.constants.HF_HUB_OFFLINE):
                    warn(
                        f"{name}: fetching its {file} failed ({type(error).__name__}), so "
                        f"{_IF_UNFETCHED[file]}. Check the network."
                    )
                return None
            kind = UsageError if isinstance(error, errors.RepositoryNotFoundError) else Error
            raise kind(
                f'The tokenizer "{name}" is no local path, and fetching its {file} from the '
                f"Hugging Face Hub failed ({type(error).__name__}). Check the name and the "
                f"network; a gated model needs HF_TOKEN. {_ADVICE}"
            ) from error

    return find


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


def _read_bpe(vocab: Path, merges: Path) -> tokenizers.Tokenizer:
    """Read a vocabulary and merges. They do not say how to split text, so assume GPT-2's way."""
    vocabulary = read_json(vocab)
    if "Ġ" not in vocabulary or "a</w>" in vocabulary:
        raise UsageError(f"{vocab} {configuration.NOT_LIKE_GPT2}")
    if wrong := [token for token, id_ in vocabulary.items() if type(id_) is not int or id_ < 0]:
        raise Error(
            f"{vocab}: the id of {quoted(wrong[:1])} is {quoted([vocabulary[wrong[0]]])}, not a "
            "whole number. Fetch or save it again."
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
    _check_merges_are_whole(merges, vocabulary, rules)
    engine.decoder = decoders.ByteLevel()
    engine.add_special_tokens([token for token in _SPECIAL if token in vocabulary])
    return engine


def _check_merges_are_whole(
    path: Path, vocabulary: dict[str, int], rules: list[tuple[str, str]]
) -> None:
    """A list that was cut short still loads. It shows in the tokens that no merge makes."""
    lacking = [
        token
        for token in vocabulary.keys() - set(map("".join, rules))
        if any(token[:at] in vocabulary and token[at:] in vocabulary for at in range(1, len(token)))
    ]
    if lacking and not rules:
        raise Error(f"{path}: has no merges, but the vocabulary needs them. Fetch it again.")
    if len(lacking) > len(vocabulary) // 100:
        warn(
            f"{path}: no merge makes {count(len(lacking), 'token')} of the vocabulary, so text "
            "never gets those ids. If the file was cut short, fetch or save it again."
        )

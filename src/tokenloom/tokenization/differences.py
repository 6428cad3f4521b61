"""Warn where `AutoTokenizer` would give other ids than a tokenizer's `tokenizer.json`.

That file decides how text is split, since it is what the model was trained with and what other
runtimes read. The classes of `transformers` replace parts of it, as their configuration says.
"""

import json
from collections.abc import Iterator
from typing import Any

import tokenizers

from tokenloom.core.errors import quoted, warn
from tokenloom.core.spelling import option
from tokenloom.tokenization.configuration import Setup
from tokenloom.tokenization.families import Family, Splitter, named_class
from tokenloom.tokenization.files import TokenizerFiles
from tokenloom.tokenization.tokenizer import surrounding_ids

_SAMPLES = (
    *("Hello world", " a", "a ", "a  b", "a  1", "12345 678", "a\n\nb", "a.\n b", "a\tb", "I'LL"),
    *("café", "cafe\u0301", "日本語", "aB.c_d(e)", "ﬁ\xa0½", "नमस्ते", "a\0\u200bb", "\n"),
)
_SPLITTING_KEYS = ("add_prefix_space", "do_lower_case", "strip_accents", "legacy")


def warn_of_differences(files: TokenizerFiles, *, checks_bos: bool, keeps_special: bool) -> None:
    """Warn of each setting that changes the ids of `AutoTokenizer` and is not followed here.

    `keeps_special` tells whether special tokens in the text get their ids.
    """
    if not (setup := files.setup):
        return
    for note in setup.notes:
        warn(f"{files.name}: {note}")
    if found := list(_differences(files, setup, keeps_special)):
        warn(
            f"{files.name}: AutoTokenizer can give other ids, since {'; and '.join(found)}. "
            "The ids here are those of the tokenizer's own vocabulary files. For AutoTokenizer's, "
            "pass its object in Python, or the file that its backend_tokenizer.save() writes."
        )
    if files.config.get("split_special_tokens") and keeps_special:
        warn(
            f"{files.name}: with split_special_tokens, AutoTokenizer encodes special tokens as "
            "ordinary text. Here they get their ids."
        )
    if checks_bos and (message := _bos_difference(files, setup.family)):
        warn(f"{files.name}: {message}")


def _differences(files: TokenizerFiles, setup: Setup, keeps_special: bool) -> Iterator[str]:
    config, family = files.config, setup.family
    name = named_class(config, setup.model_config)
    auto_map = config.get("auto_map")
    if isinstance(auto_map, list) or (isinstance(auto_map, dict) and "AutoTokenizer" in auto_map):
        yield "auto_map names code of the model's own, which is not run"
    elif family is None:
        yield f"tokenizer_class {quoted([name])} is not known here, and may split text its own way"
    elif family.splitter:
        yield from _class_differences(files, family)
        yield from _token_differences(files, setup, keeps_special)
    elif not name and setup.model_config and (given := _settings(config, _SPLITTING_KEYS)):
        yield f"the class for this model_type may follow {given}"
    if config.get("fix_mistral_regex"):
        yield "fix_mistral_regex makes it replace the pattern that splits text"
    if config.get("fast_tokenizer_files"):
        yield "fast_tokenizer_files makes it choose a file by its own version"


def _class_differences(files: TokenizerFiles, family: Family) -> Iterator[str]:
    engine, config = files.engine, files.config
    who = f"its tokenizer_class, {family.name},"
    if (kind := type(engine.model).__name__) != family.model:
        yield f"{who} reads this {kind} vocabulary as {family.model}"
        return
    if found := _splitting_differences(engine, family, config):
        causes = tuple(
            key
            for key in family.keys
            if len(_splitting_differences(engine, family, config | {key: not config.get(key)}))
            < len(found)
        )
        given = _settings(config, causes)
        yield f"{who[:-1]} with {given}, {found[0]}" if given else f"{who} {found[0]}"
    elif getattr(engine.model, "ignore_merges", False):
        yield f"{who} leaves out the model's ignore_merges"
    unknown = files.special_token("unk") or family.tokens.get("unk")
    if family.model == "WordPiece" and unknown != engine.model.unk_token:
        yield f"its unk_token is {quoted([unknown])}"


def _splitting_differences(
    engine: tokenizers.Tokenizer, family: Family, config: dict[str, Any]
) -> list[str]:
    own: Any = engine.normalizer, engine.pre_tokenizer
    theirs = family.splitter(config, engine) if family.splitter else own
    found = [
        f"splits text such as {quoted([text])} in another way"
        for text in _SAMPLES
        if _tokens(engine, own, text) != _tokens(engine, theirs, text)
    ]
    if _prefixes_each_part(own) != _prefixes_each_part(theirs):
        found.append("differs in putting a space after an added token")
    return found


def _token_differences(files: TokenizerFiles, setup: Setup, keeps_special: bool) -> Iterator[str]:
    """Compare the added tokens. A special one only matters where its text gets its id."""
    engine = files.engine
    ours = {token.content: token for token in engine.get_added_tokens_decoder().values()}
    lost = [text for text in ours if text not in setup.added]
    if not keeps_special:  # but tokens beyond the vocabulary move up when one of them is lost
        in_model = engine.model.token_to_id
        lost = [text for text in lost if not ours[text].special or in_model(text) is None]
    if lost:
        key = "added_tokens_decoder"
        yield f"{key if key in files.config else 'the configuration'} lacks {quoted(lost, limit=3)}"
    if keeps_special and (made := sorted(setup.added - ours.keys() - {""})):
        yield f"its tokenizer_class adds {quoted(made, limit=3)}"


def _settings(config: dict[str, Any], keys: tuple[str, ...]) -> str:
    given = (key for key in keys if isinstance(config.get(key), bool))
    return " and ".join(f"{key} {json.dumps(config[key])}" for key in given)


def _tokens(engine: tokenizers.Tokenizer, splitter: Splitter, text: str) -> list[int] | None:
    """Encode a text with the engine's vocabulary, but with this way of splitting."""
    normalizer, pre_tokenizer = splitter
    text = normalizer.normalize_str(text) if normalizer else text
    pieces = [own for own, _ in pre_tokenizer.pre_tokenize_str(text)] if pre_tokenizer else [text]
    try:
        return [token.id for piece in pieces for token in engine.model.tokenize(piece)]
    except Exception:  # the model lacks some of its letters, and an unknown token
        return None


def _prefixes_each_part(splitter: Splitter) -> bool:
    """Tell whether the text after an added token gets the space that a text's start gets."""
    normalizer, pre_tokenizer = splitter
    text = tokenizers.PreTokenizedString("a|a")
    text.split(lambda _, whole: whole.split("|", "removed"))
    if normalizer:
        text.normalize(normalizer.normalize)
    if pre_tokenizer:
        pre_tokenizer.pre_tokenize(text)
    return bool(text.get_splits()[-1][0] != "a")


def _bos_difference(files: TokenizerFiles, family: Family | None) -> str | None:
    engine, wanted = files.engine, files.config.get("add_bos_token")
    own = [engine.id_to_token(id_) for id_ in surrounding_ids(engine)[0]]
    if family and (role := family.opens_with) is not None:
        token = role and (files.special_token(role) or family.tokens[role])
        if own != ([token] if token else []):
            cause = f"its tokenizer_class, {family.name}, starts a text with"
            return _choose_bos(own, cause, token)
    if isinstance(wanted, bool) and wanted != bool(own) and not (family and family.opens_with):
        default = family.tokens.get("bos") if family else None
        if bos := files.special_token("bos") or default:
            cause = "add_bos_token, which transformers 5 ignores here too, asks for"
            return _choose_bos(own, cause, bos if wanted else None)
    return None


def _choose_bos(own: list[str | None], cause: str, token: str | None) -> str:
    return (
        f"documents get {quoted(own) or 'no BOS'}, as tokenizer.json says, but {cause} "
        f"{quoted([token]) if token else 'none'}. Choose with {option('bos', token or 'none')} or "
        f"{option('bos', own[0] if own else 'none')}."
    )

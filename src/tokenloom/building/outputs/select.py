"""Whether a build is of text, chat or dialogues. The options decide, or else the first record."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import msgspec

from tokenloom.building.outputs.base import Output
from tokenloom.building.outputs.text import Tokenizing
from tokenloom.cleaning.cleaner import language_of, needed_language
from tokenloom.cleaning.code import compiler
from tokenloom.cleaning.code.features import SPACES, Features
from tokenloom.core.errors import UsageError, one_of
from tokenloom.sources.discovery import SourceFile
from tokenloom.sources.options import TOO_LARGE, ReadOptions
from tokenloom.sources.reading import Reader
from tokenloom.tokenization.chat import records
from tokenloom.tokenization.encoder import choose_engine
from tokenloom.tokenization.files import find_tokenizer
from tokenloom.tokenization.tokenizer import load_tokenizer

_ONLY_FOR = {
    "text": ("features",),
    "chat": ("chat_template", "train_on", "allow_dropped"),
    "dialogues": ("reverse", "two_turn", "max_seq_len", "turn_weights"),
}
_NEEDS = {
    "text": "text",
    "chat": "conversations in JSON or Parquet",
    "dialogues": "--format dialogpt",
}
_HOLD_RECORDS = ("json", "jsonl", "parquet", "arrow", "auto", "tar", "zip")


def choose_output(
    options: Mapping[str, Any], files: Sequence[SourceFile], reading: ReadOptions
) -> tuple[Output, ReadOptions]:
    """`options` are those of `tl.build`."""
    field = None if reading.text_field == "text" else reading.text_field
    whole = replace(reading, whole=(*records.FIELDS, reading.text_field))
    kind = _kind(options, files, whole, field)
    for other, names in _ONLY_FOR.items():
        for name in names if other != kind else ():
            if options.get(name) not in (None, False, (), []):
                raise UsageError(f"--{name.replace('_', '-')} is only for {_NEEDS[other]}.")
    source = find_tokenizer(options["tokenizer"])
    bos = False if kind == "dialogues" else options["bos"]
    special = options["allow_special"]
    if special and kind == "chat":
        raise UsageError("With --allow-special, a message could forge a turn. Leave it out.")
    tokenizer = load_tokenizer(
        source, bos=bos, eos=options["eos"], allow_special=special, strict=kind != "chat"
    )
    engine = choose_engine(
        replace(tokenizer, allow_special=special or kind == "chat"), options["engine"]
    )
    limits = {name: options[name] for name in ("val_fraction", "min_tokens", "max_tokens")}
    if kind == "text":
        return Tokenizing(
            tokenizer, engine, **limits, features=_features(options, reading)
        ), reading

    from tokenloom.building.outputs.chat import Chatting, Dialoguing
    from tokenloom.tokenization.chat.dialogues import Dialogues
    from tokenloom.tokenization.chat.template import find_template

    if kind == "dialogues":
        ways = Dialogues(
            bool(options["reverse"]), bool(options["two_turn"]), options["max_seq_len"]
        )
        return Dialoguing(tokenizer, engine, **limits, dialogues=ways), reading
    ids = {"bos": tokenizer.bos_id, "eos": tokenizer.eos_id}
    ends = {end: source.engine.id_to_token(id_) for end, id_ in ids.items() if id_ is not None}
    chat: dict[str, Any] = {
        "template": find_template(source, options["chat_template"], ends),
        "train_on": options["train_on"] or "assistant",
        "allow_dropped": bool(options["allow_dropped"]),
    }
    return Chatting(tokenizer, engine, **limits, **chat, field=field), whole


def _features(options: Mapping[str, Any], reading: ReadOptions) -> Features | None:
    chosen = options["features"] or ()
    names = {
        one_of("--features", n, SPACES) for n in ([chosen] if isinstance(chosen, str) else chosen)
    }
    if not names:
        return None
    language = needed_language(language_of(options["language"], reading.include), "--features")
    compiler.program("clang")
    return Features(tuple(name for name in SPACES if name in names), language)


def _kind(
    options: Mapping[str, Any], files: Sequence[SourceFile], whole: ReadOptions, field: str | None
) -> str:
    if whole.format == "dialogpt":
        return "dialogues"
    if options["kind"] is not None:
        chosen = one_of("--kind", options["kind"], ("text", "conversations"))
        return "text" if chosen == "text" else "chat"
    if not records.is_conversation(record := _first_record(files, whole), field):
        return "text"
    if field or record.get("text") is None or options["chat_template"] or options["train_on"]:
        return "chat"
    warnings.warn(
        'The records are conversations, but their "text" is used, with no loss mask. '
        "Choose with --kind conversations or --kind text.",
        stacklevel=2,
    )
    return "text"


def _first_record(files: Sequence[SourceFile], whole: ReadOptions) -> Any:
    for file in [file for file in files if file.format in _HOLD_RECORDS and file.size][:1]:
        with closing(Reader(whole).read(file, 0, 0, file.size)) as blocks:
            for _, block in zip(range(8), blocks, strict=False):
                for text in block.texts:
                    with suppress(ValueError, msgspec.DecodeError, RecursionError):
                        return msgspec.json.decode(text)
                if block.texts or any(bad.reason == TOO_LARGE[0] for bad in block.bad):
                    break
    return None

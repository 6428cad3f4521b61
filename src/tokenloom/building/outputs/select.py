"""Select a build's output. The options decide, or else the first record does."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice

from tokenloom.building.options import (
    BuildOptions,
    ChatOptions,
    DialogueOptions,
    DocumentOptions,
    RunOptions,
)
from tokenloom.building.outputs import dialogpt
from tokenloom.building.outputs.base import Output
from tokenloom.building.outputs.cleaned import CleanedOutput
from tokenloom.building.outputs.features import FeatureOutput, chosen_features
from tokenloom.building.outputs.text import TextOutput
from tokenloom.building.records import RecordSteps
from tokenloom.core.errors import UsageError, one_of, warn
from tokenloom.core.options import option_infos, subset
from tokenloom.core.records import Block, Record
from tokenloom.core.spelling import option
from tokenloom.sources.discovery import SourceFile
from tokenloom.sources.fields import field_names
from tokenloom.sources.options import TOO_LARGE, ReadOptions
from tokenloom.sources.reading import Reader
from tokenloom.tokenization.chat import records
from tokenloom.tokenization.chat.token_sizes import spells_out_text
from tokenloom.tokenization.differences import warn_of_differences
from tokenloom.tokenization.engines import EngineChoice, choose_engine
from tokenloom.tokenization.engines.native import Native
from tokenloom.tokenization.engines.native.shape import shape_of
from tokenloom.tokenization.engines.reference import Reference
from tokenloom.tokenization.files import find_tokenizer
from tokenloom.tokenization.tokenizer import load_tokenizer, warn_of_clashing_tokens

_OWN_OPTIONS = {
    "text": ("text", ["features"]),
    "chat": ("conversations in JSON or Parquet", [*option_infos(ChatOptions)]),
    "dialogues": (option("format", "dialogpt"), [*option_infos(DialogueOptions), "turn_weights"]),
}
"""For each kind of data: how messages call it, and the options that only it takes."""
_MAY_HOLD_CHAT = ("json", "jsonl", "parquet", "arrow", "auto", "tar", "zip")


def select_output(
    options: RunOptions, steps: RecordSteps, files: Sequence[SourceFile], size: int
) -> tuple[Output, ReadOptions]:
    """Return the output, and how the files must be read for it. They hold about `size` bytes."""
    reading = steps.reading(subset(options, ReadOptions))
    if not isinstance(options, BuildOptions):
        if options.format == "dialogpt":
            raise UsageError(
                f"clean is for text. To clean dialogues, pass {option('clean')} to build."
            )
        return CleanedOutput(), reading
    field = None if options.text_field == "text" else options.text_field
    as_chat = replace(reading, fields=(*records.FIELDS, options.text_field), needs_text=False)
    kind = _kind(options, partial(_first_record, files, as_chat, steps), field)
    for other, (description, names) in _OWN_OPTIONS.items():
        given = [name for name in names if getattr(options, name) not in (None, False, ())]
        if given and other != kind:
            raise UsageError(f"{option(given[0])} is only for {description}.")
    is_chat, special = kind == "chat", options.allow_special
    if special and is_chat:
        raise UsageError(
            f"With {option('allow_special', True)}, a message could forge a turn. Leave it out."
        )
    source, bos = find_tokenizer(options.tokenizer), False if kind == "dialogues" else options.bos
    tokenizer = load_tokenizer(
        source, bos=bos, eos=options.eos, allow_special=special, strict=not is_chat
    )
    warn_of_differences(
        source, checks_bos=bos is None and not is_chat, keeps_special=special or is_chat
    )
    warn_of_clashing_tokens(tokenizer)
    as_encoded = replace(tokenizer, allow_special=special or is_chat)
    engine = choose_engine(as_encoded, size, fast=options.engine == "auto")
    reading = replace(reading, compiled=engine.kind is Native)
    common = tokenizer, engine, subset(options, DocumentOptions)
    if kind == "dialogues":
        output = dialogpt.DialogueOutput(*common, subset(options, DialogueOptions))
        return output, replace(reading, fields=dialogpt.FIELDS)
    if options.features:
        return FeatureOutput(*common, chosen_features(options)), reading
    if not is_chat:
        return TextOutput(*common, loaded=source.engine), reading

    # Only chat needs Jinja, which is slow to import.
    from tokenloom.building.outputs.chat import ChatOutput
    from tokenloom.tokenization.chat.template import find_template

    # For a token that is normalized, `id_to_token` gives the normal form, such as "▁</s>".
    added = {id_: token.content for id_, token in source.engine.get_added_tokens_decoder().items()}
    ids = {"bos": tokenizer.bos_id, "eos": tokenizer.eos_id}
    ends = {
        end: added.get(id_) or source.engine.id_to_token(id_)
        for end, id_ in ids.items()
        if id_ is not None
    }
    template = find_template(source, options.chat_template, ends)
    if engine.kind is Native and not spells_out_text(shape_of(as_encoded)):
        why = "only it can tell where this tokenizer's tokens lie in a conversation"
        common = tokenizer, EngineChoice("tokenizers", Reference, why), common[2]
    return ChatOutput(*common, subset(options, ChatOptions), template, field), as_chat


def _kind(
    options: BuildOptions, first_record: Callable[[], dict[str, object]], field: str | None
) -> str:
    if options.format == "dialogpt":
        if given := [n for n in ("keep", "where", "map", "val_key") if getattr(options, n)]:
            raise UsageError(f"DialoGPT's dialogues have no fields. Leave out {option(given[0])}.")
        return "dialogues"
    if options.kind is not None:
        chosen = one_of(option("kind"), options.kind, ("text", "conversations"))
        return "text" if chosen == "text" else "chat"
    if not records.is_conversation(record := first_record(), field):
        return "text"
    if field or record.get("text") is None or options.chat_template or options.train_on:
        return "chat"
    warn(
        'The records are conversations, but their "text" is used, with no loss mask. '
        f"Choose with {option('kind', 'conversations')} or {option('kind', 'text')}."
    )
    return "text"


def first_fields(
    files: Sequence[SourceFile], reading: ReadOptions, steps: RecordSteps
) -> list[str]:
    """List the fields of the first record, for a message."""
    return field_names(_first_record(files, replace(reading, all_fields=True), steps))


def _first_record(
    files: Sequence[SourceFile], reading: ReadOptions, steps: RecordSteps
) -> dict[str, object]:
    """Return the first record that `map` leaves, or nothing if it is not found quickly."""
    reader = Reader(replace(reading, in_outline=not reading.all_fields))
    have_fields = [
        f for f in files if f.size and (reading.all_fields or f.format in _MAY_HOLD_CHAT)
    ]
    for file in have_fields[:1]:
        with closing(reader.read(file, 0, 0, file.size)) as blocks:
            for block in islice(blocks, 8):
                for own, number, place in zip(
                    block.fields, block.numbers, block.places, strict=False
                ):
                    first = Block.of([Record(b"", number, place, own)], block.counts)
                    if fields := replace(steps, needs_text=False).mapped(first).fields:
                        return fields[0] if isinstance(fields[0], dict) else {}
                if any(
                    bad.reason == TOO_LARGE[0] or bad.noun == "record" for bad in block.counts.bad
                ):
                    break  # it is plain text, or reading on could take hours
    return {}

"""Select a build's output. The options decide, or else the first record does."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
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
from tokenloom.building.outputs.chat_fields import ChatFields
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
from tokenloom.sources.formats import FORMATS
from tokenloom.sources.options import TOO_LARGE, ReadOptions
from tokenloom.sources.reading import Reader
from tokenloom.tokenization.chat import preferences, records
from tokenloom.tokenization.chat.messages import BadConversation, holds_messages
from tokenloom.tokenization.differences import warn_of_differences
from tokenloom.tokenization.engines import choose_engine
from tokenloom.tokenization.engines.native import Native
from tokenloom.tokenization.files import find_tokenizer
from tokenloom.tokenization.tokenizer import load_tokenizer, warn_of_clashing_tokens

_CHAT_KINDS = ("conversations", "preferences")
_OWN_OPTIONS = [
    (("text",), "text", ["features"]),
    (_CHAT_KINDS, "conversations and preferences", [*option_infos(ChatOptions)]),
    (
        ("dialogues",),
        option("format", "dialogpt"),
        [*option_infos(DialogueOptions), "turn_weights"],
    ),
]
"""Kinds of data, how messages call them, and the options that only they take."""
_MAY_HOLD_CHAT = frozenset(FORMATS) - {"text", "dat", "warc", "wet", "html", "dialogpt", "cleaned"}
_MOST_WITH_GAPS = 100
_Records = Generator[dict[str, object], None, None]


def select_output(
    options: RunOptions, steps: RecordSteps, files: Sequence[SourceFile], size: int
) -> tuple[Output, ReadOptions]:
    """Return the output, and how the files must be read for it. They hold about `size` bytes."""
    reading = steps.reading(options.reading)
    if not isinstance(options, BuildOptions):
        if options.format == "dialogpt":
            raise UsageError(
                f"clean is for text. To clean dialogues, pass {option('clean')} to build."
            )
        return CleanedOutput(), reading
    fields = ChatFields.of(options)
    as_chat = replace(reading, fields=fields.to_read, needs_text=False)
    first = cache(lambda: _deciding_record(_first_records(files, as_chat, steps), fields))
    kind = _kind(options, first)
    for kinds, description, names in _OWN_OPTIONS:
        if (given := _given(options, names)) and kind not in kinds:
            raise UsageError(f"{option(given[0])} is only for {description}.")
    if kind in _CHAT_KINDS:
        # Only chat needs Jinja, which is slow to import.
        from tokenloom.building.outputs.select_chat import select_chat_output

        return select_chat_output(options, kind, first(), reading.named_fields, size), as_chat
    special = options.allow_special
    source, bos = find_tokenizer(options.tokenizer), False if kind == "dialogues" else options.bos
    tokenizer = load_tokenizer(source, bos=bos, eos=options.eos, allow_special=special)
    warn_of_differences(source, checks_bos=bos is None, keeps_special=special)
    warn_of_clashing_tokens(tokenizer)
    engine = choose_engine(tokenizer, size, fast=options.engine == "auto")
    reading = replace(reading, compiled=engine.kind is Native)
    common = tokenizer, engine, subset(options, DocumentOptions)
    if kind == "dialogues":
        output = dialogpt.DialogueOutput(*common, subset(options, DialogueOptions))
        return output, replace(reading, fields=dialogpt.FIELDS)
    if options.features:
        return FeatureOutput(*common, chosen_features(options)), reading
    return TextOutput(*common, loaded=source.engine), reading


def _given(options: BuildOptions, names: Iterable[str]) -> list[str]:
    return [name for name in names if getattr(options, name) not in (None, False, ())]


def _deciding_record(firsts: _Records, fields: ChatFields) -> Mapping[str, object]:
    """Return the first record, or a later one if an empty cell would hide the records' layout."""
    with_gap: Mapping[str, object] = {}
    with closing(firsts):
        for own in islice(firsts, _MOST_WITH_GAPS):
            if not preferences.has_gap(record := _under_usual_names(own, fields)):
                return record or with_gap
            with_gap = with_gap or record
    return with_gap


def _under_usual_names(record: dict[str, object], fields: ChatFields) -> Mapping[str, object]:
    try:
        return fields.rename(record)[0]
    except BadConversation:  # the build will say so, with the record's place
        return {}


def _kind(options: BuildOptions, first_record: Callable[[], Mapping[str, object]]) -> str:
    if options.format == "dialogpt":
        if given := _given(options, ("keep", "where", "map", "val_key")):
            raise UsageError(f"DialoGPT's dialogues have no fields. Leave out {option(given[0])}.")
        return "dialogues"
    if options.kind is not None:
        return one_of(option("kind"), options.kind, ("text", *_CHAT_KINDS))
    record, chat_options = first_record(), _given(options, option_infos(ChatOptions))
    is_preference = preferences.is_pair(record) or preferences.is_labelled(record)
    kind = "preferences" if is_preference else "conversations"
    if options.text_field != "text":
        return kind if holds_messages(record.get("messages")) else "text"
    if not (is_preference or records.is_conversation(record)):
        # The options ask for chat, and so the error is about the record, whatever is wrong with it.
        has_fields = options.prompt_field or options.completion_field
        return kind if has_fields or (chat_options and record.get("text") is None) else "text"
    if record.get("text") is None or set(chat_options) - {"allow_dropped"}:
        return kind
    warn(
        f'The records are {kind}, but their "text" is used, with no loss mask. '
        f"Choose with {option('kind', kind)} or {option('kind', 'text')}."
    )
    return "text"


def first_fields(
    files: Sequence[SourceFile], reading: ReadOptions, steps: RecordSteps
) -> list[str]:
    """List the fields of the first record, for a message."""
    with closing(_first_records(files, replace(reading, all_fields=True), steps)) as firsts:
        return field_names(next(firsts, {}))


def _first_records(
    files: Sequence[SourceFile], reading: ReadOptions, steps: RecordSteps
) -> _Records:
    """Yield the first records that `map` leaves, as far as they are found quickly."""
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
                        yield fields[0] if isinstance(fields[0], dict) else {}
                if any(
                    bad.reason == TOO_LARGE[0] or bad.noun == "record" for bad in block.counts.bad
                ):
                    break  # it is plain text, or reading on could take hours

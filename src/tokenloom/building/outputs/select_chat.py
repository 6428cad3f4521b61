"""Select the output for conversations or preferences, and the template that it renders with."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokenloom.building.options import BuildOptions, ChatOptions, DocumentOptions
from tokenloom.building.outputs.chat import ChatOutput
from tokenloom.building.outputs.chat_fields import ChatFields
from tokenloom.building.outputs.completions import CompletionOutput, LabelOutput, PairOutput
from tokenloom.core.errors import UsageError, quoted, warn
from tokenloom.core.options import subset
from tokenloom.core.spelling import option
from tokenloom.tokenization.chat import preferences
from tokenloom.tokenization.chat.rendering import ChatTemplate, Renderer
from tokenloom.tokenization.chat.template import NoTemplate, find_template
from tokenloom.tokenization.chat.token_sizes import spells_out_text
from tokenloom.tokenization.differences import warn_of_differences
from tokenloom.tokenization.engines import EngineChoice, choose_engine
from tokenloom.tokenization.engines.native import Native
from tokenloom.tokenization.engines.native.shape import shape_of
from tokenloom.tokenization.engines.reference import Reference
from tokenloom.tokenization.files import TokenizerFiles, find_tokenizer
from tokenloom.tokenization.tokenizer import Tokenizer, load_tokenizer, warn_of_clashing_tokens

_NO_TEMPLATE = option("chat_template", "none")


def select_chat_output(
    options: BuildOptions,
    kind: str,
    first: Mapping[str, Any],
    named_fields: tuple[str, ...],
    size: int,
) -> ChatOutput:
    """`first` is the first record under the usual names, and the files hold about `size` bytes."""
    fields, source = ChatFields.of(options), find_tokenizer(options.tokenizer)
    is_text = kind == "preferences" and preferences.is_bare_text(first)
    joins = options.chat_template == "none" or (
        is_text and not (options.chat_template or options.prompt_field or options.system_field)
    )
    _refuse_idle_options(options, kind, joins=joins)
    ends = {"bos": options.bos, "eos": options.eos}
    tokenizer = load_tokenizer(source, allow_special=options.allow_special, strict=joins, **ends)
    as_encoded = tokenizer if joins else replace(tokenizer, allow_special=True)
    checks_bos = joins and options.bos is None
    warn_of_differences(source, checks_bos=checks_bos, keeps_special=as_encoded.allow_special)
    warn_of_clashing_tokens(tokenizer)
    engine = choose_engine(as_encoded, size, fast=options.engine == "auto")
    template = None if joins else _template(options, source, tokenizer)
    if joins and not options.chat_template:
        with suppress(NoTemplate):
            find_template(source, None, {})
            turns = f" For chat turns, pass {option('prompt_field', 'prompt')}." * (
                "prompt" in first
            )
            warn(
                "The records are plain text, so they are joined without the tokenizer's chat "
                f"template, as TRL does.{turns} To confirm this, pass {_NO_TEMPLATE}."
            )
    output: type[ChatOutput] = CompletionOutput if joins else ChatOutput
    if kind == "preferences":
        is_labelled = not preferences.is_pair(first) and first.keys() & {"label", "kto_tag"}
        output = LabelOutput if is_labelled else PairOutput
    elif options.kind or first.get("label") is not None:
        fields = replace(fields, numbers_are_labels=False)
    if output is ChatOutput and engine.kind is Native and not spells_out_text(shape_of(as_encoded)):
        why = "only it can tell where this tokenizer's tokens lie in a conversation"
        engine = EngineChoice("tokenizers", Reference, why)
    common = tokenizer, engine, subset(options, DocumentOptions), subset(options, ChatOptions)
    return output(*common, template, fields, named_fields, loaded=source.engine)


def _refuse_idle_options(options: BuildOptions, kind: str, *, joins: bool) -> None:
    if options.allow_special and not joins:
        raise UsageError(
            f"With {option('allow_special', True)}, a message could forge a turn. Leave it out, or "
            f"pass {_NO_TEMPLATE} if the texts are rendered already."
        )
    if options.train_on and kind == "preferences":
        raise UsageError(
            f"Of preferences, the completions are learned. Leave out {option('train_on')}."
        )
    names = ["template_var", "add_stop", "strip_nulls", *["train_on"] * (options.train_on == "all")]
    if joins and (given := [name for name in names if getattr(options, name)]):
        raise UsageError(
            f"The texts are joined without a chat template, so {option(given[0])} would have no "
            "effect. Leave it out."
        )


def _template(options: BuildOptions, source: TokenizerFiles, tokenizer: Tokenizer) -> ChatTemplate:
    # For a token that is normalized, `id_to_token` gives the normal form, such as "▁</s>".
    added = {id_: token.content for id_, token in source.engine.get_added_tokens_decoder().items()}
    ids = {"bos": tokenizer.bos_id, "eos": tokenizer.eos_id}
    ends = {
        end: added.get(id_) or source.engine.id_to_token(id_)
        for end, id_ in ids.items()
        if id_ is not None
    }
    try:
        template = find_template(source, options.chat_template, ends)
    except NoTemplate as error:
        plain = f"For a base model, {_NO_TEMPLATE} joins a prompt and its completion as they are."
        raise UsageError(f"{error.args[0]} {plain}") from None
    pairs = (pair.partition("=") for pair in options.template_var)
    variables = {name: json.loads(value) for name, _, value in pairs}
    if variables and (idle := variables.keys() - Renderer(template).reads):
        raise UsageError(
            f"The chat template has no variable {quoted(sorted(idle))}, so "
            f"{option('template_var')} would have no effect. Check the name."
        )
    return replace(template, tokens=template.tokens | variables)

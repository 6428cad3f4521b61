"""The keys under which finished work is reused.

A key is a hash of everything that decides a unit's output. Options enter it through the fields of
their classes, so a new option cannot be forgotten. It counts only when it is not at its default,
so adding one does not make users build everything again.
"""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

from tokenloom.core.options import option_infos
from tokenloom.sources.options import ReadOptions

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

RECIPE = 1
"""Raise it when a change to tokenloom gives a unit other output, so that no old shard is reused."""

# Keys already hold these options, even at their defaults, or hold what they resolve to: the
# sources' checksums, the steps' fingerprints, the tokenizer's checksum. Never add a name here.
_ALWAYS_IN_KEY = frozenset(
    """sources registry format text_field encoding split_on include exclude turn_weights clean
    language tokenizer bos eos allow_special val_fraction min_tokens max_tokens features kind
    train_on allow_dropped chat_template reverse two_turn max_seq_len""".split()  # noqa: SIM905
)


def settings_of(options: "DataclassInstance") -> dict[str, Any]:
    """Return the options that change the output, by name. Their values must be JSON-safe."""
    infos, settings = option_infos(options), {}
    for field in fields(options):
        value = getattr(options, field.name)
        if field.name in _ALWAYS_IN_KEY or (
            infos[field.name].changes_output and value != field.default
        ):
            settings[field.name] = value
    return settings


def later_settings(options: "DataclassInstance") -> dict[str, Any]:
    """Return the settings that the first release did not have. Every key gets them."""
    return {name: v for name, v in settings_of(options).items() if name not in _ALWAYS_IN_KEY}


def read_settings(reading: ReadOptions) -> dict[str, Any]:
    """Return the reader's settings. "whole" is the first release's name for chat's fields."""
    return settings_of(reading) | {"whole": () if reading.needs_text else reading.fields}

"""Reading preferences: a document is a pair of sequences, or one completion with a label."""

from typing import Literal, NamedTuple

import numpy as np

from tokenloom.core.arrays import Indices
from tokenloom.core.errors import Error
from tokenloom.store.storage import Storage

SIDES = ("chosen", "rejected")
PreferenceForm = Literal["pairs", "labelled completions"]


class StoredSequence(NamedTuple):
    """Tokens that a model reads together: one side of a pair, or any other whole document."""

    side: str | None
    start: int
    stop: int


def preference_form(storage: Storage) -> PreferenceForm | None:
    """Tell which preferences the data holds, if any."""
    if "chosen_length" in storage.manifest.columns:
        return "pairs"
    return "labelled completions" if "label" in storage.manifest.columns else None


def sequence_edges(storage: Storage, first: int, edges: Indices) -> Indices:
    """Cut the documents from `first` on, which have these `edges`, into their sequences.

    A pair gives two, the chosen one first. The edges of other documents stay as they are.
    """
    if preference_form(storage) != "pairs":
        return edges
    lengths = np.diff(edges)
    chosen = storage.columns["chosen_length"].read(first, first + len(lengths))
    if len(wrong := np.flatnonzero((chosen <= 0) | (chosen >= lengths))):
        raise Error(
            f"{storage.location}, document {first + wrong[0]}: its chosen_length is "
            f"{chosen[wrong[0]]:,}, which does not cut its {lengths[wrong[0]]:,} tokens in two. "
            "Build the data again."
        )
    cut = edges.repeat(2)[:-1]
    cut[1::2] += chosen
    return cut


def sequences_of(storage: Storage, document: int) -> list[StoredSequence]:
    """Locate a document's sequences among the data's tokens."""
    edges = sequence_edges(storage, document, storage.ends.offsets(document, document + 1)).tolist()
    sides = SIDES if preference_form(storage) == "pairs" else (None,)
    return list(map(StoredSequence, sides, edges, edges[1:]))


def label_of(storage: Storage, document: int) -> int | None:
    """Return 1 for a good completion, 0 for a bad one, and None if the data has no labels."""
    if "label" not in storage.columns:
        return None
    return int(storage.columns["label"].read(document, document + 1)[0])

"""Objectives: what the model is asked to predict."""

from dataclasses import dataclass

IGNORE = -100
"""The target that PyTorch's cross-entropy leaves out."""


@dataclass(frozen=True)
class Causal:
    """Predict the next token: `targets` is `input_ids` moved one place to the left."""

    __module__ = "tokenloom"
    _name = "causal"
    _shift = 1

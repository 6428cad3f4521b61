"""The public functions: they check options and wire the packages together.

Most packages are imported when they are used, so that a training job loads little but NumPy.
"""

from tokenloom.api.building import build, clean, train_tokenizer
from tokenloom.api.examining import check, report
from tokenloom.api.tokens import convert, open, write

__all__ = ["build", "check", "clean", "convert", "open", "report", "train_tokenizer", "write"]
